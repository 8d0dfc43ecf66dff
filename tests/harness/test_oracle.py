"""The oracle against mpmath, whose gradients are finite differences of the plain formula."""

import itertools

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fidelity.backends.call import UNIT
from fidelity.cases.case import Layout, Target
from fidelity.cases.recipes import generator
from fidelity.scales import wide
from fidelity.suites.delayed_dense import higher, oracle, recipes
from fidelity.suites.delayed_dense.inputs import LayerInputs
from fidelity.suites.delayed_dense.rules import DCLS, DEFINITION

to_mp = np.vectorize(lambda value: mpmath.mpf(float(value)), otypes=[object])


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(1400):  # a difference of shares near 1 must reach the least float64
        yield


def exactly(value):
    value = wide.widen(value)
    return to_mp(value.high) + to_mp(value.low)


def shares(delay, sigma, taps, epsilon):
    if not sigma:
        return [mpmath.mpf(k == round(float(delay))) for k in range(taps)]
    density = [mpmath.exp(-((k - delay) ** 2) / (2 * sigma**2)) for k in range(taps)]
    return [d / (sum(density) + epsilon) for d in density]


def reference(case, rule, moved=None):
    steps, batch, inputs, outputs, taps = case.layout.shape
    arrays = dict(case.arrays)
    if rule.clamps:
        arrays["delay"] = np.clip(case["delay"], 0, taps - 1)
    x, w, c, bias, delay, sigma = (
        np.asarray(to_mp(arrays[name]) + (moved or {}).get(name, 0))
        for name in ("x", "kernel", "cotangent", "bias", "delay", "sigma")
    )
    y, dx, dw, dd, h = 0 * c + bias, 0 * x, 0 * w, 0 * w, mpmath.mpf(2) ** -150
    for i, j in np.ndindex(inputs, outputs):
        g, up, down = (shares(delay[i, j] + e, sigma[()], taps, rule.epsilon) for e in (0, h, -h))
        for t, b, k in itertools.product(range(steps), range(batch), range(taps)):
            if t >= k:
                y[t, b, j] += w[i, j] * g[k] * x[t - k, b, i]
                dx[t - k, b, i] += w[i, j] * g[k] * c[t, b, j]
                dw[i, j] += g[k] * x[t - k, b, i] * c[t, b, j]
                dd[i, j] += w[i, j] * (up[k] - down[k]) / (2 * h) * x[t - k, b, i] * c[t, b, j]
    return {"output": y, "x": dx, "kernel": dw, "delay": dd, "bias": c.sum((0, 1))}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("mode", "rule"), [("gaussian", DEFINITION), ("deployed", DEFINITION), ("gaussian", DCLS)]
)
@given(data=st.data(), shape=st.sampled_from([(5, 2, 2, 2, 4), (2, 1, 3, 1, 7), (3, 1, 1, 2, 1)]))
def test_the_oracle_errs_by_under_a_hundredth_of_a_score(dtype, mode, rule, data, shape):
    layout = Layout(mode, Target(dtype), shape)
    (case,) = data.draw(LayerInputs([layout], stated=rule != DEFINITION).cases(layout))
    wanted = reference(case, rule)
    for name, exact in oracle.exact([case], rule).items():
        error = abs(exactly(exact.value[0]) - wanted[name])
        assert (error / exact.scale[0] / UNIT[dtype]).max() < 0.01, name


def test_blocks_of_channels_and_batches_of_cases_change_nothing(monkeypatch):
    layout, rng = Layout("gaussian", Target("float32"), (6, 2, 5, 3, 4)), generator(0)
    cases = [recipes.cook(recipes.Recipe(sigma=s), layout, rng) for s in ("half", "wide")]
    whole = oracle.exact(cases)
    monkeypatch.setattr(oracle, "BLOCK", 100)
    for name, exact in oracle.exact(cases[1:]).items():
        np.testing.assert_allclose(exact.value[0], whole[name].value[1], rtol=1e-11)
        np.testing.assert_allclose(exact.scale[0], whole[name].scale[1], rtol=1e-11)


def test_wide_exp_is_good_to_70_bits():
    values = wide.Wide(np.random.default_rng(0).uniform(-600, 5, 300)) / 3
    wanted = np.array([mpmath.exp(value) for value in exactly(values)])
    assert abs(exactly(wide.exp(values)) / wanted - 1).max() < 2.0**-70


def test_wide_products_stay_wide_in_the_tails():
    rng = np.random.default_rng(0)
    a, b = (np.ldexp(rng.normal(size=s), rng.integers(-200, 1, s)) for s in [(6, 40), (40, 5)])
    error = abs(exactly(wide.Wide(a) @ b) - to_mp(a) @ to_mp(b))
    assert (error / (abs(a) @ abs(b))).max() < 2.0**-62


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_higher_derivatives_are_the_differences_of_the_first(dtype):
    recipe = recipes.Recipe(bias="normal", sigma="narrow")
    case = recipes.cook(recipe, Layout("gaussian", Target(dtype), (4, 1, 1, 2, 3)), generator(0))
    h = mpmath.mpf(2) ** -60

    def slope(name, **direction):
        up, down = (
            reference(case, DEFINITION, {k: to_mp(v) * step for k, v in direction.items()})[name]
            for step in (h, -h)
        )
        return (up - down) / (2 * h)

    wanted = {
        "tangent": slope("output", **higher.direction(case)),
        "curvature": slope("delay", delay=1),
        "mixed": slope("kernel", delay=1),
        "sigma": slope("kernel", sigma=1) * to_mp(case["kernel"]),
    }
    for name, exact in higher.exact([case]).items():
        error = abs(exactly(exact.value[0]) - wanted[name])
        assert (error / exact.scale[0] / UNIT[dtype]).max() < 0.01, name
