"""The `delayed-dense-variants` suite."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fidelity.backends.call import Call
from fidelity.cases.input import Input
from fidelity.operation.declare import Operation
from fidelity.suite import Departure

HERE = Path(__file__).parent
MODES = {
    "several": "several delays on a synapse, which is DCLS's kernel_count",
    "several-deployed": "the same with a mask and a learned width, deployed by a traced sigma of 0",
    "triangle": "DCLS's version max, with a learned width",
    "linear": "DCLS's version v1",
    "learned-width": "a Gaussian whose width is a parameter",
    "masked": "only some synapses exist",
    "axonal": "one delay for each input, with a mask",
    "dendritic": "one delay for each output",
    "axonal-deployed": "one whole delay for each input",
    "dendritic-deployed": "one whole delay for each output",
    "nnx-streamed": "the NNX module, with its input in chunks",
    "stepped": "a step at a time under scan",
}


def _on_a_foot(case: Any) -> bool:
    reach = {"linear": 1, "triangle": 1 + np.abs(case["width"])}.get(case.layout.mode)
    if reach is None:
        return False
    lags = np.arange(len(case["lags"]), dtype=case["delay"].dtype)
    return bool((np.abs(lags[:, None, None, None] - case["delay"] * lags[-1]) == reach).any())


def _at_the_narrowest(case: Any) -> bool:
    return case.layout.mode in ("triangle", "learned-width") and not case["width"].all()


def _slope(mode: str, name: str, delay: float, lag: int, subject: Any) -> str:
    """The gradient of one synapse's response at `lag`, of five."""
    one, steps = np.ones((1, 1, 1), np.float32), np.eye(5, dtype=np.float32)[:, :, None, None]
    arguments = {"x": steps[0], "kernel": one, "delay": one * delay / 4, "width": 0 * one}
    arguments |= {"bias": 0 * one[0, 0], "mask": one[0], "sigma": one[0, 0], "lags": steps[0]}
    call = Call(arguments, (name,), {"output": steps[lag]}, keywords={"mode": mode})
    return f"{subject.run(call).values[name].item() / (4 if name == 'delay' else 1) + 0:.4g}"


def _departure(name: str, covers: Callable[[Any], bool], *example: Any, **words: Any) -> Departure:
    slope = functools.partial(_slope, *example)
    return Departure(name, "dcls", covers=covers, example=slope, **words)


DEPARTURES = [
    _departure(
        "stuck at a whole step",
        _on_a_foot,
        *("linear", "delay", 2, 3),
        kind="defect",
        case="version v1, delay 2: gradient in the delay of the share at lag 3",
        right="0.5",
        meaning="Where a triangle's foot lies exactly on a lag, DCLS gives that lag no slope. In "
        "version v1 a whole delay therefore has a gradient of 0, and one that was clamped to an "
        "end stays there. The definition takes the mean of the slopes on the two sides.",
    ),
    _departure(
        "stuck at the narrowest",
        _at_the_narrowest,
        *("triangle", "width", 2.25, 3),
        kind="limit",
        case="version max, SIG 0, delay 2.25: gradient in SIG of the share at lag 3",
        right="0.5",
        meaning="DCLS adds the absolute value of SIG to the width, and gives it no slope at 0. "
        "Version max starts there, so its width is never learned. The definition takes the slope "
        "towards a greater width.",
    ),
]

_DECLARED = Operation(
    "delayed-dense-variants",
    subject=f"jax:{HERE}/in_sparx.py:sparx",
    reference=f"torch:{HERE}/in_dcls.py:dcls",
    oracle=f"torch:{HERE}/definitions.py:layer",
    inputs={
        "x": Input("T B I", -2, 2),
        "kernel": Input("N I O", -1, 1),
        "delay": Input("N I O", 0, 1),  # as a share of the longest
        "width": Input("N I O", -2, 2),
        "bias": Input("O", -1, 1),
        "mask": Input("I O", values=(0, 1)),
        "sigma": Input("", 0.27, 6, differentiated=False),
        "lags": Input("K", 0, 0, differentiated=False),  # only its length counts
    },
    output="T B O",
    sizes={"T": (1, 60), "B": (1, 6), "I": (1, 12), "O": (1, 12), "N": (1, 3), "K": (2, 33)},
    modes=MODES,
    # The second is long enough that a filter on each channel takes several passes.
    shapes=[
        {"T": 7, "B": 2, "I": 3, "N": 2, "O": 4, "K": 9},
        {"T": 29, "B": 3, "I": 4, "N": 1, "O": 5, "K": 27},
    ],
    cases=48,
    departures=DEPARTURES,
)
_SPARX, _DCLS = _DECLARED.subjects
SUITE = replace(
    _DECLARED,
    subjects=(
        replace(
            _SPARX, title='sparx.nn.DelayedDense, training with method="direct"', lent=("sparx",)
        ),
        replace(_DCLS, title="Dcls1d"),
    ),
    libraries=("DCLS",),
    replays=24,
)
