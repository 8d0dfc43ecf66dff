"""The peak memory of `sparx-train --recipe ssc` on random recordings as many and as large as SSC's.

It reads all three sets, and stops after a few steps of training.
"""

import gzip
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from sparx.datasets import read_shd
from sparx.train import Settings, fit

RECORDINGS = {"train": 75_466, "valid": 9_981, "test": 20_382}
EVENTS, STEPS = 8_500, 3


def write(path: Path, count: int) -> None:
    rng, plain = np.random.default_rng(count), path.with_suffix("")
    with h5py.File(plain, "w") as file:
        times = file.create_dataset("spikes/times", (count,), h5py.vlen_dtype(np.float16))
        units = file.create_dataset("spikes/units", (count,), h5py.vlen_dtype(np.uint16))
        when = np.sort(rng.random(EVENTS)).astype(np.float16) * np.float16(0.99)
        for n in range(count):
            times[n], units[n] = when, rng.integers(0, 700, EVENTS, np.uint16)
        file["labels"] = np.arange(count) % 35
    with plain.open("rb") as source, gzip.open(path, "wb", compresslevel=0) as packed:
        shutil.copyfileobj(source, packed)
    plain.unlink()


def report(what: str) -> None:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{what}: {time.monotonic() - started:.0f} s, and at most {peak:.1f} GB so far", flush=True
    )


def on_batch(done: int, total: int) -> None:
    if done > STEPS:
        report("training")
        sys.exit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder) / f"{name}.h5.gz" for name in RECORDINGS}
        for name, file in files.items():
            write(file, RECORDINGS[name])
        started = time.monotonic()
        data = {name: read_shd(file) for name, file in files.items()}
        report("reading")
        settings = Settings.of("ssc")
        fit(data["train"], data["test"], folder, settings, valid=data["valid"], on_batch=on_batch)
