"""What each method should cost on a CPU, and how the spectral one cuts up its work.

Costs are in multiplications of a large matrix product. Only their ratios matter.
"""

import functools
from typing import NamedTuple

MOVE = 60
"""Writing a number to memory and reading it back."""
NARROW = 12
"""A matrix product runs at half speed when its inner or outer width is this small."""
CALL = 2_000_000
"""Starting a few small steps."""
TILE = 4_000_000
"""The most numbers in one tile's input and output, which keeps it near the cache."""
FRESH = 8_000_000
"""A temporary of more numbers gets fresh pages in each call, which costs more than it saves."""
SPECTRUM = 2**24
"""The most numbers of the transformed taps that exist at once."""


class Shape(NamedTuple):
    steps: int
    batch: int
    inputs: int
    outputs: int
    taps: int


class Tiling(NamedTuple):
    """A tile is `blocks` blocks of `block` output steps, for `rows` recordings."""

    cost: float
    block: int
    blocks: int
    rows: int
    down: int
    """The number of tiles along time."""
    across: int
    """The number along the batch."""
    groups: int
    """The frequencies are taken in this many groups."""
    transposed: bool
    """XLA runs stacked products of a middling size on one core, unless the left is transposed."""


def even_parts(size: int, most: int) -> tuple[int, int]:
    """The fewest equal parts of at most `most` that cover `size`: how many, and how long."""
    count = -(-size // most)
    return count, -(-size // count)


def _product(shape: Shape) -> float:
    """One row times the weight matrix."""
    return (shape.inputs + NARROW) * (shape.outputs + NARROW)


@functools.lru_cache(maxsize=256)
def tiling(shape: Shape) -> Tiling:
    """The cheapest of a few block lengths."""
    lengths = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384)
    return min(_tiling(shape, *even_parts(shape.steps, most)) for most in lengths)


def _tiling(shape: Shape, count: int, block: int) -> Tiling:
    _, batch, inputs, outputs, taps = shape
    size = block + taps - 1
    products, synapses = 1.5 * size, inputs * outputs
    columns = max(128, TILE // (size * (inputs + outputs)))
    across, rows = even_parts(batch, columns)
    down, blocks = even_parts(count, max(1, columns // rows))
    width, spectrum = blocks * rows, products * synapses
    groups = 1 if spectrum <= SPECTRUM / 4 else max(3, int(spectrum / SPECTRUM) + 1)
    transposed = 2**21 <= width * synapses < 2**23 and min(inputs, outputs) >= 128
    # The transforms, being wide and flat, run at about half the speed of a square product.
    transforms = (2 * size + MOVE) * inputs + (2 * block + MOVE) * outputs
    per_column = products * (1.5 * _product(shape) + transforms)
    per_column += MOVE * (size * inputs + groups * block * outputs)
    per_tile = spectrum * (taps + 2 * MOVE) + groups * CALL
    cost = down * across * (width * per_column + per_tile)
    return Tiling(cost, block, blocks, rows, down, across, groups, transposed)


def narrows(shape: Shape) -> bool:
    """Whether the outputs are so few that all lags are best taken in one wide product."""
    steps, batch, inputs, outputs, taps = shape
    few = taps <= 32 and outputs <= 48 and taps * outputs <= inputs
    return few and steps * batch * taps * outputs < FRESH


def by_recording(shape: Shape) -> bool:
    """Whether two transpositions pay, so that the lags of these few inputs lie side by side."""
    steps, batch, inputs, outputs, taps = shape
    few = taps >= 4 and inputs <= 20 and outputs <= 16 * taps
    return few and 50_000 < steps * batch * inputs < TILE and steps * batch * outputs < FRESH


def direct(shape: Shape) -> float:
    steps, batch, inputs, outputs, taps = shape
    row = (inputs + MOVE) * outputs if narrows(shape) else _product(shape)
    return 1.15 * taps * (steps * batch * row + MOVE * inputs * outputs)


def gathered(shape: Shape) -> float:
    """The deployed layer's own method, whose multiplications each need a load from memory."""
    steps, batch, inputs, outputs, _ = shape
    return steps * batch * (5 * max(inputs + 8, 32) * outputs + 5 * MOVE * (inputs + outputs))


def gathers_gradient(shape: Shape, wanted: str) -> bool:
    """Whether that beats a dense convolution for a gradient. The weights' needs two loads."""
    return gathered(shape) * (2.5 if wanted == "w" else 1) + 10 * CALL < direct(shape)
