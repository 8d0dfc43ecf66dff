import numpy as np
import pytest
import torch
from DCLS.construct.modules import Dcls1d
from support import apply, arrays

from sparx.interop import from_dcls, to_dcls

X = arrays()[0]


def run(layer, deployed=False):
    if deployed:
        layer.DCK.version = "max"
        layer.SIG.data.zero_()
        layer.P.data.round_()
        layer.clamp_parameters()
    padded = torch.nn.functional.pad(
        torch.tensor(X).permute(1, 2, 0), (layer.dilated_kernel_size[0] - 1, 0)
    )
    return layer(padded).permute(2, 0, 1).detach().numpy()


def awkward(count, taps):
    """Ties, and the floats beside them."""
    rng = np.random.default_rng(taps)
    ties = np.float32(rng.integers(0, taps - 1, count) + 0.5)
    return ties, rng.choice([-1, 0, 1], count)


@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("taps", [4, 6, 7, 25])
def test_a_converted_layer_matches_and_deploys_to_the_same_lags(taps, groups):
    torch.manual_seed(0)
    layer = Dcls1d(4, 40, 1, dilated_kernel_size=taps, groups=groups)
    ties, side = awkward(layer.P.numel(), taps)
    position = ties - np.float32(taps // 2)
    layer.P.data = torch.tensor(np.nextafter(position, position + np.float32(side))).view_as(
        layer.P
    )
    layer.SIG.data.normal_()
    ours, variables, sigma, dropped = from_dcls(layer)
    assert sigma.shape == (4, 40)
    assert not dropped
    np.testing.assert_allclose(ours.apply(variables, X, sigma), run(layer), atol=2e-5)
    np.testing.assert_allclose(ours.apply(variables, X, 0), run(layer, deployed=True), atol=2e-6)
    assert from_dcls(layer).sigma == 0


@pytest.mark.parametrize("taps", [4, 6, 7, 25])
def test_converting_back_keeps_our_lags(taps):
    params = arrays(outputs=40)[1]
    ties, side = awkward((4, 40), taps)
    params["delay"] = np.nextafter(ties, ties + np.float32(side))
    layer = Dcls1d(4, 40, 1, dilated_kernel_size=taps)
    layer.load_state_dict({k: torch.tensor(v) for k, v in to_dcls(params, taps - 1, 0.6).items()})
    np.testing.assert_allclose(run(layer), apply(params, X, 0.6, taps - 1), atol=5e-5)
    np.testing.assert_allclose(run(layer, True), apply(params, X, 0, taps - 1), atol=5e-6)
    with pytest.raises(ValueError, match=r"below 0\.27"):
        to_dcls(params, taps - 1, 0.1)


def test_synapses_that_dcls_drops_are_named():
    layer = Dcls1d(4, 5, 1, dilated_kernel_size=4)
    layer.P.data.zero_()[0, 3, 1] = 2
    with pytest.warns(UserWarning, match=r"drops .*\(1, 3\)"):
        assert from_dcls(layer).dropped == [(1, 3)]


@pytest.mark.parametrize(
    "setting",
    [{"stride": 2}, {"padding": 1}, {"version": "v0"}],
)
def test_other_functions_are_refused_by_name(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        from_dcls(Dcls1d(4, 5, **{"kernel_count": 1, "dilated_kernel_size": 7} | setting))


@pytest.mark.parametrize("name", ["P", "SIG", "weight"])
def test_a_parameter_of_the_wrong_shape_is_refused(name):
    layer = Dcls1d(4, 4, 1, dilated_kernel_size=7)
    getattr(layer, name).data = getattr(layer, name).data[0]
    with pytest.raises(ValueError, match=f"{name} has shape"):
        from_dcls(layer)
