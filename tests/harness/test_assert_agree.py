"""`assert_agree`: right ports pass, wrong ones fail, and the failure says why."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from port_pairs import (
    PORTS,
    frozen,
    normal,
    rms_norm,
    torch_rms_norm,
)

import fidelity
from fidelity.search.plan import Task, run_task


def agree(port, reference, *inputs, **options):
    return fidelity.assert_agree(("jax", port), ("torch", reference), *inputs, **options)


def failure(port, reference, *inputs, answers=True, **options):
    with pytest.raises(AssertionError) as error:
        agree(port, reference, *inputs, **options)
    assert answers != ("gave no answer" in str(error.value))
    return str(error.value)


@pytest.mark.parametrize("name", PORTS)
def test_the_right_port_passes_and_the_wrong_one_fails(name):
    reference, right, wrong, inputs = PORTS[name]
    agree(right, reference, *inputs)
    failure(wrong, reference, *inputs)


@pytest.mark.parametrize("name", ["a tail", "stock attention", "casts inside", "a long softmax"])
def test_a_jax_reference_serves_as_well(name):
    in_torch, right, wrong, inputs = PORTS[name]
    assert "single operation" not in str(
        fidelity.assert_agree(("torch", in_torch), ("jax", right), *inputs)
    )
    with pytest.raises(AssertionError, match="another function"):
        fidelity.assert_agree(("jax", wrong), ("jax", right), *inputs)


def test_a_failure_says_which_question_failed():
    x = 1e-5 * normal(50)
    assert "is the same function as reference, but less accurate in float32" in failure(
        lambda x: jnp.exp(x) - 1, torch.expm1, x
    )
    assert "but less accurate in float64" in failure(
        lambda x: jnp.exp(x) - 1, torch.expm1, x.astype(float)
    )
    assert "it uses bfloat16 inside" in failure(
        lambda x: jnp.expm1(x.astype("bfloat16")).astype(x.dtype), torch.expm1, x
    )
    text = failure(lambda x: x, torch.expm1, x)
    assert "is another function than reference: in float64 they differ by" in text
    assert "exact" not in text


def test_a_difference_only_at_a_tie_fails_and_can_be_accepted():
    x, accepted = np.float32([-1, 0, 2]), {"departures": [fidelity.TIES]}
    text = failure(lambda x: jnp.maximum(x, 0), torch.relu, x)
    assert "only at a tie or kink" in text
    assert "departures=[fidelity.TIES]" in text
    found = agree(lambda x: jnp.maximum(x, 0), torch.relu, x, **accepted)
    assert found.unjudged == {"output": 0, "input 1 gradient": 1}
    for options in ({}, accepted):
        assert "tie" not in failure(lambda x: jnp.maximum(x, x / 9), torch.relu, x, **options)
    agree(
        jnp.max,
        lambda x: x.max(0).values,
        np.ones(500, "f4")[::-1] * (np.arange(500) > 0).astype("f4"),
        **accepted,
    )


def test_a_computed_value_on_a_kink_is_counted_and_the_rest_are_judged():
    x = np.float32([0.1, 0.7, 0.9, 1.3, 1.7, 2.1, 2.3, 3.3])
    y = np.concatenate([x[:6] * np.float32(3), x[6:]])

    def port(x, y, slope=1):
        return jax.nn.relu(slope * (x + x + x - y)) / slope

    def reference(x, y):
        return ((x / 7 - y / 21) * 21).relu()

    assert 0 < agree(port, reference, x, y).unjudged["input 1 gradient"] <= 6
    assert failure(lambda x, y: port(x, y) * 1.001, reference, x, y)


def test_nan_in_the_reference_is_counted_and_a_quantity_with_nothing_else_is_not_passed():
    def step(g):
        return g / ((g * g) ** 0.5 + 1e-8)

    assert agree(step, step, np.float32([0, 1e-8, 2e-8])).unjudged["input 1 gradient"] == 1
    with pytest.raises(fidelity.CannotJudge, match="no element of the input 1 gradient"):
        agree(step, step, np.zeros(3, "f4"))


def test_finite_differences_say_whose_gradient_is_the_derivative():
    def in_torch(log_probs):
        return F.ctc_loss(log_probs[:, None], torch.tensor([[1]]), [2], [1])

    def in_jax(p):
        return -jax.nn.logsumexp(
            jnp.stack([p[0, 1] + p[1, 1], p[0, 0] + p[1, 1], p[0, 1] + p[1, 0]])
        )

    log_probs = np.asarray(jax.nn.log_softmax(normal(2, 3)))
    assert "so in_torch's gradient is not the derivative" in failure(in_jax, in_torch, log_probs)
    assert "so subject's gradient is not" in failure(
        lambda x: x * frozen(x), torch.square, normal(4)
    )


def test_the_references_own_loss_is_a_finding():
    x = np.float32([-5.5, 1])
    found = agree(lambda x: x * jax.scipy.special.ndtr(x), F.gelu, x)
    assert "itself loses accuracy in the output" in str(found)
    assert "at input 1 = -5.5" in str(found)
    assert "loses" not in str(agree(jnp.tanh, torch.tanh, x[1:]))


@pytest.mark.parametrize("name", ["gelu", "a long softmax", "casts inside", "float16", "float64"])
def test_an_error_as_large_as_the_stated_sharpness_does_show(name):
    reference, right, _, inputs = PORTS[name]
    sharpness = agree(right, reference, *inputs).sharpness["output"]
    assert sharpness < 40 * np.finfo(inputs[0].dtype).eps
    assert "output" in failure(
        lambda *a: right(*a) + frozen(right(*a)) * (1.1 * sharpness), reference, *inputs
    )


@pytest.mark.parametrize(
    ("reference", "inputs", "message"),
    [
        (torch.exp, [np.ones(2, complex)], "must hold real numbers"),
        (torch.exp, [np.ones(0, "f4")], "is empty"),
        (torch.fft.fft, [normal(4)], "complex results"),
        (lambda x: 1 / 0, [normal(4)], "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_judged_is_named(reference, inputs, message):
    with pytest.raises(fidelity.CannotJudge, match=message):
        agree(jnp.exp, reference, *inputs)


def test_the_callers_state_is_left_alone():
    norm = torch.nn.BatchNorm1d(3).eval()
    before = {name: value.clone() for name, value in norm.state_dict().items()}
    with torch.no_grad():
        agree(
            lambda x, gain: x * gain / (1 + 1e-5) ** 0.5,
            lambda x, gain: norm(x) * gain,
            normal(4, 3),
            0.5,
        )
    torch.testing.assert_close(norm.state_dict(), before, rtol=0, atol=0)
    assert torch.get_default_dtype() == torch.float32
    assert not jax.config.jax_enable_x64


def test_the_cotangent_is_not_one_of_the_users_own_inputs():
    x = np.random.default_rng(0).normal(size=(4, 9)).astype("f4")
    assert "gradient" in failure(
        lambda x: frozen(x / jnp.linalg.norm(x, axis=1)[:, None]), F.normalize, x
    )


@pytest.mark.parametrize(
    ("port", "reference", "x"),
    [
        (
            lambda x: jnp.linalg.norm(x, axis=1) ** 2,
            lambda x: (x * x).sum(1),
            np.zeros((2, 3), "f4"),
        ),
        (lambda x: jnp.where(x == 0, 2 * x, x), lambda x: x * 1, np.float32([0, 1])),
        (
            lambda x: jnp.maximum(x, 0) * 1.03,
            torch.relu,
            np.arange(-2, 3).astype(ml_dtypes.bfloat16),
        ),
    ],
)
def test_accepting_ties_excuses_nothing_else(port, reference, x):
    assert "tie" not in failure(port, reference, x, departures=[fidelity.TIES])


def test_each_of_mixed_dtypes_is_judged():
    def reference(x, gain):
        return torch_rms_norm(x.float()) * gain

    for x, gain in (
        (normal(4, 64).astype(ml_dtypes.bfloat16), normal(64)),
        (normal(4, 64), normal(64).astype(float)),
        (normal(4, 64), np.sqrt(2.0)),
    ):
        agree(lambda x, gain: rms_norm(x.astype("f4")) * gain, reference, x, gain)
        assert failure(lambda x, gain: rms_norm(x.astype("f4"), 1e-5) * gain, reference, x, gain)


def test_an_epsilon_that_is_typed_in_stays_as_it_is():
    x = 1e-6 * normal(9)
    agree(lambda x: x / (abs(x) + 2.2204e-16), lambda x: x / (x.abs() + np.finfo(float).eps), x)
    assert failure(lambda x: x / (abs(x) + 2.0**-23), lambda x: x / (x.abs() + 2.0**-52), x)


def test_a_table_that_one_side_worked_out_in_float32_is_no_other_function():
    angles = np.arange(200, dtype="f4")[:, None] * 10000 ** -(np.arange(8, dtype="f4") / 8)

    def stored(x):
        return x * np.cos(angles)

    def computed(x):
        return x * (torch.arange(200.0)[:, None] * 10000 ** -(torch.arange(8.0) / 8)).cos()

    agree(stored, computed, normal(200, 8))
    fidelity.assert_agree(("torch", computed), ("jax", stored), normal(200, 8))
    assert failure(lambda x: x * np.cos(angles * 1.0001), computed, normal(200, 8))


def test_a_chaotic_map_is_not_passed():
    def reference(x):
        for _ in range(200):
            x = 3.9 * x * (1 - x)
        return x.detach()

    with pytest.raises(fidelity.CannotJudge, match="lost in the reference's own rounding"):
        agree(lambda x: 0 * x + 0.5, reference, np.float32([0.2, 0.4]))


def test_an_output_that_the_reference_lacks_fails():
    text = failure(lambda x: (x, x, x), lambda x: (x * 1, x * 1), normal(3), answers=False)
    assert "returned a tree" in text


def test_a_table_that_the_reference_caches_keeps_its_dtype():
    table = functools.cache(lambda n: torch.arange(n) / 4)
    suite = fidelity.Operation(
        "cached",
        subject=("jax", lambda x: x * jnp.arange(len(x)) / 4),
        reference=("torch", lambda x: x * table(len(x))),
        inputs={"x": fidelity.Input("N")},
        output="N",
    )
    assert not run_task(suite, Task(suite.inputs.landmarks()[0], corpus=True)).failures
    assert table(3).dtype == torch.float32


def test_settings_shapes_and_functions_that_write_in_place_are_taken():
    settings = dataclasses.make_dataclass("Settings", ["gain"])(2)
    agree(
        lambda x, shape, s: jax.nn.relu(x).reshape(shape) * s.gain,
        lambda x, shape, s: F.relu(x, inplace=True).reshape(shape) * s.gain,
        normal(6),
        (2, 3),
        settings,
    )


def test_a_function_with_no_output_is_not_passed():
    with pytest.raises(fidelity.CannotJudge, match="not judged on any case"):
        agree(lambda x: (), lambda x: (), normal(3))
