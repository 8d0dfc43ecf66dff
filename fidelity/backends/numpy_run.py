"""Run a NumPy function. It has no gradients, and it runs on the CPU wherever the others do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fidelity.backends.call import Answer, Call, require_outputs


def describe(name: str) -> str:
    return "none: NumPy runs on the CPU"


def run(function: Callable[..., Any], call: Call) -> Answer:
    copies = {path: array.copy() for path, array in call.arrays.items()}
    outputs = call.apply(function, copies, np.asarray)
    require_outputs(outputs, np.ndarray, {})
    return Answer(outputs)
