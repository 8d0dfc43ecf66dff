"""Flax's GELU against torch's."""

from typing import Any

import flax.linen as nn
import torch

import fidelity

SETTINGS: dict[str, Any] = {"approximate": False}


def in_flax(x: Any) -> Any:
    return nn.gelu(x, **SETTINGS)


def in_torch(x: Any) -> Any:
    return torch.nn.functional.gelu(x)


suite = fidelity.Operation(
    "gelu",
    subject=("jax", in_flax),
    reference=("torch", in_torch),
    inputs={"x": fidelity.Input("N", -10, 10)},
    output="N",
    sizes={"N": (1, 1024)},
)
