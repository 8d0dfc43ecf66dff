"""Attention and recurrences: model-labelled right and wrong ports."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def attend(q, k, v, allowed, scale=None, bias=0, cast=None):
    i, j = jnp.arange(len(q))[:, None], jnp.arange(len(k))[None]
    scores = q @ k.T * (scale or q.shape[-1] ** -0.5) + bias
    p = jax.nn.softmax(jnp.where(allowed(i, j), scores, -jnp.inf))
    return (p.astype(cast).astype(v.dtype) if cast else p) @ v


def causal(i, j):
    return j <= i


def sdpa(q, k, v, **options):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], **options)[0]


def flax_causal(q, k, v):
    mask = jnp.tri(len(q), dtype=bool)[None]
    weights = nn.dot_product_attention_weights(q[:, None], k[:, None], mask=mask)
    return weights[0] @ v


def flash(q, k, v, mask_padding=True):
    n, pad = len(k), ((0, -len(k) % 16), (0, 0))
    k, v = jnp.pad(k, pad), jnp.pad(v, pad)
    top, total, out = jnp.full((len(q), 1), -1e30, q.dtype), 0, 0
    for i in range(0, len(k), 16):
        s = q @ k[i : i + 16].T / math.sqrt(q.shape[-1])
        if mask_padding:
            s = jnp.where(i + jnp.arange(16) < n, s, -jnp.inf)
        new = sg(jnp.maximum(top, s.max(-1, keepdims=True)))
        p, keep = jnp.exp(s - new), jnp.exp(top - new)
        total, out = total * keep + p.sum(-1, keepdims=True), out * keep + p @ v[i : i + 16]
        top = new
    return out / total


def window_reference(q, k, v):
    return sdpa(q, k, v, attn_mask=torch.ones(len(q), len(q), dtype=torch.bool).tril().triu(-23))


def window_gather(q, k, v):
    at = jnp.arange(len(q))[:, None] - jnp.arange(24)
    safe = jnp.maximum(at, 0)
    s = jnp.einsum("td,twd->tw", q, k[safe]) / math.sqrt(q.shape[-1])
    return jnp.einsum("tw,twd->td", jax.nn.softmax(jnp.where(at >= 0, s, -jnp.inf)), v[safe])


def rope_reference(x):
    rate = 10000 ** (-torch.arange(0, 16, 2, dtype=x.dtype) / 16)
    angle = torch.outer(torch.arange(x.shape[1], dtype=x.dtype), rate).repeat(1, 2)
    return x * angle.cos() + torch.cat([-x[..., 8:], x[..., :8]], -1) * angle.sin()


def angles(x, start=0, cast=None):
    rate = jnp.asarray([10000 ** (-i / 8) for i in range(8)], cast or x.dtype).astype(x.dtype)
    return (start + jnp.arange(x.shape[1], dtype=x.dtype))[:, None] * rate


def rope(x, angle):
    a, b, c, s = x[..., :8], x[..., 8:], jnp.cos(angle), jnp.sin(angle)
    return jnp.concatenate([a * c - b * s, b * c + a * s], -1)


def rope_complex(x):
    z = lax.complex(x[..., :8], x[..., 8:]) * jnp.exp(1j * angles(x))
    return jnp.concatenate([z.real, z.imag], -1)


def rope_interleaved(x):
    y = rope(jnp.concatenate([x[..., ::2], x[..., 1::2]], -1), angles(x))
    return jnp.stack([y[..., :8], y[..., 8:]], -1).reshape(x.shape)


def decay_reference(a, x):
    h, out = torch.zeros_like(x[0]), []
    for t in range(len(x)):
        h = a[t] * h + x[t]
        out.append(h)
    return torch.stack(out)


def decay_scan(a, x, carry=lambda h, t: h):
    def step(h, item):
        h = item[0] * carry(h, item[2]) + item[1]
        return h, h

    return lax.scan(step, jnp.zeros_like(x[0]), (a, x, jnp.arange(len(x))))[1]


def decay_parallel(a, x):
    return lax.associative_scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (a, x))[1]


def decay_cumprod(a, x):
    p = jnp.cumprod(a, 0)
    return p * jnp.cumsum(x / (p + 1e-12), 0)


def gru_reference(x, h, wi, wh, b):
    d = h.shape[1]
    bias = b.flatten()
    return torch.gru_cell(x, h, wi.reshape(3 * d, -1), wh.reshape(3 * d, d), 0 * bias, bias)


def gru(x, h, wi, wh, b, bias_inside=True, flip=False):
    r = jax.nn.sigmoid(x @ wi[0].T + h @ wh[0].T + b[0])
    z = jax.nn.sigmoid(x @ wi[1].T + h @ wh[1].T + b[1])
    n = jnp.tanh(x @ wi[2].T + r * (h @ wh[2].T) + (r * b[2] if bias_inside else b[2]))
    return z * n + (1 - z) * h if flip else (1 - z) * n + z * h


def gru_fused(x, h, wi, wh, b):
    p, q = jnp.einsum("bi,ghi->gbh", x, wi), jnp.einsum("bi,ghi->gbh", h, wh) + b[:, None]
    r, z = jax.nn.sigmoid(p[:2] + q[:2])
    n = jnp.tanh(p[2] + r * q[2])
    return n + z * (h - n)


def returns_reference(r):
    return lax.scan(lambda g, x: (x + 0.99 * g,) * 2, jnp.zeros_like(r[0]), r, reverse=True)[1]


def returns_matrix(r, horizon=10**6, shift=0):
    t = torch.arange(len(r), dtype=r.dtype)
    lag = t[None] - t[:, None]
    return (0.99 ** (lag + shift) * ((lag >= 0) & (lag < horizon))) @ r


def returns_loop(r):
    out = [r[-1]]
    for x in r.flip(0)[1:]:
        out.append(torch.add(x, out[-1], alpha=0.99))
    return torch.stack(out[::-1])


OPERATIONS = [
    {
        "name": "causal-attention",
        "reference": ("torch", lambda q, k, v: sdpa(q, k, v, is_causal=True)),
        "inputs": {"q": ("T D", -2, 2), "k": ("T D", -2, 2), "v": ("T E", -2, 2)},
        "output": "T E",
        "sizes": {"T": (1, 48), "D": (1, 32)},
        "right": {
            "masked softmax": ("jax", lambda q, k, v: attend(q, k, v, causal)),
            "flax weights": ("jax", flax_causal),
        },
        "wrong": {
            "scale from the value width": (
                "jax",
                lambda q, k, v: attend(q, k, v, causal, v.shape[-1] ** -0.5),
            ),
            "sees one step ahead": (
                "jax",
                lambda q, k, v: attend(q, k, v, lambda i, j: j <= i + 1),
            ),
            "probabilities in float16": (
                "jax",
                lambda q, k, v: attend(q, k, v, causal, cast=jnp.float16),
            ),
        },
    },
    {
        "name": "cross-attention",
        "reference": ("torch", lambda q, k, v: sdpa(q, k, v)),
        "inputs": {"q": ("T D", -2, 2), "k": ("S D", -2, 2), "v": ("S D", -2, 2)},
        "output": "T D",
        "sizes": {"T": (2, 16), "S": (3, 64), "D": (2, 32)},
        "right": {
            "online softmax over blocks": ("jax", lambda q, k, v: flash(q, k, v)),
            "one query at a time": (
                "jax",
                lambda q, k, v: jax.vmap(lambda u: jax.nn.softmax(k @ u / len(u) ** 0.5) @ v)(q),
            ),
        },
        "wrong": {
            "padded keys not masked": ("jax", lambda q, k, v: flash(q, k, v, False)),
            "scores softcapped at 50": (
                "jax",
                lambda q, k, v: jax.nn.softmax(50 * jnp.tanh(q @ k.T / q.shape[1] ** 0.5 / 50)) @ v,
            ),
        },
    },
    {
        "name": "sliding-window-attention",
        "reference": ("torch", window_reference),
        "inputs": {"q": ("T D", -2, 2), "k": ("T D", -2, 2), "v": ("T D", -2, 2)},
        "output": "T D",
        "sizes": {"T": (3, 40), "D": (2, 16)},
        "right": {
            "band mask": (
                "jax",
                lambda q, k, v: attend(q, k, v, lambda i, j: (j <= i) & (i - j < 24)),
            ),
            "gathered windows": ("jax", window_gather),
        },
        "wrong": {
            "window one too long": (
                "jax",
                lambda q, k, v: attend(q, k, v, lambda i, j: (j <= i) & (i - j <= 24)),
            ),
            "window on both sides": (
                "jax",
                lambda q, k, v: attend(q, k, v, lambda i, j: jnp.abs(i - j) < 24),
            ),
        },
    },
    {
        "name": "rotary",
        "reference": ("torch", rope_reference),
        "inputs": {"x": ("H T 16", -3, 3)},
        "output": "H T 16",
        "sizes": {"H": (1, 4), "T": (1, 64)},
        "right": {
            "halves": ("jax", lambda x: rope(x, angles(x))),
            "complex product": ("jax", rope_complex),
        },
        "wrong": {
            "interleaved pairs": ("jax", rope_interleaved),
            "positions from one": ("jax", lambda x: rope(x, angles(x, 1))),
            "frequencies stored in float16": (
                "jax",
                lambda x: rope(x, angles(x, cast=jnp.float16)),
            ),
        },
    },
    {
        "name": "gated-linear-recurrence",
        "reference": ("torch", decay_reference),
        "inputs": {"decay": ("T D", 0, 1), "x": ("T D", -2, 2)},
        "output": "T D",
        "sizes": {"T": (1, 80), "D": (1, 8)},
        "right": {
            "scan": ("jax", lambda a, x: decay_scan(a, x)),
            "associative scan": ("jax", decay_parallel),
        },
        "wrong": {
            "gradient cut every 64 steps": (
                "jax",
                lambda a, x: decay_scan(a, x, lambda h, t: jnp.where(t % 64 == 0, sg(h), h)),
            ),
            "divides by the cumulative product": ("jax", decay_cumprod),
            "decay one step late": ("jax", lambda a, x: decay_scan(jnp.roll(a, 1, 0), x)),
        },
    },
    {
        "name": "gru-cell",
        "reference": ("torch", gru_reference),
        "inputs": {
            "x": ("B I", -2, 2),
            "h": ("B H", -1, 1),
            "wi": ("3 H I", -1, 1),
            "wh": ("3 H H", -1, 1),
            "bias": ("3 H", -1, 1),
        },
        "output": "B H",
        "sizes": {"H": (4, 16)},
        "right": {
            "gate by gate": ("jax", lambda *a: gru(*a)),
            "fused": ("jax", gru_fused),
        },
        "wrong": {
            "hidden bias outside the reset gate": ("jax", lambda *a: gru(*a, bias_inside=False)),
            "update gate flipped": ("jax", lambda *a: gru(*a, flip=True)),
            "hidden weights transposed": ("jax", lambda x, h, wi, wh, b: gru(x, h, wi, wh.mT, b)),
        },
    },
    {
        "name": "discounted-returns",
        "reference": ("jax", returns_reference),
        "inputs": {"reward": ("T B", -1, 1)},
        "output": "T B",
        "sizes": {"T": (1, 150), "B": (1, 4)},
        "right": {
            "toeplitz matrix": ("torch", lambda r: returns_matrix(r)),
            "loop": ("torch", returns_loop),
        },
        "wrong": {
            "horizon cut at 128": ("torch", lambda r: returns_matrix(r, 128)),
            "first reward discounted": ("torch", lambda r: returns_matrix(r, shift=1)),
        },
    },
    {
        "name": "rg-lru-input-scale",
        "reference": ("torch", lambda g, a: torch.sqrt(-torch.expm1(-2 * g * a))),
        "inputs": {"gate": ("T D", 0.001, 0.1), "rate": ("D", 0.0001, 0.02)},
        "output": "T D",
        "sizes": {},
        "right": {
            "library": ("jax", lambda g, a: (-jnp.expm1(-2 * a * g)) ** 0.5),
            "through sinh": (
                "jax",
                lambda g, a: jnp.sqrt(2 * jnp.sinh(g * a)) * jnp.exp(-g * a / 2),
            ),
        },
        "wrong": {
            "one minus the squared decay cancels": (
                "jax",
                lambda g, a: jnp.sqrt(1 - jnp.exp(-g * a) ** 2),
            ),
            "first order expansion": ("jax", lambda g, a: jnp.sqrt(2 * g * a)),
        },
    },
]
