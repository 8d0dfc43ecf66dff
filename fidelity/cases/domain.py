"""The `[domain]` of a claim: ordinary cases, with a size or a span for each named axis."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field, TypeAdapter

from fidelity.cases import recipes
from fidelity.cases.case import Case, Layout
from fidelity.cases.inputs import Inputs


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
    """Values are uniform over each input's range. An axis left out has its everyday size.

    A bad table raises pydantic's `ValidationError`.
    """

    options_model: type[Options] = Options

    def __init__(self, inputs: Inputs, table: Mapping[str, Any]) -> None:
        axes = [axis.lower() for axis in inputs.sizes]
        self.options: Any = self.options_model(**{k: v for k, v in table.items() if k not in axes})
        spans = _SPANS.validate_python(
            dict(zip(axes, inputs.everyday, strict=True))
            | {k: v for k, v in table.items() if k in axes}
        )
        self.inputs, self.spans = inputs, np.array([*spans.values()], int).reshape(-1, 2)
        self.modes, self.target = inputs.modes[:1], inputs.targets[0]
        self.axes, self.largest = list(inputs.sizes), [most for _, most in inputs.ends]

    def layouts(self, count: int, seed: int) -> Sequence[Layout]:
        """Up to `count` layouts of the domain."""
        low, high = self.spans.T
        size = (max(1, count // len(self.modes)), len(low))
        shapes = _distinct(recipes.generator(abs(seed)).randint(low, high + 1, size))
        return [Layout(mode, self.target, shape) for shape in shapes for mode in self.modes]

    def ladder(self, mode: str) -> Sequence[Layout]:
        """Ever larger layouts, to show how a difference grows."""
        steps = np.geomspace(self.spans[:, 0], self.largest, 4).round().astype(int)
        return [Layout(mode, self.target, shape) for shape in _distinct(steps)]

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case:
        return self.inputs.cook(layout, {}, recipes.generator(*seed))

    def describe(self, layout: Layout | None = None) -> str:
        """The sizes of `layout`, or else of the domain."""
        spans = [[size] for size in layout.shape] if layout else self.spans.tolist()
        words = (" to ".join(map(str, dict.fromkeys(span))) for span in spans)
        return ", ".join(map("=".join, zip(self.axes, words, strict=True)))

    def __str__(self) -> str:
        return f"{self.target}, uniform inputs, {self.describe()}".removesuffix(", ")


def _distinct(shapes: np.ndarray) -> list[tuple[int, ...]]:
    return list(dict.fromkeys(map(tuple, shapes.tolist())))
