"""The default check's own cases reach every kind that hides a defect."""

import numpy as np
import pytest
from support import RELEASED, ROOT

from fidelity import suites
from fidelity.cases import draws
from fidelity.cases.case import Layout, Target
from fidelity.cases.files import encode
from fidelity.ledger.store import Ledger
from fidelity.search import plan
from fidelity.search.tally import digest
from fidelity.suites.delayed_dense.inputs import LARGEST
from fidelity.suites.delayed_dense.shape import Shape
from fidelity.suites.delayed_dense.suite import METHODS
from sparx.conv import cost
from sparx.conv.routes import routes

SUITE = suites.find("delayed-dense")
LANDMARKS = SUITE.inputs.landmarks()


def drawn(beyond, dtype="float32", seed=0):
    cases = []
    inputs = SUITE.inputs if beyond else SUITE.scales["element"][0]
    strategy = inputs.cases(Layout("gaussian", Target(dtype), (40, 2, 3, 3, 6)), count=4)
    draws.climb(strategy, cases.extend, 100, seed)
    return cases


@pytest.fixture(scope="module")
def cases():
    return drawn(beyond=True)


KINDS = {
    "an impulse": lambda c: np.count_nonzero(c["x"]) == 1,
    "an impulse as cotangent": lambda c: np.count_nonzero(c["cotangent"]) == 1,
    "sparse spikes": lambda c: set(c["x"].flat) == {0, 1} and 1 < c["x"].sum() < 40,
    "counts": lambda c: not (c["x"] % 1).any() and len(set(c["x"].flat)) > 3 and c["x"].min() == 0,
    "all zeros": lambda c: not c["x"].any(),
    "a silent channel": lambda c: c["x"].any() and not c["x"].any((0, 1)).all(),
    "a zero weight": lambda c: c["kernel"].any() and not c["kernel"].all(),
    "very small": lambda c: 0 < abs(c["x"]).max() < 1e-30,
    "very large": lambda c: abs(c["x"]).max() > 1e12,
    "eight decades at once": lambda c: 0 < 1e8 * abs(c["x"]).min() < abs(c["x"]).max(),
    "whole steps": lambda c: not (c["delay"] % 1).any(),
    "half steps": lambda c: (c["delay"] % 1 == 0.5).all(),
    "near ties": lambda c: ((abs(c["delay"] % 1 - 0.5) < 1e-6) & (c["delay"] % 1 != 0.5)).any(),
    "both ends": lambda c: set(c["delay"].flat) == {0, 5},
    "out of range": lambda c: c["delay"].min() < 0 and c["delay"].max() > 5,
    "the narrowest sigma of DCLS": lambda c: c["sigma"] == np.float32(0.27),
    "narrower still": lambda c: c["sigma"] < 0.1,
    "the widest sigma": lambda c: c["sigma"] > 25,
}


@pytest.mark.parametrize("kind", KINDS)
def test_values_reach(cases, kind):
    assert any(map(KINDS[kind], cases))


def test_float64_uses_its_own_range_and_bits():
    cases = drawn(beyond=True, dtype="float64")
    peaks = [abs(case["x"]).max() for case in cases if case["x"].any()]
    assert min(peaks) < 1e-200 < 1e100 < max(peaks)
    assert any((case["delay"] != case["delay"].astype(np.float32)).all() for case in cases)


def test_a_users_layer_gets_only_the_stated_domain():
    for case in drawn(beyond=False):
        assert 0 <= case["delay"].min() <= case["delay"].max() <= 5
        assert case["sigma"] >= 0.27


@pytest.mark.parametrize("source", ["drawn", "landmarks"])
def test_shapes_reach_from_one_to_real_networks(source):
    if source == "drawn":
        shapes = np.array(draws.distinct(SUITE.inputs.shapes(), 400, 0))
    else:
        shapes = np.array([layout.shape for layout in LANDMARKS])
    assert (shapes.min(0) == 1).all()
    assert (shapes.max(0) >= 0.8 * np.array(LARGEST)).all()
    each = [Shape(*shape) for shape in shapes]
    assert {shape.taps % 4 for shape in each} == {0, 1, 2, 3}
    assert any(shape.steps < shape.taps for shape in each)
    assert any(shape.inputs == shape.outputs > 1 for shape in each)


def test_the_seed_alone_decides_the_cases():
    first, again, other = ([encode(case) for case in drawn(True, seed=s)] for s in (1, 1, 2))
    assert first == again != other


def test_the_search_climbs():
    heights = []
    draws.climb(draws.integers(0, 2000), lambda n: heights.append(n) or -abs(n - 1234), 300, 0)
    assert min(abs(n - 1234) for n in heights) <= 1


@pytest.mark.parametrize("wanted", [0, 1, 2000, 300_000])
def test_a_plan_holds_exactly_the_cases_asked_for(wanted):
    tasks = plan.plan(SUITE, [], wanted, 0)
    assert sum(task.fresh for task in tasks) == wanted
    assert {task.layout for task in tasks if task.corpus} == set(LANDMARKS)


@pytest.mark.parametrize("name", [name for name in RELEASED if name != "snn-delays"])
def test_the_corpus_is_the_one_that_released_ledgers_were_recorded_on(name):
    inputs = suites.find(name).inputs
    corpora = (inputs.corpus(layout) for layout in inputs.landmarks() if layout.mode != "default")
    released = Ledger.open(ROOT / "ledger").revisions[4].section(name, "built-in")
    assert digest([plan.fingerprint(a + b) for a, b in corpora]) == released.search.corpus


def test_the_default_gate_takes_every_route_that_auto_can():
    taken = {
        (
            layout.mode == "deployed",
            routes(
                cost.Shape(*layout.shape), METHODS[layout.mode], layout.mode == "deployed", "cpu"
            )[0],
        )
        for layout in LANDMARKS
    }
    assert taken == {(False, "direct"), (False, "spectral"), (True, "direct"), (True, "deployed")}
