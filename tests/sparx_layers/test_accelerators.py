"""A GPU's program is read as it is lowered, and run on a GPU or else imitated on the CPU."""

import functools
import re

import jax
import numpy as np
import pytest
from support import apply, arrays

from sparx import train
from sparx.conv import fourier
from sparx.models import SpikingMLP
from sparx.nn import LI, LIF, DelayedDense
from sparx.platforms import forms_of
from sparx.surrogate import ATan, Sigmoid
from sparx.train import recipe

pytestmark = pytest.mark.usefixtures("unoptimised")

KEY = jax.random.key(0)
KERNEL = "custom_call @__gpu$xla.gpu.triton"


def lowered(function, *arguments, platform="cuda"):
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=(platform,)).as_text()


def products(text):
    return re.findall(r"stablehlo\.(?:convolution|dot_general).*", text)


def assert_no_cpu_form(text):
    assert "stablehlo.while" not in text
    assert set(re.findall(r"hs_dilate = \[(\d+)\]", text)) <= {"1"}


def step(params, x, sigma, **options):
    y, pull = jax.vjp(lambda p, x: apply(p, x, sigma, 24, **options), params, x)
    return y, pull(y)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("method", ["auto", "direct", "spectral"])
def test_the_layers_program_has_no_loop_and_no_tf32(method, platform):
    x, params = arrays(100, (8,), 140, 256, 24)
    layer = functools.partial(step, method=method)
    text = lowered(layer, params, x, 0.5, platform=platform)
    assert_no_cpu_form(text)
    assert ("stablehlo.fft" in text) == (
        method == "spectral" or (method, platform) == ("auto", "cuda")
    )
    assert products(text)
    assert all("HIGHEST" in line for line in products(text))
    assert_no_cpu_form(lowered(functools.partial(layer, sigma=0), params, x, platform=platform))


def test_a_step_transforms_each_operand_and_result_once():
    x, params = arrays(40, (2,), 4, 5, 24)
    with forms_of("cuda"):
        program = jax.jit(functools.partial(step, method="spectral")).lower(params, x, 0.5)
    assert program.compile().as_text().count("fft_type=") == 6


def test_tf32_is_used_only_when_asked_for():
    x, params = arrays(20, (2,), 4, 5, 24)
    asked = lowered(
        functools.partial(step, sigma=0.5, precision="default", method="direct"), params, x
    )
    with jax.default_matmul_precision("tensorfloat32"):
        everywhere = lowered(functools.partial(step, sigma=0.5, method="direct"), params, x)
    assert "HIGHEST" not in asked + everywhere
    named = lowered(functools.partial(step, sigma=0.5, precision="TF32_TF32_F32_X3"), params, x)
    assert {"num_primitive_operations = 3" in line for line in products(named)} == {True}
    dense = SpikingMLP((3,), 2)
    text = lowered(dense.apply, jax.eval_shape(dense.init, KEY, x), x)
    assert {"HIGHEST" in line for line in products(text)} == {True}


def test_the_networks_step_has_no_loop_and_a_few_kernels_a_layer():
    model = SpikingMLP.snn_delays()
    state = jax.eval_shape(lambda: recipe.start(recipe.begin(model, KEY, 140)))
    batch = train.Batch(np.zeros((100, 8, 140), np.float32), np.zeros(8, int), (100, 8))
    rates = train.rates(0, 8)
    text = lowered(functools.partial(train.step, model), state, batch, rates, KEY)
    assert_no_cpu_form(text)
    assert 6 <= text.count(KERNEL) <= 9 + 3 * 5
    assert not waits_for_the_host(functools.partial(train.step, model), state, batch, rates, KEY)


def waits_for_the_host(function, *arguments):
    """A branch does, unless its condition is the platform, which is a constant."""
    waiting = []
    for body in lowered(function, *arguments).split("func.func"):
        fixed = set(re.findall(r"(%\w+) = stablehlo.constant", body))
        for result, index in re.findall(r'(%\w+)\S* = "stablehlo\.(?:case|if)"\((%\w+)\)', body):
            fixed.add(result) if index in fixed else waiting.append(index)
    return waiting


@pytest.mark.parametrize("sigma", [0.5, 0])
def test_the_layer_chooses_its_route_on_the_device(sigma):
    x, params = arrays(100, (8,), 140, 256, 24)
    assert not waits_for_the_host(functools.partial(step, sigma=sigma), params, x)
    assert not waits_for_the_host(step, params, x, sigma)
    with jax.enable_x64():  # which Triton's products do not take
        assert waits_for_the_host(step, params, np.float64(x), sigma)


def test_the_deployed_layer_is_one_kernel_and_can_still_be_exported():
    x, params = arrays(100, (8,), 140, 256, 24)
    deployed = functools.partial(apply, sigma=0, max_delay=24)
    text = lowered(deployed, params, x)
    assert (text.count(KERNEL), products(text)) == (1, [])
    assert products(
        jax.export.export(jax.jit(deployed), platforms=["cuda"])(params, x).mlir_module()
    )


def on(platform, function, *arguments):
    if platform == "cuda" and jax.default_backend() == "gpu":
        return jax.tree.leaves(jax.device_get(jax.jit(function)(*arguments)))
    with forms_of(platform), jax.default_device(jax.devices("cpu")[0]):
        return jax.tree.leaves(jax.jit(function)(*arguments))


def assert_alike(function, *arguments, within=1e-5):
    for got, wanted in zip(*(on(p, function, *arguments) for p in ("cuda", "cpu")), strict=True):
        np.testing.assert_allclose(got, wanted, atol=within * np.nanmax(abs(wanted)))


@pytest.mark.parametrize("sigma", [0.8, 0])
@pytest.mark.parametrize("method", ["auto", "direct", "spectral"])
def test_the_layer_gives_the_cpus_results(method, sigma, monkeypatch):
    monkeypatch.setattr(fourier, "SPECTRUM", 100 if sigma else 2**24)  # in blocks, or whole
    x, params = arrays(150, (3,), 4, 5, 24)
    assert_alike(functools.partial(step, sigma=sigma, method=method), params, x)


@pytest.mark.parametrize("sigma", [0.8, 0])
def test_wild_operands_of_several_tiles_give_the_cpus_results(sigma):
    """Sigma is traced, so every kernel is in the program."""
    x, params = arrays(75, (9,), 70, 67, 9)
    x[5] *= 1e6
    x[-1, 0, 0] = np.nan
    cotangent = np.random.default_rng(1).normal(size=(75, 9, 67)).astype(np.float32)
    cotangent[40] *= 1e-6

    def run(params, x, sigma):
        y, pull = jax.vjp(lambda p, x: apply(p, x, sigma, 9, method=method), params, x)
        return y[15:], pull(cotangent)

    method = "auto"
    got = on("cuda", run, params, x, sigma)
    method = "direct"
    for ours, wanted in zip(got, on("cpu", lambda *a: run(*a), params, x, sigma), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5 * np.nanmax(abs(wanted)))


@pytest.mark.parametrize(("steps", "dtype"), [(1, "float32"), (9, "bfloat16"), (40, "float64")])
def test_so_does_a_short_stream_in_any_dtype(steps, dtype):
    def streamed(params, x):
        layer = DelayedDense(5, 24, dtype=dtype)
        first, state = layer.apply({"params": params}, x, 0.8, mutable="state")
        rest, _ = layer.apply({"params": params, **state}, x, 0.8, mutable="state")
        return (LI().apply({}, first + rest) ** 2).sum()

    x, params = arrays(steps, (3,), 4, 5, 24, float)
    within = {"float32": 1e-5, "bfloat16": 0.03, "float64": 1e-13}[dtype]
    with jax.enable_x64(dtype == "float64"):
        assert_alike(jax.grad(streamed, (0, 1)), params, x, within=within)


def test_a_deployed_spike_arrives_exactly():
    x = np.float32(np.random.default_rng(0).random((100, 16, 1)) < 0.1)
    params = {"kernel": np.ones((1, 1), np.float32), "delay": np.full((1, 1), 20, np.float32)}
    np.testing.assert_array_equal(on("cuda", lambda: apply(params, x, 0, 24))[0][20:], x[:-20])


@pytest.mark.parametrize("platform", ["cuda", "other"])
def test_the_deployed_layer_delivers_what_is_not_finite_as_a_cpu_does(platform):
    x, params = arrays(70, (2,), 4, 5, 24)
    x[3, 0, 0], x[9, 1, :], x[40, 0, 2] = np.nan, np.inf, -np.inf
    params["delay"][:2], params["kernel"][2, 0] = 5, 0
    got, wanted = (on(p, lambda: apply(params, x, 0, 24))[0] for p in (platform, "cpu"))
    assert np.isinf(wanted).any()
    np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("reset", "surrogate", "detached"),
    [
        ("zero", ATan, True),
        ("zero", Sigmoid, False),
        ("subtract", ATan, False),
        ("subtract", Sigmoid, True),
        (None, None, None),
    ],
)
def test_the_neurons_kernel_matches_the_loop_in_every_derivative(reset, surrogate, detached):
    x = np.random.default_rng(0).normal(0.4, 1, (9, 2, 70)).astype(np.float32)

    def loss(x, tau, threshold, alpha):
        neuron = LIF(tau, threshold, reset, surrogate(alpha), detached) if reset else LI(tau)
        first, state = neuron.apply({}, x[:4], mutable="state")
        rest, _ = neuron.apply(state, x[4:], mutable="state")
        return (first * x[:4]).sum() + (rest * x[4:] ** 2).sum()

    def derivatives(*point):
        return jax.jvp(jax.value_and_grad(loss, (0, 1, 2, 3)), point, point)

    assert_alike(derivatives, x, 2.0, 0.9, 3.0, within=1e-4)


def test_a_training_step_matches_the_cpus_also_under_vmap():
    model = SpikingMLP.snn_delays((6, 5), 3, taps=9)
    state = recipe.start(recipe.begin(model, KEY, 4))
    x = np.random.default_rng(0).poisson(1, (20, 4, 4)).astype(np.float32)

    def gradients(x):
        batch = train.Batch(x, np.arange(4) % 3, (18, 3))
        return train.step(model, state, batch, train.rates(4, 8, 9), KEY, watch=True)[1][
            "gradients"
        ]

    assert_alike(gradients, x, within=1e-4)
    assert_alike(jax.vmap(jax.grad(lambda x: (LIF().apply({}, x) * x).sum()), 1), x)
