"""The `"state"` collection, which carries a stream from one call to the next."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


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
