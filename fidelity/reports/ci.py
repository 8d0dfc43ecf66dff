"""A run for a CI system: a Markdown summary, and JUnit XML."""

from collections.abc import Callable
from xml.etree import ElementTree

from fidelity.ledger.claims import Audit
from fidelity.ledger.policy import FAILING, SEVERITY
from fidelity.ledger.run import Result, Run, SuiteRun
from fidelity.reports import audits, sentences
from fidelity.text import count, fenced, markdown, markdown_table, printable

MOST_ROWS = 40


def summary(run: Run | Audit) -> str:
    """The verdict, then only the rows that moved, the likely cause and how to replay."""
    if isinstance(run, Audit):
        lines = [f"## fidelity audit: {markdown(audits.headline(run))}", "", markdown(run.sentence)]
        for title, header, rows in audits.tables(run):
            titles = [name.replace("\n", " ") for name in header]
            lines += ["", f"### {markdown(title)}", "", *markdown_table(titles, rows)]
    else:
        lines = [f"## fidelity {run.command} {markdown(sentences.headline(run))}"]
        lines += [line for suite in run.suites for line in _suite(suite)]
        notes = [*sentences.skips(run), *run.notes]
        lines += [line for note in notes for line in ("", markdown(note))]
    return "\n".join(lines) + "\n"


def _suite(run: SuiteRun) -> list[str]:
    lines = ["", f"**{run.verdict}**: {markdown(sentences.scope(run))}"]
    moved = [result for result in run.results if result.verdict not in ("identical", "within")]
    moved.sort(
        key=lambda r: (SEVERITY.index(r.verdict), (r.score or 0) / r.tolerance), reverse=True
    )
    if moved:
        rows = [(r.verdict, r.key.label(run.suite), sentences.result_line(r)) for r in moved]
        lines += ["", *markdown_table(("verdict", "row", "change"), rows[:MOST_ROWS])]
        lines += ["", f"And {count(len(rows) - MOST_ROWS, 'more row')}."] * (len(rows) > MOST_ROWS)
    if run.verdict != "identical":
        notes = [*run.changed_departures, *sentences.observations(run)]
        lines += ["", *(f"- {markdown(note)}" for note in notes)]
    for failure in run.failures:
        lines += ["", f"### {markdown(failure.row)}", "", *fenced(sentences.failure_lines(failure))]
    return lines


def outcomes(
    run: SuiteRun, in_full: Callable[[str, str], bool] = lambda row, leader: True
) -> dict[str, str | None]:
    """Each row's name with its failure text, or None if it holds. Departures count as one more.

    `in_full` says whether a row is to spell out the failure that it shares with a leading row.
    """
    found = {
        result.key.label(run.suite): _text(run, result, in_full)
        if result.verdict in FAILING
        else None
        for result in run.results
    }
    if run.changed_departures:
        found[f"{run.suite} / departures"] = "\n".join(map(printable, run.changed_departures))
    return found


def _text(run: SuiteRun, result: Result, in_full: Callable[[str, str], bool]) -> str:
    label = result.key.label(run.suite)
    lines = [f"{result.verdict}  {label}", sentences.result_line(result)]
    for failure in run.failures:
        if label in (failure.row, *failure.also):
            if not in_full(label, failure.row):
                return printable(
                    f"{lines[0]}: {lines[1]}; one of the rows of the failure in {failure.row}"
                )
            lines += [f"as in {failure.row}"] * (label != failure.row)
            lines += sentences.failure_lines(failure)
    lines += [sentences.likely_cause(run)] * bool(run.revision)
    return "\n  ".join(map(printable, lines))


def junit(run: Run | Audit) -> str:
    """One test for each row or skip. A run that could not judge is one test in error."""
    root = ElementTree.Element("testsuites", name=f"fidelity {run.command}")

    def add(name: str, texts: dict[str, str | None], seconds: float, tag: str) -> None:
        bad = str(sum(text is not None for text in texts.values()))
        totals = {"tests": str(len(texts)), "failures": "0", "errors": "0", "skipped": "0"}
        totals[tag if tag == "skipped" else f"{tag}s"] = bad
        suite = ElementTree.SubElement(
            root, "testsuite", totals, name=printable(name), time=str(seconds)
        )
        for test, text in texts.items():
            case = ElementTree.SubElement(
                suite, "testcase", classname=printable(name), name=printable(test)
            )
            if text is not None:
                ElementTree.SubElement(case, tag, message=text.partition("\n")[0]).text = text

    for judged in [run] if isinstance(run, Audit) else run.suites[:1]:
        root.attrib |= {name: printable(value) for name, value in judged.place._asdict().items()}
    if basis := isinstance(run, Run) and sentences.basis(run):
        root.set("ledger", printable("; ".join(basis)))
    if isinstance(run, Audit):
        texts = {
            f"{f.mode} / {f.quantity}": printable(f.sentence) if f.refuted else None
            for f in run.findings
        }
        add(run.claim.suite, texts, 0, "failure")
    elif run.error:
        add("fidelity", {"could not judge": printable(run.error)}, 0, "error")
    else:
        for each in run.suites:
            add(each.suite, outcomes(each), each.seconds, "failure")
        for skip in run.skips:
            add(skip.name, {skip.name: printable(skip.reason)}, 0, "skipped")
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"
