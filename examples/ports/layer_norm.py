"""Flax's LayerNorm against torch's."""

from typing import Any

import flax.linen as nn
import numpy as np
import torch

import fidelity

SETTINGS: dict[str, Any] = {"epsilon": 1e-5, "use_fast_variance": False}


def in_flax(x: Any, scale: Any, bias: Any) -> Any:
    return nn.LayerNorm(**SETTINGS).apply({"params": {"scale": scale, "bias": bias}}, x)


def in_torch(x: Any, scale: Any, bias: Any) -> Any:
    return torch.nn.functional.layer_norm(x, x.shape[-1:], scale, bias)


def cancellation(x: np.ndarray, *parameters: np.ndarray) -> float:
    """torch's backward pass multiplies out x - mean, which cancels in a nearly constant row."""
    return float(((x.mean(-1) ** 2 + 0.01) / (x.var(-1) + 1e-5)).max())


def pairs(x: np.ndarray, *parameters: np.ndarray) -> float:
    """A row of two normalises to -1 and 1 whatever it holds, so its gradient's terms all cancel."""
    return float((x.var(-1).min() + 1e-5) ** -0.5) if x.shape[-1] <= 2 else 1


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
    losses=[
        fidelity.Loss("Flax on rows of two", "in_flax", ["x gradient"], pairs),
        fidelity.Loss(
            "torch on nearly constant rows",
            "in_torch",
            ["x gradient", "scale gradient"],
            cancellation,
        ),
    ],
)
