"""What a default check of a declared operation reaches."""

import itertools

import numpy as np
import pytest

from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs

SIZES = {"B": (1, 16), "T": (1, 130), "D": (1, 1024), "H": (2, 4)}
ARRAYS = {"x": Input("B T D"), "y": Input("B T D"), "cotangent": Input("H", -1, 1)}
INPUTS = Inputs(ARRAYS, SIZES)
SHAPES = np.array([layout.shape for layout in INPUTS.landmarks()])


def test_every_axis_is_at_both_ends_and_on_and_beside_each_power_of_two():
    for sizes, (least, most) in zip(SHAPES.T, SIZES.values(), strict=True):
        near = {2**power + side for power in range(3, 11) for side in (-1, 0, 1)}
        assert {least, most} | {size for size in near if size <= most} <= set(sizes)
        assert least <= sizes.min() <= sizes.max() <= most
    assert len(SHAPES) < 60


def test_every_axis_equals_each_other_one_and_is_1_alone():
    for a, b in itertools.combinations(SHAPES.T, 2):
        assert ((a == b) & (a > 1)).any()
    alone = SHAPES[(SHAPES == 1).sum(1) == 1]
    assert set(alone.argmin(1)) == {0, 1, 2}


def spread(values, axis):
    return np.ptp(values, axis).max() / np.abs(values).max()


KINDS = {
    "zeros": lambda x, y: not x.any(),
    "ties": lambda x, y: 1 < len(np.unique(x)) <= 3 and abs(x).max() < 4,
    "nearly equal rows": lambda x, y: x.any() and 0 < spread(x, (0, 1)) < 0.02 < spread(x, 2),
    "nearly constant rows": lambda x, y: x.any() and 0 < spread(x, 2) < 1e-2,
    "nearly equal inputs": lambda x, y: 0 < abs(x - y).max() < 0.1 < x.std(),
    "small magnitudes": lambda x, y: 0 < abs(x).max() < 1e-5,
    "many magnitudes": lambda x, y: 0 < 1e5 * abs(x).min() < abs(x).max(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_the_corpus_alone_has(kind):
    _, hard = INPUTS.corpus(INPUTS.landmarks()[0])
    assert any(KINDS[kind](case["x"], case["y"]) for case in hard)
