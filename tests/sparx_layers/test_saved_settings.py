"""A checkpoint is never read with settings that it was not trained with."""

import jax
import numpy as np
import pytest
import torch

from fidelity import CannotJudge
from fidelity.suites.snn_delays import assumptions, torch_network
from sparx.datasets import Recordings
from sparx.interop import load_snn_delays, save_snn_delays
from sparx.interop.snn_delays import read_checkpoint
from sparx.models import SpikingMLP
from sparx.train import recipe

pytestmark = pytest.mark.usefixtures("unoptimised")

SSC = SpikingMLP.snn_delays((16, 16), 3, taps=31, tau_ms=15, dropout=0.25)
X = np.random.default_rng(0).poisson(0.5, (40, 24, 10)).astype(np.float32)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One that we saved, and the same as the authors' code saves it."""
    variables = recipe.begin(SSC, jax.random.key(0), 10)
    settle = jax.jit(lambda v: SSC.clone(dropout=0).apply(v, X, True, mutable="batch_stats")[1])
    for _ in range(80):
        variables |= settle(variables)
    ours, theirs = (tmp_path_factory.mktemp("ssc") / name for name in ("ours.pt", "theirs.pt"))
    save_snn_delays(ours, SSC, variables)
    network = torch_network.Network((10, 16, 16, 3), 31, tau_ms=15)
    network.load_state_dict(torch.load(ours), strict=True)
    torch.save(network.state_dict(), theirs)
    network.deploy()
    return ours, theirs, network(torch.tensor(X)).detach()


def test_our_file_records_its_settings_and_theirs_takes_a_recipe(files):
    ours, theirs, membrane = files
    for model, variables in (load_snn_delays(ours), load_snn_delays(theirs, recipe="SSC")):
        assert model == SSC
        np.testing.assert_allclose(jax.jit(model.apply)(variables, X), membrane, atol=1e-5)
    assert load_snn_delays(theirs, 31, tau_ms=15)[0].neuron == SSC.neuron


@pytest.mark.parametrize(
    ("which", "options", "message"),
    [
        (1, {}, "Name its recipe"),
        (1, {"taps": 31}, "Name its recipe"),
        (1, {"tau_ms": 15}, "Name its recipe"),
        (1, {"taps": 31, "tau_ms": 1.5}, "milliseconds"),
        (1, {"recipe": "scc"}, "recipe must be"),
        (0, {"recipe": "shd"}, "was saved with taps=31"),
    ],
)
def test_nothing_else_is_assumed(files, which, options, message):
    with pytest.raises(ValueError, match=message):
        load_snn_delays(files[which], **options)


def test_the_stored_statistics_show_a_wrong_tau(files):
    def verdict(name):
        binned = {"": Recordings(list(X.swapaxes(0, 1)), np.zeros(24))}
        checkpoint = read_checkpoint(files[1], 31, name, None)
        return assumptions.against_statistics(files[1], checkpoint, binned, sure=False)

    assert verdict("ssc").endswith("fit these settings")
    with pytest.raises(CannotJudge, match="fit a tau of 15 ms"):
        verdict("shd")


def test_numpy_values_beside_the_tensors_are_passed_over(files, tmp_path):
    beside = {"accuracy": np.float64(0.9), "losses": np.arange(3.0), "epoch": np.int32(4)}
    torch.save({"state_dict": torch.load(files[0]), **beside}, tmp_path / "more.pt")
    assert load_snn_delays(tmp_path / "more.pt")[0] == SSC


@pytest.mark.parametrize("share", [0, 0.001, 0.3, 0.99])
def test_a_truncated_file_is_called_that(files, tmp_path, share):
    data = files[0].read_bytes()
    (tmp_path / "cut.pt").write_bytes(data[: int(share * len(data))])
    with pytest.raises(ValueError, match="truncated"):
        load_snn_delays(tmp_path / "cut.pt")
