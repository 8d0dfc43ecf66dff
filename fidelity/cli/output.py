"""Run a command, show its result, write its files, and choose the exit status."""

import functools
import sys
from pathlib import Path
from typing import Any

import fidelity
from fidelity.errors import CannotJudge, only_one
from fidelity.ledger.changes import Diff
from fidelity.ledger.run import Run
from fidelity.reports import ci, terminal

_FORMATS = {
    "json": lambda result: result.model_dump_json(indent=1) + "\n",
    "markdown": ci.summary,
    "junit": ci.junit,
}
_SINGLE = ("suite", "subject")


def run_command(name: str, options: dict[str, Any]) -> None:
    """Call `fidelity.NAME` with the command's options, less those that name a file to write."""
    files = {kind: file for kind in _FORMATS if (file := options.pop(kind, None))}
    tables = options.pop("tables", False)
    save = functools.partial(_save, files)
    command = getattr(fidelity, name)
    if name == "diff":
        result = command(**options)
    else:
        # Written first, so that a bad path shows at once and a killed run leaves no stale pass.
        save(Run(command=name, error="the run did not finish"))
        try:
            options |= {k: only_one(f"--{k}", options[k]) for k in _SINGLE if k in options}
            with terminal.progress_bar() as progress:
                result = command(**options, progress=progress)
        except CannotJudge as error:
            save(Run(command=name, error=str(error).encode(errors="replace").decode()))
            raise
    save(result)
    terminal.show(result, tables)
    sys.exit(0 if isinstance(result, Diff) or result.passed else 1)


def _save(files: dict[str, Path], result: Any) -> None:
    for kind, file in files.items():
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(_FORMATS[kind](result), encoding="utf-8")
        except OSError as error:
            raise CannotJudge(f"cannot write {file}: {error.strerror}") from None
