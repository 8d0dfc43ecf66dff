"""Differentiate a torch function."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from fidelity.backends.call import Answer, Call, require_outputs


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A copy, so that a function cannot change its case."""
    if array.dtype.kind == "V":  # bfloat16
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def to_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        import ml_dtypes

        return tensor.float().numpy(force=True).astype(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def differentiate(
    function: Callable[..., Any],
    call: Call,
    tensors: Mapping[str, torch.Tensor],
    cotangents: Mapping[str, torch.Tensor],
) -> dict[str, torch.Tensor]:
    with torch.enable_grad():
        varied = [tensors[path].requires_grad_() for path in call.differentiated]
        # Clones, since torch lets no function write into a leaf.
        clones = {path: tensors[path].clone() for path in call.differentiated}
        outputs = call.apply(function, {**tensors, **clones})
    require_outputs(outputs, torch.Tensor, cotangents)
    live = [path for path in cotangents if outputs[path].requires_grad]
    if live and varied:
        ends, seeds = ([each[path] for path in live] for each in (outputs, cotangents))
        gradients = torch.autograd.grad(ends, varied, seeds, materialize_grads=True)
    else:
        gradients = tuple(map(torch.zeros_like, varied))
    return outputs | dict(zip(call.differentiated, gradients, strict=True))


def run(function: Callable[..., Any], call: Call) -> Answer:
    tensors, cotangents = (
        {path: to_tensor(array) for path, array in each.items()}
        for each in (call.arrays, call.cotangents)
    )
    values = differentiate(function, call, tensors, cotangents)
    return Answer({path: to_array(value) for path, value in values.items()})
