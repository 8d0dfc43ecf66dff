"""The mean over seeds, and how far to trust it."""

import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparx.files import write_atomically
from sparx.train import checkpoints
from sparx.train.checkpoints import Epoch, best_epoch
from sparx.train.settings import ABLATIONS, Settings

Runs = Mapping[str, Mapping[int, list[Epoch]]]
"""Logs by name and seed."""


def interval(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and the half width of its 95% interval by Student's t. It is NaN for one value."""
    from scipy.special import stdtrit

    if len(values) < 2:
        return statistics.mean(values), math.nan
    error = statistics.stdev(values) / math.sqrt(len(values))
    return statistics.mean(values), float(stdtrit(len(values) - 1, 0.975)) * error


def gathered(out: Path, own: Mapping[str, Path]) -> Runs:
    """The finished runs in `out` that belong in a table with these: a folder by ablation."""
    known = {name: checkpoints.record(folder)[0] for name, folder in own.items()}
    first, identity = next(iter(known.items()))
    shared = identity | {key: getattr(Settings, key) for key in ABLATIONS[first]}
    runs: dict[str, dict[int, list[Epoch]]] = {}
    for name, changes in ABLATIONS.items():
        wanted = known.get(name)
        for file in sorted(out.glob(f"{name}/seed-*/{checkpoints.VARIABLES}")):
            identity, log = checkpoints.record(file.parent)
            wanted = wanted or shared | {key: identity[key] for key in changes}
            if identity == wanted | {"seed": identity["seed"]}:
                runs.setdefault(_label(name, identity), {})[identity["seed"]] = log
    return {name: dict(sorted(logs.items())) for name, logs in runs.items()}


def _label(name: str, identity: Mapping[str, Any]) -> str:
    """An ablation's name, with any other that its options make it as well."""
    others = [
        other
        for other, changes in ABLATIONS.items()
        if other != name
        and any(
            identity[key] == value or (key == "sparsity" and identity[key])
            for key, value in changes.items()
        )
    ]
    return " + ".join([name] * (name != "full" or not others) + others)


def table(runs: Runs) -> str:
    """In Markdown: the test accuracy at each run's chosen epoch."""
    lines = ["| Run | Mean test accuracy | 95% interval | By seed |", "| --- | --- | --- | --- |"]
    for name, logs in runs.items():
        scores = [best_epoch(log)["test_accuracy"] for log in logs.values()]
        mean, half = interval(scores)
        ends = f"{max(mean - half, 0):.1%} to {min(mean + half, 1):.1%}" if scores[1:] else "none"
        lines.append(f"| {name} | {mean:.1%} | {ends} | {', '.join(f'{s:.1%}' for s in scores)} |")
    return "\n".join([*lines, ""])


def write(folder: Path, runs: Runs) -> None:
    rows = ["run,seed,epoch,test_accuracy"] + [
        "{},{},{epoch},{test_accuracy:.6g}".format(name, seed, **best_epoch(log))
        for name, logs in runs.items()
        for seed, log in logs.items()
    ]
    write_atomically(folder / "summary.csv", "\n".join([*rows, ""]).encode())
    write_atomically(folder / "summary.md", table(runs).encode())
