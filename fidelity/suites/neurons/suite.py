"""The declaration of the suite."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.backends.call import Answer
from fidelity.backends.subject import Source, Subject
from fidelity.cases import recipes, shapes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs
from fidelity.suite import Answers, Exact, Oracle, Suite, plain_call
from fidelity.suites.neurons import oracle

MODES = ("integrator", "subtract", "subtract-detached", "zero", "zero-detached")
ARRAYS = {
    "x": Input("T N", -2, 3),
    "tau": Input("", 0.15, 20, differentiated=False),
    "threshold": Input("", 0.25, 1.25, differentiated=False),
    "alpha": Input("", 1, 5, differentiated=False),
    "cotangent": Input("T N", -1, 1),
}


class NeuronInputs(Inputs):
    kinds = recipes.BASIC

    def __init__(self, *dtypes: str) -> None:
        # An undetached reset can triple the gradient each step, and overflow float32 after 75.
        super().__init__(ARRAYS, {"T": (1, 70), "N": (1, 700)}, MODES, [*map(Target, dtypes)])
        self.everyday = (12, 6)

    def landmarks(self) -> Sequence[Layout]:
        corners = shapes.corners(self.ends, self.everyday)
        return [
            Layout(mode, target, shape)
            for mode in MODES
            for target in self.targets
            for shape in (corners if target == Target() else corners[:1])
        ]

    def admits(self, case: Case) -> bool:
        return True  # aiming at the threshold may leave the declared range

    def cost(self, layout: Layout) -> float:
        return super().cost(layout) + layout.shape[0] / 8

    def cook(self, layout: Layout, recipe: Mapping[str, Any], rng: RandomState) -> Case:
        case = super().cook(layout, recipe, rng)
        if recipe.get("x") != "cluster":
            return case
        # Aim the second step at the threshold, where rounding decides the spike.
        x, threshold = case["x"].copy(), case["threshold"]
        x[0] = threshold * rng.random_sample(x.shape[1])
        x[1:2] = threshold - np.float32(np.exp(-1 / float(case["tau"]))) * x[0]
        return self.assemble(layout, {**case.arrays, "x": x})


def _exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    def spikes(given: Sequence[Any]) -> np.ndarray:
        pairs = zip(cases, given, strict=True)
        return np.array(
            [a.values["output"] if isinstance(a, Answer) else 0 * c["x"] for c, a in pairs]
        )

    return {subject: oracle.exact(cases, spikes(given)) for subject, given in answers.items()}


HERE = Path(__file__).parent
INPUTS = NeuronInputs("float32", "float64")
JELLY = Subject(
    "spikingjelly", Source("torch", HERE / "jelly_neuron.py", "neuron"), title="its LIFNode"
)
SPARX = Subject(
    "sparx",
    Source("jax", HERE / "sparx_neuron.py", "neuron"),
    JELLY.name,
    lent=("sparx",),
    title="sparx.nn.LI and LIF",
)

SUITE = Suite(
    "neurons",
    INPUTS,
    (SPARX, JELLY),
    dict.fromkeys(
        MODES,
        Oracle(
            _exact, {"output": "output", "x": "input gradient"}, oracle.CEILING, basis="derived"
        ),
    ),
    reference=JELLY,
    call=lambda case: plain_call(INPUTS, case)._replace(keywords={"mode": case.layout.mode}),
    scales={"element": (NeuronInputs("float32"), "")},
    libraries=("spikingjelly",),
    record_cases=30_000,
    modes={
        "integrator": "a leaky integrator, which never fires",
        "subtract": "firing takes the threshold off the membrane",
        "subtract-detached": "as subtract, with no gradient through the reset",
        "zero": "firing clears the membrane",
        "zero-detached": "as zero, with no gradient through the reset",
    },
)
