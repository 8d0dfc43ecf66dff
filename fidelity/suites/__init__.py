"""The suites that ship with the harness, imported only when they are asked for."""

import pkgutil

from fidelity.engine.suite import Suite
from fidelity.errors import CannotJudge

BUILT_IN = {
    "delayed-dense": "fidelity.suites.delayed_dense.suite:DelayedDenseSuite",
    "delayed-dense-extended": "fidelity.suites.delayed_dense.extended:ExtendedSuite",
}
DEFAULT = "delayed-dense"


def find(name: str) -> Suite:
    if name.lower() not in BUILT_IN:
        raise CannotJudge(f"there is no suite {name!r}; the suites are {', '.join(BUILT_IN)}")
    return pkgutil.resolve_name(BUILT_IN[name.lower()])()
