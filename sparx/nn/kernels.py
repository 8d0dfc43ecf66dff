"""How a synapse spreads its weight over the lags 0 to `max_delay`."""

import functools
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from sparx.conv.cost import even_parts
from sparx.nn.arguments import checked_sigma, require_choice, whole_number, working_dtype
from sparx.platforms import looped_on_cpu

LOOP_SIZE = 2**14

Interpolation = Literal["gauss", "triangle"]
INTERPOLATIONS = get_args(Interpolation)


def delay_kernel(
    delay: ArrayLike, max_delay: int, sigma: ArrayLike, interpolation: Interpolation = "gauss"
) -> jax.Array:
    """The share of each synapse's weight at each lag, shape `[max_delay + 1, *delay.shape]`.

    With `sigma > 0` the shares are a Gaussian around the delay that sums to 1. With `sigma == 0`
    all of the weight sits at the delay rounded half to even, and the delay gets no gradient. A
    delay outside `[0, max_delay]` acts as the nearest end and gets that end's whole gradient.

    A `"triangle"` has its feet `sigma` steps from the delay, so at 1 it is linear interpolation.
    Up to 0.5 it covers only the nearest lag. A corner has the mean of the slopes on its two sides.

    `sigma` is a scalar or has the shape of `delay`. A negative or NaN `sigma` raises when its
    value is known, and gives NaN when it is traced.
    """
    max_delay = whole_number("max_delay", max_delay, 0)
    require_choice("interpolation", interpolation, INTERPOLATIONS)
    delay = jnp.asarray(delay)
    delay = delay.astype(working_dtype(delay.dtype))
    sigma = checked_sigma(sigma, delay.shape)
    return spread(jnp.ones_like(delay), delay, max_delay, sigma, interpolation)


def spread(
    weight: jax.Array,
    delay: jax.Array,
    max_delay: int,
    sigma: np.ndarray | jax.Array,
    interpolation: Interpolation,
) -> jax.Array:
    """`weight * delay_kernel(delay, max_delay, sigma)` for checked arguments."""
    centre = _clamp(delay, max_delay)
    nearest = jnp.round(jax.lax.stop_gradient(centre))
    sigma = jnp.asarray(sigma, delay.dtype)

    profile, narrowed = _PROFILES[interpolation]
    form, deployed = narrowed(sigma)
    form = jnp.broadcast_to(form, delay.shape)
    # A deployed synapse is the narrowest profile, moved onto its nearest lag.
    fraction = jnp.where(deployed, 0, centre - nearest)
    valid = (sigma >= 0) & ~jnp.isnan(centre)

    def shares(most: int, weight: jax.Array, fraction: jax.Array, form: jax.Array) -> Any:
        """Taking `most` lags at a time."""
        turns, each = even_parts(max_delay + 1, most)
        lags = np.arange(turns * each, dtype=delay.dtype).reshape(turns, each, *[1] * delay.ndim)

        def density(lag: jax.Array) -> jax.Array:
            value = profile(lag - nearest[None], fraction[None], form[None])
            return jnp.where(lag <= max_delay, value, 0) if lags.size > max_delay + 1 else value

        def gain(total: jax.Array) -> jax.Array:
            # NaN is put in after exp, since XLA can turn exp of a constant NaN into a number.
            return (weight / (total.sum(axis=0) * jnp.where(valid, 1, jnp.nan)))[None]

        if turns == 1:
            densities = density(jnp.asarray(lags[0]))
            return densities * gain(densities)
        recomputed = functools.partial(jax.checkpoint, prevent_cse=False)
        start = jnp.broadcast_to(jnp.zeros_like(fraction), (each, *delay.shape))
        total, _ = jax.lax.scan(recomputed(lambda z, lag: (z + density(lag), None)), start, lags)
        factor = gain(total)
        taps = jax.lax.map(recomputed(lambda lag: density(lag) * factor), lags)
        return taps.reshape(-1, *delay.shape)[: max_delay + 1]

    # On a CPU, a loop over a few lags at a time is several times as fast as a sum over all of
    # them, forwards and backwards, because nothing as large as the result is ever stored.
    few, operands = max(1, LOOP_SIZE // max(1, delay.size)), (weight, fraction, form)
    if few > max_delay:
        return shares(few, *operands)
    return looped_on_cpu(
        lambda loops, *rest: shares(few if loops else max_delay + 1, *rest), *operands
    )


def _gauss(offset: jax.Array, fraction: jax.Array, sharpness: jax.Array) -> jax.Array:
    # The exponent is relative to the nearest lag's. The largest density is then 1, so the sum
    # cannot underflow, and the difference of squares is factored, so nothing cancels.
    return jnp.exp(offset * (fraction - offset / 2) * sharpness)


def _sharpness(sigma: jax.Array) -> tuple[jax.Array, jax.Array]:
    # Below this width the shares no longer change, and 1 / sigma^4 would overflow.
    narrowest = float(jnp.finfo(sigma.dtype).tiny) ** 0.2
    width = jnp.where(sigma < narrowest, narrowest, sigma)
    return 1 / (width * width), sigma == 0


def _triangle(offset: jax.Array, fraction: jax.Array, reach: jax.Array) -> jax.Array:
    # The fraction is taken off last, so that a small share keeps its digits.
    side = jnp.sign(jax.lax.stop_gradient(offset - fraction))
    return jnp.maximum((reach - side * offset) + side * fraction, 0)


def _reach(sigma: jax.Array) -> tuple[jax.Array, jax.Array]:
    return jnp.where(sigma <= 0.5, 0.5, jnp.minimum(sigma, 2.0**100)), sigma <= 0.5


_PROFILES = {"gauss": (_gauss, _sharpness), "triangle": (_triangle, _reach)}
"""The density at an offset from the nearest lag; and from sigma, its form and if it is deployed."""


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
