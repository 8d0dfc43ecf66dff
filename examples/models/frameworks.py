"""One torch model against its ports in Flax linen, Flax NNX and Equinox.

Each port builds its own tree from `params`, so that conversion is judged along with the model.
"""

from collections.abc import Mapping
from typing import Any

import equinox as eqx
import flax.linen as linen
import jax
import numpy as np
import torch
from flax import nnx

import fidelity

Params = Mapping[str, jax.Array]


def flax_tree(params: Params) -> list[dict[str, jax.Array]]:
    return [
        {"kernel": params["0.weight"].T, "bias": params["0.bias"]},
        {"scale": params["1.weight"], "bias": params["1.bias"]},
    ]


def in_linen(params: Params, x: jax.Array) -> Any:
    model = linen.Sequential([linen.Dense(8), linen.LayerNorm(1e-5, use_fast_variance=False)])
    tree = {f"layers_{n}": layer for n, layer in enumerate(flax_tree(params))}
    return model.apply({"params": tree}, x)


def in_nnx(params: Params, x: jax.Array) -> jax.Array:
    def build() -> nnx.Sequential:
        norm = nnx.LayerNorm(8, epsilon=1e-5, use_fast_variance=False, rngs=nnx.Rngs(0))
        return nnx.Sequential(nnx.Linear(4, 8, rngs=nnx.Rngs(0)), norm)

    graph, state = nnx.split(nnx.eval_shape(build))
    nnx.replace_by_pure_dict(state, {"layers": dict(enumerate(flax_tree(params)))})
    return nnx.merge(graph, state)(x)


def in_equinox(params: Params, x: jax.Array) -> jax.Array:
    model = eqx.nn.Sequential([eqx.nn.Linear(4, 8, key=jax.random.key(0)), eqx.nn.LayerNorm(8)])
    model = eqx.tree_at(
        lambda each: [getattr(layer, part) for layer in each for part in ("weight", "bias")],
        model,
        [params[f"{n}.{part}"] for n in range(2) for part in ("weight", "bias")],
    )
    return jax.vmap(model)(x)


if __name__ == "__main__":
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.LayerNorm(8))
    x = np.random.default_rng(0).standard_normal((3, 4), np.float32)
    for port in (in_linen, in_nnx, in_equinox):
        print(port.__name__, fidelity.assert_agree(("jax", port), model, x))
