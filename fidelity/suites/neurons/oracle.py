"""The neurons step by step in wider arithmetic, each value with a running bound on its error."""

import math
from collections.abc import Sequence

import numpy as np

from fidelity.backends.call import UNIT
from fidelity.cases.case import Case
from fidelity.scales import wide
from fidelity.scales.wide import Real, high
from fidelity.suite import Exact

CEILING = 8
"""The bounds count one rounding for each operation of a step, and a step may take a few more."""


def exact(cases: Sequence[Case], claimed: np.ndarray) -> dict[str, Exact]:
    """`claimed` are a subject's spikes. They decide only where rounding can reach the threshold."""
    mode, (dtype, *_), (steps, _) = cases[0].layout
    x, cotangent = (np.array([case[k] for case in cases], np.float64) for k in ("x", "cotangent"))
    tau, threshold, alpha = (
        np.array([[case[k]] for case in cases], np.float64) for k in ("tau", "threshold", "alpha")
    )
    fires, subtracts = mode != "integrator", mode.startswith("subtract")
    kept = wide.exp(-1 / wide.wider_than(dtype, tau))
    tiny = float(np.finfo(dtype).tiny) / UNIT[dtype]
    v, error = wide.wider_than(dtype, 0 * x[:, 0]), 0 * x[:, 0]
    charged: list[Real] = []
    errors: list[np.ndarray] = []
    spikes: list[np.ndarray] = []
    decided: list[np.ndarray] = []
    for t in range(steps):
        # The decay is rounded as a number near 1, so its error scales with the whole membrane.
        error = high(kept) * error + np.abs(high(v)) + tiny
        v = kept * v + x[:, t]
        error = error + np.abs(high(v))
        above = high(v - threshold)
        close = np.abs(above) <= CEILING * UNIT[dtype] * error
        fired = np.where(close, claimed[:, t] == 1, above >= 0) & fires
        decided.append(fired != (above >= 0))
        charged, errors, spikes = [*charged, v], [*errors, error], [*spikes, fired]
        v = v - threshold * fired if subtracts else v * ~fired
        error = error + fired * np.abs(high(v)) if subtracts else error * ~fired

    half_pi = wide.Wide(math.pi / 2, math.cos(math.pi / 2)) if dtype == "float64" else math.pi / 2
    back, back_error = 0 * v, 0 * error
    gradients: list[Real] = []
    gradient_errors: list[np.ndarray] = []
    for t in reversed(range(steps)):
        slope: Real = 1
        through: Real = 1.0 if subtracts else 1.0 - spikes[t]
        slope_error = through_error = 0 * error
        if fires:
            scaled = (charged[t] - threshold) * alpha * half_pi
            slope = alpha / 2 / (scaled * scaled + 1)
            # The slope's own derivative is at most alpha * pi / 2 times the slope.
            slope_error = high(slope) * (2 + alpha * math.pi / 2 * errors[t])
        if fires and not mode.endswith("-detached"):
            taken = threshold if subtracts else charged[t]
            through = through - slope * taken
            through_error = 1 + np.abs(high(taken)) * slope_error + high(slope) * errors[t]
        gradient = back * through + slope * cotangent[:, t]
        bound = np.abs(cotangent[:, t]) * slope_error + np.abs(high(back)) * (1 + through_error)
        bound += back_error * np.abs(high(through)) + np.abs(high(gradient)) + tiny
        gradients, gradient_errors = [gradient, *gradients], [bound, *gradient_errors]
        back, back_error = kept * gradient, high(kept) * bound + np.abs(high(gradient))

    def over_time(values: Sequence[Real]) -> Real:
        return wide.concatenate([value[:, None] for value in values], 1)

    # Any wrong spike scores far above the ceiling.
    firing = Exact(
        over_time(spikes).astype(float),
        np.ones(()),
        {"a spike at the threshold": over_time(decided)},
    )
    return {
        "output": firing if fires else Exact(over_time(charged), over_time(errors)),
        "x": Exact(over_time(gradients), over_time(gradient_errors)),
    }
