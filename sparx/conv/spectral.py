"""The convolution by overlap-save: about 2 multiplications a synapse and step, whatever K is.

A block of N steps of `x` gives N - K + 1 outputs. For even N and |m| < N,

    [m == 0] = 2/N sum_f cos(w_f m),        w_f = pi (2f + 1) / N,  f < N/2
    cos(a + b + c) = 4/3 sum_p cos(a + p) cos(b + p) cos(c + p),    p = 0, 120 and 240 degrees.

With m = n + k - l - (K - 1) these separate input step n, lag k and output step l. That leaves
3N/2 real matrix products between transforms that are real matrix products too. Half-integer
frequencies need no special case at 0 or Nyquist, and equally spaced phases lose less accuracy than
the usual three-multiplication form of a complex product.

The error of an output is relative to the whole block that it came from.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sparx.conv.cost import Shape, Tiling, tiling

_EXACT = jax.lax.Precision.HIGHEST


class _Transforms(NamedTuple):
    """Each is `[groups, rows, steps]`."""

    x: np.ndarray | jax.Array
    taps: np.ndarray | jax.Array
    y: np.ndarray | jax.Array


@functools.lru_cache(maxsize=16)
def _transforms(block: int, taps: int, groups: int, dtype: np.dtype) -> _Transforms:
    size = block + taps - 1
    period = size + size % 2
    odd = np.arange(1, period, 2)[None, :, None]

    # Turning a frequency's three factors by angles that sum to zero changes nothing exact. Without
    # it, an impulse at the start of a block sums many equal terms, whose roundings all add up.
    first, second = np.random.RandomState(0).randint(6 * period, size=(2, *odd.shape))

    def cosines(steps: np.ndarray, turn: np.ndarray, gain: float = 1) -> np.ndarray:
        # Angles are reduced as integers, in sixths of a turn over the period, so none loses bits.
        angle = (3 * odd * steps + turn + 2 * period * np.arange(3)[:, None, None]) % (6 * period)
        rows = gain * np.cos(np.pi * angle / (3 * period)).reshape(-1, len(steps))
        rows = np.pad(rows, ((0, -len(rows) % groups), (0, 0)))
        return rows.reshape(groups, -1, len(steps)).astype(dtype)

    steps = np.arange(size)
    return _Transforms(
        cosines(steps, first),
        cosines(steps[:taps] - (taps - 1), second),
        cosines(-steps[:block], -first - second, 8 / (3 * period)),
    )


def _along_time(matrix: np.ndarray | jax.Array, values: jax.Array) -> jax.Array:
    product = jnp.matmul(matrix, values.reshape(len(values), -1), precision=_EXACT)
    return product.reshape(-1, *values.shape[1:])


def _corner(tiles: Tiling, batch: int, n: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The first step and the first recording of tile `n`. The last tile may repeat recordings."""
    step = n // tiles.across * tiles.blocks * tiles.block
    return step, jnp.minimum(n % tiles.across * tiles.rows, batch - tiles.rows)


def _tile(
    x: jax.Array, tiles: Tiling, n: jax.Array, length: int, lead: int, once: bool
) -> jax.Array:
    """`[length, blocks * rows, channels]`, with zeros outside `x`, and in repeats if `once`."""
    step, row = _corner(tiles, x.shape[1], n)
    starts = np.arange(length)[:, None] + np.arange(tiles.blocks) * tiles.block - lead
    steps = step + jnp.asarray(starts, step.dtype)
    keep = ((steps >= 0) & (steps < len(x)))[:, :, None, None]
    if once and x.shape[1] % tiles.rows:
        fresh = row + jnp.arange(tiles.rows, dtype=row.dtype) >= n % tiles.across * tiles.rows
        keep = keep & fresh[None, None, :, None]
    part = jnp.take(jax.lax.dynamic_slice_in_dim(x, row, tiles.rows, 1), steps, 0, mode="clip")
    return jnp.where(keep, part, 0).reshape(length, -1, x.shape[2])


def _each_tile(
    tiles: Tiling, body: Callable[[jax.Array, jax.Array], jax.Array], start: jax.Array
) -> jax.Array:
    if tiles.down * tiles.across == 1:
        return body(jnp.int32(0), start)
    return jax.lax.fori_loop(jnp.int32(0), jnp.int32(tiles.down * tiles.across), body, start)


def _widened(*arrays: jax.Array) -> list[jax.Array]:
    return [a if a.dtype == jnp.float64 else a.astype(jnp.float32) for a in arrays]


def slide(x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool) -> jax.Array:
    """As `direct.slide`."""
    dtype, (_, batch, inputs), lags = x.dtype, x.shape, len(taps)
    outputs = taps.shape[1 if backward else 2]
    x, taps = _widened(x, taps)
    steps = len(x) + sum(pads) - lags + 1
    tiles = tiling(Shape(steps, batch, inputs, outputs, lags))
    forward = _transforms(tiles.block, lags, tiles.groups, x.dtype)
    by_lag = forward.taps[:, :, ::-1] if backward else forward.taps
    transforms = _Transforms(forward.x, by_lag, forward.y.swapaxes(1, 2))
    left, right = "rmi", "roi" if backward else "rio"
    if tiles.transposed:
        left, right, taps = "rim", "rio", taps.swapaxes(1, 2) if backward else taps

    def fill(n: jax.Array, y: jax.Array) -> jax.Array:
        window = _tile(x, tiles, n, tiles.block + lags - 1, pads[0], once=False)
        window = window.swapaxes(1, 2) if tiles.transposed else window

        # Frequencies go a group at a time, and the taps are transformed again for each tile. That
        # costs less than the page faults of holding them all.
        def add(total: jax.Array, by: _Transforms) -> tuple[jax.Array, None]:
            pair = _along_time(by.x, window), _along_time(by.taps, taps)
            mixed = jnp.einsum(f"{left},{right}->rmo", *pair, precision=_EXACT)
            return total + _along_time(by.y, mixed), None

        start = jnp.zeros_like(x, shape=(tiles.block, tiles.blocks * tiles.rows, outputs))
        total = jax.lax.scan(add, start, transforms)[0].reshape(tiles.block, tiles.blocks, -1)
        total = total.swapaxes(0, 1).reshape(-1, tiles.rows, outputs)
        return jax.lax.dynamic_update_slice(y, total, (*_corner(tiles, batch, n), jnp.int32(0)))

    covered = tiles.down * tiles.blocks * tiles.block
    y = _each_tile(tiles, fill, jnp.zeros_like(x, shape=(covered, batch, outputs)))
    return y[:steps].astype(dtype)


def overlap(x: jax.Array, y: jax.Array, lead: int) -> jax.Array:
    """As `direct.overlap`."""
    dtype, (steps, batch, outputs), inputs = x.dtype, y.shape, x.shape[2]
    x, y = _widened(x, y)
    lags = len(x) + lead - steps + 1
    tiles = tiling(Shape(steps, batch, inputs, outputs, lags))
    forward = _transforms(tiles.block, lags, tiles.groups, x.dtype)
    transforms = forward._replace(taps=forward.taps.swapaxes(1, 2))

    def gather(n: jax.Array, total: jax.Array) -> jax.Array:
        window = _tile(x, tiles, n, tiles.block + lags - 1, lead, once=False)
        block = _tile(y, tiles, n, tiles.block, 0, once=True)

        def add(total: jax.Array, by: _Transforms) -> tuple[jax.Array, None]:
            pair = _along_time(by.x, window), _along_time(by.y, block)
            return total + _along_time(
                by.taps, jnp.einsum("rmi,rmo->rio", *pair, precision=_EXACT)
            ), None

        return jax.lax.scan(add, total, transforms)[0]

    return _each_tile(tiles, gather, jnp.zeros_like(x, shape=(lags, inputs, outputs))).astype(dtype)
