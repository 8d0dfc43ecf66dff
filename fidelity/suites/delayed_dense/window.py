"""The scale for a layer that uses a transform over time. docs/score.md has the reasons."""

import numpy as np

from fidelity.suites.delayed_dense.scale import ROUNDINGS_PER_TERM, Bounds

FURTHER_ROUNDINGS = 48
"""What three transforms add to the ceiling, at 16 each."""
CEILING = ROUNDINGS_PER_TERM + FURTHER_ROUNDINGS
RANGE = 128
"""The default method promises that no step takes the noise of one this many times as large."""
ROUNDINGS_PER_DELAY = 3
"""To a position, and from there to a distance, with one to spare."""


def share(exact: np.ndarray, bounds: Bounds) -> np.ndarray:
    """A transform acts on the share itself, and does not multiply the errors of working it out."""
    excess = np.maximum(bounds.share - bounds.shifted - exact, 0)
    return exact + (ROUNDINGS_PER_TERM * excess + ROUNDINGS_PER_DELAY * bounds.shifted) / CEILING


def scales(
    x: np.ndarray,
    kernel: np.ndarray,
    cotangent: np.ndarray,
    shares: np.ndarray,
    slopes: np.ndarray,
    terms: dict[str, np.ndarray],
) -> dict[str, np.ndarray]:
    """`shares` has a bound for each lag, and `slopes` the sum of the bounds on their slopes."""
    x, kernel, cotangent = np.abs(x), np.abs(kernel), np.abs(cotangent)
    taps, fired, asked = shares * kernel[:, None], x.any(1) * 1.0, cotangent.any(1) * 1.0
    # A transform's sums also run over every channel or recording that is ever active.
    forward = terms["output"].max(1, keepdims=True) + fired.sum(2)[:, None, :, None]
    backward = terms["x"].max(1, keepdims=True) + asked.sum(2)[:, None, :, None]
    recordings = fired.swapaxes(1, 2) @ asked
    alike = _repeated(cotangent.reshape(len(x), -1, cotangent.shape[3]))[:, None]
    met = _highest_correlation(x, cotangent)
    return {
        "output": _highest_sum(x, taps) * _growth(forward, _repeated(kernel)[:, None, None]),
        "x": _highest_sum(cotangent[:, ::-1], taps.swapaxes(2, 3))
        * _growth(backward, _repeated(kernel.swapaxes(1, 2))[:, None, None]),
        "kernel": met * shares.sum(1) * _growth(terms["kernel"] + recordings, alike),
        "delay": met * kernel * slopes * _growth(terms["delay"] + recordings, alike),
    }


def _growth(terms: np.ndarray, repeated: np.ndarray) -> np.ndarray:
    """The roundings of unequal terms add up as a random walk, and those of equal ones in step."""
    return 1 + (2 * np.sqrt(terms) + repeated * terms / 2) / CEILING


def _repeated(values: np.ndarray) -> np.ndarray:
    """Along axis 1, the share of the nonzero values that repeat the commonest one."""
    ordered = np.sort(values.swapaxes(1, 2))
    places = np.arange(values.shape[1])
    starts = np.where(np.diff(ordered, prepend=0) != 0, places, 0)
    runs = (places - np.maximum.accumulate(starts, 2)) * (ordered != 0)
    return runs.max(2) / np.maximum(np.count_nonzero(values, 1), 1)


def _highest_sum(x: np.ndarray, taps: np.ndarray) -> np.ndarray:
    """The peak of a convolution over time, including the steps that run off the end."""
    cases, steps, batch, inputs = x.shape
    total = np.zeros((cases, (steps + taps.shape[1] - 1) * batch, taps.shape[3]))
    rows = x.reshape(cases, -1, inputs)
    for lag in range(taps.shape[1]):
        total[:, lag * batch : (lag + steps) * batch] += rows @ taps[:, lag]
    return total.reshape(cases, -1, batch, taps.shape[3]).max(1, keepdims=True)


def _highest_correlation(x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
    """A bound on it at any lag, however long: the least of three of Hoelder's."""

    def norms(values: np.ndarray) -> list[np.ndarray]:
        peak = values.max(1)  # scaling by it keeps the squares from underflowing
        unit = values / np.where(peak > 0, peak, 1)[:, None]
        return [values.sum(1), peak * np.linalg.norm(unit, axis=1), peak]

    pairs = zip(norms(x), reversed(norms(cotangent)), strict=True)
    return np.min([a.swapaxes(1, 2) @ b for a, b in pairs], axis=0)


def within_range(values: np.ndarray, taps: int) -> np.ndarray:
    """Whether each step, or one of the `taps - 1` before it, is within `RANGE` of the largest."""
    size = np.abs(values).max(3, keepdims=True)
    large = np.cumsum((size > 0) & (RANGE * size >= size.max(1, keepdims=True)), 1)
    return large > np.pad(large, ((0, 0), (taps, 0), (0, 0), (0, 0)))[:, : large.shape[1]]
