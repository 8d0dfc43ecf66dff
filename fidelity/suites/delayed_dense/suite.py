"""The parts of the suite, joined up for the engine."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from fidelity.engine import wide
from fidelity.engine.case import Case, CaseFile, Layout
from fidelity.engine.suite import Corpus, Domain, Exact, Outcome, Plant, Probe, Suite
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject
from fidelity.suites.delayed_dense import (
    corpus,
    departures,
    files,
    oracle,
    scale,
    simplify,
    strategies,
)
from fidelity.suites.delayed_dense.domain import LayerDomain
from fidelity.suites.delayed_dense.probes import SETUPS, run_probe
from fidelity.suites.delayed_dense.shape import (
    DEPLOYED,
    GAUSSIAN,
    WINDOW,
    Shape,
    is_deployed,
    replace,
)

LAYERS = Path(__file__).parent / "layers"

QUANTITIES = {
    "output": "output",
    "x": "input gradient",
    "kernel": "weight gradient",
    "delay": "delay gradient",
    "bias": "bias gradient",
}
DIFFERENTIATED = ("x", "kernel", "delay", "bias")
METHODS = {GAUSSIAN: "direct", DEPLOYED: "auto", GAUSSIAN + WINDOW: "spectral"}
"""How sparx runs in each mode. Together these are all the routes that `auto` can take."""


class DelayedDenseSuite(Suite):
    name = "delayed-dense"
    probes: Sequence[Probe] = tuple(SETUPS)

    def built_in(self) -> tuple[Subject, ...]:
        rows = (GAUSSIAN, DEPLOYED, GAUSSIAN + WINDOW), ("float32", "float64")
        ours = Source("jax", LAYERS / "sparx_layer.py", "layer")
        theirs = Source("torch", LAYERS / "dcls_layer.py", "layer")
        return (
            Subject("sparx", ours, *rows, peer="dcls", built_in=True),
            Subject("dcls", theirs, *rows, built_in=True),
        )

    def stranger(self, source: Source, scale: str = "element") -> Subject:
        if scale not in ("element", "window"):
            raise CannotJudge(f"scale must be element or window, not {scale!r}")
        modes = [mode + WINDOW * (scale == "window") for mode in (GAUSSIAN, DEPLOYED)]
        return Subject(source.name, source, tuple(modes), ("float32",))

    def hint(self, subject: Subject, passes: Callable[[Subject], bool]) -> str | None:
        if subject.built_in or subject.modes[0].endswith(WINDOW):
            return None
        if not passes(dataclasses.replace(subject, modes=tuple(m + WINDOW for m in subject.modes))):
            return None
        return (
            "it passes on the window scale; if it uses an FFT or another transform, "
            "ask for that scale with --scale window"
        )

    def quantities(self, mode: str) -> Mapping[str, str]:
        return QUANTITIES

    def ceiling(self, mode: str, quantity: str) -> float:
        slope = quantity == QUANTITIES["delay"]
        transforms = 3 if mode.endswith(WINDOW) and quantity != QUANTITIES["bias"] else 0
        per_term = scale.ROUNDINGS_PER_SLOPE if slope else scale.ROUNDINGS_PER_TERM
        return per_term + transforms * scale.ROUNDINGS_PER_TRANSFORM

    def landmarks(self, subjects: Sequence[Subject]) -> Sequence[Layout]:
        if subjects[0].built_in:
            return corpus.LANDMARKS + corpus.SPECTRAL
        ending = WINDOW * subjects[0].modes[0].endswith(WINDOW)
        return [layout._replace(mode=layout.mode + ending) for layout in corpus.LANDMARKS]

    def corpus(self, layout: Layout) -> Corpus:
        return corpus.corpus(layout)

    def shapes(self) -> SearchStrategy[tuple[int, ...]]:
        return strategies.shapes()

    def cases(
        self, layout: Layout, *, count: int = 1, salt: int = 0, beyond: bool = True
    ) -> SearchStrategy[list[Case]]:
        return strategies.cases(layout, count, salt, beyond)

    def cost(self, layout: Layout) -> float:
        steps, batch, inputs, outputs, taps = shape = Shape(*layout.shape)
        numbers = taps * inputs * (3 * outputs + steps * batch) + 8 * steps * batch * outputs
        numbers += shape.work // 40
        return 1 + numbers / (2_000 if layout.dtype == "float64" else 20_000)

    def call(self, subject: Subject, case: Case) -> Call | None:
        if self.departure(subject, case) == departures.INEXPRESSIBLE:
            return None
        arguments = {name: case[name] for name in DIFFERENTIATED} | {
            "sigma": 0 if is_deployed(case.layout.mode) else case["sigma"],
            "max_delay": case.layout.shape[-1] - 1,
        }
        keywords = subject.keywords
        if subject.name == "sparx":
            keywords += (("method", METHODS.get(case.layout.mode, "direct")),)
        return Call(arguments, DIFFERENTIATED, case["cotangent"], keywords, subject.jit)

    def departure(self, subject: Subject, case: Case) -> str | None:
        return (
            departures.landed_on(case)
            if subject.built_in and subject.name.startswith("dcls")
            else None
        )

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        definition = oracle.exact(cases)
        return {s.name: self._by_own_rule(s, cases, definition) for s in subjects}

    def _by_own_rule(
        self, subject: Subject, cases: Sequence[Case], definition: dict[str, Exact]
    ) -> dict[str, Exact]:
        """`definition`, with DCLS's own rule in place on the cases that land on a departure."""
        names = [self.departure(subject, case) for case in cases]
        departed = [
            n for n, name in enumerate(names) if name not in (None, departures.INEXPRESSIBLE)
        ]
        if not departed:
            return definition
        own = oracle.exact([cases[n] for n in departed], departures.DCLS)
        order = np.arange(len(cases))
        order[departed] = len(cases) + np.arange(len(departed))
        return {
            name: Exact(
                *(
                    wide.concatenate(both, 0)[order]
                    for both in zip(exact[:2], own[name][:2], strict=True)
                )
            )
            for name, exact in definition.items()
        }

    def probe(self, subject: Subject, probe: Probe) -> str:
        return run_probe(subject, probe)

    def traits(self, case: Case) -> Mapping[str, float]:
        size = {"size": Shape(*case.layout.shape).work}
        return size if is_deployed(case.layout.mode) else size | {"sigma": case["sigma"].min()}

    def domain(self, table: Mapping[str, Any]) -> Domain:
        return LayerDomain.model_validate(table)

    def plants(self) -> Sequence[Plant]:
        from fidelity.suites.delayed_dense.planted import catalogue  # imports both frameworks

        return catalogue.plants(self)

    def simpler(self, case: Case) -> Iterator[Case]:
        return simplify.simpler(case)

    def describe(self, case: Case) -> str:
        return simplify.describe(case)

    def read(self, file: CaseFile, dtype: str | None) -> tuple[Case, list[str]]:
        return files.read(file, dtype)

    def in_mode(self, case: Case, mode: str) -> Case | None:
        return replace(case, mode=mode) if is_deployed(mode) or case["sigma"].any() else None
