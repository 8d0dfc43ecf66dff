"""Split a run into tasks, and carry one out. The split never depends on the number of workers."""

import hashlib
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fidelity.engine import draws
from fidelity.engine.case import Case, Layout
from fidelity.engine.judge import judge
from fidelity.engine.suite import Key, Suite, running
from fidelity.engine.tally import Tally, octaves
from fidelity.subjects.subject import Subject

TASK_COST = 4000
"""Longer searches of one layout are split, to keep the workers level and their memory flat."""
BATCH_COST = 48
"""How much work shares one call of the oracle."""


@dataclass(frozen=True)
class Bench:
    """Who is judged, and by what."""

    suite: Suite
    subjects: tuple[Subject, ...]
    limits: Mapping[Key, float]

    @classmethod
    def at_ceilings(cls, suite: Suite, subjects: tuple[Subject, ...]) -> "Bench":
        return cls(suite, subjects, {key: suite.row_ceiling(key) for key in suite.rows(subjects)})

    @property
    def beyond(self) -> bool:
        """Whether cases may leave the domain on which a stranger is judged."""
        return all(subject.built_in for subject in self.subjects)


@dataclass
class Task:
    """Cases of one layout, so that each subject compiles once."""

    layout: Layout
    corpus: bool = False
    stored: list[Case] = field(default_factory=list)
    fresh: int = 0
    seed: int = 0


def plan(bench: Bench, stored: Sequence[Case], cases: int, seed: int) -> list[Task]:
    """Tasks for the corpus, the `stored` cases and exactly `cases` fresh ones, longest first."""
    suite = bench.suite
    landmarks = [
        mark for mark in suite.landmarks(bench.subjects) if running(bench.subjects, *mark[:2])
    ]
    tasks = {layout: Task(layout, corpus=True) for layout in landmarks}
    searched = list(dict.fromkeys([*landmarks, *_drawn_layouts(suite, landmarks, cases, seed)]))
    shares = np.cumsum([0] + [1 / suite.cost(layout) for layout in searched])
    counts = np.diff(np.rint(shares / shares[-1] * cases)).astype(int).tolist()
    further = []
    for layout, count in zip(searched, counts, strict=True):
        most = math.ceil(TASK_COST / suite.cost(layout))
        for start in range(0, count, most):
            task = Task(layout) if start else tasks.setdefault(layout, Task(layout))
            task.fresh, task.seed = min(most, count - start), _mix(seed, layout, start)
            further += [task] if start else []
    for case in stored:
        if running(bench.subjects, *case.layout[:2]):
            tasks.setdefault(case.layout, Task(case.layout)).stored.append(case)
    return sorted(
        [*tasks.values(), *further],
        key=lambda task: -suite.cost(task.layout) * (task.fresh + 10 * task.corpus + 1),
    )


def _drawn_layouts(suite: Suite, landmarks: list[Layout], cases: int, seed: int) -> list[Layout]:
    """A new shape costs as much as hundreds of cases, so their number grows as a square root."""
    count = math.isqrt(cases) // 4
    if not count:
        return []
    # Modes and dtypes take turns, in the proportions that the landmarks have.
    order = np.random.RandomState(_mix(seed)).permutation(len(landmarks))
    turns = itertools.cycle(landmarks[n] for n in order)
    shapes = draws.distinct(suite.shapes(), count, seed)
    return [next(turns)._replace(shape=shape) for shape in shapes]


def _mix(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:4])


def perform(bench: Bench, task: Task) -> Tally:
    """Judge the cases of one task."""
    suite, tally = bench.suite, Tally(layouts={task.layout})
    batch = max(1, int(BATCH_COST / suite.cost(task.layout)))
    groups: list[tuple[list[Case], bool | None]] = [(task.stored, None)]
    if task.corpus:
        corpus = suite.corpus(task.layout)
        groups += [(corpus.ordinary, True), (corpus.probes, False)]
        tally.corpus = [fingerprint(corpus.ordinary + corpus.probes)]
    for cases, ordinary in groups:
        for start in range(0, len(cases), batch):
            _add(bench, tally, cases[start : start + batch], ordinary)

    goal = tally.cases + task.fresh
    count = min(batch, max(1, task.fresh // 10))

    def score(cases: list[Case]) -> float | None:
        wanted = goal - tally.cases
        return _add(bench, tally, cases[:wanted], None) if wanted else None

    while tally.cases < goal:  # Hypothesis may stop short
        seed = _mix(task.seed, goal - tally.cases)
        strategy = suite.cases(task.layout, count=count, salt=seed, beyond=bench.beyond)
        draws.climb(strategy, score, math.ceil((goal - tally.cases) / count), seed)
    return tally


def _add(bench: Bench, tally: Tally, cases: list[Case], ordinary: bool | None) -> float:
    """Tally a batch and return its highest score. `ordinary` is None outside the corpus."""
    suite, highest = bench.suite, 0.0
    tally.cases += len(cases)
    departures = {
        subject.name: [name for case in cases if (name := suite.departure(subject, case))]
        for subject in bench.subjects
    }
    measures = [suite.traits(case) for case in cases]
    traits = {name: octaves([each[name] for each in measures]) for name in measures[0]}
    for scores in judge(suite, bench.subjects, cases):
        key, row = scores.key, tally.rows[scores.key]
        row.add(scores, bench.limits[key], traits)
        row.departures.update(departures[key.subject] + departures.get(key.reference, []))
        if ordinary is not None:
            row.add_frozen(scores, ordinary)
        highest = max(highest, float(scores.worst.max()))
    return highest


def fingerprint(cases: list[Case]) -> bytes:
    arrays = (array for case in cases for _, array in sorted(case.arrays.items()))
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
