"""Linear algebra, reductions and indexing: model-labelled right and wrong ports."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def gram(a, ridge=1.0):
    return a @ a.T + ridge * jnp.eye(len(a), dtype=a.dtype)


def torch_gram(a):
    return a @ a.T + torch.eye(len(a), dtype=a.dtype)


def half_logdet(m):
    return jnp.log(jnp.diag(jnp.linalg.cholesky(m))).sum()


def centred(x):
    return x - x.mean(0)


def split_k(x, w, a, b, remainder=True):
    n = x.shape[1]
    stop = n if remainder or n < 64 else n // 64 * 64
    y = sum(x[:, i : i + 64] @ w[:, i : i + 64].T for i in range(0, stop, 64))
    return y + 8 / len(a) * (x @ a.T) @ b.T


def pairwise(a, b):
    return ((a[:, None] - b[None]) ** 2).sum(-1)


def exclusive_product_reference(x):
    return torch.cumprod(torch.cat([torch.ones_like(x[:, :1]), 1 - x[:, :-1]], 1), 1) * x


def transmittance(x, eps=0.0):
    return jnp.pad(jnp.cumprod(1 - x + eps, 1)[:, :-1], ((0, 0), (1, 0)), constant_values=1) * x


def transmittance_scan(x):
    return lax.scan(lambda t, a: (t * (1 - a), t * a), jnp.ones_like(x[:, 0]), x.T)[1].T


def tied_max(x):
    hit = (x == x.max(-1, keepdims=True)).astype(x.dtype)
    return sg(x.max(-1)) + (hit * (x - sg(x))).sum(-1) / hit.sum(-1)


OPERATIONS = [
    {
        "name": "logdet",
        "reference": ("torch", lambda a: torch.logdet(torch_gram(a))),
        "inputs": {"a": ("N M", -1, 1)},
        "output": "",
        "sizes": {"N": (1, 12), "M": (1, 12)},
        "right": {
            "cholesky": ("jax", lambda a: 2 * half_logdet(gram(a))),
            "slogdet of the other gram matrix": ("jax", lambda a: jnp.linalg.slogdet(gram(a.T))[1]),
        },
        "wrong": {
            "factor two lost": ("jax", lambda a: half_logdet(gram(a))),
            "extra jitter": ("jax", lambda a: 2 * half_logdet(gram(a, 1.0001))),
        },
    },
    {
        "name": "ridge-solve",
        "reference": ("torch", lambda a, b: torch.linalg.solve(torch_gram(a), b)),
        "inputs": {"a": ("N M", -1, 1), "b": ("N K", -2, 2)},
        "output": "N K",
        "sizes": {"N": (1, 12), "M": (1, 8), "K": (1, 4)},
        "right": {
            "cholesky solve": (
                "jax",
                lambda a, b: jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram(a)), b),
            ),
            "lu solve": ("jax", lambda a, b: jnp.linalg.solve(gram(a), b)),
        },
        "wrong": {
            "only one triangular solve": (
                "jax",
                lambda a, b: jax.scipy.linalg.solve_triangular(
                    jnp.linalg.cholesky(gram(a)), b, lower=True
                ),
            ),
            "one factor of the gram matrix detached": (
                "jax",
                lambda a, b: jnp.linalg.solve(a @ sg(a).T + jnp.eye(len(a), dtype=a.dtype), b),
            ),
        },
    },
    {
        "name": "covariance",
        "reference": ("jax", lambda x: jnp.cov(x, rowvar=False)),
        "inputs": {"x": ("N D", -3, 3)},
        "output": "D D",
        "sizes": {"N": (2, 300), "D": (2, 8)},
        "right": {
            "library": ("torch", lambda x: torch.cov(x.T)),
            "einsum": (
                "torch",
                lambda x: torch.einsum("ni,nj->ij", centred(x), centred(x)) / (len(x) - 1),
            ),
        },
        "wrong": {
            "biased": ("torch", lambda x: torch.cov(x.T, correction=0)),
            "not centred": ("torch", lambda x: x.T @ x / (len(x) - 1)),
        },
    },
    {
        "name": "lora-linear",
        "reference": (
            "torch",
            lambda x, w, a, b: F.linear(x, w) + F.linear(F.linear(x, a), b) * (8 / len(a)),
        ),
        "inputs": {
            "x": ("B I", -2, 2),
            "w": ("O I", -1, 1),
            "a": ("R I", -1, 1),
            "b": ("O R", -1, 1),
        },
        "output": "B O",
        "sizes": {"I": (1, 160), "R": (1, 8)},
        "right": {
            "merged weights": ("jax", lambda x, w, a, b: x @ (w + 8 / len(a) * b @ a).T),
            "split along the inner axis": ("jax", lambda *a: split_k(*a)),
        },
        "wrong": {
            "last partial block dropped": ("jax", lambda *a: split_k(*a, remainder=False)),
            "base weight frozen": ("jax", lambda x, w, a, b: x @ (sg(w) + 8 / len(a) * b @ a).T),
            "scaled by the root of the rank": (
                "jax",
                lambda x, w, a, b: x @ (w + 8 / len(a) ** 0.5 * b @ a).T,
            ),
        },
    },
    {
        "name": "rbf-kernel",
        "reference": ("torch", lambda a, b: torch.exp(-0.5 * pairwise(a, b))),
        "inputs": {"a": ("N 3", 48, 52), "b": ("M 3", 48, 52)},
        "output": "N M",
        "sizes": {},
        "right": {
            "product over coordinates": (
                "jax",
                lambda a, b: jnp.exp(-0.5 * (a[:, None] - b[None]) ** 2).prod(-1),
            ),
            "vmap": (
                "jax",
                lambda a, b: jax.vmap(lambda u: jnp.exp(-jnp.einsum("md,md->m", b - u, b - u) / 2))(
                    a
                ),
            ),
        },
        "wrong": {
            "expanded square cancels": (
                "jax",
                lambda a, b: jnp.exp(
                    a @ b.T - 0.5 * (a * a).sum(1)[:, None] - 0.5 * (b * b).sum(1)
                ),
            ),
            "through the norm, nan gradient at equal points": (
                "jax",
                lambda a, b: jnp.exp(-0.5 * jnp.linalg.norm(a[:, None] - b[None], axis=-1) ** 2),
            ),
        },
    },
    {
        "name": "row-amax",
        "reference": ("torch", lambda x: x.amax(-1)),
        "inputs": {"x": ("B D", -5, 5)},
        "output": "B",
        "sizes": {"D": (1, 100)},
        "right": {
            "library": ("jax", lambda x: x.max(-1)),
            "mask of ties": ("jax", tied_max),
        },
        "wrong": {
            "first of the ties takes all the gradient": ("jax", lambda x: lax.top_k(x, 1)[0][:, 0]),
            "starts from zero": ("jax", lambda x: x.max(-1, initial=0)),
        },
    },
    {
        "name": "sorted-lower-median",
        "reference": (
            "torch",
            lambda x: x.sort(dim=-1, stable=True).values[:, (x.shape[1] - 1) // 2],
        ),
        "inputs": {"x": ("B N", -5, 5)},
        "output": "B",
        "sizes": {"N": (1, 32)},
        "right": {
            "sort": ("jax", lambda x: jnp.sort(x, -1)[:, (x.shape[1] - 1) // 2]),
            "argsort and one hot": (
                "jax",
                lambda x: (
                    x
                    * jax.nn.one_hot(
                        jnp.argsort(x, -1)[:, (x.shape[1] - 1) // 2], x.shape[1], dtype=x.dtype
                    )
                ).sum(-1),
            ),
        },
        "wrong": {
            "library averages the middle two": ("jax", lambda x: jnp.median(x, -1)),
            "upper median": ("jax", lambda x: jnp.sort(x, -1)[:, x.shape[1] // 2]),
        },
    },
    {
        "name": "alpha-compositing",
        "reference": ("torch", exclusive_product_reference),
        "inputs": {"alpha": ("R S", 0, 1)},
        "output": "R S",
        "sizes": {"S": (1, 32)},
        "right": {
            "shifted cumprod": ("jax", lambda x: transmittance(x)),
            "scan": ("jax", transmittance_scan),
        },
        "wrong": {
            "divides out the last factor, nan when opaque": (
                "jax",
                lambda x: jnp.cumprod(1 - x, 1) / (1 - x) * x,
            ),
            "inclusive product": ("jax", lambda x: jnp.cumprod(1 - x, 1) * x),
            "epsilon 1e-4 in each factor": ("jax", lambda x: transmittance(x, 1e-4)),
        },
    },
]
