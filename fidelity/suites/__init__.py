"""The suites that ship with the harness, imported only when they are asked for."""

import importlib.util
import pkgutil

from fidelity.engine.suite import Suite
from fidelity.errors import CannotJudge

BUILT_IN = {
    "delayed-dense": "fidelity.suites.delayed_dense.suite:DelayedDenseSuite",
    "delayed-dense-extended": "fidelity.suites.delayed_dense.extended:ExtendedSuite",
    "neurons": "fidelity.suites.neurons.suite:NeuronSuite",
    "snn-delays": "fidelity.suites.snn_delays.suite:NetworkSuite",
}
DEFAULT = "delayed-dense"


class NotInstalled(CannotJudge):
    """A suite needs an optional package."""


def find(name: str) -> Suite:
    if name.lower() not in BUILT_IN:
        raise CannotJudge(f"there is no suite {name!r}; the suites are {', '.join(BUILT_IN)}")
    suite = pkgutil.resolve_name(BUILT_IN[name.lower()])()
    for package, command in suite.requires.items():
        if importlib.util.find_spec(package) is None:
            raise NotInstalled(f"the suite {suite.name} needs {package}: {command}")
    return suite
