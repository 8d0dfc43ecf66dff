"""From a layer's parameters to the convolution that applies them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike

from sparx.conv.evaluate import Plan
from sparx.conv.primitive import convolve
from sparx.conv.routes import Method
from sparx.nn.arguments import asked_precision, checked_precision
from sparx.nn.kernels import rounded_lags, spread
from sparx.platforms import forms_of


class Synapses(NamedTuple):
    weight: jax.Array
    delay: jax.Array
    sigma: np.ndarray | jax.Array
    """A NumPy array when its value is known."""
    max_delay: int


def _rules_out_the_transform(precision: PrecisionLike) -> bool:
    if isinstance(precision, tuple):
        return jax.lax.Precision.HIGHEST in precision
    return precision is not None


def transmit(
    x: jax.Array, steps: int, synapses: Synapses, method: Method, precision: PrecisionLike
) -> jax.Array:
    """The last `steps` outputs for `x` `[time, batch, in]`, without the bias."""
    weight, delay, sigma, max_delay = synapses
    if _rules_out_the_transform(checked_precision(precision)):
        method = "direct"
    modes = (not sigma.any(),) if isinstance(sigma, np.ndarray) else (False, True)
    mode = jnp.int32(jnp.all(sigma == 0) if len(modes) == 2 else 0)
    lead = steps + max_delay - len(x)
    plan = Plan(max_delay + 1, lead, method, modes, asked_precision(precision), forms_of.value)
    lag = rounded_lags(delay, max_delay)
    if plan.compact:
        w = (weight * jnp.where(jnp.isnan(lag), lag, 1))[None]
    else:
        w = spread(weight, delay, max_delay, sigma)
    return convolve(x, w.astype(x.dtype), jnp.nan_to_num(lag).astype(jnp.int32), mode, plan)
