"""Defects derived from a suite's reference, by changing one of its operations as it runs."""

import functools
import itertools
import math
import random
from dataclasses import replace

import numpy as np

from fidelity.backends.call import Defect, Watch
from fidelity.cases import draws
from fidelity.cases.case import Case
from fidelity.scales.reference import LIFTED_UNIT, gap
from fidelity.suite import Plant, Suite

EACH_KIND = 5
MOST_TRIED = 30


def derive(suite: Suite, seed: int, quick: bool) -> list[Plant]:
    """A few defects of each kind, floors, and the reference itself. Only where subjects run.

    A change that has no effect, such as one to the shift inside a softmax, is not a defect.
    """
    side, inputs = suite.reference, suite.inputs
    marks = [mark for mark in inputs.landmarks() if mark.mode in (side.modes or inputs.modes)]
    layout, (mode, target, _) = marks[0], marks[0]
    cases: list[Case] = []
    count = max(1, min(40, int(200 / inputs.cost(layout))))
    draws.climb(inputs.cases(layout, salt=seed + 1), cases.extend, count, seed)
    # A planted subject is not run where it would land on a departure: see `_planted`.
    planted = _planted(suite, Defect("", "", 0), 0).subjects[0]
    covering = [
        each.covers for each in suite.departures if each.covers and planted.name in each.subjects
    ]
    cases = [case for case in cases if not any(covers(case) for covers in covering)] or cases
    calls = [suite.call_on(case).lifted(target.dtype) for case in cases]
    sound = [side.run(call, mode, Watch(target.dtype, LIFTED_UNIT)) for call in calls]
    quantities = suite.oracles[mode].quantities
    large = max(1e-5, 256 * target.unit)  # so that the user's dtype can show it

    def changed(defect: Defect) -> set[str]:
        """The quantities that it moves, well beyond rounding and beside their largest values."""
        found = set()
        for call, right in zip(calls, sound, strict=True):
            wrong = replace(side, defect=defect).run(call, mode, Watch(target.dtype)).values
            for path in quantities:
                value = right.values[path].astype(float)
                least = large * np.nan_to_num(np.abs(value), posinf=0).max()
                moved = np.where(np.isfinite(value), gap(wrong[path].astype(float), value), 0)
                found |= (
                    {path} if (moved > least + 1e4 * right.errors.get(path, 0)).any() else set()
                )
        return found

    def effective(defect: Defect) -> bool:
        moved = changed(defect)
        return bool(moved) and not (defect.kind == "cut" and moved - {*calls[0].differentiated})

    sites = [f"{name} {n + 1}" for name, times in sound[0].operations.items() for n in range(times)]
    numbers = [repr(number) for number in sound[0].constants[0].tolist() if number]
    kinds = {
        "constant nudged": (
            [Defect("nudge", n, 100 * large) for n in numbers],
            f"{{}} times {1 + 100 * large:g}",
        ),
        "gradient cut": ([Defect("cut", site, math.inf) for site in sites], "{} gives 0"),
        "intermediate rounded": (
            [Defect("round", site, 2.0**-8) for site in sites],
            "{} keeps 8 bits",
        ),
        "small values flushed": (
            [Defect("flush", site, 1e-6) for site in sites],
            "{} under 1e-6 gives 0",
        ),
    }
    plants = [
        Plant(
            "rewrite", side.source.framework, "the reference", _with(suite, Defect("", "", 0)), True
        )
    ]
    for kind, (candidates, name) in kinds.items():
        random.Random(seed).shuffle(candidates)
        for defect in itertools.islice(
            filter(effective, candidates[:MOST_TRIED]), 1 if quick else EACH_KIND
        ):
            plants.append(
                Plant("defect", kind, name.format(defect.where), _with(suite, defect), True)
            )
    for path in list(quantities)[: 1 if quick else 8]:
        if changed(defect := Defect("scale", path, 0.1)):
            name = f"relative error in the whole {quantities[path]}"
            plants.append(Plant("floor", "floor", name, _with(suite, defect), True))
    return plants


def _with(suite: Suite, defect: Defect) -> functools.partial[Suite]:
    return functools.partial(_planted, suite, defect)


def _planted(suite: Suite, defect: Defect, size: float) -> Suite:
    side = suite.reference
    subject = replace(
        side,
        name=(side if side in suite.subjects else suite.subjects[0]).name,  # with its departures
        peer=None,
        lifted=suite.subjects[0].lifted,
        defect=defect._replace(size=size or defect.size),
    )
    # A defect is planted in float64, where a side's own rule for its dtype does not describe it.
    departures = [replace(each, rule=None) for each in suite.departures]
    return replace(suite, subjects=(subject,), departures=departures)
