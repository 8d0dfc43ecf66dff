"""Recipes, ablations, validation, seeds, and `fit` on other models."""

import csv
import dataclasses
import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import flax.linen as nn
import jax
import numpy as np
import pytest
import torch
from flax import nnx
from scipy import stats
from typer.testing import CliRunner

import sparx.nnx
from fidelity.suites.snn_delays import torch_network
from sparx import datasets, train
from sparx.datasets import Recordings
from sparx.interop import load_snn_delays, save_snn_delays
from sparx.nn import LIF, DelayedDense
from sparx.train import Settings, checkpoints, command, loop, networks, recipe
from sparx.train.settings import ABLATIONS

pytestmark = pytest.mark.usefixtures("unoptimised")


def recordings(seed):
    rng = np.random.RandomState(seed)
    counts = [rng.poisson(0.5, (5 + n, 6)).astype(np.uint8) for n in range(8)]
    return Recordings(counts, np.arange(8) % 2)


DATA, SMALL = recordings(0), Settings((4,), 3, 3, 4)
RELEASED = Path(__file__).parent / "format_1"


def test_a_released_run_resumes_and_its_model_loads(tmp_path):
    shutil.copytree(RELEASED / "cut", tmp_path / "cut")
    rows = []
    train.fit(DATA, DATA, tmp_path / "cut", SMALL, on_epoch=rows.append)
    assert [row["epoch"] for row in rows] == [2, 3]
    now, then = (
        load_snn_delays(folder / "model.pt", 3, tau_ms=10.05)
        for folder in (tmp_path / "cut", RELEASED / "whole")
    )
    assert now[0] == then[0]
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), now[1], then[1])


def test_the_best_epoch_is_chosen_on_the_validation_set_and_survives_a_resume(tmp_path):
    test, valid, settings = recordings(1), recordings(2), Settings((4,), 3, 8, 4, weight_rate=0.2)

    def interrupt(row):
        if row["epoch"] == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train.fit(DATA, test, tmp_path, settings, valid=valid, on_epoch=interrupt)
    log = train.fit(DATA, test, tmp_path, settings, valid=valid)
    best = train.best_epoch(log)
    assert best["valid_accuracy"] == max(row["valid_accuracy"] for row in log)
    assert best["epoch"] < 8
    model, variables = load_snn_delays(tmp_path / "model.pt")
    jax.tree.map(
        functools.partial(np.testing.assert_allclose, atol=1e-6), variables, train.load(tmp_path)
    )
    halves = [train.Batch(valid.batch(n), valid.labels[n]) for n in np.split(np.arange(8), 2)]
    losses = [train.evaluate(model, train.start(variables), half)["loss"] for half in halves]
    assert np.mean(losses) == pytest.approx(best["valid_loss"], 1e-4)
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match="validation data"):
        train.fit(DATA, test, tmp_path, settings)
    with pytest.raises(ValueError, match="8 validation recordings are in the test set"):
        train.fit(DATA, test, tmp_path / "other", settings, valid=test)


def test_a_split_holds_out_a_share_of_each_class():
    rest, held = DATA.split(0.25)
    assert sorted(held.labels) == [0, 1]
    assert sorted(map(len, rest.counts + held.counts)) == [*range(5, 13)]
    with pytest.raises(ValueError, match="holds out none"):
        DATA.split(0.01)


class Own(nn.Module):
    @nn.compact
    def __call__(self, x, sigma, deterministic):
        x = LIF(learn_tau=True)(DelayedDense(4, 2, learn_width=True, name="in")(x, sigma))
        x = nn.Dropout(0.1, deterministic=deterministic)(x) * self.param("gain", lambda key: 1.0)
        return nn.Dense(2)(x).mean(0)


class OwnNNX(nnx.Module):
    def __init__(self, rngs):
        self.layers = nnx.List([sparx.nnx.DelayedDense(6, 4, 2, rngs=rngs), sparx.nnx.LIF()])
        self.norm, self.drop = nnx.BatchNorm(4, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.out, self.calls = nnx.Linear(4, 2, rngs=rngs), nnx.Variable(jax.numpy.zeros(()))

    def __call__(self, x, sigma):
        self.calls[...] += not self.drop.deterministic
        return self.out(self.drop(self.layers[1](self.norm(self.layers[0](x, sigma)))))


def test_fit_takes_a_linen_model(tmp_path):
    train.fit(DATA, DATA, tmp_path, Settings(epochs=3, batch=4, delay_rate=5), model=Own())
    params = train.load(tmp_path)["params"]
    assert (params["in"]["delay"].min(), params["in"]["delay"].max()) == (0, 2)
    assert params["gain"] != 1
    assert not np.isclose(params["in"]["width"], 0.23).all()
    with pytest.raises(ValueError, match=r"must give \[T, 3, 2\]"):
        train.fit(DATA, DATA, tmp_path / "narrow", SMALL, model=nn.Dense(1))
    with pytest.raises(ValueError, match="sparsity shapes the built-in"):
        train.fit(DATA, DATA, tmp_path / "sparse", Settings(sparsity=0.5), model=Own())


def test_fit_takes_an_nnx_model_and_leaves_it_alone(tmp_path):
    model = OwnNNX(nnx.Rngs(0))
    log = train.fit(DATA, DATA, tmp_path, Settings(epochs=3, batch=8, delay_rate=5), model=model)
    trained, x = train.load(tmp_path, model), np.pad(DATA.batch(range(8)), ((0, 4), (0, 0), (0, 0)))
    loss, _ = recipe._scored(trained(x, 0), train.Batch(x, DATA.labels))
    assert loss == pytest.approx(log[-1]["test_loss"], 1e-4)
    assert (trained.layers[0].delay[...].min(), trained.layers[0].delay[...].max()) == (0, 2)
    assert trained.norm.mean[...].any()
    assert not model.norm.mean[...].any()
    assert trained.calls[...] == 3
    model.layers[1].tau = 50
    with pytest.raises(ValueError, match="trained with model OwnNNX"):
        train.fit(DATA, DATA, tmp_path, Settings(epochs=3, batch=8, delay_rate=5), model=model)
    with pytest.raises(ValueError, match="other names or shapes"):
        train.load(tmp_path, model.out)


@pytest.mark.parametrize("lift", [nn.jit, nn.remat])
def test_a_lifted_layer_is_found_every_time(lift):
    lifted = lift(DelayedDense)

    class Outer(nn.Module):
        mask: np.ndarray

        @nn.compact
        def __call__(self, x, sigma):
            return lifted(2, 24, interpolation="triangle", mask=self.mask, name="in")(x, sigma)

    for _ in range(2):
        network = networks.of(Outer(np.eye(6, 2)))
        recipe.begin(network, jax.random.key(0), 6)
        assert network.layers(6) == {("in",): (24, "triangle")}
    assert loop._suited(SMALL, network.layers(6)).rates(2).sigma == 1
    assert network.described() != networks.of(Outer(np.eye(6, 2)[::-1])).described()


@pytest.mark.parametrize("ablation", ["no-delays", "sparse", "learned-tau"])
def test_an_ablations_checkpoint_loads_here_and_in_torch(ablation, tmp_path):
    changes = {"hidden": (5, 4), "taps": 5} | (
        {"sparsity": 0.5, "delay_type": "axonal"} if ablation == "sparse" else {}
    )
    model, x = Settings.of("ssc", ablation, **changes).network(3), 3 * DATA.batch(range(8))
    variables = recipe.begin(model, jax.random.key(0), 6)
    variables["params"] = jax.tree.map(lambda a: a * (1 if a.ndim else -1), variables["params"])
    save_snn_delays(tmp_path / "model.pt", model, variables)
    loaded, back = load_snn_delays(tmp_path / "model.pt", 5, recipe="ssc")
    assert loaded == model
    jax.tree.map(lambda a, b: np.testing.assert_allclose(1.0 * a, b, atol=1e-6), back, variables)
    state = torch.load(tmp_path / "model.pt")
    theirs = torch_network.from_state_dict(state, 5, torch.float32, tau_ms=15)
    theirs.load_state_dict(state, strict=True)
    theirs.deploy()
    np.testing.assert_allclose(
        jax.jit(model.apply)(back, x), theirs(torch.tensor(x)).detach(), atol=1e-4
    )


def test_the_command_runs_each_ablation_and_seed_and_sums_them_up(tmp_path, monkeypatch):
    asked = {}

    def fit(training, test, folder, settings, valid, **unused):
        asked[folder.relative_to(tmp_path).as_posix()] = settings
        assert (len(training.labels), len(valid.labels)) == (6, 2)
        rows = [(1, 0.9, 0.5 + settings.seed**2 / 100), (2, 0.8, 1.0)]
        keys = ("epoch", "valid_accuracy", "test_accuracy")
        log = [dict(zip(keys, row, strict=True), valid_loss=0) for row in rows]
        folder.mkdir(parents=True, exist_ok=True)
        checkpoints.save(folder, dataclasses.asdict(settings), checkpoints.Progress({}, log, None))
        checkpoints.write_variables(folder, {})
        return log

    monkeypatch.setattr(command, "fit", fit)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)
    monkeypatch.setattr(datasets, "read_shd", lambda *path, **options: DATA)
    words = "--recipe SSC --train a --test b --valid-share 0.25 --ablation all --seeds 3 --seed 1"
    words += " --sparsity 0.5 --epochs 7 --delay-type Axonal"
    output = (
        CliRunner()
        .invoke(command.app, [*words.split(), "--out", tmp_path], catch_exceptions=False)
        .output
    )
    assert [*asked] == [f"{name}/seed-{n}" for name in ABLATIONS for n in (1, 2, 3)]
    full = Settings((512,) * 3, 31, 7, 128, 0.25, 2, tau_ms=15, delay_type="axonal")
    assert (asked["full/seed-2"], asked["sparse/seed-1"].sparsity) == (full, 0.5)
    low, high = stats.ttest_1samp([0.51, 0.54, 0.59], 0).confidence_interval()
    assert f"| sparse | 54.7% | {low:.1%} to {high:.1%} | 51.0%, 54.0%, 59.0% |" in output
    assert (tmp_path / "summary.md").read_text() in output
    assert len([*csv.DictReader((tmp_path / "summary.csv").read_text().splitlines())]) == 18
    for more, rows in (
        ("--ablation no-delays --seed 4", 19),
        ("--ablation full --epochs 8 --seed 9", 1),
    ):
        again = [*words.replace("--sparsity 0.5", "").split(), *more.split(), "--seeds", "1"]
        CliRunner().invoke(command.app, [*again, "--out", tmp_path], catch_exceptions=False)
        assert len((tmp_path / "summary.csv").read_text().splitlines()) == 1 + rows


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--recipe gsc", "audio front end"),
        ("--ablation no-dealys", "ablation must be one of"),
        ("--ablation no-delays --delays fixed", "already sets --delays"),
        ("--step-ms 20", "must be at least step_ms (20)"),
        ("--last-sigma 0.2", "above 0.27"),
        ("--weight-rate nan", "weight_rate must be at least 0"),
        ("--valid a --valid-share 0.1", "not both"),
        ("--seeds 0", "is a count"),
    ],
)
def test_the_command_names_a_wrong_setting(words, message, tmp_path):
    words = [*words.split(), "--out", tmp_path, "--train", "a", "--test", "b"]
    assert message in str(CliRunner().invoke(command.app, words).exception)


def test_ssc_is_checked_against_its_publishers_list(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    right = hashlib.md5(b"recordings").hexdigest()
    (tmp_path / "md5sums.txt").write_text(f"{right}  ssc_valid.h5.gz\n{right}  ssc_test.h5.gz\n")
    (tmp_path / "ssc_valid.h5.gz").write_bytes(b"recordings")
    (tmp_path / "ssc_test.h5.gz").write_bytes(b"damaged")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        where = tmp_path / "got", f"http://127.0.0.1:{server.server_port}/"
        assert datasets.download_ssc("valid", *where).read_bytes() == b"recordings"
        for split, message in (("test", "MD5"), ("train", "lists no checksum")):
            with pytest.raises(ValueError, match=message):
                datasets.download_ssc(split, *where)
        server.shutdown()
