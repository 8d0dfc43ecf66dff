"""`pytest --fidelity`: one test for each row of the gate. Without the option it does nothing."""

from __future__ import annotations

import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import pytest

SHARED = "FIDELITY_PYTEST_FOLDER"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("fidelity")
    group.addoption("--fidelity", action="store_true", help="add a test for each row of the gate")
    group.addoption(
        "--fidelity-suite", metavar="NAME", action="append", help="the same, for a suite or FILE.py"
    )
    group.addoption(
        "--fidelity-subject", metavar="SPEC", action="append", help="the same, for one subject"
    )
    group.addoption("--fidelity-ledger", metavar="DIR", help="the ledger to judge against")
    group.addoption("--fidelity-skip", metavar="NAME", action="append", help="go without this")
    group.addoption("--fidelity-device", metavar="NAME", default="cpu", help="cpu or cuda")
    group.addoption("--fidelity-precision", metavar="NAME", default="highest", help="or default")


def _asked(config: pytest.Config) -> bool:
    option = config.option
    return bool(option.fidelity or option.fidelity_suite or option.fidelity_subject)


def pytest_configure(config: pytest.Config) -> None:
    """Make the folder in which xdist's workers, who inherit the environment, share results."""
    if _asked(config) and not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="fidelity-")
        os.environ[SHARED] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    option = session.config.option
    if not _asked(session.config):
        return
    from fidelity.backends.call import Place
    from fidelity.commands.choice import gates_to_check
    from fidelity.commands.gate import Selection
    from fidelity.errors import CannotJudge, only_one
    from fidelity.search.run import load
    from fidelity.search.workers import Workers

    try:
        suite = only_one("--fidelity-suite", option.fidelity_suite)
        subject = only_one("--fidelity-subject", option.fidelity_subject)
        chosen = suite, subject, option.fidelity_ledger
        place = Place.of(option.fidelity_device, option.fidelity_precision)
        selection = Selection(*chosen, skip=option.fidelity_skip or (), place=place)
        gates, skipped = gates_to_check(selection)
        if place.device != "cpu":  # one error for a device that is not there, not one a row
            with Workers(1, place) as workers:
                load(gates[0].suite, workers)
    except CannotJudge as error:
        raise pytest.UsageError(f"fidelity: {error}") from None
    for gate in gates:
        name = gate.suite.name
        rows = dict.fromkeys([*gate.suite.rows(), *gate.rows])
        examples: list[object] = [each.example for each in gate.suite.departures]
        examples += gate.section.departures if gate.section else []
        departs = any(examples) or bool(gate.unrecorded_departures)
        labels = [key.label(name) for key in rows] + [f"{name} / departures"] * departs
        items += [
            RowTest.from_parent(session, name=label, nodeid=f"fidelity::{label}", gate=gate)
            for label in labels
        ]
    for skip in skipped:
        nodeid = f"fidelity::{skip.name}"
        items.append(RowTest.from_parent(session, name=skip.name, nodeid=nodeid, gate=None))
        items[-1].add_marker(pytest.mark.skip(reason=f"{skip.name}: {skip.reason}"))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    """Say where the verdicts were reached, and if that was without the project's ledger."""
    if not _asked(config):
        return
    from fidelity.ledger.run import Run, SuiteRun
    from fidelity.reports import sentences
    from fidelity.text import printable

    files = sorted(Path(os.environ[SHARED]).glob("*.json"))
    run = Run(command="check", suites=[SuiteRun.model_validate_json(f.read_bytes()) for f in files])
    for clause in [*(f"judged {suite.place}" for suite in run.suites[:1]), *sentences.basis(run)]:
        terminalreporter.write_line(printable(f"fidelity: {clause}"))


class RowTest(pytest.Item):
    def __init__(self, *, gate: Any, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.gate = gate

    def runtest(self) -> None:
        from fidelity.reports import ci

        run = _run(self.gate)
        if isinstance(run, str):
            pytest.fail(run, pytrace=False)
        outcomes = ci.outcomes(run, lambda row, leader: row == self.name and _first_to_show(leader))
        if self.name not in outcomes and not self.name.endswith("/ departures"):
            pytest.skip("; ".join(f"{skip.name}: {skip.reason}" for skip in run.skipped))
        if text := outcomes.get(self.name):
            pytest.fail(text, pytrace=False)

    def reportinfo(self) -> tuple[str, int, str]:
        return "fidelity", 0, self.name


def _shared_file(name: str) -> Path:
    return Path(os.environ[SHARED], hashlib.sha256(name.encode()).hexdigest()[:16])


def _first_to_show(row: str) -> bool:
    """Rows that one defect breaks share a failure, and only the first of them to run prints it."""
    try:
        _shared_file(f"shown {row}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


@functools.cache
def _run(gate: Any) -> Any:
    """Each suite is searched once. Under xdist the first worker leaves it for the rest."""
    from filelock import FileLock

    from fidelity.commands.check import check_gates
    from fidelity.errors import CannotJudge
    from fidelity.ledger.run import SuiteRun

    file = _shared_file(gate.suite.name).with_suffix(".json")
    with FileLock(file.with_suffix(".lock")):
        if not file.exists():
            try:
                file.write_text(check_gates([gate])[0].model_dump_json(), encoding="utf-8")
            except CannotJudge as error:
                return f"could not judge: {error}"
        return SuiteRun.model_validate_json(file.read_bytes())
