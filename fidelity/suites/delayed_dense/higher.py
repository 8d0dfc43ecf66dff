"""The oracle for forward mode, the gradient in sigma, and second derivatives.

With `r` the lag minus the delay, `mu` and `V` its mean and variance under the shares `g`:

    d2g/ddelay2 = g ((r - mu)^2 - V) / sigma^4        dg/dsigma = g (r^2 - sum g r^2) / sigma^3
"""

from collections.abc import Sequence

import numpy as np

from fidelity.cases.case import Case
from fidelity.scales import wide
from fidelity.scales.wide import Real, high
from fidelity.suite import Exact
from fidelity.suites.delayed_dense import oracle, scale
from fidelity.suites.delayed_dense.rules import DEFINITION
from fidelity.suites.delayed_dense.shape import Shape


def direction(case: Case) -> dict[str, np.ndarray]:
    """Where forward mode points. It follows from the case, so a case file need not hold it."""
    signs = 1 - 2 * (np.arange(case["delay"].size) % 3 == 1).reshape(case["delay"].shape)
    return {
        "x": case["x"][::-1].copy(),
        "kernel": case["kernel"][::-1, ::-1].copy(),
        "delay": signs.astype(case["delay"].dtype),
        "bias": -case["bias"],
    }


def exact(cases: Sequence[Case]) -> dict[str, Exact]:
    _, (dtype, *_), sizes = cases[0].layout
    shape = Shape(*sizes)
    x, kernel, delay, _, cotangent, sigma = oracle.stacked(cases)
    towards = [direction(case) for case in cases]
    dx, dw, dd, db = (np.array([each[name] for each in towards], np.float64) for name in towards[0])
    profile = oracle.gaussian(delay, sigma, shape.taps, dtype, DEFINITION)
    g, slope, (bound, slope_bound, reach, _) = profile
    assert slope_bound is not None

    def mean(values: Real) -> Real:
        return (g * values).sum(1, keepdims=True)

    width = wide.wider_than(dtype, sigma[:, None])
    centre = np.clip(delay, 0, shape.taps - 1)[:, None]
    r = np.arange(shape.taps)[:, None, None] - wide.wider_than(dtype, centre)
    square, cube = (r - mean(r)) * (r - mean(r)), width * width * width
    curvature = g * (square - mean(square)) / (cube * width)
    widening = g * (r * r - mean(r * r)) / cube

    # Both are differences of terms no larger than this, each as uncertain as a share is.
    term = (np.abs(high(r)) + high(mean(np.abs(high(r))))) ** 2
    spread = bound * (term + high(mean(term))) + high(g) * (bound * term).sum(1, keepdims=True)
    curvature_bound = spread / high(width) ** 4 + 2 * bound / high(width) ** 2

    def sums(exactly: bool, g: Real, slope: Real, **further: Real) -> dict[str, Real]:
        def size(values: np.ndarray) -> np.ndarray:
            return values if exactly else np.abs(values)

        def start(values: np.ndarray) -> Real:
            return wide.wider_than(dtype, values) if exactly else np.abs(values)

        def one(
            signal: np.ndarray, weight: np.ndarray, share: Real, change: Real
        ) -> dict[str, Real]:
            total = oracle.Sums(start(cotangent), start(0 * db))
            total.add(oracle.windows(size(signal), shape.taps), size(weight), share, change)
            return total.totals()

        moved = one(x, kernel * dd, slope, None)["output"] + one(x, dw, g, None)["output"]
        return {
            "tangent": moved + one(dx, kernel, g, None)["output"] + size(db)[:, None, None],
            "mixed": one(x, kernel, slope, None)["kernel"],
        } | {name: one(x, kernel, g, change)["delay"] for name, change in further.items()}

    values = sums(True, g, slope, curvature=curvature, sigma=widening)
    bounds = sums(False, bound, slope_bound, curvature=curvature_bound, sigma=spread / high(cube))
    counts = scale.count_terms(np.abs(x) + np.abs(dx), cotangent, reach, shape, deployed=False)
    floor = scale.underflow(x, kernel, cotangent, sigma, shape, dtype, DEFINITION, windowed=False)
    steep = (shape.taps * (1 + sigma.min(axis=(1, 2)) ** -2.0))[:, None, None]
    scales = {
        name: total * scale.growth(counts["delay"]) + floor["delay"] * steep
        for name, total in bounds.items()
        if name != "tangent"
    }
    scales["tangent"] = bounds["tangent"] * scale.growth(3 * counts["output"])
    scales["tangent"] += 3 * floor["output"] * steep[..., None]
    return {name: Exact(value, scales[name]) for name, value in values.items()}
