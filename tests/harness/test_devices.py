"""The gate on a GPU. Where there is none, the CPU stands in, and TF32 is imitated."""

import dataclasses
import shutil

import jax
import numpy as np
import pytest
import torch
from support import ROOT, write_layer

import fidelity
from fidelity import suites
from fidelity.backends import jax_run, torch_run
from fidelity.backends.call import Call, Place
from fidelity.backends.subject import Source, Subject
from fidelity.commands.choice import gates_to_check
from fidelity.commands.gate import Selection
from fidelity.ledger import policy, store
from fidelity.search import failures, results
from fidelity.search.plan import Task, run_cases, run_task
from fidelity.suites.delayed_dense import corpus
from sparx.platforms import forms_of

GPU, TF32 = Place("cuda"), Place("cuda", "default")
LAYER = suites.find("delayed-dense")
HAS_GPU = torch.cuda.is_available() and jax.default_backend() == "gpu"
A, B = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(np.float32)


@pytest.fixture
def stand_in(monkeypatch):
    monkeypatch.setattr(jax_run, "device", lambda name: jax.devices("cpu")[0])
    monkeypatch.setattr(torch_run, "device", lambda name: torch.device("cpu"))


class Product(torch.autograd.Function):
    """As the hardware does it: in both passes, by truncation, and only in float32."""

    @staticmethod
    def forward(context, a, b):
        context.save_for_backward(a, b)
        if a.dtype == torch.float32:
            a, b = ((t.contiguous().view(torch.int32) & -(2**13)).view(t.dtype) for t in (a, b))
        return a @ b

    @staticmethod
    def backward(context, cotangent):
        a, b = context.saved_tensors
        return Product.apply(cotangent, b.T), Product.apply(a.T, cotangent)


def shuffled(a, b):
    """Another order of summation in every call, as with atomics."""
    order = torch.tensor(np.random.default_rng().permutation(len(b)))
    return a[:, order] @ b[order]


def layer_by(product):
    def layer(x, kernel, delay, bias, sigma, max_delay):
        lags = torch.arange(max_delay + 1)[:, None, None]
        if isinstance(sigma, int):
            shares = (lags == delay.round()).float()
        else:
            shares = (-0.5 * ((lags - delay) / sigma) ** 2).softmax(0)
        padded = torch.cat([x.new_zeros(max_delay, *x.shape[1:]), x])
        past = padded.unfold(0, max_delay + 1, 1).flatten(2).flatten(0, 1)
        taps = (shares * kernel).flip(0).transpose(0, 1).flatten(0, 1)
        return product(past, taps).reshape(*x.shape[:2], -1) + bias

    return layer


def judged(function, place, scale=None):
    suite = LAYER.at(place).with_subject(Source.of(("torch", function)), scale)
    marks = suite.inputs.landmarks()
    tally = run_task(suite, Task(marks[1], corpus=True, fresh=60))
    tally.merge(run_task(suite, Task(marks[len(marks) // 2 + 1], corpus=True, fresh=60)))
    return suite, tally


@pytest.mark.parametrize("scale", ["element", "window"])
def test_a_layer_in_tf32_passes_at_the_default_precision_and_a_defect_does_not(stand_in, scale):
    _, tally = judged(layer_by(Product.apply), TF32, scale)
    assert not tally.failures
    assert tally.highest > 4
    assert {str(key.target) for key in tally.rows} == {"cuda float32 default precision"}
    assert judged(layer_by(lambda a, b: 1.004 * Product.apply(a, b)), TF32, scale)[1].failures


@pytest.mark.parametrize("place", [GPU, Place(), Place("cpu", "default")])
def test_elsewhere_it_fails_and_tf32_is_named(stand_in, place):
    def hint(product):
        suite, tally = judged(layer_by(product), place)
        return failures.failure(suite, failures.groups(suite, tally)[0], shrinks=False)[0].hint

    assert "TF32 is the likely cause" in hint(Product.apply)
    assert hint(lambda a, b: a @ b * (1.1 if place == GPU else 1.0001)) is None


def test_assert_agree_follows_the_same_rules(stand_in):
    def agree(port, **place):
        return fidelity.assert_agree(("torch", port), ("jax", lambda a, b: a @ b), A, B, **place)

    assert "holds on cuda at default precision" in str(agree(Product.apply, **TF32._asdict()))
    with pytest.raises(AssertionError, match="TF32 is the likely cause"):
        agree(Product.apply, device="cuda")
    with pytest.raises(AssertionError, match="another function"):
        agree(lambda a, b: 1.00001 * Product.apply(a, b), **TF32._asdict())
    port = ("torch", lambda x: x.exp() * (1 + 1e-4 * (x.dtype == torch.float32)))
    with pytest.raises(AssertionError, match="less accurate"):  # nothing here is a product
        fidelity.assert_agree(port, ("torch", torch.exp), A, **TF32._asdict())
    rounded = ("jax", lambda a, b: jax.lax.reduce_precision(a, 8, 10) @ b)
    with pytest.raises(AssertionError, match="it uses TF32 inside"):
        fidelity.assert_agree(rounded, ("torch", torch.matmul), A, B)


@pytest.mark.parametrize(
    ("place", "inside"), [(GPU, ("highest", False)), (TF32, ("bfloat16", True))]
)
def test_the_callers_settings_come_back(stand_in, place, inside):
    def settings():
        return (
            jax.config.jax_default_matmul_precision,
            torch.backends.cudnn.conv.fp32_precision == "tf32",
        )

    seen = []

    def look(x):
        seen.append(settings())
        with torch.backends.cudnn.flags(enabled=False):  # which reads the older settings
            pass
        return x

    with jax.default_matmul_precision("bfloat16"):
        before = settings()
        for framework in ("jax", "torch"):
            Subject("", Source.of((framework, look))).run(Call({"x": A}, place=place))
        assert settings() == before
    assert (seen[0][0], seen[-1][1]) == inside


def test_results_that_vary_from_run_to_run_are_no_alarm(stand_in):
    (suite, first), (_, second) = (judged(layer_by(shuffled), GPU) for _ in range(2))
    for key in first.rows:
        recorded = policy.next_row(results.row(suite, key, first.rows[key]), None)
        again = results.row(suite, key, second.rows[key])
        assert recorded.tolerance == recorded.ceiling
        assert policy.verdict(again, recorded) in ("within", "identical")
    assert any(first.rows[key].digests != second.rows[key].digests for key in first.rows)


@pytest.mark.parametrize("mode", ["default", "gaussian", "deployed"])
def test_the_gpus_forms_of_sparx_hold(stand_in, mode):
    suite = LAYER.at(GPU)
    source = dataclasses.replace(suite.subjects[0].source, token="as on a GPU")
    ours = dataclasses.replace(suite.subjects[0], source=source, peer=None)
    cases = suite.inputs.corpus(corpus.AS_TRAINED[0]._replace(mode=mode))
    with forms_of("cuda"):
        tally = run_cases(dataclasses.replace(suite, subjects=(ours,)), cases[0] + cases[1])
    assert tally.cases > 20
    assert not tally.failures


def test_a_ledger_keeps_each_places_rows_beside_the_others(cli):
    shutil.copytree(ROOT / "tests/ledger_files/format_1/subject", ".", dirs_exist_ok=True)
    subject = "torch:my_layer.py:layer"
    (before,) = store.for_reading(None).head.sections
    output = cli(
        "record", "--subject", subject, "--precision", "Default", "--cases", 0, "--jobs", 1
    )
    assert output.endswith("on cpu at default precision\n")
    first, second = store.for_reading(None).head.sections
    assert first == before
    assert {row.precision for row in second.rows} == {"default"}
    for place, section in ((first.place, first), (second.place, second), (GPU, None)):
        (gate,), skipped = gates_to_check(Selection(subject=subject, place=place))
        assert not skipped
        assert gate.rows.keys() == ({row.key for row in section.rows} if section else set())
    index = fidelity.report("site").read_text()
    assert "on cpu at highest precision</small>" in index
    assert "on cpu at default precision</small>" in index


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_a_device_that_is_not_there_is_not_judged(cli):
    with pytest.raises(fidelity.CannotJudge, match="finds no cuda device"):
        fidelity.check(subject=write_layer(), device="cuda", jobs=1)
    for side in (("jax", jax.numpy.sin), ("torch", torch.sin)):
        with pytest.raises(fidelity.CannotJudge, match="finds no cuda device"):
            fidelity.assert_agree(side, side, A, device="cuda")
    with pytest.raises(fidelity.CannotJudge, match="device must be cpu or cuda"):
        fidelity.audit(device="tpu")


@pytest.mark.skipif(not HAS_GPU, reason="it needs a CUDA GPU, in both JAX and torch")
@pytest.mark.parametrize("precision", ["highest", "default"])
def test_on_a_real_gpu(cli, precision):
    place = {"device": "cuda", "precision": precision}
    fidelity.assert_agree(("jax", jax.numpy.matmul), ("torch", torch.matmul), A, B, **place)
    for suite in ("delayed-dense", "neurons"):
        assert fidelity.check(suite, cases=0, **place).passed
