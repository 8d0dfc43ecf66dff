"""A user's checkpoint on their recordings, through both networks as deployed."""

from collections import Counter
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from fidelity.engine.case import CaseFile
from fidelity.engine.judge import UNIT_ROUNDOFF
from fidelity.errors import CannotJudge
from fidelity.ledger import policy
from fidelity.ledger.run import Result
from fidelity.ledger.schema import Worst
from fidelity.suites.snn_delays import torch_network
from fidelity.suites.snn_delays.sparx_network import observed
from sparx.datasets import Recordings, read_shd
from sparx.interop.snn_delays import from_state_dict, read_state_dict

CEILING = 64
"""In roundings of the layer's largest membrane."""
CHUNK = 64


def _recordings(path: Path) -> tuple[Recordings, bool]:
    """The recordings, and whether they have labels."""
    if path.suffix.lower() != ".npz":
        return read_shd(path), True
    arrays = CaseFile.read(path).arrays
    x = arrays.get("x", np.empty(0))
    if x.ndim not in (2, 3) or not x.size or x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise ValueError(f"{path} must hold finite numbers x of shape [T, B, in] or [T, in]")
    x = x.reshape(len(x), -1, x.shape[-1])
    labels = arrays.get("labels", np.zeros(x.shape[1])).ravel()
    if len(labels) != x.shape[1]:
        raise ValueError(f"{path} has {x.shape[1]} recordings and {len(labels)} labels")
    return Recordings(list(x.swapaxes(0, 1)), labels), "labels" in arrays


def compare(checkpoint: Path, inputs: Path, taps: int) -> tuple[list[Result], list[str], int]:
    """Each layer's rows, notes on spikes and predictions, and the number of recordings."""
    try:
        state = read_state_dict(checkpoint)
        model, variables = from_state_dict(state, taps)
        data, labelled = _recordings(inputs)
    except (ValueError, OSError) as error:
        raise CannotJudge(str(error)) from None
    if (given := data.counts[0].shape[1]) != (wanted := state["model.0.weight"].shape[1]):
        raise CannotJudge(f"{inputs} has {given} channels, and the network takes {wanted}")
    variables = jax.tree.map(np.float32, variables)
    ours = jax.jit(
        lambda x: observed(
            model, model.apply(variables, x, capture_intermediates=True)[1]["intermediates"]
        )
    )
    theirs = {"torch": torch.float32, "exact": torch.float64}
    networks = {
        name: torch_network.from_state_dict(state, taps, dtype) for name, dtype in theirs.items()
    }
    for network in networks.values():
        network.deploy()

    steps, total, last = max(map(len, data.counts)), len(data.labels), len(model.hidden)
    worst: dict[tuple[str, str, int], Worst] = {}
    spikes: Counter[str] = Counter()
    predictions: dict[str, list[int]] = {"sparx": [], "torch": []}
    for first in range(0, total, CHUNK):
        x = data.batch(range(first, min(first + CHUNK, total)))
        x = np.pad(x, ((0, steps - len(x)), (0, 0), (0, 0)))  # as one batch would be
        seen = {"sparx": jax.device_get(ours(x))}
        for name, network in networks.items():
            with torch.no_grad():
                network(torch.from_numpy(x).to(theirs[name]))
            seen[name] = {key: value.numpy() for key, value in network.seen.items()}
        for pair in (("sparx", "exact"), ("torch", "exact"), ("sparx", "torch")):
            for n, found in enumerate(_layer_scores(seen, *pair, last, first)):
                worst[(*pair, n)] = max(found, worst.get((*pair, n), found), key=lambda w: w.score)
        for n in range(last):
            spikes[f"all {n}"] += int(seen["torch"][f"{n} spikes"].sum())
            spikes[f"{n}"] += int(
                (seen["sparx"][f"{n} spikes"] != seen["torch"][f"{n} spikes"]).sum()
            )
        for name, made in predictions.items():
            made += (
                torch.tensor(seen[name][f"{last} membrane"]).softmax(2).sum(0).argmax(1).tolist()
            )

    notes = [
        f"layer {n + 1}: {spikes[f'{n}']:,} of {spikes[f'all {n}']:,} spikes differ"
        for n in range(last)
    ]
    differing = np.not_equal(predictions["sparx"], predictions["torch"]).sum()
    notes.append(f"{differing:,} of {total:,} predictions differ")
    for name, made in predictions.items() if labelled else ():
        right = int((data.labels == made).sum())
        notes.append(f"{name} accuracy: {right / total:.2%} ({right:,} of {total:,})")
    return [_result(*key, last, found, total) for key, found in worst.items()], notes, total


def _layer_scores(seen: Any, side: str, reference: str, last: int, first: int) -> list[Worst]:
    """Each layer's charged membranes, as far in time as the two sides' spikes have been the same.

    The step at which a spike first differs is included, so it passes only within rounding.
    """
    scores, agree = [], np.ones((1, 1), bool)
    for n in range(last + 1):
        charged = {}
        for name, values in seen.items():
            before = np.roll(values[f"{n} membrane"].astype(float), 1, 0)
            before[0] = 0
            charged[name] = (1 - 1 / torch_network.TAU) * before + values[f"{n} current"]
        steps = len(charged[side])
        agree = np.pad(agree, ((0, steps - len(agree)), (0, 0)), "edge")
        differ = np.zeros(charged[side].shape, bool)
        if n < last:
            differ = seen[side][f"{n} spikes"] != seen[reference][f"{n} spikes"]
        undisturbed = agree[:, :, None] & (differ.cumsum(0) - differ == 0)
        gap = np.where(undisturbed, np.abs(charged[side] - charged[reference]), 0)
        gap = np.nan_to_num(gap, nan=np.inf, posinf=np.inf)
        t, b, j = (int(i) for i in np.unravel_index(gap.argmax(), gap.shape))
        unit = max(1, np.abs(charged["exact"]).max()) * UNIT_ROUNDOFF["float32"]
        scores.append(
            Worst(
                score=policy.rounded(gap.max() / unit),
                absolute=policy.rounded(gap.max()),
                case=f"recording {first + b}",
                index=[t, first + b, j],
                values={name: float(values[t, b, j]) for name, values in charged.items()},
            )
        )
        agree = agree & (differ.any(2).cumsum(0) == 0)
    return scores


def _result(side: str, reference: str, layer: int, last: int, found: Worst, cases: int) -> Result:
    ceiling = CEILING * (1 if reference == "exact" else 2)
    return Result(
        mode="deployed",
        dtype="float32",
        subject=side,
        reference="oracle" if reference == "exact" else reference,
        quantity=f"{'readout' if layer == last else f'layer {layer + 1}'} membrane",
        ceiling=ceiling,
        tolerance=ceiling,
        worst=found,
        typical=None,
        bits="",
        cases=cases,
        departures={},
        verdict="broken" if found.score > ceiling else "within",
    )
