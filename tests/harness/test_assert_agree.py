"""`assert_agree`: right ports pass, wrong ones fail, and the failure says why."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import pytest
import torch
import torch.nn.functional as F

import fidelity
from fidelity.search.plan import Task, run_task

frozen = jax.lax.stop_gradient
LOWER, LEAST = np.tri(8, dtype=bool), float(np.finfo("f4").min)
ORDER = np.array([2, 0, 1, 1])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f4")


def agree(port, reference, *inputs, **options):
    return fidelity.assert_agree(("jax", port), ("torch", reference), *inputs, **options)


def failure(port, reference, *inputs, answers=True, **options):
    with pytest.raises(AssertionError) as error:
        agree(port, reference, *inputs, **options)
    assert answers != ("gave no answer" in str(error.value))
    return str(error.value)


def capped(x):
    return jnp.where(x < 1, x, 1)


def rms_norm(x, epsilon=1e-6):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + epsilon)).astype(x.dtype)


def torch_rms_norm(x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True) + 1e-6)).to(x.dtype)


def leaky(x, keep=0.1):
    return jax.lax.scan(lambda v, now: (keep * v + now,) * 2, jnp.zeros(3, jnp.float32), x)[1]


def torch_leaky(x):
    v, steps = torch.zeros_like(x[0]), []
    for now in x:
        steps.append(v := v - 0.9 * v + now)
    return torch.stack(steps)


def blocked_attention(q, k, v, rescale=1):
    top, mass, total = jnp.full((len(q), 1), -1e30, q.dtype), 0, 0
    for start in range(0, len(k), 4):
        visible = jnp.tri(len(q), dtype=bool)[:, start : start + 4]
        scores = jnp.where(visible, q @ k[start : start + 4].T / q.shape[1] ** 0.5, -1e30)
        higher = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, shrink = jnp.exp(scores - higher), jnp.exp(rescale * (top - higher))
        mass, top = mass * shrink + weights.sum(-1, keepdims=True), higher
        total = total * shrink + weights @ v[start : start + 4]
    return total / mass


def stock_attention(*operands, **options):
    heads_last = (each.swapaxes(1, 2) for each in operands)
    return jax.nn.dot_product_attention(*heads_last, **options).swapaxes(1, 2)


def convolve(x, w, padding="SAME"):
    return jax.lax.conv(x, w, (1, 1), padding)


# name: reference, right, wrong, inputs
PORTS = {
    "a small gain": (lambda x: 1e-6 * x, lambda x: x * 1e-6, lambda x: -1e-6 * x, [normal(8, 9)]),
    "a loss": (
        F.mse_loss,
        lambda p, q: ((p - q) ** 2).mean(),
        lambda p, q: frozen(((p - q) ** 2).mean()),
        [normal(64, 784), normal(64, 784, seed=1)],
    ),
    "gelu": (F.gelu, lambda x: jax.nn.gelu(x, False), jax.nn.gelu, [normal(64, 512)]),
    "a long softmax": (lambda x: x.softmax(-1), jax.nn.softmax, lambda x: 0 * x, [normal(50_000)]),
    "a fill value": (
        lambda s: s.masked_fill(~torch.tensor(LOWER), torch.finfo(s.dtype).min),
        lambda s: jnp.where(LOWER, s, LEAST),
        lambda s: jnp.where(LOWER, -s, LEAST),
        [normal(8, 8)],
    ),
    "a row that is all fill": (
        lambda s: s.masked_fill(torch.tensor(LOWER), LEAST).softmax(-1),
        lambda s: jax.nn.softmax(jnp.where(LOWER, LEAST, s)),
        lambda s: jax.nn.softmax(jnp.where(LOWER, LEAST, s)).at[7].set(0),
        [normal(8, 8)],
    ),
    "an infinite result": (
        lambda s: s.masked_fill(torch.tensor(LOWER), -torch.inf),
        lambda s: jnp.where(LOWER, -jnp.inf, s),
        lambda s: jnp.where(LOWER, LEAST, s),
        [normal(8, 8)],
    ),
    "a tail": (
        torch.sigmoid,
        jax.nn.sigmoid,
        lambda x: jnp.maximum(jax.nn.sigmoid(x), 1e-6),
        [np.linspace(-30, 0, 100, dtype="f4")],
    ),
    "one element on a kink": (
        lambda x: torch.where(x < 1, x, 1),
        capped,
        lambda x: 2 * frozen(capped(x)) - capped(x),
        [np.float32([0.25, 0.5, 1])],
    ),
    "float16": (
        lambda x: x.float().square().mean().sqrt().to(x.dtype),
        lambda x: jnp.sqrt(jnp.mean(x.astype("f4") ** 2)).astype(x.dtype),
        lambda x: jnp.sqrt(jnp.mean(x * x)),
        [np.float16([300, -200, 400, 100])],
    ),
    "bfloat16": (
        torch_rms_norm,
        rms_norm,
        lambda x: rms_norm(x, 0.1),
        [normal(4, 64).astype(ml_dtypes.bfloat16)],
    ),
    "float64": (torch.exp, jnp.exp, lambda x: jnp.exp(x) * (1 + 1e-13), [np.linspace(-1, 1)]),
    "casts inside": (torch_rms_norm, rms_norm, lambda x: rms_norm(x, 2e-6), [normal(4, 64)]),
    "a flat image": (
        lambda x, w: F.conv2d(x, w, padding=1),
        convolve,
        lambda x, w: convolve(x, w[:, :, ::-1]),
        [np.full((1, 3, 224, 224), 0.3, "f4"), normal(2, 3, 3, 3)],
    ),
    "normalising one number": (
        F.normalize,
        lambda x: x * jax.lax.rsqrt((x * x).sum(1, keepdims=True)),
        lambda x: x / (abs(x) + 1e-6),
        [normal(9, 1)],
    ),
    "stock attention": (
        lambda *a: F.scaled_dot_product_attention(*a, is_causal=True),
        lambda *a: stock_attention(*a, is_causal=True),
        lambda *a: stock_attention(*a, is_causal=True, scale=0.3535),
        [normal(2, 3, 9, 8, seed=n) for n in range(3)],
    ),
    "blocked attention": (
        lambda *a: F.scaled_dot_product_attention(*a, is_causal=True),
        blocked_attention,
        lambda *a: blocked_attention(*a, rescale=1.0001),
        [2 * normal(16, 32, seed=n) for n in range(3)],
    ),
    "a constant in ten digits, or in four": (
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7978845608 * (x + np.float32(0.044715) * x**3))),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7979 * (x + 0.044715 * x**3))),
        [2 * normal(999)],
    ),
    "softplus's switch": (
        lambda x: F.softplus(x) - x,
        lambda x: jax.nn.softplus(x) - x,
        lambda x: jnp.where(x > 10, x, jax.nn.softplus(x)) - x,
        [np.linspace(-30, 30, 121, dtype="f4")],
    ),
    "an epsilon from finfo": (
        lambda x: F.rms_norm(x, (64,)),
        lambda x: rms_norm(x, 2.0**-23),
        rms_norm,
        [1e-3 * normal(4, 64)],
    ),
    "a long recurrence": (torch_leaky, leaky, lambda x: leaky(x, 0.10001), [normal(300, 3)]),
    "a gradient that is exactly 0": (
        lambda x, shift: (x + shift.detach()).softmax(-1),
        lambda x, shift: jax.nn.softmax(x + shift),
        lambda x, shift: jax.nn.softmax(x + shift) + 1e-7 * (shift - frozen(shift)),
        [normal(5, 7), normal(5, 1)],
    ),
    "terms that cancel in a gradient": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        optax.sigmoid_binary_cross_entropy,
        lambda x, y: optax.sigmoid_binary_cross_entropy(x, frozen(y)),
        [1e-6 * normal(9), np.linspace(0, 1, 9, dtype="f4")],
    ),
    "paths that cancel in a gradient": (
        lambda x: F.huber_loss(x, 0 * x, "none"),
        optax.huber_loss,
        lambda x: optax.huber_loss(x) + 1e-8 * (x - frozen(x)),
        [1e-6 * normal(9)],
    ),
    "a quotient whose gradient cancels": (
        lambda x: 1 - x**2 / 6 + x**4 / 120,
        lambda x: 1 + x * x * (x * x / 120 - 1 / 6),
        lambda x: jnp.sin(x) / x,
        [1e-3 * normal(9)],
    ),
    "many values that rounding ties": (
        lambda x: (x.log() * 4.3).amax(-1),
        lambda x: (jnp.log2(x) * (4.3 * np.log(2).item())).max(-1),
        lambda x: (jnp.log(x) * 4.3).min(-1),
        [9 + 2e-6 * normal(9, 64)],
    ),
    "a gradient that loses its tail": (
        F.softplus,
        jax.nn.softplus,
        lambda x: frozen(y := jax.nn.softplus(x)) + frozen(1 - jnp.exp(-y)) * (x - frozen(x)),
        [np.linspace(-15, 0, 16, dtype="f4")],
    ),
    "a square that cancels": (
        lambda x, y: (gap := (x - y).abs()) - (near := gap.clamp(max=1)) + near * near,
        lambda x, y: (x - y) ** 2,
        lambda x, y: x * x + y * y - 2 * x * y,
        [normal(9), normal(9) + np.float32(1e-4)],
    ),
    "an index array": (
        lambda x: x[:, ORDER],
        jax.jit(lambda x: x[:, ORDER] + 0 * jnp.take(x, ORDER, 1)),
        lambda x: x[:, ORDER[::-1]],
        [normal(5, 3)],
    ),
    "a branch on a value": (
        lambda x: x * x,
        lambda x: x * x if x.sum() < 99 else x,
        lambda x: x * x * 1.0001 if x.sum() < 99 else x,
        [normal(5)],
    ),
    "trees and integers": (
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmax()}),
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmax()}),
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmin()}),
        [{"w": normal(3, 4), "b": normal(4)}, ORDER],
    ),
}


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
