import shlex
import subprocess
import sys
from pathlib import Path

import cloudpickle
import jax
import numpy as np
import pytest
import torch
from hypothesis.extra.numpy import arrays
from support import ROOT

import fidelity
from fidelity import suites
from fidelity.cases.case import Layout
from fidelity.cases.recipes import generator
from fidelity.reports import sentences
from fidelity.search import failures, results
from fidelity.search.plan import Task, plan, run_task
from fidelity.text import told_apart

PORTS = ROOT / "examples" / "ports"


def broken(suite):
    """The first rows to fail on the corpus and a few fresh cases of the everyday shape."""
    tally = run_task(suite, Task(suite.inputs.landmarks()[0], corpus=True, fresh=60, stops=True))
    assert tally.failures or tally.cases >= 60
    return {(key.subject, key.quantity) for key in tally.failures}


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
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


def test_from_init_to_a_regression(cli):
    cli("init")
    assert "File exists" in cli("init", expect=2)
    starter = Path("fidelity_suite.py")
    smaller = '(1, 5), "B": (1, 5), "O": (1, 5)}, shapes=[{"B": 2, "I": 3, "O": 4}]'
    starter.write_text(starter.read_text().replace("(1, 256)}", smaller))
    assert "wrote ledger" in cli("record", "--cases", 30)
    assert fidelity.audit(suite="dense-silu", absolute=1, cases=9).passed

    starter.write_text(starter.read_text().replace("jax.nn.silu", "jax.nn.gelu"))
    output = run_pytest("--fidelity", "-n", "2", "-rN")
    assert "6 failed" in output
    assert output.count("in_jax is another function than in_torch") == 1
    assert output.count("smallest case: B=1, I=1, O=1") == 1
    replay = shlex.split(output.partition("replay: fidelity")[2].splitlines()[0])
    replayed = cli(*replay, expect=1)
    assert "is another function" in replayed
    assert "at fault" not in replayed
    assert "exact" not in replayed

    renamed = starter.read_text().replace("jax.nn.gelu", "jax.nn.silu").replace("weight", "w")
    starter.write_text(renamed)
    with pytest.raises(fidelity.CannotJudge, match="its inputs have changed"):
        fidelity.check()
    assert fidelity.record(cases=30, reason="A shorter name").recorded == 2
    assert fidelity.check(cases=0).suites[0].verdict == "identical"


def test_the_plugin_costs_other_runs_no_framework(cli):
    Path("test_other.py").write_text(
        "import sys\n\ndef test():\n    assert 'fidelity.pytest_plugin' in sys.modules\n"
        "    assert not {'jax', 'torch', 'numpy'} & set(sys.modules)\n"
    )
    assert "1 passed" in run_pytest("-p", "no:hypothesispytest", "-p", "no:jaxtyping")


def test_pytest_refuses_a_second_suite(cli):
    words = ("--fidelity-suite", "absent", "--fidelity-suite", "neurons")
    assert "takes one; run the command for each of absent, neurons" in run_pytest(*words)


def square(subject=lambda x: x * x, **changes):
    declaration = {"inputs": {"x": fidelity.Input("N")}, "output": "N"} | changes
    return fidelity.Operation(
        "square", subject=("jax", subject), reference=("torch", torch.square), **declaration
    )


def test_a_cast_to_float32_counts_only_if_the_user_runs_float64():
    def through_float32(x):
        return (x.astype("float32") ** 2).astype(x.dtype)

    assert not broken(square(through_float32))
    assert broken(square(through_float32, dtype="float64"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_suite_runs_in_its_own_dtype(dtype):
    def in_that_dtype_or_lifted(x):
        return x * x if x.dtype in (dtype, "float64") else x

    assert not broken(square(in_that_dtype_or_lifted, dtype=dtype))
    assert broken(square(lambda x: x * x * 1.02, dtype=dtype))


def test_a_named_loss_is_allowed_its_factor_and_no_more():
    def noisy(x):
        return x * x * (1 + 1e-5 * (x.dtype == "float32"))

    def with_factor(factor):
        loss = fidelity.Loss("noise", "noisy", ["output", "x gradient"], lambda x: factor)
        return square(noisy, losses=[loss])

    assert broken(with_factor(2))
    assert not broken(with_factor(100))


def test_an_independent_oracle_says_which_side_is_wrong():
    def wrong(x):
        return x * x * 1.001

    def right(x):
        return x * x

    declared = {"inputs": {"x": fidelity.Input("N")}, "output": "N", "oracle": ("jax", right)}
    suite = fidelity.Operation("x", subject=("jax", right), reference=("torch", wrong), **declared)
    tally = run_task(suite, Task(suite.inputs.landmarks()[0], corpus=True, stops=True))
    assert {key[2:4] for key in tally.failures} == {("wrong", "oracle"), ("right", "wrong")}
    assert {failures.failure(suite, g, False)[0].blamed for g in failures.groups(suite, tally)} == {
        "wrong"
    }


def test_the_search_hits_a_constant_that_the_reference_compares_with():
    def inclusive(x):
        return jax.numpy.where(x >= 1.37, x, 0)

    def suite(**options):
        reference = ("torch", lambda x: torch.where(x > 1.37, x, 0))
        declared = {"inputs": {"x": fidelity.Input("N")}, "output": "N"} | options
        return fidelity.Operation(
            "gate", subject=("jax", inclusive), reference=reference, **declared
        )

    assert broken(suite())
    accepting = suite(departures=[fidelity.TIES])
    assert not broken(accepting)
    assert not broken(cloudpickle.loads(cloudpickle.dumps(accepting)))  # as a worker gets it


def test_a_subject_that_never_ran_is_not_passed():
    def raises(x):
        raise ValueError("not today")

    everything = fidelity.Departure("everything", covers=lambda case: True)
    for suite, dtype, cause in (
        (square(raises), "float64", "not today"),
        (square(departures=[everything]), "float32", "cannot express everything"),
    ):
        case = suite.inputs.cook(Layout("plain", suite.target(dtype), (3,)), {}, generator(0))
        with pytest.raises(fidelity.CannotJudge, match=cause):
            fidelity.Property(suite).assert_holds([case])


def smallest_failure(suite):
    tally = run_task(suite, Task(suite.inputs.landmarks()[2], corpus=True, fresh=40))
    return failures.failure(suite, failures.groups(suite, tally)[0], shrinks=True)


def test_a_failure_leads_with_the_worst_error_and_then_the_smallest_case():
    failure, case = smallest_failure(square(lambda x: x * x + 1e-3 * x**7))
    assert case["x"].shape == (1,)
    assert failure.worst.score > 100 * failure.found.score > 1600
    lines = sentences.failure_lines(failure)
    assert lines[0].endswith(f"({told_apart_pair(failure.worst)})")


def told_apart_pair(worst):
    return " against ".join(told_apart(worst.values).values())


def test_an_own_strategy_supplies_the_values_and_shrinks_within_them():
    def sevens(shape):
        return arrays(np.float32, shape, elements={"min_value": 7, "max_value": 8})

    def wrong_only_there(x):
        return x * x + (x >= 7)

    assert not broken(square(wrong_only_there))
    suite = square(wrong_only_there, inputs={"x": fidelity.Input("N", strategy=sevens)})
    assert smallest_failure(suite)[1]["x"].tolist() == [7]


def test_a_bad_declaration_is_named():
    with pytest.raises(fidelity.CannotJudge, match="no input has the axis 'M'"):
        square(output="M")


def test_a_data_file_cannot_name_a_suite_to_run(cli):
    Path("trap.py").write_text("open('sprung', 'w')")
    np.savez("case.npz", suite="trap.py")
    assert "may not name code" in cli("compare", "case.npz", expect=2)
    assert not Path("sprung").exists()


def test_each_mode_has_rows_of_its_own_on_the_shapes_that_were_chosen(tmp_path):
    (tmp_path / "sides.py").write_text(
        "def port(x, mode):\n    return x * (2.001 if mode == 'wrong' else 2)\n\n\n"
        "def original(x, mode):\n    return x + x\n"
    )
    options = {
        "subject": f"torch:{tmp_path}/sides.py:port",
        "reference": f"torch:{tmp_path}/sides.py:original",
        "inputs": {"x": fidelity.Input("B D")},
        "modes": {"right": "twice", "wrong": "a little more"},
        "shapes": [{"D": 9}],
        "cases": 4,
    }
    suite = fidelity.Operation("twice", **options)
    assert [mark.shape for mark in suite.inputs.landmarks()] == [(3, 9)] * 2
    tallies = [run_task(suite, task) for task in plan(suite, [], suite.check_cases, 0)]
    assert {key.mode for tally in tallies for key in tally.failures} == {"wrong"}
    for size, drifts in ((1, False), (9, True)):
        small = fidelity.Operation("twice", **options | {"shapes": [{"D": size}]})
        tally = run_task(small, Task(small.inputs.landmarks()[1], corpus=True, stops=False))
        assert any(results.row(small, *pair).typical for pair in tally.rows.items()) == drifts
    for change, message in [
        ({"shapes": [{"D": 99}]}, "sizes from 1 to 16"),
        ({"shapes": [{"E": 2}]}, "no input has the axis"),
        ({"modes": ["right"]}, "modes must be a dict"),
        ({"cases": -1}, "cases must be"),
    ]:
        with pytest.raises(fidelity.CannotJudge, match=message):
            fidelity.Operation("twice", **options | change)
