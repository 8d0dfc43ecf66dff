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
        part = pallas.ds(depth * DEPTH, DEPTH)
        left = x[pallas.ds(at[0] * TILE + lag * batch, TILE), part]
        return jnp.dot(left, taps[lag, part, pallas.ds(at[1] * TILE, TILE)], precision="highest")

    operands = _rows(x, pads), _padded(taps, 1, DEPTH, TILE)
    y = _sum(needed, term, lags * turns, operands, (rows, outputs), interpret)
    return y.reshape(-1, batch, outputs).astype(x.dtype)


def overlap(
    needed: jax.Array, x: jax.Array, y: jax.Array, lead: int, interpret: bool, count: bool = False
) -> jax.Array:
    """As `direct.overlap`. With `count`, how often neither is 0, which TF32 gives exactly."""
    (steps, batch, outputs), inputs = y.shape, x.shape[2]
    lags, tiles = len(x) + lead - steps + 1, -(-inputs // TILE)

    def term(turn: jax.Array, at: list[jax.Array], x: Any, y: Any) -> jax.Array:
        (lag, tile), first = _divmod(at[0], tiles), turn * DEPTH
        left = x[pallas.ds(first + (lags - 1 - lag) * batch, DEPTH), pallas.ds(tile * TILE, TILE)]
        right = y[pallas.ds(first, DEPTH), pallas.ds(at[1] * TILE, TILE)]
        # A NaN must not meet the zeros after the end of `y`.
        real = first + jax.lax.broadcasted_iota(jnp.int32, left.shape, 0) < steps * batch
        left = jnp.where(real, left, 0)
        if count:
            left, right = ((each != 0).astype(jnp.float32) for each in (left, right))
        return jax.lax.dot_general(
            left, right, (([0], [0]), ((), ())), "default" if count else "highest"
        )

    operands, turns = (_rows(x, (lead, 0)), _rows(y, (0, 0))), -(-steps * batch // DEPTH)
    taps = _sum(needed, term, turns, operands, (lags * tiles * TILE, outputs), interpret)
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
    offsets = jnp.pad((start * rows).astype(jnp.int32), ((0, 0), (0, -outputs % OUTPUTS)))

    def fill(at: list[jax.Array], traces: Any, weights: Any, offsets: Any, result: Any) -> None:
        def add(i: jax.Array, totals: list[jax.Array]) -> list[jax.Array]:
            def delivered(j: jax.Array) -> jax.Array:
                return weights[i, j] * traces[at[0], i, pallas.ds(at[2] * RUN + offsets[i, j], RUN)]

            return [total + delivered(at[1] * OUTPUTS + n) for n, total in enumerate(totals)]

        zeros = [jnp.zeros(RUN, jnp.float32)] * OUTPUTS
        for n, total in enumerate(jax.lax.fori_loop(jnp.int32(0), jnp.int32(inputs), add, zeros)):
            result[0, n, :] = total

    operands, shape = (
        (traces, _padded(weight, 1, OUTPUTS), offsets),
        (chunks, outputs, steps * rows),
    )
    y = _blocks(needed, fill, operands, shape, (1, OUTPUTS, RUN), interpret)
    y = y.reshape(chunks, outputs, steps, rows).transpose(2, 0, 3, 1)
    return y.reshape(steps, -1, outputs)[:, :batch].astype(x.dtype)


def _divmod(n: jax.Array, by: int) -> tuple[jax.Array, jax.Array]:
    return jax.lax.div(n, jnp.int32(by)), jax.lax.rem(n, jnp.int32(by))


def _padded(array: jax.Array, *multiples: int) -> jax.Array:
    ends = [(0, -size % each) for size, each in zip(array.shape, multiples, strict=True)]
    return jnp.pad(array.astype(jnp.float32), ends)


def _rows(x: jax.Array, pads: tuple[int, int]) -> jax.Array:
    """Time and batch as one axis, with room for a tile that starts in any row."""
    before, after = (each * x.shape[1] for each in pads)
    return _padded(jnp.pad(x.reshape(-1, x.shape[2]), ((before, after + TILE), (0, 0))), 1, TILE)


def _sum(
    needed: jax.Array,
    term: Callable[..., jax.Array],
    turns: int,
    operands: tuple[jax.Array, ...],
    shape: tuple[int, int],
    interpret: bool,
) -> jax.Array:
    def fill(at: list[jax.Array], *refs: Any) -> None:
        refs[-1][...] = jax.lax.fori_loop(
            jnp.int32(0),
            jnp.int32(turns),
            lambda turn, total: total + term(turn, at, *refs[:-1]),
            jnp.zeros((TILE, TILE), jnp.float32),
        )

    return _blocks(needed, fill, operands, shape, (TILE, TILE), interpret)


def _blocks(
    needed: jax.Array,
    fill: Callable[..., None],
    operands: tuple[jax.Array, ...],
    shape: tuple[int, ...],
    block: tuple[int, ...],
    interpret: bool,
) -> jax.Array:
    """An array of `shape`. `fill(which block, *whole operands, the block)` writes each block."""
    grid = tuple(-(-size // each) for size, each in zip(shape, block, strict=True))

    def kernel(needed: Any, *refs: Any) -> None:
        at = [pallas.program_id(axis) for axis in range(len(grid))]
        pallas.when(needed[0] != 0)(lambda: fill(at, *refs))

    result = pallas.pallas_call(
        kernel,
        jax.ShapeDtypeStruct([n * each for n, each in zip(grid, block, strict=True)], jnp.float32),
        grid=grid,
        out_specs=pallas.BlockSpec(block, lambda *at: at),
        compiler_params=triton.CompilerParams(num_warps=4, num_stages=2),
        interpret=interpret,
    )(jnp.int32(needed).reshape(1), *operands)
    return result[tuple(slice(size) for size in shape)]
