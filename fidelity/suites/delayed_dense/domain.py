"""The `[domain]` of a claim about the layer: ordinary cases, drawn at random."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from fidelity.engine.case import Case, Layout
from fidelity.ledger.claims import Span, listed
from fidelity.ledger.schema import Model
from fidelity.suites.delayed_dense import recipes
from fidelity.suites.delayed_dense.shape import DEPLOYED, GAUSSIAN, Shape, assemble

REAL_NETWORK = Shape(100, 8, 140, 256, 25)
MOST_WORK = 10**9

Width = Annotated[float, Field(ge=0, le=1e6)]


class LayerDomain(Model):
    """Weights and biases are uniform within 1 / sqrt(inputs), as DCLS starts them."""

    steps: Span = (12, 12)
    batch: Span = (2, 2)
    inputs: Span = (4, 4)
    outputs: Span = (5, 5)
    taps: Span = (7, 7)
    sigma: Annotated[list[Width], BeforeValidator(listed), Field(min_length=1)] = [0.5, 0]
    x: Annotated[
        Literal["normal", "spikes", "counts", "positive"], BeforeValidator(lambda v: str(v).lower())
    ] = "normal"
    dtype: Annotated[Literal["float32", "float64"], BeforeValidator(lambda v: str(v).lower())] = (
        "float32"
    )

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if (work := Shape(*self._spans[:, 1].tolist()).work) > MOST_WORK:
            raise ValueError(
                f"the largest shape needs {work:,} products, past the limit of {MOST_WORK:,}"
            )
        return self

    @property
    def _spans(self) -> np.ndarray:
        return np.array([getattr(self, axis) for axis in Shape._fields])

    def layouts(self, count: int, seed: int) -> Sequence[Layout]:
        modes = list(dict.fromkeys(GAUSSIAN if sigma else DEPLOYED for sigma in self.sigma))
        low, high = self._spans.T
        drawn = recipes.generator(abs(seed)).randint(
            low, high + 1, (max(1, count // len(modes)), 5)
        )
        shapes = dict.fromkeys(map(tuple, drawn.tolist()))
        return [Layout(mode, self.dtype, shape) for shape, mode in itertools.product(shapes, modes)]

    def ladder(self, mode: str) -> Sequence[Layout]:
        rungs = np.geomspace(self._spans[:, 0], REAL_NETWORK, 4).round().astype(int)
        return [
            Layout(mode, self.dtype, shape) for shape in dict.fromkeys(map(tuple, rungs.tolist()))
        ]

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case:
        rng, (steps, batch, inputs, outputs, taps) = recipes.generator(*seed), layout.shape
        size = (steps, batch, inputs)
        x = rng.poisson(0.5, size) if self.x == "counts" else recipes.VALUES[self.x](rng, size)
        return assemble(
            layout.mode,
            layout.dtype,
            taps,
            x=np.asarray(x),
            cotangent=rng.standard_normal((steps, batch, outputs)),
            kernel=rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5,
            bias=rng.uniform(-1, 1, outputs) / inputs**0.5,
            delay=rng.uniform(0, taps - 1, (inputs, outputs)),
            sigma=np.array(rng.choice([sigma for sigma in self.sigma if sigma] or [0.0])),
        )

    def __str__(self) -> str:
        spans = (" to ".join(map(str, dict.fromkeys(span))) for span in self._spans.tolist())
        sizes = ", ".join(map("=".join, zip(("T", "B", "in", "out", "K"), spans, strict=True)))
        widths = " or ".join(f"{sigma:g}" for sigma in self.sigma)
        return f"{self.dtype}, {self.x} inputs, {sizes}, sigma {widths}"
