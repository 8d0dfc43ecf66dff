"""Runs and diffs on a terminal. Colour is added only there, and never carries meaning alone."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from fidelity.ledger.changes import Diff
from fidelity.ledger.claims import Audit
from fidelity.ledger.policy import FAILING
from fidelity.ledger.run import Result, Run, SuiteRun, worst_verdict
from fidelity.ledger.selftest import SelfTest
from fidelity.reports import audits, selftests, sentences
from fidelity.text import count, figure, printable

MOST_LISTED = 8


def say(line: str = "", style: str = "") -> None:
    """Print one line as it is: no markup, no control characters, and no break inside a command."""
    Console(soft_wrap=True).print(Text(printable(line), style))


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], numbers: Iterable[int] = ()
) -> None:
    """Print aligned columns. Those in `numbers` are aligned right."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    right = set(numbers)
    for n, title in enumerate(header):
        words = "\n".join(map(printable, title.split("\n")))
        grid.add_column(Text(words), justify="right" if n in right else "left")
    for row in rows:
        failing = any(cell in FAILING for cell in row)
        grid.add_row(*(Text(printable(cell)) for cell in row), style="red" if failing else "")
    console = Console(width=10_000)  # a narrow terminal folds lines; it must not drop figures
    for line in console.render_lines(grid, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    hidden = not (console.is_interactive and console.file.isatty())
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("starting")
        yield lambda activity, done, total: bar.update(
            task, description=printable(activity), completed=min(done, total - 1e-3), total=total
        )


def show(result: Run | Diff | SelfTest | Audit, tables: bool = False) -> None:
    """Print what a command returned. A run's tables are left out unless asked for."""
    if isinstance(result, Run):
        _show_run(result, tables)
    elif isinstance(result, Diff):
        _show_diff(result)
    elif isinstance(result, SelfTest):
        _show_selftest(result)
    else:
        _show_audit(result)


def _show_run(run: Run, tables: bool) -> None:
    said: set[str] = set()
    for suite in run.suites:
        whole = tables or run.command == "compare"
        say(sentences.suite_line(suite), "bold red" if suite.verdict in FAILING else "bold")
        moved = {r.key[:4] for r in suite.results if r.verdict not in ("identical", "within")}
        rows = [result for result in suite.results if whole or result.key[:4] in moved]
        (_show_case if run.command == "compare" else _show_search)(rows)
        for line in sentences.observations(suite) if rows else sentences.news(suite):
            if rows or line not in said:
                say(f"  {line}")
            said.add(line)
        _show_failures(suite)
        if rows:
            say()
    for note in [*sentences.skips(run), *run.notes]:
        say(note)
    say(sentences.headline(run), "bold green" if run.passed else "bold red")


def _show_search(results: list[Result]) -> None:
    """One line for each comparison, with a column for each quantity."""
    groups: dict[tuple[object, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(result.key[:4], []).append(result)
    for quantities, alike in itertools.groupby(
        groups.values(), lambda group: [result.quantity for result in group]
    ):
        if len(quantities) > MOST_LISTED:  # too many for one line, so show the nearest to failing
            rest = [result for group in alike for result in group]
            rest.sort(key=lambda result: -(result.score or 0) / result.tolerance)
            _show_case(rest[:MOST_LISTED])
            say(f"and {count(len(rest) - MOST_LISTED, 'row')} with lower scores")
            continue
        titles = ["\n".join(quantity.rsplit(" ", 1)) for quantity in quantities]
        rows = [
            (
                group[0].mode,
                str(group[0].key.target),
                f"{group[0].subject} vs {group[0].reference}",
                *(f"{figure(r.score)}/{figure(r.tolerance)}" for r in group),
                worst_verdict(group),
            )
            for group in alike
        ]
        header = ("mode", "target", "worst/tolerance", *titles, "verdict")
        table(header, rows, range(3, 3 + len(titles)))


def _show_case(results: list[Result]) -> None:
    header = (
        "mode",
        "target",
        "compared",
        "quantity",
        "score",
        "limit",
        "absolute",
        "nothing\nexcused",
        "verdict",
    )
    rows = [
        (
            result.mode,
            str(result.key.target),
            f"{result.subject} vs {result.reference}",
            result.quantity,
            figure(result.score),
            figure(result.tolerance),
            figure(result.worst.absolute if result.worst else None),
            figure(result.raw),
            result.verdict,
        )
        for result in results
    ]
    table(header, rows, (4, 5, 6, 7))


def _show_failures(run: SuiteRun) -> None:
    for failure in run.failures:
        say()
        say(f"broken  {failure.row}", "bold red")
        for line in sentences.failure_lines(failure):
            say(f"  {line}")
    for line in run.changed_departures:
        say(line, "bold red")
    others = [r for r in run.results if r.verdict in FAILING and r.verdict != "broken"]
    others.sort(key=lambda r: (r.typical or 0) / (r.recorded_typical or 1), reverse=True)
    if others:
        say()
    for result in others[:MOST_LISTED]:
        say(f"{result.verdict}  {result.key.label(run.suite)}", "bold red")
        say(f"  {sentences.result_line(result)}")
    if len(others) > MOST_LISTED:
        say(f"and {count(len(others) - MOST_LISTED, 'more row')}; --json lists every row")


def _show_diff(diff: Diff) -> None:
    moved = f"{count(len(diff.changes), 'row')} moved, {diff.unchanged} did not"
    say(f"{diff.before} -> {diff.after}: {moved}", "bold")
    if diff.reason:
        say(f"reason: {diff.reason}")
    for line in diff.environment_changes:
        say(f"environment: {line}")
    fields = ("worst", "tolerance", "typical", "typical_limit")
    rows = []
    for change in diff.changes:
        sides = [
            [figure(getattr(s, f, None), 3) for s in (change.before, change.after)] for f in fields
        ]
        rows.append(
            (change.row, *(" -> ".join(dict.fromkeys(pair)) for pair in sides), change.what)
        )
    if rows:
        table(("row", *(field.replace("_", " ") for field in fields), "change"), rows, (1, 2, 3, 4))


def _show_selftest(test: SelfTest) -> None:
    for header, rows in selftests.tables(test):
        table(header, rows)
        say()
    say(selftests.headline(test), "bold green" if test.passed else "bold red")


def _show_audit(audit: Audit) -> None:
    for line in audits.preamble(audit):
        say(line)
    for title, header, rows in audits.tables(audit):
        say()
        say(title, "bold")
        table(header, rows)
    say()
    say(f"A true statement: {audit.sentence}")
    say(audits.headline(audit), "bold green" if audit.passed else "bold red")
