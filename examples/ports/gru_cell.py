"""Flax's GRU cell against torch's. Flax has no recurrent bias on its r and z gates."""

from typing import Any

import flax.linen as nn
import torch

import fidelity


def in_flax(x: Any, h: Any, w: Any, u: Any, b: Any, c: Any) -> Any:
    params = {f"i{gate}": {"kernel": w[n].T, "bias": b[n]} for n, gate in enumerate("rzn")}
    params |= {f"h{gate}": {"kernel": u[n].T} for n, gate in enumerate("rzn")}
    params["hn"]["bias"] = c
    return nn.GRUCell(h.shape[1]).apply({"params": params}, h, x)[0]


def in_torch(x: Any, h: Any, w: Any, u: Any, b: Any, c: Any) -> Any:
    recurrent_bias = torch.cat([0 * c, 0 * c, c])
    return torch.gru_cell(x, h, w.flatten(0, 1), u.flatten(0, 1), b.flatten(), recurrent_bias)


AXES = {"h": "B H", "w": "3 H I", "u": "3 H H", "b": "3 H", "c": "H"}
suite = fidelity.Operation(
    "gru-cell",
    subject=("jax", in_flax),
    reference=("torch", in_torch),
    inputs={"x": fidelity.Input("B I")}
    | {name: fidelity.Input(dims, -1, 1) for name, dims in AXES.items()},
    output="B H",
    sizes={"I": (1, 128), "H": (1, 64)},
)
