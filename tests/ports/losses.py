"""Losses: model-labelled right and wrong ports."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def smoothed(x, t, others=0):
    t = 0.9 * t + 0.1 / (x.shape[1] - others)
    return -(t * jax.nn.log_softmax(x)).sum(-1)


def huber(d, delta):
    return jnp.where(jnp.abs(d) < delta, 0.5 * d * d, delta * (jnp.abs(d) - 0.5 * delta))


def clipped_huber(a, b):
    d = a - b
    c = sg(jnp.clip(d, -0.5, 0.5))
    return (c * (d - 0.5 * c)).mean() / 0.5


def clipped_bce(x, t):
    p = jnp.clip(jax.nn.sigmoid(x), 1e-7, 1 - 1e-7)
    return -(t * jnp.log(p) + (1 - t) * jnp.log1p(-p))


def distill(s, t):
    p, q = jax.nn.log_softmax(t / 2), jax.nn.log_softmax(s / 2)
    return 4 * jnp.exp(p) * (p - q)


def clip_reference(a, b):
    logits, labels = a @ b.T / 0.7, torch.arange(len(a))
    return (F.cross_entropy(logits, labels) + F.cross_entropy(logits.T, labels)) / 2


def contrast(a, b, scale=1 / 0.7):
    return -jnp.diag(jax.nn.log_softmax(scale * (a @ b.T))).mean()


def clip_both_axes(a, b):
    z = jnp.einsum("id,jd->ij", a / 0.7, b)
    return -jnp.trace(jax.nn.log_softmax(z, 0) + jax.nn.log_softmax(z, 1)) / (2 * len(a))


def dice(p, t, axis=-1):
    return (1 - (2 * (p * t).sum(axis) + 1) / ((p + t).sum(axis) + 1)).mean()


def chunked_mse(a, b, weighted=True):
    parts = [((a - b)[i : i + 32]) ** 2 for i in range(0, len(a), 32)]
    if weighted:
        return sum(p.sum() for p in parts) / a.size
    return sum(p.mean() for p in parts) / len(parts)


OPERATIONS = [
    {
        "name": "smoothed-cross-entropy",
        "reference": ("torch", lambda x, t: F.cross_entropy(x, t, label_smoothing=0.1)),
        "inputs": {"logits": ("B V", -10, 10), "target": ("B V", 0, 1)},
        "output": "",
        "sizes": {"V": (2, 200)},
        "right": {
            "smoothed targets": ("jax", lambda x, t: smoothed(x, t).mean()),
            "two terms": (
                "jax",
                lambda x, t: (
                    -0.9 * jnp.vdot(t, jax.nn.log_softmax(x)) / len(x)
                    - 0.1 * jax.nn.log_softmax(x).mean()
                ),
            ),
        },
        "wrong": {
            "smoothing over V minus one": ("jax", lambda x, t: smoothed(x, t, 1).mean()),
            "targets detached": ("jax", lambda x, t: smoothed(x, sg(t)).mean()),
            "sum over the batch": ("jax", lambda x, t: smoothed(x, t).sum()),
        },
    },
    {
        "name": "bce-with-logits",
        "reference": (
            "torch",
            lambda x, t: F.binary_cross_entropy_with_logits(x, t, reduction="none"),
        ),
        "inputs": {"logits": ("B C", -15, 15), "target": ("B C", 0, 1)},
        "output": "B C",
        "sizes": {},
        "right": {
            "two log sigmoids": (
                "jax",
                lambda x, t: -t * jax.nn.log_sigmoid(x) - (1 - t) * jax.nn.log_sigmoid(-x),
            ),
            "logaddexp": ("jax", lambda x, t: jnp.logaddexp(0, x) - x * t),
        },
        "wrong": {
            "through probabilities, loses digits": ("jax", clipped_bce),
            "relu and abs give a wrong gradient at zero": (
                "jax",
                lambda x, t: jax.nn.relu(x) - x * t + jnp.log1p(jnp.exp(-jnp.abs(x))),
            ),
        },
    },
    {
        "name": "smooth-l1",
        "reference": ("torch", lambda a, b: F.smooth_l1_loss(a, b, beta=0.5)),
        "inputs": {"guess": ("B D", -3, 3), "target": ("B D", -3, 3)},
        "output": "",
        "sizes": {},
        "right": {
            "huber over beta": ("jax", lambda a, b: huber(a - b, 0.5).mean() / 0.5),
            "clipped residual": ("jax", clipped_huber),
        },
        "wrong": {
            "huber without the division": ("jax", lambda a, b: huber(a - b, 0.5).mean()),
            "default beta": ("jax", lambda a, b: huber(a - b, 1.0).mean()),
        },
    },
    {
        "name": "distillation-kl",
        "reference": (
            "torch",
            lambda s, t: (
                4 * F.kl_div(F.log_softmax(s / 2, -1), F.softmax(t / 2, -1), reduction="batchmean")
            ),
        ),
        "inputs": {"student": ("B V", -8, 8), "teacher": ("B V", -8, 8)},
        "output": "",
        "sizes": {"V": (2, 100)},
        "right": {
            "log space": ("jax", lambda s, t: distill(s, t).sum(-1).mean()),
            "classes summed last": ("jax", lambda s, t: distill(s, t).mean(0).sum()),
        },
        "wrong": {
            "mean over all elements": ("jax", lambda s, t: distill(s, t).mean()),
            "reversed": ("jax", lambda s, t: distill(t, s).sum(-1).mean()),
            "epsilon in the student's log": (
                "jax",
                lambda s, t: (
                    4
                    * (
                        jax.nn.softmax(t / 2)
                        * (jax.nn.log_softmax(t / 2) - jnp.log(jax.nn.softmax(s / 2) + 1e-6))
                    )
                    .sum(-1)
                    .mean()
                ),
            ),
        },
    },
    {
        "name": "gaussian-nll",
        "reference": (
            "torch",
            lambda m, t, v: F.gaussian_nll_loss(m, t, v, full=True, reduction="none"),
        ),
        "inputs": {"mean": ("B D", -2, 2), "target": ("B D", -2, 2), "var": ("B D", 0.1, 4)},
        "output": "B D",
        "sizes": {},
        "right": {
            "scipy logpdf": (
                "jax",
                lambda m, t, v: -jax.scipy.stats.norm.logpdf(t, m, jnp.sqrt(v)),
            ),
            "one log": ("jax", lambda m, t, v: 0.5 * (jnp.log(2 * jnp.pi * v) + (m - t) ** 2 / v)),
        },
        "wrong": {
            "pi as 3.14": ("jax", lambda m, t, v: 0.5 * (jnp.log(2 * 3.14 * v) + (m - t) ** 2 / v)),
            "variance passed as scale": (
                "jax",
                lambda m, t, v: -jax.scipy.stats.norm.logpdf(t, m, v),
            ),
        },
    },
    {
        "name": "clip-contrastive",
        "reference": ("torch", clip_reference),
        "inputs": {"image": ("B D", -1, 1), "text": ("B D", -1, 1)},
        "output": "",
        "sizes": {"B": (2, 24), "D": (4, 32)},
        "right": {
            "two directions": ("jax", lambda a, b: (contrast(a, b) + contrast(b, a)) / 2),
            "one matrix, both axes": ("jax", clip_both_axes),
        },
        "wrong": {
            "one direction": ("jax", lambda a, b: contrast(a, b)),
            "inverse temperature 1.429": (
                "jax",
                lambda a, b: (contrast(a, b, 1.429) + contrast(b, a, 1.429)) / 2,
            ),
            "keys detached": ("jax", lambda a, b: (contrast(a, sg(b)) + contrast(b, sg(a))) / 2),
        },
    },
    {
        "name": "soft-dice",
        "reference": (
            "torch",
            lambda p, t: (1 - (2 * (p * t).sum(1) + 1) / (p.sum(1) + t.sum(1) + 1)).mean(),
        ),
        "inputs": {"p": ("B N", 0, 1), "t": ("B N", 0, 1)},
        "output": "",
        "sizes": {"B": (1, 8), "N": (1, 400)},
        "right": {
            "vmap": ("jax", lambda p, t: jax.vmap(dice)(p, t).mean()),
            "one fraction": (
                "jax",
                lambda p, t: ((p * (1 - t) + t * (1 - p)).sum(1) / ((p + t).sum(1) + 1)).mean(),
            ),
        },
        "wrong": {
            "pooled over the batch": ("jax", lambda p, t: dice(p, t, None)),
            "smoothing doubled in the numerator": (
                "jax",
                lambda p, t: (1 - 2 * ((p * t).sum(1) + 1) / ((p + t).sum(1) + 1)).mean(),
            ),
        },
    },
    {
        "name": "mse",
        "reference": ("torch", lambda a, b: F.mse_loss(a, b)),
        "inputs": {"guess": ("B D", -3, 3), "target": ("B D", -3, 3)},
        "output": "",
        "sizes": {"B": (1, 100)},
        "right": {
            "microbatches": ("jax", lambda a, b: chunked_mse(a, b)),
            "dot product": ("jax", lambda a, b: jnp.vdot(a - b, a - b) / a.size),
        },
        "wrong": {
            "mean of unequal microbatch means": ("jax", lambda a, b: chunked_mse(a, b, False)),
            "optax l2 factor of a half": ("jax", lambda a, b: (0.5 * (a - b) ** 2).mean()),
        },
    },
]
