"""Checkpoints of the SNN-delays network: a torch `state_dict` of one `Sequential` named `model`."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from sparx import paper
from sparx.interop import torch_files
from sparx.interop.dcls import delays, to_dcls
from sparx.models import SpikingMLP

BLOCK = 4
"""A hidden block is a delay layer, batch norm, the neuron and dropout."""
_NORM = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
}
_ASK = (
    "Name its recipe (shd has 25 taps and a tau of 10.05 ms; ssc and gsc have 31 and 15 ms), "
    "or give both taps and tau_ms (--recipe, --taps and --tau-ms on a command line)"
)


class Checkpoint(NamedTuple):
    state: dict[str, np.ndarray]
    taps: int
    tau_ms: float
    dropout: float
    recorded: dict[str, Any]
    """The settings that the file itself holds."""

    def network(self) -> tuple[SpikingMLP, dict[str, Any]]:
        changes = {
            name: self.recorded[name]
            for name in ("alpha", "sparsity", "delay_type")
            if name in self.recorded
        }
        return from_state_dict(self.state, self.taps, self.tau_ms, self.dropout, **changes)


def load_snn_delays(
    path: str | os.PathLike[str],
    taps: int | None = None,
    *,
    recipe: str | None = None,
    tau_ms: float | None = None,
) -> tuple[SpikingMLP, dict[str, Any]]:
    """The model and its variables. `model.apply(variables, x)` is their evaluation membrane.

    A file that we saved records its settings. For any other, name its `recipe` (`"shd"`, `"ssc"`
    or `"gsc"`), or give `taps` and `tau_ms`, which also override a recipe's. With none of these,
    or only `taps=25`, it is taken for an SHD checkpoint.
    """
    return read_checkpoint(path, taps, recipe, tau_ms).network()


def read_checkpoint(
    path: str | os.PathLike[str], taps: int | None, recipe: str | None, tau_ms: float | None
) -> Checkpoint:
    """The file's arrays, and the settings that follow from it and from the arguments."""
    state, recorded = torch_files.read(path)
    given: dict[str, Any] = {} if recipe is None else paper.recipe(recipe)._asdict()
    given |= {k: v for k, v in (("taps", taps), ("tau_ms", tau_ms)) if v is not None}
    if not any(key.endswith(".P") for key in state) and "tau_ms" in given:
        given["taps"] = 1  # it has no delays
    for name in ("taps", "tau_ms"):
        if name in given and name in recorded and not np.isclose(given[name], recorded[name], 1e-9):
            raise ValueError(f"{path} was saved with {name}={recorded[name]}, not {given[name]}")
    known = given | recorded
    if not known.keys() >= {"taps", "tau_ms"}:
        widths = [len(array) for key, array in state.items() if key.endswith(".running_mean")]
        classes = len(state.get(f"model.{BLOCK * len(widths)}.weight", ()))
        other = paper.RECIPES["ssc"]
        if (
            not known.items() <= paper.SHD._asdict().items()
            or classes == other.classes
            or tuple(widths) == other.hidden
        ):
            raise ValueError(
                f"{path} does not record its settings, and they cannot be taken for SHD's. {_ASK}"
            )
    known = paper.SHD._asdict() | known
    return Checkpoint(state, known["taps"], known["tau_ms"], known["dropout"], recorded)


def from_state_dict(
    state: Mapping[str, np.ndarray],
    taps: int = paper.SHD.taps,
    tau_ms: float = paper.SHD.tau_ms,
    dropout: float = paper.SHD.dropout,
    alpha: float = paper.ALPHA,
    sparsity: float = 0.0,
    delay_type: str = "synaptic",
) -> tuple[SpikingMLP, dict[str, Any]]:
    """As `load_snn_delays`, from arrays. With `sparsity`, a weight of 0 is no synapse."""
    delayed = any(key.endswith(".P") for key in state)
    if taps < 2 and delayed:
        raise ValueError(f"taps must be at least 2, not {taps}")
    left = {k: v for k, v in state.items() if not k.endswith((".num_batches_tracked", ".SIG"))}

    def take(key: str, *shape: int | None) -> np.ndarray:
        if key not in left:
            raise ValueError(
                f"not the SNN-delays network: it has no {key}, among {list(state)[:6]}"
            )
        value = left.pop(key)
        if len(value.shape) != len(shape) or any(
            n not in (None, m) for n, m in zip(shape, value.shape, strict=True)
        ):
            wanted = ", ".join("any" if n is None else str(n) for n in shape)
            raise ValueError(
                f"{key} has shape {value.shape}, not ({wanted}); kernel_count and groups must be 1"
            )
        if not np.isfinite(value).all():
            raise ValueError(f"{key} holds NaN or infinity")
        return value

    layers = 1 + sum(key.endswith(".running_mean") for key in left)
    learn_tau = any(key.endswith(".w") for key in left)
    variables: dict[str, Any] = {"params": {}, "batch_stats": {}} | (
        {"masks": {}} if sparsity else {}
    )
    widths: list[int] = []
    for n in range(layers):
        at, hidden = f"model.{BLOCK * n}", n < layers - 1
        name = f"{'delayed' if delayed else 'dense'}_{n}" if hidden else "readout"
        weight = take(f"{at}.weight", None, widths[-1] if widths else None, *[1] * delayed)
        weight = weight.reshape(weight.shape[:2])
        widths.append(len(weight))
        variables["params"][name] = {"kernel": weight.T}
        if delayed:
            position = take(f"{at}.P", 1, *weight.shape, 1)[0, :, :, 0]
            variables["params"][name]["delay"] = _shared(_delays(position, taps, at), delay_type)
        if sparsity:
            variables["masks"][f"{name}_mask"] = weight.T != 0
        if learn_tau:
            key, neuron = _neuron(n, hidden)
            variables["params"][neuron] = {"leak": take(key)}
        for theirs, (collection, ours) in _NORM.items() if hidden else ():
            value = take(f"model.{BLOCK * n + 1}.{theirs}", len(weight))
            variables[collection].setdefault(f"norm_{n}", {})[ours] = value
    if left:
        raise ValueError(f"this architecture is not covered: nothing here uses {', '.join(left)}")
    options: Any = {"tau_ms": tau_ms, "dropout": dropout, "alpha": alpha, "sparsity": sparsity}
    model = SpikingMLP.snn_delays(
        widths[:-1],
        widths[-1],
        taps if delayed else 1,
        learn_tau=learn_tau,
        delay_type=delay_type,
        **options,
    )
    return model, variables


def _delays(position: np.ndarray, taps: int, at: str) -> np.ndarray:
    if (reach := float(np.abs(position).max())) > taps // 2:
        raise ValueError(
            f"{at}.P reaches {reach:g}, past the {taps // 2} that taps={taps} allows; "
            f"it was trained with taps={2 * int(np.ceil(reach))} or more. {_ASK}"
        )
    return delays(position.T, taps, at)[0]


def _shared(delay: np.ndarray, delay_type: str) -> np.ndarray:
    """Their format has a copy of a shared delay for each synapse."""
    one = {"axonal": delay[:, :1], "dendritic": delay[:1]}.get(delay_type, delay)
    if (one != delay).any():
        raise ValueError(f"it records {delay_type} delays, but they have been changed one by one")
    return one


def _neuron(layer: int, hidden: bool) -> tuple[str, str]:
    """Their key for a layer's learned time constant, and our name for its neuron."""
    return f"model.{BLOCK * layer + 1 + hidden}.w", f"neuron_{layer}" if hidden else "integrator"


def _settings(model: SpikingMLP) -> dict[str, Any]:
    """What a file records of a model, if their format can hold it."""
    layers, surrogate = model.layers(), getattr(model.neuron, "surrogate", None)
    taps, alpha = layers["readout"] + 1, getattr(surrogate, "alpha", paper.ALPHA)
    theirs = SpikingMLP.snn_delays(
        model.hidden, model.classes, taps, alpha=alpha, learn_tau=model.learn_readout_tau
    )
    theirs = theirs.clone(neuron=theirs.neuron.clone(tau=model.readout_tau))
    for field in ("neuron", "extend", "batch_norm", "use_bias"):
        if getattr(model, field) != getattr(theirs, field):
            raise ValueError(
                f"SNN-delays has {field}={getattr(theirs, field)}, and this model does not"
            )
    if layers != theirs.layers():
        raise ValueError(f"SNN-delays delays every layer alike, and this model has {layers}")
    numbers = {"dropout": model.dropout, "alpha": alpha, "sparsity": model.sparsity}
    found = {"taps": taps, "tau_ms": paper.tau_in_ms(model.readout_tau)}
    return (
        found
        | {"delay_type": str(model.delay_type)}
        | {name: float(value) for name, value in numbers.items()}
    )


def to_state_dict(
    model: SpikingMLP, variables: Mapping[str, Any], sigma: float = paper.LAST_SIGMA
) -> dict[str, np.ndarray]:
    """Their `state_dict`, as arrays. `sigma` is stored as the width that training had reached."""
    _settings(model)
    state = {}
    for n, (name, max_delay) in enumerate(model.layers().items()):
        params, hidden = dict(variables["params"][name]), name != "readout"
        if model.sparsity:
            params["kernel"] = np.where(variables["masks"][f"{name}_mask"], params["kernel"], 0)
        if max_delay:
            for key, value in to_dcls(params, max_delay, sigma).items():
                state[f"model.{BLOCK * n}.{key}"] = value
        else:
            state[f"model.{BLOCK * n}.weight"] = np.asarray(params["kernel"]).T.copy()
        if hidden:
            at = f"model.{BLOCK * n + 1}"
            for key, (collection, ours) in _NORM.items():
                state[f"{at}.{key}"] = np.array(variables[collection][f"norm_{n}"][ours])
            state[f"{at}.num_batches_tracked"] = np.array(0)
        if model.learn_readout_tau:
            key, neuron = _neuron(n, hidden)
            state[key] = np.array(variables["params"][neuron]["leak"])
    return state


def save_snn_delays(
    path: str | os.PathLike[str],
    model: SpikingMLP,
    variables: Mapping[str, Any],
    sigma: float = paper.LAST_SIGMA,
    data: Mapping[str, Any] | None = None,
) -> None:
    """Write a checkpoint that the authors' code and `load_snn_delays` both read.

    It records the model's settings, and `data`: how its recordings were read and batched.
    """
    state = to_state_dict(model, variables, sigma)
    torch_files.write(path, state, {**(data or {}), **_settings(model)})
