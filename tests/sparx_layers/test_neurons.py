import jax
import numpy as np
import pytest

from sparx.nn import LI


def test_an_impulse_decays_exponentially_in_the_dtype_given():
    impulse = np.eye(9)[:, 0]
    with jax.enable_x64():
        v = LI(tau=4.0).apply({}, impulse)
    np.testing.assert_allclose(v, np.exp(-np.arange(9) / 4), rtol=1e-14)
    assert LI().apply({}, impulse > 0).dtype == np.float32


def test_a_stream_in_chunks_equals_one_call():
    x = np.random.default_rng(0).normal(size=(9, 2, 3)).astype(np.float32)
    state, pieces = {}, []
    for chunk in np.split(x, [1, 1, 5]):
        v, state = LI().apply(state, chunk, mutable="state")
        pieces.append(v)
    np.testing.assert_allclose(np.concatenate(pieces), LI().apply({}, x), atol=1e-6)
    np.testing.assert_array_equal(state["state"]["carry"].v, pieces[-1][-1])


@pytest.mark.parametrize("tau", [0.0, -1.0, np.nan])
def test_a_bad_tau_is_an_error_or_else_nan(tau):
    with pytest.raises(ValueError, match="tau must be positive"):
        LI(tau).apply({}, np.ones(3))
    assert np.isnan(jax.jit(lambda tau: LI(tau).apply({}, np.ones(3)))(tau)).all()
