"""The deployed layer: each synapse reads one step, so it costs one multiplication a step."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sparx.conv.cost import even_parts

UNROLLED = 16
"""Inputs that are added in one pass over the output. XLA does not vectorise 9 to 15 of them."""
RUN = 4096
"""Recordings are taken together up to this many values, so that one pass stays in the cache."""
SHORT_RUN = 512
"""With this few, a pass's inputs fit the first-level cache. It pays if many outputs read them."""


def as_convolution(
    slide: Callable[..., jax.Array], x: jax.Array, taps: jax.Array, at_lag: jax.Array
) -> jax.Array:
    """For an accelerator. A NaN or an infinity must not meet the zeros between the lags."""
    finite = jnp.isfinite(x)
    y = slide(jnp.where(finite, x, 0), taps)

    def poisoned(y: jax.Array) -> jax.Array:
        def count(steps: jax.Array, synapses: jax.Array) -> jax.Array:
            return jnp.round(slide(steps.astype(jnp.float32), synapses.astype(jnp.float32)))

        arrived = count(~finite, at_lag)
        signs = count(jnp.where(jnp.isinf(x), jnp.sign(x), 0), jnp.sign(taps))
        poison = jnp.where(jnp.abs(signs) == arrived, signs * jnp.inf, jnp.nan)
        return y + jnp.where(arrived > 0, poison, 0).astype(y.dtype)

    return jax.lax.cond(finite.all(), lambda y: y, poisoned, y)


def deliver(
    x: jax.Array, weight: jax.Array, start: jax.Array, lead: int, steps: int, trail: int = 0
) -> jax.Array:
    """`y[t, :, j] = sum_i weight[i, j] * x[t + start[i, j], :, i]`.

    `lead` zero steps go before `x`, and `trail` after it.
    """
    _, batch, inputs = x.shape
    outputs, dtype = weight.shape[1], jnp.promote_types(x.dtype, jnp.float32)
    # XLA would fuse a lone pass with the transposition after it, which is several times slower. A
    # small layer does without the padding, which would only slow its compilation.
    small = x.size * outputs <= 50_000
    unrolled = min(inputs, UNROLLED) if small else UNROLLED // (1 + (inputs <= UNROLLED))
    passes = max(-(-inputs // unrolled), 1 if small else 2)
    most = max(1, (SHORT_RUN if outputs > 128 else RUN) // steps)
    # A power of two divides the usual batches, and then keeps the reads aligned.
    chunks, rows = even_parts(batch, 1 << most.bit_length() - 1)
    spare = passes * unrolled - inputs

    def by_pass(synapses: jax.Array) -> jax.Array:
        return jnp.pad(synapses, ((0, spare), (0, 0))).reshape(passes, unrolled, outputs)

    weights, offsets = by_pass(weight.astype(dtype)), by_pass((start * rows).astype(jnp.uint32))

    def read(trace: jax.Array, offset: jax.Array) -> jax.Array:
        return jax.lax.dynamic_slice(trace, (offset,), (steps * rows,))

    def add(y: jax.Array, group: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        for trace, w, offset in zip(*group, strict=True):
            y = y + w[:, None] * jax.vmap(read, (None, 0))(trace, offset)
        return y, None

    def chunk(n: jax.Array, y: jax.Array) -> jax.Array:
        first = jnp.minimum(n * rows, batch - rows)  # the last chunk may repeat some rows
        part = jax.lax.dynamic_slice_in_dim(x, first, rows, 1).astype(dtype)
        # As [in, time, batch], whatever a synapse delivers is one contiguous slice.
        traces = jnp.pad(part.reshape(-1, inputs).T, ((0, spare), (lead * rows, trail * rows)))
        groups = (traces.reshape(passes, unrolled, -1), weights, offsets)
        total, _ = jax.lax.scan(add, jnp.zeros_like(part, shape=(outputs, steps * rows)), groups)
        total = total.T.reshape(steps, rows, outputs).astype(x.dtype)
        return jax.lax.dynamic_update_slice_in_dim(y, total, first, 1)

    return jax.lax.fori_loop(0, chunks, chunk, jnp.zeros_like(x, shape=(steps, batch, outputs)))


def coincidences(x: jax.Array, y: jax.Array, start: jax.Array, lead: int) -> jax.Array:
    """`w[i, j] = sum_t x[t + start[i, j], :, i] . y[t, :, j]`, which transposes `deliver`."""
    (steps, batch, outputs), inputs = y.shape, x.shape[2]
    dtype = jnp.promote_types(x.dtype, jnp.float32)
    chunks, rows = even_parts(batch, max(1, RUN // steps))
    length, offsets = steps * rows, (start * rows).astype(jnp.uint32)
    # XLA adds arrays several times as fast as it reduces one, so a run is folded before its sum.
    folds = min(UNROLLED, length)
    fold, rest = divmod(length, folds)

    def chunk(n: jax.Array, total: jax.Array) -> jax.Array:
        first = jnp.minimum(n * rows, batch - rows)
        fresh = (first + jnp.arange(rows, dtype=first.dtype) >= n * rows)[None, :, None]
        past, now = (
            jnp.where(fresh, jax.lax.dynamic_slice_in_dim(a, first, rows, 1), 0).astype(dtype)
            for a in (x, y)
        )
        traces = jnp.pad(past.reshape(-1, inputs).T, ((0, 0), (lead * rows, 0)))
        now = jax.lax.optimization_barrier(now.reshape(-1, outputs).T)

        def products(trace: jax.Array, offset: jax.Array, at: int, size: int) -> jax.Array:
            read = jax.vmap(lambda first: jax.lax.dynamic_slice(trace[at:], (first,), (size,)))
            return read(offset) * now[:, at : at + size]

        # Each input's sum is left to the next turn, or XLA would make the products a part of it.
        def of_input(before: jax.Array, one: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            parts = [products(*one, u * fold, fold) for u in range(folds)]
            left = products(*one, folds * fold, rest).sum(1)
            return sum(parts[1:], parts[0]), (before.sum(1), left)

        start = jnp.zeros_like(now, shape=(outputs, fold))
        last, (sums, left) = jax.lax.scan(of_input, start, (traces, offsets))
        return total + jnp.concatenate([sums[1:], last.sum(1)[None]]) + left

    total = jnp.zeros_like(x, dtype, (inputs, outputs))
    return jax.lax.fori_loop(0, chunks, chunk, total).astype(x.dtype)
