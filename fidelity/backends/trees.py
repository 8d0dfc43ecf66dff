"""Nested arguments and results, with a path such as `params.bias` or `output[0]` for each leaf."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fidelity.errors import CannotJudge

_PLAIN = (np.ndarray, int, float, str, type(None))


def map_leaves(change: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """`tree` with `change(path, leaf)` at each leaf of its dicts, lists, tuples and JAX pytrees."""
    if isinstance(tree, _PLAIN):
        return change(path, tree)
    prefix = f"{path}." * bool(path)
    if isinstance(tree, (list, tuple)):
        items = [map_leaves(change, value, f"{path}[{n}]") for n, value in enumerate(tree)]
        return getattr(tree, "_make", type(tree))(items)
    jax = None if isinstance(tree, dict) else sys.modules.get("jax")
    if jax and not jax.tree_util.all_leaves([tree]):
        keyed, node = jax.tree.flatten_with_path(tree, lambda each: each is not tree)
        names = (prefix + jax.tree_util.keystr(key, simple=True) for key, _ in keyed)
        pairs = zip(keyed, names, strict=True)
        return node.unflatten(map_leaves(change, value, name) for (_, value), name in pairs)
    if isinstance(tree, (dict, Mapping)):
        return {key: map_leaves(change, value, f"{prefix}{key}") for key, value in tree.items()}
    if _holds_arrays(tree):
        tree = copy.copy(tree)
        for field in dataclasses.fields(tree):
            value = map_leaves(change, getattr(tree, field.name), prefix + field.name)
            object.__setattr__(tree, field.name, value)
        return tree
    return change(path, tree)


def leaves(tree: Any, path: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}

    def keep(path: str, leaf: Any) -> Any:
        if path in found:
            raise CannotJudge(f"two leaves of one tree both have the path {path}; rename a key")
        return found.setdefault(path, leaf)

    map_leaves(keep, tree, path)
    return found


def is_array(leaf: Any) -> bool:
    """Of any framework."""
    return hasattr(leaf, "dtype") and hasattr(type(leaf), "shape") and not isinstance(leaf, type)


def _holds_arrays(tree: Any) -> bool:
    """A dataclass of mere settings stays one leaf."""
    if isinstance(tree, type) or not dataclasses.is_dataclass(tree):
        return False
    values = [getattr(tree, field.name, None) for field in dataclasses.fields(tree)]
    return any(map(is_array, leaves(values).values()))
