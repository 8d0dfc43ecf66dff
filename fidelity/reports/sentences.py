"""The sentences that every format shares. They are plain text, to be escaped by the format."""

from collections import Counter
from collections.abc import Sequence

from fidelity.cases.inputs import GIVEN
from fidelity.ledger.policy import FAILING
from fidelity.ledger.run import Failure, Location, Result, Run, SuiteRun
from fidelity.ledger.schema import BUILT_IN, Row, Worst
from fidelity.suite import ORACLE, STANDS_IN
from fidelity.text import count, figure, listed, told_apart


def headline(run: Run) -> str:
    """The verdict in one sentence."""
    if run.error:
        return f"could not judge: {run.error}"
    skipped = [f"skipped {', '.join(skip.name for skip in run.skips)}"] * bool(run.skips)
    places = dict.fromkeys(str(suite.place) for suite in run.suites)
    failures = [failure for suite in run.suites for failure in suite.failures]
    blamed = dict.fromkeys(failure.blamed for failure in failures if failure.blamed)
    blamed |= dict.fromkeys(row.subject for suite in run.suites for row in drifted(suite))
    at_fault = [f"at fault: {', '.join(blamed)}"] * bool(blamed)
    # A search always lands on some departures. On a user's own case, one is the main news.
    own = [result for suite in run.suites for result in suite.results if run.command == "compare"]
    if excused := dict.fromkeys(name for result in own for name in result.departures):
        skipped.append(f"the sides are known to differ here: {', '.join(excused)}")
    return "; ".join([f"{_verdict(run)}, {' and '.join(places)}", *skipped, *basis(run), *at_fault])


def basis(run: Run) -> list[str]:
    """What a verdict rests on, where that is not the project's own ledger."""
    if run.command == "record":
        return []
    bare = [s.suite if s.owner == BUILT_IN else s.owner for s in run.suites if not s.revision]
    clauses = [f"no ledger rows were used for {', '.join(bare)}, only the ceilings"] * bool(bare)
    borrowed = any(suite.borrowed for suite in run.suites)
    return clauses + ["this project has no ledger, so the package's copy was used"] * borrowed


def skips(run: Run) -> list[str]:
    return [f"not run: {skip.name} ({skip.reason})" for skip in run.skips]


def _verdict(run: Run) -> str:
    results = [result for suite in run.suites for result in suite.results]
    if run.passed:
        return f"holds: all {count(len(results), 'row')} are within their limits"
    verdicts = Counter(result.verdict for result in results if result.verdict in FAILING)
    parts = [f"{number} {verdict}" for verdict, number in verdicts.most_common()]
    if changed := sum(len(suite.changed_departures) for suite in run.suites):
        parts.append(f"{'' if parts else 'none broken, but '}{count(changed, 'departure')} changed")
    return f"fails: of {count(len(results), 'row')}, {', '.join(parts)}"


def scope(run: SuiteRun) -> str:
    """What was judged, and by what."""
    limits = f"against revision {run.revision}" if run.revision else "against the ceilings"
    effort = f"{count(run.search.cases, 'case')} on {count(run.search.shapes, 'shape')}"
    return f"{run.suite}: {effort} in {run.seconds:.0f} s, {limits}"


def suite_line(run: SuiteRun) -> str:
    verdicts = Counter(result.verdict for result in run.results).most_common()
    rows = ", ".join(f"{number} {verdict}" for verdict, number in verdicts)
    excused = {name for result in run.results for name in result.departures}
    return f"{scope(run)}; rows: {rows}" + f"; {count(len(excused), 'departure')} excused" * bool(
        excused
    )


def news(run: SuiteRun) -> list[str]:
    """Of the observations on a suite whose rows hold, those that its reader does not know yet."""
    fresh = [note for note in run.notes if not note.endswith(STANDS_IN)]
    if run.revision and run.verdict == "identical":
        return fresh
    if run.revision and any(result.typical for result in run.results):
        return [*fresh, *_movements(run)]
    return [*run.notes, *_unjudged(run.results)]


def failure_lines(failure: Failure, replay: bool = True) -> list[str]:
    """Who is wrong, on what, by how much, and how to see it again."""
    found = failure.found
    lines = [*(failure.cause or [_blame(failure)])]
    lines += location_lines(failure.location) if failure.location else []
    if failure.cause and failure.worst and failure.worst.case != found.case:
        lines.append(f"that is on the worst case: {failure.worst.case}")
    if found.case != GIVEN:
        lines.append(f"{'smallest ' if failure.file else ''}case: {found.case}")
    if not failure.fault:
        values = "   ".join(f"{name} {value}" for name, value in values_of(found).items())
        lines.append(f"at {found.index}: {values}")
    if failure.also:
        lines.append(f"also broken: {count(len(failure.also), 'more row')} of this mode")
    lines += [failure.hint] if failure.hint else []
    return lines + ([f"replay: {failure.replay}"] if failure.replay and replay else [])


def values_of(worst: Worst) -> dict[str, str]:
    """Each side's value at the worst element, and what a departure holds a side to."""
    own = {f"{name}'s own rule": value for name, value in worst.expected.items()}
    return told_apart(worst.values | own)


def location_lines(place: Location) -> list[str]:
    """The reference's module and the port's line, and how much they differ there."""
    between = f"between {' and '.join(place.between)}"
    if place.cut:
        where = f"the gradient is cut at what {place.module} gives"
    elif place.module:
        where = f"they part at {place.module}" + f", {between}" * bool(place.between)
    else:
        where = f"they part somewhere {between}, or in either"
    where += ", in the backward pass only" * place.backward
    if place.line:
        where += f"; see {place.line}" + f" (the last agreement is before {place.since})" * (
            place.since not in ("", place.line)
        )
    sizes = [f"{figure(place.at_end)} in the {'gradients' if place.backward else 'output'}"]
    if place.there == float("inf"):
        sizes.insert(0, "in size there")
    elif place.there is not None:
        sizes.insert(0, f"{figure(place.there)} there")
    uses = [f"it uses {', '.join(place.uses)} there, which the reference does not"] * bool(
        place.uses
    )
    return [where, *uses, f"their relative difference is {' and '.join(sizes)}"]


def depth_table(place: Location) -> list[tuple[int, str, str]]:
    return [(n, module, figure(apart)) for n, (module, apart) in enumerate(place.depth, 1)]


def _blame(failure: Failure) -> str:
    culprit, score = failure.blamed, (failure.worst or failure.found).score
    off = f"{figure(score)} roundings (tolerance {figure(failure.tolerance)})"
    others = {name: score for name, score in failure.scores.items() if name != culprit}
    if failure.fault:
        return f"{culprit} gave no answer: {failure.fault}"
    if failure.reference != ORACLE:
        return f"the two are {off} apart; {culprit} is the further from the oracle"
    if score == float("inf"):
        sentence = f"{culprit} gives NaN or infinity, or is off by more than a score can hold"
    else:
        sentence = f"{culprit} is off by {off}"
    for name, theirs in others.items():
        if name in failure.wrong:
            sentence += f"; {name} is off too, by {figure(theirs)}"
        else:
            sentence += f"; {name} is within {figure(theirs)}, so {culprit} is the one that moved"
    return sentence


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


def drifted(run: SuiteRun) -> list[Result]:
    """The worst first."""
    rows = [result for result in run.results if result.verdict == "drifted"]
    return sorted(rows, key=lambda row: -(row.typical or 0) / (row.recorded_typical or 1))


def moved(before: Row | None, after: Row | None) -> list[tuple[str, str]]:
    """Each figure of a row, with its earlier value if that was another."""
    fields = {"worst score": "score", "tolerance": "tolerance", "typical error": "typical"}
    rows = [row for row in (before, after) if row]
    return [
        (label, " → ".join(dict.fromkeys(figure(getattr(row, field), 3) for row in rows)))
        for label, field in fields.items()
    ]


def observations(run: SuiteRun) -> list[str]:
    """What else a reader should know: departures, changed bits, and the likely cause."""
    lines = list(run.notes)
    if run.departures and run.revision and not run.changed_departures:
        lines.append(f"{count(len(run.departures), 'known departure')} ran as recorded")
    landed: Counter[str] = Counter()
    for (*_, name), cases in {
        (*result.key[:2], name): cases
        for result in sorted(run.results, key=lambda result: sum(result.departures.values()))
        for name, cases in result.departures.items()
    }.items():
        landed[name] += cases
    if landed:
        names = ", ".join(f"{name} ({cases:,})" for name, cases in landed.most_common())
        raw = max((max(r.raw, r.score or 0) for r in run.results if r.raw is not None), default=0)
        lines.append(
            f"departures, each judged by that side's own rule: {names}"
            + f"; with none excused, the worst score is {figure(raw)}" * bool(raw)
        )
    lines += reach(run.results) if run.verdict != "broken" else []
    if run.revision is None or run.search.cases == 0 or not any(r.typical for r in run.results):
        return lines
    return lines + _movements(run)


def _movements(run: SuiteRun) -> list[str]:
    lines, verdicts = [], Counter(result.verdict for result in run.results)
    if verdicts["within"]:
        lines.append(f"bits changed, at the same accuracy, in {count(verdicts['within'], 'row')}")
    if verdicts["improved"]:
        lines.append("accuracy improved; `fidelity record` tightens the limits")
    if run.verdict != "identical":
        lines.append(likely_cause(run))
    return lines


def sharpness(results: Sequence[Row]) -> dict[str, float]:
    """For each quantity, the smallest relative error that would have shown in every mode."""
    best: dict[tuple[object, ...], float] = {}
    for row in results:
        if row.sharpness:
            place = (row.quantity, row.mode, row.subject, row.key.target._replace(lifted=False))
            best[place] = min(row.sharpness, best.get(place, row.sharpness))
    found = dict.fromkeys((place[0] for place in best), 0.0)
    for (quantity, *_), size in best.items():
        found[quantity] = max(size, found[quantity])
    return {str(quantity): size for quantity, size in found.items()}


def reach(results: Sequence[Row]) -> list[str]:
    """How sharp a pass was, and what it left out."""
    lines = []
    every = sharpness(results)
    if zero := [name for name, size in every.items() if size >= 1]:
        lines.append(f"0 to rounding, and held to that: the {listed(zero)}")
        results = [
            row if row.quantity not in zero else row.model_copy(update={"sharpness": None})
            for row in results
        ]
    if sizes := sharpness(results):
        bluntest = max(sizes, key=sizes.__getitem__)
        lines.append(
            f"a relative error of {figure(sizes[bluntest])} would have shown in each quantity"
            + f"; the least sharp is the {bluntest}" * (sizes[bluntest] > 2 * min(sizes.values()))
        )
        as_run = sharpness([row for row in results if not row.lifted])
        if (loss := max(as_run.values(), default=0)) > 2 * sizes[bluntest]:
            lines[-1] += f"; a mere loss of accuracy would have shown from {figure(loss)}"
    return lines + _unjudged(results)


def _unjudged(results: Sequence[Row]) -> list[str]:
    lines = []
    unjudged: dict[str, Counter[str]] = {}
    for row in results:
        unjudged.setdefault(str(row.key.target), Counter()).update(row.unjudged)
    for target, reasons in unjudged.items():
        if reasons:
            counts = ", ".join(f"{count(n, 'element')} ({why})" for why, n in reasons.most_common())
            lines.append(f"not judged in {target}: {counts}")
    return lines


def likely_cause(run: SuiteRun) -> str:
    if run.environment_changes:
        return (
            f"the environment differs from the recorded one: {'; '.join(run.environment_changes)}"
        )
    return "the environment is the recorded one, so look for a change in the code"
