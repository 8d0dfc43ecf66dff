"""Prove that two implementations of a numerical layer agree, and keep agreeing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fidelity.commands.audit import audit as audit
    from fidelity.commands.check import check as check
    from fidelity.commands.compare import compare as compare
    from fidelity.commands.diff import diff as diff
    from fidelity.commands.properties import Property as Property
    from fidelity.commands.record import record as record
    from fidelity.commands.selftest import selftest as selftest
    from fidelity.errors import CannotJudge as CannotJudge
    from fidelity.ledger.run import Run as Run

# Names load on first use, so that `fidelity --help` imports no numerical library.
_HOMES = {
    "CannotJudge": "errors",
    "Property": "commands.properties",
    "Run": "ledger.run",
    "audit": "commands.audit",
    "check": "commands.check",
    "compare": "commands.compare",
    "diff": "commands.diff",
    "record": "commands.record",
    "selftest": "commands.selftest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fidelity' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fidelity.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
