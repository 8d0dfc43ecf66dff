"""Epochs, batches, checkpoints and the log."""

import dataclasses
import hashlib
import itertools
import json
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
from flax import serialization

from sparx.conv.routes import METHODS, Method
from sparx.datasets import Recordings, class_numbers
from sparx.files import write_atomically
from sparx.interop import save_snn_delays
from sparx.models import SpikingMLP
from sparx.train import recipe
from sparx.train.recipe import Batch, State

FORMAT = 1
BUCKET = 16
"""Lengths are padded to a multiple of this, so that a few compilations serve every batch."""
MOST_TAPS = 2**30

Epoch = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Settings:
    """The defaults are the paper's."""

    hidden: tuple[int, ...] = (256, 256)
    taps: int = 25
    epochs: int = 150
    batch: int = 256
    dropout: float = 0.4
    seed: int = 0
    method: Method = "auto"

    def __post_init__(self) -> None:
        least = {"taps": 2, "epochs": 1, "batch": 1, "seed": 0}
        for name, bound in least.items():
            if getattr(self, name) < bound:
                raise ValueError(f"{name} must be at least {bound}, not {getattr(self, name)}")
            if getattr(self, name) >= 2**63:
                raise ValueError(f"{name} must be below 2**63, not {getattr(self, name)}")
        if self.method not in METHODS:
            raise ValueError(f"method must be one of {METHODS}, not {self.method!r}")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout must be from 0 to below 1, not {self.dropout}")


def fit(
    train: Recordings,
    test: Recordings,
    folder: str | Path,
    settings: Settings,
    *,
    on_batch: Callable[[int, int], None] = lambda done, total: None,
    on_epoch: Callable[[Epoch], None] = lambda row: None,
) -> list[Epoch]:
    """Train, or carry on from the checkpoint in `folder`. Returns the log, one row an epoch.

    After every epoch `folder` gets `checkpoint.msgpack` and `log.csv`, and at the end `model.pt`.
    """
    folder = Path(folder)
    model = _model(train, test, settings)
    folder.mkdir(parents=True, exist_ok=True)
    identity = json.loads(json.dumps(dataclasses.asdict(settings))) | {"data": _digest(train, test)}
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (jax.sharding.AxisType.Auto,))
    high, low = divmod(settings.seed, 2**32)  # a key takes only 32 bits
    key = jax.random.fold_in(jax.random.key(low), high) if high else jax.random.key(low)
    start_key, dropout_key = jax.random.split(key)
    per_epoch = -(-len(train.labels) // settings.batch)

    with filelock.FileLock(folder / ".lock", blocking=False):
        state = recipe.start(recipe.initial_variables(model, start_key, train.counts[0].shape[1]))
        state, log = _resume(folder / "checkpoint.msgpack", state, identity)
        state = jax.device_put(state, jax.NamedSharding(mesh, jax.P()))
        for epoch in range(len(log), settings.epochs):
            started, now = time.monotonic(), recipe.rates(epoch, settings.epochs, settings.taps)
            # All randomness follows from the seed and the position, so a resumed run repeats it.
            order = np.random.default_rng([settings.seed, epoch]).permutation(len(train.labels))
            trained = []
            for n, batch in enumerate(
                _ahead(batches(train, order, settings.batch, mesh)), epoch * per_epoch
            ):
                state, seen = recipe.step(
                    model, state, batch, now, jax.random.fold_in(dropout_key, n)
                )
                trained.append((seen, batch.size))
                on_batch(n + 1, settings.epochs * per_epoch)
            tested = [
                (recipe.evaluate(model, state, batch), batch.size)
                for batch in _ahead(
                    batches(test, np.arange(len(test.labels)), settings.batch, mesh)
                )
            ]
            row = (
                {"epoch": epoch + 1, "sigma": now.sigma}
                | _means("train", trained)
                | _means("test", tested)
            )
            if not np.isfinite(row["train_loss"]):
                raise ValueError(
                    f"the loss is not finite in epoch {epoch + 1}; the checkpoint is kept"
                )
            log.append(row | {"seconds": time.monotonic() - started})
            header = json.dumps({"format": FORMAT, "identity": identity, "log": log})
            write_atomically(
                folder / "checkpoint.msgpack",
                serialization.to_bytes({"header": header, "state": state}),
            )
            _write_log(folder, log)
            on_epoch(log[-1])
        _write_log(folder, log)
        data = {**train.reading, "batch": int(settings.batch)}
        save_snn_delays(folder / "model.pt", model, state._asdict(), log[-1]["sigma"], data)
    return log


def _model(train: Recordings, test: Recordings, settings: Settings) -> SpikingMLP:
    """The network for these recordings, if they can train and test one."""
    taught, asked = (set(class_numbers(each.labels).tolist()) for each in (train, test))
    if unknown := sorted(asked - taught):
        raise ValueError(f"the test set has classes that no training recording has: {unknown[:10]}")
    if train.reading and test.reading and train.reading != test.reading:
        raise ValueError(f"the two sets were read differently: {train.reading} and {test.reading}")
    widths = [train.counts[0].shape[1], *settings.hidden, max(taught) + 1]
    if (size := settings.taps * max(a * b for a, b in itertools.pairwise(widths))) > MOST_TAPS:
        raise ValueError(
            f"widths {widths} with {settings.taps} taps make a kernel of {size:,} numbers, past "
            f"the limit of {MOST_TAPS:,}"
        )
    return SpikingMLP.snn_delays(
        settings.hidden, widths[-1], settings.taps, dropout=settings.dropout, method=settings.method
    )


def batches(
    data: Recordings, order: np.ndarray, size: int, mesh: jax.sharding.Mesh
) -> Iterator[Batch]:
    """Each batch padded to a bucket of lengths and one width, and split over the devices."""
    rows = -(-min(size, len(order)) // mesh.size) * mesh.size
    # An accelerator compiles slowly and pads cheaply, so there all batches have one length.
    bucket = BUCKET if mesh.devices.flat[0].platform == "cpu" else max(map(len, data.counts))
    for first in range(0, len(order), size):
        which = order[first : first + size]
        x, spare = data.batch(which), rows - len(which)
        padded = np.pad(x, ((0, -len(x) % bucket), (0, spare), (0, 0)))
        yield Batch(
            jax.device_put(padded, jax.NamedSharding(mesh, jax.P(None, "batch"))),
            jax.device_put(
                np.pad(data.labels[which], (0, spare)), jax.NamedSharding(mesh, jax.P("batch"))
            ),
            (len(x), len(which)),
        )


def _ahead(source: Iterator[Batch]) -> Iterator[Batch]:
    """The same batches, each prepared while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, source, None)
        while (batch := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield batch


def _means(name: str, results: list[tuple[Any, Any]]) -> Epoch:
    results = jax.device_get(results)  # the only wait for the device in an epoch
    total = sum(size[1] for _, size in results)
    return {
        f"{name}_loss": sum(float(seen["loss"]) * size[1] for seen, size in results) / total,
        f"{name}_accuracy": sum(int(seen["correct"]) for seen, _ in results) / total,
    }


def _write_log(folder: Path, log: list[Epoch]) -> None:
    lines = [",".join(log[0]), *(",".join(f"{value:.6g}" for value in row.values()) for row in log)]
    write_atomically(folder / "log.csv", "\n".join([*lines, ""]).encode())


def _digest(*sets: Recordings) -> str:
    digest = hashlib.sha256()
    for data in sets:
        for array in (data.labels, *data.counts):
            digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _resume(file: Path, fresh: State, identity: dict[str, Any]) -> tuple[State, list[Epoch]]:
    if not file.exists():
        return fresh, []
    try:
        stored = serialization.msgpack_restore(file.read_bytes())
        header = json.loads(stored["header"])
        newer = header["format"] > FORMAT
    except (ValueError, LookupError, TypeError):
        raise ValueError(f"{file} is truncated or damaged, or is not a checkpoint") from None
    if newer:
        raise ValueError(f"{file} has format {header['format']}; upgrade sparx-fidelity to read it")
    before = dataclasses.asdict(Settings()) | header["identity"]  # it may predate a setting
    for name, value in identity.items():
        if before[name] != value:
            raise ValueError(
                f"{file} was trained with {name} {before[name]}, not {value}; "
                "use the same settings to resume it, or another folder"
            )
    return serialization.from_state_dict(fresh, stored["state"]), header["log"]
