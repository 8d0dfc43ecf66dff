"""The layer's inputs, for the engine's generator and shrinker."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.files import CaseFile
from fidelity.cases.input import Input
from fidelity.cases.inputs import Inputs
from fidelity.suites.delayed_dense import corpus, files, recipes
from fidelity.suites.delayed_dense.shape import Shape, assemble, is_deployed, replace

LARGEST = Shape(steps=2100, batch=520, inputs=1030, outputs=1030, taps=301)
"""Each axis reaches past the size that it has in real networks."""
MOST_WORK = 400_000

_any = functools.partial(Input, low=-1e300, high=1e300)
ARRAYS = {
    "bias": _any("outputs"),
    "x": _any("steps batch inputs"),
    "cotangent": _any("steps batch outputs"),
    "kernel": _any("inputs outputs"),
    "delay": _any("inputs outputs"),
    "sigma": Input("inputs outputs", 0.5, 1e6),  # or a scalar. Only the shrinker uses the ranges
}


class LayerInputs(Inputs):
    """`stated` keeps to the domain on which a user's layer is judged: see `recipes.OUTSIDE`."""

    def __init__(self, layouts: Sequence[Layout], stated: bool, sizes: Any = None) -> None:
        ends = {axis: (1, most) for axis, most in LARGEST._asdict().items()} | (sizes or {})
        modes, targets = (list(dict.fromkeys(mark[n] for mark in layouts)) for n in (0, 1))
        super().__init__(ARRAYS, ends, modes, targets)  # type: ignore[arg-type]
        self.layouts, self.stated = layouts, stated
        self.everyday, self.small = (12, 2, 4, 5, 7), (24, 4, 8, 8, 26)

    def __str__(self) -> str:
        most = [*(most for _, most in self.ends)]
        delays = "within range" if self.stated else "at whole steps, at ties and out of range"
        return (
            f"up to {most[0]:,} steps, a batch of {most[1]}, {most[2]:,} inputs, {most[3]:,} "
            f"outputs and {most[4]} lags, though not all at once; impulses, spikes, counts and "
            f"dense values over many decades; delays {delays}; widths (sigma) from "
            f"{0.27 if self.stated else 0.01} up"
        )

    def cost(self, layout: Layout) -> float:
        steps, batch, inputs, outputs, taps = shape = Shape(*layout.shape)
        numbers = taps * inputs * (3 * outputs + steps * batch) + 8 * steps * batch * outputs
        numbers += shape.work // 40
        return 1 + numbers / (2_000 if layout.target.dtype == "float64" else 20_000)

    def fits(self, shape: tuple[int, ...]) -> bool:
        return Shape(*shape).work <= MOST_WORK

    def landmarks(self) -> Sequence[Layout]:
        return [layout for layout in self.layouts if layout.target in self.targets]

    def choices(self) -> Mapping[str, Sequence[Any]]:
        options: dict[str, Any] = {
            "x": recipes.SIGNALS,
            "cotangent": recipes.SIGNALS,
            "kernel": ("ones", "normal", "normal", *recipes.WEIGHTS),
            "bias": ("zeros", "zeros", "normal", "decades"),
            "delay": recipes.DELAYS,
            "sigma": recipes.SIGMAS,
        } | dict.fromkeys(("x_power", "kernel_power", "cotangent_power"), recipes.MAGNITUDES)
        left_out = recipes.OUTSIDE if self.stated else ()
        return {name: [k for k in kinds if k not in left_out] for name, kinds in options.items()}

    def cook(self, layout: Layout, recipe: Mapping[str, Any], rng: RandomState) -> Case:
        return recipes.cook(recipes.Recipe(**recipe), layout, rng)

    def assemble(self, layout: Layout, arrays: Mapping[str, Any]) -> Case:
        return assemble(layout.mode, layout.target, layout.shape[-1], **arrays)

    def corpus(self, layout: Layout) -> tuple[list[Case], list[Case]]:
        def cooked(part: Sequence[recipes.Recipe]) -> list[Case]:
            return [self.cook(layout, recipe._asdict(), rng) for recipe in part]

        rng, everyday, hard = corpus.of(layout)
        return cooked(everyday), cooked(hard)

    def cut(self, case: Case, axis: str, start: int, length: int) -> Case:
        if axis != "taps":
            return super().cut(case, axis, start, length)
        inside = np.clip(case["delay"], 0, case.layout.shape[-1] - 1)
        delay = np.clip(inside - start, 0, length - 1) + (case["delay"] - inside)
        return replace(case, taps=length, delay=delay)

    def admits(self, case: Case) -> bool:
        return (
            not self.stated or 0 <= case["delay"].min() <= case["delay"].max() <= case["max_delay"]
        )

    def in_mode(self, case: Case, mode: str) -> Case | None:
        return replace(case, mode=mode) if is_deployed(mode) or case["sigma"].any() else None

    def describe(self, case: Case) -> str:
        shape = Shape(*case.layout.shape)
        words = [f"{shape.steps} step{'s' * (shape.steps > 1)}"]
        if shape.batch > 1:
            words.append(f"batch {shape.batch}")
        if case["delay"].size == 1:
            words += ["1 synapse", f"delay {case['delay'].flat[0]!s}"]
        else:
            words.append(f"{shape.inputs} x {shape.outputs} synapses")
        words.append(f"max_delay {shape.taps - 1}")
        words.append(
            "a sigma per synapse" if case["sigma"].ndim else f"sigma {case['sigma'][()]!s}"
        )
        return ", ".join(words)

    def traits(self, case: Case) -> Mapping[str, float]:
        size = {"size": Shape(*case.layout.shape).work}
        return size if is_deployed(case.layout.mode) else size | {"sigma": case["sigma"].min()}

    def read(self, file: CaseFile, target: Target | None) -> tuple[Case, list[str]]:
        return files.read(file, target or (self.targets[0] if len(self.targets) == 1 else None))
