"""Activations and gates: model-labelled right and wrong ports."""

import jax
import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax

sg = lax.stop_gradient


def half(x, kind=jnp.float16):
    return x.astype(kind).astype(x.dtype)


@jax.custom_vjp
def logsig(x):
    return jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x)))


logsig.defvjp(lambda x: (logsig(x), x), lambda x, g: (g * jax.nn.sigmoid(-x),))


def selu(x, alpha=1.6732632423543772, scale=1.0507009873554805):
    low = jnp.where(x > 0, 0, x)
    return scale * jnp.where(x > 0, x, alpha * jnp.where(x < -1, jnp.exp(low) - 1, jnp.expm1(low)))


@jax.custom_jvp
def library_selu(x):
    return jax.nn.selu(x)


library_selu.defjvps(
    lambda t, y, x: t * 1.0507009873554805 * jnp.where(x > 0, 1, 1.6732632423543772 * jnp.exp(x))
)


def fused_swiglu(slope):
    @jax.custom_vjp
    def f(a, b):
        return a * jax.nn.sigmoid(a) * b

    def back(saved, g):
        a, b = saved
        s = jax.nn.sigmoid(a)
        return g * b * slope(a, s), g * a * s

    f.defvjp(lambda a, b: (f(a, b), (a, b)), back)
    return f


def online_log_softmax(x, rescale=True):
    top, total = x[:, :128].max(-1, keepdims=True), 0
    for i in range(0, x.shape[1], 128):
        block = x[:, i : i + 128]
        new = jnp.maximum(top, block.max(-1, keepdims=True))
        total = total * (jnp.exp(sg(top - new)) if rescale else 1)
        total, top = total + jnp.exp(block - sg(new)).sum(-1, keepdims=True), new
    return x - sg(top) - jnp.log(total)


OPERATIONS = [
    {
        "name": "gelu",
        "reference": ("torch", lambda x: F.gelu(x)),
        "inputs": {"x": ("B D", -6, 6)},
        "output": "B D",
        "sizes": {"D": (1, 128)},
        "right": {
            "library, exact": ("jax", lambda x: jax.nn.gelu(x, approximate=False)),
            "normal cdf": ("jax", lambda x: x * jax.scipy.special.ndtr(x)),
        },
        "wrong": {
            "library default is the tanh form": ("jax", lambda x: jax.nn.gelu(x)),
            "quick gelu": ("jax", lambda x: x * jax.nn.sigmoid(1.702 * x)),
            "root two as 1.414": ("jax", lambda x: 0.5 * x * (1 + lax.erf(x / 1.414))),
        },
    },
    {
        "name": "log-sigmoid",
        "reference": ("torch", lambda x: F.logsigmoid(x)),
        "inputs": {"x": ("B D", -100, 100)},
        "output": "B D",
        "sizes": {"D": (1, 64)},
        "right": {
            "library": ("jax", lambda x: jax.nn.log_sigmoid(x)),
            "custom vjp": ("jax", logsig),
        },
        "wrong": {
            "naive form overflows": ("jax", lambda x: -jnp.log1p(jnp.exp(-x))),
            "min and abs give a wrong gradient at zero": (
                "jax",
                lambda x: jnp.minimum(x, 0) - jnp.log1p(jnp.exp(-jnp.abs(x))),
            ),
            "epsilon inside the log": ("jax", lambda x: jnp.log(jax.nn.sigmoid(x) + 1e-12)),
        },
    },
    {
        "name": "leaky-relu",
        "reference": ("torch", lambda x: F.leaky_relu(x, 0.2)),
        "inputs": {"x": ("B D", -5, 5)},
        "output": "B D",
        "sizes": {},
        "right": {
            "where": ("jax", lambda x: jnp.where(x > 0, x, 0.2 * x)),
            "mix of relu and identity": ("jax", lambda x: 0.8 * jax.nn.relu(x) + 0.2 * x),
        },
        "wrong": {
            "library has slope one at zero": ("jax", lambda x: jax.nn.leaky_relu(x, 0.2)),
            "slope 0.01": ("jax", lambda x: jnp.where(x > 0, x, 0.01 * x)),
        },
    },
    {
        "name": "selu",
        "reference": ("torch", lambda x: F.selu(x)),
        "inputs": {"x": ("B D", -10, 95)},
        "output": "B D",
        "sizes": {"D": (1, 64)},
        "right": {
            "library with a custom jvp": ("jax", library_selu),
            "double where": ("jax", lambda x: selu(x)),
        },
        "wrong": {
            "constants to four digits": ("jax", lambda x: selu(x, 1.673, 1.051)),
            "single where gives nan gradients for large x": (
                "jax",
                lambda x: (
                    1.0507009873554805 * jnp.where(x > 0, x, 1.6732632423543772 * jnp.expm1(x))
                ),
            ),
            "scale left out": ("jax", lambda x: selu(x, scale=1.0)),
        },
    },
    {
        "name": "swiglu",
        "reference": ("torch", lambda a, b: F.silu(a) * b),
        "inputs": {"gate": ("B D", -8, 8), "up": ("B D", -3, 3)},
        "output": "B D",
        "sizes": {"D": (1, 128)},
        "right": {
            "one division": ("jax", lambda a, b: a * b / (1 + jnp.exp(-a))),
            "fused custom vjp": ("jax", fused_swiglu(lambda a, s: s * (1 + a * (1 - s)))),
        },
        "wrong": {
            "halves swapped": ("jax", lambda a, b: jax.nn.silu(b) * a),
            "backward omits the product rule": ("jax", fused_swiglu(lambda a, s: s)),
            "backward uses a float16 saved sigmoid": (
                "jax",
                fused_swiglu(lambda a, s: half(s) * (1 + a * (1 - half(s)))),
            ),
        },
    },
    {
        "name": "logit-softcap",
        "reference": ("jax", lambda x: 30 * jnp.tanh(x / 30)),
        "inputs": {"x": ("B V", -100, 100)},
        "output": "B V",
        "sizes": {"V": (1, 200)},
        "right": {
            "library": ("torch", lambda x: torch.tanh(x * (1 / 30)).mul(30)),
            "through expm1": (
                "torch",
                lambda x: 30 * torch.expm1(x / 15) / (torch.exp(x / 15) + 1),
            ),
        },
        "wrong": {
            "hard clamp": ("torch", lambda x: x.clamp(-30, 30)),
            "straight-through gradient": (
                "torch",
                lambda x: x + (30 * torch.tanh(x / 30) - x).detach(),
            ),
        },
    },
    {
        "name": "snake",
        "reference": (
            "torch",
            lambda x, a: x + torch.sin(a[:, None] * x) ** 2 / (a[:, None] + 1e-9),
        ),
        "inputs": {"x": ("B C T", -3, 3), "alpha": ("C", 0.001, 2)},
        "output": "B C T",
        "sizes": {"B": (1, 4), "T": (1, 48)},
        "right": {
            "reciprocal first": (
                "jax",
                lambda x, a: (
                    x + jnp.reciprocal(a + 1e-9)[:, None] * jnp.square(jnp.sin(x * a[:, None]))
                ),
            ),
            "channels last": ("jax", lambda x, a: (x.mT + jnp.sin(a * x.mT) ** 2 / (a + 1e-9)).mT),
        },
        "wrong": {
            "double angle form cancels at small alpha": (
                "jax",
                lambda x, a: x + (1 - jnp.cos(2 * a[:, None] * x)) / (2 * (a[:, None] + 1e-9)),
            ),
            "epsilon 1e-5": (
                "jax",
                lambda x, a: x + jnp.sin(a[:, None] * x) ** 2 / (a[:, None] + 1e-5),
            ),
            "denominator detached": (
                "jax",
                lambda x, a: x + jnp.sin(a[:, None] * x) ** 2 / sg(a[:, None] + 1e-9),
            ),
        },
    },
    {
        "name": "log-softmax",
        "reference": ("torch", lambda x: F.log_softmax(x, -1)),
        "inputs": {"x": ("B V", -30, 30)},
        "output": "B V",
        "sizes": {"B": (1, 8), "V": (1, 300)},
        "right": {
            "library": ("jax", lambda x: jax.nn.log_softmax(x)),
            "online over blocks": ("jax", lambda x: online_log_softmax(x)),
        },
        "wrong": {
            "running sum not rescaled between blocks": (
                "jax",
                lambda x: online_log_softmax(x, False),
            ),
            "batch axis": ("jax", lambda x: jax.nn.log_softmax(x, 0)),
            "probabilities floored": (
                "jax",
                lambda x: jnp.log(jnp.maximum(jax.nn.softmax(x), 1e-20)),
            ),
        },
    },
]
