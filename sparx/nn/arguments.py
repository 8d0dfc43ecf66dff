"""Checks and dtype rules that the layers share."""

import operator
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.typing import PrecisionLike
from jax.typing import ArrayLike, DTypeLike


def working_dtype(*dtypes: DTypeLike) -> np.dtype:
    """float64 if any of `dtypes` is, else float32: a delay or a membrane needs at least that."""
    for dtype in dtypes:
        if jnp.issubdtype(dtype, jnp.complexfloating):
            raise TypeError(f"sparx layers take real arrays, not {np.dtype(dtype)}")
    wide = any(np.dtype(dtype) == np.float64 for dtype in dtypes)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def whole_number(name: str, value: int, least: int) -> int:
    """`value` as a Python int, for an argument that sets a shape."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(
            f"{name} sets a shape, so it must be an integer known at trace time, not {value!r}"
        ) from None
    if number < least:
        raise ValueError(f"{name} must be at least {least}, not {number}")
    return number


def require_choice(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {tuple(allowed)}, not {value!r}")


def delay_shapes(kernel: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Those of synaptic, axonal and dendritic delays, beside a kernel of this shape."""
    *count, inputs, outputs = kernel
    return [kernel, (*count, inputs, 1), (*count, 1, outputs)]


def masked(kernel: jax.Array, mask: Any) -> jax.Array:
    """`kernel`, with 0 and no gradient where there is no synapse."""
    if mask is None:
        return kernel
    mask, plain = jnp.asarray(mask), nn.meta.unbox(kernel)
    if mask.shape != plain.shape[-2:]:
        raise ValueError(f"mask must have shape [in, out], {plain.shape[-2:]}, not {mask.shape}")
    kept = jnp.where(jnp.broadcast_to(mask != 0, plain.shape), plain, 0)
    return nn.meta.replace_boxed(kernel, kept)


def checked_precision(precision: PrecisionLike) -> PrecisionLike:
    """Whatever `jax.lax.dot` takes, as None, a pair of levels, or an algorithm."""
    if precision is None:
        return None
    one = jax.ShapeDtypeStruct((1, 1), np.float32)
    product = jax.make_jaxpr(lambda a: jax.lax.dot(a, a, precision=precision))(one)
    found = product.eqns[-1].params["precision"]
    return None if found is jax.lax.DotAlgorithmPreset.DEFAULT else found


def asked_precision(precision: PrecisionLike) -> PrecisionLike:
    """A layer's own precision, else the one that JAX was told to use everywhere, else None."""
    return checked_precision(precision or jax.default_matmul_precision.value)


def checked_sigma(sigma: ArrayLike, synapses: tuple[int, ...]) -> np.ndarray | jax.Array:
    """`sigma` as a NumPy array when its value is known, or as the tracer that it is."""
    width = sigma if isinstance(sigma, jax.core.Tracer) else np.asarray(sigma)
    if not any(jnp.issubdtype(width.dtype, kind) for kind in (jnp.floating, jnp.integer)):
        raise TypeError(f"sigma must be a real number or an array of them, not {sigma!r}")
    if width.ndim == len(synapses):
        fits = all(size in (1, wanted) for size, wanted in zip(width.shape, synapses, strict=True))
    else:
        fits = width.size == 1
    if not fits:
        raise ValueError(
            f"sigma must be a scalar or hold one width per synapse, shape {synapses}, "
            f"not shape {width.shape}"
        )
    if isinstance(width, np.ndarray) and not np.all(width >= 0):
        raise ValueError(f"sigma must be 0 (deployed) or positive, not {np.min(width)}")
    return width.reshape(()) if width.size == 1 else width
