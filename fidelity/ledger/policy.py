"""How a measurement is judged against a row, and how it becomes the next row."""

import math
from collections.abc import Iterable
from typing import Literal

from fidelity import environment
from fidelity.ledger.schema import Example, Row, Section
from fidelity.suite import ORACLE
from fidelity.text import figure, rounded_up

Verdict = Literal["identical", "within", "improved", "drifted", "broken", "missing", "unrecorded"]
FAILING: tuple[Verdict, ...] = ("drifted", "unrecorded", "missing", "broken")
SEVERITY: tuple[Verdict, ...] = ("identical", "within", "improved", *FAILING)

DRIFT = 1.7
"""Another instruction set moves a typical error by up to 1.4 times; a doubling must show."""
GPU_DRIFT = 3
"""Autotuning picks another order of summation from run to run. This is chosen, not measured."""
LONE_DRIFT = 4
"""One given case has no others to average its luck with. This is chosen, not measured."""
DEEP = 100_000
"""A row's tolerance is twice its worst score after this many cases, and three times before."""
LEAST_TOLERANCE = 6
"""A quantity that happens to be summed well here may be summed in another order elsewhere."""
ENOUGH_CASES = 1000
"""A shallower search of a row says too little about its worst case to tighten its tolerance."""


def verdict(measured: Row, row: Row | None) -> Verdict:
    """`row` is None for a subject that is judged by the ceilings alone."""
    if (measured.score or 0) > measured.tolerance:
        return "broken"
    if row is None:
        return "within"
    if measured.typical and row.typical and row.typical_limit:
        if measured.typical > row.typical_limit:
            return "drifted"
        if measured.typical * _drift(row) < row.typical:
            return "improved"
    return "identical" if measured.bits == row.bits else "within"


def _drift(row: Row) -> float:
    return LONE_DRIFT if row.cases == 1 else DRIFT if row.device == "cpu" else GPU_DRIFT


def next_row(measured: Row, old: Row | None, luck: float = 1) -> Row:
    """Limits follow a measurement down. They rise only where the measurement has passed them.

    `luck` is how far chance alone could raise the typical error.
    """
    score = measured.score or 0
    tolerance = measured.ceiling
    # On a GPU only the ceiling, which holds in any order, is sure to hold for the next run.
    on_cpu = measured.device == "cpu"
    if on_cpu and measured.cases >= ENOUGH_CASES:
        headroom = 2 if measured.cases >= DEEP else 3
        tolerance = min(tolerance, max(LEAST_TOLERANCE, math.ceil(headroom * score)))
    # Two subjects may share their roundings on one machine and not on the next, so only the error
    # against the oracle can drift.
    limit = None
    if measured.typical and (measured.reference == ORACLE or measured.scale == "measured"):
        limit = rounded(measured.typical * max(_drift(measured), luck))
    if measured.key.target.tf32:  # whether a small product uses it is autotuning's choice
        limit = None
    worst = measured.worst
    if old:
        if score <= old.tolerance:
            tolerance = min(tolerance, old.tolerance)
        # Keeping the old limit stops a series of small losses from each passing unexplained.
        if limit and old.typical_limit and (measured.typical or 0) <= old.typical_limit:
            limit = min(limit, old.typical_limit)
        if old.worst and old.worst.score == score and old.worst.departures is not None:
            worst = old.worst
    changes: dict[str, object] = {"tolerance": tolerance, "typical_limit": limit, "worst": worst}
    if measured.sharpness:
        changes["sharpness"] = rounded_up(
            measured.sharpness * (tolerance + score) / (measured.tolerance + score)
        )
    return measured.model_copy(update=changes)


def loosenings(old: Section | None, new: Section) -> list[str]:
    """Every way in which `new` lets through what `old` would have stopped."""
    rows = {row.key: row for row in new.rows}
    found = []
    for before in old.rows if old else []:
        name, after = before.key.label(new.suite), rows.get(before.key)
        if after is None:
            found.append(f"{name}: the row is gone")
            continue
        for field in ("tolerance", "typical_limit"):
            was, now = (getattr(row, field) or math.inf for row in (before, after))
            if now > was:
                found.append(f"{name}: {field.replace('_', ' ')} {figure(was)} -> {figure(now)}")
    dropped = set(old.regressions if old else []) - set(new.regressions)
    found += [
        f"the regression case {name} is outside the suite's domain" for name in sorted(dropped)
    ]
    if old and old.about.sides:
        running = {name for row in old.rows for name in (row.subject, row.reference)}
        found += [
            f"the departure {name!r} is new"
            for name, each in new.about.departures.items()
            if name not in old.about.departures and running & {*each.subjects}
        ]
        if old.search.corpus != new.search.corpus and old.about.domain != new.about.domain:
            found.append(f"the inputs were {old.about.domain}, and are {new.about.domain}")
    known = {departure.name for departure in old.departures} if old else set()
    kept = [departure for departure in new.departures if departure.name in known]
    return found + changed_departures(old.departures if old else [], kept)


def changed_departures(
    recorded: list[Example], found: list[Example], new: Iterable[str] = ()
) -> list[str]:
    """One sentence for each departure that has appeared, changed or gone.

    `new` names those that have appeared, whether or not they have an example.
    """
    before, after = ({each.name: each for each in side} for side in (recorded, found))
    lines = [f"departure {name!r} is no longer run" for name in before if name not in after]
    appeared = dict.fromkeys([*(name for name in after if name not in before), *new])
    lines += [f"departure {name!r} is not in the ledger" for name in appeared]
    for name, now in after.items():
        for subject, value in now.values.items() if name in before else ():
            if value != (was := before[name].values.get(subject)):
                change = "has disappeared" if value == now.right else "has changed"
                lines.append(
                    f"departure {name!r} {change}: {subject} gave {was} and now gives {value} "
                    f"(right: {now.right})"
                )
    return lines


def says_the_same(old: Section | None, new: Section) -> bool:
    """Whether `new` differs from `old` in nothing but how long it searched."""

    def essence(section: Section) -> object:
        rows = [
            (row.key, row.scale, row.ceiling, row.tolerance, row.worst, row.typical, row.bits)
            for row in section.rows
        ]
        words = section.departures, section.notes, section.about
        return section.search.corpus, section.regressions, section.samples, words, rows

    if old is None or environment.differences(old.environment, new.environment):
        return False
    return essence(old) == essence(new)


def rounded(value: float) -> float:
    """Four digits. Beyond them a score depends on the oracle's own rounding."""
    return float(f"{value:.4g}")
