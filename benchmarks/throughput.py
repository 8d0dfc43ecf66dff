"""Cases a second: the harness, from a cold start, beside a plain Hypothesis test.

The plain test is the one that people write: free shapes, `arrays` for the values, a jitted JAX
layer against DCLS with gradients, and no oracle. Its JAX layer is the shortest one that works,
which compiles faster than sparx does.
"""

import argparse
import contextlib
import functools
import os
import tempfile
import threading
import time
from typing import Any

import psutil

import fidelity
from fidelity.reports import sentences


class TimeIsUp(KeyboardInterrupt):
    """Hypothesis lets this through without shrinking."""


def plain_test(seconds: float) -> float:
    import jax
    import jax.numpy as jnp
    import numpy as np
    import torch
    from hypothesis import HealthCheck, given, settings
    from hypothesis import strategies as st
    from hypothesis.extra.numpy import arrays

    from fidelity.suites.delayed_dense.layers import dcls_layer

    @functools.partial(jax.jit, static_argnums=0)
    def in_jax(taps: int, sigma: float, cotangent: Any, *operands: Any) -> Any:
        def layer(x: Any, kernel: Any, delay: Any, bias: Any) -> Any:
            lags = jnp.arange(taps)[::-1, None, None]
            weights = jax.nn.softmax(-0.5 * ((lags - delay) / sigma) ** 2, axis=0) * kernel
            layout = ("WNC", "WIO", "WNC")
            pads = [(taps - 1, 0)]
            return jax.lax.conv_general_dilated(x, weights, (1,), pads, None, None, layout) + bias

        y, pull_back = jax.vjp(layer, *operands)
        return y, *pull_back(cotangent)

    started, done = time.perf_counter(), 0

    @settings(
        max_examples=10**9, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data())
    def test(data: st.DataObject) -> None:
        nonlocal done
        steps, batch, inputs, outputs, taps = (
            data.draw(st.integers(1, n)) for n in (24, 4, 8, 8, 26)
        )

        def values(*shape: int, low: float = -4, high: float = 4) -> Any:
            return data.draw(arrays(np.float32, shape, elements=st.floats(low, high, width=32)))

        x, cotangent = values(steps, batch, inputs), values(steps, batch, outputs)
        delay = values(inputs, outputs, low=0, high=taps - 1)
        operands = (x, values(inputs, outputs), delay, values(outputs))
        sigma = data.draw(st.floats(0.5, 12))
        leaves = [torch.tensor(operand, requires_grad=True) for operand in operands]
        y = dcls_layer.layer(
            leaves[0], leaves[1], leaves[2], leaves[3], torch.tensor(sigma), taps - 1
        )
        theirs = (y, *torch.autograd.grad(y, leaves, torch.tensor(cotangent)))
        for a, b in zip(in_jax(taps, sigma, cotangent, *operands), theirs, strict=True):
            np.testing.assert_allclose(a, b.detach(), rtol=1e-2, atol=1e-1)
        done += 1
        if time.perf_counter() - started > seconds:
            raise TimeIsUp

    with contextlib.suppress(TimeIsUp):
        test()
    return done / (time.perf_counter() - started)


def harness(label: str, cases: int | None) -> float:
    peak, finished = 0, threading.Event()

    def watch() -> None:
        nonlocal peak
        while not finished.wait(0.2):
            with contextlib.suppress(psutil.NoSuchProcess):
                family = psutil.Process().children(recursive=True)
                peak = max([peak, *(process.memory_info().rss for process in family)])

    threading.Thread(target=watch).start()
    started = time.perf_counter()
    try:
        (run,) = fidelity.check("delayed-dense", cases=cases).suites
    finally:
        finished.set()
    seconds = time.perf_counter() - started
    # Only cases that went through both layers and the oracle count.
    complete = sum(r.cases for r in run.results if (r.reference, r.quantity) == ("dcls", "output"))
    print(
        f"{label}: {complete:,} cases on {run.search.shapes} shapes in {seconds:.1f} s, "
        f"{complete / seconds:.0f} a second, {peak / 1e9:.2f} GB a process, verdict {run.verdict}"
    )
    for failure in run.failures:
        print(failure.row, *sentences.failure_lines(failure), sep="\n  ")
    return complete / seconds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=55_000, help="about a minute's worth")
    parser.add_argument("--seconds", type=float, default=30, help="for the plain test")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as caches:
        os.environ["FIDELITY_CACHE"] = f"{caches}/default"
        rates = {name: harness(name, None) for name in ("default check, cold", "the same, warm")}
        os.environ["FIDELITY_CACHE"] = f"{caches}/long"
        rates["long check, cold"] = harness("long check, cold", options.cases)
    baseline = plain_test(options.seconds)
    print(f"plain Hypothesis test: {baseline:.1f} cases a second")
    for name, rate in rates.items():
        print(f"{name}: {rate / baseline:.0f} times as many")
