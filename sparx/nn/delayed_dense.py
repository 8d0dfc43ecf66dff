"""A dense layer with a learned delay on every synapse."""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, Initializer, PrecisionLike
from jax.typing import ArrayLike

from sparx.conv.routes import Method
from sparx.nn import parameters, stream
from sparx.nn.arguments import whole_number
from sparx.nn.kernels import Interpolation
from sparx.nn.synapses import delayed_dense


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
        kernel_count: The number of delays on a synapse, each with its own weight. Above 1, it is
            the length of a first axis of `kernel` and `delay`.
        interpolation: The shape of `g`: `"gauss"` or `"triangle"`.
        delay_type: `"axonal"` has one delay for each input, `[in, 1]`, and `"dendritic"` one for
            each output, `[1, features]`.
        mask: `[in, features]`, and 0 where there is no synapse. Such weights start at 0, get no
            gradient, and are ignored.
        learn_width: Whether each delay has a parameter `width`, whose absolute value is added to a
            positive `sigma`. `sigma` is then the narrowest width, and 0 still deploys.
        width_init: Its initializer.
    """

    features: int
    max_delay: int
    use_bias: bool = True
    kernel_init: Initializer = nn.initializers.lecun_normal()
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None
    method: Method = "auto"
    kernel_count: int = 1
    interpolation: Interpolation = "gauss"
    delay_type: parameters.DelayType = "synaptic"
    mask: Any = None
    learn_width: bool = False
    width_init: Initializer = nn.initializers.constant(0.23)

    def __post_init__(self) -> None:
        object.__setattr__(self, "mask", parameters.held(self.mask))
        super().__post_init__()

    def __call__(self, x: ArrayLike, sigma: ArrayLike) -> jax.Array:
        """Map `[T, ..., in]` to `[T, ..., features]`. `sigma` is a scalar, or one a delay."""
        x = jnp.asarray(x)
        if not stream.streaming(self):
            return self._apply(x, sigma, None)
        history = stream.resume(self, self.initialize_carry(x.shape[1:], x.dtype))
        y = self._apply(x, sigma, history)
        stream.suspend(self, stream.advance(history, x))
        return y

    def step(self, carry: jax.Array, x: ArrayLike, sigma: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """One step under `scan`: the new history and the output, for `x` with no time axis."""
        return stream.one_step(self._apply, carry, x, sigma)

    @nn.nowrap
    def initialize_carry(self, shape: Sequence[int], dtype: Dtype = jnp.float32) -> jax.Array:
        """A silent history, for steps of this shape."""
        return jnp.zeros((whole_number("max_delay", self.max_delay, 0), *shape), dtype)

    @nn.compact
    def _apply(self, x: jax.Array, sigma: ArrayLike, history: jax.Array | None) -> jax.Array:
        if x.ndim < 2:
            raise ValueError(f"x must have shape [T, ..., in], not {x.shape}")
        declared = parameters.declared(self, x.shape[-1])
        return delayed_dense(
            x,
            **{name: self._parameter(name, *each) for name, each in declared.items()},
            sigma=sigma,
            max_delay=self.max_delay,
            mask=self.mask,
            history=history,
            interpolation=self.interpolation,
            dtype=self.dtype,
            precision=self.precision,
            method=self.method,
        )

    @nn.nowrap
    def _parameter(
        self, name: str, init: Initializer, shape: tuple[int, ...], dtype: Dtype
    ) -> jax.Array:
        if not self.has_variable("params", name):
            return self.param(name, init, shape, dtype)
        value = jnp.asarray(nn.meta.unbox(self.get_variable("params", name)))
        if value.shape != shape:
            raise ValueError(
                f"parameter {name!r} has shape {value.shape}, but the last axis of x, "
                f"features={self.features} and the other options call for {shape}"
            )
        return value
