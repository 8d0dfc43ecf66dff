"""What carries a stream from one call to the next: a history, and linen's `"state"` collection."""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike


def joined(history: ArrayLike, x: jax.Array, steps: int) -> jax.Array:
    """`x`, after the `steps` before it."""
    history = jnp.asarray(history)
    if history.shape != (wanted := (steps, *x.shape[1:])):
        raise ValueError(
            f"the history has shape {history.shape}, but this input needs {wanted}: the last "
            "max_delay steps, with the same batch and feature axes"
        )
    with jax.numpy_dtype_promotion("standard"):
        return jnp.concatenate([history, x])


def advance(history: ArrayLike, x: ArrayLike) -> jax.Array:
    """The history for the chunk after `x`."""
    history, x = jnp.asarray(history), jnp.asarray(x)
    return joined(history, x, len(history))[len(x) :]


def one_step(
    layer: Callable[[jax.Array, ArrayLike, jax.Array], jax.Array],
    history: jax.Array,
    x: ArrayLike,
    sigma: ArrayLike,
) -> tuple[jax.Array, jax.Array]:
    """The next history and the output of `layer(x, sigma, history)`, for `x` with no time axis."""
    x = jnp.asarray(x)[None]
    y = layer(x, sigma, history)
    return advance(history, x), y[0]


def streaming(module: nn.Module) -> bool:
    """Whether this call continues a stream. `init` never starts one."""
    return module.is_mutable_collection("state") and not module.is_initializing()


def resume(module: nn.Module, at_rest: Any) -> Any:
    """What the previous chunk left, or `at_rest` at the start of a stream and outside one."""
    if not (streaming(module) and module.has_variable("state", "carry")):
        return at_rest
    carry: Any = module.get_variable("state", "carry")
    held, wanted = (
        [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)] for tree in (carry, at_rest)
    )
    if held != wanted:
        raise ValueError(
            f'the "state" of {type(module).__name__} has shape {", ".join(map(str, held))} but '
            f"this chunk needs {', '.join(map(str, wanted))}; every chunk of a stream must have "
            "the same batch and feature axes"
        )
    return jax.tree.unflatten(jax.tree.structure(at_rest), jax.tree.leaves(carry))


def suspend(module: nn.Module, carry: Any) -> None:
    """Leave `carry` for the next chunk."""
    if streaming(module):
        module.put_variable("state", "carry", carry)
