"""Run a batch of cases through every subject and the oracle, and score each element."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fidelity.backends.call import Answer, summary
from fidelity.backends.pieces import piecewise
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.errors import CannotJudge
from fidelity.scales import wide
from fidelity.scales.reference import Reference
from fidelity.suite import ORACLE, TIES, Departure, Exact, Key, Suite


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


def judge(
    suite: Suite, cases: Sequence[Case], enough: Callable[[], bool] = bool
) -> Iterator[Scores]:
    """Score `cases`, which share a layout, on every row that the suite has for it.

    `enough` is asked before each target.
    """
    mode, plain, _ = cases[0].layout
    for target in suite.inputs.judged_on(plain):
        if suite.running(mode, target) and not enough():
            yield from judge_on(suite, cases, target.at(suite.place))


def judge_on(
    suite: Suite, cases: Sequence[Case], target: Target, only: str | None = None
) -> Iterator[Scores]:
    """The same for one target: the cases' own, or that one lifted. `only` is a quantity."""
    mode = cases[0].layout.mode
    oracle, answers, landed, notes = suite.oracles[mode], {}, {}, {}
    for subject in suite.running(mode, target):
        own = [d for d in suite.departures if d.covers and subject.name in d.subjects]
        landed[subject] = [next((d for d in own if d.covers and d.covers(c)), None) for c in cases]
        answers[subject] = [
            None if departure and not departure.rule else _answer(suite, subject, case, target)
            for case, departure in zip(cases, landed[subject], strict=True)
        ]
        if target.lifted:  # float64 is only our instrument, so what it breaks is nobody's fault
            causes = [answer for answer in answers[subject] if isinstance(answer, str)][:1]
            notes[subject] = {f"could not be run in float64: {cause}" for cause in causes}
            answers[subject] = [a if isinstance(a, Answer) else None for a in answers[subject]]
    defined = oracle.exact(suite, cases, target, answers)
    exact = dict(defined)
    for subject, departures in landed.items():
        for rule in dict.fromkeys(d.rule for d in departures if d and d.rule):
            among = [n for n, d in enumerate(departures) if d and d.rule is rule]
            some = {subject: [answers[subject][n] for n in among]}
            theirs = rule.exact(suite, [cases[n] for n in among], target, some)[subject]
            exact[subject] = {p: _patched(e, theirs[p], among) for p, e in exact[subject].items()}
    for path, quantity in oracle.quantities.items():
        if only not in (None, quantity):
            continue
        sides = {}
        for subject, given in answers.items():
            sides[subject.name] = side = Side(path, given, exact[subject][path])
            side.notes |= notes.get(subject, set())
            side.landed = [[d.name] if d else [] for d in landed[subject]]
            if exact[subject] is not defined[subject]:
                side.defined = Side(path, given, defined[subject][path])
            side.count_ties()
            for departure in () if target.lifted else suite.departures:
                _allow(suite, departure, subject, quantity, cases, side)
        for subject, reference in suite.pairs(mode, target):
            key = Key(mode, target, subject.name, reference, quantity)
            yield Scores(key, cases, sides, oracle.name)


def finding(suite: Suite, key: Key, case: Case) -> Finding | None:
    """How one row does on one case, if it can run it."""
    rows = judge_on(suite, [case], key.target, key.quantity)
    return next((row.finding(0) for row in rows if row.key == key and row.ran[0]), None)


def _answer(suite: Suite, subject: Subject, case: Case, target: Target) -> Answer | str:
    subject.load()
    try:
        if target.lifted:
            return Reference.of(suite, case).answer_of(subject)
        Reference.make_room(case)
        return subject.run(suite.call_on(case), case.layout.mode)
    except (CannotJudge, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        return summary(error)


def _patched(exact: Exact, part: Exact, among: list[int]) -> Exact:
    """`exact`, with `part` in place of the cases `among`."""
    count = exact.value.shape[0]
    order = np.arange(count)
    order[among] = count + np.arange(len(among))
    value, scale = (
        wide.concatenate(both, 0)[order] for both in zip(exact[:2], part[:2], strict=True)
    )
    return Exact(value, scale)


def _allow(
    suite: Suite,
    loss: Departure,
    subject: Subject,
    quantity: str,
    cases: Sequence[Case],
    side: Side,
) -> None:
    if (
        loss.factor
        and subject.name in loss.subjects
        and quantity in (loss.quantities or [quantity])
    ):
        calls = (suite.call_on(case).changed(lambda array: array.astype(float)) for case in cases)
        factors = np.array([loss.factor(*call.arguments.values()) for call in calls])
        side.defined = side.defined or copy.copy(side)
        side.scale = side.scale * np.maximum(factors, 1)[:, None]
        for n in np.flatnonzero(factors > 1):
            side.landed[n].append(loss.name)
