"""The `learned-tau` suite."""

from dataclasses import replace
from pathlib import Path

from fidelity.cases.input import Input
from fidelity.operation.declare import Operation

HERE = Path(__file__).parent

_DECLARED = Operation(
    "learned-tau",
    subject=f"jax:{HERE}/in_sparx_neurons.py:sparx",
    reference=f"torch:{HERE}/in_jelly.py:spikingjelly",
    oracle=f"torch:{HERE}/definitions.py:neuron",
    inputs={"x": Input("T N", -2, 3), "leak": Input("", -3, 6)},
    output="T N",
    sizes={"T": (1, 24), "N": (1, 64)},
    modes={
        "firing": "the paper's neuron, with a learned time constant",
        "integrator": "its readout, which never fires",
        "nnx-streamed": "the NNX module, with its input in chunks",
    },
    shapes=[{"T": 5, "N": 6}],
    cases=24,
)
_SPARX, _JELLY = _DECLARED.subjects
SUITE = replace(
    _DECLARED,
    subjects=(
        replace(_SPARX, title="sparx.nn.LI and LIF with learn_tau", lent=("sparx",)),
        replace(_JELLY, title="its ParametricLIFNode"),
    ),
    libraries=("spikingjelly",),
)
