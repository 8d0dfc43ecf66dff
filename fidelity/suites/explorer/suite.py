"""The declaration of the suite. Its limits are absolute: a score of 1 is 2^-53."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.backends.call import UNIT
from fidelity.backends.subject import Source, Subject
from fidelity.cases import recipes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs
from fidelity.suite import Answers, Exact, Oracle, Suite

SIDES = Path(__file__).parent / "sides.py"
QUANTITIES = {
    "output.kernels": "kernels",
    "output.trace": "membrane",
    "output.gradient": "delay gradient",
}


class ExplorerInputs(Inputs):
    kinds = recipes.BASIC

    def __str__(self) -> str:
        return "three delays from 0 to 45, and a width of 0 or from 0.5 to 8"

    def cook(self, layout: Layout, recipe: Mapping[str, Any], rng: RandomState) -> Case:
        if layout.mode == "example":
            return self.assemble(layout, {"delay": [4, 16, 22], "sigma": rng.choice([8, 2, 0.5])})
        case = super().cook(layout, recipe, rng)
        sigma = case["sigma"] * (recipe.get("sigma") != "zeros")
        return self.assemble(layout, {**case.arrays, "sigma": sigma})

    def corpus(self, layout: Layout) -> tuple[list[Case], list[Case]]:
        # Both sides round alike or not by chance, so the difference has no steady typical size.
        return [], [case for part in super().corpus(layout) for case in part]

    def admits(self, case: Case) -> bool:
        return not case["sigma"] or super().admits(case)

    def cost(self, layout: Layout) -> float:
        return 50 if layout.mode == "example" else 1

    def in_mode(self, case: Case, mode: str) -> Case | None:
        example = case["delay"].tolist() == [4, 16, 22] and case["sigma"] in (8, 2, 0.5)
        return super().in_mode(case, mode) if example or mode != "example" else None


def _exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    runs = [suite.reference.run(suite.call_on(case)).values for case in cases]
    exact = {path: Exact(np.array([run[path] for run in runs]), np.ones(())) for path in QUANTITIES}
    return dict.fromkeys(answers, exact)


_CEILINGS = dict.fromkeys(QUANTITIES, 1e-14 / UNIT["float64"])

SUITE = Suite(
    "explorer",
    ExplorerInputs(
        {"delay": Input("3", 0, 45), "sigma": Input("", 0.5, 8)},
        {},
        modes=("anywhere", "example"),
        targets=(Target("float64"),),
    ),
    (
        Subject(
            "javascript",
            Source("jax", SIDES, "in_javascript"),
            lent=("sparx",),
            title="the explorer page's arithmetic",
        ),
    ),
    {
        "anywhere": Oracle(_exact, QUANTITIES, _CEILINGS),
        "example": Oracle(
            _exact, QUANTITIES, _CEILINGS | {"output.gradient": 1e-16 / UNIT["float64"]}
        ),
    },
    reference=Subject("sparx", Source("jax", SIDES, "in_sparx")),
    modes={"example": "the page's own starting delays", "anywhere": "any delays and width"},
    check_cases=200,
    record_cases=10_000,
    notes=("the oracle here is sparx in float64, and a score of 1 is a difference of 1.1e-16",),
)
