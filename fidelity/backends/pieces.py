"""Element-wise work on a model's weights, without temporaries of their size."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

PIECE = 2**14
"""So many elements stay in the cache from one NumPy operation to the next."""

T = TypeVar("T")


def piecewise(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    """`function` is element-wise. Those of its arguments that are arrays are cut into pieces."""

    @functools.wraps(function)
    def apply(*arguments: Any) -> np.ndarray:
        arrays = {n: a for n, a in enumerate(arguments) if isinstance(a, np.ndarray) and a.ndim}
        if not any(array.size > 8 * PIECE for array in arrays.values()):
            return function(*arguments)
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
        # In the order in which the largest lies in memory, since it may be a transposed view.
        largest = np.broadcast_to(max(arrays.values(), key=np.size), shape)
        order = np.argsort([-abs(stride) for stride in largest.strides], kind="stable")
        flat = {
            n: np.broadcast_to(a, shape).transpose(order).reshape(-1) for n, a in arrays.items()
        }
        result = None
        for start in range(0, math.prod(shape), PIECE):
            part = slice(start, start + PIECE)
            found = function(*(flat[n][part] if n in flat else a for n, a in enumerate(arguments)))
            if result is None:
                result = np.empty(math.prod(shape), found.dtype)
            result[part] = found
        assert result is not None
        return result.reshape([shape[n] for n in order]).transpose(np.argsort(order))

    return apply


class Lazy(Mapping[str, T]):
    """Each value is made when it is asked for, and not kept."""

    def __init__(self, paths: Iterable[str], make: Callable[[str], T]) -> None:
        self.paths, self.make = dict.fromkeys(paths), make

    def __getitem__(self, path: str) -> T:
        if path not in self.paths:
            raise KeyError(path)
        return self.make(path)

    def __contains__(self, path: object) -> bool:
        return path in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)
