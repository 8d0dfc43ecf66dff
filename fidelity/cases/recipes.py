"""Recipes for the values of an array: patterns of about unit size, and kinds within a range.

Frozen corpora are made from these, so a recipe must never change what it returns or what it draws.
`RandomState` is used because NumPy guarantees its streams.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import PCG64, RandomState

Size = tuple[int, ...]


def generator(*seed: int) -> RandomState:
    return RandomState(PCG64(seed))


def cotangents() -> RandomState:
    """For a cotangent that the user did not give. One equal to an input would hide gradients."""
    return generator(0xC07A, 0x9E37)


def uniform(rng: RandomState, low: Any, high: Any, size: Size | None = None) -> Any:
    """`rng.uniform` is compiled to a fused multiply-add on some platforms, and this is not."""
    return low + (high - low) * rng.random_sample(size)


def _normal(rng: RandomState, size: Size) -> np.ndarray:
    # The last bits come from uniform draws, which do not depend on the platform's logarithm.
    return rng.standard_normal(size).astype(np.float32) * (1 + rng.random_sample(size) * 2.0**-24)


def _impulse(rng: RandomState, size: Size, at: int | None = None) -> np.ndarray:
    values = np.zeros(size)
    values.flat[rng.randint(values.size) if at is None else at] = 1
    return values


def _one_a_channel(rng: RandomState, size: Size) -> np.ndarray:
    values = np.zeros(size).reshape(-1, size[-1])
    values[rng.randint(len(values), size=size[-1]), np.arange(size[-1])] = _normal(rng, size[-1:])
    return values.reshape(size)


def _ones(rate: float) -> Callable[[RandomState, Size], np.ndarray]:
    return lambda rng, size: np.maximum(rng.random_sample(size) < rate, _impulse(rng, size))


def _gaps(rng: RandomState, size: Size) -> np.ndarray:
    """Whole steps, recordings and channels of exact zeros."""
    values = _normal(rng, size)
    for axis, length in enumerate(size):
        np.moveaxis(values, axis, 0)[rng.random_sample(length) < 0.3] = 0
    return values


PATTERNS: dict[str, Callable[[RandomState, Size], np.ndarray]] = {
    "ones": lambda rng, size: np.ones(size),
    "impulse": _impulse,
    "first": lambda rng, size: _impulse(rng, size, 0),
    "last": lambda rng, size: _impulse(rng, size, -1),
    "one a channel": _one_a_channel,
    "rare ones": _ones(0.01),
    "some ones": _ones(0.1),
    "many ones": _ones(0.7),
    "counts": lambda rng, size: (
        rng.randint(0, 2 ** rng.randint(2, 13), size) * _ones(0.4)(rng, size)
    ),
    "normal": _normal,
    "positive": lambda rng, size: rng.random_sample(size),
    "negative": lambda rng, size: -rng.random_sample(size),
    "constant": lambda rng, size: np.full(size, uniform(rng, 0.5, 2)),
    "decades": lambda rng, size: np.ldexp(_normal(rng, size), rng.randint(-22, 9, size)),
    "gaps": _gaps,
    "zeros": lambda rng, size: np.zeros(size),
}

BASIC = ("uniform", "small", "cluster", "constant", "sparse", "quarters", "ends", "zeros")
KINDS = (*BASIC, "ties", "close rows", "offset", "tiny", "decades", "gaps", "impulse", "alike")
SPECIAL = "special"
"""The kind whose values are the reference's own constants. No frozen corpus has it."""


def within(
    kind: str,
    low: float,
    high: float,
    size: Size,
    rng: RandomState,
    earlier: Sequence[np.ndarray] = (),
    special: Sequence[float] = (),
) -> np.ndarray:
    """An array of one of `KINDS` from `low` to `high`. `earlier` are the case's other arrays."""
    zero, point = min(max(0, low), high), uniform(rng, low, high)
    spread, chance = uniform(rng, low, high, size), rng.random_sample(size)

    def near(centre: Any, least: int, most: int) -> np.ndarray:
        return centre + np.ldexp(spread - centre, -rng.randint(least, most))

    def like(axes: slice) -> np.ndarray:
        """An earlier array that has these axes, or else this one."""
        fitting = (array for array in earlier if array.shape[axes] == size[axes])
        return next(fitting, np.asarray(spread))

    def first_row() -> np.ndarray:
        return like(slice(-1, None)).ravel()[: np.prod(size[-1:], dtype=int)].reshape(size[-1:])

    def among(values: Sequence[float]) -> np.ndarray:
        return np.take(values, rng.randint(len(values), size=size))

    inside = [value for value in special if low <= value <= high] or [zero]
    recipes: dict[str, Callable[[], Any]] = {
        "uniform": lambda: spread,
        "small": lambda: near(zero, 3, 20),
        "cluster": lambda: near(point, 2, 10),
        "constant": lambda: np.full(size, point),
        "sparse": lambda: np.where(chance < 0.2, spread, zero),
        "quarters": lambda: np.round(spread * 4) / 4,
        "ends": lambda: np.where(chance < 0.5, low, high),
        "zeros": lambda: np.full(size, zero),
        "ties": lambda: among(uniform(rng, low, high, (3,))),
        "close rows": lambda: near(first_row(), 8, 18),
        "offset": lambda: near(point, 10, 20),
        "tiny": lambda: near(zero, 20, 28),
        "decades": lambda: zero + np.ldexp(spread - zero, -rng.randint(0, 21, size)),
        "gaps": lambda: np.where(_gaps(rng, size or (1,)).reshape(size) == 0, zero, spread),
        "impulse": lambda: np.where(_impulse(rng, size) == 0, zero, spread),
        "alike": lambda: np.where(chance < 0.3, same := like(slice(None)), near(same, 6, 20)),
        SPECIAL: lambda: np.where(chance < 0.7, among(inside), near(among(inside), 4, 16)),
    }
    return np.asarray(np.clip(recipes[kind](), low, high))
