"""One training step of the 140-256-256-20 network at T=100, B=256: ours beside the torch one."""

import subprocess
import sys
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
    state = recipe.start(recipe.initial_variables(model, key, 140))
    arguments = (
        state,
        recipe.Batch(jax.device_put(X), LABELS, (100, 256)),
        recipe.rates(20, 150),
        key,
    )
    compiled = recipe.step.lower(model, *arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments))


def in_torch() -> sides.Work:
    import torch

    from fidelity.suites.snn_delays.torch_network import Network, Trainer

    trainer = Trainer(Network((140, 256, 256, 20), 25, dropout=0.4), 150)
    return lambda: trainer.step(torch.from_numpy(X), torch.from_numpy(LABELS))


def measured(side: str) -> Any:
    """In a process of its own, so that memory is not shared."""
    output = subprocess.run(
        [sys.executable, __file__, side], stdout=subprocess.PIPE, check=True
    ).stdout
    seconds, memory = map(float, output.split())
    print(f"{side}: {seconds:.3f} s a step, {memory / 1e6:.0f} MB at its peak")
    return np.array([seconds, memory])


if __name__ == "__main__":
    if sys.argv[1:]:
        work = {"sparx": in_sparx, "torch": in_torch}[sys.argv[1]]()
        added = sides.added_memory(work)
        print(sides.timed(work, 5), added)
    else:
        speed, memory = measured("torch") / measured("sparx")
        print(f"ours is {speed:.2f} times as fast, in {1 / memory:.2f} of the memory")
