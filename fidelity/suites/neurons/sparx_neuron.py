"""`sparx.nn.LI` and `LIF` as a subject."""

from typing import Any

from sparx.nn import LI, LIF
from sparx.surrogate import ATan


def neuron(x: Any, tau: Any, threshold: Any, alpha: Any, mode: str) -> Any:
    if mode == "integrator":
        return LI(tau).apply({}, x)
    reset: Any = mode.removesuffix("-detached")
    return LIF(tau, threshold, reset, ATan(alpha), detach_reset=reset != mode).apply({}, x)
