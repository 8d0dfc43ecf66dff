"""Neurons that run along the leading (time) axis of their input."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sparx.nn import recurrence, stream
from sparx.nn.arguments import working_dtype
from sparx.platforms import fused_on_gpu, kernels_take
from sparx.surrogate import ATan, Surrogate


class MembraneState(NamedTuple):
    """What a neuron keeps in the `"state"` collection."""

    v: jax.Array


def decay(tau: ArrayLike, dtype: np.dtype) -> jax.Array:
    """The share of the membrane that survives a step. A bad `tau` gives NaN if it is traced."""
    if isinstance(tau, jax.core.Tracer):
        return jnp.where(tau > 0, jnp.exp(-1 / jnp.asarray(tau, dtype)), jnp.nan)
    if not np.all(np.asarray(tau) > 0):
        raise ValueError(f"tau must be positive, not {tau}")
    return jnp.asarray(np.exp(-1 / np.asarray(tau, np.float64)), dtype)


class LI(nn.Module):
    """A leaky integrator: `v[t] = exp(-1 / tau) * v[t - 1] + x[t]`. It returns `v`.

    The membrane is float32, or float64 for a float64 input. When the `"state"` collection is
    mutable it keeps the last membrane, so a stream can arrive in chunks.

    Attributes:
        tau: The time constant, in steps.
    """

    tau: float = 2.0

    def __call__(self, x: ArrayLike) -> jax.Array:
        """Integrate `x` `[T, ...]`."""
        return _run(self, self.tau, jnp.asarray(x), 0, lambda v, *_: v, lambda v: (v, v))[0]


class LIF(nn.Module):
    """A leaky integrator that fires when `v >= threshold`, and is then reset. It returns spikes.

    The membrane after each reset is sown as `"membrane"` in the `"intermediates"` collection.

    Attributes:
        tau: The time constant, in steps: `v[t] = exp(-1 / tau) * v[t - 1] + x[t]`.
        threshold: Where it fires.
        reset: `"subtract"` takes the threshold off the membrane, and `"zero"` clears it.
        surrogate: The slope that the spike is given in a backward pass.
        detach_reset: Whether the reset passes no gradient to the spike that caused it.
    """

    tau: float = 2.0
    threshold: float = 1.0
    reset: Literal["subtract", "zero"] = "subtract"
    surrogate: Surrogate = ATan()
    detach_reset: bool = False

    def __call__(self, x: ArrayLike) -> jax.Array:
        """Spikes `[T, ...]` for currents `[T, ...]`, in their dtype if that is floating."""
        if self.reset not in ("subtract", "zero"):
            raise ValueError(f"reset must be 'subtract' or 'zero', not {self.reset!r}")

        def reset(v: jax.Array, fired: jax.Array, threshold: Any) -> jax.Array:
            return v - fired * (threshold if self.reset == "subtract" else v)

        def fire(v: jax.Array) -> tuple[jax.Array, jax.Array]:
            spikes = self.surrogate(v - self.threshold)
            fired = jax.lax.stop_gradient(spikes) if self.detach_reset else spikes
            return reset(v, fired, self.threshold), spikes

        x = jnp.asarray(x)
        spikes, membrane = _run(self, self.tau, x, self.threshold, reset, fire)
        if not self.is_initializing():
            self.sow("intermediates", "membrane", membrane)
        return spikes.astype(x.dtype) if jnp.issubdtype(x.dtype, jnp.floating) else spikes


def _run(
    module: nn.Module,
    tau: float,
    x: jax.Array,
    threshold: ArrayLike,
    reset: recurrence.Reset,
    emit: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
) -> tuple[jax.Array, jax.Array]:
    """Outputs and membranes. `emit` splits a charged membrane into what stays and the output."""
    if x.ndim < 1:
        raise ValueError("x must have shape [T, ...], not be a scalar")
    rest = jnp.zeros_like(x.sum(0), working_dtype(x.dtype))  # sharded as one step of x is
    (v,) = stream.resume(module, MembraneState(rest))
    dtype = working_dtype(x.dtype, v.dtype)
    kept = decay(tau, dtype)

    def run(fused: bool, v: jax.Array, x: jax.Array) -> Any:
        if fused:
            level = jnp.asarray(threshold, dtype)
            membrane, output = emit(
                recurrence.charged(x, v, kept, level, reset, lambda c: emit(c)[0])
            )
            return membrane[-1], (output, membrane)
        # The backward pass then keeps one array, the charged membrane, and recomputes the rest.
        recomputed = jax.checkpoint(emit, prevent_cse=False)

        def step(v: jax.Array, current: jax.Array) -> tuple[jax.Array, Any]:
            v, output = recomputed(kept * v + current)
            return v, (output, v)

        return jax.lax.scan(step, v, x)

    operands = jnp.asarray(v, dtype), x.astype(dtype)
    fusible = kernels_take(jax.typeof(x))
    v, traces = fused_on_gpu(run, *operands) if fusible else run(False, *operands)
    stream.suspend(module, MembraneState(v))
    return traces
