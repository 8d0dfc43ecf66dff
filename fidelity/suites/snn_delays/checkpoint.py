"""A user's checkpoint on their recordings, through both networks as deployed."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from fidelity import environment
from fidelity.backends import torch_run
from fidelity.backends.call import Answer, Call, Place
from fidelity.backends.floats import LIMITS
from fidelity.backends.rounding import CEILING
from fidelity.backends.subject import Source, Subject
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.files import CaseFile
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge
from fidelity.ledger.run import SuiteRun
from fidelity.scales.reference import Reference
from fidelity.search import failures, results
from fidelity.search.plan import run_cases
from fidelity.search.tally import Tally
from fidelity.suite import Answers, Exact, Oracle, Suite
from fidelity.suites.snn_delays import assumptions, torch_network
from fidelity.suites.snn_delays.sparx_network import observed
from fidelity.suites.snn_delays.suite import SUITE
from sparx.datasets import BINNINGS, Recordings, class_numbers, read_shd
from sparx.interop.snn_delays import Checkpoint, read_checkpoint
from sparx.models import SpikingMLP

CHUNK = 64


def _recordings(path: Path, reading: Mapping[str, Any]) -> tuple[Recordings, bool]:
    """The recordings, and whether they have labels."""
    if path.suffix.lower() != ".npz":
        return read_shd(path, **reading), True
    arrays = CaseFile.read(path).arrays
    x = arrays.get("x", np.empty(0))
    if x.ndim not in (2, 3) or not x.size or x.dtype.kind not in "biuf" or not np.isfinite(x).all():
        raise ValueError(f"{path} must hold finite numbers x of shape [T, B, in] or [T, in]")
    x = x.reshape(len(x), -1, x.shape[-1])
    labels = np.atleast_1d(arrays.get("labels", np.zeros(x.shape[1])))
    try:
        labels = class_numbers(labels.ravel() if labels.size == x.shape[1] else labels)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    if len(labels) != x.shape[1]:
        raise ValueError(f"{path} has {x.shape[1]} recordings and {len(labels)} labels")
    return Recordings(list(x.swapaxes(0, 1)), labels), "labels" in arrays


def _reading(checkpoint: Checkpoint, binning: str | None) -> dict[str, Any]:
    stored = checkpoint.recorded
    found: dict[str, Any] = {
        key: stored[key] for key in ("binning", "step_ms", "pool") if key in stored
    }
    if binning and found.setdefault("binning", binning) != binning:
        raise ValueError(f"it was trained with binning {found['binning']}, not {binning}")
    return found


def _batches(data: Recordings, size: int) -> Iterator[np.ndarray]:
    """A few recordings at a time, each padded as its batch of `size` would be."""
    for start in range(0, len(data.labels), size):
        end = min(start + size, len(data.labels))
        steps = max(map(len, data.counts[start:end]))
        for first in range(start, end, CHUNK):
            x = data.batch(range(first, min(first + CHUNK, end)))
            yield np.pad(x, ((0, steps - len(x)), (0, 0), (0, 0)))


def _accuracies(model: SpikingMLP, variables: Any, binned: Mapping[str, Recordings]) -> str:
    @jax.jit
    def predict(variables: Any, x: Any) -> Any:
        membrane: Any = model.apply(variables, x)
        return jax.nn.softmax(membrane).sum(0).argmax(1)

    shares = []
    for binning, data in binned.items():
        made = np.concatenate([predict(variables, x) for x in _batches(data, len(data.labels))])
        shares.append(f"{np.mean(made == data.labels):.2%} with --binning {binning}")
    return " and ".join(shares)


def compare(
    path: Path,
    inputs: Path,
    place: Place,
    taps: int | None,
    recipe: str | None,
    tau_ms: float | None,
    binning: str | None,
) -> SuiteRun:
    """Each layer's rows, with notes on the settings, the spikes and the predictions."""
    try:
        checkpoint = read_checkpoint(path, taps, recipe, tau_ms)
        model, variables = checkpoint.network()
        reading = _reading(checkpoint, binning and binning.lower())
        data, labelled = _recordings(inputs, reading)
    except (ValueError, OSError) as error:
        raise CannotJudge(str(error)) from None
    state, recorded = checkpoint.state, checkpoint.recorded
    if (given := data.counts[0].shape[1]) != (wanted := state["model.0.weight"].shape[1]):
        raise CannotJudge(f"{inputs} has {given} channels, and the network takes {wanted}")
    if data.labels.max() >= model.classes:
        raise CannotJudge(
            f"{inputs} has the label {data.labels.max()}, and the network {model.classes} classes"
        )
    told = (
        "as the file records" if recorded else "as given" if recipe or tau_ms else "assumed: SHD's"
    )
    lags = f"{checkpoint.taps} taps" if model.layers()["readout"] else "no delays"
    tau = "a learned tau" if model.learn_readout_tau else f"a tau of {checkpoint.tau_ms:g} ms"
    notes = [f"{lags} and {tau} ({told})"]
    guessed = data.reading and "binning" not in reading
    others = {name: read_shd(inputs, binning=name) for name in BINNINGS[1:] if guessed}
    binned = {data.reading.get("binning", ""): data} | others
    notes.append(assumptions.against_statistics(path, checkpoint, binned, bool(recorded or tau_ms)))
    if guessed:
        notes.append(f"binning fixed (assumed); sparx has {_accuracies(model, variables, others)}")
    elif data.reading:
        told = "as the file records" if "binning" in recorded else "as given"
        notes.append(f"binning {reading['binning']} ({told})")
    variables, last = jax.tree.map(np.float32, variables), len(model.hidden)
    network = torch_network.from_state_dict(
        state, checkpoint.taps, torch.float32, tau_ms=checkpoint.tau_ms
    ).requires_grad_(False)
    network.deploy()
    kept = [float(network.kept(n)) for n in range(last + 1)]
    # The oracle walks through one on the CPU.
    networks = {
        place.device: copy.deepcopy(network).to(torch_run.device(place.device)),
        "cpu": network,
    }

    def in_sparx(x: Any) -> dict[str, Any]:
        found: Any = model.apply(variables, x, capture_intermediates=True)
        return _charged(observed(model, found[1]["intermediates"]), last, kept)

    def in_torch(x: Any) -> dict[str, Any]:
        network = networks[x.device.type]
        network(x)
        return dict(network.seen)

    theirs, counts = Subject("torch", Source.of(("torch", in_torch))), _Counts(last, kept)
    names = [*(f"layer {n + 1}" for n in range(last)), "readout"]
    quantities = {f"output.{n} charged": f"{name} membrane" for n, name in enumerate(names)}
    suite = replace(
        SUITE,
        inputs=Inputs({}, {}, ("deployed",)),
        subjects=(
            Subject("sparx", Source.of(("jax", in_sparx)), theirs.name, lent=("sparx",)),
            theirs,
        ),
        oracles={"deployed": Oracle(counts.exact, quantities, CEILING)},
        reference=theirs,
        place=place,
        call=lambda case: Call(case.arrays),
    )
    total, tally = len(data.labels), Tally()
    for x in _batches(data, recorded.get("batch", total) if data.reading else total):
        tally.merge(run_cases(suite, [Case(Layout("deployed", Target(), ()), {"x": x})]))
    tally.cases = total
    run = results.suite_run(suite, tally, environment.describe(suite))
    found = [failures.failure(suite, group, False)[0] for group in failures.groups(suite, tally)]
    notes = [*run.notes, *notes, *counts.notes(data.labels if labelled else None)]
    return run.model_copy(update={"failures": found, "notes": notes})


def _charged(seen: dict[str, Any], last: int, kept: list[float]) -> dict[str, Any]:
    """`seen`, with each layer's membrane as it is before a spike resets it."""
    for n in range(last + 1):
        membrane = seen[f"{n} membrane"]
        before = jax.numpy.concatenate([0 * membrane[:1], membrane[:-1]])
        seen = seen | {f"{n} charged": kept[n] * before + seen[f"{n} current"]}
    return seen


class _Counts:
    """The oracle, which also counts spikes and predictions as it sees both sides' answers."""

    def __init__(self, last: int, kept: list[float]) -> None:
        self.last, self.kept = last, kept
        self.spikes = np.zeros((last, 2), int)
        self.predictions: dict[str, list[int]] = defaultdict(list)

    def exact(
        self, suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
    ) -> dict[Subject, dict[str, Exact]]:
        """Each membrane is judged for as long as the spikes that led to it are the exact ones.

        The step at which a spike first differs is included, so it passes only within rounding.
        """
        reference, seen = Reference(suite, cases[0], capped=False), []
        scales = [self._scale(reference, n) for n in range(self.last + 1)]
        found: dict[Subject, dict[str, Exact]] = {}
        for subject, (answer,) in answers.items():
            values = answer.values if isinstance(answer, Answer) else reference.walk.values
            parted, found[subject] = np.zeros((1, 1), bool), {}
            for n, (path, value) in enumerate(reference.exact.items()):
                parted = np.pad(parted, ((0, len(value) - len(parted)), (0, 0)), "edge")
                spikes = f"output.{n} spikes"
                differ = np.zeros(value.shape, bool)
                if n < self.last:
                    differ = values[spikes] != reference.walk.values[spikes]
                after = {
                    "after a spike that rounding decided": (
                        parted[..., None] | (differ.cumsum(0) > differ)
                    )[None]
                }
                found[subject][path] = Exact(value[None], scales[n][None] / target.unit, after)
                parted = parted | (differ.any(2).cumsum(0) > 0)
            readout = torch.tensor(values[f"output.{self.last} membrane"])
            self.predictions[subject.name] += readout.softmax(2).sum(0).argmax(1).tolist()
            seen.append([values[f"output.{n} spikes"] for n in range(self.last)])
        for n, (ours, theirs) in enumerate(zip(*seen, strict=True)):
            self.spikes[n] += np.count_nonzero(ours != theirs), np.count_nonzero(theirs)
        return found

    def _scale(self, reference: Reference, layer: int) -> np.ndarray:
        """The current's measured error, and a rounding of the membrane, leaking as that does.

        SpikingJelly leaks by a subtraction, through which an estimate would grow without end.
        """
        charged, errors = reference.exact[f"output.{layer} charged"], reference.walk.errors
        scale = errors[f"output.{layer} current"] + reference.unit * np.abs(charged)
        for step in range(1, len(scale)):
            scale[step] += self.kept[layer] * scale[step - 1] + reference.unit * np.abs(
                charged[step - 1]
            )
        return scale + LIMITS["float32"][2]

    def notes(self, labels: np.ndarray | None) -> list[str]:
        notes = [
            f"layer {n}: {a:,} of {b:,} spikes differ" for n, (a, b) in enumerate(self.spikes, 1)
        ]
        ours, theirs = self.predictions.values()
        differing = np.not_equal(ours, theirs)
        notes.append(f"{differing.sum():,} of {len(differing):,} predictions differ")
        for name, made in () if labels is None else self.predictions.items():
            right = np.count_nonzero(labels == np.array(made))
            notes.append(f"{name} accuracy: {right / len(made):.2%} ({right:,} of {len(made):,})")
        return notes
