"""The constants that one side has rounded, and that the other side lacks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fidelity.backends.floats import has_digits


class Unshared(NamedTuple):
    sizes: np.ndarray
    table: bool
    """Whether some are in an array that was worked out in float32."""


def unshared(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Unshared:
    """Each is an `Answer`'s constants, with the scalars first."""
    known = {_fingerprint(table) for table in theirs[1:]}
    tables = [table for table in ours[1:] if _fingerprint(table) not in known]
    scalars, entries = (_long(_sizes(part)) for part in (ours[:1], tables))
    if scalars.size or entries.size:
        others = _sizes(theirs)
        scalars, entries = (part[~np.isin(part, others)] for part in (scalars, entries))
    coarse = bool((entries.astype(np.float32) == entries).any())
    return Unshared(np.concatenate([scalars, entries]), coarse)


def _sizes(tables: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *(np.abs(table).ravel() for table in tables)])


def _fingerprint(table: np.ndarray) -> tuple[int, int]:
    """The same in any layout. It spares sorting a model's weights."""
    return table.size, int(np.abs(table).ravel("K").view(np.uint64).sum())


def _long(sizes: np.ndarray) -> np.ndarray:
    """Those of over six digits and twelve bits: roundings of something, such as sqrt(2 / pi)."""
    with np.errstate(all="ignore"):
        return sizes[(np.frexp(sizes)[0] * 4096 % 1 > 0) & ~has_digits(sizes, 6)]
