"""Our neurons with a learned time constant, as a subject."""

from typing import Any

from fidelity.suites.variants.in_sparx import streamed
from sparx.nn import LI, LIF
from sparx.surrogate import ATan


def sparx(x: Any, leak: Any, mode: str) -> Any:
    options: Any = {"reset": "zero", "surrogate": ATan(5.0), "detach_reset": True}
    if mode == "nnx-streamed":
        from sparx import nnx as layers

        return streamed(layers.LIF(**options, learn_tau=True), {"leak": leak}, x)
    module = LI(learn_tau=True) if mode == "integrator" else LIF(**options, learn_tau=True)
    return module.apply({"params": {"leak": leak}}, x)
