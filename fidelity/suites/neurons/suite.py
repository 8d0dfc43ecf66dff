"""The declaration of the suite."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.engine.case import Case, Layout
from fidelity.engine.declared import Declared, Input
from fidelity.engine.suite import Exact, Outcome
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject
from fidelity.suites.neurons import oracle

MODES = ("integrator", "subtract", "subtract-detached", "zero", "zero-detached")
SPIKINGJELLY = {"spikingjelly": "pip install --no-deps spikingjelly==2.0.0 loguru"}


class NeuronSuite(Declared):
    name = "neurons"
    check_cases = 600
    record_cases = 30_000
    requires = SPIKINGJELLY
    inputs = {
        "x": Input("T N", -2, 3),
        "tau": Input("", 0.15, 20, differentiated=False),
        "threshold": Input("", 0.25, 1.25, differentiated=False),
        "alpha": Input("", 1, 5, differentiated=False),
    }
    # An undetached reset can triple the gradient at every step, which overflows float32 after 75.
    sizes = {"T": (1, 70), "N": (1, 700)}
    output = "T N"
    everyday = (12, 6)

    def built_in(self) -> tuple[Subject, ...]:
        here, rows = Path(__file__).parent, (MODES, ("float32", "float64"))
        return (
            Subject(
                "sparx",
                Source("jax", here / "sparx_neuron.py", "neuron"),
                *rows,
                "spikingjelly",
                True,
            ),
            Subject(
                "spikingjelly",
                Source("torch", here / "jelly_neuron.py", "neuron"),
                *rows,
                None,
                True,
            ),
        )

    def quantities(self, mode: str) -> Mapping[str, str]:
        return {"output": "output", "x": "input gradient"}

    def ceiling(self, mode: str, quantity: str) -> float:
        return oracle.CEILING

    def admits(self, case: Case) -> bool:
        return True  # aiming at the threshold may leave the declared range

    def cost(self, layout: Layout) -> float:
        return super().cost(layout) + layout.shape[0] / 8

    def cook(self, layout: Layout, kinds: Sequence[str], rng: RandomState, **given: Any) -> Case:
        case = super().cook(layout, kinds, rng, **given)
        if kinds[0] != "cluster":
            return case
        # Aim the second step at the threshold, where rounding decides the spike.
        x, threshold = case["x"].copy(), case["threshold"]
        x[0] = threshold * rng.random_sample(x.shape[1])
        x[1:2] = threshold - np.float32(np.exp(-1 / float(case["tau"]))) * x[0]
        return self.assemble(layout, {**case.arrays, "x": x})

    def call(self, subject: Subject, case: Case) -> Call:
        call = super().call(subject, case)
        return call._replace(keywords=(*call.keywords, ("mode", case.layout.mode)))

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        def spikes(name: str) -> np.ndarray:
            pairs = zip(cases, outcomes[name], strict=True)
            return np.array([o["output"] if isinstance(o, dict) else 0 * c["x"] for c, o in pairs])

        return {subject.name: oracle.exact(cases, spikes(subject.name)) for subject in subjects}
