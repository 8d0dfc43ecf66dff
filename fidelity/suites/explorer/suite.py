"""The declaration of the suite. Its limits are absolute: a score of 1 is 2^-53."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.engine.case import Case, Layout
from fidelity.engine.declared import Declared, Input
from fidelity.engine.judge import UNIT_ROUNDOFF
from fidelity.engine.suite import Corpus, Exact, Outcome
from fidelity.subjects.subject import Source, Subject

SIDES = Path(__file__).parent / "sides.py"
ROWS = ("anywhere", "example"), ("float64",)
SPARX = Subject("sparx", Source("jax", SIDES, "in_sparx"), *ROWS)


class ExplorerSuite(Declared):
    name = "explorer"
    check_cases = 200
    record_cases = 10_000
    programs = {"node": "install Node.js"}
    notes = ("the oracle here is sparx in float64, and a score of 1 is a difference of 1.1e-16",)
    inputs = {"delay": Input("3", 0, 45), "sigma": Input("", 0.5, 8)}
    sizes = {}

    def built_in(self) -> tuple[Subject, ...]:
        source = Source("jax", SIDES, "in_javascript")
        return (Subject("javascript", source, *ROWS, built_in=True, jit=False),)

    def quantities(self, mode: str) -> Mapping[str, str]:
        return {"kernels": "kernels", "trace": "membrane", "gradient": "delay gradient"}

    def ceiling(self, mode: str, quantity: str) -> float:
        absolute = 1e-16 if (mode, quantity) == ("example", "delay gradient") else 1e-14
        return absolute / UNIT_ROUNDOFF["float64"]

    def cook(self, layout: Layout, kinds: Sequence[str], rng: RandomState, **given: Any) -> Case:
        if layout.mode == "example":
            return self.assemble(layout, {"delay": [4, 16, 22], "sigma": rng.choice([8, 2, 0.5])})
        case = super().cook(layout, kinds, rng)
        return self.assemble(
            layout, {**case.arrays, "sigma": case["sigma"] * (kinds[1] != "zeros")}
        )

    def corpus(self, layout: Layout) -> Corpus:
        # Both sides round alike or not by chance, so the difference has no steady typical size.
        return Corpus([], [case for part in super().corpus(layout) for case in part])

    def admits(self, case: Case) -> bool:
        return not case["sigma"] or super().admits(case)

    def cost(self, layout: Layout) -> float:
        return 50 if layout.mode == "example" else 1

    def in_mode(self, case: Case, mode: str) -> Case | None:
        example = case["delay"].tolist() == [4, 16, 22] and case["sigma"] in (8, 2, 0.5)
        return super().in_mode(case, mode) if example or mode != "example" else None

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        runs = [SPARX.load()(self.call(SPARX, case)) for case in cases]
        exact = {
            name: Exact(np.array([run[name] for run in runs]), np.ones(())) for name in runs[0]
        }
        return {subject.name: exact for subject in subjects}
