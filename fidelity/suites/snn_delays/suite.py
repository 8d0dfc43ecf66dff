"""Both networks take the same optimiser steps, and everything in them is compared."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.backends.call import Call
from fidelity.backends.subject import Source, Subject
from fidelity.cases import recipes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs
from fidelity.scales import measured
from fidelity.search.judge import judge
from fidelity.suite import STANDS_IN, Oracle, Plant, Suite
from fidelity.suites.snn_delays import default, screen

HERE = Path(__file__).parent
TORCH = Subject(
    "torch",
    Source("torch", HERE / "torch_training.py", "lock_step"),
    title="our network of DCLS and SpikingJelly layers",
)
SPARX = Subject(
    "sparx",
    Source("jax", HERE / "sparx_network.py", "lock_step"),
    lent=("sparx",),
    title="sparx.models.SpikingMLP",
)
DEFECTS = (
    "biased running variance",
    "undetached reset",
    "subtractive reset",
    "wrong alpha",
    "wrong tau convention",
    "decoupled weight decay",
    "fixed beta1",
    "width narrows anyway",
    "masked weights grow back",
    "tau is not learned",
)

TRAINING, DEFAULT = "training", "default"
"""Many steps in float64, and two in float32 at sizes where the default method is the transform.

Adam would amplify float32's rounding without bound, so those two only follow sigma's schedule.
"""
MODES = {
    DEFAULT: "two passes in float32, at sizes where the default method is a transform",
    TRAINING: "many optimiser steps in float64, on small networks",
    "ssc": "as training, with the SSC recipe's three hidden layers and time constant",
    "no-delays": "as training, with plain linear layers",
    "fixed-delays": "as training, with whole delays that are never changed",
    "constant-width": "as training, with the last width throughout",
    "sparse": "as training, with a mask on each layer",
    "learned-tau": "as training, with a learned time constant in each layer",
}
_ABSENT = {
    DEFAULT: ("weights", "delays", "norm", "1 membrane", "2 membrane"),
    "no-delays": ("delays", "delay gradient"),
    "fixed-delays": ("delay gradient",),
}


def _quantities(mode: str) -> dict[str, str]:
    """In the order in which one step computes them."""
    hidden = range(3 if mode == "ssc" else 2)
    last, leaks = [len(hidden)], mode == "learned-tau"

    def each(layers: Iterable[int], *words: str) -> dict[str, str]:
        return {
            f"output.{n} {word}": f"{f'layer {n + 1}' if n in hidden else 'readout'} {word}"
            for n in layers
            for word in words
        }

    gradients = ["leak gradient"] * leaks, ["weight gradient", "delay gradient"]
    found = {
        **each(hidden, "current", "buffers", "spikes", "membrane"),
        **each(last, "membrane"),
        "output.loss": "loss",
        **each(last, *gradients[0], *gradients[1]),
        **each(reversed(hidden), *gradients[0], "norm gradient", *gradients[1]),
        **each(hidden, "weights", "delays", "norm", *["leak"] * leaks),
        **each(last, "weights", "delays", *["leak"] * leaks),
    }
    return {path: name for path, name in found.items() if not name.endswith(_ABSENT.get(mode, ()))}


# Delays and labels are stored as shares of their range. `lags` only carries the size K.
ARRAYS = {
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
SIZES = {
    "S": (8, 24),
    "T": (4, 40),
    "B": (1, 6),
    "I": (2, 12),
    "H": (2, 12),
    "G": (2, 12),
    "C": (2, 5),
    "K": (3, 25),
}


class NetworkInputs(Inputs):
    def __str__(self) -> str:
        return (
            "two hidden layers on spike counts, without dropout. Drawn networks have 2 to 12 "
            "inputs and neurons a layer, up to 5 classes, 25 lags, 40 steps and a batch of 6, and "
            "take 8 to 24 optimiser steps. Mode ssc has three hidden layers and 31 lags. Mode "
            "default has 32 inputs, neurons and recordings, with 20 classes"
        )

    def landmarks(self) -> Sequence[Layout]:
        shapes = (8, 9, 1, 3, 4, 5, 2, 5), (24, 14, 3, 6, 8, 7, 3, 25)
        return [
            *(Layout(TRAINING, Target("float64"), shape) for shape in shapes),
            Layout(DEFAULT, Target(), (2, 12, 32, 32, 32, 32, 20, 25)),
            *(
                Layout(mode, Target("float64"), (8, 7, 2, 4, 5, 4, 3, 31 if mode == "ssc" else 7))
                for mode in [*MODES][2:]
            ),
        ]

    def corpus(self, layout: Layout) -> tuple[list[Case], list[Case]]:
        # No everyday cases: the amplified error varies too much between machines to show drift.
        rng = recipes.generator(*layout.shape)
        return [], [self.cook(layout, {"x": kind}, rng) for kind in ("uniform", "sparse")]

    def admits(self, case: Case) -> bool:
        """Some landmarks are larger than any shape that is drawn."""
        return case.layout in self.landmarks() or super().admits(case)

    def choices(self) -> Mapping[str, Sequence[Any]]:
        """Weights are as training starts them. Equal ones would only tie the neurons."""
        delays = {f"delay{n}": ("uniform", "uniform", *recipes.BASIC) for n in (1, 2, 3)}
        return {"x": ("uniform",) * 3 + ("sparse",), **delays}

    def cook(self, layout: Layout, recipe: Mapping[str, Any], rng: RandomState) -> Case:
        case = super().cook(layout, recipe, rng)
        return self.assemble(layout, {**case.arrays, "x": np.round(case["x"])})

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Only the number of steps makes a case dear, since its arrays are small."""
        return shape[0] * shape[1] <= 200

    def cost(self, layout: Layout) -> float:
        return 480 if layout.mode == DEFAULT else 20 * layout.shape[0]


def _call(case: Case) -> Call:
    *_, classes, taps = case.layout.shape
    taps -= 1 - taps % 2  # at an even length DCLS lets a delay leave the range
    mode, pairs = case.layout.mode, [(case[f"kernel{n}"], case[f"delay{n}"]) for n in (1, 2, 3)]
    if mode == "ssc":  # a third hidden layer, made of the other layers' numbers
        square = (len(pairs[2][0]),) * 2
        joined = (np.concatenate([a.ravel() for a in same]) for same in zip(*pairs, strict=True))
        pairs.insert(2, tuple(np.resize(numbers, square) for numbers in joined))  # type: ignore[arg-type]
    layers = [{"kernel": kernel, "delay": share * (taps - 1)} for kernel, share in pairs]
    for layer in layers:
        if mode == "fixed-delays":
            layer["delay"] = layer["delay"].round()
        if mode == "sparse":  # a weight's later digits serve as a random draw
            layer["mask"] = layer["kernel"] * 1000 % 1 < 0.6
    steps, epochs = (2, 4) if mode == DEFAULT else (None, case.layout.shape[0])
    labels = np.minimum(case["labels"] * classes, classes - 1).astype(np.int64)
    arguments = {"x": case["x"][:steps], "labels": labels[:steps], "layers": layers}
    return Call(arguments, keywords={"taps": taps, "epochs": epochs, "mode": mode})


def _first_to_diverge(suite: Suite, subject: Subject, case: Case) -> str | None:
    firsts = []
    for order, row in enumerate(judge(dataclasses.replace(suite, subjects=(subject,)), [case])):
        over = np.argwhere(row.elements.reshape(row.side.shape) > suite.ceiling(row.key))
        if len(over) and not row.side.faults:
            quantity, (step, *place) = row.key.quantity, over[0]
            time = place[0] if quantity.endswith(("current", "spikes", "membrane")) else None
            # A layer's spikes and membrane come from one loop over time, so the earlier leads.
            stage = order + quantity.endswith("spikes")
            where = f"{quantity}, at optimiser step {step + 1}"
            where += "" if time is None else f", time step {time}"
            firsts.append((step, stage, time or 0, order, where))
    return f"first to diverge: {min(firsts)[-1]}" if firsts else None


def _plants(suite: Suite) -> list[Plant]:
    def plant(role: Any, name: str, subject: Subject) -> Plant:
        return Plant(role, name, name, lambda size: dataclasses.replace(suite, subjects=(subject,)))

    defective = (
        Subject("defective", TORCH.source, keywords={"": {"defect": name}}) for name in DEFECTS
    )
    return [
        *map(plant, ["defect"] * len(DEFECTS), DEFECTS, defective),
        plant("rewrite", "sparx", SPARX),
    ]


def _oracle(mode: str) -> Oracle:
    found = measured.oracle(_quantities(mode), TORCH.name)
    found = dataclasses.replace(found, exact=screen.exact, explain=_first_to_diverge)
    if mode != DEFAULT:
        return found
    return dataclasses.replace(found, exact=default.exact, ceiling=default.CEILING)


SUITE = Suite(
    "snn-delays",
    NetworkInputs(ARRAYS, SIZES, (TRAINING, DEFAULT, *[*MODES][2:]), (Target("float64"), Target())),
    (SPARX,),
    {mode: _oracle(mode) for mode in (TRAINING, *MODES)},
    reference=TORCH,
    call=_call,
    plants=_plants,
    libraries=("DCLS", "spikingjelly"),
    modes=MODES,
    check_cases=8,
    record_cases=200,
    replays=4,
    shrinks=False,  # another shape takes seconds to compile, and the first to diverge says more
    notes=(f"the torch network {STANDS_IN}",),
)
