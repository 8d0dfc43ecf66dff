"""A project's own suites: Python files that it names on the command line or in pyproject.toml."""

import runpy
from dataclasses import replace
from pathlib import Path

from fidelity import project
from fidelity.backends import limits
from fidelity.backends.call import summary
from fidelity.backends.siblings import make_importable
from fidelity.errors import CannotJudge
from fidelity.suite import Suite


def in_file(file: Path) -> list[Suite]:
    """Every suite among the file's globals."""
    make_importable(file)
    try:
        with limits.enforced(f"loading {file}", limits.LOADING):
            found = runpy.run_path(str(file.absolute()))
    except CannotJudge:
        raise
    except (Exception, SystemExit) as error:
        raise CannotJudge(f"cannot load {file}: {summary(error)}") from None
    suites = {id(value): value for value in found.values() if isinstance(value, Suite)}
    if not suites:
        raise CannotJudge(f"{file} defines no suite; assign a fidelity.Operation to a name")
    return [replace(suite, file=file.absolute()) for suite in suites.values()]


def declared() -> dict[str, Suite]:
    """Those that the project lists, by name."""
    suites = [suite for file in project.find().suites for suite in in_file(file)]
    names = [suite.name for suite in suites]
    if twice := {name for name in names if names.count(name) > 1}:
        raise CannotJudge(f"two of this project's suites are both called {min(twice)!r}")
    return dict(zip(names, suites, strict=True))
