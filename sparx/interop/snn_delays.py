"""Checkpoints of the SNN-delays network: a torch `state_dict` of one `Sequential` named `model`."""

import io
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparx.files import write_atomically
from sparx.interop.dcls import as_array, delays, to_dcls
from sparx.models import SpikingMLP

BLOCK = 4
"""A hidden block is a delay layer, batch norm, the neuron and dropout."""
_NORM = {
    "weight": ("params", "scale"),
    "bias": ("params", "bias"),
    "running_mean": ("batch_stats", "mean"),
    "running_var": ("batch_stats", "var"),
}


def load_snn_delays(
    path: str | os.PathLike[str], taps: int = 25
) -> tuple[SpikingMLP, dict[str, Any]]:
    """The model and its variables. `model.apply(variables, x)` is their evaluation membrane.

    The file does not record the kernel's length, so `taps` must be the one it was trained with.
    """
    return from_state_dict(read_state_dict(path), taps)


def read_state_dict(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The file's tensors under their plain names. No code in the file is run."""
    import torch

    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise ValueError(
            f"{path} is damaged, or holds more than tensors and so is not safe to load; "
            "save it with torch.save(model.state_dict(), path)"
        ) from error
    for wrapper in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state, Mapping) and isinstance(state.get(wrapper), Mapping):
            state = state[wrapper]
    if not isinstance(state, Mapping) or not all(map(torch.is_tensor, state.values())):
        raise ValueError(f"{path} is not a state_dict, and has none under the key 'state_dict'")
    return {re.sub(r"^(module\.|_orig_mod\.)+", "", k): as_array(v) for k, v in state.items()}


def from_state_dict(
    state: Mapping[str, np.ndarray], taps: int = 25
) -> tuple[SpikingMLP, dict[str, Any]]:
    """As `load_snn_delays`, from arrays."""
    if taps < 2:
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

    layers = max(1, sum(key.endswith(".P") for key in left))
    variables: dict[str, Any] = {"params": {}, "batch_stats": {}}
    widths: list[int] = []
    for n in range(layers):
        at = f"model.{BLOCK * n}"
        weight = take(f"{at}.weight", None, widths[-1] if widths else None, 1)[:, :, 0]
        position = take(f"{at}.P", 1, *weight.shape, 1)[0, :, :, 0]
        if (reach := float(np.abs(position).max())) > taps // 2:
            raise ValueError(
                f"{at}.P reaches {reach:g}, past the {taps // 2} that taps={taps} allows; "
                f"it was trained with taps={2 * int(np.ceil(reach))} or more"
            )
        widths.append(len(weight))
        name = f"delayed_{n}" if n < layers - 1 else "readout"
        variables["params"][name] = {"kernel": weight.T, "delay": delays(position.T, taps, at)[0]}
        for theirs, (collection, ours) in _NORM.items() if n < layers - 1 else ():
            value = take(f"model.{BLOCK * n + 1}.{theirs}", len(weight))
            variables[collection].setdefault(f"norm_{n}", {})[ours] = value
    if left:
        raise ValueError(f"this architecture is not covered: nothing here uses {', '.join(left)}")
    return SpikingMLP.snn_delays(widths[:-1], widths[-1], taps), variables


def to_state_dict(
    model: SpikingMLP, variables: Mapping[str, Any], sigma: float = 0.5
) -> dict[str, np.ndarray]:
    """Their `state_dict`, as arrays. `sigma` is stored as the width that training had reached."""
    layers = model.layers()
    theirs = SpikingMLP.snn_delays(model.hidden, model.classes, layers["readout"] + 1)
    for field in ("neuron", "extend", "batch_norm", "use_bias", "readout_tau"):
        if getattr(model, field) != getattr(theirs, field):
            raise ValueError(
                f"SNN-delays has {field}={getattr(theirs, field)}, and this model does not"
            )
    if layers != theirs.layers():
        raise ValueError(f"SNN-delays delays every layer alike, and this model has {layers}")
    state = {}
    for n, (name, max_delay) in enumerate(layers.items()):
        for key, value in to_dcls(variables["params"][name], max_delay, sigma).items():
            state[f"model.{BLOCK * n}.{key}"] = value
        if name != "readout":
            at = f"model.{BLOCK * n + 1}"
            for key, (collection, ours) in _NORM.items():
                state[f"{at}.{key}"] = np.array(variables[collection][f"norm_{n}"][ours])
            state[f"{at}.num_batches_tracked"] = np.array(0)
    return state


def save_snn_delays(
    path: str | os.PathLike[str],
    model: SpikingMLP,
    variables: Mapping[str, Any],
    sigma: float = 0.5,
) -> None:
    """Write a checkpoint that the authors' code and `load_snn_delays` both read."""
    import torch

    buffer = io.BytesIO()
    torch.save(
        {k: torch.from_numpy(v) for k, v in to_state_dict(model, variables, sigma).items()}, buffer
    )
    write_atomically(Path(path), buffer.getvalue())
