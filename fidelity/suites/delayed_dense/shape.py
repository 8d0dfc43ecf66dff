"""The sizes of a case, and the modes that it can be in."""

import math
from typing import NamedTuple

import numpy as np

from fidelity.engine.case import Case, Layout, stored_as

GAUSSIAN = "gaussian"
DEPLOYED = "deployed"
WINDOW = "-window"
"""Ends the name of a mode whose errors are measured against the whole recording."""


class Shape(NamedTuple):
    steps: int
    batch: int
    inputs: int
    outputs: int
    taps: int

    @property
    def work(self) -> int:
        """The multiplications in one direct evaluation."""
        return math.prod(self)


def is_deployed(mode: str) -> bool:
    return mode.startswith(DEPLOYED)


def assemble(mode: str, dtype: str, taps: int, **arrays: np.ndarray) -> Case:
    """A case from `x`, `kernel`, `delay`, `bias`, `cotangent` and `sigma`."""
    arrays = {
        name: np.asarray(array, stored_as(dtype), order="C") for name, array in arrays.items()
    }
    if is_deployed(mode):
        arrays["sigma"] = np.zeros((), stored_as(dtype))
    shape = (*arrays["x"].shape, arrays["kernel"].shape[1], taps)
    return Case(Layout(mode, dtype, shape), arrays | {"max_delay": np.array(taps - 1)})


def replace(case: Case, *, mode: str = "", taps: int = 0, **arrays: np.ndarray) -> Case:
    """`case` with some parts changed."""
    kept = {name: array for name, array in case.arrays.items() if name != "max_delay"}
    layout = case.layout
    return assemble(mode or layout.mode, layout.dtype, taps or layout.shape[-1], **kept | arrays)
