"""SpikingJelly's `LIFNode` as a subject."""

import logging
import math
from typing import Any

logging.getLogger("torch._library.triton").setLevel(logging.ERROR)  # it reports having no GPU
from spikingjelly.activation_based import neuron as nodes  # noqa: E402
from spikingjelly.activation_based import surrogate  # noqa: E402


def neuron(x: Any, tau: Any, threshold: Any, alpha: Any, mode: str) -> Any:
    fires = mode != "integrator"
    node = nodes.LIFNode(
        tau=-1 / math.expm1(-1 / float(tau)),  # it keeps 1 - 1 / tau of the membrane
        decay_input=False,
        v_threshold=float(threshold) if fires else 1e9,
        v_reset=None if mode.startswith("subtract") else 0.0,
        surrogate_function=surrogate.ATan(float(alpha)),
        detach_reset=mode.endswith("-detached") or not fires,
        step_mode="m",
        store_v_seq=not fires,
    )
    spikes = node(x)
    return spikes if fires else node.v_seq
