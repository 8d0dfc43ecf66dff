"""The sizes of a case, and the modes that it can be in."""

import math
from typing import NamedTuple

import numpy as np

from fidelity.backends.call import known
from fidelity.cases.case import Case, Layout, Target

GAUSSIAN = "gaussian"
DEPLOYED = "deployed"
WINDOW = "-window"
"""Ends the name of a mode whose errors are measured against the whole recording."""
DEFAULT = "default"
"""Gaussian delays, by whichever method the layer picks when it is not told."""
HALVES = ("bfloat16", "float16")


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


def parameter_dtype(dtype: str) -> str:
    """A half-precision layer keeps its parameters, and builds its Gaussians, in float32."""
    return "float32" if dtype in HALVES else dtype


def assemble(mode: str, target: Target, taps: int, /, **given: np.ndarray) -> Case:
    """A case from `x`, `kernel`, `delay`, `bias`, `cotangent` and `sigma`."""
    held = parameter_dtype(known(target.dtype))
    arrays = {name: np.asarray(given[name], target.dtype, order="C") for name in ("x", "cotangent")}
    for name in ("kernel", "bias"):  # with values that the layer's own cast does not change
        arrays[name] = np.asarray(np.asarray(given[name], target.dtype), held, order="C")
    arrays["delay"] = np.asarray(given["delay"], held, order="C")
    arrays["sigma"] = np.asarray(0 if is_deployed(mode) else given["sigma"], held, order="C")
    shape = (*arrays["x"].shape, arrays["kernel"].shape[1], taps)
    return Case(Layout(mode, target, shape), arrays | {"max_delay": np.array(taps - 1, np.int64)})


def replace(case: Case, *, mode: str = "", taps: int = 0, **arrays: np.ndarray) -> Case:
    """`case` with some parts changed."""
    old, target, shape = case.layout
    return assemble(mode or old, target, taps or shape[-1], **case.arrays | arrays)
