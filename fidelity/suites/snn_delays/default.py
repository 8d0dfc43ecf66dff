"""The oracle for the network as it is trained: in float32, by the default method.

That may be a transform, so an element's scale is the most that any in its window moves when the
reference runs in float64 and makes an error of one float32 rounding in every operation.
"""

from collections.abc import Sequence

import numpy as np

from fidelity.backends.call import ON_CPU, Answer, Arrays, Watch
from fidelity.backends.floats import LIMITS
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.scales.reference import gap
from fidelity.suite import Answers, Exact, Suite
from fidelity.suites.delayed_dense.window import CEILING

FLIPPED = "after a spike that rounding decided"
_WINDOWED = ("current", "membrane", "weight gradient", "delay gradient")


def _peak(path: str, values: np.ndarray) -> np.ndarray:
    """Over time or over a neuron's inputs, and for a layer's few statistics over its neurons."""
    axis = 1 if path.endswith(_WINDOWED) else -1
    return values.max(axis, keepdims=True) if values.ndim > 1 else values


def exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    (case,) = cases
    call, unit = suite.call_on(case).lifted(target.dtype)._replace(place=ON_CPU), target.unit
    values = suite.reference.run(call).values
    paths = suite.oracles[case.layout.mode].quantities
    shaken: list[Arrays] = []

    def scales_from(runs: int) -> Arrays:
        """The middle run's, or the lesser of two, since a spike may have flipped in some."""
        for seed in range(len(shaken), runs):
            watch = Watch(target.dtype, unit, shake=1, seed=seed)
            shaken.append(suite.reference.run(call, watch=watch).values)
        scales = {}
        for path in paths:
            moved = np.sort([_peak(path, gap(run[path], values[path])) for run in shaken], 0)
            least = unit * _peak(path, np.abs(values[path])) + LIMITS[target.dtype][2]
            scale = np.maximum(moved[(runs - 1) // 2], least)
            scales[path] = np.full(1, unit) if path.endswith("spikes") else scale
        return scales

    scales = scales_from(2)
    given = [answer.values for (answer,) in answers.values() if isinstance(answer, Answer)]
    # Where a window has few elements, one of two runs can barely move it by mere chance.
    if any(
        (gap(each[path], values[path]) > CEILING / 2 * scale).any()
        for each in given
        for path, scale in scales.items()
        if path in each and each[path].shape == values[path].shape
    ):
        scales = scales_from(7)

    found: dict[Subject, dict[str, Exact]] = {}
    for subject, (answer,) in answers.items():
        parted, found[subject] = np.zeros(len(values["output.loss"]), bool), {}
        for path, scale in scales.items():  # in the order in which a step computes them
            # Only the running statistics carry over to the next step.
            after = np.maximum.accumulate(parted) if path.endswith("buffers") else parted
            unjudged = after.reshape(-1, *[1] * (values[path].ndim - 1))
            if path.endswith("spikes") and isinstance(answer, Answer) and path in answer.values:
                charged = values[path.replace("spikes", "charged")]
                close = np.abs(charged - 1) <= CEILING * scales[path.replace("spikes", "current")]
                flipped = close & (answer.values[path] != values[path])
                unjudged = unjudged | (flipped.cumsum(1) > 0)
                parted = parted | flipped.any((1, 2, 3))
            reasons = {FLIPPED: unjudged[None]}
            found[subject][path] = Exact(values[path][None], scale[None] / unit, reasons)
    return found
