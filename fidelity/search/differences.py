"""Plain differences between two sides, which are what a claim is about."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fidelity.cases.case import Case, Layout
from fidelity.cases.domain import Domain
from fidelity.search.judge import judge
from fidelity.search.plan import batch_size
from fidelity.suite import ORACLE, Suite

Bounds = Mapping[str, tuple[float, float]]
"""For each quantity, an absolute and a relative tolerance."""


@dataclass
class Differences:
    """One quantity over some cases."""

    each: list[float] = field(default_factory=list)
    """The largest difference in each case."""
    broken: int = 0
    smallest: Case | None = None
    """The smallest case that breaks the bound."""
    scores: dict[str, float] = field(default_factory=dict)
    raw: dict[str, float] = field(default_factory=dict)
    departures: set[str] = field(default_factory=set)
    """Those that a breaking case landed on."""

    def merge(self, other: "Differences") -> None:
        self.each += other.each
        self.broken += other.broken
        self.departures |= other.departures
        cases = [case for case in (self.smallest, other.smallest) if case]
        self.smallest = min(cases, key=lambda case: case.size, default=None)
        for ours, theirs in ((self.scores, other.scores), (self.raw, other.raw)):
            ours |= {name: max(score, ours.get(name, 0)) for name, score in theirs.items()}


def measure(suite: Suite, bounds: Bounds, cases: Sequence[Case]) -> dict[str, Differences]:
    """The first subject of `suite` against its peer, or the oracle, on cases of one layout."""
    subject, found = suite.subjects[0], {quantity: Differences() for quantity in bounds}
    for scores in judge(suite, cases):
        key = scores.key
        if key.quantity not in bounds:
            continue
        if key.reference == ORACLE:
            found[key.quantity].scores[key.subject] = float(scores.worst.max())
            found[key.quantity].raw[key.subject] = float(scores.raw.max())
        if (key.subject, key.reference) != (subject.name, subject.peer or ORACLE):
            continue
        reference = scores.peer.got if scores.peer else scores.side.exact
        got, (absolute, relative) = scores.side.got, bounds[key.quantity]
        with np.errstate(invalid="ignore"):
            gap = np.abs(got - reference if scores.peer else scores.side.error)
        same = (got == reference) | (np.isnan(got) & np.isnan(reference))
        same[[*scores.side.faults]] = False
        gap[same & ~np.isfinite(got)] = 0
        size = np.nan_to_num(np.abs(reference), posinf=0)
        holds = (gap <= absolute + relative * size).all(axis=1)
        breaking = [cases[n] for n in np.flatnonzero(~holds & scores.ran).tolist()]
        largest = np.nan_to_num(gap.max(axis=1), nan=np.inf, posinf=np.inf)[scores.ran]
        part = Differences(largest.tolist(), len(breaking), next(iter(breaking), None))
        sides = [*filter(None, (scores.side, scores.peer))]
        broke = np.flatnonzero(~holds & scores.ran)
        part.departures = {name for side in sides for n in broke for name in side.landed[n]}
        found[key.quantity].merge(part)
    return found


def sample(
    suite: Suite, bounds: Bounds, domain: Domain, layout: Layout, count: int, seed: Sequence[int]
) -> dict[str, Differences]:
    """`measure` on `count` independent cases of the domain."""
    total: dict[str, Differences] = defaultdict(Differences)
    batch = batch_size(suite, layout)
    for start in range(0, count, batch):
        cases = [domain.sample(layout, (*seed, n)) for n in range(start, min(count, start + batch))]
        for quantity, part in measure(suite, bounds, cases).items():
            total[quantity].merge(part)
    return total
