"""`DelayedDense` beside DCLS: training and deployed speed, compile time, memory and streaming."""

import argparse
import json
import math
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import layer_sides as sides
import numpy as np

NAMED = [(100, 256, 140, 256, 25), (112, 64, 256, 256, 25), (500, 16, 128, 128, 101)]
LARGE = (1000, 64, 700, 512, 101)
"""For a GPU only."""
RANGES = [(10, 2000), (1, 256), (8, 700), (8, 700), (2, 301)]
MOST_WORK = 1e10
MOST_TAPS = 2e7


def random_shapes(count: int, seed: int) -> Iterator[tuple[int, ...]]:
    """Log-uniform on every axis, capped in multiplications and in the size of the kernel."""
    rng = np.random.default_rng(seed)
    while count:
        shape = tuple(round(math.exp(rng.uniform(*np.log(limits)))) for limits in RANGES)
        if math.prod(shape) <= MOST_WORK and math.prod(shape[2:]) <= MOST_TAPS:
            count -= 1
            yield shape


def elsewhere(python: str, *request: Any) -> float:
    # -I, so that another interpreter cannot find our sparx in place of its own.
    command = [python, "-I", sides.__file__, json.dumps(request)]
    return float(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def race(shape: Sequence[int], sigma: float, sparxml: str | None = None) -> float:
    ours, theirs = (sides.timed(side(shape, sigma)) for side in (sides.sparx, sides.dcls))
    work = f"sigma {sigma}" if sigma else "deployed"
    line = f"{shape!s:28}{work:11}DCLS {theirs * 1e3:7.1f} ms  ours {ours * 1e3:7.1f} ms"
    line += f"  ratio {theirs / ours:5.1f}"
    if sparxml:
        line += f"  sparxml {elsewhere(sparxml, 'time', 'sparx', shape, sigma) * 1e3:7.1f} ms"
    print(line, flush=True)
    return theirs / ours


def report_costs() -> None:
    import jax

    for taps in (5, 25, 101, 301):
        jax.clear_caches()
        started = time.perf_counter()
        sides.sparx((500, 16, 128, 128, taps), 0.5)
        print(f"tracing and compiling at K={taps}: {time.perf_counter() - started:.2f} s")
    if sys.platform == "linux":
        shape = NAMED[0] if sides.device() == "cpu" else LARGE
        for side, size in (("dcls", shape), ("sparx", shape), ("sparx", (1000, *NAMED[0][1:]))):
            added = elsewhere(sys.executable, "memory", side, size, 0.5)
            print(f"peak memory of training, {side}, {size}: {added / 1e6:.0f} MB")
    for sigma in (0, 0.5):
        print(f"one streamed step, 140 to 256, K=25, sigma {sigma}: {streamed(sigma) * 1e6:.0f} us")


def streamed(sigma: float) -> float:
    import jax

    from sparx.nn import DelayedDense

    layer, x = DelayedDense(256, 24), jax.numpy.ones((1, 1, 140))
    params = layer.init(jax.random.key(0), x, sigma)
    step = jax.jit(lambda variables, x: layer.apply(variables, x, sigma, mutable="state"))
    variables = {**params, **step(params, x)[1]}
    return sides.timed(lambda: jax.block_until_ready(step(variables, x)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sparxml", metavar="PYTHON", help="an interpreter that has sparxml")
    parser.add_argument("--shapes", type=int, default=30, help="how many random shapes")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    sides.use(options.device)
    for named in NAMED + [LARGE] * (options.device != "cpu"):
        for width in (0.5, 12, 0):
            race(named, width, options.sparxml)
    for width in (0.5, 0):
        ratios = [race(shape, width) for shape in random_shapes(options.shapes, options.seed)]
        mean = statistics.geometric_mean(ratios)
        print(f"random shapes: geometric mean {mean:.2f}, lowest {min(ratios):.2f}")
    report_costs()
