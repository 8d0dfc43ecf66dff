"""The oracle for the network as it is trained: in float32, by the default method.

That may be a transform, so each scale is the highest measured one in its window.
"""

from collections.abc import Sequence

import numpy as np

from fidelity.backends.call import Answer
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.scales.reference import Reference
from fidelity.suite import Answers, Exact, Suite
from fidelity.suites.delayed_dense.window import CEILING

FLIPPED = "after a spike that rounding decided"
_WINDOWED = ("current", "membrane", "weight gradient", "delay gradient")


def exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    (case,) = cases
    reference = Reference(suite, case, capped=False)  # a spike passes no error on
    scales = {
        path: error.max(1, keepdims=True) if path.endswith(_WINDOWED) else error
        for path, error in reference.rounding.items()
    }
    found: dict[Subject, dict[str, Exact]] = {}
    for subject, (answer,) in answers.items():
        parted, found[subject] = np.zeros(len(reference.exact["output.loss"]), bool), {}
        for path, value in reference.exact.items():  # in the order in which a step computes them
            # Only the running statistics carry over to the next step.
            after = np.maximum.accumulate(parted) if path.endswith("buffers") else parted
            unjudged = after.reshape(-1, *[1] * (value.ndim - 1))
            if path.endswith("spikes") and isinstance(answer, Answer) and path in answer.values:
                current = path.replace("spikes", "current")
                membrane = reference.walk.values[path.replace("spikes", "charged")]
                close = np.abs(membrane - 1) <= CEILING * scales[current]
                flipped = close & (answer.values[path] != value)
                unjudged = unjudged | (flipped.cumsum(1) > 0)
                parted = parted | flipped.any((1, 2, 3))
            scale = scales[path][None] / target.unit
            found[subject][path] = Exact(value[None], scale, {FLIPPED: unjudged[None]})
    return found
