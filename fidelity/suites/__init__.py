"""The suites that ship with the harness, imported only when they are asked for."""

import importlib.util
import pkgutil
import shutil
from pathlib import Path

from fidelity.engine.suite import Suite
from fidelity.errors import CannotJudge
from fidelity.suites import project

BUILT_IN = {
    "delayed-dense": "fidelity.suites.delayed_dense.suite:DelayedDenseSuite",
    "delayed-dense-extended": "fidelity.suites.delayed_dense.extended:ExtendedSuite",
    "neurons": "fidelity.suites.neurons.suite:NeuronSuite",
    "snn-delays": "fidelity.suites.snn_delays.suite:NetworkSuite",
    "explorer": "fidelity.suites.explorer.suite:ExplorerSuite",
}
DEFAULT = "delayed-dense"


class NotInstalled(CannotJudge):
    """A suite needs an optional package."""


def find(name: str) -> Suite:
    """A built-in suite, one of the project's, or the one in a Python file."""
    if name.lower().endswith(".py"):
        first, *more = project.in_file(Path(name))
        if more:
            raise CannotJudge(
                f"{name} has several suites; list it under [tool.fidelity] and name one"
            )
        return first
    if name.lower() not in BUILT_IN:
        own = {suite.name.lower(): suite for suite in project.declared()}
        if name.lower() not in own:
            known = ", ".join([*own, *BUILT_IN])
            raise CannotJudge(f"there is no suite {name!r}; give its FILE.py, or one of {known}")
        return own[name.lower()]
    suite = pkgutil.resolve_name(BUILT_IN[name.lower()])()
    for needs, locate in (
        (suite.requires, importlib.util.find_spec),
        (suite.programs, shutil.which),
    ):
        for need, remedy in needs.items():
            if locate(need) is None:
                raise NotInstalled(f"the suite {suite.name} needs {need}: {remedy}")
    return suite


def named_by_data(name: str) -> str:
    """A suite's name as a data file gives it, which must never lead to running another file."""
    if name.lower().endswith(".py"):
        raise CannotJudge(f"a data file may not name code to run ({name}); pass it with --suite")
    return name
