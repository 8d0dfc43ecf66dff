"""Convolution, pooling and signal processing: model-labelled right and wrong ports."""

import math

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def conv(x, w, padding=(1, 1), dilation=1):
    return lax.conv_general_dilated(x, w, (1,), [padding], rhs_dilation=(dilation,))


def conv_taps(x, w, mode="constant"):
    p, n = jnp.pad(x, ((0, 0), (0, 0), (2, 2)), mode), x.shape[-1]
    return sum(jnp.einsum("bit,oi->bot", p[..., 2 * i : 2 * i + n], w[..., i]) for i in range(3))


def depthwise_reference(x, w):
    return F.conv1d(x[None], w[:, None], padding=w.shape[1] - 1, groups=len(w))[0, :, : x.shape[1]]


def depthwise(x, w, late=0):
    pad = [(w.shape[1] - 1 - late, late)]
    return lax.conv_general_dilated(x[None], w[:, None], (1,), pad, feature_group_count=len(w))[0]


def depthwise_rows(x, w):
    return jax.vmap(lambda a, b: jnp.convolve(a, b[::-1])[: len(a)])(x, w)


def box(x):
    return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3), (1, 1, 1), "SAME")


def separable_mean(x):
    def band(n):
        m = (jnp.abs(jnp.arange(n)[:, None] - jnp.arange(n)) <= 1).astype(x.dtype)
        return m / m.sum(1, keepdims=True)

    return band(x.shape[1]) @ x @ band(x.shape[2]).T


def shifts(x, fill=-jnp.inf):
    p = jnp.pad(x, ((0, 0), (1, 1)), constant_values=fill)
    return jnp.stack([p[:, :-2], p[:, 1:-1], p[:, 2:]], -1)


def first_max(w):
    return jnp.take_along_axis(w, w.argmax(-1)[..., None], -1)[..., 0]


def stretch(x, positions):
    return jax.vmap(lambda row: jnp.interp(positions, jnp.arange(len(row), dtype=x.dtype), row))(x)


def stretch_matrix(x):
    n = x.shape[1]
    at = jnp.clip((jnp.arange(16, dtype=x.dtype) + 0.5) * n / 16 - 0.5, 0, n - 1)
    return x @ jnp.maximum(1 - jnp.abs(jnp.arange(n, dtype=x.dtype)[:, None] - at), 0)


def power_reference(x):
    z = torch.fft.rfft(x * torch.hann_window(32, dtype=x.dtype))
    return z.real**2 + z.imag**2


def hann(x):
    return jnp.sin(jnp.pi * jnp.arange(32, dtype=x.dtype) / 32) ** 2


def power(x):
    z = jnp.fft.rfft(x)
    return (z * z.conj()).real


def power_dft(x):
    angle = (jnp.outer(jnp.arange(32), jnp.arange(17)) % 32).astype(x.dtype) * (jnp.pi / 16)
    y = x * hann(x)
    return (y @ jnp.cos(angle)) ** 2 + (y @ jnp.sin(angle)) ** 2


OPERATIONS = [
    {
        "name": "dilated-conv",
        "reference": ("torch", lambda x, w: F.conv1d(x, w, padding=2, dilation=2)),
        "inputs": {"x": ("B I T", -2, 2), "w": ("O I 3", -1, 1)},
        "output": "B O T",
        "sizes": {"B": (1, 3), "T": (1, 40)},
        "right": {
            "lax conv": ("jax", lambda x, w: conv(x, w, (2, 2), 2)),
            "sum of taps": ("jax", lambda x, w: conv_taps(x, w)),
        },
        "wrong": {
            "kernel flipped": ("jax", lambda x, w: conv(x, w[..., ::-1], (2, 2), 2)),
            "edge padding": ("jax", lambda x, w: conv_taps(x, w, "edge")),
            "weights in bfloat16": (
                "jax",
                lambda x, w: conv(x, w.astype(jnp.bfloat16).astype(x.dtype), (2, 2), 2),
            ),
        },
    },
    {
        "name": "causal-depthwise-conv",
        "reference": ("torch", depthwise_reference),
        "inputs": {"x": ("C T", -2, 2), "w": ("C K", -1, 1)},
        "output": "C T",
        "sizes": {"T": (1, 64), "K": (1, 7)},
        "right": {
            "grouped conv": ("jax", lambda x, w: depthwise(x, w)),
            "convolve each row": ("jax", depthwise_rows),
        },
        "wrong": {
            "centred padding": ("jax", lambda x, w: depthwise(x, w, w.shape[1] // 2)),
            "wraps around": (
                "jax",
                lambda x, w: sum(jnp.roll(x, i, 1) * w[:, -1 - i, None] for i in range(w.shape[1])),
            ),
        },
    },
    {
        "name": "avg-pool",
        "reference": ("torch", lambda x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)),
        "inputs": {"x": ("C H W", -3, 3)},
        "output": "C H W",
        "sizes": {"C": (1, 4)},
        "right": {
            "window sum over count": ("jax", lambda x: box(x) / box(jnp.ones_like(x))),
            "separable matrices": ("jax", separable_mean),
        },
        "wrong": {
            "padding counted": ("jax", lambda x: box(x) / 9),
            "epsilon on the count": ("jax", lambda x: box(x) / (box(jnp.ones_like(x)) + 1e-3)),
        },
    },
    {
        "name": "max-pool",
        "reference": ("torch", lambda x: F.max_pool1d(x, 3, 1, 1)),
        "inputs": {"x": ("C T", -3, 3)},
        "output": "C T",
        "sizes": {"T": (1, 50)},
        "right": {
            "argmax and gather": ("jax", lambda x: first_max(shifts(x))),
            "reduce window": (
                "jax",
                lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3), (1, 1), "SAME"),
            ),
        },
        "wrong": {
            "gradient shared among ties": ("jax", lambda x: shifts(x).max(-1)),
            "zero padding": ("jax", lambda x: first_max(shifts(x, 0))),
        },
    },
    {
        "name": "linear-resize",
        "reference": ("torch", lambda x: F.interpolate(x[None], size=16, mode="linear")[0]),
        "inputs": {"x": ("C T", -2, 2)},
        "output": "C 16",
        "sizes": {"T": (2, 20)},
        "right": {
            "interp at half pixel centres": (
                "jax",
                lambda x: stretch(x, (jnp.arange(16, dtype=x.dtype) + 0.5) * x.shape[1] / 16 - 0.5),
            ),
            "hat matrix": ("jax", stretch_matrix),
        },
        "wrong": {
            "library antialiases when shrinking": (
                "jax",
                lambda x: jax.image.resize(x, (len(x), 16), "linear"),
            ),
            "corners aligned": (
                "jax",
                lambda x: stretch(x, jnp.linspace(0, x.shape[1] - 1, 16, dtype=x.dtype)),
            ),
        },
    },
    {
        "name": "power-spectrum",
        "reference": ("torch", power_reference),
        "inputs": {"frames": ("B 32", -1, 1)},
        "output": "B 17",
        "sizes": {},
        "right": {
            "times the conjugate": ("jax", lambda x: power(x * hann(x))),
            "dft matrices": ("jax", power_dft),
        },
        "wrong": {
            "symmetric window": ("jax", lambda x: power(x * jnp.hanning(32).astype(x.dtype))),
            "magnitude, not power": ("jax", lambda x: jnp.abs(jnp.fft.rfft(x * hann(x)))),
        },
    },
    {
        "name": "power-to-db",
        "reference": ("torch", lambda p: 10 * torch.log10(p + 1e-6)),
        "inputs": {"power": ("B F", 0, 10)},
        "output": "B F",
        "sizes": {"F": (1, 80)},
        "right": {
            "natural log": ("jax", lambda p: 10 / math.log(10) * jnp.log(p + 1e-6)),
            "base two": ("jax", lambda p: 10 * math.log10(2) * jnp.log2(1e-6 + p)),
        },
        "wrong": {
            "factor 4.34": ("jax", lambda p: 4.34 * jnp.log(p + 1e-6)),
            "floor in place of offset": ("jax", lambda p: 10 * jnp.log10(jnp.maximum(p, 1e-6))),
        },
    },
]
