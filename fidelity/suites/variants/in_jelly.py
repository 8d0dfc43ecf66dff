"""SpikingJelly's `ParametricLIFNode` as a subject."""

from typing import Any

from fidelity.suites.neurons.jelly_neuron import nodes, surrogate


def spikingjelly(x: Any, leak: Any, mode: str) -> Any:
    fires = mode != "integrator"
    node = nodes.ParametricLIFNode(
        decay_input=False,
        v_threshold=1.0 if fires else 1e9,
        surrogate_function=surrogate.ATan(5.0),
        detach_reset=True,
        step_mode="m",
        store_v_seq=not fires,
    )
    del node.w  # so that a plain tensor can stand in
    node.w = leak
    spikes = node(x)
    return spikes if fires else node.v_seq
