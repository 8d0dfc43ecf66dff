"""The convolution term by term: exactly causal, and accurate element by element.

Every convolution for a CPU has the layout NWC, WIO. Inside a loop or a branch, XLA's CPU backend
sends any other layout to a fallback that is about 20 times slower.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax.typing import PrecisionLike

from sparx.conv.cost import Shape, by_recording, narrows

_LAYOUT = ("NWC", "WIO", "NWC")


def _is_algorithm(precision: PrecisionLike) -> bool:
    return isinstance(precision, jax.lax.DotAlgorithm | jax.lax.DotAlgorithmPreset)


def _by_products(
    x: jax.Array, taps: jax.Array, pads: tuple[int, int], precision: PrecisionLike, loops: bool
) -> jax.Array:
    """XLA's convolution ignores a named algorithm, so then each lag gets a product of its own."""
    padded, wide = jnp.pad(x, (pads, (0, 0), (0, 0))), jnp.promote_types(x.dtype, jnp.float32)
    length = len(padded) - len(taps) + 1

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def add(y: jax.Array, lag: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        part = jax.lax.dynamic_slice_in_dim(padded, lag[0], length)
        return y + jnp.tensordot(
            part, lag[1], 1, precision=precision, preferred_element_type=wide
        ), None

    start = jnp.zeros_like(x, wide, (length, x.shape[1], taps.shape[2]))
    y, _ = jax.lax.scan(add, start, (jnp.arange(len(taps)), taps), unroll=not loops)
    return y.astype(x.dtype)


def plain_slide(
    x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool, precision: PrecisionLike
) -> jax.Array:
    """`slide` for an accelerator: one ordinary convolution, with the batch as its batch."""
    taps = taps.swapaxes(1, 2) if backward else taps[::-1]
    if _is_algorithm(precision):
        return _by_products(x, taps, pads, precision, loops=False)
    return jax.lax.conv_general_dilated(
        x, taps, (1,), [pads], dimension_numbers=("WNC", "WIO", "WNC"), precision=precision
    )


def slide(
    x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool, precision: PrecisionLike
) -> jax.Array:
    """`sum_k x[t - k] @ taps[k]`, or `sum_k x[t + k] @ taps[k].T` if `backward`.

    `pads` zero steps go before and after `x`, and `t` takes the values at which all lags exist.
    """
    taps = taps.swapaxes(1, 2) if backward else taps[::-1]
    steps, batch, inputs = x.shape
    if len(taps) == 1 and not any(pads):
        return jnp.tensordot(x, taps[0], 1, precision=precision)
    shape = Shape(steps, batch, inputs, taps.shape[2], len(taps))
    if narrows(shape):
        side_by_side = taps.swapaxes(0, 1).reshape(inputs, -1)
        each = jnp.matmul(x.reshape(-1, inputs), side_by_side, precision=precision)
        each = each.reshape(steps, batch, len(taps), -1)
        padded, length = (
            jnp.pad(each, (pads, (0, 0), (0, 0), (0, 0))),
            steps + sum(pads) - len(taps) + 1,
        )
        wide = jnp.promote_types(x.dtype, jnp.float32)
        parts = [padded[k : k + length, :, k].astype(wide) for k in range(len(taps))]
        return sum(parts[1:], parts[0]).astype(x.dtype)
    if _is_algorithm(precision):
        return _by_products(x, taps, pads, precision, loops=True)
    if by_recording(shape):
        return jax.lax.conv_general_dilated(
            x.swapaxes(0, 1), taps, (1,), [pads], None, None, _LAYOUT, precision=precision
        ).swapaxes(0, 1)
    # With time and batch flattened, one step is `batch` rows, and nothing needs transposing.
    y = jax.lax.conv_general_dilated(
        x.reshape(1, steps * batch, inputs),
        taps,
        window_strides=(1,),
        padding=[(pads[0] * batch, pads[1] * batch)],
        rhs_dilation=(batch,),
        dimension_numbers=_LAYOUT,
        precision=precision,
    )
    return y.reshape(-1, batch, taps.shape[2])


def overlap_of(slide: Callable[..., jax.Array], x: jax.Array, y: jax.Array, lead: int) -> jax.Array:
    """`overlap`, as the derivative of a `slide` in its taps."""
    taps = jnp.zeros_like(x, shape=(len(x) + lead - len(y) + 1, x.shape[2], y.shape[2]))
    return jax.vjp(lambda taps: slide(x, taps, (lead, 0), False), taps)[1](y)[0]


def overlap(x: jax.Array, y: jax.Array, lead: int, precision: PrecisionLike) -> jax.Array:
    """`taps[k] = sum_t x[t - k].T @ y[t]`. `x`, after `lead` zero steps, ends when `y` does."""

    def correlate(moving: jax.Array, fixed: jax.Array, pads: tuple[int, int]) -> jax.Array:
        return jax.lax.conv_general_dilated(
            moving.transpose(2, 0, 1), fixed, (1,), [pads], None, None, _LAYOUT, precision=precision
        )

    if _is_algorithm(precision):
        return overlap_of(functools.partial(slide, precision=precision), x, y, lead)
    if len(x) == len(y) and not lead and x.size // x.shape[2] % 2 == 0:
        # XLA would transpose `x` for a lone product, and does not for a stack of them.
        halves = (a.reshape(2, -1, a.shape[2]) for a in (x, y))
        return jnp.einsum("rmi,rmo->rio", *halves, precision=precision).sum(0, keepdims=True)
    # One operand has to be transposed, so let it be the smaller.
    if x.shape[2] <= y.shape[2] or not lead:
        return correlate(x, y, (lead, 0)).swapaxes(0, 1)[::-1]
    return correlate(y, x, (0, lead)).transpose(1, 2, 0)
