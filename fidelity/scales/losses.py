"""Where a reference is a thousand times less accurate than the rounding of its inputs explains."""

import numpy as np

from fidelity.backends.call import UNIT, Arrays
from fidelity.backends.floats import LIMITS
from fidelity.errors import attempt
from fidelity.scales.reference import LIFTED_UNIT, LONG, Reference, gap, nudged


def losses_of(reference: Reference) -> dict[str, tuple[float, str]]:
    """For each quantity that has one, the largest loss as a relative error and in words."""
    if reference.losses is None:
        lost = _lost(reference).items()
        reference.losses = {path: _largest(reference, path, e) for path, e in lost if e.any()}
    return reference.losses


def _lost(reference: Reference) -> Arrays:
    """The errors of those elements, and 0 at the others."""
    unit, exact, (largest, _, underflow) = reference.unit, reference.exact, LIMITS[reference.dtype]
    coarse = unit > UNIT["float32"] and sum(reference.walk.operations.values()) >= LONG
    if reference.large or reference.tf32 or coarse:  # where some element is always far off
        return {}
    errors = {}
    for path, value in exact.items():
        error, size = gap(reference.plain[path].astype(float), value), np.abs(value)
        noise = 1000 * (reference.rounding[path] * LIFTED_UNIT / unit + underflow)
        clear = (size > noise) & (size < largest)
        errors[path] = np.where(clear & (error > 1000 * unit * size), error, 0)
    with attempt():
        for seed in range(4):
            if any(error.any() for error in errors.values()):
                call = nudged(reference.call, 1000 * UNIT["float32"], seed)
                moved = reference.run(reference.side, call).values
                for path, error in errors.items():
                    errors[path] = np.where(error > 16 * gap(moved[path], exact[path]), error, 0)
        return errors
    return {}


def _largest(reference: Reference, path: str, errors: np.ndarray) -> tuple[float, str]:
    value, given = reference.exact[path], reference.given.arrays
    shares = np.nan_to_num(errors / np.abs(value), posinf=np.inf)
    at = np.unravel_index(shares.argmax(), value.shape)
    name = path if path in given else next(iter(given))
    where = f" at {name} = {float(given[name][at]):.4g}" if given[name].shape == value.shape else ""
    return float(shares[at]), (
        f"{reference.side.name} itself loses accuracy in the {reference.oracle.quantities[path]}: "
        f"it gives {float(reference.plain[path][at]):.4g}{where}, and {value[at]:.4g} in float64"
    )
