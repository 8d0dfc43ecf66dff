"""The exact routes as GPU kernels that do nothing unless they are `needed`.

XLA reads the condition of a branch on the host, which stalls the GPU. A kernel reads it on the
device. The result of one that is not needed is undefined, so the caller selects it away.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas
from jax.experimental.pallas import triton

from sparx.conv.cost import even_parts

TILE, DEPTH = 64, 32
"""A product's result is cut into squares, and each sums `DEPTH` terms at a turn."""
RUN, OUTPUTS = 512, 8
"""A block of the deployed layer: so many values of so many outputs, which share what they read."""


def slide(
    needed: jax.Array,
    x: jax.Array,
    taps: jax.Array,
    pads: tuple[int, int],
    backward: bool,
    interpret: bool,
) -> jax.Array:
    """As `direct.slide`."""
    taps = taps.swapaxes(1, 2) if backward else taps[::-1]
    (lags, inputs, outputs), batch = taps.shape, x.shape[1]
    rows, turns = (len(x) + sum(pads) - lags + 1) * batch, -(-inputs // DEPTH)

    def term(turn: jax.Array, at: list[jax.Array], x: Any, taps: Any) -> jax.Array:
        lag, depth = _divmod(turn, turns)
        left = _tile(x, at[0] * TILE + (lag - pads[0]) * batch, depth * DEPTH, (TILE, DEPTH))
        first, end = lag * inputs + depth * DEPTH, (lag + 1) * inputs
        return jnp.dot(
            left, _tile(taps, first, at[1] * TILE, (DEPTH, TILE), end), precision="highest"
        )

    y = _sum(needed, term, lags * turns, (x, taps), (rows, outputs), interpret)
    return y.reshape(-1, batch, outputs).astype(x.dtype)


def overlap(
    needed: jax.Array, x: jax.Array, y: jax.Array, lead: int, interpret: bool, count: bool = False
) -> jax.Array:
    """As `direct.overlap`. With `count`, how often neither is 0, which TF32 gives exactly."""
    (steps, batch, outputs), inputs = y.shape, x.shape[2]
    lags, tiles = len(x) + lead - steps + 1, -(-inputs // TILE)

    def term(turn: jax.Array, at: list[jax.Array], x: Any, y: Any) -> jax.Array:
        (lag, tile), first = _divmod(at[0], tiles), turn * DEPTH
        shift = (lags - 1 - lag - lead) * batch
        # A NaN must not meet the zeros after the end of `y`.
        left = _tile(x, first + shift, tile * TILE, (DEPTH, TILE), steps * batch + shift)
        right = _tile(y, first, at[1] * TILE, (DEPTH, TILE))
        if count:
            left, right = ((each != 0).astype(jnp.float32) for each in (left, right))
        precision = "default" if count else "highest"
        return jax.lax.dot_general(left, right, (([0], [0]), ((), ())), precision)

    shape = (lags * tiles * TILE, outputs)
    taps = _sum(needed, term, -(-steps * batch // DEPTH), (x, y), shape, interpret)
    return taps.reshape(lags, -1, outputs)[:, :inputs].astype(x.dtype)


def deliver(
    needed: jax.Array,
    x: jax.Array,
    weight: jax.Array,
    start: jax.Array,
    lead: int,
    steps: int,
    interpret: bool,
) -> jax.Array:
    """As `deployed.deliver`."""
    (_, batch, inputs), outputs = x.shape, weight.shape[1]
    chunks, rows = even_parts(batch, max(1, RUN // steps))
    traces = jnp.pad(x.astype(jnp.float32), ((lead, 0), (0, chunks * rows - batch), (0, 0)))
    traces = traces.reshape(-1, chunks, rows, inputs).transpose(1, 3, 0, 2)
    traces = jnp.pad(traces.reshape(chunks, inputs, -1), ((0, 0), (0, 0), (0, RUN)))
    synapses = weight.astype(jnp.float32), (start * rows).astype(jnp.int32)
    weights, offsets = (jnp.pad(each, ((0, 0), (0, -outputs % OUTPUTS))) for each in synapses)

    def fill(at: list[jax.Array], traces: Any, weights: Any, offsets: Any, result: Any) -> None:
        def add(i: jax.Array, totals: list[jax.Array]) -> list[jax.Array]:
            def delivered(j: jax.Array) -> jax.Array:
                return weights[i, j] * traces[at[0], i, pallas.ds(at[2] * RUN + offsets[i, j], RUN)]

            return [total + delivered(at[1] * OUTPUTS + n) for n, total in enumerate(totals)]

        zeros = [jnp.zeros(RUN, jnp.float32)] * OUTPUTS
        for n, total in enumerate(jax.lax.fori_loop(jnp.int32(0), jnp.int32(inputs), add, zeros)):
            result[at[0], at[1] * OUTPUTS + n, pallas.ds(at[2] * RUN, RUN)] = total

    grid = (chunks, -(-outputs // OUTPUTS), -(-steps * rows // RUN))
    shape = (chunks, grid[1] * OUTPUTS, grid[2] * RUN)
    y = _if_needed(needed, fill, (traces, weights, offsets), shape, grid, interpret)
    y = y[:, :outputs, : steps * rows].reshape(chunks, outputs, steps, rows).transpose(2, 0, 3, 1)
    return y.reshape(steps, -1, outputs)[:, :batch].astype(x.dtype)


def _divmod(n: jax.Array, by: int) -> tuple[jax.Array, jax.Array]:
    return jax.lax.div(n, jnp.int32(by)), jax.lax.rem(n, jnp.int32(by))


def _window(matrix: Any, row: Any, column: Any, shape: tuple[int, int]) -> tuple[Any, Any, Any]:
    """A part of `matrix`, which of its elements exist, and the row of each."""
    rows = row + jax.lax.broadcasted_iota(jnp.int32, shape, 0)
    columns = column + jax.lax.broadcasted_iota(jnp.int32, shape, 1)
    inside = (rows >= 0) & (rows < matrix.shape[0]) & (columns < matrix.shape[1])
    return matrix.at[rows, columns], inside, rows


def _tile(matrix: Any, row: Any, column: Any, shape: tuple[int, int], end: Any = None) -> jax.Array:
    """Zeros stand in outside `matrix`, and from the row `end` on, so that no operand is copied."""
    part, inside, rows = _window(matrix, row, column, shape)
    mask = inside if end is None else inside & (rows < end)
    return triton.load(part, mask=mask, other=0.0).astype(jnp.float32)


def _sum(
    needed: jax.Array,
    term: Callable[..., jax.Array],
    turns: int,
    operands: tuple[jax.Array, ...],
    shape: tuple[int, int],
    interpret: bool,
) -> jax.Array:
    """`term` gets the operands as matrices, with their last axis as the columns."""

    def fill(at: list[jax.Array], *refs: Any) -> None:
        total = jax.lax.fori_loop(
            jnp.int32(0),
            jnp.int32(turns),
            lambda turn, total: total + term(turn, at, *refs[:-1]),
            jnp.zeros((TILE, TILE), jnp.float32),
        )
        part, inside, _ = _window(refs[-1], at[0] * TILE, at[1] * TILE, (TILE, TILE))
        triton.store(part, total, mask=inside)

    matrices = tuple(each.reshape(-1, each.shape[-1]) for each in operands)
    grid = tuple(-(-size // TILE) for size in shape)
    return _if_needed(needed, fill, matrices, shape, grid, interpret)


def _if_needed(
    needed: jax.Array,
    fill: Callable[..., None],
    operands: tuple[jax.Array, ...],
    shape: tuple[int, ...],
    grid: tuple[int, ...],
    interpret: bool,
) -> jax.Array:
    """An array of `shape`, of which `fill(place in the grid, *operands, it)` writes one block."""

    def kernel(needed: Any, *refs: Any) -> None:
        at = [pallas.program_id(axis) for axis in range(len(grid))]
        pallas.when(needed[0] != 0)(lambda: fill(at, *refs))

    return pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(shape, jnp.float32),
        grid=grid,
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        interpret=interpret,
    )(jnp.int32(needed).reshape(1), *operands)
