"""`fidelity record`: search deeply, and append what was found to the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fidelity import project
from fidelity.backends.call import Place
from fidelity.cases import files
from fidelity.cases.case import Case
from fidelity.cases.files import CaseFile
from fidelity.commands.check import run_gate
from fidelity.commands.choice import selected_gates
from fidelity.commands.gate import Gate, PathLike, Selection
from fidelity.errors import CannotJudge
from fidelity.ledger import append, policy, store
from fidelity.ledger.run import Run, SuiteRun
from fidelity.ledger.schema import BUILT_IN, Sample, Section, witness_name
from fidelity.search import about, results
from fidelity.search.cluster import connect
from fidelity.search.failures import trim_witnesses
from fidelity.search.run import Progress, quiet
from fidelity.search.tally import Tally
from fidelity.search.workers import Workers


def record(
    suite: str | None = None,
    *,
    subject: str | None = None,
    ledger: PathLike | None = None,
    scale: str | None = None,
    python: PathLike | None = None,
    device: str = "cpu",
    precision: str = "highest",
    skip: Sequence[str] | None = None,
    reason: str | None = None,
    seed: int = 1,
    cases: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    failures: PathLike = "failures",
    progress: Progress = quiet,
) -> Run:
    """Append a revision, unless a subject is over a ceiling or nothing has changed.

    Cases that `check` saved in the folder `failures` become regression cases. Loosening a limit
    without a `reason` raises `CannotJudge`.
    """
    selection = Selection(
        suite, subject, ledger, scale, python, skip or (), Place.of(device, precision)
    )
    if python and ":" not in (subject or ""):
        raise CannotJudge("built-in subjects are recorded in this interpreter; drop --python")
    book = store.for_writing(selection.ledger_path)
    chosen, skipped = selected_gates(selection, book)
    # Built-in subjects share rows, so they are recorded together.
    gates = [
        Gate(replace(selection, subject=None), gate.whole, book) if gate.owner == BUILT_IN else gate
        for gate in chosen
    ]
    searches, samples = [], {}
    with connect(jobs, scheduler, selection.place) as workers:
        for gate in gates:
            failed = _once_failed(gate, Path(failures))
            effort = gate.suite.record_cases if cases is None else cases
            found = run_gate(
                gate, workers, seed, effort, Path(failures), progress, ceilings=True, extra=failed
            )
            if not found[1].failures:
                trim_witnesses(gate.at_ceilings, workers, found[1])
                samples[gate] = _samples(gate, found[0], workers)
            searches.append((gate, *found, failed))
    run = Run(command="record", suites=[search[1] for search in searches], skipped=skipped)
    if not run.passed:
        return run.model_copy(update={"notes": ["nothing recorded: a score is over its ceiling"]})

    with append.locked(book.path) as latest:
        witnesses: dict[str, bytes] = {}
        changed, loosened, runs, renames = [], [], [], []
        for gate, searched, tally, failed in searches:
            old = gate.section_in(latest)
            new = _section(gate, searched, tally, failed, old, witnesses)
            new = new.model_copy(update={"samples": samples[gate]})
            renames += gate.renames(latest)
            loosened += policy.loosenings(old, new)
            changed += [] if policy.says_the_same(old, new) else [new]
            rows = [
                result.model_copy(update={"tolerance": row.tolerance, "sharpness": row.sharpness})
                for result, row in zip(searched.results, new.rows, strict=True)
            ]
            runs.append(searched.model_copy(update={"results": rows}))
        reason = (reason or "").strip()
        if loosened and not reason:
            more = f" (and {len(loosened) - 3} more)" if len(loosened) > 3 else ""
            raise CannotJudge(
                f"nothing recorded: loosening needs --reason. {'; '.join(loosened[:3])}{more}"
            )
        if not changed and not renames:
            append.refresh(latest)
            note = f"nothing changed since revision {latest.head.number}, so nothing was recorded"
            return run.model_copy(update={"suites": runs, "notes": [*_declared(book.path), note]})
        default = "Measured again; no limit was loosened" if latest.revisions else "First record"
        number = append.append(latest, changed, witnesses, reason or default, renames).number
    notes = [f"loosened {line}" for line in loosened]
    notes += [*_declared(book.path), f"wrote {book.revision_file(number)}"]
    return run.model_copy(update={"suites": runs, "notes": notes, "recorded": number})


def _declared(ledger: Path) -> list[str]:
    """Have the project say that it has this ledger, so that the ledger's loss is noticed."""
    here = project.find()
    name = here.name_of(ledger)
    if here.ledger or name.startswith("..") or (name != "ledger" and project.is_ledger(here.home)):
        return []
    here.declare(ledger=name)
    return [f"named the ledger in {here.root / project.CONFIG}; commit both"]


def _samples(gate: Gate, run: SuiteRun, workers: Workers) -> list[Sample]:
    """They cost as much as a full search. A shorter one keeps the last, while no bit has moved."""
    if (run.search.fresh or 0) >= gate.suite.record_cases:
        calls = [(gate.at_ceilings, n) for n in range(len(gate.suite.samples))]
        return [each for part in workers.map(about.samples, calls) for each in part]
    same = all(row.key in gate.rows and gate.rows[row.key].bits == row.bits for row in run.results)
    return gate.section.samples if gate.section and same else []


def _once_failed(gate: Gate, folder: Path) -> list[Case]:
    """The cases that earlier runs of this gate saved."""
    saved = [CaseFile.read(path) for path in sorted(folder.glob("?" * 8 + ".npz"))]
    own = {"suite": gate.suite.name, "subject": gate.owner}
    cases = (gate.saved_case(file) for file in saved if own.items() <= file.labels.items())
    return [case for case in cases if case]


def _section(
    gate: Gate,
    run: SuiteRun,
    tally: Tally,
    failed: list[Case],
    old: Section | None,
    witnesses: dict[str, bytes],
) -> Section:
    """The next section. The files that it names are added to `witnesses`."""

    def keep(case: Case) -> str:
        data = files.encode(case, suite=run.suite)
        witnesses[witness_name(data)] = data
        return witness_name(data)

    before = {row.key: row for row in old.rows} if old else {}
    regressions = [name for name in (old.regressions if old else []) if gate.stored.get(name, True)]
    regressions += map(keep, failed)
    rows = []
    for result in run.results:
        found, was = tally.rows[result.key].worst, before.get(result.key)
        measured = results.row(gate.at_ceilings, result.key, tally.rows[result.key])
        if found and measured.worst and found.score:
            worst = measured.worst.model_copy(update={"witness": keep(found.case)})
            measured = measured.model_copy(update={"worst": worst})
            if was and found.score > was.tolerance:
                regressions.append(keep(found.case))
        if was and was.worst and not gate.stored.get(was.worst.witness or "", True):
            was = was.model_copy(update={"worst": None})
        rows.append(policy.next_row(measured, was, tally.rows[result.key].luck))
    return Section(
        suite=run.suite,
        owner=run.owner,
        **run.place._asdict(),
        search=run.search,
        environment=run.environment,
        rows=rows,
        notes=list(gate.suite.notes),
        departures=run.departures,
        about=run.about,
        regressions=list(dict.fromkeys(regressions)),
    )
