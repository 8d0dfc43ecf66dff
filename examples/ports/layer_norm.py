"""Flax's LayerNorm against torch's."""

from typing import Any

import flax.linen as nn
import torch

import fidelity

SETTINGS: dict[str, Any] = {"epsilon": 1e-5, "use_fast_variance": False}


def in_flax(x: Any, scale: Any, bias: Any) -> Any:
    return nn.LayerNorm(**SETTINGS).apply({"params": {"scale": scale, "bias": bias}}, x)


def in_torch(x: Any, scale: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], scale, bias)


suite = fidelity.Operation(
    "layer-norm",
    subject=("jax", in_flax),
    reference=("torch", in_torch),
    inputs={
        "x": fidelity.Input("B D"),
        "scale": fidelity.Input("D", -2, 2),
        "bias": fidelity.Input("D"),
    },
    output="B D",
    sizes={"D": (1, 1024)},
)
