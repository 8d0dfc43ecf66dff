"""Batch norm with torch's running statistics."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype

from sparx.nn.arguments import working_dtype
from sparx.platforms import looped_on_cpu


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
            batch_mean, batch_var = looped_on_cpu(_moments, x.astype(dtype), weight / count)
            if not self.is_initializing():
                unbiased = batch_var * count / jnp.maximum(count - 1, 1)
                running_mean.value = self.momentum * mean + (1 - self.momentum) * batch_mean
                running_var.value = self.momentum * var + (1 - self.momentum) * unbiased
            mean, var = batch_mean, batch_var
        gain = scale.astype(dtype) / jnp.sqrt(var + self.epsilon)

        operands = x.astype(dtype), mean, gain, bias.astype(dtype)
        return looped_on_cpu(_normalised, *operands).astype(x.dtype)


# On a CPU these go a step at a time, which avoids several temporaries as large as x.


def _normalised(
    loops: bool, x: jax.Array, mean: jax.Array, gain: jax.Array, bias: jax.Array
) -> jax.Array:
    def normalise(now: jax.Array) -> jax.Array:
        return (now - mean[None]) * gain[None] + bias[None]

    return jax.lax.map(jax.checkpoint(normalise), x) if loops else jax.vmap(normalise)(x)


def _moments(loops: bool, x: jax.Array, weight: jax.Array) -> tuple[jax.Array, jax.Array]:
    def total(centre: jax.Array, power: int) -> jax.Array:
        def term(now: jax.Array, share: jax.Array) -> jax.Array:
            return share[:, None] * (now - centre[None]) ** power

        if not loops:
            return jax.vmap(term)(x, weight).sum((0, 1))
        add = jax.checkpoint(lambda sums, each: (sums + term(*each), None))
        return jax.lax.scan(add, jnp.zeros_like(x[0]), (x, weight))[0].sum(0)

    mean = total(jnp.zeros_like(x[0, 0]), 1)
    return mean, total(mean, 2)
