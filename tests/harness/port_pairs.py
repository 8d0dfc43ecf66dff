"""Torch functions, each with a right and a wrong port in JAX."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import torch
import torch.nn.functional as F

frozen = jax.lax.stop_gradient
LOWER, LEAST = np.tri(8, dtype=bool), float(np.finfo("f4").min)
ORDER = np.array([2, 0, 1, 1])


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("f4")


def capped(x):
    return jnp.where(x < 1, x, 1)


def rms_norm(x, epsilon=1e-6):
    wide = x.astype(jnp.float32)
    return (wide * jax.lax.rsqrt((wide**2).mean(-1, keepdims=True) + epsilon)).astype(x.dtype)


def torch_rms_norm(x):
    return (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, True) + 1e-6)).to(x.dtype)


def leaky(x, keep=0.1):
    return jax.lax.scan(lambda v, now: (keep * v + now,) * 2, jnp.zeros(3, jnp.float32), x)[1]


def torch_leaky(x):
    v, steps = torch.zeros_like(x[0]), []
    for now in x:
        steps.append(v := v - 0.9 * v + now)
    return torch.stack(steps)


def blocked_attention(q, k, v, rescale=1):
    top, mass, total = jnp.full((len(q), 1), -1e30, q.dtype), 0, 0
    for start in range(0, len(k), 4):
        visible = jnp.tri(len(q), dtype=bool)[:, start : start + 4]
        scores = jnp.where(visible, q @ k[start : start + 4].T / q.shape[1] ** 0.5, -1e30)
        higher = jnp.maximum(top, scores.max(-1, keepdims=True))
        weights, shrink = jnp.exp(scores - higher), jnp.exp(rescale * (top - higher))
        mass, top = mass * shrink + weights.sum(-1, keepdims=True), higher
        total = total * shrink + weights @ v[start : start + 4]
    return total / mass


def stock_attention(*operands, **options):
    heads_last = (each.swapaxes(1, 2) for each in operands)
    return jax.nn.dot_product_attention(*heads_last, **options).swapaxes(1, 2)


def convolve(x, w, padding="SAME"):
    return jax.lax.conv(x, w, (1, 1), padding)


# name: reference, right, wrong, inputs
PORTS = {
    "a small gain": (lambda x: 1e-6 * x, lambda x: x * 1e-6, lambda x: -1e-6 * x, [normal(8, 9)]),
    "a loss": (
        F.mse_loss,
        lambda p, q: ((p - q) ** 2).mean(),
        lambda p, q: frozen(((p - q) ** 2).mean()),
        [normal(64, 784), normal(64, 784, seed=1)],
    ),
    "gelu": (F.gelu, lambda x: jax.nn.gelu(x, False), jax.nn.gelu, [normal(64, 512)]),
    "a long softmax": (lambda x: x.softmax(-1), jax.nn.softmax, lambda x: 0 * x, [normal(50_000)]),
    "a fill value": (
        lambda s: s.masked_fill(~torch.tensor(LOWER), torch.finfo(s.dtype).min),
        lambda s: jnp.where(LOWER, s, LEAST),
        lambda s: jnp.where(LOWER, -s, LEAST),
        [normal(8, 8)],
    ),
    "a row that is all fill": (
        lambda s: s.masked_fill(torch.tensor(LOWER), LEAST).softmax(-1),
        lambda s: jax.nn.softmax(jnp.where(LOWER, LEAST, s)),
        lambda s: jax.nn.softmax(jnp.where(LOWER, LEAST, s)).at[7].set(0),
        [normal(8, 8)],
    ),
    "an infinite result": (
        lambda s: s.masked_fill(torch.tensor(LOWER), -torch.inf),
        lambda s: jnp.where(LOWER, -jnp.inf, s),
        lambda s: jnp.where(LOWER, LEAST, s),
        [normal(8, 8)],
    ),
    "a tail": (
        torch.sigmoid,
        jax.nn.sigmoid,
        lambda x: jnp.maximum(jax.nn.sigmoid(x), 1e-6),
        [np.linspace(-30, 0, 100, dtype="f4")],
    ),
    "one element on a kink": (
        lambda x: torch.where(x < 1, x, 1),
        capped,
        lambda x: 2 * frozen(capped(x)) - capped(x),
        [np.float32([0.25, 0.5, 1])],
    ),
    "float16": (
        lambda x: x.float().square().mean().sqrt().to(x.dtype),
        lambda x: jnp.sqrt(jnp.mean(x.astype("f4") ** 2)).astype(x.dtype),
        lambda x: jnp.sqrt(jnp.mean(x * x)),
        [np.float16([300, -200, 400, 100])],
    ),
    "bfloat16": (
        torch_rms_norm,
        rms_norm,
        lambda x: rms_norm(x, 0.1),
        [normal(4, 64).astype(ml_dtypes.bfloat16)],
    ),
    "float64": (torch.exp, jnp.exp, lambda x: jnp.exp(x) * (1 + 1e-13), [np.linspace(-1, 1)]),
    "casts inside": (torch_rms_norm, rms_norm, lambda x: rms_norm(x, 2e-6), [normal(4, 64)]),
    "a flat image": (
        lambda x, w: F.conv2d(x, w, padding=1),
        convolve,
        lambda x, w: convolve(x, w[:, :, ::-1]),
        [np.full((1, 3, 224, 224), 0.3, "f4"), normal(2, 3, 3, 3)],
    ),
    "normalising one number": (
        F.normalize,
        lambda x: x * jax.lax.rsqrt((x * x).sum(1, keepdims=True)),
        lambda x: x / (abs(x) + 1e-6),
        [normal(9, 1)],
    ),
    "stock attention": (
        lambda *a: F.scaled_dot_product_attention(*a, is_causal=True),
        lambda *a: stock_attention(*a, is_causal=True),
        lambda *a: stock_attention(*a, is_causal=True, scale=0.3535),
        [normal(2, 3, 9, 8, seed=n) for n in range(3)],
    ),
    "blocked attention": (
        lambda *a: F.scaled_dot_product_attention(*a, is_causal=True),
        blocked_attention,
        lambda *a: blocked_attention(*a, rescale=1.0001),
        [2 * normal(16, 32, seed=n) for n in range(3)],
    ),
    "a constant in ten digits, or in four": (
        lambda x: F.gelu(x, approximate="tanh"),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7978845608 * (x + np.float32(0.044715) * x**3))),
        lambda x: 0.5 * x * (1 + jnp.tanh(0.7979 * (x + 0.044715 * x**3))),
        [2 * normal(999)],
    ),
    "softplus's switch": (
        lambda x: F.softplus(x) - x,
        lambda x: jax.nn.softplus(x) - x,
        lambda x: jnp.where(x > 10, x, jax.nn.softplus(x)) - x,
        [np.linspace(-30, 30, 121, dtype="f4")],
    ),
    "an epsilon from finfo": (
        lambda x: F.rms_norm(x, (64,)),
        lambda x: rms_norm(x, 2.0**-23),
        rms_norm,
        [1e-3 * normal(4, 64)],
    ),
    "a long recurrence": (torch_leaky, leaky, lambda x: leaky(x, 0.10001), [normal(300, 3)]),
    "a gradient that is exactly 0": (
        lambda x, shift: (x + shift.detach()).softmax(-1),
        lambda x, shift: jax.nn.softmax(x + shift),
        lambda x, shift: jax.nn.softmax(x + shift) + 1e-7 * (shift - frozen(shift)),
        [normal(5, 7), normal(5, 1)],
    ),
    "terms that cancel in a gradient": (
        lambda x, y: F.binary_cross_entropy_with_logits(x, y, reduction="none"),
        optax.sigmoid_binary_cross_entropy,
        lambda x, y: optax.sigmoid_binary_cross_entropy(x, frozen(y)),
        [1e-6 * normal(9), np.linspace(0, 1, 9, dtype="f4")],
    ),
    "paths that cancel in a gradient": (
        lambda x: F.huber_loss(x, 0 * x, "none"),
        optax.huber_loss,
        lambda x: optax.huber_loss(x) + 1e-8 * (x - frozen(x)),
        [1e-6 * normal(9)],
    ),
    "a quotient whose gradient cancels": (
        lambda x: 1 - x**2 / 6 + x**4 / 120,
        lambda x: 1 + x * x * (x * x / 120 - 1 / 6),
        lambda x: jnp.sin(x) / x,
        [1e-3 * normal(9)],
    ),
    "many values that rounding ties": (
        lambda x: (x.log() * 4.3).amax(-1),
        lambda x: (jnp.log2(x) * (4.3 * np.log(2).item())).max(-1),
        lambda x: (jnp.log(x) * 4.3).min(-1),
        [9 + 2e-6 * normal(9, 64)],
    ),
    "a gradient that loses its tail": (
        F.softplus,
        jax.nn.softplus,
        lambda x: frozen(y := jax.nn.softplus(x)) + frozen(1 - jnp.exp(-y)) * (x - frozen(x)),
        [np.linspace(-15, 0, 16, dtype="f4")],
    ),
    "a square that cancels": (
        lambda x, y: (gap := (x - y).abs()) - (near := gap.clamp(max=1)) + near * near,
        lambda x, y: (x - y) ** 2,
        lambda x, y: x * x + y * y - 2 * x * y,
        [normal(9), normal(9) + np.float32(1e-4)],
    ),
    "an index array": (
        lambda x: x[:, ORDER],
        jax.jit(lambda x: x[:, ORDER] + 0 * jnp.take(x, ORDER, 1)),
        lambda x: x[:, ORDER[::-1]],
        [normal(5, 3)],
    ),
    "a branch on a value": (
        lambda x: x * x,
        lambda x: x * x if x.sum() < 99 else x,
        lambda x: x * x * 1.0001 if x.sum() < 99 else x,
        [normal(5)],
    ),
    "trees and integers": (
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmax()}),
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmax()}),
        lambda p, at: (p["w"][at] + p["b"], {"best": p["b"].argmin()}),
        [{"w": normal(3, 4), "b": normal(4)}, ORDER],
    ),
}
