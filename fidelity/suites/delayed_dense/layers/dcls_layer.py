"""DCLS's `Dcls1d` as a subject. Autograd carries its gradients back to our convention."""

import functools
import runpy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from DCLS.construct.modules import Dcls1d

# By path: `import sparx` would need jax, and in another interpreter could find another sparx.
mapping = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[4] / "sparx/interop/mapping.py"))
)


@functools.lru_cache(maxsize=8)
def _module(inputs: int, outputs: int, taps: int, version: str, device: torch.device) -> Dcls1d:
    """One for each device, since it keeps its lags on the first that it runs on."""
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
    *,
    lay_out: Any = lambda padded: padded,
) -> torch.Tensor:
    taps = max_delay + 1
    position = mapping.as_position(mapping.mirrored(delay, taps))
    if isinstance(sigma, torch.Tensor):
        module = _module(*kernel.shape, taps, "gauss", x.device)
        width = mapping.as_position((sigma - mapping.NARROWEST).expand_as(delay))
    else:
        module = _module(*kernel.shape, taps, "max", x.device)
        width = torch.zeros_like(position)
        # Deploying overwrites P in place, so the gradient is DCLS's own at the rounded position.
        fixed = position.detach()
        position = mapping.deployed_position(fixed, taps) + (position - fixed)
    vars(module).update(weight=mapping.as_weight(kernel), P=position, SIG=width, bias=bias)
    padded = torch.nn.functional.pad(x.permute(1, 2, 0), (max_delay, 0))
    return module(lay_out(padded)).permute(2, 0, 1)


def strided(*arguments: Any) -> torch.Tensor:
    """`layer` on views that skip every other element, with the axes laid out in reverse."""

    def view(tensor: torch.Tensor) -> torch.Tensor:
        axes = tuple(reversed(range(tensor.ndim)))
        return torch.stack([tensor.permute(axes)] * 2, -1)[..., 0].permute(axes)

    views: list[Any] = [view(a) if isinstance(a, torch.Tensor) else a for a in arguments]
    return layer(*views, lay_out=view)


def respond(
    x: Any, *, delay: float, taps: int, sigma: float, dtype: str, measure: str, **unused: Any
) -> Any:
    """One synapse of weight 1 on `x`, or a derivative of its response at lag 1."""
    if 0 < sigma < mapping.NARROWEST:
        raise ValueError(f"a sigma of {sigma} cannot be expressed")
    kind = getattr(torch, dtype)
    if measure == "position":  # `delay` is a float32 position, which float64 mirrors exactly
        kind, delay = torch.float64, mapping.mirrored(float(torch.tensor(delay)), taps)
    one = torch.ones(1, 1, dtype=kind)

    def response(d: torch.Tensor, s: Any) -> torch.Tensor:
        signal = x.to(kind) if x.is_floating_point() else x
        return layer(
            signal,
            one * (1 + 1e-9 * (measure == "weight")),
            d * one,
            0 * one[0],
            s if sigma else 0,
            taps - 1,
        )[:, 0, 0]

    d, s = (torch.tensor(value, dtype=kind, requires_grad=True) for value in (delay, sigma))
    if measure == "curvature":
        (slope,) = torch.autograd.grad(response(d, s)[1], d, create_graph=True)
        return torch.autograd.grad(slope, d)[0]
    if measure == "widening":
        return torch.autograd.grad(response(d, s)[1], s)[0]
    return response(d, s).double()
