"""What a search keeps of the cases that it has judged. Its size does not grow with their number."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from fidelity.backends.pieces import piecewise
from fidelity.search.scores import Finding, Scores
from fidelity.suite import Key

EXACT_ENOUGH = 1e-6
"""Errors below this count as this in a typical error, so one exact case cannot zero the mean."""
FEWEST = 256
"""With fewer elements, a lone case or a chosen shape has no typical error."""


@dataclass
class RowTally:
    """One row so far."""

    cases: int = 0
    elements: int = 0
    worst: Finding | None = None
    failure: Finding | None = None
    """The smallest case that scored over the row's limit."""
    finest: float = math.inf
    """The smallest relative error that scored 1 in any element."""
    raw: float = 0
    absolute: float = 0
    """Those two are the highest score and difference with no departure excused."""
    loss: tuple[float, str] | None = None
    rounded: int = 0
    """How many elements of the everyday cases have any error."""
    log_errors: list[float] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    departures: Counter[str] = field(default_factory=Counter)
    not_run: Counter[str] = field(default_factory=Counter)
    unjudged: Counter[str] = field(default_factory=Counter)
    histogram: Counter[int] = field(default_factory=Counter)
    """Cases by the `octaves` of their score."""
    profiles: dict[str, dict[int, float]] = field(default_factory=dict)
    """The worst score for each trait and each octave of it."""

    def add(self, scores: Scores, limit: float, traits: Mapping[str, list[int]]) -> None:
        side, ran = scores.side, scores.ran
        for each in filter(None, (side, scores.peer)):
            self.departures.update(each.departures)
            self.not_run.update(each.not_run)
        if not ran.any():
            return
        self.cases += int(ran.sum())
        self.elements += int(ran.sum()) * side.got.shape[1]
        self.raw = max(self.raw, float(scores.raw.max()))
        self.absolute = max(self.absolute, scores.absolute)
        self.histogram.update(octaves(scores.worst[ran]))
        for trait, bins in traits.items():
            self._raise(trait, zip(bins, scores.worst.tolist(), strict=True))
        if scores.peer is None:
            with np.errstate(all="ignore"):
                shares = piecewise(lambda value, scale: np.abs(value) / scale)(
                    side.exact, side.scale
                )
            counted = np.zeros((), bool)
            for reason, mask in side.unjudged.items():
                self.unjudged += Counter({reason: int((mask & ~counted).sum())})
                shares[mask], counted = 0, counted | mask
            if sharpest := float(shares.max(initial=0, where=ran[:, None] & (shares < np.inf))):
                self.finest = min(self.finest, scores.key.target.unit / sharpest)
            self.loss = max(filter(None, (self.loss, side.loss)), default=None)
        worst = int(np.where(ran, scores.worst, -1).argmax())
        if self.worst is None or scores.worst[worst] > self.worst.score:
            self.worst = scores.finding(worst)
        if scores.worst[worst] > limit and self.failure is None:
            self.failure = scores.finding(worst)

    def _raise(self, trait: str, profile: Iterable[tuple[int, float]]) -> None:
        known = self.profiles.setdefault(trait, {})
        for octave, score in profile:
            if score > known.get(octave, 0):
                known[octave] = score

    def add_frozen(self, scores: Scores, everyday: bool) -> None:
        """Also take the bits, and from everyday cases the typical error."""
        for side in filter(None, (scores.side, scores.peer)):
            got = side.got if scores.ran.all() else side.got[scores.ran]
            self.digests.append(hashlib.sha256(np.ascontiguousarray(got).data).hexdigest())
        if everyday and not scores.key.target.lifted:
            squares = piecewise(lambda each: np.square(np.minimum(each, 1e100)))(scores.elements)
            self.rounded += int(np.count_nonzero(squares[scores.ran]))
            squares = squares.mean(axis=1)[scores.ran]
            self.log_errors += np.log(np.maximum(np.sqrt(squares), EXACT_ENOUGH)).tolist()

    def merge(self, other: "RowTally") -> None:
        for name in (
            "cases",
            "elements",
            "log_errors",
            "rounded",
            "digests",
            "histogram",
            "departures",
            "not_run",
            "unjudged",
        ):
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for trait, profile in other.profiles.items():
            self._raise(trait, profile.items())
        self.finest = min(self.finest, other.finest)
        self.raw, self.absolute = max(self.raw, other.raw), max(self.absolute, other.absolute)
        self.loss = max(filter(None, (self.loss, other.loss)), default=None)
        worst = filter(None, (self.worst, other.worst))
        self.worst = max(worst, key=lambda found: (found.score, -found.case.size), default=None)
        failures = filter(None, (self.failure, other.failure))
        self.failure = min(failures, key=lambda found: found.case.size, default=None)

    @property
    def typical(self) -> float | None:
        """The geometric mean, over the corpus's everyday cases, of the root mean square score."""
        if not self.log_errors or (len(self.log_errors) == 1 and self.elements < FEWEST):
            return None
        return math.exp(math.fsum(self.log_errors) / len(self.log_errors))

    @property
    def luck(self) -> float:
        """How many times as large other roundings could make that, if a case has only one or two.

        It is four standard errors of the difference between two such means.
        """
        cases = len(self.log_errors)
        if cases < 2 or self.rounded > 2 * cases:
            return 1
        return math.exp(4 * math.sqrt(2 / cases) * float(np.std(self.log_errors, ddof=1)))


@dataclass
class Tally:
    """Every row so far."""

    rows: dict[Key, RowTally] = field(default_factory=dict)
    cases: int = 0
    shapes: set[tuple[int, ...]] = field(default_factory=set)
    corpus: list[str] = field(default_factory=list)
    """Digests of the frozen cases themselves."""
    notes: dict[str, str] = field(default_factory=dict)
    """What there is to say of how the subjects ran, by its words before any colon."""

    def row(self, key: Key) -> RowTally:
        return self.rows.get(key) or self.rows.setdefault(key, RowTally())

    def merge(self, other: "Tally") -> None:
        self.cases += other.cases
        self.shapes |= other.shapes
        self.corpus += other.corpus
        self.notes = other.notes | self.notes
        for key, row in other.rows.items():
            self.row(key).merge(row)

    @property
    def highest(self) -> float:
        return max((row.worst.score for row in self.rows.values() if row.worst), default=0)

    @property
    def failures(self) -> dict[Key, Finding]:
        return {key: row.failure for key, row in self.rows.items() if row.failure}


def digest(parts: list[str]) -> str:
    """One short digest of many, in any order."""
    return hashlib.sha256(bytes.fromhex("".join(sorted(parts)))).hexdigest()[:16]


def octaves(values: ArrayLike) -> list[int]:
    """The power of two at or below each value, from -10 to 40. The ends take all beyond them."""
    return (np.frexp(np.clip(values, 2.0**-10, 2.0**40))[1] - 1).tolist()
