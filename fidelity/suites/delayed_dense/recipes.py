"""Whole cases from a few choices: the kind of each array, three magnitudes and a seed.

The frozen corpus is made from these, so an existing kind must never change what it returns.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from fidelity.cases.case import Case, Layout
from fidelity.cases.recipes import PATTERNS, Size, uniform
from fidelity.suites.delayed_dense.shape import Shape, assemble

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


def _over_time(gain: Callable[[np.ndarray], np.ndarray]) -> Callable[..., np.ndarray]:
    """Normal values, times a gain that is given the number of steps that remain."""
    return lambda rng, size: (
        PATTERNS["normal"](rng, size) * gain(np.arange(size[0])[::-1, None, None])
    )


SIGNALS = PATTERNS | {
    "early": _over_time(lambda left: 3 * left >= 2 * left.max()),
    "late": _over_time(lambda left: 3 * left <= left.max()),
    "fading": _over_time(lambda left: np.ldexp(1.0, -np.minimum(left, 40))),
}


def _steps(rng: RandomState, size: Size, last: int, parts: int) -> np.ndarray:
    return rng.randint(0, last * parts + 1, size) / parts


def _halves(rng: RandomState, size: Size, last: int) -> np.ndarray:
    return np.minimum(rng.randint(0, max(last, 1), size) + 0.5, last)


def _beside(rng: RandomState, delay: np.ndarray, last: int) -> np.ndarray:
    """From one float32 rounding to a hundredth of a step away."""
    gap = np.spacing(np.maximum(delay, 0.25).astype(np.float32)).astype(float)
    gap = np.minimum(np.ldexp(gap, 2 * rng.randint(0, 9, delay.shape)), 0.01)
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
    "narrow": lambda rng: uniform(rng, 0.27, 1),
    "middling": lambda rng: uniform(rng, 1, 4),
    "wide": lambda rng: uniform(rng, 4, 25),
    "widest": lambda rng: uniform(rng, 25, 200),
    "tiny": lambda rng: uniform(rng, 0.01, 0.27),
}

OUTSIDE = ("outside", "tiny")
"""Kinds that are outside the domain on which a user's layer is judged."""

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


def cook(recipe: Recipe, layout: Layout, rng: RandomState) -> Case:
    """The case that `recipe` describes."""
    steps, batch, inputs, outputs, taps = Shape(*layout.shape)
    powers, room = [], HEADROOM
    for power in (recipe.x_power, recipe.kernel_power, recipe.cotangent_power):
        powers.append(min(power, room) * (8 if layout.target.dtype == "float64" else 1))
        room -= max(0, min(power, room))
    return assemble(
        layout.mode,
        layout.target,
        taps,
        x=np.ldexp(SIGNALS[recipe.x](rng, (steps, batch, inputs)), powers[0]),
        kernel=np.ldexp(PATTERNS[recipe.kernel](rng, (inputs, outputs)), powers[1]),
        cotangent=np.ldexp(SIGNALS[recipe.cotangent](rng, (steps, batch, outputs)), powers[2]),
        # A bias far larger than the products would hide their errors.
        bias=np.ldexp(PATTERNS[recipe.bias](rng, (outputs,)), powers[0] + powers[1]),
        delay=DELAYS[recipe.delay](rng, (inputs, outputs), taps - 1),
        sigma=np.array(SIGMAS[recipe.sigma](rng)),
    )
