"""From a case to the call that every side gets."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fidelity.backends.call import Arrays, Call, Place
from fidelity.backends.subject import Subject
from fidelity.backends.trees import map_leaves
from fidelity.cases.case import Case
from fidelity.cases.input import Input
from fidelity.errors import CannotJudge
from fidelity.operation import probe
from fidelity.operation.sides import Sides

PATTERN = 61
"""Where the outputs' shapes are inferred, a case holds this many factors for their cotangents."""


@dataclass(eq=False)
class Caller:
    sides: Sides
    arguments: dict[str, Any]
    """With an `Input` wherever a case has the array."""
    dtype: str | None
    """That of the drawn floats, if given ones beside them leave no choice."""
    differentiated: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    live: tuple[str, ...] = ()
    """The outputs that get a cotangent."""
    reference: Subject | None = None
    """It tells the outputs' shapes. Without it, a case has the cotangent of the one output."""
    place: Place = field(default_factory=Place)
    tells_mode: bool = False
    _like: dict[Any, dict[str, Any]] = field(default_factory=dict)

    def forward(self, case: Case) -> Call:
        def fill(path: str, leaf: Any) -> Any:
            if not isinstance(leaf, Input):
                return leaf
            return case[path].astype(leaf.dtype or self.dtype or case[path].dtype, copy=False)

        call = self.sides.call(map_leaves(fill, self.arguments))
        keywords = {"mode": case.layout.mode} if self.tells_mode else {}
        return call._replace(outputs=self.outputs, place=self.place, keywords=keywords)

    def __call__(self, case: Case) -> Call:
        call = self.forward(case)
        if not self.differentiated:
            return call
        if self.reference:
            cotangents = self._cotangents(case, call)
        else:
            given = case["cotangent"]
            cotangents = {"output": given.astype(self.dtype or given.dtype, copy=False)}
        return call._replace(differentiated=self.differentiated, cotangents=cotangents)

    def learn(self, case: Case, outputs: Arrays) -> None:
        self._like[case.layout] = {
            path: (outputs[path].shape, outputs[path].dtype) for path in self.live
        }

    def _cotangents(self, case: Case, call: Call) -> Arrays:
        if case.layout not in self._like:
            assert self.reference
            outputs = probe.run(self.reference, call).values
            if not all(array.size for array in outputs.values()):
                raise CannotJudge(f"the output is empty at sizes {case.layout.shape}; raise them")
            self.learn(case, outputs)
        like = self._like[case.layout].items()
        found = probe.cotangents({p: np.empty(shape, dtype) for p, (shape, dtype) in like})
        if "cotangent" not in case.arrays:
            return found
        return {
            path: np.asarray(array * np.resize(case["cotangent"], array.shape), array.dtype)
            for path, array in found.items()
        }
