"""A quick first look, since walking through a training run costs thirty plain ones.

A float64 run on inputs that are moved by a few roundings makes all of its own roundings afresh. It
is therefore a shaken run, such as caps the measured scale of any long program, at no extra cost.
"""

from collections.abc import Sequence

import numpy as np

from fidelity.backends.call import ON_CPU, Answer, Call
from fidelity.backends.floats import LIMITS
from fidelity.backends.rounding import CEILING
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.scales import measured
from fidelity.scales.reference import SHAKE, gap, nudged
from fidelity.suite import Answers, Exact, Suite

MOST_RUNS = 6
PLAINLY_WRONG = CEILING**3


def exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    """The screen's scale if the verdict on it is plain, and else the fully measured one."""
    (case,) = cases  # each costs more than a whole batch may
    call, unit = suite.call_on(case)._replace(place=ON_CPU), target.unit
    given = [answer.values for (answer,) in answers.values() if isinstance(answer, Answer)]
    values = suite.reference.run(call).values
    values = {path: values[path] for path in suite.oracles[case.layout.mode].quantities}
    scales = {p: CEILING**2 * unit * np.abs(v) + LIMITS["float64"][2] for p, v in values.items()}
    for path in (path for path in scales if path.endswith(("delays", "loss"))):
        scales[path] += unit * call.keywords["taps"]  # differences of numbers about that large
    doubtful = np.ones(len(case["x"]), bool)
    for n in range(MOST_RUNS * (len(given) == len(answers))):
        moved = suite.reference.run(_moved(call, SHAKE * unit, n)).values
        for path, value in values.items():
            scales[path] = np.maximum(scales[path], 2 * CEILING / SHAKE * gap(moved[path], value))
        # A scale anywhere near the values means that a spike has flipped, which needs counting.
        if any((scales[p] > unit**0.5 * (np.abs(v) + 1)).any() for p, v in values.items()):
            doubtful[:] = True
            break
        with np.errstate(over="ignore"):
            scores = [gap(g[p], v) / scales[p] for g in given for p, v in values.items()]
        worst = np.max([each.reshape(len(each), -1).max(1) for each in scores], axis=0)
        doubtful = worst > measured.DOUBT
        if not doubtful.any() or (worst.max() > PLAINLY_WRONG and n == MOST_RUNS - 1):
            doubtful[:] = False
            break
    found = {p: Exact(v[None], scales[p][None] / unit) for p, v in values.items()}
    if not doubtful.any():
        return dict.fromkeys(answers, found)

    # No step depends on a later one, so the walk ends with the last that is in doubt.
    steps = np.flatnonzero(doubtful)[-1] + 1
    start = Case(case.layout, {**case.arrays, **{k: case[k][:steps] for k in ("x", "labels")}})
    cut = {
        subject: [
            Answer({p: v[:steps] for p, v in a.values.items()}) if isinstance(a, Answer) else a
        ]
        for subject, (a,) in answers.items()
    }
    return {
        subject: {path: _joined(first, found[path]) for path, first in walked.items()}
        for subject, walked in measured.exact(suite, [start], target, cut).items()
    }


def _joined(first: Exact, whole: Exact) -> Exact:
    """`whole`, with `first` in place of its first steps."""

    def join(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.concatenate([a, b[:, a.shape[1] :]], 1)

    nothing = np.zeros(whole.value.shape, bool)
    return first._replace(
        value=join(first.value, whole.value),
        scale=join(first.scale, whole.scale),
        unjudged={why: join(mask, nothing) for why, mask in first.unjudged.items()},
    )


def _moved(call: Call, size: float, seed: int) -> Call:
    """DCLS measures a delay from the kernel's middle, so even a delay of 0 is rounded."""
    moved, further = (nudged(call, size, seed, zero) for zero in (0, call.keywords["taps"]))
    pairs = zip(moved.arguments["layers"], further.arguments["layers"], strict=True)
    layers = [layer | {"delay": other["delay"]} for layer, other in pairs]
    keywords = {**call.keywords, "widened": 1 + size * (-1) ** seed}  # sigma is an input too
    return call._replace(arguments={**moved.arguments, "layers": layers}, keywords=keywords)
