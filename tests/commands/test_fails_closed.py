"""Whatever would let a worse subject through unjudged is exit status 2."""

import json
import shlex
import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from support import ROOT, write_layer

import fidelity
from fidelity import project
from fidelity.backends import limits, load
from fidelity.commands import check
from fidelity.commands.choice import gates_to_check
from fidelity.commands.gate import Selection
from fidelity.ledger import store
from fidelity.ledger.run import Run
from fidelity.reports import ci, sentences

RELEASED = ROOT / "tests" / "ledger_files" / "format_1"
SUITE = """
import fidelity

def port(x):
    return x * x

def original(x):
    return x**2

suite = fidelity.Operation(
    "square", subject=("torch", port), reference=("torch", original),
    inputs={"x": fidelity.Input("N")}, output="N", sizes={"N": (1, 4)},
)
"""


def gate(**selection):
    return gates_to_check(Selection(**selection))[0][0]


def test_a_renamed_subject_keeps_its_limits(cli):
    shutil.copytree(RELEASED / "subject", ".", dirs_exist_ok=True)
    before = gate(subject="torch:my_layer.py:layer")
    assert gate(subject=write_layer()).section is None  # a second subject is no renaming

    Path("my_layer.py").rename("new layer.py")
    Path("my_layer.py").write_text("from elsewhere import layer")
    Path("examples").mkdir()
    Path("examples/my_layer.py").write_text("def layer(name): ...")
    new = "torch:new layer.py:layer"
    with pytest.raises(fidelity.CannotJudge, match="which is gone"):
        fidelity.record(subject=new, reason="to get round the limits")
    assert gate(subject=new, skip=["torch:my_layer.py:layer"]).section is None
    command = cli("check", "--subject", new, expect=2).split("`")[1]
    cli(*shlex.split(command)[1:])
    after = gate(subject=new)
    assert [row.tolerance for row in after.rows.values()] == [
        row.tolerance for row in before.rows.values()
    ]
    assert after.rows.keys() == set(after.suite.rows())
    assert after.stored.keys() == before.stored.keys()
    assert fidelity.diff().changes == []
    with pytest.raises(fidelity.CannotJudge, match=r"no rows for torch:my_layer\.py:layer"):
        fidelity.rename("torch:my_layer.py:layer", new)


def test_a_project_that_has_recorded_cannot_lose_its_history(cli, monkeypatch):
    Path(".git").mkdir()
    Path("pyproject.toml").write_bytes(b"# ours\r\n[tool.Fidelity]\r\nSuites = ['square.py']\r\n")
    Path("square.py").write_text(SUITE)
    fidelity.record(cases=0, jobs=1)
    assert Path("pyproject.toml").read_text().startswith("# ours\n")
    assert Path(".gitignore").read_text().split() == list(project.IGNORED)

    renamed = SUITE.replace("port(", "mine(").replace(", port", ", mine").replace("original", "old")
    Path("square.py").write_text(renamed)
    assert {key[2:4] for key in gate().rows} == {("mine", "old")}
    assert fidelity.record(cases=0, jobs=1).recorded == 2
    assert fidelity.diff().changes == []

    Path("square.py").write_text(renamed.replace('"square"', '"power"') + "# Operation('square')")
    for suite in (None, "power", "square.py"):
        with pytest.raises(fidelity.CannotJudge, match="fidelity rename square"):
            gate(suite=suite)
    fidelity.rename("square", "power")
    assert gate().recorded

    Path("part").mkdir()
    Path("part/pyproject.toml").write_text("[project]\nname = 'part'\n")
    monkeypatch.chdir("part")
    assert gate().recorded
    Path("pyproject.toml").write_text(
        "[tool.torch-fidelity]\n[tool.fidelity]\nsuites=['../square.py']"
    )
    with pytest.raises(fidelity.CannotJudge, match="say which to use with --ledger"):
        gate()
    Path("pyproject.toml").unlink()
    shutil.rmtree("../ledger")
    for command in (fidelity.check, fidelity.record, fidelity.diff):
        with pytest.raises(fidelity.CannotJudge, match="says that this project has recorded"):
            command()


@pytest.mark.parametrize(
    "text",
    [
        "[tools.fidelity]\nsuites = ['a.py']",
        "[fidelity]\nsuites = ['a.py']",
        "[tool.sparx-fidelity]\nsuites = ['a.py']",
        "[tool.fidelty]\nsuites = ['a.py']",
        "[tool.fidelity]\nsuite = ['a.py']",
        "[tool.fidelity]\nsuites = 'a.py'",
        "[tool.fidelity]\n[tool.Fidelity]\nsuites = ['a.py']",
        "[[tool.fidelity]]\nsuites = ['a.py']",
    ],
)
def test_a_mistyped_table_is_refused(cli, text):
    Path("pyproject.toml").write_text(text)
    with pytest.raises(fidelity.CannotJudge, match=r"\[tool\.fidelity\]"):
        fidelity.check()


def test_a_recorded_suite_that_cannot_run_must_be_skipped_by_name(cli, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert [skip.name for skip in gates_to_check(Selection())[1]] == ["explorer"]
    ours = Selection(ledger=ROOT / "ledger")
    with pytest.raises(fidelity.CannotJudge, match="add --skip explorer"):
        gates_to_check(ours)
    with pytest.raises(fidelity.CannotJudge, match="not 'explorr'"):
        gates_to_check(Selection(skip=["explorr"]))
    _, skipped = gates_to_check(Selection(ledger=ours.ledger, skip=["Explorer"]))

    saved = Run.model_validate_json((RELEASED / "own" / "passed.json").read_bytes())
    run = saved.model_copy(update={"skipped": skipped})
    assert sentences.headline(run).endswith("; skipped explorer")
    assert "not run: explorer" in ci.summary(run)
    assert ElementTree.fromstring(ci.junit(run)).find(".//*[@name='explorer']/skipped") is not None
    Path("run.json").write_text(run.model_dump_json())
    site = fidelity.report("site", ["run.json"]).parent
    assert any("not run: explorer" in page.read_text() for page in site.glob("result*.html"))


def test_so_must_a_recorded_dtype(cli):
    class WithoutFloat16:
        def everywhere(self, *unused):
            return [{"float16": "no such instruction"}]

    chosen = {"suite": "delayed-dense-extended", "ledger": ROOT / "ledger"}
    with pytest.raises(fidelity.CannotJudge, match="add --skip float16"):
        check._left_out(gate(**chosen), WithoutFloat16())
    assert "float16" in check._left_out(gate(**chosen, skip=["float16"]), WithoutFloat16())


def test_a_verdict_without_the_projects_ledger_says_so_last():
    content = json.loads((RELEASED / "own" / "passed.json").read_text())
    assert "ledger" not in sentences.headline(Run.model_validate(content))
    for change, words in (({"borrowed": True}, "package's copy"), ({"revision": None}, "ceilings")):
        run = Run.model_validate(content | {"suites": [content["suites"][0] | change]})
        assert words in sentences.headline(run)
        assert words in ci.junit(run)
    assert not store.for_reading(None).borrowed


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("sum(range(10**15))", "torch:mine.py:layer gave no answer for 2 s"),
        ("torch.empty(2**58, dtype=torch.uint8)", "memory ran out in torch:mine.py:layer"),
    ],
)
def test_running_out_of_time_or_memory_is_nobodys_fault(cli, monkeypatch, result, message):
    monkeypatch.setenv("FIDELITY_TIMEOUT", "2")
    with pytest.raises(fidelity.CannotJudge, match=message):
        fidelity.check(subject=write_layer(result), jobs=1)


def test_the_same_holds_in_the_callers_own_process(monkeypatch):
    def agree(port):
        fidelity.assert_agree(port, ("torch", torch.sin), np.ones(3, np.float32))

    agree(("torch", torch.sin))
    monkeypatch.setenv("FIDELITY_TIMEOUT", "1")
    with pytest.raises(fidelity.CannotJudge, match="no answer for 1 s"):
        agree(("torch", lambda x: time.sleep(600)))
    with pytest.raises(fidelity.CannotJudge, match="memory ran out"):
        agree(("jax", lambda x: np.empty(2**57)))
    monkeypatch.setenv("FIDELITY_TIMEOUT", "2 min")
    with pytest.raises(fidelity.CannotJudge, match="number of seconds"):
        limits.seconds()


def test_torchs_newer_precision_settings_are_described():
    assert load.facts([], [])["torch matmul precision"] == "highest"
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        assert load.facts([], [])["torch matmul precision"] == "high"
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
