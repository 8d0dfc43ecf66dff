"""A torch `state_dict` on disk, with the settings that we store beside its tensors."""

import io
import os
import re
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparx.files import write_atomically
from sparx.interop.dcls import as_array

_OURS = "sparx"
_NUMPY = [
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
]


class _Ignored:
    """Stands in for a NumPy value beside the tensors, so that none of NumPy's loading code runs."""

    def __init__(self, *unused: object) -> None:
        pass

    def __setstate__(self, unused: object) -> None:
        pass


def read(path: str | os.PathLike[str]) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The tensors under their plain names, and any settings. No code in the file is run."""
    import torch

    data = io.BytesIO(Path(path).read_bytes())
    try:
        with torch.serialization.safe_globals([(_Ignored, name) for name in _NUMPY]):
            state = torch.load(data, map_location="cpu", weights_only=True)
    except Exception as error:  # a file that is cut short can raise almost anything
        if code := re.search(r"GLOBAL (\S+)", str(error)):
            raise ValueError(
                f"{path} holds more than tensors ({code[1]}) and so is not safe to load; "
                "save it with torch.save(model.state_dict(), path)"
            ) from error
        if zipfile.is_zipfile(data) and "Unsupported operand" in str(error):
            raise ValueError(
                f"{path} has a pickle protocol that torch cannot load safely; save it with "
                "torch.save's default"
            ) from error
        raise ValueError(f"{path} is truncated or damaged, or torch did not write it") from error
    for wrapper in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(wrapper), Mapping):
            state = state[wrapper]
    if not isinstance(state, Mapping) or not all(
        isinstance(name, str) and torch.is_tensor(value) for name, value in state.items()
    ):
        raise ValueError(f"{path} is not a state_dict, and has none under the key 'state_dict'")
    arrays = {re.sub(r"^(module\.|_orig_mod\.)+", "", k): as_array(v) for k, v in state.items()}
    return arrays, dict((getattr(state, "_metadata", None) or {}).get(_OURS, {}))


def write(
    path: str | os.PathLike[str], arrays: Mapping[str, np.ndarray], settings: Mapping[str, Any]
) -> None:
    """`settings` go where torch keeps its own notes, which a strict `load_state_dict` allows."""
    import torch

    state: Any = OrderedDict((name, torch.from_numpy(array)) for name, array in arrays.items())
    state._metadata = {_OURS: dict(settings)}
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(Path(path), buffer.getvalue())
