"""Each function of `sparx` at a size and ten times it: the first call, and later ones."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from DCLS.construct.modules import Dcls1d
from layer_sides import Work, operands, timed
from many_recordings import write

from sparx import datasets, functional, interop, train
from sparx.models import SpikingMLP
from sparx.nn import delay_kernel

KEY = jax.random.key(0)
SMALL = ("--hidden", "64,64", "--epochs", "1", "--batch", "32")


def jitted(function: Callable[..., Any], *arguments: Any) -> Work:
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def jobs(times: int, folder: Path) -> dict[str, Work]:
    x, kernel, delay, currents = operands((100 * times, 16, 140, 256, 25))
    wide = Dcls1d(140, 256 * times, 1, dilated_kernel_size=25, version="gauss")
    params = interop.from_dcls(wide).variables["params"]
    model = SpikingMLP.snn_delays()
    variables = jax.jit(model.init)(KEY, x[:2, :2])
    state, batch = train.start(variables), train.Batch(x, np.arange(16))
    large = SpikingMLP.snn_delays(hidden=(256 * times, 256))
    weights, checkpoint = jax.jit(large.init)(KEY, x[:2, :2]), folder / "model.pt"
    events, file = np.linspace(0, 1, 8500 * times), folder / "spikes.h5.gz"
    write(file, 70 * times)
    data, settings = datasets.read_shd(file), train.Settings(hidden=(64, 64), epochs=1, batch=32)
    command = [
        str(Path(sys.executable).with_name("sparx-train")),
        "--train",
        str(file),
        "--test",
        str(file),
        *SMALL,
    ]

    def fresh() -> str:
        return tempfile.mkdtemp(dir=folder)

    return {
        "delay_kernel": jitted(lambda d: delay_kernel(d, 24, 0.5), np.tile(delay, times)),
        "delayed_dense": jitted(
            lambda *a: functional.delayed_dense(a[0], a[1], a[2], 0.5, 24), x, kernel, delay
        ),
        "li": jitted(functional.li, currents),
        "lif": jitted(functional.lif, currents),
        "step": jitted(lambda s, b: train.step(model, s, b, train.rates(0, 9), KEY), state, batch),
        "evaluate": jitted(lambda s, b: train.evaluate(model, s, b), state, batch),
        "from_dcls": lambda: interop.from_dcls(wide),
        "to_dcls": lambda: interop.to_dcls(params, 24, 0.5),
        "save_snn_delays": lambda: interop.save_snn_delays(checkpoint, large, weights),
        "load_snn_delays": lambda: interop.load_snn_delays(checkpoint),
        "bin_events": lambda: datasets.bin_events(events, np.arange(len(events)) % 700),
        "read_shd": lambda: datasets.read_shd(file),
        "fit": lambda: train.fit(data, data, fresh(), settings),
        "sparx-train": lambda: subprocess.run(
            [*command, "--out", fresh()], check=True, capture_output=True
        ),
    }


def measured(times: int) -> dict[str, tuple[float, float]]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, work in jobs(times, Path(folder)).items():
            started = time.perf_counter()
            work()
            first = time.perf_counter() - started
            found[name] = first, np.nan if name in ("fit", "sparx-train") else timed(work, 0.1)
    return found


if __name__ == "__main__":
    small, large = measured(1), measured(10)
    print("| Function | First call, s | Later calls, ms |")
    for name in small:
        (a, b), (c, d) = small[name], large[name]
        later = "" if np.isnan(b) else f"{b * 1e3:.3g}, {d * 1e3:.4g}"
        print(f"| `{name}` | {a:.2f}, {c:.2f} | {later} |")
