"""A dense layer with a learned delay on every synapse."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import Dtype, Initializer, PrecisionLike
from jax.typing import ArrayLike

from sparx.conv.routes import METHODS, Method
from sparx.nn import stream
from sparx.nn.arguments import checked_sigma, whole_number, working_dtype
from sparx.nn.routing import Synapses, transmit


class DelayedDense(nn.Module):
    """`y[t, j] = bias[j] + sum_i sum_k kernel[i, j] * g[k, i, j] * x[t - k, i]`.

    `g` is `delay_kernel(delay, max_delay, sigma)`. Train with a `sigma` that shrinks, then call
    with `sigma=0`: each synapse then reads the one step that its rounded delay names.

    The parameters are `kernel` and `delay`, both `[in, features]`, and `bias`. When the `"state"`
    collection is mutable it keeps the last `max_delay` inputs, so a stream can arrive in chunks.

    Attributes:
        features: The number of outputs.
        max_delay: The longest delay, in steps. Delays start uniform between 0 and this.
        use_bias: Whether to add a bias.
        kernel_init: The weights' initializer.
        dtype: The dtype of the products and the output. By default float32, or float64 when the
            input or a parameter is.
        param_dtype: The dtype of new parameters. Delays are never narrower than float32, since
            bfloat16 cannot tell 24 from 24.06.
        precision: The precision of the products, as in `jax.lax.dot`. By default they are
            accurate to their dtype on any platform. `HIGHEST`, or a named algorithm,
            also rules out the spectral method.
        method: `"direct"` is exactly causal and accurate element by element. `"spectral"` is
            faster for all but short kernels, with an error relative to a window of time. `"auto"`
            takes whichever should be faster, and the direct one for any input or cotangent that
            has a NaN, an infinity or an outlier. What no active step reaches is exactly 0.
    """

    features: int
    max_delay: int
    use_bias: bool = True
    kernel_init: Initializer = nn.initializers.lecun_normal()
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None
    method: Method = "auto"

    @nn.compact
    def __call__(self, x: ArrayLike, sigma: ArrayLike) -> jax.Array:
        """Map `[T, ..., in]` to `[T, ..., features]`. `sigma` is a scalar or `[in, features]`."""
        max_delay = whole_number("max_delay", self.max_delay, 0)
        features = whole_number("features", self.features, 1)
        x = jnp.asarray(x)
        if x.ndim < 2:
            raise ValueError(f"x must have shape [T, ..., in], not {x.shape}")
        if self.dtype is not None and not jnp.issubdtype(self.dtype, jnp.floating):
            raise TypeError(f"dtype must be a floating dtype, not {np.dtype(self.dtype)}")
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {self.method!r}")
        steps, *batch, inputs = x.shape
        synapses = (inputs, features)
        sigma = checked_sigma(sigma, synapses)

        weight = self._parameter("kernel", self.kernel_init, synapses, self.param_dtype)
        spread = nn.initializers.uniform(max_delay)
        delay = self._parameter("delay", spread, synapses, working_dtype(self.param_dtype))
        working = working_dtype(x.dtype, weight.dtype, delay.dtype, self.dtype or jnp.float32)
        dtype = jax.dtypes.canonicalize_dtype(self.dtype or working)

        window = self._window(x, max_delay).astype(dtype)
        window = window.reshape(len(window), math.prod(batch), inputs)
        if x.size:
            synapse = Synapses(weight.astype(working), delay.astype(working), sigma, max_delay)
            y = transmit(window, steps, synapse, self.method, self.precision)
        else:
            y = jnp.zeros((steps, window.shape[1], features), dtype)
        if self.use_bias:
            bias = self._parameter("bias", nn.initializers.zeros, (features,), self.param_dtype)
            y = y + bias.astype(dtype)[None, None]
        return y.reshape(steps, *batch, features)

    @nn.nowrap
    def _parameter(
        self, name: str, init: Initializer, shape: tuple[int, ...], dtype: Dtype
    ) -> jax.Array:
        if not self.has_variable("params", name):
            return self.param(name, init, shape, dtype)
        value = jnp.asarray(nn.meta.unbox(self.get_variable("params", name)))
        if value.shape != shape:
            raise ValueError(
                f"parameter {name!r} has shape {value.shape}, but the last axis of x and "
                f"features={self.features} call for {shape}"
            )
        return value

    @nn.nowrap
    def _window(self, x: jax.Array, max_delay: int) -> jax.Array:
        """`x`, preceded in a stream by the `max_delay` steps before it."""
        if not stream.streaming(self):
            return x
        past = stream.resume(self, jnp.zeros((max_delay, *x.shape[1:]), x.dtype))
        with jax.numpy_dtype_promotion("standard"):
            window = jnp.concatenate([past, x])
        stream.suspend(self, window[x.shape[0] :])
        return window
