"""A case is plain NumPy arrays, and a case file is their `.npz`."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fidelity.errors import CannotJudge

MAX_FILE_BYTES = 2**30
"""The most that a case file may hold once unpacked."""


def stored_as(dtype: str) -> str:
    """Half-precision values travel as float32, which holds them exactly and which `.npz` knows."""
    return "float64" if dtype == "float64" else "float32"


class Layout(NamedTuple):
    """What the cases that share one compilation have in common."""

    mode: str
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Case:
    """One input to a suite's operation."""

    layout: Layout
    arrays: Mapping[str, np.ndarray]

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]

    @property
    def size(self) -> int:
        return sum(array.size for array in self.arrays.values())

    def encode(self, **labels: str) -> bytes:
        """The case file, with `labels` beside the arrays. Equal cases give equal bytes."""
        labels = {"mode": self.layout.mode, "dtype": self.layout.dtype, **labels}
        contents: dict[str, Any] = {k: v.copy(order="C") for k, v in self.arrays.items()} | labels
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **dict(sorted(contents.items())))
        return buffer.getvalue()


class CaseFile(NamedTuple):
    """The contents of an `.npz`, before a suite has made sense of them."""

    path: Path
    arrays: dict[str, np.ndarray]
    labels: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "CaseFile":
        """Read an `.npz` without unpickling anything. Keys lose their letter case."""
        contents: dict[str, np.ndarray] = {}
        try:
            with zipfile.ZipFile(path) as archive:
                members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
                unpacked = sum(member.file_size for member in members)
                if unpacked > MAX_FILE_BYTES:
                    raise CannotJudge(
                        f"{path} unpacks to {unpacked:,} bytes, past the limit of "
                        f"{MAX_FILE_BYTES:,}"
                    )
                for member in members:
                    key = member.filename.removesuffix(".npy").strip().lower()
                    if key in contents:
                        raise CannotJudge(f"{path} has two arrays that both read as {key!r}")
                    contents[key] = _read_array(path, key, archive.read(member))
        except OSError as error:
            raise CannotJudge(f"cannot read {path}: {error.strerror or error}") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
            raise CannotJudge(
                f"{path} is truncated, damaged or not an .npz file; write it with numpy.savez"
            ) from None
        labels: dict[str, str] = {
            key: str(contents.pop(key).astype(str).item())
            for key in ("suite", "mode", "dtype", "subject")
            if key in contents and contents[key].dtype.kind in "US" and contents[key].size == 1
        }
        return cls(path, contents, labels)


def _read_array(path: Path, key: str, data: bytes) -> np.ndarray:
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError, SyntaxError) as error:
        if "allow_pickle" in str(error):
            raise CannotJudge(
                f"{key!r} in {path} is a pickled object, which is never loaded; "
                "save it as a numeric array"
            ) from None
        raise CannotJudge(f"{key!r} in {path} is truncated or not a NumPy array") from None
