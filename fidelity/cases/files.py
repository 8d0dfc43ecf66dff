"""A case file is an `.npz` of a case's arrays, with a few labels beside them."""

import io
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fidelity.cases.case import Case
from fidelity.errors import CannotJudge

MAX_FILE_BYTES = 2**30
"""The most that a case file may hold once unpacked."""
LABELS = ("suite", "mode", "dtype", "subject", "refutes")


def encode(case: Case, **labels: str) -> bytes:
    """Equal cases give equal bytes. The label `dtype` holds the whole target."""
    labels = {"mode": case.layout.mode, "dtype": str(case.layout.target), **labels}
    contents: dict[str, Any] = {k: portable(v) for k, v in case.arrays.items()} | labels
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **dict(sorted(contents.items())))
    return buffer.getvalue()


def portable(array: np.ndarray) -> np.ndarray:
    """Half precision is stored as float32, which holds it exactly and which `.npz` knows."""
    half = array.dtype.name in ("float16", "bfloat16")
    return array.astype(np.float32 if half else array.dtype, order="C")


class CaseFile(NamedTuple):
    """The contents of an `.npz`, before a suite has made sense of them."""

    path: Path
    arrays: dict[str, np.ndarray]
    labels: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> "CaseFile":
        """Read an `.npz` without unpickling anything. Keys lose their letter case.

        A suite may have inputs `B` and `b`, so in a file that names its suite such keys keep it.
        """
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
                names = [member.filename.removesuffix(".npy").strip() for member in members]
                folded = Counter(map(str.lower, names))
                for name, member in zip(names, members, strict=True):
                    key = name if folded[name.lower()] > 1 and folded["suite"] else name.lower()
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
            for key in LABELS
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
