"""One way to start and call any linen or NNX model."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from sparx.nn import DelayedDense

Model = Any
"""A linen module, or what `static` makes of an NNX one."""
Ranges = dict[tuple[str, ...], int]
"""The longest delay of each delayed layer, by its path in the parameters."""


class Called(NamedTuple):
    output: jax.Array
    changed: dict[str, Any]
    """The collections that the call wrote."""
    ranges: Ranges


@dataclasses.dataclass(frozen=True)
class _Graph:
    """An NNX model without its arrays. Those go in linen's collections, by their paths."""

    graph: Any
    paths: tuple[tuple[str, tuple[Any, ...]], ...]
    """Each array's collection and path."""
    kind: type
    first: Any = dataclasses.field(compare=False)
    """The state that it came with."""

    def variables(self, state: Any) -> dict[str, Any]:
        found: dict[str, Any] = {"params": {}}
        for collection, path in self.paths:
            node, leaf = found.setdefault(collection, {}), state
            for name in path[:-1]:
                node, leaf = node.setdefault(str(name), {}), leaf[name]
            node[str(path[-1])] = leaf[path[-1]][...]
        return found

    def module(self, variables: Mapping[str, Any]) -> Any:
        from flax import nnx

        module = nnx.merge(self.graph, self.first, copy=True)
        values = [(path, at(variables[kind], tuple(map(str, path)))) for kind, path in self.paths]
        nnx.update(module, nnx.traversals.unflatten_mapping(dict(values)))
        return module


def at(tree: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        tree = tree[name]
    return tree


def static(model: Any) -> Model:
    """`model` in a form that a jitted step can take."""
    if isinstance(model, nn.Module | _Graph):
        return model
    from flax import nnx

    from sparx.nnx import end_stream

    if not isinstance(model, nnx.Module):
        raise TypeError(f"model must be a Flax linen or NNX module, not {type(model).__name__}")
    model = nnx.clone(model)
    end_stream(model)
    graph, state = nnx.split(model)
    paths = tuple(
        (_collection(leaf), path)
        for path, leaf in nnx.to_flat_state(state)
        if not isinstance(leaf, nnx.RngState)
    )
    return _Graph(graph, paths, type(model), state)


def _collection(leaf: Any) -> str:
    from flax import nnx

    kinds = {nnx.Param: "params", nnx.BatchStat: "batch_stats"}
    return next((name for kind, name in kinds.items() if isinstance(leaf, kind)), "constants")


def restored(model: Any, variables: Mapping[str, Any]) -> Any:
    """What its user would call: a linen model's variables, or a copy of an NNX model with them."""
    model = static(model)
    if not isinstance(model, _Graph):
        return variables
    module = model.module(jax.tree.map(jnp.asarray, variables))
    module.eval()
    return module


def takes(model: Model) -> set[str]:
    """The names of its arguments."""
    if isinstance(model, nn.Sequential):  # which gives them to its first layer
        return takes(model.layers[0]) if isinstance(model.layers[0], nn.Module) else set()
    kind: Any = model.kind if isinstance(model, _Graph) else type(model)
    parameters = inspect.signature(kind.__call__).parameters
    others = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return {*parameters, *(("train", "sigma") if others else ())}


def _arguments(model: Model, train: bool, sigma: Any, size: Any) -> dict[str, Any]:
    offered = dict.fromkeys(("train", "training", "is_training"), train)
    offered |= {"deterministic": not train, "sigma": sigma, "size": size}
    return {name: value for name, value in offered.items() if name in takes(model)}


def initial(model: Model, key: jax.Array, inputs: int) -> tuple[dict[str, Any], Ranges]:
    """A new model's variables, and its delayed layers."""
    x, ranges = jnp.zeros((1, 1, inputs)), {}
    if isinstance(model, _Graph):
        variables = model.variables(model.first)
    else:
        variables = jax.jit(lambda key: model.init(key, x, **_arguments(model, False, 0, None)))(
            key
        )
        variables = {k: v for k, v in nn.meta.unbox(variables).items() if k != "intermediates"}
    if not jax.tree.leaves(variables.get("params")):
        raise ValueError("the model has no parameters to train")
    jax.eval_shape(lambda v: ranges.update(call(model, v, x, None).ranges), variables)
    return variables, ranges


def call(
    model: Model,
    variables: Mapping[str, Any],
    x: jax.Array,
    size: Any,
    sigma: Any = 0,
    key: jax.Array | None = None,
    watch: bool = False,
) -> Called:
    """In training if there is a `key`, and else as it is deployed."""
    arguments = _arguments(model, key is not None, sigma, size)
    if isinstance(model, _Graph):
        return _call_nnx(model, variables, x, key, arguments)
    ranges: Ranges = {}

    def note(method: Any, positional: Any, keywords: Any, context: Any) -> Any:
        if isinstance(context.module, DelayedDense) and context.module.scope is not None:
            ranges[context.module.path] = context.module.max_delay
        return method(*positional, **keywords)

    with nn.intercept_methods(note):
        output, changed = model.apply(
            variables,
            x,
            **arguments,
            rngs={} if key is None else {"dropout": key, "params": key},
            mutable=["batch_stats"],
            capture_intermediates=watch,
        )
    return Called(output, changed, ranges)


def _call_nnx(
    model: _Graph, variables: Mapping[str, Any], x: jax.Array, key: Any, arguments: dict[str, Any]
) -> Called:
    from flax import nnx

    from sparx import nnx as layers

    module, ranges = model.module(variables), {}
    module.eval() if key is None else module.train()
    for n, (path, node) in enumerate(nnx.iter_graph(module)):
        if isinstance(node, layers.DelayedDense):
            ranges[tuple(map(str, path))] = node.max_delay
        elif isinstance(node, nnx.RngStream) and key is not None:
            node.key[...] = jax.random.split(jax.random.fold_in(key, n), node.key.shape)
    output = module(x, **arguments)
    return Called(output, model.variables(nnx.state(module)), ranges)


def described(model: Model) -> str:
    """Its class and plain options, to tell whether a checkpoint is of this model."""
    if isinstance(model, _Graph):
        return model.kind.__name__

    def plain(value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(plain, value))}]"
        if isinstance(value, nn.Module):
            return described(value)
        return "..." if " at 0x" in repr(value) else repr(value)

    names = [f.name for f in dataclasses.fields(model) if f.name not in ("parent", "name")]
    changed = [k for k in names if getattr(model, k) is not getattr(type(model), k, ...)]
    return (
        f"{type(model).__name__}({', '.join(f'{k}={plain(getattr(model, k))}' for k in changed)})"
    )
