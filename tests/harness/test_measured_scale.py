"""Seeded properties of the measured scale: each element is judged on its own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import fidelity
from fidelity.backends.call import Call, Watch
from fidelity.backends.subject import Source, Subject
from fidelity.cases.case import Layout, Target
from fidelity.search.judge import judge

seeds = st.integers(0, 2**32)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5)


ROW_WISE = {
    "softmax": (jax.nn.softmax, lambda x: x.softmax(-1)),
    "layer norm": (layer_norm, lambda x: F.layer_norm(x, x.shape[-1:])),
    "gated": (lambda x: jax.nn.relu(x) * x.cumsum(-1), lambda x: x.relu() * x.cumsum(-1)),
}
HOMOGENEOUS = {
    "product": (lambda x: x @ x.T @ x, lambda x: x @ (x.T @ x)),
    "gated": ROW_WISE["gated"],
    "unit rows": (
        lambda x: x / jnp.linalg.norm(x, axis=-1, keepdims=True),
        lambda x: x / x.norm(dim=-1, keepdim=True),
    ),
}


def suites(pairs):
    def suite(in_jax, in_torch, swapped):
        subject, reference = [("jax", in_jax), ("torch", in_torch)][:: -1 if swapped else 1]
        inputs = {"x": fidelity.Input("B D")}
        return fidelity.Operation(
            "", subject=subject, reference=reference, inputs=inputs, output="B D"
        )

    return [
        pytest.param(suite(*pair, swapped), id=f"{name}-{'jax' if swapped else 'torch'}")
        for name, pair in pairs.items()
        for swapped in (False, True)
    ]


def judged(suite, x, cotangent):
    """By row: each element's scale and score."""
    case = suite.inputs.assemble(
        Layout("plain", Target(), x.shape), {"x": x, "cotangent": cotangent}
    )
    return {
        row.key: (row.side.scale.reshape(x.shape), row.elements.reshape(x.shape))
        for row in judge(suite, [case])
    }


COMPANY = {
    "an outlier": lambda rng: rng.normal(size=(1, 9)) * 1e12,
    "a fill value": lambda rng: np.where(rng.random((1, 9)) < 0.5, np.finfo("f4").min, 1),
    "ties": lambda rng: np.zeros((1, 9)),
    "an offset": lambda rng: rng.normal(size=(1, 9)) + 1e5,
    "many more rows": lambda rng: rng.normal(size=(2000, 9)),
}


@pytest.mark.parametrize("company", COMPANY)
@pytest.mark.parametrize("suite", suites(ROW_WISE))
@settings(max_examples=5)
@given(seed=seeds)
def test_no_other_element_weakens_the_judgement_of_one(suite, company, seed):
    rng = np.random.default_rng(seed)
    x = np.concatenate([rng.normal(size=(3, 9)), COMPANY[company](rng)])
    cotangent = rng.normal(size=x.shape)
    together = judged(suite, x, cotangent)
    for key, (alone, _) in judged(suite, x[:3], cotangent[:3]).items():
        np.testing.assert_allclose(together[key][0][:3], alone, rtol=1e-2)


@pytest.mark.parametrize("suite", suites(HOMOGENEOUS))
@settings(max_examples=10)
@given(seed=seeds, power=st.integers(-16, 16), other=st.integers(-16, 16))
def test_scaling_the_inputs_of_a_homogeneous_function_changes_no_score(suite, seed, power, other):
    x, cotangent = np.random.default_rng(seed).normal(size=(2, 4, 9))
    scaled = judged(suite, np.ldexp(x, power), np.ldexp(cotangent, other))
    for key, (_, scores) in judged(suite, x, cotangent).items():
        np.testing.assert_allclose(scaled[key][1], scores, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("value", [0.1, 0.7, 1 / 3])
@pytest.mark.parametrize("length", [7, 1000, 30_000])
def test_the_worst_order_of_summation_passes(length, value):
    def one_at_a_time(x):
        return x.sum() + (
            torch.tensor(np.add.accumulate(x.detach().numpy())[-1]) - x.detach().sum()
        )

    fidelity.assert_agree(("torch", one_at_a_time), ("jax", jnp.sum), np.full(length, value, "f4"))


def test_two_zeros_with_errors_of_one_size_are_not_copies():
    x = np.float32([1.7, 0.3])
    reference = ("torch", lambda x: (x * 3 - x - x - x) - (x * 3 - x - x - x))
    port = ("torch", lambda x: x * 0.3 - x * 0.1 - x * 0.2)
    side = Subject("", Source.of(reference))
    errors = side.run(Call({"x": x.astype(float)}), watch=Watch("float32", 2.0**-24)).errors
    assert (errors["output"] > 2.0**-24 * x).all()
    fidelity.assert_agree(port, reference, x)
