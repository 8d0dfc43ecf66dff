"""What each float dtype holds, and what a constant that was written for one means."""

import functools
import math

import numpy as np

from fidelity.backends.call import UNIT

LIMITS = {  # the largest finite value, the smallest normal one, and the most that underflow loses
    "float16": (65504.0, 2.0**-14, 2.0**-24),
    "bfloat16": (2.0**128 - 2.0**120, 2.0**-126, 2.0**-126),
    "float32": (2.0**128 - 2.0**104, 2.0**-126, 2.0**-126),
    "float64": (float(np.finfo(float).max), 2.0**-1022, 2.0**-1022),
}
ROUNDING = UNIT | {half: UNIT[half] / 4 for half in ("float16", "bfloat16")}
"""What one operation counts as. In half precision, libraries work in float32 and round once."""
EPSILON = 2 * UNIT["float64"]


@functools.lru_cache(maxsize=4096)
def as_meant(number: float, dtype: str) -> float:
    """A limit from float64's `finfo` would be that of the user's dtype in a real run."""
    largest, smallest, _ = LIMITS[dtype]
    if 0.25 < abs(number) / LIMITS["float64"][0] <= 1:
        return number / LIMITS["float64"][0] * largest
    if abs(number) == LIMITS["float64"][1]:
        return math.copysign(smallest, number)
    short = float(f"{number:.4g}")  # float32(0.1) is 0.1
    return short if dtype != "float64" and float(np.float32(short)) == number else number


def has_digits(size: np.ndarray, digits: int) -> np.ndarray:
    scaled = size / 10 ** (np.floor(np.log10(size)) + 1 - digits)
    return np.abs(scaled - np.rint(scaled)) < 10.0 ** (digits - 14)
