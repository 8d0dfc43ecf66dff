"""`fidelity check`: judge against the ledger, and leave it untouched."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fidelity import suites
from fidelity.commands import outcome
from fidelity.commands.gate import Choice, Gate, PathLike, chosen_gates
from fidelity.engine.case import Case
from fidelity.engine.cluster import connect
from fidelity.engine.search import Bench, Task, perform
from fidelity.engine.survey import Progress, prepare, quiet, smallest, survey
from fidelity.engine.tally import Tally
from fidelity.engine.workers import Workers
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.run import Run, SuiteRun
from fidelity.ledger.schema import BUILT_IN
from fidelity.subjects.subject import Subject


def check(
    suite: str | None = None,
    *,
    subject: str | None = None,
    ledger: PathLike | None = None,
    scale: str | None = None,
    python: PathLike | None = None,
    seed: int = 0,
    cases: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike = "failures",
    progress: Progress = quiet,
) -> Run:
    """Replay the corpus and the ledger's cases, search `cases` fresh ones a suite, and judge them.

    The smallest failing cases are saved in the folder `failures`. Raises `CannotJudge` where the
    command line would exit with 2.
    """
    gates, notes = gates_to_check(Choice(suite, subject, ledger, scale, python))
    runs = check_gates(gates, seed, cases, connect(jobs, scheduler), Path(failures), progress)
    return Run(command="check", suites=runs, notes=notes)


def gates_to_check(choice: Choice) -> tuple[list[Gate], list[str]]:
    """The gates that a check runs, and notes on what it leaves out."""
    book = store.for_reading(choice.ledger_path)
    gates, notes = chosen_gates(choice, book)
    if choice.suite is None and choice.subject is None:
        idle = [gate for gate in gates if gate.suite.name in suites.BUILT_IN and not gate.section]
        notes += [f"not run: {gate.suite.name} has no rows in {book.path}" for gate in idle]
        gates = [gate for gate in gates if gate not in idle]
        known = {*suites.BUILT_IN, *(gate.suite.name for gate in gates)}
        if lost := [section.suite for section in book.head.sections if section.suite not in known]:
            raise CannotJudge(
                f"{book.path} has rows for the suite {lost[0]}, which this project does not "
                "have; list its file under [tool.fidelity], or choose a suite with --suite"
            )
    others = [
        section.owner
        for section in book.head.sections
        if section.owner != BUILT_IN and all(gate.section is not section for gate in gates)
    ]
    if not gates:
        raise CannotJudge(
            f"{book.path} has rows only for {', '.join(others) or 'other suites'}; "
            "name what to judge with --subject or --suite"
        )
    notes += [f"not run: {owner}, which has rows; name its file with --subject" for owner in others]
    return gates, notes


def check_gates(
    gates: list[Gate],
    seed: int = 0,
    cases: int | None = None,
    workers: Workers | None = None,
    folder: Path = Path("failures"),
    progress: Progress = quiet,
) -> list[SuiteRun]:
    for gate in gates:
        if name := next((name for name, case in gate.stored.items() if case is None), None):
            raise CannotJudge(
                f"{gate.ledger.witness_file(name)} is no longer a case of {gate.suite.name}, so "
                "its inputs have changed; run `fidelity record --reason TEXT`"
            )
    with workers or Workers() as pool:
        runs = [examine(gate, pool, seed, cases, folder, progress)[0] for gate in gates]
    for gate, run in zip(gates, runs, strict=True):
        # A run of fewer subjects may cover only part of the corpus.
        whole = gate.section and len(gate.section.rows) == len(run.results)
        changed = whole and gate.section and gate.section.search.corpus != run.search.corpus
        if changed and run.verdict != "broken":
            raise CannotJudge(
                f"the corpus of {run.suite} is not the one that was recorded, so "
                "drift cannot be judged; run `fidelity record --reason TEXT`"
            )
    return runs


def examine(
    gate: Gate,
    workers: Workers,
    seed: int,
    cases: int | None,
    folder: Path,
    progress: Progress,
    *,
    ceilings: bool = False,
    extra: Sequence[Case] = (),
) -> tuple[SuiteRun, Tally]:
    """One gate's search. With `ceilings`, the ledger gives its cases but not its limits."""
    started = time.monotonic()
    reasons = list(workers.map(gate.suite.obstacle, [(subject,) for subject in gate.subjects]))
    skipped = {s.name: why for s, why in zip(gate.subjects, reasons, strict=True) if why}
    if len(skipped) == len(gate.subjects):
        raise CannotJudge(next(iter(skipped.values())))
    gate = replace(gate, subjects=tuple(s for s in gate.subjects if s.name not in skipped))
    bench = gate.bench(ceilings=ceilings)
    progress(gate.suite.name, 0, 1)
    facts = prepare(bench, workers)
    stored = [*filter(None, gate.stored.values()), *extra]
    fresh = gate.suite.check_cases if cases is None else cases
    tally = survey(
        bench, workers, stored=stored, cases=fresh, seed=seed, facts=facts, progress=progress
    )
    departures = outcome.run_probes(gate.suite, gate.subjects, workers)
    breaches = smallest(bench, workers, tally.failures, progress)
    failures = [outcome.saved_failure(gate, bench, breach, folder) for breach in breaches]
    for n, breach in enumerate(breaches):
        (subject,) = (s for s in gate.subjects if s.name == failures[n].blamed)
        if diagnosis := workers.call(gate.suite.diagnose, subject, breach.finding.case):
            failures[n] = failures[n].model_copy(update={"hint": diagnosis})

    def passes(variant: Subject) -> bool:
        other = Bench.at_ceilings(gate.suite, (variant,))
        # The failing cases go first, since a real defect fails there on any scale.
        again = [gate.suite.in_mode(b.finding.case, m) for b in breaches for m in variant.modes]
        tasks = [(other, Task(case.layout, stored=[case])) for case in again if case]
        if any(part.failures for part in list(workers.map(perform, tasks))):
            return False
        return not survey(other, workers, cases=0, seed=seed, progress=progress).failures

    if failures and (hint := gate.suite.hint(gate.subjects[0], passes)):
        failures = [failure.model_copy(update={"hint": hint}) for failure in failures]
    recorded = gate.section is not None and not ceilings
    run = outcome.suite_run(
        gate,
        tally,
        seed=seed,
        seconds=time.monotonic() - started,
        facts=facts,
        results=(
            outcome.against_rows(gate, bench, tally)
            if recorded
            else outcome.by_limits_alone(bench, tally)
        ),
        failures=failures,
        recorded=recorded,
        notes=[*gate.suite.notes, *(f"not run: {name}: {why}" for name, why in skipped.items())],
        departures=departures,
    )
    return run, tally
