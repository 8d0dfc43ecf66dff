"""A whole model's scale in the user's dtype.

Layer upon layer of worst cases would allow anything. So the estimate gives only the shape of the
errors, and the reference's own run in that dtype gives their size.
"""

from collections.abc import Iterable

import numpy as np

from fidelity.backends.call import Answer, Arrays
from fidelity.backends.pieces import piecewise
from fidelity.cases import recipes

MARGIN = 4
"""The scale is so many times the 99.9th percentile of the reference's errors. Both are fitted."""
SAMPLE, FEWEST = 2**15, 64


def made_errors(
    walk: Answer, plain: Arrays, paths: Iterable[str]
) -> dict[str, tuple[float, float]]:
    """For each quantity, the scale as a share of the estimate, and as an absolute error."""
    found = {}
    for path in walk.errors.keys() & paths:
        arrays = [np.atleast_1d(each[path]) for each in (walk.values, plain, walk.errors)]
        drawn = recipes.generator(0).randint(arrays[0].size, size=SAMPLE)
        at = np.unravel_index(np.unique(drawn), arrays[0].shape)
        value, own, estimate = (each[at].astype(float) for each in arrays)
        telling = (value != 0) & np.isfinite(value + own) & (estimate > 0)
        if telling.sum() >= FEWEST:
            made = np.abs(own[telling] - value[telling])
            both = np.quantile([made / estimate[telling], made], 0.999, axis=1)
            found[path] = MARGIN * float(both[0]), MARGIN * float(both[1])
    # A few elements may all be lucky, so they go by the least sharp of the larger quantities.
    rest = max((share for share, _ in found.values()), default=1), 0
    return {path: found.get(path, rest) for path in paths}


@piecewise
def calibrate(
    value: np.ndarray, estimate: np.ndarray, share: float, made: float, last: float, least: float
) -> np.ndarray:
    """Never more than the `estimate`."""
    own = last * np.abs(value.astype(float, copy=False)) + least
    return np.fmin(estimate, np.fmax(np.maximum(share * estimate, made), own))
