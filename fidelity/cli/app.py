"""The commands. Each imports its work when it runs, so that `--help` is quick."""

import sys
import traceback
from pathlib import Path
from typing import Annotated

import typer

import fidelity
from fidelity.cli import options as o
from fidelity.errors import CannotJudge
from fidelity.text import printable

app = typer.Typer(
    help="Prove that two implementations of a numerical layer agree, and keep agreeing.",
    epilog="Exit status: 0 holds, 1 a numerical failure, 2 could not judge.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def check(
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    failures: o.Failures = Path("failures"),
    json: o.Json = None,
) -> None:
    """Judge stored and fresh cases against the ledger."""
    from fidelity.cli.delivery import deliver

    deliver(
        "check",
        lambda progress: fidelity.check(
            suite,
            subject=subject,
            ledger=ledger,
            scale=scale,
            python=python,
            seed=seed,
            cases=cases,
            jobs=jobs,
            failures=failures,
            progress=progress,
        ),
        json,
    )


@app.command()
def record(
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    reason: o.Reason = None,
    seed: o.Seed = 1,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    failures: o.Failures = Path("failures"),
    json: o.Json = None,
) -> None:
    """Search deeply and append a revision to the ledger."""
    from fidelity.cli.delivery import deliver

    deliver(
        "record",
        lambda progress: fidelity.record(
            suite,
            subject=subject,
            ledger=ledger,
            scale=scale,
            python=python,
            reason=reason,
            seed=seed,
            cases=cases,
            jobs=jobs,
            failures=failures,
            progress=progress,
        ),
        json,
    )


@app.command()
def compare(
    file: Annotated[Path, typer.Argument(help="A case file (.npz), or a checkpoint (.pt).")],
    suite: o.Suite = None,
    subject: o.Subject = None,
    ledger: o.Ledger = None,
    scale: o.Scale = None,
    python: o.Python = None,
    dtype: o.Dtype = None,
    inputs: o.Inputs = None,
    taps: o.Taps = 25,
    jobs: o.Jobs = None,
    json: o.Json = None,
) -> None:
    """Run one case file or checkpoint through every side."""
    from fidelity.cli.delivery import deliver

    deliver(
        "compare",
        lambda progress: fidelity.compare(
            file,
            suite=suite,
            subject=subject,
            ledger=ledger,
            scale=scale,
            python=python,
            dtype=dtype,
            inputs=inputs,
            taps=taps,
            jobs=jobs or 1,
            progress=progress,
        ),
        json,
    )


@app.command()
def audit(
    claim: Annotated[
        Path | None, typer.Argument(help="A TOML file, or a name in the ledger's claims/.")
    ] = None,
    suite: o.Suite = None,
    subject: o.Subject = None,
    reference: o.Reference = None,
    python: o.Python = None,
    ledger: o.Ledger = None,
    absolute: o.Absolute = None,
    relative: o.Relative = None,
    domain: o.Domain = None,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    failures: o.Failures = Path("failures"),
    json: o.Json = None,
) -> None:
    """Try to refute a claim of equivalence, by default the published one."""
    from fidelity.cli.delivery import write_json
    from fidelity.reports import terminal

    settings = [setting.partition("=") for setting in domain or []]
    table = {key.lower(): value.split(",") if "," in value else value for key, _, value in settings}
    with terminal.progress_bar() as progress:
        found = fidelity.audit(
            claim,
            suite=suite,
            subject=subject,
            reference=reference,
            python=python,
            ledger=ledger,
            absolute=absolute,
            relative=relative,
            domain=table,
            seed=seed,
            cases=cases,
            jobs=jobs,
            failures=failures,
            progress=progress,
        )
    write_json(json, found)
    terminal.show_audit(found)
    sys.exit(0 if found.passed else 1)


@app.command()
def diff(
    a: Annotated[str | None, typer.Argument(help="A revision's number, or a saved run.")] = None,
    b: Annotated[str | None, typer.Argument(help="By default the newest revision.")] = None,
    ledger: o.Ledger = None,
    json: o.Json = None,
) -> None:
    """Show what moved between two revisions or saved runs."""
    from fidelity.cli.delivery import write_json
    from fidelity.reports import terminal

    result = fidelity.diff(a, b, ledger=ledger)
    write_json(json, result)
    terminal.show_diff(result)


@app.command()
def selftest(
    suite: o.Suite = None,
    quick: Annotated[bool, typer.Option("--quick", help="Try one layer of each kind.")] = False,
    seed: o.Seed = 0,
    cases: o.Cases = None,
    jobs: o.Jobs = None,
    json: o.Json = None,
) -> None:
    """Plant defects, and show which of them the gate catches."""
    from fidelity.cli.delivery import write_json
    from fidelity.reports import terminal

    with terminal.progress_bar() as progress:
        power = fidelity.selftest(
            suite, quick=quick, seed=seed, cases=cases, jobs=jobs, progress=progress
        )
    write_json(json, power)
    terminal.show_power(power)
    sys.exit(0 if power.passed else 1)


def main() -> None:
    try:
        app()
    except CannotJudge as error:
        print(f"fidelity: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception:  # Python would exit with 1, which means a numerical failure
        traceback.print_exc()
        sys.exit(2)
