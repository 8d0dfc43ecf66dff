"""Files that commit 514fbd9 wrote: two projects in `format_1`, and our revisions 1 to 5."""

import json
import shutil
from pathlib import Path

import pytest
from support import RELEASED, ROOT

import fidelity
from fidelity import suites
from fidelity.commands.gate import Gate, Selection
from fidelity.ledger.claims import Audit
from fidelity.ledger.run import Run
from fidelity.ledger.store import Ledger

FILES = Path(__file__).parent / "format_1"


@pytest.mark.parametrize("path", [FILES / "own", FILES / "subject", ROOT], ids=lambda p: p.name)
def test_every_field_of_a_ledger_opens(path):
    ledger = Ledger.open(path / "ledger")
    for revision in ledger.revisions[:5]:
        content = json.loads(ledger.revision_file(revision.number).read_text())
        assert content["format"] == 1
        for section in content["sections"]:
            opened = revision.section(section["suite"], section["owner"])
            assert opened.model_dump(mode="json", exclude_unset=True) == section


@pytest.mark.parametrize(("name", "model"), [("passed", Run), ("failed", Run), ("audit", Audit)])
def test_every_field_of_a_saved_run_opens(name, model):
    content = json.loads((FILES / "own" / f"{name}.json").read_text())
    assert model.model_validate(content).model_dump(mode="json", exclude_unset=True) == content


@pytest.mark.parametrize("name", RELEASED)
def test_our_released_rows_and_cases_all_find_their_place(name):
    released = Ledger(ROOT / "ledger", Ledger.open(ROOT / "ledger").revisions[:5])
    gate = Gate(Selection(), suites.find(name), released)
    assert gate.stored
    assert all(case and gate.suite.running(*case.layout[:2]) for case in gate.stored.values())
    kept = {key for key in gate.suite.rows() if key.mode not in ("default", "gaussian-window")}
    assert set(gate.rows) == (set() if name == "snn-delays" else kept)
    assert gate.outdated == (name in ("snn-delays", "delayed-dense"))


@pytest.mark.parametrize("name", suites.BUILT_IN)
def test_so_do_our_present_ones(name):
    gate = Gate(Selection(), suites.find(name), Ledger.open(ROOT / "ledger"))
    assert all(gate.stored.values())
    assert set(gate.rows) == set(gate.suite.rows())


def test_a_subjects_ledger_still_gates_it(cli):
    shutil.copytree(FILES / "subject", ".", dirs_exist_ok=True)
    options = {"subject": "torch:my_layer.py:layer", "cases": 0, "jobs": 1}
    (run,) = fidelity.check(**options).suites
    assert (run.revision, run.verdict in ("identical", "within")) == (1, True)
    assert min(result.tolerance for result in run.results) < 16


def test_rows_on_the_old_scale_keep_their_cases_and_ask_to_be_recorded(cli):
    shutil.copytree(FILES / "own", ".", dirs_exist_ok=True)
    old = Ledger.open(Path("ledger"))
    assert "holds" in cli("compare", "failures/047028ee.npz")
    shutil.rmtree("failures")
    output = cli("check", "--cases", 0, "--json", "run.json")
    assert "against the ceilings" in output
    assert "run `fidelity record` to record them again" in output

    assert fidelity.record(cases=20, jobs=1).recorded == 3
    new = Ledger.open(Path("ledger"))
    assert new.revisions[:2] == old.revisions
    assert new.head.format == 2
    assert new.head.sections[0].regressions == old.head.sections[0].regressions != []
    assert {row.scale for row in new.head.sections[0].rows} == {"measured"}
    assert fidelity.diff("passed.json", "failed.json").changes[0].what == "broken"
    site = fidelity.report("site", ["failed.json", "audit.json", "run.json"]).parent
    assert "Keep the failures" in (site / "history.html").read_text()
    assert not (site / "explorer.html").exists()
