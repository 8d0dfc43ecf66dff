"""One training step of the 140-256-256-20 network at T=100, B=256: ours beside the torch one."""

import argparse
import subprocess
import sys
import time
from typing import Any

import layer_sides as sides
import numpy as np

X = sides.operands((100, 256, 140, 1, 25))[0]
LABELS = np.arange(256) % 20


def in_sparx() -> sides.Work:
    import jax

    from sparx.models import SpikingMLP
    from sparx.train import recipe

    model, key = SpikingMLP.snn_delays(), jax.random.key(0)
    state = recipe.start(recipe.begin(model, key, 140))
    arguments = (
        state,
        recipe.Batch(jax.device_put(X), LABELS, (100, 256)),
        recipe.rates(20, 150),
        key,
    )
    started = time.perf_counter()
    compiled = recipe.step.lower(model, *arguments).compile()
    print(
        f"sparx: tracing and compiling took {time.perf_counter() - started:.1f} s", file=sys.stderr
    )
    return lambda: jax.block_until_ready(compiled(*arguments))


def in_torch() -> sides.Work:
    import torch

    from fidelity.suites.snn_delays.torch_network import Network
    from fidelity.suites.snn_delays.torch_training import Trainer

    trainer = Trainer(Network((140, 256, 256, 20), 25, dropout=0.4).to(sides.device()), 150)
    x, labels = (torch.from_numpy(array).to(sides.device()) for array in (X, LABELS))
    return sides.finished(lambda: trainer.step(x, labels))


def measured(side: str) -> Any:
    """In a process of its own, so that memory is not shared."""
    output = subprocess.run(
        [sys.executable, __file__, side, "--device", sides.device()],
        stdout=subprocess.PIPE,
        check=True,
    ).stdout
    seconds, memory = map(float, output.split())
    print(f"{side}: {seconds:.4f} s a step, {memory / 1e6:.0f} MB at its peak")
    return np.array([seconds, memory])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", nargs="?", choices=("sparx", "torch"), help="only this one")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    sides.use(options.device)
    if options.side:
        work = {"sparx": in_sparx, "torch": in_torch}[options.side]()
        added = sides.added_memory(work)
        print(sides.timed(work, 5), added)
    else:
        speed, memory = measured("torch") / measured("sparx")
        print(f"ours is {speed:.2f} times as fast, in {1 / memory:.2f} of the memory")
