"""`--python`, with a real second interpreter that sees our dependencies and nothing of ours."""

import json
import sysconfig
import venv
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import ROOT, arrays, write_layer


@pytest.fixture
def bare(tmp_path, cli):
    x, params = arrays()
    np.savez("case.npz", x=x, **params, sigma=0, max_delay=6)
    venv.create(tmp_path / "other", symlinks=True)
    return tmp_path / "other" / "bin" / "python"


@pytest.fixture
def python(bare):
    # A folder named in a .pth file is not searched for .pth files, so our own install stays out.
    (site(bare) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return bare


def site(python):
    return next(python.parents[1].glob("lib/*/site-packages"))


def leftovers(python):
    commands = (p.info["cmdline"] or [""] for p in psutil.process_iter(["cmdline"]))
    return [command for command in commands if command[0] == str(python)]


def test_our_sparx_is_lent_unless_the_interpreter_has_its_own(cli, python):
    words = ("compare", "case.npz", "--subject", "sparx", "--python", python, "--json", "run.json")

    def loaded():
        return json.loads(Path("run.json").read_text())["suites"][0]["environment"]["sparx"]

    cli(*words)
    assert loaded() == "sparx-fidelity"

    (site(python) / "sparx").mkdir()
    (site(python) / "sparx" / "__init__.py").touch()
    (site(python) / "sparx" / "nn.py").write_text("DelayedDense = None")
    (site(python) / "rival-2.dist-info").mkdir()
    (site(python) / "rival-2.dist-info" / "METADATA").write_text("Name: rival\nVersion: 2\n")
    (site(python) / "rival-2.dist-info" / "RECORD").write_text("sparx/__init__.py,,\n")
    assert "the sparx that ran is rival 2" in cli(*words, env={"PYTHONPATH": str(ROOT)}, expect=1)


@pytest.mark.parametrize(
    ("result", "status", "message"),
    [
        ("print('chatter') or y", 0, "holds"),
        ("1 / 0", 1, "ZeroDivisionError"),
        ("__import__('os')._exit(7)", 2, "died with status 7"),
        ("__import__('time').sleep(999)", 2, "gave no answer for 12 s"),
    ],
)
def test_a_worker_that_misbehaves_is_reported_and_gone(cli, python, result, status, message):
    words = ("compare", "case.npz", "--subject", write_layer(result), "--python", python)
    env = {"FIDELITY_TIMEOUT": "12"} if "sleep" in result else {}
    assert message in cli(*words, env=env, expect=status)
    assert not leftovers(python)


def test_a_missing_package_or_interpreter_is_named(cli, bare):
    words = ("compare", "case.npz", "--subject", "dcls", "--python")
    assert "No module named 'numpy'" in cli(*words, bare, expect=2)
    assert "not an executable" in cli(*words, "absent/python", expect=2)
    assert not leftovers(bare)
