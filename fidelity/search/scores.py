"""Each element's score, for one quantity on a batch of cases."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fidelity.backends.call import Answer
from fidelity.backends.pieces import piecewise
from fidelity.cases.case import Case
from fidelity.scales import wide
from fidelity.suite import ORACLE, TIES, Exact, Key


class Finding(NamedTuple):
    """How one row did on one case."""

    case: Case
    score: float
    absolute: float
    """The largest absolute difference in the case, which need not be at the worst element."""
    element: tuple[int, ...]
    values: dict[str, float]
    """Each subject's value at the worst element, and the oracle's."""
    scores: dict[str, float]
    """Each subject's worst score against the oracle on this case."""
    fault: str | None
    path: str = ""
    departures: Sequence[str] = ()
    """Those that the score excuses. `raw` is the score without them."""
    raw: float = 0
    expected: Mapping[str, float] = {}
    """What a side's own rule gives at the worst element."""


@piecewise
@np.errstate(all="ignore")
def _scores(error: np.ndarray, scale: np.ndarray, unit: float) -> np.ndarray:
    scores = np.abs(error) / scale / unit
    scores[np.isnan(scores)] = np.inf
    return scores


class Side:
    """One subject's values of one quantity beside the oracle's, as `[cases, elements]`."""

    def __init__(self, path: str, answers: Sequence[Answer | str | None], exact: Exact) -> None:
        value = wide.high(exact.value)
        self.shape, self.loss = value.shape[1:], exact.loss
        self.ran = np.array([answer is not None for answer in answers])
        self.faults = {n: answer for n, answer in enumerate(answers) if isinstance(answer, str)}
        self.path, self.landed = path, [list[str]() for _ in answers]
        """For each case, the departures that it lands on."""
        self.defined: Side | None = None
        self.notes = {note for a in answers if isinstance(a, Answer) for note in a.notes}
        self.notes.update(exact.notes)
        usable = {}
        for n, answer in enumerate(answers):
            if isinstance(answer, Answer):
                if path not in answer.values:
                    self.faults[n] = f"returned no {path}"
                elif (array := answer.values[path]).shape != self.shape:
                    self.faults[n] = f"returned shape {array.shape}, not {self.shape}"
                else:
                    usable[n] = array
        if len(answers) == len(usable) == 1:  # which may be a model's weights
            got = np.asarray(usable[0], float)[None]
        else:
            got = np.full(value.shape, np.nan)
            for n, array in usable.items():
                got[n] = array
        with np.errstate(invalid="ignore"):
            error = got - value
        if isinstance(exact.value, wide.Wide):
            error -= exact.value.low
        elif np.isinf(value).any():
            error[got == value] = 0

        def flat(array: np.ndarray) -> np.ndarray:
            return np.broadcast_to(array, value.shape).reshape(len(answers), -1)

        self.got, self.error, self.exact = (a.reshape(len(a), -1) for a in (got, error, value))
        self.scale = flat(exact.scale)
        answered = self.ran & [n not in self.faults for n in range(len(answers))]
        self.unjudged = {
            why: flat(mask) & answered[:, None] for why, mask in exact.unjudged.items()
        }

    @property
    def unexcused(self) -> "Side":
        """The same, held to the definition alone."""
        return self.defined or self

    def count_ties(self) -> None:
        """Elements that go unjudged for a tie are excused too, so the raw score has them."""
        if TIES.name in self.unjudged:
            self.defined = copy.copy(self.unexcused)
            self.defined.unjudged = {k: v for k, v in self.unjudged.items() if k != TIES.name}
            for n in np.flatnonzero(self.unjudged[TIES.name].any(1)):
                self.landed[n].append(TIES.name)

    @property
    def not_run(self) -> Counter[str]:
        return Counter(name for n in np.flatnonzero(~self.ran) for name in self.landed[n])

    @property
    def departures(self) -> Counter[str]:
        return Counter(name for names in self.landed for name in names)

    def scores(self, error: np.ndarray, scale: np.ndarray, unit: float) -> np.ndarray:
        scores = _scores(error, scale, unit)
        for mask in self.unjudged.values():
            scores[mask] = 0
        return scores


@dataclass
class Scores:
    """How one row did on a batch of cases."""

    key: Key
    cases: Sequence[Case]
    sides: dict[str, Side]
    oracle: str

    def __post_init__(self) -> None:
        self.side = side = self.sides[self.key.subject]
        self.peer = peer = self.sides.get(self.key.reference)
        self.ran = side.ran if peer is None else side.ran & peer.ran
        self.elements = self._scores(side, peer)
        self.worst = np.where(self.ran, self.elements.max(axis=1), 0)
        self.raw = self.worst
        """With no departure excused."""
        plain, plain_peer = side.unexcused, peer and peer.unexcused
        if plain is not side or plain_peer is not peer:
            self.raw = np.where(self.ran, self._scores(plain, plain_peer).max(axis=1), 0)

    def _scores(self, side: Side, peer: Side | None) -> np.ndarray:
        if peer is None:
            return side.scores(side.error, side.scale, self.key.target.unit)
        # Subtracting the errors, not the values, takes out what a departure accounts for.
        scale = np.maximum(side.scale, peer.scale)
        elements = side.scores(side.error - peer.error, scale, self.key.target.unit)
        for mask in peer.unjudged.values():
            elements[mask] = 0
        return elements

    @property
    def difference(self) -> np.ndarray:
        """With no departure excused."""
        side, peer = self.side.unexcused, self.peer
        with np.errstate(invalid="ignore"):
            return side.error if peer is None else side.got - peer.got

    @property
    def absolute(self) -> float:
        """The largest difference in any case, NaN apart."""
        rows = self.difference if self.ran.all() else self.difference[self.ran]
        ends = [extreme.reduce(rows, None, initial=0) for extreme in (np.fmin, np.fmax)]
        return float(np.abs(ends).max())

    def finding(self, n: int) -> Finding:
        """The details of case `n`."""
        side, peer, at = self.side, self.peer, int(self.elements[n].argmax())
        difference = self.difference[n]
        judged = ~np.logical_or.reduce([mask[n] for mask in side.unjudged.values()])
        ends = [extreme(difference, initial=0, where=judged) for extreme in (np.min, np.max)]
        present = {name: other for name, other in self.sides.items() if other.ran[n]}
        return Finding(
            case=self.cases[n],
            score=float(self.worst[n]),
            absolute=float(np.nan_to_num(np.abs(ends).max(), nan=np.inf, posinf=np.inf)),
            element=tuple(int(i) for i in np.unravel_index(at, side.shape)),
            values={name: float(other.got[n, at]) for name, other in present.items()}
            | {
                "exact" if self.oracle == ORACLE else self.oracle: float(
                    side.unexcused.exact[n, at]
                )
            },
            scores={
                name: float(self.worst[n])
                if other is side and peer is None
                else float(other.scores(other.error, other.scale, self.key.target.unit)[n].max())
                for name, other in present.items()
            },
            fault=side.faults.get(n) or (peer.faults.get(n) if peer else None),
            path=side.path,
            departures=list(dict.fromkeys(side.landed[n] + (peer.landed[n] if peer else []))),
            raw=float(self.raw[n]),
            expected={
                name: float(other.exact[n, at])
                for name, other in present.items()
                if other.exact is not other.unexcused.exact and other.landed[n]
            },
        )
