"""A record of the floats that a run computes. It keeps a few statistics of each, not the array."""

import functools
import itertools
import os
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fidelity.backends import call
from fidelity.backends.call import Arrays
from fidelity.backends.pieces import PIECE

INPUT, COTANGENT, RESULT, PART, CUT = "input", "cotangent", "result", "part", "stop_gradient"

_LIBRARIES = ("jax", "jaxlib", "flax", "equinox", "optax", "torch", "numpy", "fidelity")


class Node(NamedTuple):
    """One array. Its number is its place in the trace."""

    operation: str
    parents: Sequence[int]
    size: int
    sketch: Sequence[float]
    """Its mean, mean magnitude, root mean square, lowest and highest: the same in any layout."""
    scope: str
    """The innermost module that computed it, or the path of an input or a result."""
    line: str
    """Where the user's code asked for it."""


class Trace:
    def __init__(self, keep: Iterable[int]) -> None:
        self.nodes: list[Node] = []
        self.keep = set(keep)
        self.kept: Arrays = {}

    def add(
        self, operation: str, array: np.ndarray, parents: Iterable[int], scope: str, line: str = ""
    ) -> int:
        array = unrepeated(array)
        if len(self.nodes) in self.keep:
            self.kept[str(len(self.nodes))] = array.astype(float)
        self.nodes.append(Node(operation, [*parents], array.size, _sketch(array), scope, line))
        return len(self.nodes) - 1

    def note_operands(self, operands: Iterable[np.ndarray]) -> None:
        """Those of the next node, in the layout in which it takes them."""
        for n, array in enumerate(operands if len(self.nodes) in self.keep else ()):
            self.kept[f"{len(self.nodes)} operand {n}"] = array.astype(float)

    def result(self, path: str, node: int) -> None:
        self.nodes.append(self.nodes[node]._replace(operation=RESULT, parents=[node], scope=path))


def unrepeated(array: np.ndarray) -> np.ndarray:
    """Without the copies that broadcasting made."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _sketch(array: np.ndarray) -> list[float]:
    if not array.size:
        return [0.0] * 5
    flat, parts = array.ravel("K"), []
    for start in range(0, len(flat), 4 * PIECE):
        x = flat[start : start + 4 * PIECE].astype(float, copy=False)
        size = np.abs(x)
        if not size.max() < 1e30:  # masks are filled in many ways
            x, size = (np.where(size < 1e30, each, 0) for each in (x, size))
        parts.append((x.sum(), size.sum(), np.square(x).sum(), x.min(), x.max()))
    total, sizes, squares, lows, highs = np.transpose(parts)
    mean, magnitude, square = (each.sum() / len(flat) for each in (total, sizes, squares))
    return [*map(float, (mean, magnitude, np.sqrt(square), lows.min(), highs.max()))]


def users_line(frames: Iterable[tuple[str, int]]) -> str:
    """The innermost of `frames` that is in the side and in no framework, as `file:line`."""
    inside = itertools.takewhile(lambda frame: frame[0] != call.__file__, frames)
    return next((f"{name}:{line}" for file, line in inside if (name := users_file(file))), "")


def raised_at(error: BaseException) -> str:
    """The side's line. It stays with the error, whose traceback may then be dropped."""
    frames = [(frame.f_code.co_filename, n) for frame, n in traceback.walk_tb(error.__traceback__)]
    return str(vars(error).setdefault("users_line", users_line(reversed(frames))))


@functools.cache
def users_file(file: str) -> str:
    """Its name without the machine's own folders, or nothing for a framework's."""
    path = Path(file)
    installed = [n for n, part in enumerate(path.parts) if part.endswith("-packages")]
    if installed:
        inside = path.parts[installed[-1] + 1 :]
        return "" if inside[0] in _LIBRARIES else "/".join(inside)
    homes = (Path(__file__).parents[1], sysconfig.get_path("stdlib"))
    if file.startswith("<frozen") or any(path.is_relative_to(home) for home in homes):
        return ""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else path.name
