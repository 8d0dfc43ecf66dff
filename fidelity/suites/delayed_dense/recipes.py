"""Whole cases from a few choices: the kind of each array, three magnitudes and a seed.

The frozen corpus is made from these, so an existing kind must never change what it returns.
`RandomState` is used because NumPy guarantees its streams.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import PCG64, RandomState

from fidelity.engine.case import Case, Layout
from fidelity.suites.delayed_dense.shape import Shape, assemble

Size = tuple[int, ...]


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


def _spikes(rate: float) -> Callable[[RandomState, Size], np.ndarray]:
    return lambda rng, size: np.maximum(rng.random_sample(size) < rate, _impulse(rng, size))


def _gaps(rng: RandomState, size: Size) -> np.ndarray:
    """Whole steps, recordings and channels of exact zeros."""
    values = _normal(rng, size)
    for axis, length in enumerate(size):
        np.moveaxis(values, axis, 0)[rng.random_sample(length) < 0.3] = 0
    return values


VALUES: dict[str, Callable[[RandomState, Size], np.ndarray]] = {
    "ones": lambda rng, size: np.ones(size),
    "impulse": _impulse,
    "first": lambda rng, size: _impulse(rng, size, 0),
    "last": lambda rng, size: _impulse(rng, size, -1),
    "one a channel": _one_a_channel,
    "rare spikes": _spikes(0.01),
    "spikes": _spikes(0.1),
    "busy spikes": _spikes(0.7),
    "counts": lambda rng, size: (
        rng.randint(0, 2 ** rng.randint(2, 13), size) * _spikes(0.4)(rng, size)
    ),
    "normal": _normal,
    "positive": lambda rng, size: rng.random_sample(size),
    "negative": lambda rng, size: -rng.random_sample(size),
    "constant": lambda rng, size: np.full(size, rng.uniform(0.5, 2)),
    "decades": lambda rng, size: np.ldexp(_normal(rng, size), rng.randint(-22, 9, size)),
    "gaps": _gaps,
    "zeros": lambda rng, size: np.zeros(size),
}
WEIGHTS = (
    "ones",
    "normal",
    "positive",
    "negative",
    "constant",
    "decades",
    "gaps",
    "counts",
    "zeros",
)


def _steps(rng: RandomState, size: Size, last: int, parts: int) -> np.ndarray:
    return rng.randint(0, last * parts + 1, size) / parts


def _halves(rng: RandomState, size: Size, last: int) -> np.ndarray:
    return np.minimum(rng.randint(0, max(last, 1), size) + 0.5, last)


def _beside(rng: RandomState, delay: np.ndarray, last: int) -> np.ndarray:
    """From one float32 rounding to a hundredth of a step away."""
    gap = np.spacing(np.maximum(delay, 0.25).astype(np.float32)).astype(float)
    gap = np.minimum(gap * 4.0 ** rng.randint(0, 9, delay.shape), 0.01)
    return np.clip(delay + gap * rng.choice([-1, 1], delay.shape), 0, last)


def _mixed(rng: RandomState, size: Size, last: int) -> np.ndarray:
    kinds = ("whole", "halves", "ends", "grid")
    choices = [DELAYS[kind](rng, size, last) for kind in kinds]
    return np.choose(rng.randint(len(kinds), size=size), choices)


DELAYS: dict[str, Callable[[RandomState, Size, int], np.ndarray]] = {
    "whole": lambda rng, size, last: _steps(rng, size, last, 1),
    "halves": _halves,
    "ends": lambda rng, size, last: rng.randint(0, 2, size) * float(last),
    "grid": lambda rng, size, last: _steps(rng, size, last, 2**12),
    "uniform": lambda rng, size, last: rng.random_sample(size) * last,
    "near halves": lambda rng, size, last: _beside(rng, _halves(rng, size, last), last),
    "near whole": lambda rng, size, last: _beside(rng, _steps(rng, size, last, 1), last),
    "equal": lambda rng, size, last: np.full(size, _steps(rng, (1,), last, 4)[0]),
    "mixed": _mixed,
    "outside": lambda rng, size, last: _steps(rng, size, last + 8, 8) - 4,
}

SIGMAS: dict[str, Callable[[RandomState], float]] = {
    "half": lambda rng: 0.5,
    "narrowest": lambda rng: 0.27,
    "narrow": lambda rng: rng.uniform(0.27, 1),
    "middling": lambda rng: rng.uniform(1, 4),
    "wide": lambda rng: rng.uniform(4, 25),
    "widest": lambda rng: rng.uniform(25, 200),
    "tiny": lambda rng: rng.uniform(0.01, 0.27),
}

BEYOND = ("outside", "tiny")
"""Kinds that are outside the domain on which a stranger's layer is judged."""

MAGNITUDES = (0, 0, 0, 0, 0, 0, -7, 7, -14, 17, -27, 30, -60, 45, -120)
"""Powers of two for float32. Their eighth powers cover float64's range."""
HEADROOM = 45
"""The positive powers together stay under this, so that no right answer overflows."""


class Recipe(NamedTuple):
    x: str = "normal"
    cotangent: str = "normal"
    kernel: str = "normal"
    bias: str = "zeros"
    delay: str = "uniform"
    sigma: str = "half"
    x_power: int = 0
    kernel_power: int = 0
    cotangent_power: int = 0


def generator(*seed: int) -> RandomState:
    return RandomState(PCG64(seed))


def cook(recipe: Recipe, layout: Layout, rng: RandomState) -> Case:
    """The case that `recipe` describes."""
    steps, batch, inputs, outputs, taps = Shape(*layout.shape)
    powers, room = [], HEADROOM
    for power in (recipe.x_power, recipe.kernel_power, recipe.cotangent_power):
        powers.append(min(power, room) * (8 if layout.dtype == "float64" else 1))
        room -= max(0, min(power, room))
    return assemble(
        layout.mode,
        layout.dtype,
        taps,
        x=np.ldexp(VALUES[recipe.x](rng, (steps, batch, inputs)), powers[0]),
        kernel=np.ldexp(VALUES[recipe.kernel](rng, (inputs, outputs)), powers[1]),
        cotangent=np.ldexp(VALUES[recipe.cotangent](rng, (steps, batch, outputs)), powers[2]),
        # A bias far larger than the products would hide their errors.
        bias=np.ldexp(VALUES[recipe.bias](rng, (outputs,)), powers[0] + powers[1]),
        delay=DELAYS[recipe.delay](rng, (inputs, outputs), taps - 1),
        sigma=np.array(SIGMAS[recipe.sigma](rng)),
    )
