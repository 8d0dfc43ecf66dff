import shlex
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import torch
from hypothesis.extra.numpy import arrays
from support import ROOT

import fidelity
from fidelity import suites
from fidelity.engine.search import Bench, Task, perform

PORTS = ROOT / "examples" / "ports"


def broken(suite):
    """The rows that fail on the corpus and a few fresh cases of the everyday shape."""
    bench = Bench.at_ceilings(suite, suite.built_in())
    tally = perform(bench, Task(suite.landmarks(bench.subjects)[0], corpus=True, fresh=60))
    assert tally.cases >= 60
    return {(key.subject, key.quantity) for key in tally.failures if key.reference == "oracle"}


@pytest.mark.parametrize("port", sorted(file.name for file in PORTS.glob("*.py")))
def test_each_port_passes_with_matching_settings(port):
    assert not broken(suites.find(str(PORTS / port)))


@pytest.mark.parametrize(
    ("port", "setting"),
    [
        ("layer_norm.py", '"epsilon": 1e-5, '),
        ("layer_norm.py", ', "use_fast_variance": False'),
        ("gelu.py", '"approximate": False'),
    ],
)
def test_each_default_of_flax_is_a_real_mismatch(port, setting, tmp_path):
    source = (PORTS / port).read_text()
    assert setting in source
    (tmp_path / port).write_text(source.replace(setting, ""))
    failures = broken(suites.find(str(tmp_path / port)))
    assert ("in_flax", "output") in failures
    assert {subject for subject, _ in failures} == {"in_flax"}


def run_pytest(*words):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *words]
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def test_from_init_to_a_regression(cli):
    cli("init")
    assert "File exists" in cli("init", expect=2)
    assert "wrote ledger" in cli("record", "--cases", 30)
    assert "not refuted" in cli("audit", "--suite", "dense-silu", "--absolute", 1, "--cases", 9)

    starter = Path("fidelity_suite.py")
    starter.write_text(starter.read_text().replace("jax.nn.silu", "jax.nn.gelu"))
    output = run_pytest("--fidelity", "-n", "2", "-k", "float32 and oracle")
    assert "3 failed, 3 passed" in output
    assert "so in_jax is the one that moved" in output
    assert "smallest case: B=1, I=1, O=1" in output
    replay = shlex.split(output.partition("replay: fidelity")[2].splitlines()[0])
    assert "at fault: in_jax" in cli(*replay, expect=1)

    renamed = starter.read_text().replace("jax.nn.gelu", "jax.nn.silu").replace("weight", "w")
    starter.write_text(renamed)
    assert "its inputs have changed" in cli("check", expect=2)
    cli("record", "--cases", 30, "--reason", "A shorter name")
    assert "identical" in cli("check", "--cases", 0)


def test_the_plugin_costs_other_runs_no_framework(cli):
    Path("test_other.py").write_text(
        "import sys\n\ndef test():\n    assert 'fidelity.pytest_plugin' in sys.modules\n"
        "    assert not {'jax', 'torch', 'numpy'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest("-p", "no:hypothesispytest")


def test_one_call_compares_two_functions():
    x, ours = np.random.default_rng(0).normal(size=(3, 50)), ("jax", jax.nn.softplus)
    fidelity.assert_agree(ours, ("torch", torch.nn.functional.softplus), x)
    with pytest.raises(AssertionError, match="input 1 gradient"):
        fidelity.assert_agree(
            ours, ("torch", lambda x: torch.nn.functional.softplus(x.detach()) + 0 * x), x
        )
    with pytest.raises(fidelity.CannotJudge, match="stays in float32"):
        fidelity.assert_agree(ours, ("torch", lambda x: x.float().exp().log1p().to(x.dtype)), x)


def square(subject=lambda x: x * x, **changes):
    declaration = {"inputs": {"x": fidelity.Input("N")}, "output": "N"} | changes
    return fidelity.Operation(
        "square", subject=("jax", subject), reference=("torch", torch.square), **declaration
    )


def test_a_subject_that_stays_in_float32_is_noticed():
    suite = square(lambda x: (x.astype("float32") ** 2).astype(x.dtype))
    bench = Bench.at_ceilings(suite, suite.built_in())
    assert not broken(suite)
    assert perform(bench, Task(suite.landmarks(bench.subjects)[-1], corpus=True)).failures


def test_an_own_strategy_supplies_the_values():
    def sevens(shape):
        return arrays(np.float32, shape, elements={"min_value": 7, "max_value": 8})

    def wrong_only_there(x):
        return x * x + (x >= 7)

    assert not broken(square(wrong_only_there))
    assert broken(square(wrong_only_there, inputs={"x": fidelity.Input("N", strategy=sevens)}))


def test_a_bad_declaration_is_named():
    with pytest.raises(fidelity.CannotJudge, match="no input has the axis 'M'"):
        square(output="M")


def test_a_data_file_cannot_name_a_suite_to_run(cli):
    Path("trap.py").write_text("open('sprung', 'w')")
    np.savez("case.npz", suite="trap.py")
    assert "may not name code" in cli("compare", "case.npz", expect=2)
    assert not Path("sprung").exists()
