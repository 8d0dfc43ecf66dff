"""Our network under the product's own training step, as a subject."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from sparx.models import SpikingMLP
from sparx.train import recipe
from sparx.train.settings import ABLATIONS, Settings


def observed(model: SpikingMLP, intermediates: Any) -> dict[str, jax.Array]:
    """Each layer's current, membrane and spikes, from Flax's captured intermediates."""
    last = len(model.hidden)
    seen = {
        f"{last} current": intermediates["readout"]["__call__"][0],
        f"{last} membrane": intermediates["integrator"]["__call__"][0],
    }
    for n in range(last):
        seen[f"{n} current"] = intermediates[f"norm_{n}"]["__call__"][0]
        seen[f"{n} membrane"] = intermediates[f"neuron_{n}"]["membrane"][0]
        seen[f"{n} spikes"] = intermediates[f"neuron_{n}"]["__call__"][0]
    return seen


def lock_step(
    x: jax.Array, labels: jax.Array, layers: Sequence[Any], *, taps: int, epochs: int, mode: str
) -> dict[str, jax.Array]:
    """As `torch_training.lock_step`."""
    *hidden, classes = (layer["kernel"].shape[1] for layer in layers)
    sizes: Any = {"hidden": tuple(hidden), "taps": taps, "epochs": epochs, "dropout": 0}
    ablation = mode if mode in ABLATIONS else "full"
    settings = Settings.of("ssc" if mode == "ssc" else "shd", ablation, **sizes)
    model, key = settings.network(classes, param_dtype=x.dtype), jax.random.key(0)
    variables: Any = model.init(key, x[0])
    for name, layer in zip(model.layers(), layers, strict=True):
        given = layer | {"delay": layer["delay"].round()} if settings.delays == "fixed" else layer
        if settings.sparsity:
            variables["masks"][f"{name}_mask"] = layer["mask"]
            given = given | {"kernel": layer["kernel"] * layer["mask"]}
        variables["params"][name] = {leaf: given[leaf] for leaf in variables["params"][name]}

    def advance(state: recipe.State, now: Any) -> tuple[recipe.State, dict[str, jax.Array]]:
        batch = recipe.Batch(now[0], now[1])
        state, found = recipe.step(model, state, batch, now[2], key, watch=True)
        seen = {"loss": found["loss"]} | observed(model, found["intermediates"])
        return state, seen | _learned(model, state, found["gradients"])

    schedule = [settings.rates(epoch) for epoch in range(len(x))]
    schedule = [now._replace(weights=0, delays=0) if mode == "default" else now for now in schedule]
    rates = jax.tree.map(lambda *each: jnp.array(each, x.dtype), *schedule)
    with jax.default_matmul_precision(None):  # as people run it
        return jax.lax.scan(advance, recipe.start(variables), (x, labels, rates))[1]


def _learned(model: SpikingMLP, state: recipe.State, gradients: Any) -> dict[str, jax.Array]:
    seen, last = {}, len(model.hidden)
    for n, name in enumerate(model.layers()):
        neuron = "integrator" if n == last else f"neuron_{n}"
        for owner, leaf, word, words in (
            (name, "kernel", "weight", "weights"),
            (name, "delay", "delay", "delays"),
            (neuron, "leak", "leak", "leak"),
        ):
            if leaf in gradients.get(owner, {}):
                seen[f"{n} {words}"] = state.params[owner][leaf]
                seen[f"{n} {word} gradient"] = gradients[owner][leaf]
    for n in range(last):
        for word, tree in (("norm", state.params), ("norm gradient", gradients)):
            seen[f"{n} {word}"] = jnp.stack([tree[f"norm_{n}"][k] for k in ("scale", "bias")])
        seen[f"{n} buffers"] = jnp.stack(
            [*map(state.batch_stats[f"norm_{n}"].get, ("mean", "var"))]
        )
    return seen
