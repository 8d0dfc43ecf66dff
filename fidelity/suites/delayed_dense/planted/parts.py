"""A correct layer in replaceable parts. It is in torch, which has no compilation to wait for."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Inputs(NamedTuple):
    x: Tensor
    kernel: Tensor
    delay: Tensor
    bias: Tensor
    sigma: Any
    max_delay: int

    @property
    def deployed(self) -> bool:
        return not isinstance(self.sigma, Tensor)

    @property
    def lags(self) -> Tensor:
        return torch.arange(self.max_delay + 1, dtype=self.delay.dtype)[:, None, None]

    @property
    def exponent(self) -> Tensor:
        return -0.5 * ((self.lags - self.delay) / self.sigma) ** 2


def softmax(exponent: Tensor) -> Tensor:
    return exponent.softmax(0)


def convolve(x: Tensor, taps: Tensor, padding: str = "constant") -> Tensor:
    padded = torch.nn.functional.pad(x.permute(1, 2, 0), (len(taps) - 1, 0), padding)
    return torch.conv1d(padded, taps.flip(0).permute(2, 1, 0)).permute(2, 0, 1)


def layer(
    a: Inputs,
    normalise: Callable[[Tensor], Tensor] = softmax,
    rounding: Callable[[Tensor], Tensor] = torch.round,
    convolution: Callable[[Tensor, Tensor], Tensor] = convolve,
    **changed: Any,
) -> Tensor:
    """The layer on `a`, with some inputs `changed` or some parts replaced."""
    a = a._replace(**changed)
    shares = (a.lags == rounding(a.delay)).to(a.x.dtype) if a.deployed else normalise(a.exponent)
    return convolution(a.x, shares * a.kernel) + a.bias


def seen_as(value: Tensor, seen: Tensor) -> Tensor:
    """`seen` in the forward pass, with the gradient going straight to `value`."""
    return seen.detach() + (value - value.detach())


def with_bits(value: Tensor, bits: int) -> Tensor:
    """`value` rounded to so many significant bits, at any magnitude."""
    dropped = 24 - bits
    pattern = value.detach().contiguous().view(torch.int32) + (1 << dropped - 1)
    return seen_as(value, (pattern >> dropped << dropped).view(torch.float32))


def on_gradient(value: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    """`value`, with `change` applied to the gradient that comes back through it."""
    value = value.clone()
    value.register_hook(change)
    return value
