"""Inputs of which some, or all, are the user's own arrays, such as a model's weights."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.files import CaseFile
from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge

DIGEST = "given"


class Given(Inputs):
    """A case holds only a digest of those arrays, so no file that the harness writes has them."""

    def __init__(
        self,
        arrays: Mapping[str, Input],
        sizes: Mapping[str, tuple[int, int]],
        given: Mapping[str, np.ndarray],
    ) -> None:
        super().__init__(arrays, sizes)
        digest = hashlib.sha256()
        for path, array in given.items():
            digest.update(repr((path, array.dtype.name, array.shape)).encode())
            digest.update(np.ascontiguousarray(array).view(np.uint8).data)
        self.digest = np.frombuffer(digest.digest(), np.uint8)
        self.numbers = sum(array.size for array in given.values())
        self.also_eager = False

    def judged_on(self, target: Target) -> list[Target]:
        """Mixed dtypes have a target for each: the widest as it runs, and the others lifted."""
        targets = super().judged_on(target) if len(self.targets) == 1 else [target]
        return targets + [target._replace(jit=False)] * (self.also_eager and not target.lifted)

    def cost(self, layout: Layout) -> float:
        return super().cost(layout) + self.numbers / 2000

    def fits(self, shape: tuple[int, ...]) -> bool:
        return super().cost(Layout(self.modes[0], self.targets[0], shape)) < 20

    def assemble(self, layout: Layout, arrays: Mapping[str, Any]) -> Case:
        return Case(layout, super().assemble(layout, arrays).arrays | {DIGEST: self.digest})

    def corpus(self, layout: Layout) -> tuple[list[Case], list[Case]]:
        return super().corpus(layout) if self.arrays else ([self.assemble(layout, {})], [])

    def __str__(self) -> str:
        given = f"{self.numbers:,} given numbers, with the digest {self.digest.tobytes()[:8].hex()}"
        return "; ".join(filter(None, (super().__str__(), given * bool(self.numbers))))

    def traits(self, case: Case) -> Mapping[str, float]:
        return super().traits(case) if self.arrays else {}

    def read(self, file: CaseFile, target: Target | None) -> tuple[Case, list[str]]:
        arrays = dict(file.arrays)
        if not np.array_equal(arrays.pop(DIGEST, self.digest), self.digest):
            raise CannotJudge("it was made with other weights or given inputs than the suite has")
        return super().read(file._replace(arrays=arrays), target)
