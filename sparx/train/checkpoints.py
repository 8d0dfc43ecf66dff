"""The files of a run's folder."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import jax
from flax import serialization

from sparx.datasets import Recordings
from sparx.files import write_atomically
from sparx.train import networks
from sparx.train.recipe import State
from sparx.train.settings import Settings

FORMAT = 2
"""Format 1 has no `best`, and its state no `others`."""
CHECKPOINT, VARIABLES = "checkpoint.msgpack", "model.msgpack"

Epoch = dict[str, float]


class Progress(NamedTuple):
    state: State
    log: list[Epoch]
    best: Any
    """The variables of the best epoch, if there are validation recordings."""


def best_epoch(log: list[Epoch]) -> Epoch:
    """The highest validation accuracy, then the lowest loss there. Without those, the last."""
    if "valid_accuracy" not in log[-1]:
        return log[-1]
    return max(log, key=lambda row: (row["valid_accuracy"], -row["valid_loss"]))


def digest(*sets: Recordings) -> str:
    found = hashlib.sha256()
    for data in sets:
        for array in (data.labels, *data.counts):
            found.update(array.tobytes())
    return found.hexdigest()[:16]


def save(folder: Path, identity: dict[str, Any], progress: Progress) -> None:
    header = json.dumps({"format": FORMAT, "identity": identity, "log": progress.log})
    stored = {"header": header, "state": progress.state, "best": progress.best}
    write_atomically(folder / CHECKPOINT, serialization.to_bytes(stored))


def _read(file: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The header, and all that is stored."""
    try:
        stored = serialization.msgpack_restore(file.read_bytes())
        header = json.loads(stored["header"])
        newer = header["format"] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{file} is truncated or damaged, or is not a checkpoint") from None
    if newer:
        raise ValueError(f"{file} has format {header['format']}; upgrade sparx-fidelity to read it")
    return header, stored


def record(folder: Path) -> tuple[dict[str, Any], list[Epoch]]:
    """The identity and the log of the run in `folder`."""
    header, _ = _read(folder / CHECKPOINT)
    return header["identity"], header["log"]


def resume(folder: Path, identity: dict[str, Any], fresh: State) -> Progress:
    """What the folder holds, if it has this `identity`."""
    file = folder / CHECKPOINT
    if not file.exists():
        return Progress(fresh, [], None)
    header, stored = _read(file)
    before = dataclasses.asdict(Settings()) | header["identity"]  # it may predate a setting
    for name, value in identity.items():
        if before.get(name) != value:
            raise ValueError(
                f"{file} was trained with {name} {before.get(name)}, not {value}; "
                "use the same settings to resume it, or another folder"
            )
    shapes = [
        jax.tree.map(lambda array: array.shape, params)
        for params in (stored["state"]["params"], serialization.to_state_dict(fresh.params))
    ]
    if shapes[0] != shapes[1]:
        raise ValueError(f"{file} is of a model with other parameters; use another folder")
    state = serialization.from_state_dict(fresh, {"others": {}} | stored["state"])
    return Progress(state, header["log"], stored.get("best"))


def write_log(folder: Path, log: list[Epoch]) -> None:
    lines = [",".join(log[0]), *(",".join(f"{value:.6g}" for value in row.values()) for row in log)]
    write_atomically(folder / "log.csv", "\n".join([*lines, ""]).encode())


def write_variables(folder: Path, variables: Any) -> None:
    write_atomically(folder / VARIABLES, serialization.to_bytes(variables))


def load(folder: str | Path, model: Any = None) -> Any:
    """The variables that a finished run chose. Given its NNX `model`, a copy of that with them."""
    file = Path(folder) / VARIABLES
    try:
        variables = serialization.msgpack_restore(file.read_bytes())
    except (ValueError, TypeError):
        raise ValueError(f"{file} is truncated or damaged") from None
    return variables if model is None else networks.of(model).restored(variables)
