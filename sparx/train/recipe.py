"""The schedules, the loss and one step of training."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from sparx.models import SpikingMLP

WEIGHT_DECAY = 1e-5


class Rates(NamedTuple):
    """What changes from epoch to epoch. It is traced, so a new epoch compiles nothing."""

    sigma: float
    weights: float
    beta1: float
    delays: float


class State(NamedTuple):
    params: Any
    batch_stats: Any
    moments: Any


class Batch(NamedTuple):
    x: Any
    labels: Any
    size: tuple[Any, Any] | None = None
    """The real steps and recordings, if `x` was padded to share a compilation."""


def rates(epoch: int, epochs: int, taps: int = 25) -> Rates:
    """Sigma shrinks to 0.5 over a quarter of the run. Weights follow torch's one-cycle policy."""

    def cosine(first: float, last: float, share: float) -> float:
        return last + (first - last) * (1 + math.cos(math.pi * share)) / 2

    widest, quarter, peak = taps // 2, epochs // 4, 0.3 * epochs - 1
    shrunk = min(epoch, quarter) / quarter if quarter else 1
    if epoch <= peak:
        weights, beta1 = (cosine(*ends, epoch / peak) for ends in ((2e-4, 5e-3), (0.95, 0.85)))
    else:
        share = (epoch - peak) / (epochs - 1 - peak)
        weights, beta1 = (cosine(*ends, share) for ends in ((5e-3, 2e-8), (0.85, 0.95)))
    return Rates(
        0.27 + widest * (0.23 / widest) ** shrunk, weights, beta1, cosine(0.1, 0, epoch / epochs)
    )


def _named(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key, params)


def _optimizer(now: Rates) -> optax.GradientTransformation:
    adam = optax.adam(now.weights, now.beta1)
    # The decay is added to the gradient, before Adam scales it.
    decayed = optax.chain(optax.add_decayed_weights(WEIGHT_DECAY), adam)
    groups = {"kernel": decayed, "scale": adam, "bias": adam, "delay": optax.adam(now.delays)}
    return optax.partition(groups, _named)


def start(variables: Any) -> State:
    """The state before the first step."""
    params = jax.tree.map(jnp.asarray, variables["params"])
    stats = jax.tree.map(jnp.asarray, variables.get("batch_stats", {}))
    return State(params, stats, _optimizer(Rates(0, 0, 0, 0)).init(params))


def initial_variables(model: SpikingMLP, key: jax.Array, inputs: int) -> Any:
    """As the authors draw them: over one step more than the range, so some start at its end."""
    variables = jax.jit(model.init)(key, jnp.zeros((1, 1, inputs)))
    for name, longest in model.layers().items():
        layer = variables["params"][name]
        if longest:
            layer["delay"] = jnp.minimum(layer["delay"] * (longest + 1) / longest, longest)
    return variables


def _scored(membrane: jax.Array, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The mean loss, and how many recordings are classified correctly."""
    steps, rows = batch.size or batch.x.shape[:2]
    real_steps = jnp.arange(len(membrane)) < len(membrane) - (len(batch.x) - steps)
    logits = jnp.where(real_steps[:, None, None], jax.nn.softmax(membrane), 0).sum(0)
    real = jnp.arange(len(logits)) < rows
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.labels)
    return jnp.where(real, losses, 0).sum() / rows, (
        real & (logits.argmax(1) == batch.labels)
    ).sum()


@functools.partial(jax.jit, static_argnames=("model", "watch"))
def step(
    model: SpikingMLP, state: State, batch: Batch, now: Rates, key: jax.Array, watch: bool = False
) -> tuple[State, dict[str, Any]]:
    """One update, and its `loss` and `correct` count. `watch` adds gradients and intermediates."""

    def objective(params: Any) -> tuple[jax.Array, Any]:
        membrane, changed = model.apply(
            {"params": params, "batch_stats": state.batch_stats},
            batch.x,
            train=True,
            sigma=now.sigma,
            size=batch.size,
            rngs={"dropout": key},
            mutable=["batch_stats"],
            capture_intermediates=watch,
        )
        loss, correct = _scored(membrane, batch)
        return loss, (correct, changed)

    (loss, (correct, changed)), gradients = jax.value_and_grad(objective, has_aux=True)(
        state.params
    )
    updates, moments = _optimizer(now).update(gradients, state.moments, state.params)
    params: Any = optax.apply_updates(state.params, updates)
    for name, longest in model.layers().items():
        if longest:
            params[name]["delay"] = jnp.clip(params[name]["delay"], 0, longest)
    seen = {"gradients": gradients, "intermediates": changed["intermediates"]} if watch else {}
    return State(params, changed.get("batch_stats", {}), moments), {
        "loss": loss,
        "correct": correct,
    } | seen


@functools.partial(jax.jit, static_argnames="model")
def evaluate(model: SpikingMLP, state: State, batch: Batch) -> dict[str, jax.Array]:
    """The `loss` and `correct` count with deployed delays, running statistics and no dropout."""
    variables = {"params": state.params, "batch_stats": state.batch_stats}
    loss, correct = _scored(jnp.asarray(model.apply(variables, batch.x, size=batch.size)), batch)
    return {"loss": loss, "correct": correct}
