"""Row-by-row differences between two revisions or runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fidelity import environment
from fidelity.backends.call import Place
from fidelity.ledger.run import Result, Run
from fidelity.ledger.schema import Model, Revision, Row


class Figures(Model):
    worst: float | None
    tolerance: float
    typical: float | None
    typical_limit: float | None = None


class Change(Model):
    """One row that differs."""

    row: str
    what: str
    before: Figures | None
    after: Figures | None


class Diff(Model):
    """The rows that differ, worst first."""

    before: str
    after: str
    reason: str | None
    changes: list[Change]
    unchanged: int
    environment_changes: list[str]


class _Part(NamedTuple):
    rows: Sequence[Row]
    environment: dict[str, str]


def between(name_a: str, a: Revision | Run, name_b: str, b: Revision | Run) -> Diff:
    old, new = _parts(a), _parts(b)
    # A run says nothing about the suites and subjects that it was not asked to judge.
    sections = [
        name
        for name in old | new
        if all(name in parts for side, parts in ((a, old), (b, new)) if isinstance(side, Run))
    ] or list(old | new)
    searched_alike = isinstance(a, Run) == isinstance(b, Run)
    ranked, unchanged, moved = [], 0, []
    for name in sections:
        before, after = (
            {row.key: row for row in side[name].rows if row.cases} if name in side else {}
            for side in (old, new)
        )
        for key in before | after:
            what, rank = compare(before.get(key), after.get(key), searched_alike)
            if what:
                was, now = before.get(key), after.get(key)
                figures = {"before": _figures(was, now), "after": _figures(now, was)}
                ranked.append((rank, Change(row=key.label(name[0]), what=what, **figures)))
            else:
                unchanged += 1
        if name in old and name in new:
            moved += environment.differences(old[name].environment, new[name].environment)
    return Diff(
        before=name_a,
        after=name_b,
        reason=b.reason if isinstance(b, Revision) else None,
        changes=[change for _, change in sorted(ranked, key=lambda pair: pair[0], reverse=True)],
        unchanged=unchanged,
        environment_changes=list(dict.fromkeys(moved)),
    )


def _parts(side: Revision | Run) -> dict[tuple[str, str, Place], _Part]:
    if isinstance(side, Run):
        return {
            (run.suite, run.owner, run.place): _Part(run.results, run.environment)
            for run in side.suites
        }
    return {s.key: _Part(s.rows, s.environment) for s in side.sections}


def _figures(row: Row | None, other: Row | None) -> Figures | None:
    """A run has no typical limit of its own, so it takes that of what it is compared with."""
    if row is None:
        return None
    return Figures(
        worst=row.score,
        tolerance=row.tolerance,
        typical=row.typical,
        typical_limit=(other if other and isinstance(row, Result) else row).typical_limit,
    )


def compare(
    old: Row | None, new: Row | None, searched_alike: bool
) -> tuple[str, tuple[int, float]]:
    """What changed, and a rank that is highest for the worst news."""
    if old is None or new is None:
        return ("added", (0, 1)) if old is None else ("removed", (3, 1))
    if old.scale != new.scale and "measured" in (old.scale, new.scale):
        return "on another scale", (0, 1)
    was, now = (row.score or 0 for row in (old, new))
    ratios = {
        "typical error": _ratio(old.typical, new.typical),
        # A short run finds a milder worst case than a deep one did, which is no news.
        "worst score": _ratio(was, now) if searched_alike or now > was else 1,
    }
    # Far under one rounding, a score may move manyfold and mean nothing.
    weighty = [r for name, r in ratios.items() if name == "typical error" or max(was, now) >= 1]
    rank = max((ratio for ratio in weighty if ratio != 1), default=1)
    if now > new.tolerance:
        return "broken", (5, now / new.tolerance)
    if isinstance(new, Result) and new.verdict == "drifted":
        return "drifted", (4, rank)
    drift = 1 if isinstance(new, Result) else _ratio(old.typical_limit, new.typical_limit)
    if (loosening := max(new.tolerance / old.tolerance, drift)) > 1:
        return "loosened", (2, max(rank, loosening))
    words = [f"{name} {'up' if r > 1 else 'down'}" for name, r in ratios.items() if r != 1]
    words += ["tightened"] * (new.tolerance < old.tolerance)
    return ", ".join(words) or ("bits changed" if old.bits != new.bits else ""), (
        int(rank > 1),
        rank,
    )


def _ratio(old: float | None, new: float | None) -> float:
    if old is None or new is None or old == new:
        return 1
    return new / old if old else math.inf
