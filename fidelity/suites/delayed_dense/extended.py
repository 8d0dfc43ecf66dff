"""The `delayed-dense-extended` suite: the other ways in which the layer gets used."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import RandomState

from fidelity.backends.call import Call
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.files import CaseFile
from fidelity.errors import CannotJudge
from fidelity.ledger.schema import Row
from fidelity.suite import Answers, Exact, Oracle, Suite
from fidelity.suites.delayed_dense import files, higher, scale, suite
from fidelity.suites.delayed_dense.inputs import LayerInputs
from fidelity.suites.delayed_dense.shape import DEPLOYED, GAUSSIAN, HALVES, Shape, assemble, replace

WIDTHS, DERIVATIVES, STREAMED, STRIDED = "widths", "derivatives", "streamed", "strided"
EAGER = Target(jit=False)
MOST_WORK = 10**7

HIGHER = {
    "output.tangent": "forward mode",
    "output.sigma": "sigma gradient",
    "output.curvature": "delay curvature",
    "output.mixed": "weight-delay curvature",
}
_VARIANTS = (
    (WIDTHS, Target()),
    (DERIVATIVES, Target()),
    (DERIVATIVES, Target("float64")),
    (STREAMED, Target()),
    (STRIDED, Target()),
    (GAUSSIAN, EAGER),
    *((mode, Target(dtype)) for mode in (GAUSSIAN, DEPLOYED) for dtype in HALVES),
)


class ExtendedInputs(LayerInputs):
    def cost(self, layout: Layout) -> float:
        return super().cost(layout) * (
            2 if layout.mode == DERIVATIVES or layout.target == EAGER else 1
        )

    def cook(self, layout: Layout, recipe: Mapping[str, Any], rng: RandomState) -> Case:
        if layout.target.dtype in HALVES:
            return _halved(
                super().cook(layout._replace(target=Target()), recipe, rng), layout.target
            )
        case = super().cook(layout, recipe, rng)
        if layout.mode not in (WIDTHS, DERIVATIVES):
            return case
        ranks = np.arange(case["delay"].size).reshape(case["delay"].shape)
        return replace(case, sigma=case["sigma"] * (1 + ranks * 7 % 11 / 8))

    def read(self, file: CaseFile, target: Target | None) -> tuple[Case, list[str]]:
        if file.labels.get("mode") == "unjitted":  # format 1
            target = EAGER
        half = target is not None and target.dtype in HALVES
        case, notes = files.read(file, Target() if half else target)
        if Shape(*case.layout.shape).work > MOST_WORK:
            raise CannotJudge(f"it is past this suite's limit of {MOST_WORK:,} products")
        return _halved(case, target) if half and target else case, notes

    def in_mode(self, case: Case, mode: str) -> Case | None:
        moved = super().in_mode(case, mode)
        if moved and mode == DERIVATIVES:
            return replace(moved, sigma=np.broadcast_to(moved["sigma"], moved["delay"].shape))
        return moved


def _halved(case: Case, target: Target) -> Case:
    """A float32 case, brought within the range of half precision."""

    def within(values: np.ndarray) -> np.ndarray:
        power = np.frexp(np.abs(values).max())[1]
        return np.ldexp(values, 0 if -3 <= power <= 1 else -power)

    arrays = {name: within(case[name]) for name in ("x", "kernel", "bias", "cotangent")}
    return assemble(case.layout.mode, target, case.layout.shape[-1], **case.arrays | arrays)


def _call(case: Case) -> Call:
    call = suite.call(case)
    if case.layout.mode != DERIVATIVES:
        return call
    towards = {f"towards {name}": array for name, array in higher.direction(case).items()}
    return Call(call.arguments | {"cotangent": case["cotangent"]} | towards)


def _upgrade(row: Row) -> Row | None:
    """Format 1 had the target in the names of these subjects."""
    changes: dict[str, Any] = {"subject": row.subject.removesuffix(f"-{row.dtype}")}
    if row.mode == "unjitted":
        if (row.subject, row.reference) != ("sparx-unjitted", "oracle"):
            return None
        changes = {"subject": "sparx", "mode": GAUSSIAN, "jit": False}
    if (row.dtype, row.quantity) == ("bfloat16", "output"):
        # It was read through a cast to float32, which let XLA skip its last rounding.
        changes |= {"typical": None, "typical_limit": None}
    return row.model_copy(update=changes)


def _variant(like: Subject, name: str, function: str, *modes: str, **changes: Any) -> Subject:
    source = dataclasses.replace(like.source, function=function)
    changes = {"peer": None, "keywords": {}} | changes
    return dataclasses.replace(like, name=name, source=source, modes=modes, **changes)


_DCLS = _variant(suite.DCLS, "dcls", "layer", WIDTHS, STRIDED)


def _higher(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    exact = {f"output.{name}": each for name, each in higher.exact(cases).items()}
    return dict.fromkeys(answers, exact)


# Two differentiations, each with the roundings of a term.
_HIGHER = Oracle(_higher, HIGHER, 2 * scale.ROUNDINGS_PER_TERM, basis="derived")

SUITE = Suite(
    "delayed-dense-extended",
    ExtendedInputs(
        [Layout(mode, target, (12, 2, 4, 5, 7)) for mode, target in _VARIANTS],
        stated=True,
        sizes=dict.fromkeys(Shape._fields, (1, 300)) | {"steps": (2, 300)},
    ),
    (
        _variant(suite.SPARX, "sparx", "layer", WIDTHS, STREAMED, GAUSSIAN, DEPLOYED, peer="dcls"),
        _DCLS,
        _variant(suite.SPARX, "sparx-higher", "derivatives", DERIVATIVES),
        _variant(
            suite.SPARX,
            "sparx-streamed",
            "layer",
            STREAMED,
            peer="sparx",
            keywords={"": {"streamed": True}},
        ),
        _variant(suite.DCLS, "dcls-strided", "strided", STRIDED, peer="dcls"),
    ),
    dict.fromkeys((WIDTHS, STREAMED, STRIDED, GAUSSIAN, DEPLOYED), suite.ELEMENT)
    | {DERIVATIVES: _HIGHER},
    reference=_DCLS,
    departures=[
        dataclasses.replace(each, example=None)
        for each in suite.departures("dcls", "dcls-strided")
        if each.covers
    ],
    call=_call,
    upgrade=_upgrade,
    libraries=("DCLS",),
    check_cases=500,
    record_cases=30_000,
    replays=8,
    modes={
        WIDTHS: "training, with a width for each synapse",
        DERIVATIVES: "forward mode, second derivatives and the gradient in the width",
        STREAMED: "the input arrives in chunks",
        STRIDED: "torch's tensors are not contiguous",
        GAUSSIAN: "training, in half precision or without jit",
        DEPLOYED: "inference, in half precision",
    },
)
