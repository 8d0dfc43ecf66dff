"""`pytest --fidelity`: one test for each row of the gate. Without the option it does nothing."""

from __future__ import annotations

import functools
import hashlib
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fidelity")
    group.addoption("--fidelity", action="store_true", help="add a test for each row of the gate")
    group.addoption("--fidelity-suite", metavar="NAME", help="the same, for one suite or FILE.py")
    group.addoption("--fidelity-subject", metavar="SPEC", help="the same, for one subject")
    group.addoption("--fidelity-ledger", metavar="DIR", help="the ledger to judge against")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    option = session.config.option
    if not (option.fidelity or option.fidelity_suite or option.fidelity_subject):
        return
    from fidelity.commands.check import gates_to_check
    from fidelity.commands.gate import Choice
    from fidelity.errors import CannotJudge

    try:
        gates, _ = gates_to_check(
            Choice(option.fidelity_suite, option.fidelity_subject, option.fidelity_ledger)
        )
    except CannotJudge as error:
        raise pytest.UsageError(f"fidelity: {error}") from None
    for gate in gates:
        name = gate.suite.name
        rows = dict.fromkeys([*gate.suite.rows(gate.subjects), *gate.rows])
        labels = [key.label(name) for key in rows] + [f"{name} / departures"] * bool(
            gate.suite.probes
        )
        items += [
            RowTest.from_parent(session, name=label, nodeid=f"fidelity::{label}", gate=gate)
            for label in labels
        ]


class RowTest(pytest.Item):
    def __init__(self, *, gate: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.gate = gate

    def runtest(self) -> None:
        outcomes = _outcomes(self.config, self.gate)
        if isinstance(outcomes, str):
            pytest.fail(outcomes, pytrace=False)
        if self.name not in outcomes and not self.name.endswith("/ departures"):
            pytest.skip("this machine cannot run the row's subject")
        if text := outcomes.get(self.name):
            pytest.fail(text, pytrace=False)

    def reportinfo(self) -> tuple[str, None, str]:
        return "fidelity", None, self.name


@functools.cache
def _outcomes(config: Any, gate: Any) -> dict[str, str | None] | str:
    """Each suite is searched once. Under xdist the first worker leaves it for the rest."""
    from filelock import FileLock

    from fidelity.commands.check import check_gates
    from fidelity.errors import CannotJudge
    from fidelity.ledger.run import SuiteRun
    from fidelity.reports import ci

    folder = config._tmp_path_factory.getbasetemp()
    shared = folder.parent if hasattr(config, "workerinput") else folder
    file = shared / f"fidelity-{hashlib.sha256(gate.suite.name.encode()).hexdigest()[:12]}.json"
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            try:
                file.write_text(check_gates([gate])[0].model_dump_json(), encoding="utf-8")
            except CannotJudge as error:
                return f"could not judge: {error}"
        return ci.tests(SuiteRun.model_validate_json(file.read_bytes()))
