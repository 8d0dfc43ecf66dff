"""Turn a tally into rows with verdicts, and into a run."""

import math
from collections import Counter
from collections.abc import Mapping

from fidelity.backends.load import OURS
from fidelity.errors import CannotJudge
from fidelity.ledger import policy
from fidelity.ledger.run import Result, SuiteRun
from fidelity.ledger.schema import BUILT_IN, Example, Row, Search, Worst
from fidelity.search.about import about
from fidelity.search.scores import Finding
from fidelity.search.tally import FEWEST, RowTally, Tally, digest
from fidelity.search.workers import Workers
from fidelity.suite import Key, Suite
from fidelity.text import rounded_up


def worst(suite: Suite, finding: Finding) -> Worst:
    return Worst(
        score=policy.rounded(finding.score),
        absolute=policy.rounded(finding.absolute),
        case=suite.inputs.describe(finding.case),
        index=list(finding.element),
        values=finding.values,
        path=finding.path,
        departures=list(finding.departures),
        expected=dict(finding.expected),
        raw=policy.rounded(finding.raw) if finding.departures else None,
    )


def _typical(suite: Suite, key: Key, tally: RowTally) -> float | None:
    """None where another machine's roundings could move it as far as drift does."""
    oracle = suite.oracles[key.mode]
    peers = oracle.scale == "measured" and key.reference != oracle.name
    if peers or (suite.inputs.covered and tally.rounded < FEWEST):
        return None
    return tally.typical and policy.rounded(tally.typical)


def row(suite: Suite, key: Key, tally: RowTally) -> Row:
    found, limit = tally.worst and worst(suite, tally.worst), suite.limit(key)
    if tally.worst and found and tally.failure and found.score <= limit:
        found = found.model_copy(update={"score": tally.worst.score})  # rounding would hide it
    shown = tally.finest * (limit + (found.score if found else 0))
    return Row(
        **key.fields(),
        scale=suite.oracles[key.mode].scale,
        ceiling=suite.ceiling(key),
        basis=suite.oracles[key.mode].basis,
        raw=policy.rounded(tally.raw) if tally.departures - tally.not_run else None,
        not_run=dict(sorted(tally.not_run.items())),
        absolute=policy.rounded(tally.absolute),
        tolerance=limit,
        worst=found,
        typical=_typical(suite, key, tally),
        bits=digest(tally.digests),
        cases=tally.cases,
        sharpness=rounded_up(shown) if shown < math.inf else None,
        departures=dict(sorted(tally.departures.items())),
        unjudged=dict(sorted(tally.unjudged.items())),
        histogram={str(octave): cases for octave, cases in sorted(tally.histogram.items())},
        profiles={
            trait: {str(octave): policy.rounded(score) for octave, score in sorted(line.items())}
            for trait, line in sorted(tally.profiles.items())
            if line
        },
    )


def verdicts(suite: Suite, tally: Tally, recorded: Mapping[Key, Row] | None) -> list[Result]:
    """For every row that the run has, or that was `recorded`."""
    results = []
    ran = {
        key: tally.rows[key] for key in suite.rows() if key in tally.rows and tally.rows[key].cases
    }
    for key, each in ran.items():
        measured, old = row(suite, key, each), (recorded or {}).get(key)
        verdict = policy.verdict(measured, old)
        if recorded is not None and old is None and verdict != "broken":
            verdict = "unrecorded"
        results.append(
            Result(**dict(measured), verdict=verdict, recorded_typical=old.typical if old else None)
        )
    nothing: dict[str, object] = {
        "worst": None,
        "typical": None,
        "bits": "",
        "cases": 0,
        "departures": {},
    }
    for key, old in (recorded or {}).items():
        if key not in ran:
            kept = key.fields() | {"ceiling": old.ceiling, "tolerance": old.tolerance}
            results.append(Result.model_validate(kept | nothing | {"verdict": "missing"}))
    return results


def require_judged(suite: Suite, tally: Tally) -> None:
    """No subject or quantity may pass unless some element of it was judged."""
    if tally.failures:
        return
    judged: Counter[Key] = Counter()
    for key, each in tally.rows.items():
        plain = key._replace(target=key.target._replace(lifted=False))
        judged[plain] += each.elements - each.unjudged.total()
    for key, each in tally.rows.items():
        if each.cases and not judged[key._replace(target=key.target._replace(lifted=False))]:
            raise CannotJudge(
                f"no element of the {key.quantity} could be judged ({', '.join(each.unjudged)}); "
                "choose other inputs, or leave that quantity out"
            )
    name = suite.subjects[0].name
    if not any(count for key, count in judged.items() if key.subject == name):
        departures = {why for each in tally.rows.values() for why in each.departures}
        causes = [*tally.notes.values(), *(f"it cannot express {d}" for d in sorted(departures))]
        raise CannotJudge(f"{name} was not judged on any case: {'; '.join(causes) or 'no output'}")


def notes(suite: Suite, facts: Mapping[str, str]) -> list[str]:
    """What to say of any run of `suite` in this environment."""
    lent = dict.fromkeys(name for subject in suite.subjects for name in subject.lent)
    return [*suite.notes] + [
        f"the {name} that ran is {facts[name]}" + "'s own" * (facts[name] == OURS)
        for name in lent
        if name in facts and (facts[name] != OURS or "other interpreter" in facts)
    ]


def findings(tally: Tally) -> list[str]:
    """How the sides ran, and the reference's own worst losses of accuracy."""
    losses = sorted({each.loss for each in tally.rows.values() if each.loss}, reverse=True)
    return [*sorted(tally.notes.values()), *(text for _, text in losses[:2])]


def suite_run(
    suite: Suite,
    tally: Tally,
    facts: dict[str, str],
    recorded: Mapping[Key, Row] | None = None,
    seed: int = 0,
) -> SuiteRun:
    """All of a run that follows from its tally. The commands add the rest."""
    require_judged(suite, tally)
    return SuiteRun(
        suite=suite.name,
        owner=BUILT_IN,
        **suite.place._asdict(),
        revision=None,
        search=Search(
            seed=seed, cases=tally.cases, shapes=len(tally.shapes), corpus=digest(tally.corpus)
        ),
        seconds=0,
        environment=facts,
        environment_changes=[],
        results=verdicts(suite, tally, recorded),
        failures=[],
        notes=[*notes(suite, facts), *findings(tally)],
        about=about(suite, facts),
    )


def examples(suite: Suite, workers: Workers, names: set[str]) -> list[Example]:
    """Each departure's minimal case, run on the subjects that have these `names`."""
    subjects = [subject for subject in suite.subjects if subject.name in names]
    departures = [each for each in suite.departures if each.example and subjects]
    calls = [(each.example, subject) for each in departures for subject in subjects]
    values = iter(list(workers.map(lambda example, subject: example(subject), calls)))
    return [
        Example(
            **{field: getattr(each, field) for field in ("name", "kind", "kinds", "case", "right")},
            values={subject.name: next(values) for subject in subjects},
        )
        for each in departures
    ]
