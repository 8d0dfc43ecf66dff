"""Recordings in the file format of the Spiking Heidelberg Digits (SHD)."""

import gzip
import io
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import h5py
import numpy as np
import pooch

CHANNELS = 700
LONGEST_SECONDS = 20
"""SHD's recordings last about a second, so times past this must be in another unit."""
URL = "https://zenkelab.org/datasets/"
MD5 = {"train": "d47c9825dee33347913e8ce0f2be08b0", "test": "3062a80ec0c5719404d5b02e166543b1"}

Binning = Literal["fixed", "events"]


class Recordings(NamedTuple):
    counts: list[np.ndarray]
    """Each `[steps, channels]`."""
    labels: np.ndarray

    def batch(self, which: Sequence[int] | np.ndarray) -> np.ndarray:
        """`[T, B, channels]`, padded with zeros to the longest of them."""
        chosen = [self.counts[n] for n in which]
        x = np.zeros((max(map(len, chosen)), len(chosen), chosen[0].shape[1]), np.float32)
        for n, counts in enumerate(chosen):
            x[: len(counts), n] = counts
        return x


def download_shd(split: str, folder: str | os.PathLike[str] | None = None, url: str = URL) -> Path:
    """SHD's `"train"` or `"test"` file, fetched unless a copy has the right checksum."""
    if split not in MD5:
        raise ValueError(f"split must be 'train' or 'test', not {split!r}")
    name = f"shd_{split}.h5.gz"
    return Path(
        pooch.retrieve(url + name, f"md5:{MD5[split]}", name, folder or pooch.os_cache("sparx"))
    )


def read_shd(
    path: str | os.PathLike[str], *, binning: Binning = "fixed", step_ms: float = 10, pool: int = 5
) -> Recordings:
    """Read an HDF5 file, plain or gzipped, as spike counts. See `bin_events` for the options."""
    try:
        plain = h5py.is_hdf5(path)
        with h5py.File(
            path if plain else io.BytesIO(gzip.decompress(Path(path).read_bytes()))
        ) as file:
            if missing := [
                key for key in ("spikes/times", "spikes/units", "labels") if key not in file
            ]:
                raise ValueError(f"it has no {' or '.join(missing)}")
            times, units, labels = (
                file[key][:] for key in ("spikes/times", "spikes/units", "labels")
            )
        if not len(times) == len(units) == len(labels) > 0:
            raise ValueError(
                f"it has {len(times)} times, {len(units)} units and {len(labels)} labels"
            )
        if labels.dtype.kind not in "iuf" or (labels % 1).any() or labels.min() < 0:
            raise ValueError("its labels must be whole numbers from 0")
        pairs = zip(times, units, strict=True)
        counts = [bin_events(t, u, binning=binning, step_ms=step_ms, pool=pool) for t, u in pairs]
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, EOFError, zlib.error):
        raise ValueError(f"{path} is truncated, or is neither HDF5 nor gzipped HDF5") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    return Recordings(counts, labels.astype(np.int64).ravel())


def bin_events(
    seconds: np.ndarray,
    units: np.ndarray,
    *,
    binning: Binning = "fixed",
    step_ms: float = 10,
    pool: int = 5,
) -> np.ndarray:
    """Counts `[steps, 700 // pool]`, with each `pool` neighbouring channels summed.

    `"fixed"` bins run from time 0. With `"events"`, as in the SNN-delays paper, a frame opens at
    the next unused event and takes all within `step_ms` of it, so silences vanish. A recording
    without events is one silent step.
    """
    if binning not in ("fixed", "events"):
        raise ValueError(f"binning must be 'fixed' or 'events', not {binning!r}")
    if pool < 1 or CHANNELS % pool or not step_ms >= 0.1:
        raise ValueError(
            f"pool must divide {CHANNELS} and step_ms be 0.1 or more, not {pool} and {step_ms}"
        )
    # The files hold float16, in which scaling first would round to whole steps or overflow.
    ms, units = np.asarray(seconds, np.float64) * 1000, np.asarray(units, np.int64)
    if ms.shape != units.shape:
        raise ValueError(f"a recording has {ms.size} times and {units.size} units")
    if not ((ms >= 0) & (ms <= LONGEST_SECONDS * 1000)).all():
        raise ValueError(
            f"times must be in seconds, from 0 to {LONGEST_SECONDS}, but run from "
            f"{ms.min() / 1000:g} to {ms.max() / 1000:g}; are they in milliseconds?"
        )
    if not ((units >= 0) & (units < CHANNELS)).all():
        raise ValueError(
            f"units must be from 0 to {CHANNELS - 1}, not {units.min()} to {units.max()}"
        )
    if binning == "fixed":
        step = np.floor(ms / step_ms).astype(np.int64)
    else:
        ordered, openings, first = np.sort(ms), [], 0
        while first < len(ordered):
            openings.append(ordered[first])
            first = int(np.searchsorted(ordered, ordered[first] + step_ms, "right"))
        step = np.searchsorted(openings, ms, "right") - 1
    width = CHANNELS // pool
    counts = np.bincount(step * width + units // pool, minlength=(step.max(initial=0) + 1) * width)
    return counts.reshape(-1, width).astype(np.min_scalar_type(counts.max()))
