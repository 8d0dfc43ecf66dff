"""A whole suite from two functions and a declaration of their inputs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fidelity.backends.call import UNIT
from fidelity.backends.subject import Source, Subject
from fidelity.cases import recipes
from fidelity.cases.case import Layout, Target
from fidelity.cases.files import LABELS
from fidelity.cases.inputs import Input, Inputs
from fidelity.errors import CannotJudge
from fidelity.scales import measured
from fidelity.scales.reference import Reference
from fidelity.suite import ORACLE, Departure, Suite

Implementation = tuple[str, Callable[..., Any]]
"""`"jax"` or `"torch"`, and a function of the inputs in their declared order."""

MOST_CONSTANTS = 48


def Operation(
    name: str,
    *,
    subject: Implementation,
    reference: Implementation,
    inputs: Mapping[str, Input],
    output: str,
    sizes: Mapping[str, tuple[int, int]] | None = None,
    oracle: Implementation | None = None,
    dtype: Any = "float32",
    float64: bool = True,
    departures: Sequence[Departure] = (),
    losses: Sequence[Departure] = (),
) -> Suite:
    """The suite for two implementations of one differentiable function of float arrays.

    Args:
        name: The suite's name in the ledger.
        subject: The port.
        reference: What it is a port of.
        inputs: Each argument, in order.
        output: The output's axes.
        sizes: The smallest and largest size of a named axis; by default 1 and 16.
        oracle: A third implementation that both are judged against, in place of the reference.
        dtype: The one that they are used in.
        float64: Whether to run the subject in float64 too, to see if it is the same function.
        departures: Known differences, such as `fidelity.TIES`. `losses` is the same.
    """
    dims = [dim for each in inputs.values() for dim in each.dims.split() if not dim.isdecimal()]
    ends = {dim: (sizes or {}).get(dim, (1, 16)) for dim in dims}
    dtype = getattr(dtype, "__name__", str(dtype)).lower().removeprefix("torch.")
    problems = [
        *(
            f"no input has the axis {d!r}"
            for d in (*output.split(), *(sizes or {}))
            if not d.isdecimal() and d not in ends
        ),
        *(
            f"the sizes of {d!r} must rise from at least 1"
            for d, (a, b) in ends.items()
            if not 1 <= a <= b
        ),
        *(
            f"an input cannot be called {key!r}"
            for key in inputs
            if key.lower() in ("output", "cotangent", "file", *LABELS)
        ),
        *[f"dtype must be {', '.join(UNIT)}, not {dtype!r}"] * (dtype not in UNIT),
    ]
    if problems:
        raise CannotJudge(f"the suite {name}: {problems[0]}")
    declared = Inputs({**inputs, "cotangent": Input(output, -1, 1)}, ends, targets=(Target(dtype),))
    gradients = {path: f"{path} gradient" for path, each in inputs.items() if each.differentiated}
    quantities = {"output": "output"} | gradients
    suite = of_two(
        name, subject, reference, oracle, declared, quantities, float64, [*departures, *losses]
    )
    declared.special = _Constants(suite)
    return replace(suite, scales={"element": (declared, "")}, check_cases=300, record_cases=5000)


def of_two(
    name: str,
    subject: Implementation,
    reference: Implementation,
    oracle: Implementation | None,
    inputs: Inputs,
    quantities: Mapping[str, str],
    float64: bool,
    departures: Sequence[Departure],
) -> Suite:
    """A suite on the measured scale."""
    sources = [Source.of(side) for side in (subject, reference)]
    names = [source.function for source in sources]
    if len({*names, ORACLE, "exact"}) < 4 or not all(map(str.isidentifier, names)):
        names = ["subject", "reference"]
    for departure in departures:
        if not isinstance(departure, Departure):
            raise CannotJudge(f"{name}: {departure!r} is not a fidelity.Departure")
        if unknown := [each for each in departure.subjects if each not in names]:
            raise CannotJudge(f"{name}: no subject is called {unknown[0]!r}; they are {names}")
        if unknown := [each for each in departure.quantities if each not in quantities.values()]:
            raise CannotJudge(f"{name}: there is no quantity {unknown[0]!r}")
    departures = [each if each.subjects else replace(each, subject=names[0]) for each in departures]
    lifted = float64 and inputs.targets[0].dtype != "float64"
    port, original = Subject(names[0], sources[0], lifted=lifted), Subject(names[1], sources[1])
    if oracle:
        oracles = {"plain": measured.oracle(quantities)}
        return Suite(
            name, inputs, (port, original), oracles, Subject(ORACLE, Source.of(oracle)), departures
        )
    oracles = {"plain": measured.oracle(quantities, original.name)}
    note = (
        f"{original.name} in float64 stands in for an oracle, so a mistake that both share passes"
    )
    return Suite(name, inputs, (port,), oracles, original, departures, notes=(note,))


class _Constants:
    """The scalars that the reference uses on an everyday case, for the search to aim at."""

    def __init__(self, suite: Suite) -> None:
        self.suite = suite

    @functools.cached_property
    def found(self) -> list[float]:
        inputs = self.suite.inputs
        if any(each.strategy for each in inputs.arrays.values()):
            return []
        case = inputs.cook(
            Layout("plain", inputs.targets[0], inputs.everyday), {}, recipes.generator(0)
        )
        constants = Reference.of(self.suite, case).constants
        return constants[:: 1 + len(constants) // MOST_CONSTANTS]

    def __call__(self) -> list[float]:
        return self.found
