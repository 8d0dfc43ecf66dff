"""The spectral method on a GPU: real FFTs, with no loop. Blocks of time count as more batch."""

import jax
import jax.numpy as jnp
import numpy as np

SPECTRUM = 2**24
"""Past this many numbers in the transformed taps, time is cut into blocks to keep them few."""


def slide(x: jax.Array, taps: jax.Array, pads: tuple[int, int], backward: bool) -> jax.Array:
    """As `direct.slide`."""
    taps = taps[::-1].swapaxes(1, 2) if backward else taps
    lags, (_, batch, inputs), outputs = len(taps), x.shape, taps.shape[2]
    steps = len(x) + sum(pads) - lags + 1
    size = -(-(steps + lags - 1) // 32) * 32
    if size * inputs * outputs > SPECTRUM:
        size = min(size, max(64, 1 << (5 * lags // 2).bit_length()))
    block = size - lags + 1
    blocks = -(-steps // block)

    wide = jnp.promote_types(x.dtype, jnp.float32)
    end = blocks * block + lags - 1 - pads[0] - len(x)
    padded = jnp.pad(x.astype(wide), ((pads[0], end), (0, 0), (0, 0)))
    if blocks == 1:
        windows = padded[:, None]
    else:
        windows = padded[np.arange(size)[:, None] + block * np.arange(blocks)]
    pair = jnp.fft.rfft(windows, axis=0), jnp.fft.rfft(taps.astype(wide), size, axis=0)
    mixed = jnp.einsum("fnbi,fio->fnbo", *pair, precision=jax.lax.Precision.HIGHEST)
    y = jnp.fft.irfft(mixed, size, axis=0)[lags - 1 :]
    return y.swapaxes(0, 1).reshape(-1, batch, outputs)[:steps].astype(x.dtype)
