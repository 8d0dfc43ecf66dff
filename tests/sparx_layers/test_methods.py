"""Speed must not cost a right answer."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import apply, arrays, by_definition

from sparx.conv import cost, deployed, spectral
from sparx.conv.routes import routes
from sparx.functional import delayed_dense
from sparx.platforms import forms_of

BIG = cost.Shape(steps=120, batch=4, inputs=48, outputs=48, taps=41)
NARROW = cost.Shape(steps=200, batch=16, inputs=24, outputs=24, taps=2)


def big(**options):
    x, params = arrays(BIG.steps, (BIG.batch,), BIG.inputs, BIG.outputs, BIG.taps - 1)
    layer = jax.jit(lambda p, x: apply(p, x, 2.0, BIG.taps - 1, **options))
    return np.float32(x > 1), params, layer


def test_auto_chooses_by_shape_and_platform():
    assert routes(BIG, "auto", False, "cpu") == ("spectral", "direct")
    assert routes(NARROW, "auto", False, "cpu") == ("direct",)
    assert routes(BIG, "auto", True, "cpu") == ("deployed",)
    assert routes(NARROW, "auto", True, "cpu") == ("direct", "deployed")
    assert routes(BIG, "auto", True, "cuda") == ("deployed",)
    assert routes(BIG, "auto", False, "other") == ("direct",)


def test_auto_takes_the_transform_for_spikes():
    x, params, auto = big()
    np.testing.assert_array_equal(auto(params, x), big(method="spectral")[2](params, x))
    assert (auto(params, x) != big(method="direct")[2](params, x)).any()


@pytest.mark.parametrize("background", [0, 1e-6, 1])
@pytest.mark.parametrize("shock", [np.nan, np.inf, 1e6, 3e38])
def test_under_auto_a_shock_stays_within_its_causal_reach(shock, background):
    x, params, auto = big()
    params["bias"] *= 0
    x *= background
    calm = big(method="direct")[2](params, x)
    x[50, 1, 3] = shock * (background or 1)
    outside = np.ones(calm.shape, bool)
    outside[50 : 50 + BIG.taps, 1] = False
    np.testing.assert_allclose(auto(params, x)[outside], calm[outside], atol=1e-5 * background)


@pytest.mark.parametrize(
    "options", [{"method": "direct"}, {"precision": "highest"}, {"precision": ("high", "highest")}]
)
def test_the_direct_method_is_exactly_causal(options):
    x, params, layer = big(**options)
    before = layer(params, x)
    x[60:] = 1 - x[60:]
    np.testing.assert_array_equal(layer(params, x)[:60], before[:60])


def test_a_silent_channel_gets_exactly_zero_gradients():
    x, params, auto = big()
    x[:, :, 5] = 0
    grads = jax.grad(lambda p: (auto(p, x) ** 2).sum())(params)
    for name in ("kernel", "delay"):
        assert not grads[name][5].any()
        assert grads[name][4].all()


def test_a_dense_deployed_layer_still_delivers_nan_to_one_step():
    x, params = arrays(NARROW.steps, (NARROW.batch,), NARROW.inputs, NARROW.outputs, 1)
    x[7, 0, 0] = np.nan
    assert np.isnan(apply(params, x, 0, 1)).sum() == NARROW.outputs


@pytest.mark.parametrize("transposed", [False, True])
def test_ragged_tiles_and_groups_change_nothing(monkeypatch, transposed):
    x, params = arrays(23, (7,))

    def outcome(method):
        y, pull = jax.vjp(lambda p, x: apply(p, x, 0.8, method=method), params, x)
        return jax.tree.leaves((y, pull(y)))

    tiles = cost.Tiling(0, 4, 2, rows=3, down=3, across=3, groups=4, transposed=transposed)
    monkeypatch.setattr(spectral, "tiling", lambda shape: tiles)
    for got, wanted in zip(
        jax.jit(outcome, static_argnums=0)("spectral"), outcome("direct"), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())


def test_a_large_kernel_is_built_in_a_loop_with_the_same_result(monkeypatch):
    x, params = arrays()

    def outcome():
        return jax.tree.leaves(jax.value_and_grad(lambda p: (apply(p, x, 0.8) ** 2).sum())(params))

    whole = outcome()
    monkeypatch.setattr("sparx.nn.kernels.LOOP_SIZE", 60)
    for got, wanted in zip(outcome(), whole, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4)


def results(method, params, x, cotangent):
    def layer(params, x):
        return apply(params, x, 30.0, BIG.taps - 1, method=method)

    y, pull = jax.vjp(layer, params, x)
    tangent = jax.jvp(lambda x: layer(params, x), (x,), (cotangent,))[1]
    return jax.tree.leaves((y, tangent, pull(cotangent)))


RESULTS = jax.jit(results, static_argnums=0)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
@pytest.mark.parametrize(
    "pattern", ["late", "apart", "by channel", "groups", "fading", "tiny", "one lasts"]
)
def test_auto_has_the_zeros_and_the_small_values_of_the_direct_method(pattern, platform):
    x, params, _ = big()
    del params["bias"]
    cotangent = np.random.default_rng(1).normal(size=x.shape).astype(np.float32)
    if pattern == "late":
        x[:37] = cotangent[70:] = 0
    elif pattern == "apart":
        x[60:, :, :24] = cotangent[:-1] = 0
    elif pattern == "by channel":
        x[20:, :, :24] = cotangent[:80, :, :24] = 0
    elif pattern == "groups":
        params["kernel"][:24, 24:] = params["kernel"][24:, :24] = 0
        x[:70, :, :24] = cotangent[30:, :, :24] = 0
    elif pattern == "tiny":
        cotangent *= 1e-30
    else:
        cotangent *= np.float32(0.7) ** np.arange(BIG.steps, dtype=np.float32)[::-1, None, None]
        if pattern == "one lasts":
            cotangent[:, :, 0], x[40:] = 1, 0
    with forms_of(platform):
        auto, direct = (RESULTS(method, params, x, cotangent) for method in ("auto", "direct"))
    for got, wanted in zip(auto, direct, strict=True):
        assert not got[wanted == 0].any()
        assert (abs(got - wanted) <= 1e-4 * abs(wanted).max(-1, keepdims=True)).all()
    assert (auto[0] != direct[0]).any()
    if pattern == "one lasts":
        np.testing.assert_allclose(auto[3], direct[3], rtol=0.01)


@pytest.mark.parametrize(
    "precision", ["F32_F32_F32", jax.lax.DotAlgorithmPreset.F32_F32_F32, ["high", "highest"]]
)
def test_any_precision_of_a_dot_is_taken(precision):
    x, params = arrays()

    def outcome(**options):
        y, pull = jax.vjp(lambda p, x: apply(p, x, 0.8, **options), params, x)
        return jax.tree.leaves((y, pull(y)))

    for got, wanted in zip(jax.jit(lambda: outcome(precision=precision))(), outcome(), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())


@pytest.mark.parametrize(("streamed", "traced"), [(False, False), (True, True)])
def test_the_deployed_gradients_need_no_dense_convolution(streamed, traced):
    x, params = arrays(steps=171, batch=(25,), inputs=33, outputs=35, max_delay=40)
    history = x[:40] if streamed else None

    def ours(params, x, sigma):
        sigma = sigma if traced else 0
        return delayed_dense(x, **params, sigma=sigma, max_delay=40, history=history)

    def plainly(params, x, sigma):
        return by_definition(params, jnp.concatenate([history, x]) if streamed else x, 0, 40)[-171:]

    slopes = [
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1))) for f in (ours, plainly)
    ]
    got, wanted = (each(params, x, 0.0) for each in slopes)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-3), got, wanted)
    assert traced or "convolution" not in slopes[0].lower(params, x, 0.0).as_text()


@pytest.mark.parametrize(
    ("sizes", "form", "sigma"),
    [
        ((90, 40, 15, 9, 5), cost.by_recording, 0.8),
        ((9, 3, 40, 4, 5), cost.narrows, 0.8),
        ((70, 11, 5, 130, 5), lambda s: s.steps * s.batch > deployed.SHORT_RUN, 0),
    ],
    ids=["by recording", "one wide product", "short runs"],
)
def test_the_forms_for_particular_shapes_follow_the_definition(sizes, form, sigma):
    steps, batch, inputs, outputs, taps = sizes
    assert form(cost.Shape(*sizes))
    x, params = arrays(steps, (batch,), inputs, outputs, taps - 1)
    got = jax.jit(lambda x: apply(params, x, sigma, taps - 1, method="direct"))(x)
    expected = jax.jit(lambda x: by_definition(params, x, sigma, taps - 1))(x)
    np.testing.assert_allclose(got, expected, atol=2e-5)
