"""`fidelity check`: judge against the ledger, and leave it untouched."""

import copy
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fidelity import atomic, environment
from fidelity.backends.call import Place
from fidelity.cases import files
from fidelity.cases.case import Case
from fidelity.commands.choice import BY_NAME, gates_to_check, must_run
from fidelity.commands.gate import Gate, PathLike, Selection
from fidelity.errors import CannotJudge
from fidelity.ledger import policy
from fidelity.ledger.run import Failure, Run, Skip, SuiteRun
from fidelity.ledger.schema import BUILT_IN, witness_name
from fidelity.search import failures as explain
from fidelity.search import results
from fidelity.search.cluster import connect
from fidelity.search.plan import run_cases
from fidelity.search.run import Progress, load, quiet, search
from fidelity.search.tally import Tally
from fidelity.search.workers import Workers
from fidelity.suite import Suite


def check(
    suite: str | None = None,
    *,
    subject: str | None = None,
    ledger: PathLike | None = None,
    scale: str | None = None,
    python: PathLike | None = None,
    device: str = "cpu",
    precision: str = "highest",
    skip: Sequence[str] | None = None,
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
    place = Place.of(device, precision)
    gates, skipped = gates_to_check(
        Selection(suite, subject, ledger, scale, python, skip or (), place)
    )
    runs = check_gates(
        gates, seed, cases, connect(jobs, scheduler, place), Path(failures), progress
    )
    return Run(command="check", suites=runs, skipped=skipped)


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
    with workers or Workers(place=gates[0].suite.place) as pool:
        runs = [run_gate(gate, pool, seed, cases, folder, progress)[0] for gate in gates]
    for gate, run in zip(gates, runs, strict=True):
        # A run of fewer subjects may cover only part of the corpus.
        whole = (
            gate.section and not gate.outdated and len(gate.section.rows) == len(run.results) > 0
        )
        changed = whole and gate.section and gate.section.search.corpus != run.search.corpus
        if changed and run.verdict != "broken":
            raise CannotJudge(
                f"the corpus of {run.suite} is not the one that was recorded, so "
                "drift cannot be judged; run `fidelity record --reason TEXT`"
            )
    return runs


def run_gate(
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
    """One gate's search. With `ceilings`, the ledger gives all its cases but not its limits."""
    started = time.monotonic()
    suite = gate.at_ceilings if ceilings else gate.suite
    progress(suite.name, 0, 1)
    obstacles = _left_out(gate, workers)
    if obstacles:
        suite = replace(suite, inputs=copy.copy(suite.inputs))
        suite.inputs.targets = [t for t in suite.inputs.targets if t.dtype not in obstacles]
    facts = load(suite, workers)
    fresh = suite.check_cases if cases is None else cases
    kept = [*filter(None, gate.stored.values()), *extra] if ceilings else gate.replayed(fresh)
    stored = [case for case in kept if case.layout.target.dtype not in obstacles]
    tally = search(
        suite, workers, stored=stored, cases=fresh, seed=seed, facts=facts, progress=progress
    )
    rows = {key: row for key, row in gate.rows.items() if key.target.dtype not in obstacles}
    # One dense case's typical error follows the order of its sums: 13 times, under SSE4.2.
    elsewhere = gate.section and not environment.same_machine(gate.section.environment, facts)
    if elsewhere and not suite.inputs.arrays and not ceilings:
        rows = {key: row.model_copy(update={"typical_limit": None}) for key, row in rows.items()}
        tally.notes["drift"] = "drift was not judged: its one case was recorded on other hardware"
    run = results.suite_run(
        suite, tally, facts, rows if gate.recorded and not ceilings else None, seed
    )
    examples = results.examples(suite, workers, {subject.name for subject in gate.whole.subjects})

    calls, found = [(suite, group, True) for group in explain.groups(suite, tally)], []
    for pair in workers.map(explain.failure, calls):
        found.append(pair)
        progress("shrinking", len(found), len(calls))
    advice = _other_scale(gate, [case for _, case in found], workers, progress) if found else {}
    run = run.model_copy(
        update={
            "owner": gate.owner,
            "search": run.search.model_copy(update={"fresh": fresh}),
            "about": run.about.model_copy(update={"options": gate.selection.options(suite)}),
            "seconds": round(time.monotonic() - started, 1),
            "failures": [
                _saved(gate, each.model_copy(update=advice), case, folder) for each, case in found
            ],
            "skipped": [Skip(name=dtype, reason=why) for dtype, why in obstacles.items()],
            "departures": examples,
        }
    )
    if ceilings or gate.section is None:
        return run, tally
    changed = policy.changed_departures(
        gate.section.departures, examples, gate.unrecorded_departures
    )
    return gate.against_ledger(run).model_copy(update={"changed_departures": changed}), tally


def _left_out(gate: Gate, workers: Workers) -> dict[str, str]:
    """The dtypes that the user skipped, or that this machine cannot run whatever the code."""
    dtypes = sorted({target.dtype for target in gate.suite.inputs.targets})
    found = {dtype: BY_NAME for dtype in dtypes if gate.selection.skips(dtype)}
    # Every worker, so that all import the suite's frameworks at the same time.
    for dtype, why in workers.everywhere(_obstacles, gate.suite, dtypes)[0].items():
        recorded = not gate.ledger.borrowed and any(k.target.dtype == dtype for k in gate.rows)
        if found.setdefault(dtype, why) != BY_NAME and recorded:
            raise must_run(gate.ledger, dtype, why)
    if len(found) == len(dtypes):
        raise CannotJudge(f"{gate.suite.name} cannot be judged in {dtypes[0]}: {found[dtypes[0]]}")
    return found


def _obstacles(suite: Suite, dtypes: list[str]) -> dict[str, str]:
    return {d: why for d in dtypes for s in suite.subjects if (why := s.obstacle(d))}


def _other_scale(
    gate: Gate, failing: list[Case], workers: Workers, progress: Progress
) -> dict[str, str]:
    """A hint, if a user's own subject fails on the default scale and passes on another."""
    if gate.owner == BUILT_IN or gate.selection.scale:
        return {}
    for scale, (inputs, purpose) in list(gate.whole.scales.items())[1:]:
        suite, _ = replace(gate.selection, scale=scale).of(gate.whole)
        # The failing cases go first, since a real defect fails there on any scale.
        again = filter(
            None, (inputs.in_mode(case, mode) for case in failing for mode in inputs.modes)
        )
        if any(part.failures for part in [*workers.map(run_cases, [(suite, [c]) for c in again])]):
            continue
        if not search(suite, workers, cases=0, seed=0, progress=progress).failures:
            return {
                "hint": f"it passes on the {scale} scale; if it {purpose}, ask for that scale with "
                f"--scale {scale}"
            }
    return {}


def _saved(gate: Gate, failure: Failure, case: Case, folder: Path) -> Failure:
    """The failure, with its case written to `folder`."""
    data = files.encode(case, suite=gate.suite.name, subject=gate.owner)
    file = folder / f"{witness_name(data)[:8]}.npz"
    try:
        atomic.write({file: data})
    except OSError as error:
        return failure.model_copy(update={"hint": f"could not save {file}: {error.strerror}"})
    return failure.model_copy(
        update={"file": file.as_posix(), "replay": gate.selection.replay(file)}
    )
