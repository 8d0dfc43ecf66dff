import jax
import numpy as np
import pytest
import torch

from fidelity.suites.snn_delays import torch_network, torch_training
from sparx import train
from sparx.datasets import read_shd
from sparx.interop import load_snn_delays, save_snn_delays
from sparx.interop.snn_delays import from_state_dict, to_state_dict
from sparx.models import SpikingMLP
from sparx.train import recipe

MODEL = SpikingMLP.snn_delays((6, 5), 3, taps=7)
KEY = jax.random.key(0)
X = np.random.default_rng(0).poisson(1, (11, 3, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def variables():
    return recipe.begin(MODEL, KEY, 4)


def test_one_number_delays_only_the_first_layer():
    params = jax.eval_shape(SpikingMLP([6, 5], 3, delays=4).init, KEY, X)["params"]
    assert {name: sorted(layer) for name, layer in params.items()} == {
        "delayed_0": ["bias", "delay", "kernel"],
        "dense_1": ["bias", "kernel"],
        "readout": ["bias", "kernel"],
    }
    with pytest.raises(ValueError, match="delays has 2 entries"):
        SpikingMLP([6, 5], 3, delays=[4, 4]).init(KEY, X)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.usefixtures("unoptimised")
def test_padding_for_speed_changes_nothing_and_dropout_is_held(variables, rows):
    x, labels, now = X[:, :rows], np.arange(rows), train.rates(0, 8, 7)
    noisy = np.pad(x, ((0, 5), (0, 2), (0, 0)), constant_values=9)
    plain, padded = (
        train.step(MODEL, train.start(variables), batch, now, KEY, watch=True)
        for batch in (
            train.Batch(x, labels),
            train.Batch(noisy, np.pad(labels, (0, 2)), (11, rows)),
        )
    )
    kept = [(s.batch_stats, seen["loss"], seen["gradients"]) for s, seen in (plain, padded)]
    for a, b in zip(*map(jax.tree.leaves, kept), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-5)
    inside = plain[1]["intermediates"]
    fired, passed = (inside[name]["__call__"][0].sum(0) for name in ("neuron_0", "Dropout_0"))
    assert np.all((passed == 0) | np.isclose(passed, fired / 0.6))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: state,
        lambda state: {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in state.items()}},
        lambda state: {k: v.half() if v.is_floating_point() else v for k, v in state.items()},
    ],
)
def test_a_checkpoint_saves_and_loads_in_ordinary_wrappers(variables, tmp_path, wrap):
    variables = jax.tree.map(lambda a: np.float32(np.round(a * 64) / 64), variables)
    save_snn_delays(tmp_path / "net.pt", MODEL, variables)
    state = torch.load(tmp_path / "net.pt")
    theirs = torch_network.Network((4, 6, 5, 3), 7)
    theirs.load_state_dict(state)
    torch.save(wrap(state), tmp_path / "net.pt")
    model, loaded = load_snn_delays(tmp_path / "net.pt", taps=7, tau_ms=10.05)
    assert model == MODEL
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), loaded, variables)
    theirs.deploy()
    np.testing.assert_allclose(model.apply(loaded, X), theirs(torch.tensor(X)).detach(), atol=1e-5)


def test_what_we_do_not_cover_is_refused(variables, tmp_path):
    state = to_state_dict(MODEL, variables)
    for change, taps, message in [
        ({}, 3, "past the 1 that taps=3 allows"),
        ({"model.0.bias": np.zeros(6)}, 7, "nothing here uses model.0.bias"),
        ({"model.0.weight": np.zeros((6, 4, 2))}, 7, "kernel_count"),
    ]:
        with pytest.raises(ValueError, match=message):
            from_state_dict(state | change, taps)
    torch.save({"state_dict": pytest.fail}, tmp_path / "code.pt")
    with pytest.raises(ValueError, match="not safe to load"):
        load_snn_delays(tmp_path / "code.pt")


def test_the_authors_checkpoint_gives_their_membrane_and_predictions(shared_data):
    model, variables = load_snn_delays(shared_data / "snn-delays" / "digits.pt")
    theirs = np.load(shared_data / "snn-delays" / "digits_outputs.npz")
    gap = abs(model.apply(variables, theirs["x"]) - theirs["membrane"]).max()
    print("membrane", gap)
    assert gap <= 1e-5
    x = read_shd(shared_data / "spoken-digits" / "digits_test.h5.gz").batch(range(600))
    predictions = jax.nn.softmax(jax.jit(model.apply)(variables, x)).sum(0).argmax(1)
    np.testing.assert_array_equal(predictions, theirs["test_predictions"])


@pytest.mark.parametrize("side", ["sparx", "torch"])
def test_the_authors_training_trajectory(shared_data, side):
    saved = np.load(shared_data / "snn-delays" / "trajectory.npz")
    start, end = (
        {k[len(p) :]: saved[k] for k in saved if k.startswith(p)} for p in ("start/", "end/")
    )
    batches = [(np.float64(saved[f"batch{n}/x"]), saved[f"batch{n}/labels"]) for n in range(3)]
    losses = []
    if side == "torch":
        trainer = torch_training.Trainer(
            torch_network.from_state_dict(start, 25, torch.float64), 12
        )
        for _ in range(12):
            losses += [trainer.step(*map(torch.tensor, batch)).item() for batch in batches]
            trainer.end_epoch()
        final = trainer.network.state_dict()
    else:
        with jax.enable_x64():
            model, variables = from_state_dict(start)
            model, state = model.clone(dropout=0), train.start(variables)
            for epoch in range(12):
                for batch in batches:
                    state, seen = train.step(
                        model, state, train.Batch(*batch), train.rates(epoch, 12), KEY
                    )
                    losses.append(float(seen["loss"]))
            final = to_state_dict(model, state.variables)
    gaps = [abs(np.asarray(final[k]) - end[k]).max() for k in end if "num_batches" not in k]
    print(side, abs(losses - saved["train_loss"]).max(), max(gaps))
    np.testing.assert_allclose(losses, saved["train_loss"], rtol=0, atol=1e-6)
    assert max(gaps) <= 1e-5
