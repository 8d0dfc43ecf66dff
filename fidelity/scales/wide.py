"""Double-double arrays, so that an oracle is wider than float64 on every platform.

NumPy's `longdouble` is plain float64 on Windows and on Apple silicon. A `Wide` value is instead
the unevaluated sum of two float64 arrays. Oracles are written once, against the
few operations that `Wide` and `numpy.ndarray` share.
"""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np


class Wide:
    """An array of `high + low`, where `low` is below half a unit in the last place of `high`."""

    __array_ufunc__ = None  # so that `ndarray * Wide` comes here

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high = np.asarray(high, np.float64)
        self.low = np.zeros_like(self.high) if low is None else np.asarray(low)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    def __getitem__(self, index: Any) -> Wide:
        return Wide(self.high[index], self.low[index])

    def reshape(self, *shape: int) -> Wide:
        return Wide(self.high.reshape(shape), self.low.reshape(shape))

    def swapaxes(self, first: int, second: int) -> Wide:
        return Wide(self.high.swapaxes(first, second), self.low.swapaxes(first, second))

    def __neg__(self) -> Wide:
        return Wide(-self.high, -self.low)

    def __add__(self, other: Any) -> Wide:
        other = widen(other)
        total, error = _two_sum(self.high, other.high)
        return Wide(*_two_sum(total, error + (self.low + other.low)))

    def __sub__(self, other: Any) -> Wide:
        return self + -other

    def __rsub__(self, other: Any) -> Wide:
        return -self + other

    def __mul__(self, other: Any) -> Wide:
        other = widen(other)
        product = self.high * other.high
        (a, b), (c, d) = _halves(self.high), _halves(other.high)
        error = ((a * c - product) + a * d + b * c) + b * d
        error = error + (self.high * other.low + self.low * other.high)
        high = product + error
        return Wide(high, error - (high - product))

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Wide:
        other = widen(other)
        first = self.high / other.high
        return Wide(*_two_sum(first, (self - other * first).high / other.high))

    def __rtruediv__(self, other: Any) -> Wide:
        return widen(other) / self

    def sum(self, axis: int, keepdims: bool = False) -> Wide:
        # Adding and removing a large power of two puts every term on a grid, where sums are exact.
        grid = np.frexp(np.abs(self.high).max(axis, keepdims=True))[1]
        shift = np.ldexp(1.0, grid + self.shape[axis].bit_length() + 1)
        coarse = (self.high + shift) - shift
        rest = (self.high - coarse) + self.low
        return Wide(
            *_two_sum(coarse.sum(axis, keepdims=keepdims), rest.sum(axis, keepdims=keepdims))
        )

    def __matmul__(self, other: Any) -> Wide:
        """A stacked matrix product, each element at least 1,024 times as exact as in float64.

        The leading bits of each row and column multiply exactly in BLAS, and the rest is small
        enough to round. Where it is not, as in a Gaussian's tail, the element is redone by terms.
        """
        other = widen(other)
        bits = (53 - self.shape[-1].bit_length()) // 2
        left, right = _leading(self.high, -1, bits), _leading(other.high, -2, bits)
        left_rest, right_rest = (self.high - left) + self.low, (other.high - right) + other.low
        result = Wide(*_two_sum(left @ right, left @ right_rest + left_rest @ other.high))
        size = np.abs(other.high)
        rounded = np.abs(left) @ np.abs(right_rest) + np.abs(left_rest) @ size
        doubtful = np.argwhere(rounded * 1024 > np.abs(self.high) @ size)
        columns, step = other.swapaxes(-1, -2), max(1, 2**15 // self.shape[-1])
        for start in range(0, len(doubtful), step):
            *stack, row, column = index = tuple(doubtful[start : start + step].T)
            redone = (self[(*stack, row)] * columns[(*stack, column)]).sum(-1)
            result.high[index], result.low[index] = redone.high, redone.low
        return result

    def __rmatmul__(self, other: Any) -> Wide:
        return widen(other) @ self


Real = Any
"""A float64 `numpy.ndarray` or a `Wide`."""


def widen(value: Any) -> Wide:
    return value if isinstance(value, Wide) else Wide(value)


def wider_than(dtype: str, value: np.ndarray) -> Real:
    """`value` in an arithmetic that is wider than `dtype`."""
    return Wide(value) if dtype == "float64" else value.astype(np.float64)


def high(value: Real) -> np.ndarray:
    """`value` rounded to float64."""
    return value.high if isinstance(value, Wide) else value


def concatenate(parts: Sequence[Real], axis: int) -> Real:
    if not isinstance(parts[0], Wide):
        return np.concatenate(parts, axis)
    return Wide(*(np.concatenate([vars(p)[half] for p in parts], axis) for half in ("high", "low")))


def exp(value: Real) -> Real:
    """The exponential, to 2^-70 for a `Wide`."""
    if not isinstance(value, Wide):
        return np.exp(value)
    vanishes = value.high < -800
    value = Wide(np.where(vanishes, -800, value.high), np.where(vanishes, 0, value.low))
    steps = np.rint(value.high / _STEP.high)
    rest = value - _STEP * steps
    z = rest.high  # below 0.0014, so float64 is enough from the quadratic term on
    tail = z * z * (1 / 2 + z * (1 / 6 + z * (1 / 24 + z * (1 / 120 + z / 720)))) + z * rest.low
    octave, index = np.divmod(steps.astype(np.int64), len(_ROOTS_OF_2.high))
    result = _ROOTS_OF_2[index] * (rest + tail + 1.0)
    return Wide(np.ldexp(result.high, octave), np.ldexp(result.low, octave))


def _two_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`a + b` rounded, and what the rounding lost."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _halves(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two numbers of 26 bits that sum to `a`, so that their products are exact."""
    scaled = a * (2.0**27 + 1)
    upper = scaled - (scaled - a)
    return upper, a - upper


def _leading(a: np.ndarray, axis: int, bits: int) -> np.ndarray:
    """`a` rounded to `bits` bits below the largest value along `axis`."""
    top = np.frexp(np.abs(a).max(axis, keepdims=True))[1]
    shift = np.ldexp(1.5, top + 52 - bits)
    return (a + shift) - shift


def _from_decimals(values: Sequence[decimal.Decimal]) -> Wide:
    return Wide([float(v) for v in values], [float(v - decimal.Decimal(float(v))) for v in values])


with decimal.localcontext(prec=40):
    _log_step = decimal.Decimal(2).ln() / 256
    _STEP = _from_decimals([_log_step])[0]
    _ROOTS_OF_2 = _from_decimals([(_log_step * n).exp() for n in range(256)])
