"""The `[domain]` of a claim: ordinary cases, with a size or a span for each named axis."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from fidelity.cases import draws, recipes
from fidelity.cases.case import Case, Layout
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _span(value: Any) -> tuple[Any, Any]:
    ends = listed(value)
    if len(ends) not in (1, 2):
        raise ValueError("give one size, or [lowest, highest]")
    if float(ends[0]) > float(ends[-1]):
        raise ValueError(f"{value} is empty, since its lowest size is above its highest")
    return ends[0], ends[-1]


_Size = Annotated[int, Field(ge=1, le=10**9)]
_SPANS = TypeAdapter(dict[str, Annotated[tuple[_Size, _Size], BeforeValidator(_span)]])


class Options(BaseModel, extra="forbid"):
    """The keys of a domain that are not axes. A suite may add some."""


class Domain:
    """Values are uniform over each input's range, or come from its strategy.

    An axis left out has its everyday size. A bad table raises pydantic's `ValidationError`.
    """

    options_model: type[Options] = Options

    def __init__(self, inputs: Inputs, table: Mapping[str, Any]) -> None:
        axes = [axis.lower() for axis in inputs.sizes]
        if both := [key for key in table if axes.count(key) > 1]:
            raise CannotJudge(f"domain: {both[0]} could be either of two axes; rename one of them")
        self.options: Any = self.options_model(**{k: v for k, v in table.items() if k not in axes})
        given = _SPANS.validate_python({k: v for k, v in table.items() if k in axes})
        spans = [given.get(axis, (n, n)) for axis, n in zip(axes, inputs.everyday, strict=True)]
        self.inputs, self.spans = inputs, np.array(spans, int).reshape(-1, 2)
        self.modes, self.target = list(inputs.modes), inputs.targets[0]
        self.axes, self.largest = list(inputs.sizes), [most for _, most in inputs.ends]

    def layouts(self, count: int, seed: int) -> Sequence[Layout]:
        """Up to `count` layouts of the domain."""
        low, high = self.spans.T
        size = (max(1, count // len(self.modes)), len(low))
        shapes = _distinct(recipes.generator(abs(seed)).randint(low, high + 1, size))
        return [Layout(mode, self.target, shape) for shape in shapes for mode in self.modes]

    def ladder(self, mode: str) -> Sequence[Layout]:
        """Ever larger layouts, to show how a difference grows."""
        low, high = np.sort([self.spans[:, 0], np.array(self.largest)], axis=0)
        steps = np.geomspace(low, high, 4).round().astype(int)
        return [Layout(mode, self.target, shape) for shape in _distinct(steps)]

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case:
        rng, inputs = recipes.generator(*seed), self.inputs
        case = inputs.cook(layout, {}, rng)
        if not self._has_strategies:
            return case
        drawn: list[dict[str, Any]] = []  # the first few are the simplest
        draws.climb(inputs.given(layout.shape), drawn.append, 4, rng.randint(2**31 - 1))
        return inputs.assemble(layout, {**case.arrays, **drawn[-1]})

    @property
    def _has_strategies(self) -> bool:
        return any(each.strategy for each in self.inputs.arrays.values())

    def describe(self, layout: Layout | None = None) -> str:
        """The sizes of `layout`, or else of the domain."""
        spans = [[size] for size in layout.shape] if layout else self.spans.tolist()
        words = (" to ".join(map(str, dict.fromkeys(span))) for span in spans)
        return ", ".join(map("=".join, zip(self.axes, words, strict=True)))

    def __str__(self) -> str:
        kind = "drawn" if self._has_strategies else "uniform"
        return f"{self.target}, {kind} inputs, {self.describe()}".removesuffix(", ")


def _distinct(shapes: np.ndarray) -> list[tuple[int, ...]]:
    return list(dict.fromkeys(map(tuple, shapes.tolist())))
