"""A filter on each channel by itself, for axonal and dendritic delays. It is exactly causal."""

import jax
import jax.numpy as jnp

from sparx.conv.cost import even_parts

UNROLLED = 25
"""The most terms that are added in one pass."""
ROW = 256
"""About how many numbers of a step a CPU takes at a time, so that a window stays in its cache."""


def _correlate(moving: jax.Array, fixed: jax.Array, loops: bool, sparse: bool = False) -> jax.Array:
    """`out[n] = sum_u moving[n + u] * fixed[u]`. If `sparse`, a 0 in `fixed` stops even a NaN."""
    length = len(moving) - len(fixed) + 1

    def add(total: jax.Array, first: int | jax.Array, count: int) -> jax.Array:
        window = jax.lax.dynamic_slice_in_dim(moving, first, length + count - 1)
        factors = jax.lax.dynamic_slice_in_dim(fixed, first, count)
        if loops:  # or XLA works out the padding and the slice again for each term
            window, factors = jax.lax.optimization_barrier((window, factors))
        for u in range(count):
            part, factor = window[u : u + length], factors[u : u + 1]
            total = total + (jnp.where(factor == 0, 0, part) if sparse else part) * factor
        return total

    each = even_parts(len(fixed), UNROLLED)[1] if loops else len(fixed)
    passes, total = len(fixed) // each, jnp.zeros_like(moving[:length])
    if passes == 1:
        total = add(total, 0, each)
    else:
        total = jax.lax.fori_loop(0, passes, lambda n, total: add(total, n * each, each), total)
    return add(total, passes * each, len(fixed) % each) if len(fixed) % each else total


def _rows(x: jax.Array) -> int:
    """How many recordings to take at a time: a divisor of the batch."""
    _, batch, channels = x.shape
    return next(n for n in range(max(1, ROW // channels), 0, -1) if batch % n == 0)


def _padded(x: jax.Array, pads: tuple[int, int]) -> jax.Array:
    return jnp.pad(x.astype(jnp.promote_types(x.dtype, jnp.float32)), (pads, (0, 0), (0, 0)))


def slide(
    x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool, cpu: bool, sparse: bool
) -> jax.Array:
    """As `direct.slide`, for `taps` `[lags, 1, channels]`."""
    taps = _padded(taps if backward else taps[::-1], (0, 0))
    if not cpu:
        return _correlate(_padded(x, pads), taps, False, sparse).astype(x.dtype)
    rows, steps = _rows(x), len(x) + sum(pads) - len(taps) + 1

    def fill(n: jax.Array, y: jax.Array) -> jax.Array:
        part = _padded(jax.lax.dynamic_slice_in_dim(x, n * rows, rows, 1), pads)
        done = _correlate(part, taps, True, sparse).astype(x.dtype)
        return jax.lax.dynamic_update_slice_in_dim(y, done, n * rows, 1)

    start = jnp.zeros_like(x, shape=(steps, *x.shape[1:]))
    return jax.lax.fori_loop(0, x.shape[1] // rows, fill, start)


def overlap(x: jax.Array, y: jax.Array, lead: int, cpu: bool) -> jax.Array:
    """As `direct.overlap`, giving `[lags, 1, channels]`."""
    lags = len(x) + lead - len(y) + 1
    if not cpu:
        padded = _padded(x, (lead, 0))
        sums = [(padded[k : k + len(y)] * _padded(y, (0, 0))).sum((0, 1)) for k in range(lags)]
        return jnp.stack(sums[::-1])[:, None].astype(x.dtype)
    rows = _rows(x)

    def add(n: jax.Array, total: jax.Array) -> jax.Array:
        moving, fixed = (jax.lax.dynamic_slice_in_dim(a, n * rows, rows, 1) for a in (x, y))
        pair = jax.lax.optimization_barrier((_padded(moving, (lead, 0)), _padded(fixed, (0, 0))))
        return total + _correlate(pair[0], pair[1], loops=True)

    start = _padded(jnp.zeros_like(x, shape=(lags, rows, x.shape[2])), (0, 0))
    total = jax.lax.fori_loop(0, x.shape[1] // rows, add, start)
    return total.sum(1, keepdims=True)[::-1].astype(x.dtype)
