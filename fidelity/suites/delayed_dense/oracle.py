"""The layer's definition in wider arithmetic, with gradients derived by hand.

Arrays carry a leading axis of cases. With `g[k]` the share of a synapse's weight at lag `k`, `c`
the cotangent and `A[k] = sum_tb x[t - k] c[t]`:

    y = bias + sum_ik w g[k] x[t - k]       dw = sum_k g[k] A[k]
    dx = sum_jk w g[k] c[t + k]             dd = w sum_k g'[k] A[k]

The same four sums, over absolute values and error bounds, give the scale. docs/score.md derives it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fidelity.backends.call import TF32, UNIT
from fidelity.cases.case import Case
from fidelity.scales import wide
from fidelity.scales.wide import Real, high
from fidelity.suite import Exact
from fidelity.suites.delayed_dense import scale, window
from fidelity.suites.delayed_dense.rules import DEFINITION, Rule
from fidelity.suites.delayed_dense.shape import DEFAULT, WINDOW, Shape, is_deployed

BLOCK = 2**19
"""Input channels are taken a few at a time, so that temporaries hold about this many numbers."""


class Profile(NamedTuple):
    """Each synapse over its lags, `[cases, lags, in, out]`."""

    share: Real
    slope: Real
    """The share's derivative in the delay."""
    bounds: scale.Bounds


def exact(cases: Sequence[Case], rule: Rule = DEFINITION, tf32: bool = False) -> dict[str, Exact]:
    """The output and the four gradients of cases that share a layout."""
    found = _exact(cases, rule, bare=False)
    windowed = cases[0].layout.mode.endswith((WINDOW, DEFAULT))
    ceiling = window.CEILING if windowed else scale.ROUNDINGS_PER_TERM
    # TF32 acts on each product once, so the sum's length and the Gaussian's errors do not count.
    for name, products in _exact(cases, rule, bare=True).items() if tf32 else ():
        more = products.scale * (TF32 / UNIT["float32"] / ceiling)
        found[name] = Exact(products.value, found[name].scale + more * (name != "bias"))
    return found


def _exact(cases: Sequence[Case], rule: Rule, bare: bool) -> dict[str, Exact]:
    """A `bare` scale is only the size of the products."""
    mode, (dtype, *_), sizes = cases[0].layout
    shape = Shape(*sizes)
    x, kernel, delay, bias, cotangent, sigma = stacked(cases)
    values = Sums(wide.wider_than(dtype, cotangent), wide.wider_than(dtype, bias))
    windowed, by_element = (
        mode.endswith(WINDOW) or mode == DEFAULT,
        not mode.endswith(WINDOW),
    )
    bias = bias * (not bare)
    sizes_of = Sums(np.abs(cotangent), np.abs(bias))
    shares = np.zeros((len(cases), shape.taps * windowed, *kernel.shape[1:]))
    slopes = np.zeros_like(kernel)
    reach = np.zeros(len(cases))
    per_channel = len(cases) * shape.taps * max(shape.steps * shape.batch, shape.outputs)
    width = max(1, BLOCK // per_channel)
    for start in range(0, shape.inputs, width):
        block = (..., slice(start, start + width), slice(None))
        if is_deployed(mode):
            profile = _deployed(delay[block], shape.taps, dtype, rule)
        else:
            profile = gaussian(delay[block], sigma[block], shape.taps, dtype, rule)
        if bare:
            slope = None if profile.slope is None else np.abs(high(profile.slope))
            profile = profile._replace(bounds=scale.Bounds(high(profile.share), slope, reach))
        past = windows(x[block[:2]], shape.taps)
        values.add(past, kernel[block], profile.share, profile.slope)
        if windowed:
            shares[block] = window.share(high(profile.share), profile.bounds)
            slopes[block] = 0 if profile.bounds.slope is None else profile.bounds.slope.sum(1)
        if by_element:
            sizes_of.add(np.abs(past), np.abs(kernel[block]), *profile.bounds[:2])
        reach = np.maximum(reach, profile.bounds.reach)

    terms = scale.count_terms(x, cotangent, reach, shape, is_deployed(mode))
    terms |= {name: 0 * terms[name] for name in terms if bare and name != "meetings"}
    totals = (sizes_of.totals() if by_element else {}) | {"bias": np.abs(cotangent).sum((1, 2))}
    scales = {name: total * scale.growth(terms[name]) for name, total in totals.items()}
    if windowed:
        spread = window.scales(x, kernel, cotangent, shares, slopes, terms)
        if by_element:  # a transform may be used, but only as far as the default method promises
            allowed = dict.fromkeys(("kernel", "delay"), terms["meetings"] > 0) | {
                "output": window.within_range(x, shape.taps),
                "x": window.within_range(cotangent[:, ::-1], shape.taps)[:, ::-1],
            }
            share = 1 if bare else scale.ROUNDINGS_PER_SLOPE / window.CEILING
            spread = {k: np.maximum(s * allowed[k], share * scales[k]) for k, s in spread.items()}
        # A direct sum may start from the bias, which is then in every partial sum.
        spread["output"] = spread["output"] + np.abs(bias)[:, None, None] * (
            1 + terms["output"] / window.CEILING
        )
        scales |= spread
    floor = scale.underflow(x, kernel, cotangent, sigma, shape, dtype, rule, windowed)
    return {
        name: Exact(value, scales[name] + floor[name]) for name, value in values.totals().items()
    }


def stacked(cases: Sequence[Case]) -> list[np.ndarray]:
    """`x`, `kernel`, `delay`, `bias`, `cotangent`, and `sigma` for each synapse."""
    names = ("x", "kernel", "delay", "bias", "cotangent")
    arrays = [np.array([case[name] for case in cases], np.float64) for name in names]
    sigma = np.empty_like(arrays[2])
    for n, case in enumerate(cases):
        sigma[n] = case["sigma"]
    return [*arrays, sigma]


def _deployed(delay: np.ndarray, taps: int, dtype: str, rule: Rule) -> Profile:
    chosen = np.arange(taps)[:, None, None] == rule.lag(delay, taps, dtype)[:, None]
    share = wide.wider_than(dtype, chosen)
    if rule.epsilon:
        share = share / (wide.wider_than(dtype, np.ones(())) + rule.epsilon)
    return Profile(share, None, scale.Bounds(high(share), None, np.zeros(len(delay))))


def gaussian(delay: np.ndarray, sigma: np.ndarray, taps: int, dtype: str, rule: Rule) -> Profile:
    centre = (np.clip(delay, 0, taps - 1) if rule.clamps else delay)[:, None]
    distance = np.arange(taps)[:, None, None] - wide.wider_than(dtype, centre)
    width = wide.wider_than(dtype, sigma[:, None])
    sharpness = 1 / (width * width)
    exponent = distance * distance * (sharpness * 0.5)
    if rule.epsilon:
        density = wide.exp(-exponent)
    else:
        # A common factor cancels, and this one keeps the narrowest Gaussian from underflowing.
        least = np.rint(centre) - wide.wider_than(dtype, centre)
        density = wide.exp(least * least * (sharpness * 0.5) - exponent)
    share = density * (1 / (density.sum(1, keepdims=True) + rule.epsilon))
    centred = distance - (share * distance).sum(1, keepdims=True)
    slope = share * centred * sharpness
    parts = (share, distance, centred, exponent, sharpness)
    return Profile(share, slope, scale.bounds(*map(high, parts), centre=centre, dtype=dtype))


def windows(x: np.ndarray, taps: int) -> np.ndarray:
    """`x[t - k]` as `[cases, steps, batch, lags, in]`."""
    padded = np.zeros((len(x), taps - 1 + x.shape[1], *x.shape[2:]))
    padded[:, taps - 1 :] = x
    view = np.lib.stride_tricks.sliding_window_view(padded, taps, axis=1)
    return np.ascontiguousarray(view[..., ::-1].swapaxes(-1, -2))


class Sums:
    """The four sums, built up over blocks of input channels."""

    def __init__(self, cotangent: Real, bias: Real) -> None:
        cases, self.steps, self.batch, outputs = cotangent.shape
        self.cotangent = cotangent.reshape(cases, -1, outputs)
        self.output = bias[:, None]
        self.blocks: dict[str, list[Real]] = {"x": [], "kernel": [], "delay": []}

    def add(self, past: np.ndarray, weight: np.ndarray, share: Real, slope: Real) -> None:
        cases, taps, inputs, outputs = share.shape
        past = past.reshape(cases, -1, taps * inputs)
        weighted = (share * weight[:, None]).reshape(cases, -1, outputs)
        self.output = self.output + past @ weighted

        # What step t sends back along lag k lands on step t - k. Read in rows that are one step
        # longer, each lag's part is moved by that much, and a spare lag fills the last row.
        lags, steps, batch = min(taps, self.steps), self.steps, self.batch
        reaching = wide.concatenate([weighted[:, : lags * inputs], weighted[:, :inputs]], 1)
        silence = 0 * self.cotangent[:, : lags * batch]
        sent = reaching @ wide.concatenate([self.cotangent, silence], 1).swapaxes(1, 2)
        row = inputs * (steps + lags) * batch
        skewed = sent.reshape(cases, -1)[:, : lags * (row + batch)].reshape(cases, lags, -1)
        landed = skewed[:, :, :row].sum(1).reshape(cases, inputs, -1, batch)
        self.blocks["x"].append(landed[:, :, :steps].swapaxes(2, 3))

        overlap = (past.swapaxes(1, 2) @ self.cotangent).reshape(*share.shape)
        self.blocks["kernel"].append((share * overlap).sum(1))
        moved = np.zeros_like(weight) if slope is None else (slope * overlap).sum(1) * weight
        self.blocks["delay"].append(moved)

    def totals(self) -> dict[str, Real]:
        joined = {name: wide.concatenate(parts, 1) for name, parts in self.blocks.items()}
        return joined | {
            "output": self.output.reshape(-1, self.steps, self.batch, self.output.shape[-1]),
            "x": joined["x"].swapaxes(1, 3),
            "bias": self.cotangent.sum(1),
        }
