"""One way to start and call any linen or NNX model."""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sparx.models import SpikingMLP
from sparx.nn import DelayedDense
from sparx.nn.parameters import Mask

Path = tuple[str, ...]


class Layer(NamedTuple):
    max_delay: int
    interpolation: str


Layers = dict[Path, Layer]
"""A model's delayed layers, by their paths in its parameters."""


class Network(Protocol):
    """A model in a form that a jitted step can take."""

    @property
    def module(self) -> Any: ...

    def initial(self, key: jax.Array, inputs: int) -> dict[str, Any]:
        """Its variables before training, in linen's collections."""

    def layers(self, inputs: int) -> Layers: ...

    def call(
        self, variables: Mapping[str, Any], x: Any, size: Any, sigma: Any, key: Any, watch: bool
    ) -> tuple[jax.Array, dict[str, Any]]:
        """The output, and the collections that may have changed. It trains if there is a `key`."""

    def described(self) -> str:
        """Enough to tell whether a checkpoint is of this model."""

    def restored(self, variables: Any) -> Any:
        """What its user would call: linen's variables, or a copy of an NNX model that has them."""


def of(model: Any) -> Network:
    if isinstance(model, nn.Module):
        return Linen(model)
    from sparx.train.nnx_networks import NNX  # which takes a second to import

    return model if isinstance(model, Linen | NNX) else NNX(model)


def at(tree: Any, path: tuple[Any, ...]) -> Any:
    for name in path:
        tree = tree[name]
    return tree


def arguments(module: Any, train: bool, sigma: Any) -> dict[str, Any]:
    """Those of the usual ones that it takes."""
    while type(module).__name__ == "Sequential" and module.layers:  # its first layer gets them
        module = module.layers[0]
    taken = inspect.signature(module).parameters
    offered = dict.fromkeys(("train", "training", "is_training"), train)
    offered |= {"deterministic": not train, "sigma": sigma}
    if any(each.kind == each.VAR_KEYWORD for each in taken.values()):
        taken = {**taken, "train": None, "sigma": None}  # type: ignore[assignment]
    return {name: value for name, value in offered.items() if name in taken}


def in_words(value: Any) -> str:
    """An option, as it would read in any process."""
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(in_words, value))}]"
    if isinstance(value, nn.Module):
        return Linen(value).described()
    if isinstance(value, np.ndarray | jax.Array | Mask):
        return f"array {hashlib.sha256(np.asarray(value).tobytes()).hexdigest()[:8]}"
    if isinstance(value, functools.partial):
        return in_words([value.func, *value.args, *value.keywords.items()])
    if " at 0x" in repr(value):
        return str(getattr(value, "__qualname__", type(value).__qualname__))
    return repr(value)


@dataclasses.dataclass(frozen=True)
class Linen:
    module: nn.Module

    @functools.cached_property
    def _key(self) -> Any:
        with contextlib.suppress(TypeError):
            hash(self.module)
            return self.module
        return id(self.module)  # it has an array among its options

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Linen) and bool(self._key == other._key)

    def _init(self, key: jax.Array, inputs: int) -> Any:
        return self.module.init(key, jnp.zeros((1, 1, inputs)), **arguments(self.module, False, 0))

    def initial(self, key: jax.Array, inputs: int) -> dict[str, Any]:
        variables = nn.meta.unbox(jax.jit(self._init, static_argnums=1)(key, inputs))
        return {name: tree for name, tree in variables.items() if name != "intermediates"}

    def layers(self, inputs: int) -> Layers:
        if type(self.module) is SpikingMLP:
            return {(name,): Layer(n, "gauss") for name, n in self.module.layers().items() if n}
        found: Layers = {}

        def note(method: Any, positional: Any, keywords: Any, context: Any) -> Any:
            if (
                isinstance(layer := context.module, DelayedDense)
                and context.method_name == "_apply"
            ):
                found[layer.path] = Layer(layer.max_delay, layer.interpolation)
            return method(*positional, **keywords)

        # A jitted part that has been traced before would not run.
        with jax.disable_jit(), nn.intercept_methods(note):
            jax.eval_shape(lambda: self._init(jax.random.key(0), inputs))
        return found

    def call(
        self, variables: Mapping[str, Any], x: Any, size: Any, sigma: Any, key: Any, watch: bool
    ) -> tuple[jax.Array, dict[str, Any]]:
        found: Any = self.module.apply(
            variables,
            x,
            **arguments(self.module, key is not None, sigma),
            **{"size": size} if isinstance(self.module, SpikingMLP) else {},
            rngs={} if key is None else {"dropout": key, "params": key},
            mutable=[name for name in variables if name != "params"],
            capture_intermediates=watch,
        )
        return found

    def described(self) -> str:
        options = {
            field.name: in_words(value)
            for field in dataclasses.fields(self.module)
            if field.name not in ("parent", "name")
            and in_words(value := getattr(self.module, field.name)) != in_words(field.default)
        }
        return f"{type(self.module).__name__}({', '.join(map('='.join, options.items()))})"

    def restored(self, variables: Any) -> Any:
        return variables
