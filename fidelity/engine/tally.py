"""What a search keeps of the cases that it has judged. Its size does not grow with their number."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fidelity.engine.case import Layout
from fidelity.engine.judge import Finding, Scores
from fidelity.engine.suite import Key

EXACT_ENOUGH = 1e-6
"""Errors below this count as this in a typical error, so one exact case cannot zero the mean."""


@dataclass
class RowTally:
    """One row so far."""

    cases: int = 0
    worst: Finding | None = None
    failure: Finding | None = None
    """The smallest case that scored over the row's limit."""
    log_errors: list[float] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    departures: Counter[str] = field(default_factory=Counter)
    histogram: Counter[int] = field(default_factory=Counter)
    """Cases by the `octaves` of their score."""
    profiles: dict[tuple[str, int], float] = field(default_factory=dict)
    """The worst score for each trait and each octave of it."""

    def add(self, scores: Scores, limit: float, traits: Mapping[str, list[int]]) -> None:
        if not scores.ran.any():
            return
        self.cases += int(scores.ran.sum())
        self.departures += Counter(scores.side.excused)
        self.histogram.update(octaves(scores.worst[scores.ran]))
        each = scores.worst.tolist()
        for trait, bins in traits.items():
            self._raise(((trait, octave), score) for octave, score in zip(bins, each, strict=True))
        worst = int(np.where(scores.ran, scores.worst, -1).argmax())
        if self.worst is None or scores.worst[worst] > self.worst.score:
            self.worst = scores.finding(worst)
        if scores.worst[worst] > limit and self.failure is None:
            self.failure = scores.finding(worst)

    def _raise(self, profile: Iterable[tuple[tuple[str, int], float]]) -> None:
        for place, score in profile:
            if score > self.profiles.get(place, 0):
                self.profiles[place] = score

    def add_frozen(self, scores: Scores, ordinary: bool) -> None:
        """Also take the bits, and from ordinary cases the typical error."""
        sides = [scores.side] if scores.peer is None else [scores.side, scores.peer]
        self.digests += [hashlib.sha256(side.got[scores.ran].tobytes()).digest() for side in sides]
        if ordinary:
            self.log_errors += np.log(np.maximum(scores.root_mean_square(), EXACT_ENOUGH)).tolist()

    def merge(self, other: "RowTally") -> None:
        self.cases += other.cases
        self.log_errors += other.log_errors
        self.digests += other.digests
        self.histogram += other.histogram
        self._raise(other.profiles.items())
        self.departures += other.departures
        worst = [finding for finding in (self.worst, other.worst) if finding]
        self.worst = max(worst, key=lambda found: (found.score, -found.case.size), default=None)
        failures = [finding for finding in (self.failure, other.failure) if finding]
        self.failure = min(failures, key=lambda found: found.case.size, default=None)

    @property
    def typical(self) -> float | None:
        """The geometric mean, over the corpus's ordinary cases, of the root mean square score."""
        if not self.log_errors:
            return None
        return math.exp(math.fsum(self.log_errors) / len(self.log_errors))

    @property
    def bits(self) -> str:
        """A digest of the values that the row's subjects gave on the corpus."""
        return digest(self.digests)


@dataclass
class Tally:
    """Every row so far."""

    rows: defaultdict[Key, RowTally] = field(default_factory=lambda: defaultdict(RowTally))
    cases: int = 0
    layouts: set[Layout] = field(default_factory=set)
    corpus: list[bytes] = field(default_factory=list)
    """Digests of the frozen cases themselves."""

    def merge(self, other: "Tally") -> None:
        self.cases += other.cases
        self.layouts |= other.layouts
        self.corpus += other.corpus
        for key, row in other.rows.items():
            self.rows[key].merge(row)

    @property
    def highest(self) -> float:
        return max((row.worst.score for row in self.rows.values() if row.worst), default=0)

    @property
    def failures(self) -> dict[Key, Finding]:
        return {key: row.failure for key, row in self.rows.items() if row.failure}


def digest(parts: list[bytes]) -> str:
    """One short digest of many, in any order."""
    return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:16]


def octaves(values: ArrayLike) -> list[int]:
    """The power of two at or below each value, from -10 to 40. The ends take all beyond them."""
    return (np.frexp(np.clip(values, 2.0**-10, 2.0**40))[1] - 1).tolist()
