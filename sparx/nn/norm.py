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
        """`real` `[T, B]` is False on padding, which the statistics skip. It gives the bias."""
        shape, held = x.shape[-1:], working_dtype(self.param_dtype)
        scale = self.param("scale", nn.initializers.ones, shape, self.param_dtype)
        bias = self.param("bias", nn.initializers.zeros, shape, self.param_dtype)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape, held)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape, held)
        dtype = working_dtype(x.dtype, scale.dtype)
        mean, var = jnp.asarray(running_mean.value, dtype), jnp.asarray(running_var.value, dtype)

        def kept(values: jax.Array) -> jax.Array:
            return values if real is None else jnp.where(real[:, :, None], values, 0)

        def average(values: jax.Array) -> jax.Array:
            return values.sum(1).sum(0) / count

        # Each array is made from the last alone, so that XLA can write one over the other.
        count = jnp.asarray(x.shape[0] * x.shape[1] if real is None else real.sum(), dtype)
        values = kept(x.astype(dtype))
        centre = average(values) if train else mean
        centred = kept(values - centre[None, None])
        spread = average(centred * centred) if train else var
        if train and not self.is_initializing():
            unbiased = spread * count / jnp.maximum(count - 1, 1)
            running_mean.value = self.momentum * mean + (1 - self.momentum) * centre
            running_var.value = self.momentum * var + (1 - self.momentum) * unbiased
        gain = scale.astype(dtype) / jnp.sqrt(spread + self.epsilon)
        return (centred * gain[None, None] + bias.astype(dtype)[None, None]).astype(x.dtype)
