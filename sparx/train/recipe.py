"""The schedules, the loss and one step of training."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sparx import paper
from sparx.interop.mapping import NARROWEST
from sparx.models import SpikingMLP
from sparx.train import networks

_GROUPS = {
    "kernel": "kernel",
    "leak": "kernel",
    "scale": "scale",
    "delay": "delay",
    "width": "delay",
}
"""By a parameter's name, how it is optimised. Any other goes as a bias does."""


class Rates(NamedTuple):
    """What changes from epoch to epoch. It is traced, so a new epoch compiles nothing."""

    sigma: float
    weights: float
    beta1: float
    delays: float
    decay: float = paper.WEIGHT_DECAY


class State(NamedTuple):
    """All that a step changes. `moments` are the optimiser's, and `variables` is for the model."""

    params: Any
    batch_stats: Any
    moments: Any
    others: Any = {}
    """Any other collections, such as masks."""

    @property
    def variables(self) -> dict[str, Any]:
        return {"params": self.params, "batch_stats": self.batch_stats, **self.others}


class Batch(NamedTuple):
    """Inputs `[T, B, in]` and a class for each. `size` counts the real steps and recordings."""

    x: Any
    labels: Any
    size: tuple[Any, Any] | None = None


def rates(
    epoch: int,
    epochs: int,
    taps: int = 25,
    *,
    weight_rate: float = paper.WEIGHT_RATE,
    delay_rate: float = paper.DELAY_RATE,
    first_sigma: float | None = None,
    last_sigma: float = paper.LAST_SIGMA,
) -> Rates:
    """Sigma shrinks over a quarter of the run. Weights follow torch's one-cycle policy."""

    def cosine(first: float, last: float, share: float) -> float:
        return last + (first - last) * (1 + math.cos(math.pi * share)) / 2

    widest = taps // 2 if first_sigma is None else round(first_sigma - NARROWEST, 14)
    quarter, peak, lowest = epochs // 4, 0.3 * epochs - 1, weight_rate / 25
    shrunk = min(epoch, quarter) / quarter if quarter else 1
    if epoch <= peak:
        share, ends = epoch / peak, ((lowest, weight_rate), (0.95, 0.85))
    else:
        share = (epoch - peak) / (epochs - 1 - peak)
        ends = ((weight_rate, lowest / 1e4), (0.85, 0.95))
    return Rates(
        NARROWEST + widest * (round(last_sigma - NARROWEST, 14) / widest) ** shrunk,
        cosine(*ends[0], share),
        cosine(*ends[1], share),
        cosine(delay_rate, 0, epoch / epochs),
    )


def _grouped(params: Any) -> Any:
    return jax.tree.map_with_path(
        lambda path, _: _GROUPS.get(getattr(path[-1], "key", ""), "bias"), params
    )


def _optimizer(now: Rates) -> optax.GradientTransformation:
    adam = optax.adam(now.weights, now.beta1)
    # The decay is added to the gradient, before Adam scales it.
    decayed = optax.chain(optax.add_decayed_weights(now.decay), adam)
    groups = {"kernel": decayed, "scale": adam, "bias": adam, "delay": optax.adam(now.delays)}
    return optax.partition(groups, _grouped)


def start(variables: Any) -> State:
    """The state before the first step."""
    params = jax.tree.map(jnp.asarray, variables["params"])
    stats = jax.tree.map(jnp.asarray, variables.get("batch_stats", {}))
    others = {k: v for k, v in variables.items() if k not in ("params", "batch_stats")}
    return State(params, stats, _optimizer(Rates(0, 0, 0, 0)).init(params), others)


def begin(model: Any, key: jax.Array, inputs: int, whole: bool = False) -> dict[str, Any]:
    """A new model's variables, with `whole` delays if asked."""
    network = networks.of(model)
    variables = network.initial(key, inputs)
    if not jax.tree.leaves(variables.get("params")):
        raise ValueError("the model has no parameters to train")
    for path, (longest, _) in network.layers(inputs).items():
        layer = networks.at(variables["params"], path)
        if isinstance(network.module, SpikingMLP):
            # The authors draw over one step more than the range, so some start at its end.
            layer["delay"] = jnp.minimum(layer["delay"] * (longest + 1) / longest, longest)
        layer["delay"] = layer["delay"].round() if whole else layer["delay"]
    return variables


def _scored(output: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The mean loss, and how many recordings are classified correctly."""
    logits, (steps, rows) = output, batch.size or batch.x.shape[:2]
    if output.ndim == 3:
        real_steps = jnp.arange(len(output)) < len(output) - (len(batch.x) - steps)
        logits = jnp.where(real_steps[:, None, None], jax.nn.softmax(output), 0).sum(0)
    real = jnp.arange(len(logits)) < rows
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    correct = real & (logits.argmax(1) == batch.labels)
    return jnp.where(real, losses, 0).sum() / rows, correct.sum()


@functools.partial(jax.jit, static_argnames=("model", "watch"))
def step(
    model: Any, state: State, batch: Batch, now: Rates, key: jax.Array, watch: bool = False
) -> tuple[State, dict[str, Any]]:
    """One update, and its `loss` and `correct` count. `watch` adds gradients and intermediates."""
    network = networks.of(model)

    def objective(params: Any) -> tuple[jax.Array, Any]:
        variables = state.variables | {"params": params}
        output, changed = network.call(variables, batch.x, batch.size, now.sigma, key, watch)
        loss, correct = _scored(output, batch)
        return loss, (correct, changed)

    (loss, (correct, changed)), gradients = jax.value_and_grad(objective, has_aux=True)(
        state.params
    )
    updates, moments = _optimizer(now).update(gradients, state.moments, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    for path, (longest, _) in network.layers(math.prod(batch.x.shape[2:])).items():
        layer = networks.at(params, path)
        layer["delay"] = jnp.clip(layer["delay"], 0, longest)
    seen = {"gradients": gradients, "intermediates": changed["intermediates"]} if watch else {}
    others = {name: changed[name] for name in state.others}
    state = State(params, changed.get("batch_stats", {}), moments, others)
    return state, {"loss": loss, "correct": correct} | seen


@functools.partial(jax.jit, static_argnames="model")
def evaluate(model: Any, state: State, batch: Batch) -> dict[str, jax.Array]:
    """The `loss` and `correct` count with deployed delays, running statistics and no dropout."""
    output, _ = networks.of(model).call(state.variables, batch.x, batch.size, 0, None, False)
    loss, correct = _scored(output, batch)
    return {"loss": loss, "correct": correct}
