"""Turn what a search found into verdicts and failures."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from fidelity.commands.gate import Gate
from fidelity.engine import environment
from fidelity.engine.judge import Finding, blamed
from fidelity.engine.search import Bench
from fidelity.engine.suite import ORACLE, Key, Suite
from fidelity.engine.survey import Breach
from fidelity.engine.tally import RowTally, Tally, digest
from fidelity.engine.workers import Workers
from fidelity.ledger import policy
from fidelity.ledger.run import Failure, Result, SuiteRun
from fidelity.ledger.schema import Departure, Measurement, Search, Worst, witness_name
from fidelity.subjects.subject import Subject


def worst(suite: Suite, finding: Finding) -> Worst:
    return Worst(
        score=policy.rounded(finding.score),
        absolute=policy.rounded(finding.absolute),
        case=suite.describe(finding.case),
        index=list(finding.element),
        values=finding.values,
    )


def measurement(bench: Bench, key: Key, row: RowTally) -> Measurement:
    found = row.worst and worst(bench.suite, row.worst)
    if row.worst and found and row.failure and found.score <= bench.limits[key]:
        found = found.model_copy(update={"score": row.worst.score})  # rounding would hide it
    return Measurement(
        **key._asdict(),
        ceiling=bench.suite.row_ceiling(key),
        tolerance=bench.limits[key],
        worst=found,
        typical=row.typical and policy.rounded(row.typical),
        bits=row.bits,
        cases=row.cases,
        departures=dict(sorted(row.departures.items())),
        histogram={str(octave): cases for octave, cases in sorted(row.histogram.items())},
        profiles={
            trait: {str(octave): policy.rounded(score) for (_, octave), score in places}
            for trait, places in itertools.groupby(sorted(row.profiles.items()), lambda p: p[0][0])
        },
    )


def by_limits_alone(bench: Bench, tally: Tally) -> list[Result]:
    """Verdicts for the rows that ran, with no recorded row to compare them with."""
    measured = [
        measurement(bench, key, tally.rows[key]) for key in bench.limits if key in tally.rows
    ]
    return [Result(**dict(m), verdict=policy.verdict(m, None)) for m in measured if m.cases]


def against_rows(gate: Gate, bench: Bench, tally: Tally) -> list[Result]:
    """Verdicts for every row that the run or the ledger has."""
    results = []
    for result in by_limits_alone(bench, tally):
        row = gate.rows.get(result.key)
        verdict = policy.verdict(result, row) if row or result.verdict == "broken" else "unrecorded"
        update = {"verdict": verdict, "recorded_typical": row and row.typical}
        results.append(result.model_copy(update=update))
    ran = {result.key for result in results}
    nothing: dict[str, object] = {
        "worst": None,
        "typical": None,
        "bits": "",
        "cases": 0,
        "departures": {},
    }
    for key, row in gate.rows.items():
        if key not in ran:
            kept = row.model_dump(include={*Key._fields, "ceiling", "tolerance"})
            results.append(Result.model_validate(kept | nothing | {"verdict": "missing"}))
    return results


def run_probes(suite: Suite, subjects: Sequence[Subject], workers: Workers) -> list[Departure]:
    """The suite's known departures, run on those of `subjects` that are built in."""
    probed = [subject for subject in subjects if subject.built_in]
    calls = [(subject, probe) for probe in suite.probes for subject in probed]
    values = iter(list(workers.map(suite.probe, calls)))
    return [
        Departure(
            name=probe.name,
            kind=probe.kind,
            kinds=dict(probe.kinds),
            case=probe.case,
            right=probe.right,
            values={subject.name: next(values) for subject in probed},
        )
        for probe in (suite.probes if probed else ())
    ]


def failure(bench: Bench, breach: Breach) -> Failure:
    key, found, name = breach.key, breach.finding, bench.suite.name
    own_limit = {s: bench.limits[key._replace(subject=s, reference=ORACLE)] for s in found.scores}
    return Failure(
        row=key.label(name),
        blamed=blamed(key, found),
        tolerance=bench.limits[key],
        found=worst(bench.suite, found),
        scores={subject: policy.rounded(score) for subject, score in found.scores.items()},
        wrong=[subject for subject, score in found.scores.items() if score > own_limit[subject]],
        reference=key.reference,
        fault=found.fault,
        also=[other.label(name) for other in breach.also],
    )


def saved_failure(gate: Gate, bench: Bench, breach: Breach, folder: Path) -> Failure:
    """The failure, with its case written to `folder`."""
    data = breach.finding.case.encode(suite=gate.suite.name, subject=gate.owner)
    file = folder / f"{witness_name(data)[:8]}.npz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        update = {"hint": f"the case could not be saved to {file}: {error.strerror}"}
    else:
        update = {"file": str(file), "replay": gate.choice.replay(file)}
    return failure(bench, breach).model_copy(update=update)


def suite_run(
    gate: Gate,
    tally: Tally,
    *,
    seed: int,
    seconds: float,
    facts: dict[str, str],
    results: list[Result],
    failures: list[Failure],
    recorded: bool,
    notes: list[str],
    departures: list[Departure] | None = None,
) -> SuiteRun:
    """`recorded` says whether the ledger's rows, not the ceilings, were the limits."""
    section = gate.section if recorded else None
    shapes = len({layout.shape for layout in tally.layouts})
    return SuiteRun(
        suite=gate.suite.name,
        owner=gate.owner,
        revision=gate.ledger.head.number if section else None,
        search=Search(seed=seed, cases=tally.cases, shapes=shapes, corpus=digest(tally.corpus)),
        seconds=round(seconds, 1),
        environment=facts,
        environment_changes=environment.differences(section.environment, facts) if section else [],
        results=results,
        failures=failures,
        notes=notes,
        departures=departures or [],
        changed_departures=(
            policy.changed_departures(section.departures, departures)
            if section and departures is not None
            else []
        ),
    )
