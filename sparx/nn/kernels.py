"""How a synapse spreads its weight over the lags 0 to `max_delay`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sparx.nn.arguments import checked_sigma, whole_number, working_dtype


def delay_kernel(delay: ArrayLike, max_delay: int, sigma: ArrayLike) -> jax.Array:
    """The share of each synapse's weight at each lag, shape `[max_delay + 1, *delay.shape]`.

    With `sigma > 0` the shares are a Gaussian around the delay that sums to 1. With `sigma == 0`
    all of the weight sits at the delay rounded half to even, and the delay gets no gradient. A
    delay outside `[0, max_delay]` acts as the nearest end and gets that end's whole gradient.

    `sigma` is a scalar or has the shape of `delay`. A negative or NaN `sigma` raises when its
    value is known, and gives NaN when it is traced.
    """
    max_delay = whole_number("max_delay", max_delay, 0)
    delay = jnp.asarray(delay)
    delay = delay.astype(working_dtype(delay.dtype))
    sigma = checked_sigma(sigma, delay.shape)
    return shares(delay, max_delay, sigma)


def shares(delay: jax.Array, max_delay: int, sigma: np.ndarray | jax.Array) -> jax.Array:
    """`delay_kernel` for checked arguments."""
    centre = _clamp(delay, max_delay)
    nearest = jnp.round(jax.lax.stop_gradient(centre))
    lags = jax.lax.broadcasted_iota(delay.dtype, (max_delay + 1, *delay.shape), 0)
    offset = lags - nearest[None]
    sigma = jnp.asarray(sigma, delay.dtype)

    # Below this width the shares no longer change, and 1 / sigma^4 would overflow.
    narrowest = float(jnp.finfo(delay.dtype).tiny) ** 0.2
    width = jnp.where(sigma < narrowest, narrowest, sigma)
    # A deployed synapse is the narrowest Gaussian, moved onto its nearest lag.
    fraction = jnp.where(sigma == 0, 0, centre - nearest)
    # The exponent is taken relative to the nearest lag's. The largest density is then 1, so the
    # sum cannot underflow, and the difference of squares is factored, so nothing cancels.
    exponent = offset * (fraction[None] - offset / 2)
    density = jnp.exp(exponent * jnp.broadcast_to(1 / (width * width), delay.shape)[None])
    # NaN is put in after exp, since XLA can turn exp of a constant NaN into a finite number.
    valid = jnp.broadcast_to((sigma >= 0) & ~jnp.isnan(centre), delay.shape)
    return density / (density.sum(axis=0, keepdims=True) * jnp.where(valid, 1, jnp.nan)[None])


def rounded_lags(delay: jax.Array, max_delay: int) -> jax.Array:
    """The lag that each synapse reads once deployed, as a float so that NaN stays NaN."""
    return jnp.round(_clamp(jax.lax.stop_gradient(delay), max_delay))


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _clamp(delay: jax.Array, max_delay: int) -> jax.Array:
    return jnp.clip(delay, 0, max_delay)


@_clamp.defjvp
def _clamp_jvp(
    max_delay: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # Training parks many delays exactly at an end, where the derivative of a plain clip is 1/2.
    return _clamp(primals[0], max_delay), tangents[0]
