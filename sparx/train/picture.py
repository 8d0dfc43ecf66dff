"""A run at a glance: its curves, and each layer's delays at the start and the end."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparx.files import write_atomically
from sparx.train.checkpoints import Epoch, best_epoch
from sparx.train.networks import Layers, at

COLUMNS = 4
MOST_BARS = 64
SETS = {"train": "training", "valid": "validation", "test": "test"}


def draw(file: Path, log: list[Epoch], delayed: Layers, first: Any, chosen: Any) -> None:
    """`first` and `chosen` are the parameters at the start, and those that were saved."""
    from matplotlib.figure import Figure  # which takes half a second

    rows = -(-len(delayed) // COLUMNS)
    figure = Figure((11, 3.6 + 2.8 * rows), layout="constrained")
    parts: Any = figure.subfigures(1 + rows, squeeze=False)[:, 0]
    best = best_epoch(log)
    for axes, measure in zip(parts[0].subplots(1, 2), ("loss", "accuracy"), strict=True):
        _curves(axes, log, measure)
        if "valid_accuracy" in best:
            axes.axvline(best["epoch"], color="grey", linestyle=":", label="chosen epoch")
        axes.legend()
    layers = [*delayed.items()]
    for row, part in enumerate(parts[1:]):
        some = layers[row * COLUMNS :][:COLUMNS]
        panels = part.subplots(1, min(len(layers), COLUMNS), squeeze=False)[0]
        for axes, (path, (longest, _)) in zip(panels, some, strict=False):
            moments = {"start": at(first, path), f"epoch {best['epoch']}": at(chosen, path)}
            _delays(axes, moments, longest)
            axes.set_title("/".join(path), parse_math=False)
        for axes in panels[len(some) :]:
            axes.set_visible(False)
    image = io.BytesIO()
    figure.savefig(image, format="png")
    write_atomically(file, image.getvalue())


def _curves(axes: Any, log: list[Epoch], measure: str) -> None:
    unit = 100 if measure == "accuracy" else 1
    for n, (prefix, name) in enumerate(SETS.items()):
        if (column := f"{prefix}_{measure}") in log[0]:
            values = [unit * row[column] for row in log]
            axes.plot([row["epoch"] for row in log], values, f"C{n}.-", markersize=4, label=name)
    axes.set(xlabel="epoch", ylabel=measure + " (%)" * (unit == 100))
    axes.locator_params("x", integer=True)


def _delays(axes: Any, moments: Mapping[str, Any], longest: int) -> None:
    lags_a_bar = longest // MOST_BARS + 1
    edges = np.arange(0, longest + 1 + lags_a_bar, lags_a_bar) - 0.5
    for n, (name, layer) in enumerate(moments.items()):
        delay, kernel = np.asarray(layer["delay"]), np.asarray(layer["kernel"])
        delay = delay[kernel != 0] if delay.shape == kernel.shape else delay  # as a mask leaves
        counts = np.histogram(delay.round(), edges)[0]
        axes.stairs(counts, edges, fill=not n, color="C0" if n else "0.8", linewidth=2, label=name)
    axes.set(xlabel="delay (steps)", ylabel="delays")
    axes.locator_params("x", integer=True)
    axes.legend()
