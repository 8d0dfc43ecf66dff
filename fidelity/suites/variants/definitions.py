"""The oracles: each layer as its formula reads, run in float64. Autograd gives the slopes."""

import math
from typing import Any

import torch


def layer(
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
    last = len(lags) - 1
    if mode.startswith(("axonal", "dendritic")):
        delay = delay.narrow(2 if mode.startswith("axonal") else 1, 0, 1)
    # A window's steps run from the oldest, which is `last` steps ago, to the present.
    place = torch.arange(last + 1, dtype=x.dtype)[:, None, None, None]
    away = place - (last - delay * last)
    more = torch.where(width < 0, -width, width)
    if mode.endswith("deployed"):
        shares = (last - place == (delay * last).round()).to(x.dtype)
    elif mode in ("triangle", "linear"):
        height = 1 + (more if mode == "triangle" else 0) - away.abs()
        height = torch.maximum(height, torch.zeros_like(height))  # its slope at a tie is a half
        shares = height / height.sum(0)
    else:
        shares = (-((away / (0.27 + more if mode == "learned-width" else sigma)) ** 2) / 2).softmax(
            0
        )
    taps = (
        shares * (kernel * mask if mode in ("masked", "axonal", "several-deployed") else kernel)
    ).sum(1)
    padded = torch.cat([x.new_zeros(last, *x.shape[1:]), x])
    windows = padded[torch.arange(len(x))[:, None] + torch.arange(last + 1)]
    return torch.einsum("tkbi,kio->tbo", windows, taps) + bias


def neuron(x: Any, leak: Any, mode: str) -> Any:
    """It fires at 1 and is cleared. A spike's slope is the arctangent's, with an alpha of 5."""
    membrane, outputs = torch.zeros_like(x[0]), []
    for current in x:
        membrane = (1 - leak.sigmoid()) * membrane + current
        if mode == "integrator":
            outputs.append(membrane)
            continue
        fired = (membrane >= 1).to(x.dtype)
        outputs.append(_Spike.apply(membrane - 1, fired))
        membrane = membrane * (1 - fired)
    return torch.stack(outputs)


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, above: Any, fired: Any) -> Any:
        context.save_for_backward(above)
        return fired.clone()

    @staticmethod
    def backward(context: Any, cotangent: Any) -> Any:
        return cotangent * 2.5 / (1 + (2.5 * math.pi * context.saved_tensors[0]) ** 2), None
