"""Neurons that run along the leading (time) axis of their input."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype
from jax.typing import ArrayLike

from sparx.nn import membranes, stream
from sparx.nn.arguments import working_dtype
from sparx.surrogate import ATan, Surrogate


class MembraneState(NamedTuple):
    """What a neuron keeps in the `"state"` collection."""

    v: jax.Array


class _Neuron(nn.Module):
    tau: float = 2.0

    def __call__(self, x: ArrayLike) -> jax.Array:
        """The outputs `[T, ...]` for currents `[T, ...]`."""
        x = jnp.asarray(x)
        (start,) = stream.resume(self, MembraneState(membranes.at_rest(x)))
        output, membrane = self._traces(x, start)
        stream.suspend(self, MembraneState(membrane[-1] if len(x) else start))
        return output

    def step(self, carry: jax.Array, x: ArrayLike) -> tuple[jax.Array, jax.Array]:
        """One step under `scan`: the new membrane and the output, for `x` with no time axis."""
        output, membrane = self._traces(jnp.asarray(x)[None], carry)
        return membrane[0], output[0]

    @nn.nowrap
    def initialize_carry(self, shape: Sequence[int], dtype: Dtype = jnp.float32) -> jax.Array:
        """The membrane at rest, for steps of this shape."""
        return jnp.zeros(shape, working_dtype(dtype))

    def _traces(self, x: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        raise NotImplementedError

    @nn.nowrap
    def _leak(self, learned: bool, x: jax.Array) -> Any:
        if not learned:
            return None
        first = membranes.leak_of(self.tau)
        return self.param("leak", lambda key: jnp.asarray(first, working_dtype(x.dtype)))


class LI(_Neuron):
    """A leaky integrator: `v[t] = exp(-1 / tau) * v[t - 1] + x[t]`. It returns `v`.

    The membrane is float32, or float64 for a float64 input. When the `"state"` collection is
    mutable it keeps the last membrane, so a stream can arrive in chunks.

    Attributes:
        tau: The time constant, in steps.
        learn_tau: Whether `tau` is only the start of a scalar parameter, `leak`. Each step then
            loses `sigmoid(leak)` of the membrane.
    """

    learn_tau: bool = False

    @nn.compact
    def _traces(self, x: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        membrane = membranes.li(x, self.tau, leak=self._leak(self.learn_tau, x), start=start)
        return membrane, membrane


class LIF(_Neuron):
    """A leaky integrator that fires when `v >= threshold`, and is then reset. It returns spikes.

    The membrane after each reset is sown as `"membrane"` in the `"intermediates"` collection.

    Attributes:
        tau: The time constant, in steps: `v[t] = exp(-1 / tau) * v[t - 1] + x[t]`.
        threshold: Where it fires.
        reset: `"subtract"` takes the threshold off the membrane, and `"zero"` clears it.
        surrogate: The slope that the spike is given in a backward pass.
        detach_reset: Whether the reset passes no gradient to the spike that caused it.
        learn_tau: As in `LI`.
    """

    threshold: float = 1.0
    reset: membranes.Reset = "subtract"
    surrogate: Surrogate = ATan()
    detach_reset: bool = False
    learn_tau: bool = False

    @nn.compact
    def _traces(self, x: jax.Array, start: jax.Array) -> tuple[jax.Array, jax.Array]:
        options = self.tau, self.threshold, self.reset, self.surrogate, self.detach_reset
        leak = self._leak(self.learn_tau, x)
        spikes, membrane = membranes.lif(x, *options, leak=leak, start=start)
        if not self.is_initializing():
            self.sow("intermediates", "membrane", membrane)
        return spikes, membrane
