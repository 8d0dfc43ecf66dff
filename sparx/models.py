"""Networks of delayed synapses and spiking neurons."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import Dtype, PrecisionLike
from jax.typing import ArrayLike

from sparx import paper
from sparx.conv.routes import Method
from sparx.nn import LI, LIF, DelayedDense, stream
from sparx.nn.arguments import asked_precision, masked, require_choice
from sparx.nn.norm import BatchNorm
from sparx.nn.parameters import DelayType
from sparx.surrogate import ATan

_INITIALIZERS = {
    "lecun_normal": nn.initializers.lecun_normal(),
    "kaiming_uniform": nn.initializers.he_uniform(),
}


class SpikingMLP(nn.Module):
    """Hidden layers of synapses and spiking neurons, then synapses into a leaky integrator.

    Attributes:
        hidden: The width of each hidden layer.
        classes: The width of the readout.
        neuron: The neuron that each hidden layer copies.
        delays: The first layer's longest delay, or one for each hidden layer and the readout. A
            layer with 0 is a plain `Dense`.
        extend: Whether each delayed layer's input gets `max_delay // 2` zero steps at its end, so
            that late spikes still arrive. The output is then longer than the input.
        batch_norm: Whether to normalise each hidden layer's current over time and batch.
        use_bias: Whether synapses have a bias.
        weight_init: `"kaiming_uniform"` is uniform within `sqrt(6 / fan_in)`.
        dropout: The share of hidden spikes dropped in training.
        dropout_mask: `"sequence"` holds one mask over each recording; `"step"` draws it anew.
        readout_tau: The integrator's time constant.
        method: How each delayed layer is evaluated, as in `DelayedDense`.
        delay_type: Which synapses share a delay, as in `DelayedDense`.
        sparsity: The chance that a synapse is left out. `init` draws each layer's mask, into the
            collection `"masks"`.
        learn_readout_tau: Whether `readout_tau` is only where a learned one starts.
    """

    hidden: Sequence[int]
    classes: int
    neuron: nn.Module = LIF()
    delays: int | Sequence[int] = 0
    extend: bool = False
    batch_norm: bool = False
    use_bias: bool = True
    weight_init: Literal["lecun_normal", "kaiming_uniform"] = "lecun_normal"
    dropout: float = 0.0
    dropout_mask: Literal["step", "sequence"] = "step"
    readout_tau: float = 2.0
    dtype: Dtype | None = None
    param_dtype: Dtype = jnp.float32
    precision: PrecisionLike = None
    method: Method = "auto"
    delay_type: DelayType = "synaptic"
    sparsity: float = 0.0
    learn_readout_tau: bool = False

    def __post_init__(self) -> None:
        # Tuples keep the model hashable, so that it can be a static argument of a jitted function.
        for name in ("hidden", "delays"):
            if jnp.iterable(getattr(self, name)):
                object.__setattr__(self, name, tuple(getattr(self, name)))
        super().__post_init__()

    @classmethod
    def snn_delays(
        cls,
        hidden: Sequence[int] = (256, 256),
        classes: int = 20,
        taps: int = 25,
        *,
        tau_ms: float = paper.SHD.tau_ms,
        alpha: float = paper.ALPHA,
        learn_tau: bool = False,
        **changes: Any,
    ) -> "SpikingMLP":
        """The network of Hammouamri, Khalfaoui-Hassani and Masquelier (ICLR 2024).

        With `taps=1` it has no delays. `changes` are other attributes.
        """
        tau = paper.tau_in_steps(tau_ms)
        settings: dict[str, Any] = {
            "neuron": LIF(tau, 1.0, "zero", ATan(alpha), True, learn_tau, parent=None),
            "delays": (taps - 1,) * (len(hidden) + 1),
            "extend": True,
            "batch_norm": True,
            "use_bias": False,
            "weight_init": "kaiming_uniform",
            "dropout": 0.4,
            "dropout_mask": "sequence",
            "readout_tau": tau,
            "learn_readout_tau": learn_tau,
        }
        return cls(tuple(hidden), classes, **settings | changes)

    @nn.nowrap
    def layers(self) -> dict[str, int]:
        """The name of each layer's synapses, in order, and their longest delay."""
        count, given = len(self.hidden) + 1, self.delays
        delays = [*given] if jnp.iterable(given) else [given] + [0] * (count - 1)
        if len(delays) != count:
            raise ValueError(
                f"delays has {len(delays)} entries, but there are {count} layers with the readout"
            )
        names = [f"{'delayed' if d else 'dense'}_{n}" for n, d in enumerate(delays[:-1])]
        return dict(zip([*names, "readout"], map(operator.index, delays), strict=True))

    @nn.compact
    def __call__(
        self,
        x: ArrayLike,
        train: bool = False,
        sigma: ArrayLike = 0,
        size: tuple[ArrayLike, ArrayLike] | None = None,
    ) -> jax.Array:
        """The readout's membrane `[T', B, classes]` for `x` `[T, B, ...]`.

        `size` gives the steps and recordings of `x` that are real, if it was padded to share a
        compilation. The padding then affects nothing, and the membrane is 0 there.
        """
        x = jnp.asarray(x)
        self._validate(x)
        x = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
        spare = None if size is None else len(x) - jnp.asarray(size[0])

        def real(x: jax.Array) -> jax.Array | None:
            if size is None or spare is None:
                return None
            return (jnp.arange(len(x)) < len(x) - spare)[:, None] & (
                jnp.arange(x.shape[1]) < size[1]
            )[None]

        def cleared(x: Any) -> jax.Array:
            mask = real(x)
            return x if mask is None else jnp.where(mask[:, :, None], x, jnp.zeros((), x.dtype))

        widths = [*self.hidden, self.classes]
        for n, (name, max_delay) in enumerate(self.layers().items()):
            x = self._synapses(cleared(x), sigma, name, widths[n], max_delay)
            if name == "readout":
                break
            if self.batch_norm:
                x = BatchNorm(param_dtype=self.param_dtype, name=f"norm_{n}")(x, train, real(x))
            x = self.neuron.clone(parent=self, name=f"neuron_{n}")(x)
            held = (0,) if self.dropout_mask == "sequence" else ()
            x = nn.Dropout(self.dropout, broadcast_dims=held, deterministic=not train)(x)
        return cleared(LI(self.readout_tau, self.learn_readout_tau, name="integrator")(x))

    @nn.nowrap
    def _validate(self, x: jax.Array) -> None:
        if x.ndim < 3:
            raise ValueError(f"x must have shape [T, B, features], not {x.shape}")
        choices = {"weight_init": tuple(_INITIALIZERS), "dropout_mask": ("step", "sequence")}
        for name, allowed in choices.items():
            require_choice(name, getattr(self, name), allowed)
        if not 0 <= self.sparsity < 1:
            raise ValueError(f"sparsity must be from 0 to below 1, not {self.sparsity}")
        if self.extend and stream.streaming(self):
            raise ValueError("extend=True would pad every chunk of a stream; use extend=False")

    @nn.nowrap
    def _synapses(
        self, x: jax.Array, sigma: ArrayLike, name: str, width: int, max_delay: int
    ) -> jax.Array:
        options: dict[str, Any] = {
            field: getattr(self, field)
            for field in ("use_bias", "dtype", "param_dtype", "precision")
        } | {"name": name, "kernel_init": _INITIALIZERS[self.weight_init]}
        mask = self._mask(name, (x.shape[-1], width))
        if not max_delay:
            init = options["kernel_init"]
            options |= {
                "precision": asked_precision(self.precision) or "highest",
                "kernel_init": lambda *key_shape_dtype: masked(init(*key_shape_dtype), mask),
                "dot_general": lambda x, kernel, *axes, **rest: jax.lax.dot_general(
                    x, masked(kernel, mask), *axes, **rest
                ),
            }
            return nn.Dense(width, **options)(x)
        if self.extend:
            x = jnp.pad(x, ((0, max_delay // 2), (0, 0), (0, 0)))
        options |= {"method": self.method, "delay_type": self.delay_type, "mask": mask}
        return DelayedDense(width, max_delay, **options)(x, sigma)

    @nn.nowrap
    def _mask(self, name: str, shape: tuple[int, int]) -> jax.Array | None:
        def draw() -> jax.Array:
            return jax.random.bernoulli(self.make_rng("params"), 1 - self.sparsity, shape)

        return self.variable("masks", f"{name}_mask", draw).value if self.sparsity else None
