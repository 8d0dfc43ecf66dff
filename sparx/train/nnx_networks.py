"""An NNX model as a `Network`. Its arrays go in linen's collections, by their paths."""

import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from sparx import nnx as layers
from sparx.train.networks import Layer, Layers, arguments, at, in_words


class NNX:
    """All that is neither a parameter nor random goes with the batch statistics."""

    def __init__(self, model: Any) -> None:
        if not isinstance(model, nnx.Module):
            raise TypeError(f"model must be a Flax linen or NNX module, not {type(model).__name__}")
        self.module = nnx.clone(model)
        layers.end_stream(self.module)
        self._graph, self._first = nnx.split(self.module)
        self._places = {
            path: ("params" if isinstance(leaf, nnx.Param) else "batch_stats", *map(str, path))
            for path, leaf in nnx.to_flat_state(self._first)
            if not isinstance(leaf, nnx.RngState | nnx.Intermediate)
        }

    def _variables(self, state: Any) -> dict[str, Any]:
        leaves = {place: at(state, path)[...] for path, place in self._places.items()}
        return {"params": {}} | nnx.traversals.unflatten_mapping(leaves)

    def _with(self, variables: Mapping[str, Any]) -> Any:
        module = nnx.merge(self._graph, self._first, copy=True)
        leaves = {path: at(variables, place) for path, place in self._places.items()}
        nnx.update(module, nnx.traversals.unflatten_mapping(leaves))
        return module

    def initial(self, key: jax.Array, inputs: int) -> dict[str, Any]:
        return self._variables(self._first)

    def layers(self, inputs: int) -> Layers:
        return {
            tuple(map(str, path)): Layer(layer.max_delay, layer.interpolation)
            for path, layer in nnx.iter_modules(self.module)
            if isinstance(layer, layers.DelayedDense) and (*path, "delay") in self._places
        }

    def call(
        self, variables: Mapping[str, Any], x: Any, size: Any, sigma: Any, key: Any, watch: bool
    ) -> tuple[jax.Array, dict[str, Any]]:
        module = self._with(variables)
        module.eval() if key is None else module.train()
        for n, (_, node) in enumerate(nnx.iter_graph(module)):
            if isinstance(node, nnx.RngStream) and key is not None:
                node.key[...] = jax.random.split(jax.random.fold_in(key, n), node.key.shape)
        output = module(x, **arguments(module, key is not None, sigma))
        return output, {"batch_stats": self._variables(nnx.state(module)).get("batch_stats", {})}

    def described(self) -> str:
        options = [
            f"{path} {name} {in_words(value)}"
            for path, module in nnx.iter_modules(self.module)
            for name, value in vars(module).items()
            if not str(name).startswith("_") and not isinstance(value, nnx.Variable | nnx.Pytree)
        ]
        words = " ".join([*options, in_words(jax.tree.leaves(self._variables(self._first)))])
        digest = hashlib.sha256(words.encode()).hexdigest()[:8]
        return f"{type(self.module).__name__} (whose options and first values are {digest})"

    def restored(self, variables: Any) -> Any:
        own = self._variables(self._first)
        held = {name: tree for name, tree in variables.items() if tree}
        if jax.tree.map(jnp.shape, held) != jax.tree.map(jnp.shape, own):
            raise ValueError("the run's variables have other names or shapes than this model's")
        module = self._with(jax.tree.map(jnp.asarray, variables))
        module.eval()
        return module
