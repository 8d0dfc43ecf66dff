"""The gate on what people train with: the window scale, and the default method's promises."""

import dataclasses

import jax
import numpy as np
import pytest

from fidelity import suites
from fidelity.cases import recipes
from fidelity.cases.case import Target
from fidelity.search.plan import fingerprint, run_cases
from fidelity.suites.delayed_dense import corpus, oracle
from fidelity.suites.delayed_dense.shape import assemble
from sparx.conv import care, cost, spectral
from sparx.conv.routes import routes

LAYER = suites.find("delayed-dense")
NETWORK = suites.find("snn-delays")
AS_TRAINED = next(mark for mark in NETWORK.inputs.landmarks() if mark.mode == "default")


def test_the_default_rows_reach_the_transform():
    _, steps, batch, *widths, taps = AS_TRAINED.shape
    shapes = [mark.shape for mark in corpus.AS_TRAINED[1:]]
    shapes += [(steps + taps // 2 * (n + 1), batch, *widths[n : n + 2], taps) for n in range(3)]
    assert {routes(cost.Shape(*shape), "auto", False, "cpu")[0] for shape in shapes} == {"spectral"}


@pytest.fixture
def edit(monkeypatch):
    """Change a function of sparx, and give the suite with a subject that compiles afresh."""

    def changed(suite, module, name, function):
        monkeypatch.setattr(module, name, function)
        jax.clear_caches()
        source = dataclasses.replace(suite.subjects[0].source, token=name)
        ours = dataclasses.replace(suite.subjects[0], source=source, peer=None)
        return dataclasses.replace(suite, subjects=(ours,))

    yield changed
    jax.clear_caches()


@pytest.mark.parametrize(
    ("name", "careless", "quantity"),
    [
        ("is_tame", lambda x: np.True_, "input gradient"),
        ("reached_steps", lambda y, *rest, branches: y, "output"),
        ("meetings", lambda x, y, lead, loops: (np.True_, np.True_), "weight gradient"),
    ],
)
def test_the_gate_notices_a_careless_default(edit, name, careless, quantity):
    cases = LAYER.inputs.corpus(corpus.AS_TRAINED[2])[1][-5:]
    tally = run_cases(edit(LAYER, care, name, careless), cases)
    assert quantity in {key.quantity for key in tally.failures}


def test_the_network_suite_notices_a_fault_in_the_transform(edit):
    overlap, case = spectral.overlap, NETWORK.inputs.corpus(AS_TRAINED)[1][0]
    suite = edit(NETWORK, spectral, "overlap", lambda *operands: overlap(*operands) * 1.001)
    broken = {key.quantity for key in run_cases(suite, [case]).failures}
    assert "readout weight gradient" in broken
    assert all(name.endswith(("weight gradient", "delay gradient")) for name in broken)


def test_the_window_scale_shows_1e_4_in_a_trained_layer(shared_data):
    saved = np.load(shared_data / "shd-trained" / "first_layer.npz")
    some = {name: saved[name][:, :24] for name in ("kernel", "delay")}
    rest = {"bias": np.zeros(24), "cotangent": np.ones((785, 1, 24)), "sigma": 0.5}
    case = assemble("gaussian-window", Target(), 63, x=saved["x"], **some, **rest)
    value, scale, *_ = oracle.exact([case])["output"]
    ceiling = LAYER.oracles["gaussian-window"].ceiling["output"]
    assert (1e-4 * abs(value) / scale / Target().unit).max() > ceiling


class OtherPlatform(np.random.RandomState):
    """Whatever goes through a compiler's or a maths library's arithmetic is a few bits off."""

    def standard_normal(self, size):
        return super().standard_normal(size) * (1 + 2.0**-50)

    def __getattribute__(self, name):
        assert name in ("standard_normal", "random_sample", "randint", "choice") or "__" in name
        return super().__getattribute__(name)


@pytest.mark.parametrize("name", suites.BUILT_IN)
def test_a_corpus_does_not_depend_on_a_platforms_last_bits(name, monkeypatch):
    monkeypatch.setattr(suites, "require", lambda name: None)
    inputs, exp = suites.find(name).inputs, np.exp

    def digests():
        return [fingerprint(part) for mark in inputs.landmarks() for part in inputs.corpus(mark)]

    here = digests()
    monkeypatch.setattr(recipes, "RandomState", OtherPlatform)
    monkeypatch.setattr(np, "exp", lambda x: exp(x) * (1 + 2.0**-51))
    assert digests() == here
