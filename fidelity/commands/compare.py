"""`fidelity compare`: one case file through every side."""

import time
from pathlib import Path
from typing import Any

from fidelity import suites
from fidelity.backends.call import Place
from fidelity.cases.files import CaseFile
from fidelity.commands.gate import Gate, PathLike, Selection
from fidelity.commands.orphans import require_history
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.run import Run
from fidelity.search import failures, results
from fidelity.search.plan import run_cases
from fidelity.search.run import Progress, load, quiet
from fidelity.search.tally import Tally
from fidelity.search.workers import Workers
from fidelity.suites import other_files

LARGE_CASE = 10**6
"""The modes of a case with more numbers take turns in one worker, to save memory."""


def compare(
    file: PathLike,
    *,
    suite: str | None = None,
    subject: str | None = None,
    ledger: PathLike | None = None,
    scale: str | None = None,
    python: PathLike | None = None,
    device: str = "cpu",
    precision: str = "highest",
    dtype: str | None = None,
    jobs: int | None = None,
    progress: Progress = quiet,
    **options: Any,
) -> Run:
    """Judge the arrays in `file`, in every mode that they make a case of.

    A witness or a saved failure is held to the ledger's tolerances, as the gate held it. Other
    arrays are held to the ceilings, which are the limits that hold for any input. Further `options`
    are for the files that a built-in suite reads in its own way, such as checkpoints.
    """
    started = time.monotonic()
    place = Place.of(device, precision)
    if reader := other_files.reader(Path(file), bool(subject or python), **options):
        with Workers(1, place) as workers:
            run = workers.call(reader, place)
        run = run.model_copy(update={"seconds": round(time.monotonic() - started, 1)})
        return Run(command="compare", suites=[run])
    selection, contents = (
        Selection(suite, subject, ledger, scale, python, place=place),
        CaseFile.read(Path(file)),
    )
    whole = suites.find(suite or suites.named_by_data(contents.labels.get("suite", suites.DEFAULT)))
    gate = Gate(selection, whole, store.for_reading(selection.ledger_path))
    if contents.labels.get("subject", gate.owner) != gate.owner and subject is None:
        raise CannotJudge(f"{file} failed on {contents.labels['subject']}; name it with --subject")
    replay = "suite" in contents.labels and "refutes" not in contents.labels
    if replay:
        require_history(gate)
    chosen = gate.suite if replay else gate.at_ceilings
    case, notes = chosen.read(contents, dtype)
    modes = dict.fromkeys(
        key.mode for key in chosen.rows() if key.target == case.layout.target.at(place)
    )
    variants = list(filter(None, (chosen.inputs.in_mode(case, mode) for mode in modes)))
    if not variants:
        raise CannotJudge(
            f"{gate.owner} is not judged in {case.layout.target}; choose with --dtype"
        )

    tally = Tally()
    alone = len(variants) == 1 or case.size > LARGE_CASE
    with Workers(1 if jobs is None and alone else jobs, place) as workers:
        progress(chosen.name, 0, len(variants))
        facts = load(chosen, workers)
        for part in workers.map(run_cases, [(chosen, [variant]) for variant in variants]):
            tally.merge(part)
            progress(chosen.name, tally.cases, len(variants))
        calls = [(chosen, group, False) for group in failures.groups(chosen, tally)]
        found = [failure for failure, _ in workers.map(failures.failure, calls)]
    idle = {
        f"{k.mode}: {why}" for k, r in tally.rows.items() if not r.cases for why in r.departures
    }
    run = results.suite_run(chosen, tally, facts)
    notes += [f"one side cannot express the case and was not run ({why})" for why in sorted(idle)]
    run = run.model_copy(
        update={
            "owner": gate.owner,
            "seconds": round(time.monotonic() - started, 1),
            "failures": found,
            "notes": [*run.notes, chosen.inputs.describe(case), *notes],
        }
    )
    told = [
        f"an audit saved this case for breaking a claimed bound of {claimed}: see the column "
        "absolute. The verdict below says only whether the sides are right to rounding"
        for claimed in filter(None, [contents.labels.get("refutes")])
    ]
    return Run(command="compare", suites=[gate.against_ledger(run) if replay else run], notes=told)
