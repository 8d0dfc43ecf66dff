"""The layer's further options. The suite `delayed-dense-variants` judges their numbers."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import torch
from DCLS.construct.modules import Dcls1d
from flax import nnx
from support import arrays, by_definition

import sparx.nnx
from sparx import functional
from sparx.interop import from_dcls, to_dcls
from sparx.nn import LIF, DelayedDense, delay_kernel
from sparx.platforms import forms_of

KEY = jax.random.key(0)
X = arrays()[0]


def in_dcls(layer):
    padded = torch.nn.functional.pad(torch.tensor(X).permute(1, 2, 0), (6, 0))
    return layer(padded).permute(2, 0, 1)


@pytest.mark.parametrize(
    ("version", "count", "groups", "learned"),
    [("gauss", 3, 2, True), ("max", 2, 1, False), ("max", 1, 2, True), ("v1", 2, 2, False)],
)
def test_every_version_converts_both_ways(version, count, groups, learned):
    torch.manual_seed(0)
    theirs = Dcls1d(4, 6, count, dilated_kernel_size=7, groups=groups, version=version)
    theirs.P.data.uniform_(-3, 3)
    if version != "v1":
        theirs.SIG.data.normal_()
    layer, variables, sigma, _ = from_dcls(theirs, learn_width=learned)
    y = in_dcls(theirs)
    np.testing.assert_allclose(layer.apply(variables, X, sigma), y.detach(), atol=1e-5)
    back = to_dcls(variables["params"], layer, sigma, version=version, groups=groups)
    assert back.keys() == theirs.state_dict().keys()
    for name, tensor in theirs.state_dict().items():
        wanted = tensor.abs() if name == "SIG" and not learned else tensor
        np.testing.assert_allclose(back[name], wanted, atol=1e-6)
    if learned:
        y.square().sum().backward()
        slopes = jax.grad(lambda v: (layer.apply(v, X, sigma) ** 2).sum())(variables)["params"]
        ours = to_dcls(
            variables["params"] | {"kernel": slopes["width"]}, layer, sigma, groups=groups
        )
        np.testing.assert_allclose(ours["weight"], theirs.SIG.grad[0], atol=1e-4)


@pytest.mark.parametrize("delay_type", ["axonal", "dendritic"])
def test_shared_delays_are_synaptic_ones_that_are_equal(delay_type):
    layer = DelayedDense(5, 6, kernel_count=2, delay_type=delay_type)
    params = layer.init(KEY, X, 1.0)["params"]
    assert params["delay"].shape == ((2, 4, 1) if delay_type == "axonal" else (2, 1, 5))
    theirs = Dcls1d(4, 5, 2, dilated_kernel_size=7)
    theirs.load_state_dict({k: torch.tensor(v) for k, v in to_dcls(params, layer, 0.8).items()})
    np.testing.assert_allclose(
        layer.apply({"params": params}, X, 0.8), in_dcls(theirs).detach(), atol=1e-5
    )

    def slopes(params):
        return jax.grad(lambda p, x: (layer.apply({"params": p}, x, 0.8) ** 2).sum(), (0, 1))(
            params, X
        )

    with forms_of("cuda"):
        elsewhere = jax.jit(slopes)(params)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), elsewhere, jax.jit(slopes)(params)
    )


@pytest.mark.parametrize(
    "options", [{"delay_type": "axonal"}, {"delay_type": "dendritic"}, {"kernel_count": 2}]
)
def test_deployed_a_nan_arrives_only_where_it_is_delivered(options):
    layer, x = DelayedDense(3, 6, **options), X.copy()
    variables, x[2, 0, 1] = layer.init(KEY, X, 0), np.nan
    delay = np.broadcast_to(variables["params"]["delay"], variables["params"]["kernel"].shape)
    y = jax.jit(layer.apply)(variables, x, 0.0)
    assert set(np.argwhere(np.isnan(y))[:, 0]) == set(2 + delay[..., 1, :].round().ravel())


def test_converted_groups_stay_apart_in_training():
    layer, variables, sigma, _ = from_dcls(Dcls1d(4, 6, 1, dilated_kernel_size=7, groups=2))
    params, optimiser = variables["params"], optax.adamw(0.1, weight_decay=0.5)

    @jax.jit(static_argnums=0)
    def step(layer, params):
        slopes = jax.grad(lambda p: layer.apply({"params": p}, X, sigma).sum())(params)
        return optax.apply_updates(
            params, optimiser.update(slopes, optimiser.init(params), params)[0]
        )

    trained = step(layer, params)
    np.testing.assert_array_equal(trained["kernel"] != params["kernel"], layer.mask)
    assert to_dcls(trained, 6, sigma, groups=2)["weight"].shape == (6, 2, 1)
    grown = trained | {"kernel": jnp.where(np.asarray(layer.mask), trained["kernel"], np.nan)}
    np.testing.assert_array_equal(*(layer.apply({"params": p}, X, sigma) for p in (grown, trained)))
    np.testing.assert_array_equal(*(to_dcls(p, layer, sigma)["weight"] for p in (grown, trained)))
    with pytest.raises(ValueError, match="12 synapses join two"):
        to_dcls(grown, 6, sigma, groups=2)
    np.testing.assert_array_equal(layer.init(KEY, X, 0)["params"]["kernel"] != 0, layer.mask)


def test_a_learned_width_of_any_value_is_safe_and_zero_still_deploys():
    layer = DelayedDense(5, 6, learn_width=True)
    params = layer.init(KEY, X, 0.27)["params"]
    params["width"] = jnp.resize(jnp.array([-1e30, -3, -0.27, 0, 1e30]), (4, 5))
    y, slopes = jax.value_and_grad(lambda p: layer.apply({"params": p}, X, 0.27).sum())(params)
    assert all(np.isfinite(a).all() for a in (y, *slopes.values()))
    deployed = DelayedDense(5, 6).apply({"params": params}, X, 0)
    np.testing.assert_allclose(
        jax.jit(layer.apply)({"params": params}, X, 0.0), deployed, atol=1e-6
    )


def test_a_triangle_narrows_to_the_nearest_lag():
    np.testing.assert_allclose(delay_kernel(1.25, 3, 1, "triangle"), [0, 0.75, 0.25, 0])
    for sigma in (0.7, 0.5, 0.1, 0):
        np.testing.assert_array_equal(delay_kernel(1.25, 3, sigma, "triangle"), [0, 1, 0, 0])
    np.testing.assert_array_equal(delay_kernel(1.5, 3, 0.5, "triangle"), [0, 0, 1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((5, 4))}, r"mask must have shape \[in, out\]"),
        ({"mask": np.full((4, 5), 0.5)}, "only 0 and 1"),
        ({"delay_type": "somatic"}, "delay_type must be"),
        ({"interpolation": "v1"}, "interpolation must be"),
        ({"kernel_count": 0}, "at least 1"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        DelayedDense(5, 6, **options).init(KEY, X, 1.0)


def test_the_function_streams_and_names_a_wrong_shape():
    _, params = arrays()
    whole = functional.delayed_dense(X, **params, sigma=0.5, max_delay=6)
    history = functional.advance(np.zeros((6, 2, 4), np.float32), X[:5])
    rest = functional.delayed_dense(X[5:], **params, sigma=0.5, max_delay=6, history=history)
    np.testing.assert_allclose(rest, whole[5:], atol=1e-5)
    for change, message in [({"delay": np.ones(4)}, "if axonal"), ({"history": X}, "the history")]:
        with pytest.raises(ValueError, match=message):
            functional.delayed_dense(X, **params | change, sigma=0.5, max_delay=6)


def test_nnx_modules_stream_under_jit_and_start_again():
    class Model(nnx.Module):
        def __init__(self):
            self.layer = sparx.nnx.DelayedDense(4, 5, 6, mask=np.tri(4, 5), rngs=nnx.Rngs(0))
            self.neuron, self.readout = sparx.nnx.LIF(learn_tau=True), sparx.nnx.LI()

        def __call__(self, x):
            return self.readout(self.neuron(self.layer(x, 0.5)))

    model, run = Model(), nnx.jit(lambda model, x: model(x))
    whole = run(model, X)
    assert whole.any()
    for _ in range(2):
        sparx.nnx.start_stream(model)
        np.testing.assert_allclose(np.concatenate([run(model, x) for x in np.split(X, 3)]), whole)
    sparx.nnx.end_stream(model)
    np.testing.assert_array_equal(run(model, X), whole)


def test_a_recurrent_connection_under_scan_has_its_history():
    class Cell(nn.Module):
        @nn.compact
        def __call__(self, carry, current):
            history, membrane, spikes = carry
            history, back = DelayedDense(1, 4, name="loop").step(history, spikes, 0)
            membrane, spikes = LIF(reset="zero").step(membrane, current + back)
            return (history, membrane, spikes), spikes

    scanned = nn.scan(Cell, variable_broadcast="params", split_rngs={"params": False})()
    carry, x = (jnp.zeros((4, 1)), jnp.zeros(1), jnp.zeros(1)), np.eye(10, 1, dtype=np.float32)
    variables = scanned.init(KEY, carry, x)
    variables["params"]["loop"] |= {"kernel": jnp.ones((1, 1)), "delay": jnp.full((1, 1), 3.0)}
    assert np.flatnonzero(scanned.apply(variables, carry, x)[1]).tolist() == [0, 4, 8]


def test_the_options_hold_on_the_transform_too():
    options = {"kernel_count": 2, "interpolation": "triangle", "mask": np.tri(4, 5)}
    direct, spectral = (
        DelayedDense(5, 6, method=m, learn_width=True, **options) for m in ("direct", "spectral")
    )
    variables = direct.init(KEY, X, 1.0)
    slopes = [
        jax.jit(jax.grad(lambda v, f=f: (f.apply(v, X, 1.0) ** 2).sum()))(variables)
        for f in (direct, spectral)
    ]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), *slopes)
    assert not slopes[1]["params"]["kernel"][:, 0, 1:].any()


def test_an_nnx_mask_is_state_and_no_parameter():
    def make():
        return sparx.nnx.DelayedDense(4, 5, 6, mask=jnp.tri(4, 5), rngs=nnx.Rngs(0))

    layer = make()
    restored = nnx.merge(nnx.graphdef(nnx.eval_shape(make)), nnx.state(layer))
    np.testing.assert_array_equal(restored(X, 0), layer(X, 0))
    assert sorted(nnx.state(layer, nnx.Param)) == ["bias", "delay", "kernel"]


@pytest.mark.parametrize("shared", [np.s_[:, :1], np.s_[:1]], ids=["axonal", "dendritic"])
def test_a_batch_that_the_filter_takes_in_turns(shared):
    x, params = arrays(steps=53, batch=(9,), inputs=70, outputs=80, max_delay=52)
    params["delay"] = params["delay"][shared]

    def ours(params, x):
        return functional.delayed_dense(x, **params, sigma=3.0, max_delay=52)

    got, wanted = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(params, x)
        for f in (ours, lambda params, x: by_definition(params, x, 3.0, 52))
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-3), got, wanted)
