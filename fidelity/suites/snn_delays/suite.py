"""Both networks take the same optimiser steps in float64, and everything in them is compared."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import PCG64, RandomState

from fidelity.engine.case import Case, Layout
from fidelity.engine.declared import Declared, Input
from fidelity.engine.judge import judge
from fidelity.engine.suite import Corpus, Exact, Outcome, Plant
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject
from fidelity.suites.neurons.suite import SPIKINGJELLY

HERE = Path(__file__).parent
ROWS = ("training",), ("float64",)
TORCH = Subject("torch", Source("torch", HERE / "torch_network.py", "lock_step"), *ROWS)
DEFECTS = (
    "biased running variance",
    "undetached reset",
    "subtractive reset",
    "wrong alpha",
    "wrong tau convention",
    "decoupled weight decay",
    "fixed beta1",
)
AMPLIFICATION = 2.0**23
"""Adam divides a gradient near 0 by 1e-8, and the next step inherits the result. So a score of 1
is 2^-30 of the quantity's largest value, not one rounding."""

_LAYERS = {0: "layer 1", 1: "layer 2", 2: "readout"}


def _each(layers: Sequence[int], *words: str) -> dict[str, str]:
    return {f"{n} {word}": f"{_LAYERS[n]} {word}" for n in layers for word in words}


# In the order in which one step computes them.
QUANTITIES = {
    **_each((0, 1), "current", "buffers", "spikes", "membrane"),
    **_each((2,), "membrane"),
    "loss": "loss",
    **_each((2,), "weight gradient", "delay gradient"),
    **_each((1, 0), "norm gradient", "weight gradient", "delay gradient"),
    **_each((0, 1), "weights", "delays", "norm"),
    **_each((2,), "weights", "delays"),
}


class NetworkSuite(Declared):
    name = "snn-delays"
    check_cases = 8
    record_cases = 200
    requires = SPIKINGJELLY
    notes = ("the oracle here is the torch network in float64, so it is not independent",)
    inputs = {
        "x": Input("S T B I", 0, 3),
        "labels": Input("S B", 0, 1),
        "kernel1": Input("I H", -1, 1),
        "delay1": Input("I H", 0, 1),
        "kernel2": Input("H G", -1, 1),
        "delay2": Input("H G", 0, 1),
        "kernel3": Input("G C", -1, 1),
        "delay3": Input("G C", 0, 1),
        "lags": Input("K", 0, 0),
    }
    """Delays and labels are stored as shares of their range. `lags` only carries the size K."""
    sizes = {
        "S": (8, 24),
        "T": (4, 40),
        "B": (1, 6),
        "I": (2, 12),
        "H": (2, 12),
        "G": (2, 12),
        "C": (2, 5),
        "K": (3, 25),
    }

    def built_in(self) -> tuple[Subject, ...]:
        source = Source("jax", HERE / "sparx_network.py", "lock_step")
        return (Subject("sparx", source, *ROWS, built_in=True),)

    def quantities(self, mode: str) -> Mapping[str, str]:
        return QUANTITIES

    def ceiling(self, mode: str, quantity: str) -> float:
        return 64

    def landmarks(self, subjects: Sequence[Subject]) -> Sequence[Layout]:
        shapes = (24, 14, 3, 6, 8, 7, 3, 25), (8, 9, 1, 3, 4, 5, 2, 5)
        return [Layout("training", "float64", shape) for shape in shapes]

    def corpus(self, layout: Layout) -> Corpus:
        # No ordinary cases: the amplified error varies too much between machines to show drift.
        rng = RandomState(PCG64(layout.shape))
        kinds = ([x] + ["uniform"] * (len(self.inputs) - 1) for x in ("uniform", "sparse"))
        return Corpus([], [self.cook(layout, each, rng) for each in kinds])

    def cook(self, layout: Layout, kinds: Sequence[str], rng: RandomState, **given: Any) -> Case:
        """Counts, and weights as training starts them. Equal weights would only tie the neurons."""
        usual = [
            kind if name.startswith("delay") else "uniform"
            for name, kind in zip(self.inputs, kinds, strict=True)
        ]
        case = super().cook(
            layout, ["sparse" if kinds[0] == "sparse" else "uniform", *usual[1:]], rng
        )
        return self.assemble(layout, {**case.arrays, "x": np.round(case["x"])})

    def cost(self, layout: Layout) -> float:
        return 20 * layout.shape[0]

    def call(self, subject: Subject, case: Case) -> Call:
        *_, classes, taps = case.layout.shape
        taps -= 1 - taps % 2  # at an even length DCLS lets a delay leave the range
        arguments = {
            name: case[name] * (taps - 1) if name.startswith("delay") else case[name]
            for name in self.inputs
            if name != "lags"
        } | {"labels": np.minimum(np.floor(case["labels"] * classes), classes - 1)}
        return Call(arguments, (), None, (*subject.keywords, ("taps", taps)))

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        runs, exact = [TORCH.load()(self.call(TORCH, case)) for case in cases], {}
        for name in QUANTITIES:
            value = np.array([run[name] for run in runs])
            largest = np.abs(value).max(tuple(range(1, value.ndim)), keepdims=True)
            exact[name] = Exact(value, np.maximum(largest, 1e-3) * AMPLIFICATION)
        return {subject.name: exact for subject in subjects}

    def simpler(self, case: Case) -> Iterator[Case]:
        yield from ()  # another shape takes seconds to compile, and `diagnose` says more

    def diagnose(self, subject: Subject, case: Case) -> str | None:
        firsts = []
        for order, row in enumerate(judge(self, [subject], [case])):
            over = np.argwhere(row.elements.reshape(row.side.shape) > self.row_ceiling(row.key))
            if len(over) and not row.side.faults:
                quantity, (step, *place) = row.key.quantity, over[0]
                time = place[0] if quantity.endswith(("current", "spikes", "membrane")) else None
                # A layer's spikes and membrane come from one loop over time, so the earlier leads.
                stage = order + quantity.endswith("spikes")
                where = f"{quantity}, at optimiser step {step + 1}"
                where += "" if time is None else f", time step {time}"
                firsts.append((step, stage, time or 0, order, where))
        return f"first to diverge: {min(firsts)[-1]}" if firsts else None

    def plants(self) -> Sequence[Plant]:
        planted = {
            name: dataclasses.replace(TORCH, keywords=(("defect", name),)) for name in DEFECTS
        }
        return [Plant("defect", name, name, subject) for name, subject in planted.items()] + [
            Plant("rewrite", "jax", "sparx", self.built_in()[0])
        ]

    def stranger(self, source: Source, scale: str = "element") -> Subject:
        raise CannotJudge(f"{self.name} judges only the built-in network")
