"""A project's own suites: Python files that it names on the command line or in pyproject.toml."""

import runpy
import sys
import tomllib
from pathlib import Path

from fidelity.backends.call import summary
from fidelity.errors import CannotJudge
from fidelity.ledger.store import project_root
from fidelity.suite import Suite


def in_file(file: Path) -> list[Suite]:
    """Every suite among the file's globals."""
    sys.path.append(str(file.parent.absolute()))
    try:
        found = runpy.run_path(str(file.absolute()))
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"cannot load {file}: {summary(error)}") from None
    suites = {id(value): value for value in found.values() if isinstance(value, Suite)}
    if not suites:
        raise CannotJudge(f"{file} defines no suite; assign a fidelity.Operation to a name")
    return list(suites.values())


def files() -> list[Path]:
    """The files under `suites` in `[tool.fidelity]`."""
    config = project_root() / "pyproject.toml"
    if not config.exists():
        return []
    try:
        table = (
            tomllib.loads(config.read_text(encoding="utf-8-sig"))
            .get("tool", {})
            .get("fidelity", {})
        )
    except ValueError as error:
        raise CannotJudge(f"{config} is not TOML in UTF-8: {error}") from None
    names = table.get("suites", [])
    if table.keys() - {"suites"} or not isinstance(names, list):
        raise CannotJudge(f'{config}: [tool.fidelity] takes only suites = ["FILE.py"], not {table}')
    return [config.parent / str(name).replace("\\", "/") for name in names]


def declared() -> list[Suite]:
    suites = [suite for file in files() for suite in in_file(file)]
    names = [suite.name for suite in suites]
    if twice := {name for name in names if names.count(name) > 1}:
        raise CannotJudge(f"two of this project's suites are both called {min(twice)!r}")
    return suites
