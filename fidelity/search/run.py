"""One whole search: load the subjects, plan, run the tasks in workers, and merge."""

from collections.abc import Callable, Sequence

from fidelity import environment
from fidelity.cases import files
from fidelity.cases.case import Case
from fidelity.errors import CannotJudge
from fidelity.search import journal
from fidelity.search.plan import Task, plan, run_task
from fidelity.search.tally import Tally
from fidelity.search.workers import Workers
from fidelity.suite import Suite
from fidelity.text import count

Progress = Callable[[str, int, int], None]
"""Told what is going on, how much of it is done, and how much there is."""


def quiet(activity: str, done: int, total: int) -> None:
    """Report no progress."""


def load(suite: Suite, workers: Workers) -> dict[str, str]:
    """Load the subjects in the workers, and describe the environment that they run in."""
    first, *others = workers.everywhere(_load, suite)
    for other in others:
        _require_alike(first, other)
    return first


def _load(suite: Suite) -> dict[str, str]:
    measured = any(oracle.scale == "measured" for oracle in suite.oracles.values())
    for subject in (*suite.subjects, *[suite.reference] * measured):
        subject.load()
    return environment.describe(suite)


def _require_alike(facts: dict[str, str], other: dict[str, str]) -> None:
    if changes := environment.differences(facts, other):
        raise CannotJudge(
            f"the workers' environments differ ({'; '.join(changes)}), and one row must come from "
            "one environment; use workers that are alike"
        )


def _run_task(
    suite: Suite, task: Task, facts: dict[str, str] | None, journalled: bool
) -> tuple[Tally, journal.Stamps]:
    if facts:  # a worker may have joined since the search began
        _require_alike(facts, _load(suite))
    return run_task(suite, task), journal.newly_loaded() if journalled else {}


def _behaviour(suite: Suite) -> tuple[list[object], list[bytes]]:
    """The files that are run by path, and the bits on one layout, which show a change in data."""
    tally = run_task(suite, plan(suite, [], 0, 0)[-1])
    files = [subject.source.path for subject in (*suite.subjects, suite.reference)]
    files += [suite.file] if suite.file else []
    bits: list[object] = [(row.digests, row.log_errors) for row in tally.rows.values()]
    return bits, [file.read_bytes() for file in files if file.is_file()]


def search(
    suite: Suite,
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
    tasks = workers.call(plan, suite, stored, cases, seed)
    log, (skipped, tally) = None, (0, Tally())
    if facts and cases >= journal.LONG and not any(s.python for s in suite.subjects):
        limits = {key: suite.limit(key) for key in suite.rows()}
        held = [files.encode(case) for case in stored]
        code = workers.call(_behaviour, suite)
        log = journal.Journal((suite.name, limits, held, cases, seed, facts, code))
        skipped, tally = log.load()
    if skipped:
        tally.notes["resumed"] = (
            f"resumed an interrupted search, which had judged {count(tally.cases, 'case')} of these"
        )
    activity = suite.name + " (resumed)" * bool(skipped)
    compared = None if workers.alike else facts
    calls = ((suite, task, compared, log is not None) for task in tasks[skipped:])
    for done, (part, modules) in enumerate(workers.map(_run_task, calls), skipped + 1):
        tally.merge(part)
        if log:
            log.code = modules | log.code
            log.save(done, tally)
        progress(activity, done, len(tasks))
    if log:
        log.discard()
    return tally
