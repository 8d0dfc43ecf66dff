"""Sides and inputs as users have them: modules, trees, state, half precision and NumPy."""

import copy
import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from flax import nnx
from torch import nn

from fidelity import CannotJudge, assert_agree


def normal(*shape, seed=0, dtype="f4"):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def failure(*arguments, answers=True, **options):
    with pytest.raises(AssertionError) as error:
        assert_agree(*arguments, **options)
    assert answers != ("gave no answer" in str(error.value))
    return str(error.value)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def mlp():
    return nn.Sequential(nn.Linear(6, 6), nn.GELU(), nn.Linear(6, 3))


def mlp_port(p, x, approximate=False):
    hidden = jax.nn.gelu(x @ p["0.weight"].T + p["0.bias"], approximate)
    return hidden @ p["2.weight"].T + p["2.bias"]


def test_each_parameters_gradient_is_judged_by_name():
    model, x = mlp(), normal(4, 6)
    model[0].bias.requires_grad_(False)
    found = assert_agree(("jax", mlp_port), ("torch", model), x)
    names = ("0.weight", "2.weight", "2.bias", "input 1")
    assert set(found.sharpness) == {"output", *(f"{name} gradient" for name in names)}
    assert_agree(model, ("jax", mlp_port), x)

    def cut(p, x):
        return mlp_port(p | {"2.bias": jax.lax.stop_gradient(p["2.bias"])}, x)

    assert "/ 2.bias gradient" in failure(("jax", cut), model, x)


def test_tied_weights_come_under_both_names_and_have_one_gradient():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9, bias=False))
    model[1].weight = model[0].weight
    ids = torch.tensor([[3, 1, 3]])
    for head in ("0.weight", "1.weight"):
        found = assert_agree(("jax", lambda p, i, k=head: p["0.weight"][i] @ p[k].T), model, ids)
        assert set(found.sharpness) == {"output", "0.weight gradient"}


def norm_port(p, x, correction=1):
    mean, variance = x.mean(0), x.var(0)
    state = {
        "running_mean": 0.9 * p["running_mean"] + 0.1 * mean,
        "running_var": 0.9 * p["running_var"] + 0.1 * x.var(0, ddof=correction),
    }
    return (x - mean) / jnp.sqrt(variance + 1e-5) * p["weight"] + p["bias"], state


def test_running_statistics_are_compared_and_the_module_is_left_alone():
    class Caching(nn.BatchNorm1d):
        def forward(self, x):
            self.last = x
            self.seen.append(x)
            return super().forward(x)

    model, x = Caching(3), normal(8, 3)
    model.seen = []
    before = copy.deepcopy(model.state_dict())
    assert "new running_var" in assert_agree(("jax", norm_port), model, x).sharpness
    assert "/ new running_var" in failure(("jax", lambda p, x: norm_port(p, x, 0)), model, x)
    alone = assert_agree(("jax", lambda p, x: norm_port(p, x)[0]), model, x)
    assert "updates running_mean, running_var, which was not compared" in str(alone)
    assert "/ new running" in failure(nn.BatchNorm1d(3, momentum=0.2), model, x)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert model.weight.grad is None
    assert not hasattr(model, "last")
    assert model.seen == []
    failure(("jax", lambda p, x: norm_port(p, x)[0]), model.eval(), x)


def test_a_function_with_state_has_the_gradients_that_exist():
    def reference(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True), mean, variance

    def port(x, mean, variance, correction=1):
        p = {"running_mean": mean, "running_var": variance, "weight": 1, "bias": 0}
        y, state = norm_port(p, x, correction)
        return y, *state.values()

    inputs = normal(8, 3), normal(3), np.ones(3, "f4")
    found = assert_agree(("jax", port), ("torch", reference), *inputs)
    assert set(found.sharpness) == {"output[0]", "output[1]", "output[2]", "input 1 gradient"}
    assert "no gradient in input 2, input 3 was compared" in str(found)
    assert "output[2]" in failure(("jax", lambda *a: port(*a, 0)), ("torch", reference), *inputs)


def by_optimiser(weight, gradient):
    weight.grad = gradient
    torch.optim.AdamW([weight], 0.1, weight_decay=0.01).step()
    return weight


def by_hand(weight, gradient):
    with torch.no_grad():
        weight -= 0.1 * (gradient / (gradient.abs() + 1e-8) + 0.01 * weight)
    return weight


@pytest.mark.parametrize("reference", [by_optimiser, by_hand])
def test_an_optimisers_step(reference):
    def step(weight, gradient, decay=0.01):
        optimiser = optax.adamw(0.1, weight_decay=decay)
        return weight + optimiser.update(gradient, optimiser.init(weight), weight)[0]

    inputs = normal(5, 4), normal(5, 4, seed=1)
    assert set(assert_agree(("jax", step), ("torch", reference), *inputs).sharpness) == {"output"}
    failure(("jax", lambda *a: step(*a, 0.011)), ("torch", reference), *inputs)


def test_a_port_without_reverse_mode_is_said_to_be_but_a_broken_backward_pass_fails():
    def looped(x):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, x))[1]

    cube = ("torch", lambda x: x**3)
    with pytest.warns(UserWarning, match="the subject has none"):
        assert "the subject has none" in str(assert_agree(("jax", looped), cube, normal(3)))
    broken = jax.custom_vjp(lambda x: x**3)
    broken.defvjp(lambda x: (x**3, x), lambda x, g: 1 / 0)
    assert "ZeroDivisionError" in failure(("jax", broken), cube, normal(3), answers=False)
    assert_agree(("jax", broken), cube, normal(3), gradients=False)
    assert "gradient" in failure(("torch", lambda x: x.detach() ** 3), cube, normal(3))


def test_another_module_is_judged_with_its_own_values():
    model, x = mlp(), normal(4, 6)
    other = copy.deepcopy(model)
    assert "2.bias gradient" in assert_agree(other, model, x).sharpness
    assert "2.bias gradient" in assert_agree(nn.Sequential(other), model, x).sharpness
    assert " gradient" in failure(copy.deepcopy(model).requires_grad_(False), model, x)
    other[2].bias.data[1] += 1e-3
    assert "they part at 2" in failure(other, model, x)


def test_a_compiled_module_is_judged_as_it_runs():
    def lossy(graph, examples):
        return lambda *inputs: [each + each.detach() * 1e-3 for each in graph(*inputs)]

    model, x = mlp(), normal(4, 6)
    assert (
        "0.weight gradient"
        in assert_agree(torch.compile(model, backend="aot_eager"), model, x).sharpness
    )
    assert "/ float32 /" in failure(torch.compile(model, backend=lossy), model, x)


def test_checkpoints_sparse_gradients_and_inference_mode_are_no_obstacle():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return torch.utils.checkpoint.checkpoint(super().forward, x, use_reentrant=False)

    with torch.inference_mode(False):
        model, table = Checkpointed(*mlp()), nn.Embedding(5, 3, sparse=True)
    with torch.inference_mode():
        assert "single operation" not in str(assert_agree(("jax", mlp_port), model, normal(4, 6)))
    cut = ("jax", lambda p, at: jax.lax.stop_gradient(p["weight"])[at])
    assert "weight gradient" in failure(cut, table, np.array([1, 1, 4]))


def test_any_pytree_is_an_input():
    x, linear = normal(4, 6), eqx.nn.Linear(6, 3, key=jax.random.key(0))
    found = assert_agree(
        ("jax", lambda m, x: jax.vmap(m)(x)),
        ("torch", lambda m, x: F.linear(x, m.weight, m.bias)),
        linear,
        x,
    )
    assert "input 1.weight gradient" in found.sharpness
    graph, state = nnx.split(nnx.Linear(6, 3, rngs=nnx.Rngs(0)))
    merged = ("jax", lambda s, x: nnx.merge(graph, s)(x))
    assert_agree(merged, ("jax", lambda s, x: x @ s["kernel"][...] + s["bias"][...]), state, x)
    assert "bias" in failure(merged, ("jax", lambda s, x: x @ s["kernel"][...]), state, x)


def test_outputs_may_be_wrapped_and_hold_other_things():
    Output = dataclasses.make_dataclass("Output", ["logits", "cache"])
    wrapped = ("torch", lambda x: Output(x.sin(), object()))
    assert_agree(("jax", jnp.sin), wrapped, normal(3))
    failure(("jax", jnp.cos), wrapped, normal(3))
    assert "returned a NoneType" in failure(
        ("jax", lambda x: None), wrapped, normal(3), answers=False
    )


def test_indices_are_exact_apart_from_counted_ties():
    def last(x):
        return x.shape[1] - 1 - x[:, ::-1].argmax(1)

    x, reference = normal(9, 5), ("torch", lambda x: x.argmax(1))
    x[2, [1, 3]] = 7
    assert assert_agree(("jax", last), reference, x).unjudged == {"output": 1}
    failure(("jax", lambda x: last(x).at[4].add(1)), reference, x)
    big = ("torch", lambda n: n * 1001), np.array([2**40, 3])
    assert_agree(("jax", lambda n: n * 1001), *big)
    failure(("jax", lambda n: n * 1001 + (n > 9)), *big)


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
@pytest.mark.parametrize("x", [normal(8, 1024), abs(normal(2048)), normal(64, 256)], ids=np.shape)
def test_a_half_precision_sum_needs_a_float32_accumulator(x, dtype):
    def summed(accumulator):
        def run(x):
            start = jnp.zeros(x.shape[:-1], accumulator or x.dtype)
            return jax.lax.scan(lambda a, b: (a + b, None), start, x.T)[0].astype(x.dtype)

        return "jax", run

    sides = ("torch", lambda x: x.sum(-1)), x.astype(dtype)
    assert_agree(summed("float32"), *sides)
    assert f"less accurate in {np.dtype(dtype)}" in failure(summed(None), *sides)


def test_a_module_in_bfloat16():
    model, x = mlp().bfloat16(), torch.tensor(normal(4, 6)).bfloat16()
    assert_agree(("jax", mlp_port), model, x)
    failure(("jax", lambda p, x: mlp_port(p, x) * 1.02), model, x)


def softmax(x):
    shares = np.exp(x - x.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("reference", "right", "wrong", "x"),
    [
        (softmax, jax.nn.softmax, lambda x: jax.nn.softmax(x * 1.000001), normal(9, 300)),
        (np.expm1, jnp.expm1, lambda x: jnp.exp(x) - 1, 1e-5 * normal(9)),
        (lambda x: x @ x.T, lambda x: x @ x.T, lambda x: x.T @ x, abs(normal(300, 300))),
        (lambda x: float(x.mean()), jnp.mean, lambda x: x[1:].mean(), abs(normal(9000))),
        (lambda x: np.tanh(x.astype("f4")).astype(float), jnp.tanh, jnp.sin, normal(99)),
    ],
)
def test_a_numpy_reference(reference, right, wrong, x):
    assert "only outputs were compared" in str(
        assert_agree(("jax", right), ("numpy", reference), x)
    )
    failure(("jax", wrong), ("numpy", reference), x)
    assert_agree(("numpy", reference), ("jax", right), x)


@pytest.mark.parametrize(
    ("subject", "reference", "message"),
    [
        (("jax", lambda x: x), nn.Dropout(), r"random numbers; switch dropout off with \.eval"),
        (nn.Dropout(), ("jax", lambda x: x), "random numbers"),
        (("jax", jnp.sin), ("numpy", lambda x: x + np.random.rand()), "random numbers"),
        (("jax", jnp.sin), ("tensorflow", abs), "'tensorflow' is not one of jax, torch, numpy"),
        (("jax", jnp.sin), ("torch", torch.autocast("cpu")(torch.sin)), "under autocast"),
        (jnp.sin, ("torch", torch.sin), "a side is a pair"),
        (("jax", jnp.sin), ("numpy", np.fft.fft), "return real and imaginary parts"),
        (("jax", lambda x: x), nn.Linear(64, 2), r"f\(params, \*inputs\)"),
        (("jax", lambda p, x: x), nn.LazyLinear(2), "has no values yet"),
        (("jax", lambda p, x: x), nn.Linear(64, 2).double(), "must have the same dtype"),
    ],
)
def test_what_cannot_be_judged_says_what_to_change(subject, reference, message):
    with pytest.raises(CannotJudge, match=message):
        assert_agree(subject, reference, normal(64))
