"""Split a run into tasks, and carry one out. The split never depends on the number of workers."""

import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fidelity.cases import draws, files
from fidelity.cases.case import Case, Layout
from fidelity.search.judge import judge
from fidelity.search.tally import Tally, octaves
from fidelity.suite import Suite

TASK_COST = 4000
"""Longer searches of one layout are split, to keep the workers level and their memory flat."""
BATCH_COST = 48
"""How much work shares one call of the oracle."""


@dataclass
class Task:
    """Cases of one layout, so that each subject compiles once."""

    layout: Layout
    corpus: bool = False
    stored: list[Case] = field(default_factory=list)
    fresh: int = 0
    seed: int = 0
    stops: bool = False
    """Whether the first failure is all that is wanted."""


def plan(suite: Suite, stored: Sequence[Case], cases: int, seed: int) -> list[Task]:
    """Tasks for the corpus, the `stored` cases and exactly `cases` fresh ones, longest first."""
    cost, cases = suite.inputs.cost, cases * bool(suite.inputs.arrays)
    landmarks = [mark for mark in suite.inputs.landmarks() if suite.running(*mark[:2])]
    tasks = {layout: Task(layout, corpus=True) for layout in landmarks}
    searched = list(dict.fromkeys([*landmarks, *_drawn_layouts(suite, landmarks, cases, seed)]))
    each = int(cases >= 2 * len(searched))  # so that even the dearest layout gets a case
    shares = np.cumsum([0] + [1 / cost(layout) for layout in searched])
    counts = each + np.diff(np.rint(shares / shares[-1] * (cases - each * len(searched))))
    further = []
    for layout, count in zip(searched, counts.astype(int).tolist(), strict=True):
        most = math.ceil(TASK_COST / cost(layout))
        for start in range(0, count, most):
            task = Task(layout) if start else tasks.setdefault(layout, Task(layout))
            task.fresh, task.seed = min(most, count - start), _mix(seed, layout, start)
            further += [task] if start else []
    for case in stored if suite.inputs.arrays else ():  # a given case is its own witness
        if suite.running(*case.layout[:2]):
            tasks.setdefault(case.layout, Task(case.layout)).stored.append(case)
    every = [*tasks.values(), *further]
    return sorted(every, key=lambda task: -cost(task.layout) * (task.fresh + 10 * task.corpus + 1))


def _drawn_layouts(suite: Suite, landmarks: list[Layout], cases: int, seed: int) -> list[Layout]:
    """A new shape costs as much as hundreds of cases, so their number grows as a square root."""
    count = math.isqrt(cases) // 4
    if not count:
        return []
    # Modes and targets take turns, in the proportions that the landmarks have.
    order = np.random.RandomState(_mix(seed)).permutation(len(landmarks))
    turns = itertools.cycle(landmarks[n] for n in order)
    shapes = draws.distinct(suite.inputs.shapes(), count, seed)
    return [next(turns)._replace(shape=shape) for shape in shapes]


def _mix(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def batch_size(suite: Suite, layout: Layout) -> int:
    return max(1, int(BATCH_COST / suite.inputs.cost(layout)))


def run_task(suite: Suite, task: Task) -> Tally:
    """Judge the cases of one task."""
    tally, batch = Tally(shapes={task.layout.shape}), batch_size(suite, task.layout)
    batch = min(batch, 8) if task.stops else batch
    groups: list[tuple[list[Case], bool | None]] = [(task.stored, None)]
    if task.corpus:
        everyday, hard = suite.inputs.corpus(task.layout)
        groups += [(everyday, True), (hard, False)]
        tally.corpus = [fingerprint(everyday + hard)]
    for cases, typical in groups:
        for start in range(0, len(cases), batch):
            _add(suite, tally, cases[start : start + batch], typical, task.stops)
            if task.stops and tally.failures:
                return tally

    goal = tally.cases + task.fresh
    count = min(batch_size(suite, task.layout), max(1, task.fresh // 10))

    def score(cases: list[Case]) -> float | None:
        wanted = 0 if task.stops and tally.failures else goal - tally.cases
        return _add(suite, tally, cases[:wanted], None) if wanted else None

    while tally.cases < goal and not (task.stops and tally.failures):  # Hypothesis may stop short
        seed = _mix(task.seed, goal - tally.cases)
        strategy = suite.inputs.cases(task.layout, count, seed)
        draws.climb(strategy, score, math.ceil((goal - tally.cases) / count), seed)
    return tally


def run_cases(suite: Suite, cases: Sequence[Case]) -> Tally:
    """Judge given cases of one layout."""
    return run_task(suite, Task(cases[0].layout, stored=list(cases)))


def _add(
    suite: Suite, tally: Tally, cases: list[Case], everyday: bool | None, stops: bool = False
) -> float:
    """Tally a batch and return its highest score. `everyday` is None outside the corpus."""
    highest = 0.0
    tally.cases += len(cases)
    measures = [suite.inputs.traits(case) for case in cases]
    traits = {name: octaves([each[name] for each in measures]) for name in measures[0]}
    for scores in judge(suite, cases, lambda: stops and bool(tally.failures)):
        row = tally.row(scores.key)
        row.add(scores, suite.limit(scores.key), traits)
        if everyday is not None:
            row.add_frozen(scores, everyday)
        for note in scores.side.notes:
            topic = f"{scores.key.subject} {note.partition(':')[0]}"
            tally.notes.setdefault(topic, f"{scores.key.subject} {note}")
        highest = max(highest, float(scores.worst.max()))
        del scores  # before the next is made, since a model's embedding is large
    return highest


def fingerprint(cases: list[Case]) -> str:
    arrays = (array for case in cases for _, array in sorted(case.arrays.items()))
    return hashlib.sha256(b"".join(files.portable(a).tobytes() for a in arrays)).hexdigest()
