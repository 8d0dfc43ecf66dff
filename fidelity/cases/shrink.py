"""Reduce a failing case, in shape and in values, while it keeps failing."""

from collections.abc import Callable, Iterator

import numpy as np

from fidelity.cases import draws
from fidelity.cases.case import Case
from fidelity.cases.inputs import Inputs

# Counts, not a clock, bound the effort, so that every run reaches the same case.
MOST_ATTEMPTS = 400
REDRAWS = 12


def shrink(inputs: Inputs, case: Case, fails: Callable[[Case], bool], most_layouts: int) -> Case:
    """The simplest case found for which `fails` is true."""
    layouts, attempts, position = {case.layout}, 0, 0
    # After a success the walk goes on from the same place, and it ends after a lap without one.
    candidates = list(simpler(inputs, case))
    untried = len(candidates)
    while untried and attempts < MOST_ATTEMPTS:
        candidate = candidates[position % len(candidates)]
        if candidate.layout in layouts or len(layouts) < most_layouts:
            layouts.add(candidate.layout)
            attempts += 1
            if fails(candidate):
                case, candidates = candidate, list(simpler(inputs, candidate))
                untried = len(candidates)
                continue
        position, untried = (position + 1) % len(candidates), untried - 1
    return case


def simpler(inputs: Inputs, case: Case) -> Iterator[Case]:
    """Cases that are strictly simpler than `case`, so that shrinking ends. The boldest come first.

    A slice or a rounding might leave the domain that a user's strategy stands for, so such an
    input is drawn again instead.
    """
    own = {path: each for path, each in inputs.arrays.items() if each.strategy}
    for (axis, (least, _)), size in zip(inputs.sizes.items(), case.layout.shape, strict=True):
        lengths = {least, 2, 3, (size + 1) // 2, size * 3 // 4, size - 1}
        for length in sorted(n for n in lengths if least <= n < size):
            if any(axis in each.dims.split() for each in own.values()):
                yield from _redrawn(inputs, inputs.cut(case, axis, 0, length))
                continue
            for start in sorted({0, size - length, *range(min(size, 8) * (length == 1))}):
                yield inputs.cut(case, axis, start, length)
    plainer = [
        inputs.assemble(case.layout, {**case.arrays, path: np.clip(values, *each.range)})
        for path, each in inputs.arrays.items()
        if path not in own
        for values in _plainer(case[path].astype(float))
    ]
    intricacy = _intricacy(case)
    for candidate in [*(_redrawn(inputs, case) if own else ()), *plainer]:
        if _intricacy(candidate) < intricacy and inputs.admits(candidate):
            yield candidate


def _redrawn(inputs: Inputs, case: Case) -> list[Case]:
    drawn: list[dict[str, np.ndarray]] = []
    draws.climb(inputs.given(case.layout.shape), drawn.append, REDRAWS, seed=0)
    return [inputs.assemble(case.layout, {**case.arrays, **given}) for given in drawn]


def _plainer(array: np.ndarray) -> Iterator[np.ndarray]:
    yield np.zeros_like(array)
    yield (array != 0).astype(float)
    for part in np.array_split(np.flatnonzero(array), 2):
        thinned = array.copy()
        thinned.flat[part] = 0
        yield thinned
    yield from (np.round(array * parts) / parts for parts in (1, 2, 16))


def _intricacy(case: Case) -> tuple[int, ...]:
    """How many values are not zero, not one, not sixteenths, not halves, and not whole."""
    values = np.concatenate([array.ravel() for array in case.arrays.values()], dtype=float)
    values = np.where(np.isfinite(values), values, 1)
    measures = [values, values * (values != 1), *(np.fmod(values, 1 / n) for n in (16, 2, 1))]
    return tuple(int(np.count_nonzero(each)) for each in measures)
