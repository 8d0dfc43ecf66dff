"""The time and memory of `assert_agree` on large arrays, each size in a fresh process."""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor


def measure(name: str, elements: int) -> str:
    import jax
    import numpy as np
    import torch.nn.functional as F

    import fidelity

    port, reference = {
        "gelu": (lambda x: jax.nn.gelu(x, approximate=False), F.gelu),
        "softmax": (jax.nn.softmax, lambda x: x.softmax(-1)),
        "layer norm": (
            lambda x: (x - x.mean(-1, keepdims=True)) / (x.var(-1, keepdims=True) + 1e-5) ** 0.5,
            lambda x: F.layer_norm(x, x.shape[-1:]),
        ),
    }[name]
    x = np.random.default_rng(0).standard_normal((elements // 1000, 1000), np.float32)
    started = time.perf_counter()
    fidelity.assert_agree(("jax", port), ("torch", reference), x)
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{name}, {elements:,} elements: {seconds:.1f} s, {peak:.2f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[10**6, 10**7])
    sizes = parser.parse_args().sizes
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name in ("gelu", "softmax", "layer norm"):
            for size in sizes:
                print(pool.submit(measure, name, size).result(), flush=True)
