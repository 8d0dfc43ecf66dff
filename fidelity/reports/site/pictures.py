"""An array as a grid of shaded cells. The templates draw it, and the stylesheet colours it."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fidelity.text import figure

COLUMNS, ROWS, SHADES = 64, 24, 4


class Picture(NamedTuple):
    caption: str
    columns: int
    rows: int
    cells: dict[int, str]
    """An SVG path for each shade, from -`SHADES` to `SHADES`. Zeros have none."""
    marks: dict[str, tuple[int, int]]
    """The cell of each marked element."""


def of(array: np.ndarray, marked: dict[str, Sequence[int]]) -> Picture:
    """The first axis runs across, and the others down. A cell shows its largest element."""
    grid = np.nan_to_num(array.astype(float).reshape(len(array), -1), posinf=0, neginf=0)
    across, down = (
        -(-size // most) for size, most in zip(grid.shape, (COLUMNS, ROWS), strict=True)
    )
    grid = np.pad(grid, ((0, -len(grid) % across), (0, -grid.shape[1] % down)))
    blocks = grid.reshape(len(grid) // across, across, -1, down)
    high, low = blocks.max((1, 3)), blocks.min((1, 3))
    values = np.where(high >= -low, high, low)
    shades = np.sign(values) * np.ceil(SHADES * (np.abs(values) / (np.abs(values).max() or 1)))
    cells: dict[int, str] = defaultdict(str)
    for x, y in np.argwhere(shades).tolist():
        cells[int(shades[x, y])] += f"M{x} {y}h1"
    places = {
        name: divmod(int(np.ravel_multi_index(index, array.shape)), array.size // len(array))
        for name, index in marked.items()
        if len(index) == array.ndim and all(i < n for i, n in zip(index, array.shape, strict=True))
    }
    caption = f"from {figure(float(array.min()))} to {figure(float(array.max()))}"
    caption = caption if array.min() != array.max() else f"all {figure(float(array.min()))}"
    caption += f"; a cell is the largest of {across * down} elements" * (across * down > 1)
    marks = {name: (x // across, y // down) for name, (x, y) in places.items()}
    return Picture(caption, *values.shape, dict(cells), marks)  # type: ignore[call-arg]
