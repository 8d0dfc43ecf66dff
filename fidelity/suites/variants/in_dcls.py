"""DCLS's `Dcls1d` as a subject. It has no masks or shared delays, so those are imposed on it."""

import functools
from typing import Any

import torch
from DCLS.construct.modules import Dcls1d

from fidelity.suites.delayed_dense.layers.dcls_layer import mapping


@functools.lru_cache(maxsize=8)
def _module(shape: torch.Size, taps: int, version: str, device: torch.device) -> Dcls1d:
    count, inputs, outputs = shape
    module = Dcls1d(inputs, outputs, count, dilated_kernel_size=taps, version=version)
    del module.weight, module.P, module.SIG, module.bias  # so that plain tensors can stand in
    return module


def dcls(
    x: Any,
    kernel: Any,
    delay: Any,
    width: Any,
    bias: Any,
    mask: Any,
    sigma: Any,
    lags: Any,
    mode: str,
) -> Any:
    taps, deployed, shared = len(lags), mode.endswith("deployed"), mode.partition("-")[0]
    delay = {"axonal": delay[..., :1], "dendritic": delay[:, :1]}.get(shared, delay) * (taps - 1)
    if mode not in ("triangle", "learned-width"):
        width = (sigma - mapping.NARROWEST) * (not deployed)
    version = "max" if deployed else {"triangle": "max", "linear": "v1"}.get(mode, "gauss")
    position = mapping.mirrored(delay.round() if deployed else delay, taps)
    module = _module(kernel.shape, taps, version, x.device)
    module.weight = mapping.as_weight(
        kernel * mask if mode in ("masked", "axonal", "several-deployed") else kernel
    )
    module.P, module.SIG = (mapping.as_position(t.expand_as(kernel)) for t in (position, width))
    module.bias = bias
    return module(torch.nn.functional.pad(x.permute(1, 2, 0), (taps - 1, 0))).permute(2, 0, 1)
