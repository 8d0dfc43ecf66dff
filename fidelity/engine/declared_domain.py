"""The `[domain]` of a claim about a declared operation: a size or a span for each named axis."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.random import PCG64, RandomState

from fidelity.engine.case import Case, Layout
from fidelity.errors import CannotJudge

if TYPE_CHECKING:
    from fidelity.engine.declared import Declared


class Sizes:
    """Values are uniform over each input's range. An axis left out has its everyday size."""

    def __init__(self, suite: "Declared", table: Mapping[str, Any]) -> None:
        self.suite, self.subject = suite, suite.built_in()[0]
        axes = [dim.lower() for dim in suite.sizes]
        self.spans = np.repeat(np.reshape(suite.everyday, (-1, 1)), 2, 1).astype(int)
        for key, value in table.items():
            if key not in axes:
                raise CannotJudge(
                    f"domain.{key}: unknown key; the axes are {', '.join(suite.sizes)}"
                )
            ends = [str(end) for end in np.ravel(value)]
            if (
                len(ends) not in (1, 2)
                or not all(map(str.isdecimal, ends))
                or not 1 <= int(ends[0]) <= int(ends[-1])
            ):
                raise CannotJudge(
                    f"domain.{key}: {value} is empty, or is not a size or [lowest, highest]"
                )
            self.spans[axes.index(key)] = int(ends[0]), int(ends[-1])

    def _layouts(self, mode: str, shapes: np.ndarray) -> list[Layout]:
        distinct = dict.fromkeys(map(tuple, shapes.tolist()))
        return [Layout(mode, self.subject.dtypes[0], shape) for shape in distinct]

    def layouts(self, count: int, seed: int) -> Sequence[Layout]:
        low, high = self.spans.T
        drawn = RandomState(PCG64(abs(seed))).randint(low, high + 1, (count, len(low)))
        return self._layouts(self.subject.modes[0], drawn)

    def ladder(self, mode: str) -> Sequence[Layout]:
        largest = [most for _, most in self.suite.sizes.values()]
        return self._layouts(mode, np.geomspace(self.spans[:, 0], largest, 4).round().astype(int))

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case:
        return self.suite.cook(
            layout, ["uniform"] * len(self.suite.arrays), RandomState(PCG64(seed))
        )

    def __str__(self) -> str:
        spans = (" to ".join(map(str, dict.fromkeys(span))) for span in self.spans.tolist())
        sizes = map("=".join, zip(self.suite.sizes, spans, strict=True))
        return ", ".join([self.subject.dtypes[0], "uniform inputs", *sizes])
