"""Trace what a JAX function computes, and on which line, forward and backward."""

import re
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from fidelity.backends.call import is_float
from fidelity.backends.jax_walk import Value, Walk
from fidelity.backends.rounding import Rule
from fidelity.backends.trace import INPUT, PART, Trace, unrepeated, users_file, users_line

_LAYOUTS = "reshape transpose squeeze broadcast_in_dim convert_element_type copy copy_p name"
_TRANSFORMS = re.compile(r"\w+\(|\)|\brematted_computation\b|\bcheckpoint\b|[\w,.]*->[\w.]*")


class TracedWalk(Walk):
    def __init__(self, rule: Rule, trace: Trace) -> None:
        super().__init__(rule)
        self.trace = trace
        self.known: dict[int, int] = {}
        self.scope, self.line, self.in_library = "", "", False

    def _write(self, array: np.ndarray, node: int) -> None:
        if id(array) not in self.known:
            weakref.finalize(array, self.known.pop, id(array))
        self.known[id(array)] = node

    def start(self, operation: str, array: np.ndarray, path: str) -> None:
        if is_float(array):
            self._write(array, self.trace.add(operation, array, (), path))

    def node(self, array: np.ndarray) -> int:
        if id(array) not in self.known:
            self.start(INPUT, array, "")
        return self.known[id(array)]

    def _made(self, name: str, sources: Sequence[Value], results: Sequence[Value]) -> None:
        parents = [
            self.node(array) for array in _floats(sources) if array.ndim or id(array) in self.known
        ]
        self.trace.note_operands(_floats(sources))
        for array in _floats(results):
            size = self.trace.nodes[parents[0]].size if parents else None
            if name in _LAYOUTS.split() and size == unrepeated(array).size:
                self._write(array, parents[0])
            else:
                self._write(array, self.trace.add(name, array, parents, self.scope, self.line))

    def equation(self, eqn: Any, values: list[Value]) -> list[Value]:
        outer = self.scope, self.line, self.in_library
        # A library's jitted function is traced once, and remembers the line of its first caller.
        if not self.in_library and eqn.source_info.traceback:
            frames = eqn.source_info.traceback.frames
            self.line = users_line((f.file_name, f.line_num) for f in frames) or self.line
        names = _TRANSFORMS.sub("", str(eqn.source_info.name_stack)).split("/")
        self.scope = ".".join(filter(None, (self.scope, *names)))
        if eqn.primitive.name in ("jit", "pjit"):
            source = eqn.params["jaxpr"].jaxpr.debug_info.func_src_info
            self.in_library = not users_file(source.partition(" at ")[2].rpartition(":")[0])
        try:
            return super().equation(eqn, values)
        finally:
            self.scope, self.line, self.in_library = outer

    def primitive(self, eqn: Any, name: str, values: list[Value]) -> list[Value]:
        # Views, since an operation may hand back the very array that it was given.
        results = [
            (array.view() if isinstance(array, np.ndarray) else array, error)
            for array, error in super().primitive(eqn, name, values)
        ]
        self._made(name, values, results)
        return results

    def sliced(self, value: Value, t: int) -> Value:
        found = super().sliced(value, t)
        self._made(PART, [value], [found])
        return found

    def stacked(self, column: Sequence[Value]) -> Value:
        found = super().stacked(column)
        self._made("stack", column, [found])
        return found


def _floats(values: Sequence[Value]) -> list[np.ndarray]:
    return [array for array, _ in values if isinstance(array, np.ndarray) and is_float(array)]
