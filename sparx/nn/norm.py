"""Batch norm with torch's running statistics."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype

from sparx.nn.arguments import working_dtype


class BatchNorm(nn.Module):
    """Normalises `[T, B, features]` over time and batch.

    It has the variables of `flax.linen.BatchNorm`, but stores the unbiased variance, as torch does.
    """

    momentum: float = 0.9
    epsilon: float = 1e-5
    param_dtype: Dtype = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, train: bool, real: jax.Array | None = None) -> jax.Array:
        """`real` `[T, B]` is False where `x` is only padding, which the statistics leave out."""
        shape, held = x.shape[-1:], working_dtype(self.param_dtype)
        scale = self.param("scale", nn.initializers.ones, shape, self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, shape, self.param_dtype)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, held)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, held)
        dtype = working_dtype(x.dtype, scale.dtype)
        mean, var = jnp.asarray(running_mean.value, dtype), jnp.asarray(running_var.value, dtype)
        if train:
            weight = (jnp.ones(x.shape[:2]) if real is None else real).astype(dtype)
            count = weight.sum()
            batch_mean, batch_var = _moments(x.astype(dtype), weight / count)
            if not self.is_initializing():
                unbiased = batch_var * count / jnp.maximum(count - 1, 1)
                running_mean.value = self.momentum * mean + (1 - self.momentum) * batch_mean
                running_var.value = self.momentum * var + (1 - self.momentum) * unbiased
            mean, var = batch_mean, batch_var
        gain = scale.astype(dtype) / jnp.sqrt(var + self.epsilon)

        @jax.checkpoint
        def normalise(now: jax.Array) -> jax.Array:
            return (now - mean[None]) * gain[None] + bias.astype(dtype)[None]

        return jax.lax.map(normalise, x.astype(dtype)).astype(x.dtype)


def _moments(x: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Sums go a step at a time, which on a CPU avoids several temporaries as large as x.
    def total(centre: jax.Array, power: int) -> jax.Array:
        def add(sums: jax.Array, now: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
            return sums + now[1][:, None] * (now[0] - centre[None]) ** power, None

        return jax.lax.scan(jax.checkpoint(add), jnp.zeros_like(x[0]), (x, weight))[0].sum(0)

    mean = total(jnp.zeros_like(x[0, 0]), 1)
    return mean, total(mean, 2)
