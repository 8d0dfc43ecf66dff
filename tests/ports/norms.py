"""Normalisation layers: model-labelled right and wrong ports."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def standard(x, axes=-1, eps=1e-5, ddof=0):
    var = x.var(axes, keepdims=True, ddof=ddof)
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(var + eps)


def flax_layer_norm(x, g, b, **options):
    return nn.LayerNorm(**options).apply({"params": {"scale": g, "bias": b}}, x)


def fused_rms(extra=0):
    def inverse(x):
        return lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6)

    @jax.custom_vjp
    def f(x, g):
        return x * inverse(x) * g

    def back(saved, dy):
        x, g = saved
        r = inverse(x)
        unit = x * r
        along = (dy * g * unit).sum(-1, keepdims=True) / (x.shape[-1] + extra)
        return r * (dy * g - unit * along), (dy * unit).sum(0)

    f.defvjp(lambda x, g: (f(x, g), (x, g)), back)
    return f


def group_norm(x, g, groups=2, eps=1e-5):
    return standard(x.reshape(len(x), groups, -1), eps=eps).reshape(x.shape) * g[:, None]


def flax_group_norm(x, g):
    layer = nn.GroupNorm(2, epsilon=1e-5, use_bias=False, use_fast_variance=False)
    return layer.apply({"params": {"scale": g}}, x.mT).mT


def strided_group_norm(x, g):
    return standard(x.reshape(len(x), 4, 2, -1), (1, 3)).reshape(x.shape) * g[:, None]


def squares(x):
    return (x * x).sum(-1, keepdims=True)


OPERATIONS = [
    {
        "name": "layer-norm",
        "reference": ("torch", lambda x, g, b: F.layer_norm(x, x.shape[-1:], g, b)),
        "inputs": {"x": ("B D", -4, 4), "gain": ("D", -2, 2), "bias": ("D", -1, 1)},
        "output": "B D",
        "sizes": {"D": (4, 256)},
        "right": {
            "flax, two passes on shifted data": (
                "jax",
                lambda x, g, b: flax_layer_norm(
                    x - sg(x[:, :1]), g, b, epsilon=1e-5, use_fast_variance=False
                ),
            ),
            "by hand, centred twice": (
                "jax",
                lambda x, g, b: standard(x - x.mean(-1, keepdims=True)) * g + b,
            ),
        },
        "wrong": {
            "flax default epsilon": (
                "jax",
                lambda x, g, b: flax_layer_norm(x, g, b, use_fast_variance=False),
            ),
            "unbiased variance": ("jax", lambda x, g, b: standard(x, ddof=1) * g + b),
            "bias before gain": ("jax", lambda x, g, b: (standard(x) + b) * g),
        },
    },
    {
        "name": "instance-norm-of-offset-signal",
        "reference": ("torch", lambda x: F.layer_norm(x, x.shape[-1:], eps=1e-3)),
        "inputs": {"x": ("B C T", 95, 105)},
        "output": "B C T",
        "sizes": {"B": (1, 4), "C": (1, 6), "T": (16, 200)},
        "right": {
            "two passes": ("jax", lambda x: standard(x, eps=1e-3)),
            "shifted by the first sample": (
                "jax",
                lambda x: standard(x - sg(x[..., :1]), eps=1e-3),
            ),
        },
        "wrong": {
            "mean of squares minus squared mean": (
                "jax",
                lambda x: (
                    (x - x.mean(-1, keepdims=True))
                    * lax.rsqrt(
                        jnp.maximum(
                            (x * x).mean(-1, keepdims=True) - x.mean(-1, keepdims=True) ** 2, 0
                        )
                        + 1e-3
                    )
                ),
            ),
            "statistics over channels too": ("jax", lambda x: standard(x, (1, 2), 1e-3)),
        },
    },
    {
        "name": "rms-norm",
        "reference": ("torch", lambda x, g: F.rms_norm(x, x.shape[-1:], g, 1e-6)),
        "inputs": {"x": ("B D", -4, 4), "gain": ("D", -2, 2)},
        "output": "B D",
        "sizes": {"D": (2, 256)},
        "right": {
            "flax": ("jax", lambda x, g: nn.RMSNorm().apply({"params": {"scale": g}}, x)),
            "fused custom vjp": ("jax", fused_rms()),
        },
        "wrong": {
            "backward divides by D plus one": ("jax", fused_rms(1)),
            "epsilon 1e-5": (
                "jax",
                lambda x, g: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * g,
            ),
            "squares in bfloat16": (
                "jax",
                lambda x, g: (
                    x
                    * lax.rsqrt(
                        (x * x).astype(jnp.bfloat16).astype(x.dtype).mean(-1, keepdims=True) + 1e-6
                    )
                    * g
                ),
            ),
            "one plus gain": (
                "jax",
                lambda x, g: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * (1 + g),
            ),
        },
    },
    {
        "name": "group-norm",
        "reference": ("torch", lambda x, g: F.group_norm(x, 2, g)),
        "inputs": {"x": ("B 8 T", -3, 3), "gain": ("8", -2, 2)},
        "output": "B 8 T",
        "sizes": {"B": (1, 4), "T": (1, 40)},
        "right": {
            "flax": ("jax", flax_group_norm),
            "reshape": ("jax", lambda x, g: group_norm(x, g)),
        },
        "wrong": {
            "groups interleaved": ("jax", strided_group_norm),
            "group size taken for group count": ("jax", lambda x, g: group_norm(x, g, 4)),
        },
    },
    {
        "name": "batch-norm-inference",
        "reference": ("torch", lambda x, m, v: (x - m) / torch.sqrt(v + 1e-5)),
        "inputs": {"x": ("B C", -4, 4), "mean": ("C", -1, 1), "var": ("C", 0, 4)},
        "output": "B C",
        "sizes": {"C": (1, 64)},
        "right": {
            "library standardize": ("jax", lambda x, m, v: jax.nn.standardize(x, 0, m, v, 1e-5)),
            "power": ("jax", lambda x, m, v: (v + 1e-5) ** -0.5 * (x - m)),
        },
        "wrong": {
            "keras epsilon": ("jax", lambda x, m, v: (x - m) * lax.rsqrt(v + 1e-3)),
            "epsilon as a floor": (
                "jax",
                lambda x, m, v: (x - m) * lax.rsqrt(jnp.maximum(v, 1e-5)),
            ),
        },
    },
    {
        "name": "l2-normalize",
        "reference": ("torch", lambda x: F.normalize(x, dim=-1, eps=1e-6)),
        "inputs": {"x": ("B D", -2, 2)},
        "output": "B D",
        "sizes": {"D": (2, 128)},
        "right": {
            "floor on the squares": (
                "jax",
                lambda x: x * lax.rsqrt(jnp.maximum(squares(x), 1e-12)),
            ),
            "where": (
                "jax",
                lambda x: x / jnp.sqrt(jnp.where(squares(x) > 1e-12, squares(x), 1e-12)),
            ),
        },
        "wrong": {
            "library norm has a nan gradient at zero": (
                "jax",
                lambda x: x / jnp.maximum(jnp.linalg.norm(x, axis=-1, keepdims=True), 1e-6),
            ),
            "floor not squared": ("jax", lambda x: x * lax.rsqrt(jnp.maximum(squares(x), 1e-6))),
            "norm detached": ("jax", lambda x: x * sg(lax.rsqrt(jnp.maximum(squares(x), 1e-12)))),
        },
    },
    {
        "name": "weight-standardization",
        "reference": ("jax", lambda w: standard(w, (1, 2), 1e-4)),
        "inputs": {"w": ("O I 3", -1, 1)},
        "output": "O I 3",
        "sizes": {"I": (2, 64)},
        "right": {
            "layer norm": ("torch", lambda w: F.layer_norm(w, w.shape[1:], eps=1e-4)),
            "biased var": (
                "torch",
                lambda w: (
                    (w - w.mean((1, 2), True))
                    / (w.var((1, 2), correction=0, keepdim=True) + 1e-4).sqrt()
                ),
            ),
        },
        "wrong": {
            "torch var is unbiased by default": (
                "torch",
                lambda w: (w - w.mean((1, 2), True)) / (w.var((1, 2), keepdim=True) + 1e-4).sqrt(),
            ),
            "epsilon outside the root": (
                "torch",
                lambda w: (
                    (w - w.mean((1, 2), True)) / (w.std((1, 2), correction=0, keepdim=True) + 1e-4)
                ),
            ),
        },
    },
]
