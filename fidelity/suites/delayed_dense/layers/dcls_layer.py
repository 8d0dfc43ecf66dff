"""DCLS's `Dcls1d` as a subject. Autograd carries its gradients back to our convention."""

import functools

import torch
from DCLS.construct.modules import Dcls1d


@functools.lru_cache(maxsize=8)
def _module(inputs: int, outputs: int, taps: int, version: str) -> Dcls1d:
    module = Dcls1d(inputs, outputs, kernel_count=1, dilated_kernel_size=taps, version=version)
    del module.weight, module.P, module.SIG, module.bias  # so that plain tensors can stand in
    return module


def layer(
    x: torch.Tensor,
    kernel: torch.Tensor,
    delay: torch.Tensor,
    bias: torch.Tensor,
    sigma: torch.Tensor | int,
    max_delay: int,
) -> torch.Tensor:
    taps = max_delay + 1
    position = (max_delay - taps // 2 - delay).T[None, :, :, None]
    if isinstance(sigma, torch.Tensor):
        module = _module(*kernel.shape, taps, "gauss")
        module.SIG = (sigma - 0.27).expand_as(delay).T[None, :, :, None]
    else:
        module = _module(*kernel.shape, taps, "max")
        module.SIG = torch.zeros_like(position)
        # Deploying overwrites P in place, so the gradient is DCLS's own at the rounded position.
        fixed = position.detach()
        position = fixed.round().clamp(-(taps // 2), taps // 2) + (position - fixed)
    module.weight, module.P, module.bias = kernel.T[:, :, None], position, bias
    padded = torch.nn.functional.pad(x.permute(1, 2, 0), (max_delay, 0))
    return module(padded).permute(2, 0, 1)
