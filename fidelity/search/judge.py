"""Run a batch of cases through every subject and the oracle, and score each element."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np

from fidelity.backends import limits
from fidelity.backends.call import Answer, known, summary
from fidelity.backends.subject import Subject
from fidelity.backends.trace import raised_at
from fidelity.cases.case import Case, Target
from fidelity.errors import CannotJudge
from fidelity.scales import wide
from fidelity.scales.reference import Reference
from fidelity.search.scores import Finding, Scores, Side
from fidelity.suite import Departure, Exact, Key, Suite


def judge(
    suite: Suite, cases: Sequence[Case], enough: Callable[[], bool] = lambda: False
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
    known(target.dtype)
    oracle, answers, landed, notes = suite.oracles[mode], {}, {}, {}
    for subject in suite.running(mode, target):
        own = [d for d in suite.departures if d.covers and subject.name in d.subjects]
        landed[subject] = [next((d for d in own if d.covers and d.covers(c)), None) for c in cases]
        with limits.in_a_row() if len(cases) > 1 else nullcontext():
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
        call = suite.call_on(case)
        return subject.run(call if target.jit else call._replace(jit=False), case.layout.mode)
    except (CannotJudge, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        return "; see ".join(filter(None, [summary(error), raised_at(error)]))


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
