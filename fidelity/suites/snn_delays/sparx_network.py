"""Our network under the product's own training step, as a subject."""

from typing import Any

import jax
import jax.numpy as jnp

from sparx.models import SpikingMLP
from sparx.train import recipe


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
    x: jax.Array, labels: jax.Array, *layers: jax.Array, taps: int, epochs: int, learns: bool
) -> dict[str, jax.Array]:
    """As `torch_network.lock_step`."""
    widths, key = [kernel.shape[1] for kernel in layers[::2]], jax.random.key(0)
    model = SpikingMLP.snn_delays(widths[:-1], widths[-1], taps, dropout=0, param_dtype=x.dtype)
    variables: Any = model.init(key, x[0])
    for name, kernel, delay in zip(model.layers(), layers[::2], layers[1::2], strict=True):
        variables["params"][name] = {"kernel": kernel, "delay": delay}

    def advance(state: recipe.State, now: Any) -> tuple[recipe.State, dict[str, jax.Array]]:
        state, found = recipe.step(
            model, state, recipe.Batch(now[0], now[1]), now[2], key, watch=True
        )
        seen, gradients = (
            {"loss": found["loss"]} | observed(model, found["intermediates"]),
            found["gradients"],
        )
        for n, name in enumerate(model.layers()):
            for word, leaf in (("weight", "kernel"), ("delay", "delay")):
                seen[f"{n} {word}s"] = state.params[name][leaf]
                seen[f"{n} {word} gradient"] = gradients[name][leaf]
        for n in range(len(model.hidden)):
            for word, tree in (("norm", state.params), ("norm gradient", gradients)):
                seen[f"{n} {word}"] = jnp.stack([tree[f"norm_{n}"][k] for k in ("scale", "bias")])
            seen[f"{n} buffers"] = jnp.stack(
                [state.batch_stats[f"norm_{n}"][k] for k in ("mean", "var")]
            )
        return state, seen

    schedule = [recipe.rates(epoch, epochs, taps) for epoch in range(len(x))]
    schedule = [now if learns else now._replace(weights=0, delays=0) for now in schedule]
    rates = jax.tree.map(lambda *each: jnp.array(each, x.dtype), *schedule)
    with jax.default_matmul_precision(None):  # as people run it
        return jax.lax.scan(advance, recipe.start(variables), (x, labels, rates))[1]
