"""Run a batch of cases through every subject and the oracle, and score each element."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fidelity.engine.case import Case, stored_as
from fidelity.engine.suite import ORACLE, Exact, Key, Outcome, Suite, pairs, running
from fidelity.engine.wide import Wide, high
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import summary
from fidelity.subjects.subject import Subject

UNIT_ROUNDOFF = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}


class Finding(NamedTuple):
    """How one row did on one case."""

    case: Case
    score: float
    absolute: float
    """The largest absolute difference in the case, which need not be at the worst element."""
    element: tuple[int, ...]
    values: dict[str, float]
    """Each subject's value at the worst element, and the `"exact"` one."""
    scores: dict[str, float]
    """Each subject's worst score against the oracle on this case."""
    fault: str | None


class Side(NamedTuple):
    """One subject's values of one quantity, flattened to `[cases, elements]`."""

    got: np.ndarray
    error: np.ndarray
    scale: np.ndarray
    exact: np.ndarray
    shape: tuple[int, ...]
    ran: np.ndarray
    faults: dict[int, str]
    excused: Mapping[str, int]


@dataclass
class Scores:
    """How one row did on a batch of cases."""

    key: Key
    cases: Sequence[Case]
    sides: Mapping[str, Side]

    def __post_init__(self) -> None:
        self.side = side = self.sides[self.key.subject]
        self.peer = peer = self.sides.get(self.key.reference)
        self.ran = side.ran if peer is None else side.ran & peer.ran
        if peer is None:
            self.elements = self._score(side.error, side.scale)
        else:
            # Subtracting the errors, not the values, takes out what a departure accounts for.
            self.elements = self._score(side.error - peer.error, np.maximum(side.scale, peer.scale))
        self.worst = np.where(self.ran, self.elements.max(axis=1), 0)

    def _score(self, error: np.ndarray, scale: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            score = np.abs(error) / scale / UNIT_ROUNDOFF[self.key.dtype]
        return np.where(np.isnan(score), np.inf, score)

    def root_mean_square(self) -> np.ndarray:
        """One figure for each case that ran."""
        return np.sqrt(np.square(np.minimum(self.elements[self.ran], 1e100)).mean(axis=1))

    def finding(self, n: int) -> Finding:
        """The details of case `n`."""
        side, peer, at = self.side, self.peer, int(self.elements[n].argmax())
        difference = side.error[n] if peer is None else side.got[n] - peer.got[n]
        present = {name: other for name, other in self.sides.items() if other.ran[n]}
        fault = side.faults.get(n) or (peer.faults.get(n) if peer else None)
        return Finding(
            case=self.cases[n],
            score=float(self.worst[n]),
            absolute=float(np.nan_to_num(np.abs(difference).max(), nan=np.inf, posinf=np.inf)),
            element=tuple(int(i) for i in np.unravel_index(at, side.shape)),
            values={name: float(other.got[n, at]) for name, other in present.items()}
            | {"exact": float(side.exact[n, at])},
            scores={
                name: float(self._score(other.error[n], other.scale[n]).max())
                for name, other in present.items()
            },
            fault=fault,
        )


def judge(suite: Suite, subjects: Sequence[Subject], cases: Sequence[Case]) -> Iterator[Scores]:
    """Score `cases`, which share a layout, on every row that `subjects` have for it."""
    mode, dtype, _ = cases[0].layout
    subjects = running(subjects, mode, dtype)
    outcomes = {s.name: [_outcome(suite, s, case) for case in cases] for s in subjects}
    exact = suite.exact(cases, subjects, outcomes)
    for name, quantity in suite.quantities(mode).items():
        sides = {
            subject.name: _side(name, dtype, outcomes[subject.name], exact[subject.name][name])
            for subject in subjects
        }
        for subject, reference in pairs(subjects):
            yield Scores(Key(mode, dtype, subject.name, reference, quantity), cases, sides)


def judge_one(suite: Suite, subjects: Sequence[Subject], case: Case) -> dict[Key, Finding]:
    """The finding of every row that can run `case`."""
    return {row.key: row.finding(0) for row in judge(suite, subjects, [case]) if row.ran[0]}


def _outcome(suite: Suite, subject: Subject, case: Case) -> Outcome:
    call = suite.call(subject, case)
    if call is None:
        return None
    run = subject.load()
    try:
        return run(call)
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        return summary(error)


def _side(name: str, dtype: str, outcomes: Sequence[Outcome], exact: Exact) -> Side:
    value = high(exact.value)
    got = np.full(value.shape, np.nan)
    faults = {}
    dtype = stored_as(dtype)
    for n, outcome in enumerate(outcomes):
        if isinstance(outcome, str):
            faults[n] = outcome
        elif outcome is not None:
            array = outcome[name]
            if array.shape == value.shape[1:] and array.dtype == dtype:
                got[n] = array
            else:
                faults[n] = (
                    f"gave {array.dtype}{list(array.shape)}, not {dtype}{list(got[n].shape)}"
                )
    with np.errstate(invalid="ignore"):
        error = got - value
    if isinstance(exact.value, Wide):
        error -= exact.value.low
    flat = (len(outcomes), -1)
    return Side(
        got=got.reshape(flat),
        error=error.reshape(flat),
        scale=np.broadcast_to(exact.scale, value.shape).reshape(flat),
        exact=value.reshape(flat),
        shape=value.shape[1:],
        ran=np.array([outcome is not None for outcome in outcomes]),
        faults=faults,
        excused=exact.excused,
    )


def blamed(key: Key, finding: Finding) -> str:
    """The subject at fault: of two that disagree, the one that is further from the oracle."""
    if key.reference == ORACLE:
        return key.subject
    return max((key.subject, key.reference), key=finding.scores.__getitem__)
