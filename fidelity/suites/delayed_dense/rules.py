"""Where DCLS knowingly differs from the definition, and the rule that it follows there instead."""

import functools
from typing import NamedTuple

import numpy as np

from fidelity.cases.case import Case
from fidelity.suites.delayed_dense.shape import is_deployed

NARROWEST_IN_DCLS = 0.27
INEXPRESSIBLE = "sigma below 0.27"
DECIDING = (
    "dropped synapse",
    "deployed tie",
    INEXPRESSIBLE,
    "delay out of range",
    "normaliser epsilon",
)
"""The departures that `landed_on` can name."""


class Rule(NamedTuple):
    """The conventions that the oracle evaluates under."""

    epsilon: float = 0.0
    """Added to the Gaussian's normaliser."""
    clamps: bool = True
    """Whether a delay out of range acts as the nearest end."""
    rounds_position: bool = False
    """Whether deploying rounds the distance from the kernel's middle, not the delay."""

    def lag(self, delay: np.ndarray, taps: int, dtype: str) -> np.ndarray:
        """The lag that each deployed synapse reads. At -1 it reads nothing."""
        if not self.rounds_position:
            return np.rint(np.clip(delay, 0, taps - 1))
        middle = taps - 1 - taps // 2
        position = np.asarray(middle, dtype) - delay.astype(dtype)
        return middle - np.clip(np.rint(position), -(taps // 2), taps // 2).astype(np.float64)


DEFINITION = Rule()
DCLS = Rule(epsilon=1e-7, clamps=False, rounds_position=True)


@functools.lru_cache(maxsize=1)  # each departure asks in turn
def landed_on(case: Case) -> str | None:
    """The departure that decides DCLS's result on `case`, if any."""
    mode, (dtype, *_), (*_, taps) = case.layout
    delay = case["delay"]
    if is_deployed(mode):
        theirs = DCLS.lag(delay, taps, dtype)
        if theirs.min() < 0:
            return "dropped synapse"
        if (theirs != DEFINITION.lag(delay, taps, dtype)).any():
            return "deployed tie"
    elif case["sigma"].min() < NARROWEST_IN_DCLS:
        return INEXPRESSIBLE
    elif delay.min() < 0 or delay.max() > taps - 1:
        return "delay out of range"
    # In float32 the epsilon is within rounding, so there DCLS answers to the definition.
    return "normaliser epsilon" if dtype == "float64" else None
