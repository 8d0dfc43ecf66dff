import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import apply, arrays

from sparx.nn import delay_kernel


def response(delay, taps=3, sigma=0.5, dtype=np.float32, **options):
    """One synapse of weight 1, answering an impulse."""
    params = {"kernel": jnp.ones((1, 1), jnp.float32), "delay": jnp.reshape(delay, (1, 1))}
    return apply(params, np.eye(taps, 1, dtype=dtype), sigma, taps - 1, **options)[:, 0]


@pytest.mark.parametrize(("delay", "lag"), [(0.5, 0), (1.5, 2), (2.5, 2), (-1, 0), (np.inf, 6)])
def test_deploying_rounds_half_to_even_and_clamps(delay, lag):
    np.testing.assert_array_equal(response(float(delay), 7, 0), np.eye(7)[lag])
    np.testing.assert_array_equal(delay_kernel(delay, 6, 0), np.eye(7)[lag])


@pytest.mark.parametrize(("outside", "end"), [(-3.0, 0.0), (-1e30, 0.0), (9.0, 2.0)])
def test_a_delay_outside_acts_as_the_end_and_both_get_its_whole_gradient(outside, end):
    slope = jax.grad(lambda d: response(d)[1])
    np.testing.assert_array_equal(response(outside), response(end))
    assert slope(outside) == slope(end)
    assert slope(end) == pytest.approx(float(slope(end + (1 - end) * 1e-5)), rel=1e-3)


def test_known_values():
    assert response(-1.0, 4)[0] == pytest.approx(0.8805, abs=5e-5)
    assert jax.hessian(lambda d: response(d)[1])(1.0) == pytest.approx(-2.68222, abs=1e-5)
    assert jax.grad(lambda s: response(1.0, sigma=s)[1])(0.27) == pytest.approx(-0.10627, abs=1e-5)
    assert float(response(3.3, 25, dtype=jnp.bfloat16)[3]) == pytest.approx(0.6694, abs=5e-5)


@pytest.mark.parametrize("sigma", [1e-2, 1e-20, 1e-37])
def test_a_narrow_gaussian_keeps_the_nearest_lags(sigma):
    np.testing.assert_array_equal(response(0.5, sigma=sigma), [0.5, 0.5, 0])
    assert jax.jacfwd(lambda d: response(d, sigma=sigma))(0.3).tolist() == [0, 0, 0]


def test_float64_is_float64_throughout():
    with jax.enable_x64():
        assert response(np.float32(3.25), 25, dtype=np.float64)[3] == pytest.approx(
            0.70413066, abs=5e-9
        )
        assert abs(1 - response(0.5, sigma=0.27, dtype=np.float64).sum()) < 1e-15
        params = {"kernel": np.array([[1 + 1e-9]]), "delay": np.zeros((1, 1))}
        assert apply(params, np.ones((1, 1), bool), 0)[0, 0] == 1 + 1e-9


@pytest.mark.parametrize("zero", [0.0, np.float32(0), jnp.zeros(()), np.zeros((4, 5))])
@pytest.mark.parametrize("traced", [False, True])
def test_any_zero_is_the_deployed_layer(zero, traced):
    x, params = arrays()

    def outcome(sigma):
        y, pull = jax.vjp(lambda p: apply(p, x, sigma), params)
        return y, pull(y)[0]

    y, grads = (jax.jit(outcome) if traced else outcome)(zero)
    np.testing.assert_allclose(y, outcome(0)[0], atol=1e-6)
    np.testing.assert_allclose(grads["kernel"], outcome(0)[1]["kernel"], rtol=1e-5, atol=1e-5)
    assert not grads["delay"].any()


def test_each_synapse_may_have_its_own_width():
    delay, sigma = np.array([1.3, 2.5, 0.2]), np.array([0.4, 0, 3])
    alone = [delay_kernel(d, 4, s) for d, s in zip(delay, sigma, strict=True)]
    np.testing.assert_allclose(delay_kernel(delay, 4, sigma), np.transpose(alone), rtol=1e-6)


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_a_nan_delay_gives_nan(sigma):
    assert np.isnan(response(np.nan, sigma=sigma)).all()
    assert np.isnan(jax.jit(lambda s: response(np.nan, sigma=s))(sigma)).all()
    assert np.isnan(delay_kernel(np.nan, 2, sigma)).all()


@pytest.mark.parametrize("sigma", [-0.5, np.nan, -np.inf])
def test_a_bad_sigma_is_an_error_or_else_nan(sigma):
    with pytest.raises(ValueError, match="sigma must be 0"):
        response(1.0, sigma=sigma)
    assert np.isnan(jax.jit(lambda s: response(1.0, sigma=s))(sigma)).all()
