"""The sentences that every format shares. They are plain text, to be escaped by the format."""

from collections import Counter

from fidelity.engine.suite import ORACLE
from fidelity.ledger.policy import FAILING
from fidelity.ledger.power import Power
from fidelity.ledger.run import Failure, Result, Run, SuiteRun
from fidelity.text import count, figure


def headline(run: Run) -> str:
    """The verdict in one sentence."""
    if run.error:
        return f"could not judge: {run.error}"
    results = [result for suite in run.suites for result in suite.results]
    if run.passed:
        return f"holds: all {count(len(results), 'row')} are within their limits"
    verdicts = Counter(result.verdict for result in results if result.verdict in FAILING)
    parts = [f"{number} {verdict}" for verdict, number in verdicts.most_common()]
    if changed := sum(len(suite.changed_departures) for suite in run.suites):
        parts.append(f"{'' if parts else 'none broken, but '}{count(changed, 'departure')} changed")
    failed = ", ".join(parts)
    blamed = dict.fromkeys(failure.blamed for suite in run.suites for failure in suite.failures)
    at_fault = f"; at fault: {', '.join(blamed)}" if blamed else ""
    return f"fails: of {count(len(results), 'row')}, {failed}{at_fault}"


def scope(run: SuiteRun) -> str:
    """What was judged, and by what."""
    limits = f"against revision {run.revision}" if run.revision else "against the ceilings"
    effort = f"{count(run.search.cases, 'case')} on {count(run.search.shapes, 'shape')}"
    return f"{run.suite}: {effort} in {run.seconds:.0f} s, {limits}"


def failure_lines(failure: Failure) -> list[str]:
    """Who is wrong, on what, by how much, and how to see it again."""
    found = failure.found
    lines = [_blame(failure), f"{'smallest ' if failure.file else ''}case: {found.case}"]
    if not failure.fault:
        values = "   ".join(f"{name} {value}" for name, value in told_apart(found.values).items())
        lines.append(f"at {found.index}: {values}")
    if failure.also:
        lines.append(f"also broken: {count(len(failure.also), 'more row')} of this mode")
    lines += [failure.hint] if failure.hint else []
    return lines + ([f"replay: {failure.replay}"] if failure.replay else [])


def _blame(failure: Failure) -> str:
    culprit = failure.blamed
    off = f"{figure(failure.found.score)} roundings (tolerance {figure(failure.tolerance)})"
    others = {name: score for name, score in failure.scores.items() if name != culprit}
    if failure.fault:
        return f"{culprit} gave no answer: {failure.fault}"
    if failure.reference != ORACLE:
        return f"the two are {off} apart; {culprit} is the further from the oracle"
    if failure.found.score == float("inf"):
        sentence = f"{culprit} gives NaN or infinity, or is off by more than a score can hold"
    else:
        sentence = f"{culprit} is off by {off}"
    for name, score in others.items():
        if name in failure.wrong:
            sentence += f"; {name} is off too, by {figure(score)}"
        else:
            sentence += f"; {name} is within {figure(score)}, so {culprit} is the one that moved"
    return sentence


def told_apart(values: dict[str, float]) -> dict[str, str]:
    """`values` with enough digits to show the largest difference between them."""
    for digits in range(4, 17):
        if len({f"{value:.{digits - 1}g}" for value in values.values()}) > 1:
            break
    return {name: f"{value:.{digits + 1}g}" for name, value in values.items()}


def result_line(result: Result) -> str:
    """Why a row has its verdict."""
    score = figure(result.score)
    was, now = result.recorded_typical, result.typical
    change = f"typical error {figure(was)} -> {figure(now)}"
    change += f" ({figure(now / was)} times)" if was and now else ""
    return {
        "broken": f"worst score {score}, tolerance {figure(result.tolerance)}",
        "drifted": change,
        "improved": change,
        "missing": "the ledger has this row and the run does not",
        "unrecorded": "the run has this row and the ledger does not; run `fidelity record`",
        "within": f"worst score {score}, tolerance {figure(result.tolerance)}",
        "identical": "the same bits as recorded",
    }[result.verdict]


def observations(run: SuiteRun) -> list[str]:
    """What else a reader should know: departures, changed bits, and the likely cause."""
    lines = list(run.notes)
    if run.environment.get("sparx", "sparx-fidelity") != "sparx-fidelity":
        lines.append(f"the sparx that ran is {run.environment['sparx']}")
    elif "other interpreter" in run.environment and "sparx" in run.environment:
        lines.append("the sparx that ran is sparx-fidelity's own")
    if run.departures and run.revision and not run.changed_departures:
        lines.append(f"{count(len(run.departures), 'known departure')} ran as recorded")
    landed: Counter[str] = Counter()
    for (*_, name), cases in {
        (result.mode, result.dtype, name): cases
        for result in sorted(run.results, key=lambda result: sum(result.departures.values()))
        for name, cases in result.departures.items()
    }.items():
        landed[name] += cases
    if landed:
        listed = ", ".join(f"{name} ({cases:,})" for name, cases in landed.most_common())
        lines.append(f"departures, each judged by that side's own rule: {listed}")
    if run.revision is None or run.search.cases == 0 or not any(r.typical for r in run.results):
        return lines
    verdicts = Counter(result.verdict for result in run.results)
    if verdicts["within"]:
        lines.append(f"bits changed, at the same accuracy, in {count(verdicts['within'], 'row')}")
    if verdicts["improved"]:
        lines.append("accuracy improved; `fidelity record` tightens the limits")
    if run.verdict != "identical":
        lines.append(likely_cause(run))
    return lines


def likely_cause(run: SuiteRun) -> str:
    if run.environment_changes:
        return (
            f"the environment differs from the recorded one: {'; '.join(run.environment_changes)}"
        )
    return "the environment is the recorded one, so look for a change in the code"


def power_headline(power: Power) -> str:
    def share(role: str) -> str:
        trials = [trial for trial in power.trials if trial.role == role]
        return f"{sum(trial.as_expected for trial in trials)} of {len(trials)}"

    floors = [trial.floor or float("inf") for trial in power.trials if trial.role == "dial"]
    return (
        f"{'holds' if power.passed else 'fails'}: caught {share('defect')} defects, passed "
        f"{share('rewrite')} correct rewrites"
        + (f", highest detection floor {figure(max(floors))}" if floors else "")
    )


def power_tables(power: Power) -> list[tuple[tuple[str, ...], list[tuple[str, ...]]]]:
    """The header and rows for the defects, the rewrites and the detection floors."""
    headers = {
        "defect": ("kind", "defect", "caught by", "score", "on"),
        "rewrite": ("framework", "correct rewrite", "verdict", "highest score"),
        "dial": ("error", "smallest caught", "caught by"),
    }
    rows: dict[str, list[tuple[str, ...]]] = {role: [] for role in headers}
    for t in power.trials:
        verdict = f"REJECTED by {t.caught_by}" if t.caught_by else "passed"
        rows[t.role].append(
            {
                "defect": (t.kind, t.name, t.caught_by or "MISSED", figure(t.score), t.case or ""),
                "rewrite": (t.kind, t.name, verdict, figure(t.score)),
                "dial": (t.name, figure(t.floor), t.caught_by or "MISSED"),
            }[t.role]
        )
    return [(headers[role], rows[role]) for role in headers if rows[role]]
