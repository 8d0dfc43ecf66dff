"""A quick first look, since walking through a training run costs thirty plain ones.

A float64 run on inputs that are moved by a few roundings makes all of its own roundings afresh. It
is therefore a shaken run, such as caps the measured scale of any long program, at no extra cost.
"""

from collections.abc import Sequence

import numpy as np

from fidelity.backends.call import Answer, Call
from fidelity.backends.rounding import CEILING, LIMITS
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
    call, unit = suite.call_on(case), target.unit
    given = [answer.values for (answer,) in answers.values() if isinstance(answer, Answer)]
    values = suite.reference.run(call).values
    values = {path: values[path] for path in suite.oracles[case.layout.mode].quantities}
    scales = {p: CEILING**2 * unit * np.abs(v) + LIMITS["float64"][2] for p, v in values.items()}
    for path in (path for path in scales if path.endswith(("delays", "loss"))):
        scales[path] += unit * call.keywords["taps"]  # differences of numbers about that large
    for n in range(MOST_RUNS * (len(given) == len(answers))):
        moved = suite.reference.run(_moved(call, SHAKE * unit, n)).values
        for path, value in values.items():
            scales[path] = np.maximum(scales[path], 2 * CEILING / SHAKE * gap(moved[path], value))
        # A scale anywhere near the values means that a spike has flipped, which needs counting.
        if any((scales[p] > unit**0.5 * (np.abs(v) + 1)).any() for p, v in values.items()):
            break
        with np.errstate(over="ignore"):
            worst = max((gap(g[p], v) / scales[p]).max() for g in given for p, v in values.items())
        if worst <= measured.DOUBT or (worst > PLAINLY_WRONG and n == MOST_RUNS - 1):
            found = {p: Exact(v[None], scales[p][None] / unit) for p, v in values.items()}
            return dict.fromkeys(answers, found)
    return measured.exact(suite, cases, target, answers)


def _moved(call: Call, size: float, seed: int) -> Call:
    """DCLS measures a delay from the kernel's middle, so even a delay of 0 is rounded."""
    further = nudged(call, size, seed, zero=call.keywords["taps"]).arguments
    delays = {name: value for name, value in further.items() if name.startswith("delay")}
    return call._replace(arguments=nudged(call, size, seed).arguments | delays)
