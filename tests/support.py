"""Small builders that several test files share."""

from pathlib import Path

import numpy as np

from sparx.nn import DelayedDense

ROOT = Path(__file__).parents[1]
RELEASED = ("delayed-dense", "delayed-dense-extended", "neurons", "snn-delays", "explorer")
"""The built-in suites that have rows in format 1."""

TORCH_LAYER = """
import torch

def layer(x, kernel, delay, bias, sigma, max_delay):
    lags = torch.arange(max_delay + 1)[:, None, None]
    if isinstance(sigma, int):
        shares = (lags == delay.round()).float()
    else:
        shares = (-0.5 * ((lags - delay) / sigma) ** 2).softmax(0)
    padded = torch.nn.functional.pad(x.permute(1, 2, 0), (max_delay, 0))
    y = torch.conv1d(padded, (shares * kernel).flip(0).permute(2, 1, 0)).permute(2, 0, 1) + bias
    return {result}
"""


def write_layer(result="y", name="mine.py"):
    """A user's own layer in the current folder. Returns its `--subject`."""
    Path(name).write_text(TORCH_LAYER.format(result=result))
    return f"torch:{name}:layer"


FEW_SHAPES = """
from dataclasses import replace

from fidelity.suites.delayed_dense import suite as whole
from fidelity.suites.delayed_dense.domain import LayerDomain
from fidelity.suites.delayed_dense.inputs import LayerInputs

def few(inputs):
    small = [m for m in inputs.landmarks() if m.shape[0] <= 30 and max(m.shape[1:]) <= 25]
    return LayerInputs(small, stated=True)

class Small(LayerDomain):
    def ladder(self, mode):
        return super().ladder(mode)[:2]

scales = {k: (few(v[0]), v[1]) for k, v in whole.SUITE.scales.items()}
suite = replace(whole.SUITE, scales=scales, domain=Small)
"""


def write_few_shapes():
    """`delayed-dense` without its large shapes, to test commands on. Returns its `--suite`."""
    Path("few_shapes.py").write_text(FEW_SHAPES)
    return "few_shapes.py"


def arrays(steps=12, batch=(2,), inputs=4, outputs=5, max_delay=6, dtype=np.float32, seed=0):
    """An input and a parameter tree."""
    rng = np.random.default_rng(seed)
    params = {
        "kernel": rng.normal(size=(inputs, outputs)).astype(dtype),
        "delay": rng.uniform(0, max_delay, (inputs, outputs)).astype(dtype),
        "bias": rng.normal(size=outputs).astype(dtype),
    }
    return rng.normal(size=(steps, *batch, inputs)).astype(dtype), params


def apply(params, x, sigma, max_delay=6, **options):
    layer = DelayedDense(params["kernel"].shape[1], max_delay, "bias" in params, **options)
    return layer.apply({"params": params}, x, sigma)


def by_definition(params, x, sigma, max_delay=6):
    """The layer as its formula reads, in plain JAX operations."""
    import jax
    import jax.numpy as jnp

    lags = jnp.arange(max_delay + 1)[:, None, None]
    if isinstance(sigma, int):
        shares = lags == jnp.round(params["delay"])
    else:
        shares = jax.nn.softmax(-0.5 * ((lags - params["delay"]) / sigma) ** 2, axis=0)
    padded = jnp.concatenate([jnp.zeros((max_delay, *x.shape[1:]), x.dtype), x])
    past = jnp.stack([padded[max_delay - k :][: len(x)] for k in range(max_delay + 1)])
    return jnp.einsum("k...i,kij->...j", past, shares * params["kernel"]) + params["bias"]
