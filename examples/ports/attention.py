"""Flax's dot-product attention against torch's, which puts the heads before the positions."""

from typing import Any

import flax.linen as nn
import torch

import fidelity


def in_flax(query: Any, key: Any, value: Any) -> Any:
    return nn.dot_product_attention(query, key, value)


def in_torch(query: Any, key: Any, value: Any) -> Any:
    query, key, value = (a.transpose(1, 2) for a in (query, key, value))
    return torch.nn.functional.scaled_dot_product_attention(query, key, value).transpose(1, 2)


suite = fidelity.Operation(
    "attention",
    subject=("jax", in_flax),
    reference=("torch", in_torch),
    inputs={
        "query": fidelity.Input("B Q H D"),
        "key": fidelity.Input("B K H D"),
        "value": fidelity.Input("B K H D"),
    },
    output="B Q H D",
    sizes={"B": (1, 3), "H": (1, 4), "Q": (1, 64), "K": (1, 128), "D": (1, 64)},
)
