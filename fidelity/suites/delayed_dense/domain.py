"""The `[domain]` of a claim about the layer: ordinary cases, drawn at random."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from fidelity.cases import recipes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.domain import Domain, Options, listed
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge
from fidelity.suites.delayed_dense.shape import DEPLOYED, GAUSSIAN, Shape, assemble

REAL_NETWORK = Shape(100, 8, 140, 256, 25)
MOST_WORK = 10**9

Width = Annotated[float, Field(ge=0, le=1e6)]
_LOWER = BeforeValidator(lambda value: str(value).lower())


class LayerOptions(Options):
    sigma: Annotated[list[Width], BeforeValidator(listed), Field(min_length=1)] = [0.5, 0]
    x: Annotated[Literal["normal", "spikes", "counts", "positive"], _LOWER] = "normal"
    dtype: Annotated[Literal["float32", "float64"], _LOWER] = "float32"


class LayerDomain(Domain):
    """Weights and biases are uniform within 1 / sqrt(inputs), as DCLS starts them."""

    options_model = LayerOptions

    def __init__(self, inputs: Inputs, table: Mapping[str, Any]) -> None:
        super().__init__(inputs, table)
        if (work := Shape(*self.spans[:, 1].tolist()).work) > MOST_WORK:
            raise CannotJudge(
                f"domain: a shape needs {work:,} products, past the limit of {MOST_WORK:,}"
            )
        self.modes = list(dict.fromkeys(GAUSSIAN if s else DEPLOYED for s in self.options.sigma))
        self.target, self.largest = Target(self.options.dtype), list(REAL_NETWORK)
        self.axes = ["T", "B", "in", "out", "K"]

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case:
        rng, (steps, batch, inputs, outputs, taps) = recipes.generator(*seed), layout.shape
        size, kind = (steps, batch, inputs), self.options.x.replace("spikes", "some ones")
        x = rng.poisson(0.5, size) if kind == "counts" else recipes.PATTERNS[kind](rng, size)
        return assemble(
            layout.mode,
            layout.target,
            taps,
            x=np.asarray(x),
            cotangent=rng.standard_normal((steps, batch, outputs)),
            kernel=rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5,
            bias=rng.uniform(-1, 1, outputs) / inputs**0.5,
            delay=rng.uniform(0, taps - 1, (inputs, outputs)),
            sigma=np.array(rng.choice([sigma for sigma in self.options.sigma if sigma] or [0.0])),
        )

    def __str__(self) -> str:
        widths = " or ".join(f"{sigma:g}" for sigma in self.options.sigma)
        return f"{self.target}, {self.options.x} inputs, {self.describe()}, sigma {widths}"
