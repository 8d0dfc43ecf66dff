"""Who is at fault for a failure, and on a measured scale, which of the two questions failed."""

import math
from dataclasses import replace

import numpy as np

from fidelity.backends.call import UNIT, Answer, Arrays, Fault, Place
from fidelity.backends.rounding import CEILING
from fidelity.backends.subject import Subject
from fidelity.backends.trace import users_file
from fidelity.backends.trees import map_leaves
from fidelity.cases.case import Case
from fidelity.errors import attempt
from fidelity.ledger.run import Location
from fidelity.scales.reference import LIFTED_UNIT, Reference, gap, require_repeatable
from fidelity.search.judge import judge_on
from fidelity.search.locate import locate
from fidelity.search.scores import Finding
from fidelity.suite import ORACLE, Key, Suite
from fidelity.text import figure, told_apart


def of(suite: Suite, key: Key, worst: Finding, tied: bool) -> tuple[str | None, list[str]]:
    """The side to blame, if that is known, and sentences that say what is wrong."""
    oracle = suite.oracles[key.mode]
    if key.reference != oracle.name:  # of two that disagree, the one further from the oracle
        return max((key.subject, key.reference), key=worst.scores.__getitem__), []
    if oracle.scale != "measured" or worst.fault:
        return key.subject, []
    (subject,) = (each for each in suite.subjects if each.name == key.subject)
    reference, path = Reference.of(suite, worst.case), suite.path(key)
    other, known = ("the oracle", key.subject) if oracle.name == ORACLE else (oracle.name, None)
    known = known or (key.subject if math.isnan(worst.values[key.subject]) else None)
    amount = _amount(worst, key.subject)
    if tied:
        return None, [
            f"{key.subject} and {other} differ only at a tie or kink, {amount}",
            "to accept that: departures=[fidelity.TIES]",
        ]
    same = None
    with attempt(), np.errstate(all="ignore"):
        answer = reference.answer_of(subject)
        same = not key.target.lifted and _same_function(reference, subject, answer, path)
    if same is None:
        return known, [f"{key.subject} and {other} differ in {key.target.dtype}, {amount}"]
    if reference.narrows(answer):
        return key.subject, [
            f"{key.subject} is less accurate than {other}: it uses {answer.narrowest} inside",
            f"they differ {amount}",
        ]
    if same:
        dtype = key.target.dtype
        roundings = (
            f"{figure(worst.score)} roundings, against a limit of {figure(suite.limit(key))}"
        )
        return key.subject, [
            f"{key.subject} is the same function as {other}, but less accurate in {dtype}",
            f"they differ {amount}" + f": {roundings}" * (worst.score < math.inf),
        ]
    lines = [f"{key.subject} is another function than {other}: in float64 they differ {amount}"]
    if all(each.table for each in reference.unshared(subject, answer)):
        lines.append("each holds a table of float32 constants that the other lacks; compare those")
    if path not in reference.call.differentiated or not _outputs_agree(reference, answer):
        return known, lines
    blamed, line = _by_differences(reference, subject, answer.values, path, worst.element)
    return known or blamed, lines + line


def require_repeatable_sides(suite: Suite, key: Key, case: Case) -> None:
    """A side that draws random numbers is not wrong: it cannot be judged."""
    call = suite.call_on(case).only(())
    for side in (suite.reference, *(each for each in suite.subjects if each.name == key.subject)):
        with attempt():
            require_repeatable(side, call, side.run(call, key.mode).values, key.mode)


def location(suite: Suite, key: Key, worst: Finding, broken: list[Key]) -> Location | None:
    """Only where the two differ in float64, since float32's noise hides where they part."""
    oracle = suite.oracles[key.mode]
    wide = key.target.unit == UNIT["float64"]
    if oracle.scale != "measured" or oracle.explain or worst.fault or not wide:
        return None
    (subject,) = (each for each in suite.subjects if each.name == key.subject)
    paths = [suite.path(other) for other in broken if other[:4] == key[:4]]
    file = users_file(str(suite.file or subject.source.path))
    try:
        with np.errstate(all="ignore"):
            return locate(Reference.of(suite, worst.case), subject, paths, file)
    except Fault:  # it cannot be walked through
        return None


def tf32(suite: Suite, key: Key, worst: Finding) -> str | None:
    """A hint, if an error is far beyond float32's rounding and within TF32's."""
    target, lenient = key.target, key.target.at(Place("cuda", "default"))
    if target.tf32 or not lenient.tf32 or not 100 < worst.score < 2**17:
        return None
    involved = replace(suite, subjects=tuple(s for s in suite.subjects if s.name == key.subject))
    rows = [row for row in judge_on(involved, [worst.case], lenient) if row.ran[0]]
    if any(row.worst[0] > suite.ceiling(row.key) for row in rows):
        return None
    if target.device != "cpu":
        return (
            "TF32 is the likely cause: the error has its size, so something overrides the full "
            "precision that was asked for; --precision default allows for it"
        )
    # A CPU has no TF32, so at least rule out a wrong factor, which is not what rounding looks like.
    side = next(row.side for row in rows if row.key.quantity == key.quantity)
    error, exact = np.nan_to_num([side.error[0], side.exact[0]] / side.scale[0], posinf=0, neginf=0)
    if (error @ exact) ** 2 > 0.95 * (error @ error) * (exact @ exact):
        return None
    return "if it rounds the operands of its products, TF32 is the likely cause: this is its size"


def _amount(worst: Finding, subject: str) -> str:
    got, right = worst.values[subject], [*worst.values.values()][-1]
    shown = " against ".join(told_apart({"got": got, "right": right}).values())
    share = abs(got - right) / abs(right) if right and math.isfinite(got - right) else math.inf
    if share == math.inf:
        return f"beyond measure ({shown})" if right else f"at a value of 0 ({shown})"
    size = f"{figure(share)} {'of' if share < 1 else 'times'} the value"
    size = f"{figure(100 * share)}%" if 0.001 <= share < 10 else size
    return f"by {size} ({shown})"


def _same_function(reference: Reference, subject: Subject, answer: Answer, path: str) -> bool:
    """A lifted row has said so already, unless there is none or the user's dtype is float64."""
    if subject.lifted and reference.dtype != "float64":
        return True
    allowed = CEILING * reference.errors_of_both(subject, answer)[path]
    value = reference.exact[path]
    return not ((gap(answer.values[path], value) > allowed) & ~np.isnan(value)).any()


def _outputs_agree(reference: Reference, answer: Answer) -> bool:
    return not any(
        (gap(answer.values[path], reference.exact[path]) > CEILING * reference.rounding[path]).any()
        for path in reference.call.cotangents
    )


def _by_differences(
    reference: Reference, subject: Subject, values: Arrays, path: str, at: tuple[int, ...]
) -> tuple[str | None, list[str]]:
    """Whose gradient is the derivative of its own output, at one element."""
    sides = {subject: values[path][at], reference.side: reference.exact[path][at]}
    apart = abs(np.subtract(*sides.values()))
    slopes = {}
    with attempt(), np.errstate(all="ignore"):
        slopes = {side: _slope(reference, side, path, at, apart) for side in sides}
    if not slopes:
        return None, []
    scale = np.nan_to_num(apart / 4, nan=1e-4 * abs(sides[reference.side]), posinf=0)
    if not all(abs(left - right) <= scale for left, right in slopes.values()):
        return None, []  # a kink, or a difference too small for this method
    wrong = [side.name for side in sides if not abs(np.mean(slopes[side]) - sides[side]) <= scale]
    shown = f"finite differences give {np.mean(slopes[subject]):.6g}"
    if len(wrong) != 1:
        return None, [f"{shown}, so neither gradient is the derivative"] if wrong else []
    return wrong[0], [f"{shown}, so {wrong[0]}'s gradient is not the derivative of its output"]


def _slope(
    reference: Reference, side: Subject, path: str, at: tuple[int, ...], apart: float
) -> tuple[float, float]:
    """From the left and from the right, at the step where the two come closest."""
    call, array = reference.call, reference.call.arrays[path]
    start = reference.run(side, call.only(())).values

    def towards(step: float) -> float:
        """NaN if float64's own rounding could hide the difference that is in question."""
        moved = array.copy()
        moved[at] += step
        arguments = map_leaves({path: moved}.get, call.arguments)
        values = reference.run(side, call.only(())._replace(arguments=arguments)).values
        changes = (
            np.where(values[p] == start[p], 0, values[p] - start[p]) * c
            for p, c in call.cotangents.items()
        )
        touched = (np.abs(start[p] * c)[values[p] != start[p]] for p, c in call.cotangents.items())
        if sum(each.sum() for each in touched) * LIFTED_UNIT > apart * abs(step):
            return math.nan
        return float(sum(change.sum() for change in changes) / (moved[at] - array[at]))

    size = abs(float(array[at])) or 1
    pairs = []
    for step in dict.fromkeys((1e-4 * size, 1e-6 * size, 1e-6)):
        pairs.append((towards(-step), towards(step)))
        if abs(np.subtract(*pairs[-1])) <= apart / 100:
            break
    return min(pairs, key=lambda pair: np.nan_to_num(abs(pair[0] - pair[1]), nan=np.inf))
