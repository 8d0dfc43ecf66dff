"""The commands. Each passes its options to the function of its name, imported only then."""

import gc
import sys
import traceback
from pathlib import Path
from typing import Annotated, Any

import typer

import fidelity
from fidelity.cli import options as o
from fidelity.errors import CannotJudge
from fidelity.suites import other_files
from fidelity.text import printable

app = typer.Typer(
    help="Prove that two implementations of a numerical layer agree, and keep agreeing.",
    epilog="Exit status: 0 holds, 1 a numerical failure or a refuted claim, 2 could not judge.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
FAILURES = Path("failures")


def _run(name: str, options: dict[str, Any]) -> None:
    from fidelity.cli.output import run_command

    run_command(name, dict(options))


@app.command()
def check(
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    device: o.Device = "cpu",
    precision: o.Precision = "highest",
    skip: o.Skip = None,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    failures: o.Failures = FAILURES,
    json: o.Json = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    tables: o.Tables = False,
) -> None:
    """Judge stored and fresh cases against the ledger."""
    _run("check", locals())


@app.command()
def record(
    reason: o.Reason = None,
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    device: o.Device = "cpu",
    precision: o.Precision = "highest",
    skip: o.Skip = None,
    seed: o.Seed = 1,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    scheduler: o.Scheduler = None,
    failures: o.Failures = FAILURES,
    json: o.Json = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    tables: o.Tables = False,
) -> None:
    """Search deeply and append a revision to the ledger."""
    _run("record", locals())


@app.command()
@o.adding(other_files.reader)
def compare(
    file: Annotated[Path, typer.Argument(help="A case file (.npz), or a checkpoint (.pt).")],
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    device: o.Device = "cpu",
    precision: o.Precision = "highest",
    dtype: o.Dtype = None,
    jobs: o.Jobs = None,
    json: o.Json = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
    **further: Any,
) -> None:
    """Run one case file or checkpoint through every side."""
    _run("compare", {k: v for k, v in locals().items() if k != "further"} | further)


@app.command()
def audit(
    claim: Annotated[
        Path | None, typer.Argument(help="A TOML file, or a name in the ledger's claims/.")
    ] = None,
    suite: o.Suite = None,
    subject: o.Subject = None,
    reference: o.Reference = None,
    python: o.Python = None,
    device: o.Device = "cpu",
    precision: o.Precision = "highest",
    ledger: o.Ledger = None,
    absolute: o.Absolute = None,
    relative: o.Relative = None,
    domain: o.Domain = None,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    failures: o.Failures = FAILURES,
    json: o.Json = None,
    markdown: o.Markdown = None,
    junit: o.Junit = None,
) -> None:
    """Try to refute a claim, by default the published one."""
    _run("audit", locals() | {"domain": dict(map(_setting, domain or []))})


def _setting(text: str) -> tuple[str, str | list[str]]:
    key, _, value = text.partition("=")
    return key.strip().lower(), value.split(",") if "," in value else value


@app.command()
def diff(
    a: Annotated[str | None, typer.Argument(help="A revision's number, or a saved run.")] = None,
    b: Annotated[str | None, typer.Argument(help="By default the newest revision.")] = None,
    ledger: o.Ledger = None,
    json: o.Json = None,
) -> None:
    """Show what moved between two revisions or saved runs."""
    _run("diff", locals())


@app.command()
def rename(
    old: Annotated[str, typer.Argument(help="A subject or a suite that has rows.")],
    new: Annotated[str, typer.Argument(help="What it is called now.")],
    ledger: o.Ledger = None,
) -> None:
    """Carry a subject's or a suite's rows to its new name."""
    print(printable(f"wrote {fidelity.rename(old, new, ledger=ledger)}"))


@app.command()
def report(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write the site in.")],
    runs: Annotated[list[Path] | None, typer.Argument(help="Files that --json wrote.")] = None,
    ledger: o.Ledger = None,
) -> None:
    """Write the ledger, and any saved runs, as a static site."""
    print(printable(f"wrote {fidelity.report(out, runs or [], ledger=ledger)}"))


@app.command()
def selftest(
    suite: o.Suite = None,
    quick: Annotated[bool, typer.Option("--quick", help="Try one defect of each kind.")] = False,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    json: o.Json = None,
) -> None:
    """Plant defects, and show which of them the gate catches."""
    _run("selftest", locals())


@app.command()
def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("fidelity_suite.py"),
) -> None:
    """Write a working suite to adapt to your own operation."""
    for line in fidelity.init(file):
        print(printable(line))


def main() -> None:
    gc.set_threshold(100_000)  # importing makes many objects, and few are garbage
    try:
        app()
    except CannotJudge as error:
        print(f"fidelity: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # Python would exit with 1, which means a numerical failure
        traceback.print_exc()
        sys.exit(2)
