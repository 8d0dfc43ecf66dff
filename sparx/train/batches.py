"""From recordings to batches on the devices."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from sparx.datasets import Recordings, class_numbers
from sparx.train.recipe import Batch

BUCKET = 16
"""Lengths are padded to a multiple of this, so that a few compilations serve every batch."""


def batches(
    data: Recordings, order: np.ndarray, size: int, mesh: jax.sharding.Mesh, masks: bool = True
) -> Iterator[Batch]:
    """Each batch padded to a bucket of lengths, and split over the devices.

    For a model that `masks` what is only padding, all batches also get one width.
    """
    rows = -(-min(size, len(order)) // mesh.size) * mesh.size
    # An accelerator compiles slowly and pads cheaply, so there all batches have one length.
    bucket = BUCKET if mesh.devices.flat[0].platform == "cpu" else max(map(len, data.counts))

    labels = class_numbers(data.labels)

    def prepare(first: int) -> Batch:
        which = order[first : first + size]
        x, spare = data.batch(which), (rows - len(which)) * masks
        padded = np.pad(x, ((0, -len(x) % bucket), (0, spare), (0, 0)))
        return Batch(
            jax.device_put(padded, jax.NamedSharding(mesh, jax.P(None, "batch"))),
            jax.device_put(
                np.pad(labels[which], (0, spare)), jax.NamedSharding(mesh, jax.P("batch"))
            ),
            (len(x) if masks else len(padded), len(which)),
        )

    with ThreadPoolExecutor(1) as thread:  # each is prepared while the one before it is in use
        coming = thread.submit(prepare, 0)
        for first in range(size, len(order), size):
            batch, coming = coming.result(), thread.submit(prepare, first)
            yield batch
        yield coming.result()
