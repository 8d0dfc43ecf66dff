"""A user's own values as NumPy arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fidelity.backends.call import UNIT, is_float
from fidelity.backends.trees import is_array, leaves, map_leaves
from fidelity.errors import CannotJudge


def device_of(tree: Any) -> str:
    """Where the caller keeps these arrays and modules."""

    def is_on_gpu(leaf: Any) -> bool:
        if hasattr(leaf, "state_dict"):
            return device_of(leaf.state_dict()) == "cuda"
        devices = leaf.devices() if is_array(leaf) and hasattr(leaf, "devices") else ()
        return getattr(leaf, "is_cuda", False) or any(each.platform == "gpu" for each in devices)

    return "cuda" if any(map(is_on_gpu, leaves(tree).values())) else "cpu"


def as_arrays(arguments: dict[str, Any], dtype_among: Callable[[list[str]], str]) -> dict[str, Any]:
    """Python's floats have no dtype, so they take the one that is chosen from the arrays' own."""
    arguments = map_leaves(_typed, {name: _numbers(value) for name, value in arguments.items()})
    dtype = dtype_among(float_dtypes(arguments))

    def filled(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, _Untyped):
            return leaf
        array = np.asarray(leaf.value)
        return array.astype(dtype) if is_float(array) else array

    return dict(map_leaves(filled, arguments))


def float_dtypes(tree: Any) -> list[str]:
    arrays = [leaf for leaf in leaves(tree).values() if isinstance(leaf, np.ndarray)]
    return list(dict.fromkeys(array.dtype.name for array in arrays if is_float(array)))


class _Untyped:
    def __init__(self, value: Any) -> None:
        self.value = value


def _numbers(value: Any) -> Any:
    """A nested list of numbers is one array, not a tree. A tuple of ints is a shape."""
    if not isinstance(value, list | tuple):
        return value
    if any(type(leaf) not in (int, float, bool) for leaf in leaves(value).values()):
        return value
    kinds = {type(n) for n in np.array(value, object).flat}
    shape = isinstance(value, tuple) and kinds <= {int}
    return _Untyped(value) if kinds <= {int, float, bool} and not shape else value


def _typed(path: str, leaf: Any) -> Any:
    if isinstance(leaf, float):  # which NumPy's float64 scalars are too
        return _Untyped(leaf)
    if isinstance(leaf, complex):
        leaf = np.asarray(leaf)
    if not is_array(leaf) or str(leaf.dtype).startswith("key<"):  # JAX's random key is a constant
        return leaf
    try:
        if hasattr(leaf, "detach"):
            from fidelity.backends.torch_run import to_array

            leaf = to_array(leaf)
        array = np.asarray(leaf)
    except (TypeError, RuntimeError) as error:
        raise CannotJudge(f"{path} must be a dense array of real numbers: {error}") from None
    if array.dtype.kind == "c":
        raise CannotJudge(
            f"{path} must hold real numbers, not {array.dtype}; pass its real and imaginary parts"
        )
    if array.dtype.kind not in "biu" and array.dtype.name not in UNIT:
        raise CannotJudge(
            f"{path} must hold real numbers in {', '.join(UNIT)}, integers or bools, "
            f"not {array.dtype}"
        )
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
