"""The layers as Flax NNX modules. Their options and parameters are those of `sparx.nn`."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from flax.typing import Dtype, Initializer, PrecisionLike
from jax.typing import ArrayLike

from sparx import nn
from sparx.conv.routes import Method
from sparx.nn import membranes, parameters, stream
from sparx.nn.arguments import whole_number, working_dtype
from sparx.nn.kernels import Interpolation
from sparx.nn.synapses import delayed_dense
from sparx.surrogate import ATan, Surrogate

__all__ = ["LI", "LIF", "DelayedDense", "end_stream", "start_stream"]


class _Streaming(nnx.Module):
    """In a stream, `carry` holds what the last chunk left, or None before the first."""

    carry: nnx.Cache[Any] | None

    @property
    def _left(self) -> jax.Array | None:
        return None if self.carry is None else self.carry.get_value()


def start_stream(model: nnx.Module) -> None:
    """Put the layers in `model` at rest, and have each call from now on continue the last."""
    for _, layer in nnx.iter_modules(model):
        if isinstance(layer, _Streaming):
            layer.carry = nnx.Cache(None)


def end_stream(model: nnx.Module) -> None:
    """From now on each call starts at rest, as in a new model."""
    for _, layer in nnx.iter_modules(model):
        if isinstance(layer, _Streaming):
            layer.carry = None


class DelayedDense(_Streaming):
    """`sparx.nn.DelayedDense`, with its number of inputs given."""

    kernel: nnx.Param[jax.Array]
    delay: nnx.Param[jax.Array]
    bias: nnx.Param[jax.Array] | None
    width: nnx.Param[jax.Array] | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        max_delay: int,
        *,
        use_bias: bool = True,
        kernel_init: Initializer = nn.DelayedDense.kernel_init,
        dtype: Dtype | None = None,
        param_dtype: Dtype = jnp.float32,
        precision: PrecisionLike = None,
        method: Method = "auto",
        kernel_count: int = 1,
        interpolation: Interpolation = "gauss",
        delay_type: parameters.DelayType = "synaptic",
        mask: ArrayLike | None = None,
        learn_width: bool = False,
        width_init: Initializer = nn.DelayedDense.width_init,
        rngs: nnx.Rngs,
    ) -> None:
        self.in_features, self.features = whole_number("in_features", in_features, 1), out_features
        self.max_delay, self.kernel_count, self.delay_type = max_delay, kernel_count, delay_type
        self.use_bias, self.learn_width = use_bias, learn_width
        kept = None if mask is None else jnp.asarray(parameters.held(mask)) != 0
        self.synapses = None if kept is None else nnx.Variable(kept)
        self.kernel_init, self.width_init, self.param_dtype = kernel_init, width_init, param_dtype
        self.interpolation, self.method = interpolation, method
        self.dtype, self.precision = dtype, precision
        self.bias, self.width, self.carry = nnx.data(None), nnx.data(None), nnx.data(None)
        for name, (init, shape, kind) in parameters.declared(self, in_features).items():
            setattr(self, name, nnx.Param(init(rngs.params(), shape, kind)))

    @property
    def mask(self) -> jax.Array | None:
        """Which synapses exist. It is part of the model's state, and is no parameter."""
        return None if self.synapses is None else self.synapses[...]

    def __call__(self, x: ArrayLike, sigma: ArrayLike) -> jax.Array:
        """Map `[T, ..., in]` to `[T, ..., out]`."""
        if self.carry is None:
            return self._apply(x, sigma, None)
        x = jnp.asarray(x)
        history = self.initialize_carry(x.shape[1:], x.dtype) if self._left is None else self._left
        y = self._apply(x, sigma, history)
        self.carry.set_value(stream.advance(history, x))
        return y

    def step(self, carry: jax.Array, x: ArrayLike, sigma: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """One step under `scan`: the new history and the output, for `x` with no time axis."""
        return stream.one_step(self._apply, carry, x, sigma)

    def initialize_carry(self, shape: Sequence[int], dtype: Dtype = jnp.float32) -> jax.Array:
        """A silent history, for steps of this shape."""
        return jnp.zeros((self.max_delay, *shape), dtype)

    def _apply(self, x: ArrayLike, sigma: ArrayLike, history: jax.Array | None) -> jax.Array:
        return delayed_dense(
            x,
            self.kernel[...],
            self.delay[...],
            sigma,
            self.max_delay,
            bias=None if self.bias is None else self.bias[...],
            width=None if self.width is None else self.width[...],
            mask=self.mask,
            history=history,
            interpolation=self.interpolation,
            dtype=self.dtype,
            precision=self.precision,
            method=self.method,
        )


class LI(_Streaming):
    """`sparx.nn.LI`."""

    leak: nnx.Param[jax.Array] | None

    def __init__(self, tau: float = 2.0, *, learn_tau: bool = False) -> None:
        self.tau, self.carry = tau, nnx.data(None)
        self.leak = nnx.Param(jnp.asarray(membranes.leak_of(tau), float)) if learn_tau else None

    def __call__(self, x: ArrayLike) -> jax.Array:
        """The outputs `[T, ...]` for currents `[T, ...]`."""
        x = jnp.asarray(x)
        start = membranes.at_rest(x) if self._left is None else self._left
        output, membrane = self._traces(x, start)
        if self.carry is not None:
            self.carry.set_value(membrane[-1] if len(x) else start)
        return output

    def step(self, carry: jax.Array, x: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """One step under `scan`: the new membrane and the output, for `x` with no time axis."""
        output, membrane = self._traces(jnp.asarray(x)[None], carry)
        return membrane[0], output[0]

    def initialize_carry(self, shape: Sequence[int], dtype: Dtype = jnp.float32) -> jax.Array:
        """The membrane at rest, for steps of this shape."""
        return jnp.zeros(shape, working_dtype(dtype))

    @property
    def _leak(self) -> jax.Array | None:
        return None if self.leak is None else self.leak[...]

    def _traces(self, x: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        membrane = membranes.li(x, self.tau, leak=self._leak, start=start)
        return membrane, membrane


class LIF(LI):
    """`sparx.nn.LIF`."""

    def __init__(
        self,
        tau: float = 2.0,
        threshold: float = 1.0,
        reset: membranes.Reset = "subtract",
        surrogate: Surrogate = ATan(),  # noqa: B008  # it is frozen
        detach_reset: bool = False,
        *,
        learn_tau: bool = False,
    ) -> None:
        super().__init__(tau, learn_tau=learn_tau)
        self.threshold, self.reset = threshold, reset
        self.surrogate, self.detach_reset = surrogate, detach_reset

    def _traces(self, x: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        options = self.tau, self.threshold, self.reset, self.surrogate, self.detach_reset
        return membranes.lif(x, *options, leak=self._leak, start=start)
