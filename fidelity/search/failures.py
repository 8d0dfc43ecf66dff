"""From broken rows to a few failures, each with its worst error, smallest case and cause."""

from dataclasses import replace

from fidelity.cases.case import Case
from fidelity.cases.given import Given
from fidelity.cases.shrink import shrink
from fidelity.ledger import policy
from fidelity.ledger.run import Failure
from fidelity.search import causes, judge, results
from fidelity.search.scores import Finding
from fidelity.search.tally import RowTally, Tally
from fidelity.search.workers import Workers
from fidelity.suite import TIES, Key, Suite

LARGE_WITNESS = 10_000
"""A ledger keeps its witnesses for good, so cases of more numbers than this are cut down."""
MANY = 4


def groups(suite: Suite, tally: Tally) -> list[dict[Key, RowTally]]:
    """The broken rows of each subject and mode, since one defect usually breaks many.

    The worst leads. A row between two subjects leads only if neither failed against the oracle,
    and being another function comes before being less accurate. A model's output comes before
    its gradients.
    """

    def rank(key: Key) -> tuple[object, ...]:
        worst = tally.rows[key].worst
        peers = key.reference != suite.oracles[key.mode].name
        many = isinstance(suite.inputs, Given) and len(suite.oracles[key.mode].quantities) > MANY
        return (
            peers,
            not key.target.lifted,
            key.target.dtype,
            key.mode,
            many and key.quantity.endswith(" gradient"),
            -worst.score if worst else 0,
        )

    found: dict[tuple[str, str], dict[Key, RowTally]] = {}
    for key in sorted(tally.failures, key=rank):
        homes = [(key.mode, name) for name in (key.subject, key.reference)]
        home = next((home for home in homes if home in found), homes[0])
        found.setdefault(home, {})[key] = tally.rows[key]
    return list(found.values())


def _fails(suite: Suite, key: Key, case: Case) -> bool:
    involved = tuple(s for s in suite.subjects if s.name in (key.subject, key.reference))
    found = judge.finding(replace(suite, subjects=involved), key, case)
    return found is not None and found.score > suite.limit(key)


def smallest(suite: Suite, key: Key, start: Finding, most_layouts: int = 40) -> Finding:
    """The finding on the simplest case that still fails, unless the subject is not repeatable."""
    if not suite.shrinks:
        return start
    case = shrink(suite.inputs, start.case, lambda case: _fails(suite, key, case), most_layouts)
    found = judge.finding(suite, key, case)
    return found if found and found.score > suite.limit(key) else start


def failure(suite: Suite, group: dict[Key, RowTally], shrinks: bool) -> tuple[Failure, Case]:
    """One group's failure, and the case that it shows. Only where subjects run."""
    (key, row), *others = group.items()
    assert row.worst
    assert row.failure
    worst, found, oracle = row.worst, row.failure, suite.oracles[key.mode]
    tied = False
    if oracle.scale == "measured" and not worst.fault:
        causes.require_repeatable_sides(suite, key, worst.case)
    if oracle.scale == "measured" and not worst.fault and not suite.accepts_ties:
        lenient = replace(suite, departures=(*suite.departures, TIES))
        # A tie must not stand in for a real difference, as a row's worst or as its smallest case.
        real = (
            (other, each)
            for other, tally in group.items()
            for each in (tally.worst, tally.failure)
            if each and _fails(lenient, other, each.case)
        )
        if first := next(real, None):
            suite, others = lenient, [pair for pair in group.items() if pair[0] != first[0]]
            key, worst = first[0], judge.finding(lenient, first[0], first[1].case) or first[1]
            found = found if key == next(iter(group)) and _fails(suite, key, found.case) else worst
        tied = first is None
    found = smallest(suite, key, found) if shrinks else found
    own = {
        name: suite.limit(key._replace(subject=name, reference=oracle.name))
        for name in worst.scores
    }
    blamed, cause = causes.of(suite, key, worst, tied)
    (subject,) = (s for s in suite.subjects if s.name == (blamed if blamed in own else key.subject))
    hints = [oracle.explain(suite, subject, found.case) if oracle.explain else None]
    hints += [causes.tf32(suite, key, worst)] if key.reference == oracle.name else []
    return Failure(
        row=key.label(suite.name),
        blamed=blamed,
        tolerance=suite.limit(key),
        worst=results.worst(suite, worst),
        found=results.worst(suite, found),
        scores={name: policy.rounded(score) for name, score in worst.scores.items()},
        wrong=[name for name, score in worst.scores.items() if score > own[name]],
        reference=key.reference,
        fault=worst.fault,
        cause=cause,
        location=None if tied else causes.location(suite, key, worst, [*group]),
        also=[other.label(suite.name) for other, _ in others],
        hint="; ".join(filter(None, hints)) or None,
    ), found.case


def trim_witnesses(suite: Suite, workers: Workers, tally: Tally) -> None:
    """Replace each large worst case by a smaller one that scores as high, if there is one."""
    calls = [
        (replace(suite, tolerances={key: row.worst.score * (1 - 1e-6)}), key, row.worst, 14)
        for key, row in tally.rows.items()
        if row.worst and row.worst.score and row.worst.case.size > LARGE_WITNESS
    ]
    for (_, key, *_), found in zip(calls, workers.map(smallest, calls), strict=True):
        tally.rows[key].worst = found
