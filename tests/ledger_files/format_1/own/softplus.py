import jax
import torch

import fidelity


def in_jax(x, gain):
    return jax.nn.softplus(x * gain)


def in_torch(x, gain):
    return torch.nn.functional.softplus(x * gain)


suite = fidelity.Operation(
    "softplus",
    subject=("jax", in_jax),
    reference=("torch", in_torch),
    inputs={"x": fidelity.Input("B D", -8, 8), "gain": fidelity.Input("D", 0, 2)},
    output="B D",
    sizes={"D": (1, 32)},
)
