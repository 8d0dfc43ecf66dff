"""Prove that two implementations of a numerical layer agree, and keep agreeing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fidelity.cases.input import Input as Input
    from fidelity.commands.audit import audit as audit
    from fidelity.commands.check import check as check
    from fidelity.commands.compare import compare as compare
    from fidelity.commands.diff import diff as diff
    from fidelity.commands.init import init as init
    from fidelity.commands.properties import Property as Property
    from fidelity.commands.properties import assert_agree as assert_agree
    from fidelity.commands.record import record as record
    from fidelity.commands.rename import rename as rename
    from fidelity.commands.report import report as report
    from fidelity.commands.selftest import selftest as selftest
    from fidelity.errors import CannotJudge as CannotJudge
    from fidelity.ledger.run import Run as Run
    from fidelity.operation.declare import Operation as Operation
    from fidelity.suite import TIES as TIES
    from fidelity.suite import Departure as Departure
    from fidelity.suite import Exact as Exact
    from fidelity.suite import Loss as Loss
    from fidelity.suite import Oracle as Oracle
    from fidelity.suite import Suite as Suite

# Names load on first use, so that `fidelity --help` imports no numerical library.
_HOMES = {
    "CannotJudge": "errors",
    "Property": "commands.properties",
    "Run": "ledger.run",
    "audit": "commands.audit",
    "report": "commands.report",
    "init": "commands.init",
    "Input": "cases.input",
    "Operation": "operation.declare",
    "Departure": "suite",
    "Exact": "suite",
    "Loss": "suite",
    "Oracle": "suite",
    "Suite": "suite",
    "TIES": "suite",
    "assert_agree": "commands.properties",
    "check": "commands.check",
    "compare": "commands.compare",
    "diff": "commands.diff",
    "record": "commands.record",
    "rename": "commands.rename",
    "selftest": "commands.selftest",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fidelity' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fidelity.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
