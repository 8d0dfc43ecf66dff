"""How much error one rounding explains in each element. docs/score.md has the derivation."""

from typing import NamedTuple

import numpy as np

from fidelity.backends.call import UNIT
from fidelity.suites.delayed_dense.rules import Rule
from fidelity.suites.delayed_dense.shape import Shape, parameter_dtype

ROUNDINGS_PER_TERM = 16
"""The most roundings in one term of the output or of the input or weight gradient."""
ROUNDINGS_PER_SLOPE = 20
"""The same for the delay gradient, whose terms take four more."""


class Bounds(NamedTuple):
    """Bounds on one rounding's effect on the Gaussian, `[cases, lags, in, out]`."""

    share: np.ndarray
    slope: np.ndarray | None
    reach: np.ndarray
    """For each case, the most lags that are large enough to disturb one normaliser."""
    shifted: np.ndarray | float = 0
    """The part of `share` that comes from rounding the delay."""


def bounds(
    share: np.ndarray,
    distance: np.ndarray,
    centred: np.ndarray,
    exponent: np.ndarray,
    sharpness: np.ndarray,
    *,
    centre: np.ndarray,
    dtype: str,
) -> Bounds:
    """`distance` is lag minus delay, `centred` is that less its mean, `sharpness` is sigma^-2."""

    def total(terms: np.ndarray) -> np.ndarray:
        return terms.sum(1, keepdims=True)

    # An implementation may measure delays from the middle or the far end of the kernel. That moves
    # the centre by a rounding of the kernel's length, unless the delay has few enough bits.
    last = share.shape[1] - 1
    length = np.maximum(last, np.abs(centre - last / 2) + last / 2)
    # A half-precision layer still builds its Gaussian in float32, whose roundings count for less.
    unit = UNIT[parameter_dtype(dtype)]
    worth = unit / UNIT[dtype]
    spacing = np.ldexp(4 * unit, np.frexp(length)[1])
    moved = np.where(np.fmod(centre, spacing) == 0, 0, length) * (sharpness * worth)

    far = np.abs(distance)
    # exp turns the rounding of its argument into relative error, in a share and in its normaliser.
    stretched = share * exponent * worth
    excess = stretched + share * total(stretched)
    amplified = share + excess
    spread = share * centred * centred
    slope = (
        amplified * (far + total(share * far))
        + share * total(excess * far)
        + moved * (spread + share * total(spread))
    )
    reach = total(np.minimum(share / UNIT[dtype], 1)).max(axis=(1, 2, 3))
    shifted = moved * share * np.abs(centred)
    return Bounds(amplified + shifted, slope * sharpness, reach, shifted)


def growth(terms: np.ndarray) -> np.ndarray:
    """A sum of n terms, in any order, adds at most n roundings to the 16 of each term."""
    return 1 + terms / ROUNDINGS_PER_TERM


def count_terms(
    x: np.ndarray, cotangent: np.ndarray, reach: np.ndarray, shape: Shape, deployed: bool
) -> dict[str, np.ndarray]:
    """How many additions can round in each element. Adding a zero never does."""
    fired, asked = (x != 0).astype(float), (cotangent != 0).astype(float)
    recent = _window_sum(fired, shape.taps)
    upcoming = _window_sum(asked[:, ::-1], shape.taps)[:, ::-1]
    if deployed:  # each synapse reads one lag
        recent, upcoming = np.minimum(recent, 1), np.minimum(upcoming, 1)
    cases = len(x)
    meetings = recent.reshape(cases, -1, shape.inputs).swapaxes(1, 2) @ asked.reshape(
        cases, -1, shape.outputs
    )
    normaliser = reach[:, None, None]
    return {
        "output": recent.sum(3, keepdims=True) + normaliser[..., None],
        "x": upcoming.sum(3, keepdims=True) + normaliser[..., None],
        "kernel": meetings + normaliser,
        "delay": meetings + 3 * normaliser,
        "bias": asked.sum((1, 2)),
        "meetings": meetings,
    }


def _window_sum(values: np.ndarray, taps: int) -> np.ndarray:
    """The sum over each step and the `taps - 1` before it."""
    running = values.cumsum(1)
    running[:, taps:] -= running[:, :-taps].copy()
    return running


def underflow(
    x: np.ndarray,
    kernel: np.ndarray,
    cotangent: np.ndarray,
    sigma: np.ndarray,
    shape: Shape,
    dtype: str,
    rule: Rule,
    windowed: bool,
) -> dict[str, np.ndarray]:
    """What flushing to zero can lose: the smallest normal number, times its later factors."""
    by_x, by_weight, by_cotangent = (
        1 + np.abs(array).reshape(len(x), -1).max(1) for array in (x, kernel, cotangent)
    )
    narrowest = np.where(sigma > 0, sigma, 1).min(axis=(1, 2))
    tiny = 2.0**-24 if dtype == "float16" else float(np.finfo(parameter_dtype(dtype)).tiny)
    lost = tiny / UNIT[dtype] * shape.taps / (rule.epsilon or 1)
    if windowed:  # a transform meets every step with every other, and divides by their number
        lost *= (shape.steps + shape.taps) ** 2
    weight_gradient = lost * shape.steps * shape.batch * by_x * by_cotangent
    slope = shape.taps * (1 + narrowest**-2.0)
    return {
        "output": (lost * shape.inputs * by_x * by_weight)[:, None, None, None],
        "x": (lost * shape.outputs * by_cotangent * by_weight)[:, None, None, None],
        "kernel": weight_gradient[:, None, None],
        "delay": (weight_gradient * by_weight * slope)[:, None, None],
        "bias": np.array(lost * shape.steps * shape.batch),
    }
