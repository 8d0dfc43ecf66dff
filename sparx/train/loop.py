"""One run, epoch by epoch."""

import dataclasses
import itertools
import json
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np

from sparx.datasets import Recordings, class_numbers
from sparx.interop import save_snn_delays
from sparx.models import SpikingMLP
from sparx.train import checkpoints, networks, picture, recipe
from sparx.train.batches import batches
from sparx.train.checkpoints import Epoch, Progress, best_epoch
from sparx.train.settings import Settings

MOST_TAPS = 2**30


def fit(
    train: Recordings,
    test: Recordings,
    folder: str | Path,
    settings: Settings,
    *,
    model: Any = None,
    valid: Recordings | None = None,
    on_batch: Callable[[int, int], None] = lambda done, total: None,
    on_epoch: Callable[[Epoch], None] = lambda row: None,
) -> list[Epoch]:
    """Train, or carry on from the checkpoint in `folder`. Returns the log, one row an epoch.

    After every epoch `folder` gets `checkpoint.msgpack` and `log.csv`. At the end it gets `run.png`
    and the chosen epoch's variables: `model.msgpack`, and for an SNN-delays network `model.pt`.

    Args:
        model: A linen or NNX module from `[T, B, in]` to a membrane `[T', B, classes]` or logits
            `[B, classes]`, in place of the network that `settings` describe. It is given `sigma`
            and `train`, if it takes them.
        valid: The recordings on which the best epoch is chosen. Without them it is the last.
    """
    folder, held_out = Path(folder), {"valid": valid, "test": test} if valid else {"test": test}
    classes, inputs = _classes(train, held_out), train.counts[0].shape[1]
    _require_one_step(settings, train)
    network = networks.of(_network(settings, inputs, classes) if model is None else model)
    high, low = divmod(settings.seed, 2**32)  # a key takes only 32 bits
    key = jax.random.fold_in(jax.random.key(low), high) if high else jax.random.key(low)
    start_key, dropout_key = jax.random.split(key)
    first = recipe.begin(network, start_key, inputs, whole=settings.delays == "fixed")
    layers = network.layers(inputs)
    if model is not None:
        settings = _suited(settings, layers)
        _require_output(network, first, inputs, classes)
    identity = json.loads(json.dumps(dataclasses.asdict(settings), default=lambda n: n.item())) | {
        "data": checkpoints.digest(train, test),
        "validation data": valid and checkpoints.digest(valid),
        "model": None if model is None else network.described(),
    }
    epochs = _Epochs(network, settings, train, held_out, dropout_key, on_batch)

    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / ".lock", blocking=False):
        state, log, best = checkpoints.resume(folder, identity, recipe.start(first))
        state = jax.device_put(state, jax.NamedSharding(epochs.mesh, jax.P()))
        for epoch in range(len(log), settings.epochs):
            state, row = epochs.run(state, epoch)
            log.append(row)
            best = state.variables if valid and best_epoch(log) is row else best
            checkpoints.save(folder, identity, Progress(state, log, best))
            checkpoints.write_log(folder, log)
            on_epoch(row)
        chosen = jax.device_get(best or state.variables)
        checkpoints.write_log(folder, log)
        checkpoints.write_variables(folder, chosen)
        if isinstance(network.module, SpikingMLP):
            data = {**train.reading, "batch": int(settings.batch)}
            sigma = best_epoch(log)["sigma"]
            try:
                save_snn_delays(folder / "model.pt", network.module, chosen, sigma, data)
            except ValueError as error:  # a user's own, which the authors' format cannot hold
                warnings.warn(f"there is no model.pt: {error}", stacklevel=2)
        picture.draw(folder / "run.png", log, layers, first["params"], chosen["params"])
    return log


@dataclasses.dataclass
class _Epochs:
    network: networks.Network
    settings: Settings
    train: Recordings
    held_out: dict[str, Recordings]
    key: jax.Array
    on_batch: Callable[[int, int], None]

    def __post_init__(self) -> None:
        # Only a model that can leave padding out may get rows of it, to fill several devices.
        self.masks = isinstance(self.network.module, SpikingMLP)
        devices = jax.devices()[: None if self.masks else 1]
        self.mesh = jax.sharding.Mesh(np.array(devices), ("batch",))

    def _batches(self, data: Recordings, order: np.ndarray) -> Any:
        return batches(data, order, self.settings.batch, self.mesh, self.masks)

    def run(self, state: recipe.State, epoch: int) -> tuple[recipe.State, Epoch]:
        settings, count = self.settings, len(self.train.labels)
        started, now, each = time.monotonic(), settings.rates(epoch), -(-count // settings.batch)
        # All randomness follows from the seed and the position, so a resumed run repeats it.
        order, trained = np.random.default_rng([settings.seed, epoch]).permutation(count), []
        for n, batch in enumerate(self._batches(self.train, order), epoch * each):
            key = jax.random.fold_in(self.key, n)
            state, seen = recipe.step(self.network, state, batch, now, key)
            trained.append((seen, batch.size))
            self.on_batch(n + 1, settings.epochs * each)
        row = {"epoch": epoch + 1, "sigma": now.sigma} | _means("train", trained)
        if not np.isfinite(row["train_loss"]):
            raise ValueError(f"the loss is not finite in epoch {epoch + 1}; the checkpoint is kept")
        for name, data in self.held_out.items():
            every = self._batches(data, np.arange(len(data.labels)))
            row |= _means(name, [(recipe.evaluate(self.network, state, b), b.size) for b in every])
        return state, row | {"seconds": time.monotonic() - started}


def _means(name: str, results: list[tuple[Any, Any]]) -> Epoch:
    results = jax.device_get(results)  # the only wait for the device
    total = sum(size[1] for _, size in results)
    return {
        f"{name}_loss": sum(float(seen["loss"]) * size[1] for seen, size in results) / total,
        f"{name}_accuracy": sum(int(seen["correct"]) for seen, _ in results) / total,
    }


def _classes(train: Recordings, held_out: dict[str, Recordings]) -> int:
    """How many there are, if these recordings can train and test a model."""
    taught = set(class_numbers(train.labels).tolist())
    for name, data in held_out.items():
        name = picture.SETS[name]
        if unknown := sorted(set(class_numbers(data.labels).tolist()) - taught):
            raise ValueError(
                f"the {name} set has classes that no training recording has: {unknown[:10]}"
            )
        if train.reading and data.reading and train.reading != data.reading:
            raise ValueError(
                f"the training and {name} sets were read differently: {train.reading} and "
                f"{data.reading}"
            )
    if valid := held_out.get("valid"):
        tested = {hash(each.tobytes()) for each in held_out["test"].counts if each.any()}
        shared = sum(hash(each.tobytes()) in tested for each in valid.counts)
        if 2 * shared > min(len(valid.counts), len(held_out["test"].counts)):
            raise ValueError(
                f"{shared:,} validation recordings are in the test set, so the best epoch would be "
                "chosen on it; hold out a share of the training set instead"
            )
    return max(taught) + 1


def _network(settings: Settings, inputs: int, classes: int) -> SpikingMLP:
    widths = [inputs, *settings.hidden, classes]
    if (size := settings.taps * max(a * b for a, b in itertools.pairwise(widths))) > MOST_TAPS:
        raise ValueError(
            f"widths {widths} with {settings.taps} taps make a kernel of {size:,} numbers, past "
            f"the limit of {MOST_TAPS:,}"
        )
    return settings.network(classes)


def _require_one_step(settings: Settings, train: Recordings) -> None:
    """The default tau keeps next to nothing of a step, so it suits a step of any length."""
    read, told = train.reading.get("step_ms", settings.step_ms), settings.step_ms
    if read != told and (settings.tau_ms, told) != (Settings.tau_ms, Settings.step_ms):
        raise ValueError(f"the recordings have step_ms={read:g}, and the settings {told:g}")


def _suited(settings: Settings, layers: networks.Layers) -> Settings:
    """The settings for a user's own model, whose widths follow from its layers."""
    asked = {
        "delays='none'": settings.delays == "none",
        "delay_type": settings.delay_type != "synaptic",
        "sparsity": settings.sparsity,
        "learn_tau": settings.learn_tau,
    }
    if name := next(filter(asked.get, asked), None):
        raise ValueError(
            f"{name} shapes the built-in network; build it into your own model instead"
        )
    taps = max([1, *(layer.max_delay for layer in layers.values())]) + 1
    frozen = settings.last_sigma <= 0.5 and "triangle" in [kind for _, kind in layers.values()]
    return dataclasses.replace(
        settings, taps=taps, last_sigma=1.0 if frozen else settings.last_sigma
    )


def _require_output(network: networks.Network, variables: Any, inputs: int, classes: int) -> None:
    x = np.zeros((5, 3, inputs), np.float32)
    output = jax.eval_shape(lambda v, x: network.call(v, x, None, 0, None, False)[0], variables, x)
    shape: Any = getattr(output, "shape", ())
    if len(shape) not in (2, 3) or shape[-2] != 3 or shape[-1] < classes:
        raise ValueError(
            f"for x of shape {x.shape} the model must give [T, 3, {classes}] or [3, {classes}], "
            f"not {shape or type(output).__name__}"
        )
