"""Settings that a checkpoint does not record. Both networks share them, so no score shows them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from fidelity.errors import CannotJudge
from sparx import paper
from sparx.datasets import Recordings
from sparx.interop.snn_delays import Checkpoint

SAMPLE = 300
FITS = 0.1
"""In standard deviations. Fitted: recordings like the training set's gave 0.01 to 0.04 in the first
layer, and random spikes 0.24 and more."""
CLEARLY = 1.5
"""Fitted: the wrong tau fitted 1.5 to 5 times as badly as the right one."""


def misfits(checkpoint: Checkpoint, data: Recordings) -> np.ndarray:
    """For each hidden layer, how far its mean currents are from the stored ones.

    A common factor is taken out, since padding changes every mean alike.
    """
    model, variables = checkpoint.network()
    x = data.batch(np.arange(len(data.labels))[:: -(-len(data.labels) // SAMPLE)])

    def means(variables: Any, x: Any) -> list[jax.Array]:
        seen: Any = model.apply(variables, x, capture_intermediates=True)
        layers = [*model.layers()][:-1]
        return [seen[1]["intermediates"][name]["__call__"][0].mean((0, 1)) for name in layers]

    found = []
    for n, mean in enumerate(jax.jit(means)(variables, x)):
        stored = variables["batch_stats"][f"norm_{n}"]
        now, then = np.array([mean, stored["mean"]]) / np.sqrt(stored["var"] + 1e-5)
        rest = now - then * (now @ then) / max(then @ then, 1e-30)
        found.append(np.sqrt(np.mean(rest**2)))
    return np.array(found)


def against_statistics(
    path: Path, checkpoint: Checkpoint, binned: Mapping[str, Recordings], sure: bool
) -> str:
    """What batch norm's stored statistics say of the settings. Clearly wrong ones stop the run.

    `binned` has the recordings under the binning in use, and then under any that it may have been
    instead. `sure` says that tau was recorded or given outright, so that it is only remarked on.
    """
    taus = dict.fromkeys([checkpoint.tau_ms, *(each.tau_ms for each in paper.RECIPES.values())])
    if any(key.endswith(".w") for key in checkpoint.state):  # it has learned its own
        taus = {checkpoint.tau_ms: None}
    found = {
        (tau_ms, binning): misfits(checkpoint._replace(tau_ms=tau_ms), data)
        for tau_ms in taus
        for binning, data in binned.items()
    }
    ours, stored = next(iter(found)), "the stored batch-norm statistics"
    if len(found[ours]) < 2:
        return "no stored statistics depend on tau in so shallow a network, so none confirm it"
    if min(each[0] for each in found.values()) > FITS:
        return (
            f"{stored} do not fit these recordings, so they cannot confirm the settings: the "
            "recordings, their binning or the taps are not those of training"
        )
    worse = {key: float(np.linalg.norm(each[1:])) + 1e-9 for key, each in found.items()}
    best = min(worse, key=worse.__getitem__)
    if (times := worse[ours] / worse[best]) > CLEARLY:
        better, used = (
            f"a tau of {tau_ms:g} ms" + f" with binning {binning}" * (len(binned) > 1)
            for tau_ms, binning in (best, ours)
        )
        text = f"{stored} fit {better} {times:.1f} times as well as {used}"
        if sure and best[1] == ours[1]:
            return text
        raise CannotJudge(f"{path}: {text}; give the right --recipe or --tau-ms, and --binning")
    if found[ours].max() > FITS:
        return f"{stored} fit only the first layer, so tau may be another"
    if any(key[0] != ours[0] and each < CLEARLY * worse[ours] for key, each in worse.items()):
        return f"{stored} fit another tau about as well, so they cannot confirm it"
    return f"{stored} fit these settings"
