"""Neurons as functions of arrays, which the linen and NNX modules both call."""

import math
from collections.abc import Callable
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sparx.nn import recurrence
from sparx.nn.arguments import require_choice, working_dtype
from sparx.platforms import fused_on_gpu, kernels_take
from sparx.surrogate import ATan, Surrogate

Reset = Literal["subtract", "zero"]


def decay(tau: ArrayLike, dtype: np.dtype) -> jax.Array:
    """The share of the membrane that survives a step. A bad `tau` gives NaN if it is traced."""
    if isinstance(tau, jax.core.Tracer):
        return jnp.where(tau > 0, jnp.exp(-1 / jnp.asarray(tau, dtype)), jnp.nan)
    if not np.all(np.asarray(tau) > 0):
        raise ValueError(f"tau must be positive, not {tau}")
    return jnp.asarray(np.exp(-1 / np.asarray(tau, np.float64)), dtype)


def leak_of(tau: float) -> float:
    """The `leak` at which a membrane has the time constant `tau`."""
    if np.ndim(tau) or not 0 < tau < math.inf:
        raise ValueError(f"a tau that is learned must start as one positive number, not {tau}")
    return 1 / tau + math.log(-math.expm1(-1 / tau))


def li(
    x: ArrayLike,
    tau: ArrayLike = 2.0,
    *,
    leak: ArrayLike | None = None,
    start: ArrayLike | None = None,
) -> jax.Array:
    """The membrane `[T, ...]` of a leaky integrator, for currents `[T, ...]`.

    Args:
        leak: Replaces `tau`. Each step loses `sigmoid(leak)` of the membrane, so any value is safe.
        start: The membrane before the first step, by default 0.
    """
    return _run(jnp.asarray(x), tau, leak, start, 0, lambda v, *_: v, lambda v: (v, v))[0]


def lif(
    x: ArrayLike,
    tau: ArrayLike = 2.0,
    threshold: ArrayLike = 1.0,
    reset: Reset = "subtract",
    surrogate: Surrogate = ATan(),  # noqa: B008  # it is frozen
    detach_reset: bool = False,
    *,
    leak: ArrayLike | None = None,
    start: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The spikes, and the membrane after each reset. The arguments are those of `LIF` and `li`."""
    require_choice("reset", reset, get_args(Reset))

    def after(v: jax.Array, fired: jax.Array, threshold: Any) -> jax.Array:
        return v - fired * (threshold if reset == "subtract" else v)

    def fire(v: jax.Array) -> tuple[jax.Array, jax.Array]:
        spikes = surrogate(v - threshold)
        return after(
            v, jax.lax.stop_gradient(spikes) if detach_reset else spikes, threshold
        ), spikes

    x = jnp.asarray(x)
    spikes, membrane = _run(x, tau, leak, start, threshold, after, fire)
    return spikes.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else spikes, membrane


def at_rest(x: jax.Array) -> jax.Array:
    """The membrane before any input, sharded as one step of `x` is."""
    if x.ndim < 1:
        raise ValueError("x must have shape [T, ...], not be a scalar")
    return jnp.zeros_like(x.sum(0), working_dtype(x.dtype))


def _run(
    x: jax.Array,
    tau: ArrayLike,
    leak: ArrayLike | None,
    start: ArrayLike | None,
    threshold: ArrayLike,
    reset: recurrence.Reset,
    emit: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
) -> tuple[jax.Array, jax.Array]:
    """Outputs and membranes. `emit` splits a charged membrane into what stays and the output."""
    rest = at_rest(x)
    v = rest if start is None else jnp.asarray(start)
    if v.shape != rest.shape:
        raise ValueError(f"the membrane has shape {v.shape}, but a step of x has {rest.shape}")
    dtype = working_dtype(x.dtype, v.dtype)
    kept = decay(tau, dtype) if leak is None else jax.nn.sigmoid(-jnp.asarray(leak, dtype))

    def run(fused: bool, v: jax.Array, x: jax.Array) -> Any:
        if fused:
            level = jnp.asarray(threshold, dtype)
            membrane, output = emit(
                recurrence.charged(x, v, kept, level, reset, lambda c: emit(c)[0])
            )
            return output, membrane
        # The backward pass then keeps one array, the charged membrane, and recomputes the rest.
        recomputed = jax.checkpoint(emit, prevent_cse=False)

        def step(v: jax.Array, current: jax.Array) -> tuple[jax.Array, Any]:
            v, output = recomputed(kept * v + current)
            return v, (output, v)

        return jax.lax.scan(step, v, x)[1]

    operands = jnp.asarray(v, dtype), x.astype(dtype)
    return fused_on_gpu(run, *operands) if kernels_take(jax.typeof(x)) else run(False, *operands)
