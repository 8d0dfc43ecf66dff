"""The delay layer as a function of arrays, which the linen and NNX modules both call."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype, PrecisionLike
from jax.typing import ArrayLike

from sparx.conv.evaluate import Plan
from sparx.conv.primitive import convolve
from sparx.conv.routes import METHODS, Method
from sparx.nn import arguments, stream
from sparx.nn.kernels import INTERPOLATIONS, Interpolation, rounded_lags, spread
from sparx.platforms import forms_of


def delayed_dense(
    x: ArrayLike,
    kernel: ArrayLike,
    delay: ArrayLike,
    sigma: ArrayLike,
    max_delay: int,
    *,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    width: ArrayLike | None = None,
    history: ArrayLike | None = None,
    interpolation: Interpolation = "gauss",
    dtype: Dtype | None = None,
    precision: PrecisionLike = None,
    method: Method = "auto",
) -> jax.Array:
    """Map `x` `[T, ..., in]` to `[T, ..., out]`. `DelayedDense` explains the other options.

    Args:
        kernel: The weights: `[in, out]`, or `[count, in, out]` for several delays on a synapse.
        delay: As `kernel`. A size of 1 for `out` makes the delays axonal, and for `in` dendritic.
        sigma: A scalar, or one for each delay. 0 deploys the layer.
        mask: `[in, out]`. Where it is 0 there is no synapse.
        width: A learned width for each delay. Its absolute value is added to a positive `sigma`.
        history: The `max_delay` steps before `x`, by default zeros. `advance` gives the next one.
    """
    max_delay = arguments.whole_number("max_delay", max_delay, 0)
    x, kernel, delay = jnp.asarray(x), jnp.asarray(kernel), jnp.asarray(delay)
    arguments.require_choice("method", method, METHODS)
    arguments.require_choice("interpolation", interpolation, INTERPOLATIONS)
    _require_shapes(x, kernel, delay, bias, width)
    if dtype is not None and not jnp.issubdtype(dtype, jnp.floating):
        raise TypeError(f"dtype must be a floating dtype, not {np.dtype(dtype)}")
    sigma = arguments.checked_sigma(sigma, delay.shape)
    working = arguments.working_dtype(x.dtype, kernel.dtype, delay.dtype, dtype or jnp.float32)
    dtype = jax.dtypes.canonicalize_dtype(dtype or working)

    (steps, *batch, inputs), outputs = x.shape, kernel.shape[-1]
    window = (x if history is None else stream.joined(history, x, max_delay)).astype(dtype)
    window = window.reshape(len(window), math.prod(batch), inputs)
    if x.size and outputs:
        weight = arguments.masked(kernel, mask).astype(working)
        width = None if width is None else jnp.asarray(width, working)
        delays = _Delays(delay.astype(working), sigma, width, max_delay, interpolation)
        y = _transmit(window, steps, weight, delays, method, precision)
    else:
        y = jnp.zeros((steps, window.shape[1], outputs), dtype)
    if bias is not None:
        y = y + jnp.asarray(bias).astype(dtype)[None, None]
    return y.reshape(steps, *batch, outputs)


def _require_shapes(
    x: jax.Array, kernel: jax.Array, delay: jax.Array, bias: Any, width: Any
) -> None:
    if x.ndim < 2:
        raise ValueError(f"x must have shape [T, ..., in], not {x.shape}")
    if kernel.ndim not in (2, 3) or kernel.shape[-2] != x.shape[-1]:
        raise ValueError(
            f"kernel must be [in, out] or [count, in, out], with the {x.shape[-1]} inputs of x, "
            f"not {kernel.shape}"
        )
    allowed = arguments.delay_shapes(kernel.shape)
    if delay.shape not in allowed:
        raise ValueError(
            "delay must have shape {}, or {} if axonal, or {} if dendritic, ".format(*allowed)
            + f"not {delay.shape}"
        )
    for name, value, shape in (("bias", bias, kernel.shape[-1:]), ("width", width, delay.shape)):
        if value is not None and np.shape(value) != shape:
            raise ValueError(f"{name} must have shape {shape}, not {np.shape(value)}")


class _Delays(NamedTuple):
    delay: jax.Array
    sigma: np.ndarray | jax.Array
    """A NumPy array when its value is known."""
    width: jax.Array | None
    max_delay: int
    interpolation: Interpolation

    def mode(self, plan: Plan) -> jax.Array:
        return jnp.int32(jnp.all(self.sigma == 0) if len(plan.modes) == 2 else 0)

    def taps(self, weight: jax.Array) -> jax.Array:
        """`weight` spread over the lags."""
        sigma = self.sigma
        if self.width is not None:
            sigma = jnp.asarray(sigma, self.width.dtype)
            sigma = sigma + jnp.where(sigma > 0, jnp.abs(self.width), 0)
        return spread(weight, self.delay, self.max_delay, sigma, self.interpolation)


def _transmit(
    x: jax.Array,
    steps: int,
    weight: jax.Array,
    delays: _Delays,
    method: Method,
    precision: PrecisionLike,
) -> jax.Array:
    """The last `steps` outputs for `x` `[time, batch, in]`, without the bias."""
    sigma, taps = delays.sigma, delays.max_delay + 1
    if _rules_out_the_transform(arguments.checked_precision(precision)):
        method = "direct"
    modes = (not sigma.any(),) if isinstance(sigma, np.ndarray) else (False, True)
    precision = arguments.asked_precision(precision)
    plan = Plan(taps, steps + taps - 1 - len(x), method, modes, precision, forms_of.value)
    if delays.delay.shape != weight.shape:
        return _by_channel(x, weight, delays, plan)
    if weight.ndim == 3 and len(modes) == 2:  # the deployed route takes one lag a synapse
        trained, deployed = (
            functools.partial(_by_synapse, plan=plan._replace(modes=(each,)), delays=delays)
            for each in modes
        )
        return jax.lax.cond(jnp.all(sigma == 0), deployed, trained, x, weight)
    return _by_synapse(x, weight, delays, plan)


def _rules_out_the_transform(precision: PrecisionLike) -> bool:
    if isinstance(precision, tuple):
        return jax.lax.Precision.HIGHEST in precision
    return precision is not None


def _by_synapse(x: jax.Array, weight: jax.Array, delays: _Delays, plan: Plan) -> jax.Array:
    lag, outputs = rounded_lags(delays.delay, delays.max_delay), weight.shape[-1]
    if plan.compact:  # each further delay reads a copy of the inputs
        w = (weight * jnp.where(jnp.isnan(lag), lag, 1)).reshape(1, -1, outputs)
        x, lag = jnp.tile(x, (1, 1, math.prod(weight.shape[:-2]))), lag.reshape(-1, outputs)
    else:
        w = delays.taps(weight)
        w, lag = (w.sum(1), lag[0]) if weight.ndim == 3 else (w, lag)
    return convolve(
        x, w.astype(x.dtype), jnp.nan_to_num(lag).astype(jnp.int32), delays.mode(plan), plan
    )


def _by_channel(x: jax.Array, weight: jax.Array, delays: _Delays, plan: Plan) -> jax.Array:
    """A filter on each input and then one product, or the product and a filter on each output."""
    shares = delays.taps(jnp.ones_like(delays.delay)).reshape(plan.taps, 1, -1).astype(x.dtype)
    weight = weight.reshape(-1, *weight.shape[-2:]).astype(x.dtype)
    (count, _, outputs), no_lags, mode = weight.shape, jnp.int32(0), delays.mode(plan)
    dense = plan._replace(taps=1, lead=0, method="direct", modes=(False,))
    plan = plan._replace(per_channel=True)

    def product(x: jax.Array, w: jax.Array) -> jax.Array:
        return convolve(x, w[None], jnp.zeros(w.shape, jnp.int32), jnp.int32(0), dense)

    if delays.delay.shape[-1] != outputs:
        arriving = convolve(jnp.tile(x, (1, 1, count)), shares, no_lags, mode, plan)
        return product(arriving, weight.reshape(-1, outputs))
    y = convolve(product(x, jnp.concatenate(weight, 1)), shares, no_lags, mode, plan)
    return y.reshape(*y.shape[:2], count, outputs).sum(2)
