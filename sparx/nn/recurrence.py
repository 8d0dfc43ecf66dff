"""A membrane over all its steps as one GPU kernel, differentiable in both modes to any order."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sparx.platforms import forms_of
from sparx.surrogate import heaviside

NEURONS = 128
"""In one block of the kernel."""

Reset = Callable[[jax.Array, jax.Array, Any], jax.Array]
"""What stays of a charged membrane, given its spikes and the threshold."""


def charged(
    x: jax.Array,
    start: jax.Array,
    kept: jax.Array,
    threshold: jax.Array,
    reset: Reset,
    stays: Callable[[jax.Array], jax.Array],
) -> jax.Array:
    """The membrane before each reset. `stays` is `reset` with the surrogate's derivatives.

    It is the root of `charged[t] - kept * stays(charged[t - 1]) - x[t]`. So the kernel itself needs
    no surrogate, and each derivative is a linear recurrence that runs in a kernel of its own.
    """

    def residual(guess: jax.Array) -> jax.Array:
        return guess - kept * _shifted(stays(guess), start) - x

    def step(v: jax.Array, current: jax.Array, kept: Any, threshold: Any) -> tuple[Any, Any]:
        v = kept * v + current
        return reset(v, heaviside(v - threshold), threshold), v

    def solve(*unused: Any) -> jax.Array:
        constants = (jnp.broadcast_to(each, start.shape) for each in (kept, threshold))
        return _along_time(step, start, [x], [*constants])

    return jax.lax.custom_root(residual, x, solve, _solve_linear)


def _shifted(values: jax.Array, first: jax.Array) -> jax.Array:
    return jnp.concatenate([first[None], values[:-1]])


def _solve_linear(apply: Callable[[jax.Array], jax.Array], right: jax.Array) -> jax.Array:
    """Invert `apply`, which is `h[t] - gain[t] * h[t - 1]`."""
    # Probing every other step gives each gain exactly, where all ones would give 1 - gain.
    odd = (jax.lax.broadcasted_iota(jnp.int32, right.shape, 0) % 2).astype(right.dtype)
    gain, rest = -jnp.where(odd, apply(1 - odd), apply(odd)), jnp.zeros_like(right[0])

    def forward(h: jax.Array, gain: jax.Array, right: jax.Array) -> tuple[jax.Array, jax.Array]:
        return (gain * h + right,) * 2

    def backward(later: jax.Array, gain: jax.Array, right: jax.Array) -> tuple[Any, Any]:
        return gain * (later + right), later + right

    return jax.lax.custom_linear_solve(
        lambda h: h - gain * _shifted(h, rest),
        right,
        lambda _, right: _along_time(forward, rest, [gain, right], []),
        lambda _, right: _along_time(backward, rest, [gain, right], [], reverse=True),
    )


def _along_time(
    step: Callable[..., tuple[jax.Array, jax.Array]],
    start: jax.Array,
    series: list[jax.Array],
    constants: list[jax.Array],
    reverse: bool = False,
) -> jax.Array:
    """A scan over the first axis of `series`. `start` and `constants` have one value a neuron."""
    from jax.experimental import pallas
    from jax.experimental.pallas import triton

    steps, neurons = len(series[0]), start.size
    rows = [each[None] for each in (start, *constants)] + series
    flat = [jnp.pad(a.reshape(len(a), -1), ((0, 0), (0, -neurons % NEURONS))) for a in rows]

    def kernel(*refs: Any) -> None:
        first, *fixed = (ref[0, :] for ref in refs[: 1 + len(constants)])

        def body(n: jax.Array, carry: jax.Array) -> jax.Array:
            t = steps - 1 - n if reverse else n
            now = (ref[t, :] for ref in refs[1 + len(constants) : -1])
            carry, refs[-1][t, :] = step(carry, *now, *fixed)
            return carry

        jax.lax.fori_loop(jnp.int32(0), jnp.int32(steps), body, first)

    def block(array: jax.Array) -> Any:
        return pallas.BlockSpec((len(array), NEURONS), lambda n: (0, n))

    result = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(flat[-1].shape, start.dtype),
        grid=(flat[0].shape[1] // NEURONS,),
        in_specs=[*map(block, flat)],
        out_specs=block(flat[-1]),
        compiler_params=triton.CompilerParams(num_warps=4),
        interpret=bool(forms_of.value),
    )(*flat)
    return result[:, :neurons].reshape(series[0].shape)
