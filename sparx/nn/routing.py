"""Choose how to evaluate a layer: from its shapes at trace time, and from its input at run time."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike

from sparx.conv import cost
from sparx.conv.primitive import Plan, convolve
from sparx.nn.arguments import checked_precision
from sparx.nn.kernels import rounded_lags, spread

Method = Literal["auto", "direct", "spectral"]
METHODS = get_args(Method)


class Synapses(NamedTuple):
    weight: jax.Array
    delay: jax.Array
    sigma: np.ndarray | jax.Array
    """A NumPy array when its value is known."""
    max_delay: int


def routes(
    shape: cost.Shape, method: Method, deployed: bool, precision: PrecisionLike
) -> tuple[str, ...]:
    """The fastest route, followed by a careful one if some inputs must not take the fastest."""
    chooses = method == "auto" and jax.default_backend() == "cpu"
    if deployed:
        # With two or three lags, a dense product beats one multiplication a synapse.
        dense = chooses and cost.direct(shape) + cost.CALL / 2 < cost.gathered(shape)
        return ("direct", "deployed") if dense else ("deployed",)
    if _rules_out_the_transform(precision):
        return ("direct",)
    if method == "spectral":
        return ("spectral",)
    faster = chooses and cost.tiling(shape).cost < cost.direct(shape)
    return ("spectral", "direct") if faster else ("direct",)


def _rules_out_the_transform(precision: PrecisionLike) -> bool:
    precision = checked_precision(precision)
    if isinstance(precision, tuple):
        return jax.lax.Precision.HIGHEST in precision
    return precision is not None


def transmit(
    x: jax.Array, steps: int, synapses: Synapses, method: Method, precision: PrecisionLike
) -> jax.Array:
    """The last `steps` outputs for `x` `[time, batch, in]`, without the bias."""
    weight, delay, sigma, max_delay = synapses
    lead = steps + max_delay - len(x)
    taps = min(max_delay + 1, len(x))
    shape = cost.Shape(steps, x.shape[1], x.shape[2], weight.shape[1], taps)
    modes = [not sigma.any()] if isinstance(sigma, np.ndarray) else [False, True]
    options = [routes(shape, method, deployed, precision) for deployed in modes]
    possible = tuple(dict.fromkeys(name for names in options for name in names))

    def choose(names: tuple[str, ...]) -> jax.Array:
        fast, careful = (jnp.int32(possible.index(name)) for name in (names[0], names[-1]))
        if len(names) == 1 or names[0] == "spectral":  # the convolution checks its own operands
            return fast
        return jnp.where(jnp.isfinite(x.sum() + weight.sum() + delay.sum()), fast, careful)

    route = choose(options[0])
    if len(options) == 2:
        route = jnp.where(jnp.all(sigma == 0), choose(options[1]), route)

    careful = ("spectral", "direct") in options
    plan = Plan(
        max_delay + 1, lead, possible, checked_precision(precision), modes == [True], careful
    )
    lag = rounded_lags(delay, max_delay)
    if plan.compact:
        w = (weight * jnp.where(jnp.isnan(lag), lag, 1))[None]
    else:
        w = spread(weight, delay, max_delay, sigma)
    return convolve(x, w.astype(x.dtype), jnp.nan_to_num(lag).astype(jnp.int32), route, plan)
