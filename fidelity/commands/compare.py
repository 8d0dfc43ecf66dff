"""`fidelity compare`: one case file through every side."""

import time
from pathlib import Path

from fidelity import suites
from fidelity.commands import outcome
from fidelity.commands.gate import Choice, Gate, PathLike
from fidelity.engine import environment
from fidelity.engine.case import CaseFile
from fidelity.engine.search import Task, perform
from fidelity.engine.suite import Suite, running
from fidelity.engine.survey import Progress, leading, prepare, quiet
from fidelity.engine.tally import Tally
from fidelity.engine.workers import Workers
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.run import Run, SuiteRun
from fidelity.ledger.schema import BUILT_IN, Search


def compare(
    file: PathLike,
    *,
    suite: str | None = None,
    subject: str | None = None,
    ledger: PathLike | None = None,
    scale: str | None = None,
    python: PathLike | None = None,
    dtype: str | None = None,
    inputs: PathLike | None = None,
    taps: int = 25,
    jobs: int | None = 1,
    progress: Progress = quiet,
) -> Run:
    """Judge the arrays in `file`, in every mode that they make a case of.

    A witness or a saved failure is held to the ledger's tolerances, as the gate held it. Other
    arrays are held to the ceilings, which are the limits that hold for any input.

    With `inputs`, `file` is a checkpoint of the SNN-delays network, trained with `taps` lags.
    """
    if inputs or Path(file).suffix.lower() in (".pt", ".pth", ".ckpt"):
        if not inputs or subject or python:
            raise CannotJudge("a checkpoint takes --inputs FILE, and no --subject or --python")
        with Workers(1) as workers:
            network = suites.find("snn-delays")
            return workers.call(_checkpoint, network, Path(file), Path(inputs), taps)
    started = time.monotonic()
    choice = Choice(suite, subject, ledger, scale, python)
    contents = CaseFile.read(Path(file))
    replay = "suite" in contents.labels
    chosen = suites.find(
        suite or suites.named_by_data(contents.labels.get("suite", suites.DEFAULT))
    )
    gate = Gate.of(choice, chosen, store.for_reading(choice.ledger_path))
    if contents.labels.get("subject", gate.owner) != gate.owner and subject is None:
        raise CannotJudge(f"{file} failed on {contents.labels['subject']}; name it with --subject")
    if (
        dtype is None
        and not replay
        and len(dtypes := {d for s in gate.subjects for d in s.dtypes}) == 1
    ):
        (dtype,) = dtypes
    case, notes = chosen.read(contents, dtype and dtype.lower())
    modes = dict.fromkeys(mode for each in gate.subjects for mode in each.modes)
    variants = [
        variant
        for mode in modes
        if running(gate.subjects, mode, case.layout.dtype)
        and (variant := chosen.in_mode(case, mode))
    ]
    if not variants:
        raise CannotJudge(f"{gate.owner} is not judged in {case.layout.dtype}; choose with --dtype")

    bench, tally = gate.bench(ceilings=not replay), Tally()
    with Workers(jobs) as workers:
        progress(chosen.name, 0, len(variants))
        facts = prepare(bench, workers)
        tasks = [(bench, Task(variant.layout, stored=[variant])) for variant in variants]
        for part in workers.map(perform, tasks):
            tally.merge(part)
            progress(chosen.name, tally.cases, len(variants))
    unjudged = {
        f"{key.mode}: {why}"
        for key, row in tally.rows.items()
        if not row.cases
        for why in row.departures
    }
    results = outcome.by_limits_alone(bench, tally)
    if not results:
        raise CannotJudge(f"no subject can express this case ({', '.join(sorted(unjudged))})")
    run = outcome.suite_run(
        gate,
        tally,
        seed=0,
        seconds=time.monotonic() - started,
        facts=facts,
        results=results,
        failures=[outcome.failure(bench, breach) for breach in leading(tally.failures)],
        recorded=replay,
        notes=[
            *chosen.notes,
            chosen.describe(case),
            *notes,
            *(
                f"one side cannot express the case and was not run ({why})"
                for why in sorted(unjudged)
            ),
        ],
    )
    return Run(command="compare", suites=[run])


def _checkpoint(suite: Suite, file: Path, inputs: Path, taps: int) -> Run:
    from fidelity.suites.snn_delays import checkpoint  # imports both frameworks

    started = time.monotonic()
    results, notes, recordings = checkpoint.compare(file, inputs, taps)
    run = SuiteRun(
        suite=suite.name,
        owner=BUILT_IN,
        revision=None,
        search=Search(seed=0, cases=recordings, shapes=1, corpus=""),
        seconds=round(time.monotonic() - started, 1),
        environment=environment.describe(suite.built_in()),
        environment_changes=[],
        results=results,
        failures=[],
        notes=[*suite.notes, *notes],
    )
    return Run(command="compare", suites=[run])
