"""Run a command, show its result, write its files, and choose the exit status."""

import sys
from collections.abc import Callable
from pathlib import Path

from fidelity.engine.survey import Progress
from fidelity.errors import CannotJudge
from fidelity.ledger.run import Run
from fidelity.ledger.schema import Model
from fidelity.reports import terminal


def write(file: Path | None, text: Callable[[], str]) -> None:
    if file is None:
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text(), encoding="utf-8")
    except OSError as error:
        raise CannotJudge(f"cannot write {file}: {error.strerror}") from None


def write_json(file: Path | None, result: Model) -> None:
    write(file, lambda: result.model_dump_json(indent=1) + "\n")


def deliver(name: str, command: Callable[[Progress], Run], json: Path | None) -> None:
    def save(run: Run) -> None:
        write_json(json, run)

    # Written first, so that a bad path shows at once and a killed run leaves no stale pass behind.
    save(Run(command=name, error="the run did not finish"))
    try:
        with terminal.progress_bar() as progress:
            run = command(progress)
    except CannotJudge as error:
        save(Run(command=name, error=str(error)))
        raise
    save(run)
    terminal.show_run(run)
    sys.exit(0 if run.passed else 1)
