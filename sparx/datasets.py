"""Recordings in the file format of the Spiking Heidelberg Digits (SHD)."""

import contextlib
import errno
import gzip
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import h5py
import numpy as np
import pooch

CHANNELS = 700
LONGEST_SECONDS = 20
"""SHD's recordings last about a second, so times past this must be in another unit."""
MOST_CLASSES = 10_000
SOURCES = ("https://zenkelab.org/datasets/", "https://compneuro.net/datasets/")
RETRIES = 2
AT_A_TIME = 256
"""Recordings whose events are in memory at once. SSC's take several gigabytes in all."""
MD5 = {"train": "d47c9825dee33347913e8ce0f2be08b0", "test": "3062a80ec0c5719404d5b02e166543b1"}

Binning = Literal["fixed", "events", "spikingjelly"]
BINNINGS = get_args(Binning)


class _Labelled(NamedTuple):
    counts: list[np.ndarray]
    """Each `[steps, channels]`."""
    labels: np.ndarray


class Recordings(_Labelled):
    """A list of spike counts, each `[steps, channels]`, and an array with the class of each."""

    reading: Mapping[str, Any] = {}
    """The options that `read_shd` made them with, for a trained model to record."""

    def batch(self, which: Sequence[int] | np.ndarray) -> np.ndarray:
        """`[T, B, channels]`, padded with zeros to the longest of them."""
        chosen = [self.counts[n] for n in which]
        x = np.zeros((max(map(len, chosen)), len(chosen), chosen[0].shape[1]), np.float32)
        for n, counts in enumerate(chosen):
            x[: len(counts), n] = counts
        return x

    def split(self, share: float) -> tuple["Recordings", "Recordings"]:
        """The rest, and this share of each class. It is the same whatever the seed."""
        if not 0 < share < 1:
            raise ValueError(f"the share to hold out must be between 0 and 1, not {share}")
        labels, held = class_numbers(self.labels), np.zeros(len(self.labels), bool)
        order = np.random.RandomState(0).permutation(len(labels))
        for members in (order[labels[order] == label] for label in np.unique(labels)):
            held[members[: min(round(share * len(members)), len(members) - 1)]] = True
        if not held.any():
            raise ValueError(f"a share of {share} holds out none of {len(labels):,} recordings")
        return self._part(np.flatnonzero(~held)), self._part(np.flatnonzero(held))

    def _part(self, which: np.ndarray) -> "Recordings":
        part = Recordings([self.counts[n] for n in which], self.labels[which])
        part.reading = self.reading
        return part


def download_shd(
    split: str, folder: str | os.PathLike[str] | None = None, url: str | None = None
) -> Path:
    """SHD's `"train"` or `"test"` file, fetched unless a copy has the right checksum.

    Each of two sources, or only `url` if that is given, is tried three times.
    """
    if split not in MD5:
        raise ValueError(f"split must be 'train' or 'test', not {split!r}")
    return _fetch(f"shd_{split}.h5.gz", MD5[split], folder, url)


def download_ssc(
    split: str, folder: str | os.PathLike[str] | None = None, url: str | None = None
) -> Path:
    """As `download_shd`, for Spiking Speech Commands, which also has a `"valid"` file.

    The checksums are those that its publishers list.
    """
    if split not in ("train", "valid", "test"):
        raise ValueError(f"split must be 'train', 'valid' or 'test', not {split!r}")
    name, listing = f"ssc_{split}.h5.gz", _fetch("md5sums.txt", None, folder, url)
    for words in map(str.split, listing.read_text(errors="replace").splitlines()):
        if words[1:] == [name]:
            return _fetch(name, words[0], folder, url)
    raise ValueError(f"{listing} lists no checksum for {name}; delete it to fetch it again")


def _fetch(name: str, md5: str | None, folder: Any, url: str | None) -> Path:
    home, registry, problems = folder or pooch.os_cache("sparx"), {name: md5 and f"md5:{md5}"}, []
    for source in [url] if url else SOURCES:
        try:
            files = pooch.create(home, source, registry=registry, retry_if_failed=RETRIES)
            return Path(files.fetch(name))
        except (OSError, ValueError) as error:
            problems.append((source, error))
    causes = "; ".join(f"{source}: {error}" for source, error in problems)
    kind = ValueError if isinstance(problems[-1][1], ValueError) else OSError
    raise kind(f"cannot download {name}; you can put a copy in {home}. {causes}")


def read_shd(
    path: str | os.PathLike[str], *, binning: Binning = "fixed", step_ms: float = 10, pool: int = 5
) -> Recordings:
    """Read an HDF5 file, plain or gzipped, as spike counts. See `bin_events` for the options."""
    try:
        with _opened(path) as file:
            keys = ("spikes/times", "spikes/units", "labels")
            if missing := [key for key in keys if key not in file]:
                raise ValueError(f"it has no {' or '.join(missing)}")
            times, units, labels = file[keys[0]], file[keys[1]], file[keys[2]][:]
            if not len(times) == len(units) == len(labels) > 0:
                raise ValueError(
                    f"it has {len(times)} times, {len(units)} units and {len(labels)} labels"
                )
            labels = class_numbers(labels)
            counts = [
                bin_events(*events, binning=binning, step_ms=step_ms, pool=pool)
                for part in (slice(n, n + AT_A_TIME) for n in range(0, len(labels), AT_A_TIME))
                for events in zip(times[part], units[part], strict=True)
            ]
    except (FileNotFoundError, PermissionError):
        raise
    except (OSError, EOFError, zlib.error) as error:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(f"no room to unpack {path} in {tempfile.gettempdir()}") from None
        raise ValueError(f"{path} is truncated, or is neither HDF5 nor gzipped HDF5") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    recordings = Recordings(counts, labels)
    recordings.reading = {"binning": str(binning), "step_ms": float(step_ms), "pool": int(pool)}
    return recordings


@contextlib.contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        source: Any = path
        if not h5py.is_hdf5(path):
            source = stack.enter_context(tempfile.TemporaryFile())
            with gzip.open(path) as packed:
                shutil.copyfileobj(packed, source)
        yield stack.enter_context(h5py.File(source, "r"))


def class_numbers(labels: np.ndarray) -> np.ndarray:
    """One number a recording, from numbers, a column of them, or one-hot rows."""
    if (
        labels.dtype.kind not in "biuf"
        or not (np.floor(labels) == labels).all()
        or labels.min() < 0
    ):
        raise ValueError("its labels must be whole numbers from 0")
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] > 1:
        if labels.ndim > 2 or (rows.sum(1) != 1).any():
            raise ValueError(f"its labels have shape {labels.shape}, and are not one-hot rows")
        return rows.argmax(1)
    if labels.max() >= MOST_CLASSES:
        raise ValueError(
            f"it has a label of {labels.max()}, past the limit of {MOST_CLASSES - 1:,}"
        )
    return rows[:, 0].astype(np.int64)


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
    the next unused event and takes all within `step_ms` of it, so silences vanish.
    `"spikingjelly"` bins run from the first event, and round as SpikingJelly 2.0.0's do. A
    recording without events is one silent step.
    """
    if binning not in BINNINGS:
        raise ValueError(f"binning must be {', '.join(BINNINGS)}, not {binning!r}")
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
    if binning == "fixed" or not ms.size:
        step = np.floor(ms / step_ms).astype(np.int64)
    elif binning == "spikingjelly":
        since = 1000 * np.asarray(seconds)  # in the file's own dtype
        since = since - since.min()
        frames = max(1, int(np.ceil(since.max() / float(step_ms))))
        step = np.minimum((since // float(step_ms)).astype(np.int64), frames - 1)
    else:
        ordered, openings, first = np.sort(ms), [], 0
        while first < len(ordered):
            openings.append(ordered[first])
            first = int(np.searchsorted(ordered, ordered[first] + step_ms, "right"))
        step = np.searchsorted(openings, ms, "right") - 1
    width = CHANNELS // pool
    counts = np.bincount(step * width + units // pool, minlength=(step.max(initial=0) + 1) * width)
    return counts.reshape(-1, width).astype(np.min_scalar_type(counts.max()))
