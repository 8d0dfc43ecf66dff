"""One whole search: load the subjects, plan, perform, and shrink what failed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from fidelity.engine import environment, journal
from fidelity.engine.case import Case
from fidelity.engine.judge import Finding
from fidelity.engine.search import Bench, Task, perform, plan
from fidelity.engine.shrink import shrink
from fidelity.engine.suite import ORACLE, Key
from fidelity.engine.tally import Tally
from fidelity.engine.workers import Workers
from fidelity.errors import CannotJudge

LARGE_WITNESS = 10_000
"""A ledger keeps its witnesses for good, so cases of more numbers than this are cut down."""

Progress = Callable[[str, int, int], None]
"""Told what is going on, how much of it is done, and how much there is."""


def quiet(activity: str, done: int, total: int) -> None:
    """Report no progress."""


class Breach(NamedTuple):
    """The smallest case on which a row failed."""

    key: Key
    finding: Finding
    also: list[Key]
    """The other failed rows that this one stands for."""


def prepare(bench: Bench, workers: Workers) -> dict[str, str]:
    """Load the subjects in the workers, and describe the environment that they run in."""
    first, *others = workers.everywhere(_load, bench)
    for other in others:
        _require_alike(first, other)
    return first


def _require_alike(facts: dict[str, str], other: dict[str, str]) -> None:
    if changes := environment.differences(facts, other):
        raise CannotJudge(
            f"the workers' environments differ ({'; '.join(changes)}), and one row must come from "
            "one environment; use workers that are alike"
        )


def _perform(bench: Bench, task: Task, facts: dict[str, str] | None) -> Tally:
    if facts:  # a worker may have joined since the search began
        _require_alike(facts, _load(bench))
    return perform(bench, task)


def _load(bench: Bench) -> dict[str, str]:
    for subject in bench.subjects:
        subject.load()
    return environment.describe(bench.subjects)


def survey(
    bench: Bench,
    workers: Workers,
    *,
    stored: Sequence[Case] = (),
    cases: int,
    seed: int,
    facts: dict[str, str] | None = None,
    progress: Progress = quiet,
) -> Tally:
    """Judge the corpus, the `stored` cases and `cases` fresh ones."""
    if cases < 0:
        raise CannotJudge(f"cases must be 0 or more, not {cases}")
    tasks = workers.call(plan, bench, stored, cases, seed)
    log, (skipped, tally) = None, (0, Tally())
    if facts and cases >= journal.LONG and not any(s.python for s in bench.subjects):
        code = workers.call(journal.code_digest, [s.source.path for s in bench.subjects])
        held = [case.encode() for case in stored]
        log = journal.Journal(
            (bench.suite.name, bench.subjects, bench.limits, held, cases, seed, facts, code)
        )
        skipped, tally = log.load()
    activity = bench.suite.name + " (resumed)" * bool(skipped)
    # Local workers are alike by construction.
    expected = None if type(workers) is Workers else facts
    calls = ((bench, task, expected) for task in tasks[skipped:])
    for done, part in enumerate(workers.map(_perform, calls), skipped + 1):
        tally.merge(part)
        if log:
            log.save(done, tally)
        progress(activity, done, len(tasks))
    if log:
        log.discard()
    return tally


def leading(failures: dict[Key, Finding]) -> list[Breach]:
    """One breach for each subject and mode, since one defect usually breaks many rows.

    A row between two subjects only leads when neither of them failed against the oracle.
    """
    groups: dict[tuple[str, str], list[Key]] = {}
    for key in sorted(failures, key=lambda k: (k.reference != ORACLE, k.dtype, k.mode)):
        homes = [(key.mode, name) for name in (key.subject, key.reference)]
        home = next((home for home in homes if home in groups), homes[0])
        groups.setdefault(home, []).append(key)
    return [Breach(keys[0], failures[keys[0]], keys[1:]) for keys in groups.values()]


def smallest(
    bench: Bench, workers: Workers, failures: dict[Key, Finding], progress: Progress = quiet
) -> list[Breach]:
    """The leading breaches, each shrunk."""
    breaches = leading(failures)
    calls = [(bench, breach.key, breach.finding.case) for breach in breaches]
    for n, (_, findings) in enumerate(workers.map(shrink, calls)):
        found = findings[breaches[n].key]
        if found.score > bench.limits[breaches[n].key]:  # unless the subject is not repeatable
            breaches[n] = breaches[n]._replace(finding=found)
        progress("shrinking", n + 1, len(breaches))
    return breaches


def trim_witnesses(bench: Bench, workers: Workers, tally: Tally) -> None:
    """Replace each large worst case by a smaller one that scores as high, if there is one."""
    large = {
        key: row.worst
        for key, row in tally.rows.items()
        if row.worst and row.worst.score and row.worst.case.size > LARGE_WITNESS
    }
    calls = [
        (replace(bench, limits={key: found.score * (1 - 1e-6)}), key, found.case, 14)
        for key, found in large.items()
    ]
    for key, (_, findings) in zip(large, workers.map(shrink, calls), strict=True):
        tally.rows[key].worst = findings[key]
