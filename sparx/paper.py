"""The settings of the SNN-delays paper's experiments."""

import math
from typing import NamedTuple

STEP_MS = 10
ALPHA = 5.0
WEIGHT_RATE, DELAY_RATE, WEIGHT_DECAY = 5e-3, 0.1, 1e-5
LAST_SIGMA = 0.5


class Recipe(NamedTuple):
    tau_ms: float
    taps: int
    hidden: tuple[int, ...]
    classes: int
    dropout: float
    epochs: int
    batch: int


RECIPES = {
    "shd": Recipe(10.05, 25, (256, 256), 20, 0.4, 150, 256),
    "ssc": Recipe(15, 31, (512, 512, 512), 35, 0.25, 60, 128),
    "gsc": Recipe(15, 31, (512, 512, 512), 35, 0.25, 100, 128),
}
SHD = RECIPES["shd"]


def recipe(name: str) -> Recipe:
    if str(name).lower() not in RECIPES:
        raise ValueError(f"recipe must be {', '.join(RECIPES)}, not {name!r}")
    return RECIPES[name.lower()]


def tau_in_steps(tau_ms: float) -> float:
    """The authors keep `1 - STEP_MS / tau_ms` of a membrane each step, and we `exp(-1 / tau)`."""
    if not STEP_MS <= tau_ms < 1e9:
        raise ValueError(f"tau_ms is in milliseconds, and at least one step of 10, not {tau_ms}")
    return -1 / math.log(1 - STEP_MS / (tau_ms + 1e-9))


def tau_in_ms(tau: float) -> float:
    return round(-STEP_MS / math.expm1(-1 / tau) - 1e-9, 11)
