"""Layers with one defect each, by kind."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fidelity.suites.delayed_dense.planted.parts import (
    Inputs,
    convolve,
    layer,
    on_gradient,
    seen_as,
    with_bits,
)

Layer = Callable[[Inputs], Tensor]


def _when(condition: Callable[[Inputs], Any], defect: Layer) -> Layer:
    return lambda a: defect(a) if condition(a) else layer(a)


def _gaussian(defect: Layer) -> Layer:
    return _when(lambda a: not a.deployed, defect)


def _deployed(defect: Layer) -> Layer:
    return _when(lambda a: a.deployed, defect)


def _gradient(name: str, change: Callable[[Inputs, Tensor], Tensor]) -> Layer:
    def defect(a: Inputs) -> Tensor:
        changed: dict[str, Any] = {name: on_gradient(getattr(a, name), lambda g: change(a, g))}
        return layer(a, **changed)

    return defect


def _narrow_taps(a: Inputs) -> Tensor:
    return layer(a, convolution=lambda x, taps: convolve(x, with_bits(taps, 11)))


def _expanded_square(a: Inputs) -> Tensor:
    square = a.lags**2 - 2 * a.lags * a.delay + a.delay**2
    return layer(a, lambda _: (-0.5 * square / a.sigma**2).softmax(0))


def _in_pieces(a: Inputs) -> Tensor:
    return torch.cat([layer(a, x=piece) for piece in a.x.split(2048)])


def _at_ends(a: Inputs) -> Tensor:
    return (a.delay == 0) | (a.delay == a.max_delay)


def _density(values: Tensor) -> float:
    return float(values.count_nonzero() / values.numel())


DEFECTS: dict[str, dict[str, Layer]] = {
    "wrong constant": {
        "sigma times 1.00002": lambda a: layer(a, sigma=a.sigma * 1.00002 if not a.deployed else 0),
        "no 2 in the variance": lambda a: layer(a, lambda e: (2 * e).softmax(0)),
        "1e-5 added to the normaliser": lambda a: layer(
            a, lambda e: e.exp() / (e.exp().sum(0) + 1e-5)
        ),
        "the continuous Gaussian's normaliser": lambda a: layer(
            a, lambda e: e.exp() / (a.sigma * math.sqrt(2 * math.pi))
        ),
        "tail cut at 8 sigma": lambda a: layer(a, lambda e: e.softmax(0) * (e > -32)),
        "sigma kept above 0.28": _gaussian(lambda a: layer(a, sigma=a.sigma.clamp(min=0.28))),
        "sigma kept below 20": _gaussian(lambda a: layer(a, sigma=a.sigma.clamp(max=20))),
        "bias times 1.00001": lambda a: layer(a, bias=seen_as(a.bias, a.bias * 1.00001)),
    },
    "lost precision": {
        "input with 17 bits": lambda a: layer(a, x=with_bits(a.x, 17)),
        "weights in bfloat16": lambda a: layer(a, kernel=with_bits(a.kernel, 8)),
        "taps in TF32": _narrow_taps,
        "delays with 18 bits": _gaussian(lambda a: layer(a, delay=with_bits(a.delay, 18))),
        "sigma in float16": _gaussian(lambda a: layer(a, sigma=with_bits(a.sigma, 11))),
        "backward pass with 16 bits": lambda a: on_gradient(layer(a), lambda g: with_bits(g, 16)),
        "square expanded, so that it cancels": _gaussian(_expanded_square),
    },
    "wrong gradient": {
        "normaliser detached": lambda a: layer(a, lambda e: e.exp() / e.exp().sum(0).detach()),
        "delay gradient's sign": _gradient("delay", lambda a, g: -g),
        "delay gradient clipped at 1,000": _gradient("delay", lambda a, g: g.clamp(-1e3, 1e3)),
        "weight decay inside the gradient": _gradient("kernel", lambda a, g: g + 1e-6 * a.kernel),
        "no gradient to the first step": _gradient(
            "x", lambda a, g: torch.cat([torch.zeros_like(g[:1]), g[1:]])
        ),
        "bias gradient averaged over the batch": _gradient("bias", lambda a, g: g / a.x.shape[1]),
        "deployed delays get a gradient": _deployed(
            lambda a: seen_as(layer(a), layer(a)) + 1e-6 * (a.delay - a.delay.detach()).sum(0)
        ),
    },
    "convention": {
        "ties round up": lambda a: layer(a, rounding=lambda d: (d.double() + 0.5).floor()),
        "ties round from the far end": lambda a: layer(
            a, rounding=lambda d: a.max_delay - (a.max_delay - d.double()).round()
        ),
        "near ties round as ties": lambda a: layer(a, rounding=lambda d: (d + 1024).round() - 1024),
        "half the gradient at an end": _gradient("delay", lambda a, g: g / (1 + _at_ends(a))),
        "no gradient at the far end": _gradient("delay", lambda a, g: g * (a.delay < a.max_delay)),
        "the first step is held before it": lambda a: layer(
            a, convolution=lambda x, taps: convolve(x, taps, "replicate")
        ),
    },
    "only at some sizes": {
        "one input: no bias": _when(
            lambda a: len(a.kernel) == 1, lambda a: layer(a, bias=0 * a.bias)
        ),
        "one step: no delay": _when(lambda a: len(a.x) == 1, lambda a: layer(a, delay=0 * a.delay)),
        "as many inputs as outputs: delays transposed": _when(
            lambda a: a.delay.shape == a.delay.T.shape, lambda a: layer(a, delay=a.delay.T)
        ),
        "even kernel: centre off by 1e-4": _when(
            lambda a: a.max_delay % 2 and not a.deployed, lambda a: layer(a, delay=a.delay + 1e-4)
        ),
        "shorter than the kernel: normalised over the steps": _gaussian(
            lambda a: layer(a, max_delay=min(a.max_delay, len(a.x) - 1))
        ),
        "over 2,048 steps: history lost between pieces": _in_pieces,
        "batch over 256: TF32": _when(lambda a: a.x.shape[1] > 256, _narrow_taps),
        "over 512 inputs: weights with 15 bits": _when(
            lambda a: len(a.kernel) > 512, lambda a: layer(a, kernel=with_bits(a.kernel, 15))
        ),
        "over 512 outputs: input gradient times 1.0001": _gradient(
            "x", lambda a, g: g * (1.0001 if len(a.bias) > 512 else 1)
        ),
        "over 256 lags: lag held in a byte": lambda a: layer(a, rounding=lambda d: d.round() % 256),
        "over 32,768 synapses: TF32": _when(lambda a: a.kernel.numel() > 2**15, _narrow_taps),
    },
    "only at some magnitudes": {
        "inputs under 1e-12 flushed": lambda a: layer(a, x=seen_as(a.x, a.x * (a.x.abs() > 1e-12))),
        "output clamped to float16's range": lambda a: layer(a).clamp(-65504, 65504),
        "counts held in a byte": _when(
            lambda a: (a.x == a.x.round()).all() and 0 <= a.x.min() <= a.x.max() < 1e4,
            lambda a: layer(a, x=seen_as(a.x, a.x % 256)),
        ),
        "weights under 1e-8 pruned": lambda a: layer(
            a, kernel=seen_as(a.kernel, a.kernel * (a.kernel.abs() > 1e-8))
        ),
    },
    "only at some sparsity": {
        "under 2% spikes: TF32": _when(lambda a: 0 < _density(a.x) < 0.02, _narrow_taps),
        "silent channels get no gradient": _gradient("x", lambda a, g: g * a.x.any(0).any(0)),
        "zero weights get no gradient": _gradient("kernel", lambda a, g: g * (a.kernel != 0)),
        "silent input gives no bias": _when(
            lambda a: not a.x.any(), lambda a: layer(a, bias=seen_as(a.bias, 0 * a.bias))
        ),
    },
}


def _one_weight(size: float) -> Layer:
    def defect(a: Inputs) -> Tensor:
        kernel = a.kernel.detach().clone()
        kernel[0, 0] *= 1 + size
        return layer(a, kernel=seen_as(a.kernel, kernel))

    return defect


def _scaled_gradient(name: str) -> Callable[[float], Layer]:
    return lambda size: _gradient(name, lambda a, g: g * (1 + size))


SIZED: dict[str, Callable[[float], Layer]] = {
    "relative error in sigma": lambda size: _gaussian(
        lambda a: layer(a, sigma=a.sigma * (1 + size))
    ),
    "relative error in one weight": _one_weight,
    "relative error in the input gradient": _scaled_gradient("x"),
    "relative error in the weight gradient": _scaled_gradient("kernel"),
    "relative error in the delay gradient": _scaled_gradient("delay"),
    "relative error in the bias gradient": _scaled_gradient("bias"),
    # Not when deployed, where any shift at all would flip a tie.
    "shift of the delays, in steps": lambda size: _gaussian(
        lambda a: layer(a, delay=a.delay + size)
    ),
}


def defective(*arguments: Any, kind: str, name: str) -> Tensor:
    return DEFECTS[kind][name](Inputs(*arguments))


def sized(*arguments: Any, name: str, size: float) -> Tensor:
    return SIZED[name](size)(Inputs(*arguments))
