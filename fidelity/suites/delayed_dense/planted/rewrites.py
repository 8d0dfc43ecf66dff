"""Correct layers that round differently. A gate that rejects one of them cries wolf."""

from typing import Any

import jax
import jax.numpy as jnp
import torch
from torch import Tensor

from fidelity.suites.delayed_dense.planted.parts import Inputs, layer


def softmax_and_convolution(*arguments: Any) -> Tensor:
    return layer(Inputs(*arguments))


def float64_inside(*arguments: Any) -> Tensor:
    widened: list[Any] = [a.double() if isinstance(a, Tensor) else a for a in arguments]
    return layer(Inputs(*widened)).float()


def unfolded_into_one_product(*arguments: Any) -> Tensor:
    def product(x: Tensor, taps: Tensor) -> Tensor:
        padded = torch.cat([x.new_zeros(len(taps) - 1, *x.shape[1:]), x])
        return torch.einsum("tbik,kij->tbj", padded.unfold(0, len(taps), 1), taps.flip(0))

    return layer(Inputs(*arguments), lambda e: (e - e.logsumexp(0)).exp(), convolution=product)


def positions_from_the_far_end(*arguments: Any) -> Tensor:
    a = Inputs(*arguments)

    def shares(_: Tensor) -> Tensor:
        distance = (a.max_delay - a.delay) - (a.max_delay - a.lags)
        density = torch.exp2(distance * distance * (-0.7213475204444817 / (a.sigma * a.sigma)))
        return density * density.sum(0).reciprocal()

    return layer(a, shares)


def _taps(kernel: jax.Array, delay: jax.Array, sigma: Any, max_delay: int) -> jax.Array:
    lags = jnp.arange(max_delay + 1, dtype=delay.dtype)[:, None, None]
    if isinstance(sigma, int):
        return jnp.where(lags == jnp.round(delay), kernel, 0)
    density = jnp.exp(-((lags - delay) ** 2) / (2 * sigma**2))
    return density * (kernel / density.sum(0))


def one_lag_at_a_time(
    x: jax.Array, kernel: jax.Array, delay: jax.Array, bias: jax.Array, sigma: Any, max_delay: int
) -> jax.Array:
    def add(carry: Any, tap: jax.Array) -> tuple[Any, None]:
        y, past = carry
        return (y + past @ tap, jnp.concatenate([0 * past[:1], past[:-1]])), None

    start = jnp.broadcast_to(bias, (*x.shape[:2], len(bias)))
    return jax.lax.scan(add, (start, x), _taps(kernel, delay, sigma, max_delay))[0][0]


def one_step_and_one_input_at_a_time(
    x: jax.Array, kernel: jax.Array, delay: jax.Array, bias: jax.Array, sigma: Any, max_delay: int
) -> jax.Array:
    """The longest chains of additions that the layer allows."""
    taps = _taps(kernel, delay, sigma, max_delay).swapaxes(0, 1)

    def step(recent: jax.Array, now: jax.Array) -> tuple[jax.Array, jax.Array]:
        recent = jnp.concatenate([now.T[:, :, None], recent[:, :, :-1]], 2)
        start = jnp.zeros((len(now), len(bias)), x.dtype)
        y, _ = jax.lax.scan(lambda y, one: (y + one[0] @ one[1], None), start, (recent, taps))
        return recent, y + bias

    return jax.lax.scan(step, jnp.zeros((x.shape[2], x.shape[1], max_delay + 1), x.dtype), x)[1]


REWRITES = (
    ("torch", softmax_and_convolution),
    ("torch", float64_inside),
    ("torch", unfolded_into_one_product),
    ("torch", positions_from_the_far_end),
    ("jax", one_lag_at_a_time),
    ("jax", one_step_and_one_input_at_a_time),
)
