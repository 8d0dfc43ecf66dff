"""One timed call of each implementation. Run as a script, it serves another interpreter.

It needs only the packages of the side that it is asked for.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Work = Callable[[], Any]


def use(device: str) -> None:
    """Before a framework starts. It goes in the environment, so that child processes follow."""
    os.environ.update(JAX_PLATFORMS=device, XLA_PYTHON_CLIENT_PREALLOCATE="false")


def device() -> str:
    return os.environ.get("JAX_PLATFORMS") or "cpu"


def finished(work: Work) -> Work:
    """For torch, whose calls on a GPU return before they are done. cuDNN gets to autotune."""
    import torch

    torch.backends.cudnn.benchmark = True

    def waited() -> None:
        work()
        torch.cuda.synchronize()

    return work if device() == "cpu" else waited


def operands(shape: Sequence[int]) -> list[np.ndarray]:
    """Spikes at 10%, weights, delays and a cotangent."""
    steps, batch, inputs, outputs, taps = shape
    rng = np.random.default_rng(0)
    return [
        (rng.random((steps, batch, inputs), np.float32) < 0.1).astype(np.float32),
        rng.standard_normal((inputs, outputs), np.float32) / inputs**0.5,
        rng.random((inputs, outputs), np.float32) * (taps - 1),
        rng.standard_normal((steps, batch, outputs), np.float32),
    ]


def sparx(shape: Sequence[int], sigma: float, **options: Any) -> Work:
    """Whichever `sparx` this interpreter has. Sigma is traced, as a schedule's would be."""
    import jax

    from sparx.nn import DelayedDense

    layer = DelayedDense(shape[3], shape[4] - 1, use_bias=False, **options)

    def forward(x: Any, kernel: Any, delay: Any, sigma: Any) -> Any:
        return layer.apply({"params": {"kernel": kernel, "delay": delay}}, x, sigma)

    def train(x: Any, kernel: Any, delay: Any, cotangent: Any, sigma: Any) -> Any:
        y, pull_back = jax.vjp(lambda *a: forward(a[0], a[1], a[2], sigma), x, kernel, delay)
        return y, pull_back(cotangent)

    def deploy(x: Any, kernel: Any, delay: Any, *unused: Any) -> Any:
        return forward(x, kernel, delay, 0)

    x, kernel, delay, cotangent = operands(shape)
    delay = {"axonal": delay[:, :1], "dendritic": delay[:1]}.get(
        options.get("delay_type", ""), delay
    )
    arguments = jax.device_put([x, kernel, delay, cotangent, np.float32(sigma)])
    compiled = jax.jit(train if sigma else deploy).lower(*arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments))


def dcls(shape: Sequence[int], sigma: float) -> Work:
    """In its own layout, with its width frozen and its input padded as SNN-delays pads it."""
    import torch
    from DCLS.construct.modules import Dcls1d

    x, kernel, delay, cotangent = (torch.from_numpy(a).to(device()) for a in operands(shape))
    x, cotangent = (a.permute(1, 2, 0).contiguous() for a in (x, cotangent))
    taps, version = shape[4], "gauss" if sigma else "max"
    layer = Dcls1d(shape[2], shape[3], 1, dilated_kernel_size=taps, bias=False, version=version)
    layer.to(device())
    position = (taps - 1 - taps // 2 - delay).T[None, :, :, None].contiguous()
    layer.weight.data = kernel.T[:, :, None].contiguous()
    layer.P.data = position if sigma else position.round()
    layer.SIG.requires_grad_(False).fill_(max(0, sigma - 0.27))
    x.requires_grad_()

    def work() -> Any:
        with torch.set_grad_enabled(bool(sigma)):
            y = layer(torch.nn.functional.pad(x, (taps - 1, 0)))
        return torch.autograd.grad(y, [x, layer.weight, layer.P], cotangent) if sigma else y

    return finished(work)


def timed(work: Work, budget: float = 0.6) -> float:
    """The median time of at least three calls, after one that is not counted."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def added_memory(work: Work) -> float:
    """The most bytes that three calls hold beyond what was there before them. Linux only.

    On a GPU it is the most that the framework has ever held, operands included.
    """
    from pathlib import Path

    if device() != "cpu":
        work()
        if "jax" in sys.modules:
            return float(sys.modules["jax"].devices()[0].memory_stats()["peak_bytes_in_use"])
        return float(sys.modules["torch"].cuda.max_memory_allocated())

    def read(field: str) -> float:
        lines = Path("/proc/self/status").read_text().splitlines()
        return 1024 * float(next(line for line in lines if line.startswith(field)).split()[1])

    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    for _ in range(3):
        work()
    return read("VmHWM") - before


if __name__ == "__main__":
    measure, side, shape, sigma = json.loads(sys.argv[1])
    measures: dict[str, Callable[[Work], float]] = {"time": timed, "memory": added_memory}
    print(measures[measure]((sparx if side == "sparx" else dcls)(shape, sigma)))
