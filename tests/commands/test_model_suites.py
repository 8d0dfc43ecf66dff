"""Suites with trees, integers, masks, inferred outputs, modules and given inputs."""

import runpy
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import ROOT

import fidelity
from fidelity import Input, Operation
from fidelity.cases import files
from fidelity.search import failures
from fidelity.search.plan import Task, run_task


def searched(suite, landmark=0):
    layout = suite.inputs.landmarks()[landmark]
    return run_task(suite, Task(layout, corpus=True, fresh=10, stops=True))


def test_trees_indices_and_masks_are_searched_shrunk_and_stored(tmp_path):
    def reference(params, ids, mask, keep):
        shares = (params["table"][ids] * params["gain"] + mask).softmax(-1)
        return {"shares": shares * keep[:, None], "best": shares.argmax(-1)}

    def suite(last=99):
        def port(params, ids, mask, keep):
            shares = jax.nn.softmax(params["table"][ids.clip(0, last)] * params["gain"] + mask)
            return {"shares": shares * keep[:, None], "best": shares.argmax(-1)}

        inputs = {
            "params": {"table": Input("V D"), "gain": Input("D")},
            "ids": Input("T", 0, "V"),
            "mask": Input("T D", values=(0, -np.inf)),
            "keep": Input("T", dtype=bool),
        }
        return Operation(
            "lookup", subject=("jax", port), reference=("torch", reference), inputs=inputs
        )

    tally = searched(suite())
    assert not tally.failures
    gradients = {"params.table gradient", "params.gain gradient"}
    assert {key.quantity for key in tally.rows} == {"output.shares", "output.best", *gradients}
    wrong = suite(last=1)
    _, case = failures.failure(wrong, failures.groups(wrong, searched(wrong))[0], shrinks=True)
    assert case["ids"].tolist() == [2]
    assert (case["keep"].dtype, len(case["params.table"])) == (bool, 3)
    (tmp_path / "case.npz").write_bytes(files.encode(case))
    read, _ = wrong.read(files.CaseFile.read(tmp_path / "case.npz"))
    assert wrong.inputs.admits(read)
    assert files.encode(read) == files.encode(case)


def test_a_strided_convolution_varies_its_size():
    def suite(padding):
        return Operation(
            "strided",
            subject=("jax", lambda p, x: jax.lax.conv(x, p["weight"], (2,), padding)),
            reference=torch.nn.Conv1d(2, 3, 3, stride=2, padding=1, bias=False),
            inputs={"x": Input("1 2 T")},
            sizes={"T": (1, 8)},
        )

    def sizes_that_fail(suite):
        marks = suite.inputs.landmarks()
        return {mark.shape for n, mark in enumerate(marks) if searched(suite, n).failures}

    assert sizes_that_fail(suite("SAME")) == {(6,), (8,)}


def test_numpy_and_a_stated_output_need_no_gradient():
    def suite(port, **options):
        declared = {"inputs": {"x": Input("B D")}, "reference": ("numpy", lambda x: x.std(1))}
        return Operation("spread", subject=("jax", port), **declared, **options)

    assert not searched(suite(lambda x: x.std(1), output="B")).failures
    assert searched(suite(lambda x: x.std(1, ddof=1))).failures


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Input("N", -np.inf, 0), "for a mask, give values"),
        (lambda: Input("N", 0, 300, dtype="uint8"), "cannot be uint8"),
        (lambda: Input("N", dtype=complex), "dtype must be"),
        (lambda: declared(Input("N", 0, "V")), "no input has the axis 'V'"),
        (lambda: declared(Input("N"), F.dropout), "random numbers"),
    ],
)
def test_a_bad_declaration_is_named(declare, message):
    with pytest.raises(fidelity.CannotJudge, match=message):
        declare()


def test_dropout_on_one_element_is_noticed_whatever_the_seed():
    with torch.random.fork_rng([]):
        for seed in range(8):
            torch.manual_seed(seed)
            with pytest.raises(fidelity.CannotJudge, match="random numbers"):
                declared(Input(""), F.dropout)


def declared(x, reference=torch.sin):
    return Operation("x", subject=("jax", jnp.sin), reference=("torch", reference), inputs={"x": x})


def test_linen_nnx_and_equinox_ports_hold(capsys):
    runpy.run_path(str(ROOT / "examples" / "models" / "frameworks.py"), run_name="__main__")
    assert capsys.readouterr().out.count("holds") == 3


GATE = """
import numpy as np, torch, fidelity

rng = np.random.RandomState({seed})
model = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.Tanh(), torch.nn.Linear(300, 40))
for tensor in model.state_dict().values():
    tensor[...] = torch.tensor(rng.uniform(-0.1, 0.1, tensor.shape))

def port(p, x):
    hidden = {hidden}
    return hidden @ p["2.weight"].T + p["2.bias"]

inputs = {{"x": np.float32(rng.uniform(-1, 1, (9, 300)))}}
suite = fidelity.Operation("model", subject=("torch", port), reference=model, inputs=inputs)
"""


def test_a_model_is_gated_without_its_weights_in_the_ledger(tmp_path, monkeypatch):
    def write(hidden="{}", seed=0):
        tanh = '(x @ p["0.weight"].T + p["0.bias"]).tanh()'
        Path("gate.py").write_text(GATE.format(seed=seed, hidden=hidden.format(tanh)))

    monkeypatch.chdir(tmp_path)
    options = {"suite": "gate.py", "ledger": "ledger"}
    write()
    assert fidelity.record(**options).recorded == 1
    assert sum(file.stat().st_size for file in Path("ledger/cases").iterdir()) < 2000

    write("(h := {}) + h.detach() * 3e-6 * (h.dtype == torch.float32)")
    verdicts = {result.verdict for result in fidelity.check(**options).suites[0].results}
    assert "drifted" in verdicts
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
        run = fidelity.check(**options)
    assert run.passed
    assert "drift was not judged" in str(run.suites[0].notes)

    write("{}.clamp(max=0.9) * 1")
    run = fidelity.check(**options)
    (failure,) = run.suites[0].failures
    assert (failure.location.between, failure.location.since) == (["1", "2"], "gate.py:10")
    assert not fidelity.compare(failure.file, **options).passed
    Path("run.json").write_text(run.model_dump_json())
    fidelity.report("site", ["run.json"], ledger="ledger")
    (page,) = Path("site").glob("result-run-*.html")
    assert "Difference against depth" in page.read_text()

    write(seed=1)
    with pytest.raises(fidelity.CannotJudge, match="its inputs have changed"):
        fidelity.check(**options)
