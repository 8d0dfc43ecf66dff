"""Neurons that run along the leading (time) axis of their input."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sparx.nn import stream
from sparx.nn.arguments import working_dtype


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
        x = jnp.asarray(x)
        if x.ndim < 1:
            raise ValueError("x must have shape [T, ...], not be a scalar")
        (v,) = stream.resume(self, MembraneState(jnp.zeros(x.shape[1:], working_dtype(x.dtype))))
        dtype = working_dtype(x.dtype, v.dtype)
        kept = decay(self.tau, dtype)

        def step(v: jax.Array, current: jax.Array) -> tuple[jax.Array, jax.Array]:
            v = kept * v + current
            return v, v

        v, trace = jax.lax.scan(step, jnp.asarray(v, dtype), x.astype(dtype))
        stream.suspend(self, MembraneState(v))
        return trace
