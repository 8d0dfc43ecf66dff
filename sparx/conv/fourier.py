"""The spectral method on a GPU: real FFTs, with no loop. Blocks of time count as more batch.

The convolution and its gradients transform their operands alike, so that XLA does each only once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

SPECTRUM = 2**24
"""Past this many numbers in the transformed taps, time is cut into blocks to keep them few."""


class _Blocks(NamedTuple):
    number: int
    steps: int
    size: int
    """Of a transform, which holds a block's steps and the lags before them."""

    @classmethod
    def of(cls, steps: int, lags: int, synapses: int) -> "_Blocks":
        size = -(-(steps + lags - 1) // 32) * 32
        if size * synapses > SPECTRUM:
            size = min(size, max(64, 1 << (5 * lags // 2).bit_length()))
        return cls(-(-steps // (size - lags + 1)), size - lags + 1, size)

    def spectra(self, x: jax.Array, lead: int, length: int) -> jax.Array:
        """`[frequency, block, ...]`, of at most `length` steps each. `x` follows `lead` zeros."""
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        if self.number == 1:
            windows = jnp.pad(x, ((lead, 0), (0, 0), (0, 0)))[:, None]
        else:
            end = (self.number - 1) * self.steps + length - lead - len(x)
            padded = jnp.pad(x, ((lead, end), (0, 0), (0, 0)))
            windows = padded[np.arange(length)[:, None] + self.steps * np.arange(self.number)]
        return jnp.fft.rfft(windows, self.size, axis=0)

    def mixed(self, axes: str, a: jax.Array, b: jax.Array) -> jax.Array:
        product = jnp.einsum(axes, a, b, precision=jax.lax.Precision.HIGHEST)
        return jnp.fft.irfft(product, self.size, axis=0)


def slide(x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool) -> jax.Array:
    """As `direct.slide`."""
    steps = len(x) + sum(pads) - len(taps) + 1
    blocks = _Blocks.of(steps, len(taps), taps[0].size)
    windows = blocks.spectra(x, pads[0], blocks.size)
    filters = jnp.fft.rfft(taps.astype(windows.real.dtype), blocks.size, axis=0)
    if backward:
        y = blocks.mixed("fnbo,fio->fnbi", windows, filters.conj())[: blocks.steps]
    else:
        y = blocks.mixed("fnbi,fio->fnbo", windows, filters)[len(taps) - 1 :]
    return y.swapaxes(0, 1).reshape(-1, *y.shape[2:])[:steps].astype(x.dtype)


def overlap(x: jax.Array, y: jax.Array, lead: int) -> jax.Array:
    """As `direct.overlap`."""
    lags = len(x) + lead - len(y) + 1
    blocks = _Blocks.of(len(y), lags, x.shape[2] * y.shape[2])
    pair = blocks.spectra(x, lead, blocks.size), blocks.spectra(y, 0, blocks.steps).conj()
    return blocks.mixed("fnbi,fnbo->fio", *pair)[:lags][::-1].astype(x.dtype)
