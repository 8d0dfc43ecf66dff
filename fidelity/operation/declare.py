"""`Operation`: from a declaration to a suite on the measured scale."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fidelity.backends import arguments
from fidelity.backends.call import ON_CPU, UNIT, Place, is_float
from fidelity.backends.subject import Subject
from fidelity.backends.trees import leaves
from fidelity.cases import draws, recipes
from fidelity.cases.case import Case, Layout, Target
from fidelity.cases.files import LABELS
from fidelity.cases.given import DIGEST, Given
from fidelity.cases.input import Input, dtype_name
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge
from fidelity.operation import probe
from fidelity.operation.caller import PATTERN, Caller
from fidelity.operation.sides import PARAMS, Sides
from fidelity.scales import measured
from fidelity.scales.reference import Reference
from fidelity.suite import ORACLE, STANDS_IN, Departure, Suite

Implementation = tuple[str, Callable[..., Any]] | Callable[..., Any] | str
"""`"jax"`, `"torch"` or `"numpy"` and a function of the inputs in order, or a torch module, or
`"jax:FILE.py:FUNCTION"`, which only the workers import."""

MOST_CONSTANTS = 48


def Operation(
    name: str,
    *,
    subject: Implementation,
    reference: Implementation,
    inputs: Mapping[str, Any],
    output: str | None = None,
    sizes: Mapping[str, tuple[int, int]] | None = None,
    oracle: Implementation | None = None,
    dtype: Any = None,
    float64: bool = True,
    gradients: bool = True,
    departures: Sequence[Departure] = (),
    losses: Sequence[Departure] = (),
    modes: Mapping[str, str] | None = None,
    shapes: Sequence[Mapping[str, int]] = (),
    cases: int = 300,
    jit: bool = True,
) -> Suite:
    """The suite for two implementations of one function or model.

    Args:
        name: The suite's name in the ledger.
        subject: The port.
        reference: What it is a port of.
        inputs: Each argument, in order: an `Input` to search, an array or any other value to use as
            it is, or a tree of those.
        output: The axes of a lone output. Without them the reference is run to find its outputs.
        sizes: The smallest and largest size of a named axis; by default 1 and 16.
        oracle: A third implementation that both are judged against, in place of the reference.
        dtype: That of the floats that are searched; by default the given ones', or float32.
        float64: Whether to run the subject in float64 too, to see if it is the same function.
        gradients: Whether to compare any.
        departures: Known differences, such as `fidelity.TIES`. `losses` is the same.
        modes: Variants that get rows of their own, each with what it means. Every side is then
            given the keyword `mode`.
        shapes: The sizes of the axes that every run covers, in place of the dozens that follow
            from `sizes`. Drift is measured on the first. An axis that is left out is small.
        cases: How many fresh ones `check` searches by default.
        jit: Whether a JAX side is compiled whole, or run one operation at a time.
    """
    try:
        if not isinstance(cases, int) or cases < 0:
            raise CannotJudge(f"cases must be a whole number from 0, not {cases!r}")
        sides = [subject, reference, *filter(None, [oracle])]
        declaration = Declaration(sides, inputs, dtype, ON_CPU, _modes(modes or {}), shapes, jit)
        declaration.declare(output, sizes or {}, gradients)
        return declaration.suite(name, float64, [*departures, *losses], cases)
    except CannotJudge as problem:
        raise CannotJudge(f"the suite {name}: {problem}") from problem.__cause__


class Declaration:
    """Sides and their arguments. `declare` settles what is compared, and `suite` then follows."""

    def __init__(
        self,
        sides: Sequence[Any],
        inputs: Mapping[str, Any],
        dtype: Any,
        place: Place = ON_CPU,
        modes: Mapping[str, str] | None = None,
        shapes: Sequence[Mapping[str, int]] = (),
        jit: bool = True,
    ) -> None:
        if not isinstance(inputs, Mapping):
            raise CannotJudge("inputs must be a dict, with each argument under its name")
        self.sides, self.place = Sides(sides), place
        self.modes, self.shapes, self.jit = modes or {}, shapes, bool(jit)
        self.sides.require_arguments(len(inputs))
        own = arguments.float_dtypes(self.sides.params)
        chosen = [] if dtype is None else [dtype_name(dtype)]
        if chosen and chosen[0] not in UNIT:
            raise CannotJudge(f"dtype must be {', '.join(UNIT)}, not {chosen[0]!r}")

        def dtype_among(given: list[str]) -> str:
            return [*chosen, *given, *own, "float32"][0]

        self.arguments = arguments.as_arrays(dict(inputs), dtype_among)
        self.drawn = {k: v for k, v in leaves(self.arguments).items() if isinstance(v, Input)}
        self.given = self.sides.call(self.arguments).arrays
        self.dtype = dtype_among(arguments.float_dtypes(self.arguments))
        self.dtypes = set(arguments.float_dtypes(self.given))
        self.dtypes |= {i.dtype or self.dtype for i in self.drawn.values() if not i.is_whole}
        self.notes: list[str] = []
        reserved = ("output", "cotangent", "file", DIGEST, *LABELS)
        for key in inputs:
            if key.lower() in reserved or (key == PARAMS and self.sides.first):
                raise CannotJudge(f"an input cannot be called {key!r}")

    def declare(
        self,
        output: str | None,
        sizes: Mapping[str, tuple[int, int]],
        gradients: bool,
        asks_subject: bool = False,
    ) -> None:
        """With `asks_subject`, what the subject cannot differentiate is left out as well."""
        cotangent = Input(str(PATTERN) if output is None else output, -1, 1)
        arrays = {**self.drawn, "cotangent": cotangent} if self.drawn else {}
        ends = self._ends(output or "", sizes)
        fixed = bool(self.given) or len(self.dtypes) > 1 or not self.drawn
        self._use(Given(arrays, ends, self.given) if fixed else Inputs(arrays, ends))
        self.caller = caller = Caller(self.sides, self.arguments, self.dtype if fixed else None)
        self.sources, caller.place = self.sides.sources(), self.place
        caller.tells_mode = bool(self.modes)
        differentiable = gradients and all(each.framework != "numpy" for each in self.sources)
        caller.differentiated = self._floats() if differentiable else ()
        if gradients and not differentiable:
            self.notes.append("NumPy has no gradients, so only outputs were compared")
        self.inputs.targets = self._targets()
        if output is None or not self.drawn:
            self._probe(asks_subject)
        else:
            caller.outputs = ("output",)

    def _use(self, inputs: Inputs) -> None:
        self.inputs, inputs.modes = inputs, [*self.modes] or inputs.modes
        inputs.cover(self.shapes)

    def _ends(self, output: str, sizes: Mapping[str, tuple[int, int]]) -> dict[str, Any]:
        dims = [d for each in self.drawn.values() for d in each.dims.split() if not d.isdecimal()]
        ends = {dim: sizes.get(dim, (1, 16)) for dim in dims}
        bounds = [each.high for each in self.drawn.values() if isinstance(each.high, str)]
        for dim in (*output.split(), *sizes, *bounds):
            if not dim.isdecimal() and dim not in ends:
                raise CannotJudge(f"no input has the axis {dim!r}")
        for dim, (least, most) in ends.items():
            if not 1 <= least <= most:
                raise CannotJudge(f"the sizes of {dim!r} must rise from at least 1")
        return ends

    def _floats(self) -> tuple[str, ...]:
        def varies(leaf: Any) -> bool:
            if isinstance(leaf, Input):
                return leaf.differentiated
            return isinstance(leaf, np.ndarray) and is_float(leaf)

        own = [path for path, leaf in leaves(self.arguments).items() if varies(leaf)]
        return (*(f"{PARAMS}.{name}" for name in self.sides.learned), *own)

    def _targets(self) -> list[Target]:
        """Accuracy is judged in the widest dtype, with each narrower operation at its own
        precision. To see whether it is the same function, the narrower ones are lifted too."""
        *narrower, widest = sorted(self.dtypes or [self.dtype], key=UNIT.__getitem__, reverse=True)
        return [*(Target(dtype, lifted=True) for dtype in narrower), Target(widest, jit=self.jit)]

    def _probe(self, asks_subject: bool) -> None:
        inputs, caller = self.inputs, self.caller
        layout = Layout(inputs.modes[0], inputs.targets[-1], inputs.everyday)
        cases = [inputs.cook(layout, {}, recipes.generator(0))]
        if any(each.strategy for each in self.drawn.values()):
            draws.climb(inputs.cases(layout), cases.extend, 1, 0)
        call = caller.forward(cases[-1])
        returned, notes = probe.state(self.sides, call)
        self.sources = self.sides.sources(returned)
        port, reference = map(Subject, ("the subject", "the reference"), self.sources)
        found = probe.outputs(reference, call)
        asked = call._replace(differentiated=caller.differentiated)
        able = probe.gradients(reference, [port] * asks_subject, asked, found)
        caller.differentiated, caller.live = able.differentiated, able.outputs
        caller.outputs, caller.reference = (*found,), reference
        self.notes += notes + able.notes
        if reference.source.framework != "numpy":  # which gives float64 for anything
            self.dtypes |= set(arguments.float_dtypes(found))
        if len(self.dtypes) > 1 and not isinstance(inputs, Given):
            self._use(Given(inputs.arrays, inputs.sizes, {}))
            caller.dtype = self.dtype
        self.inputs.targets = self._targets()
        for target in self.inputs.targets:
            caller.learn(Case(layout._replace(target=target), {}), found)

    def _quantities(self) -> dict[str, str]:
        caller, state = self.caller, [f"output[1].{name}" for name in self.sides.first]
        names = {p: f"new {p.partition('.')[2]}" if p in state else p for p in caller.outputs}
        for path in caller.differentiated:
            short = path.removeprefix(f"{PARAMS}.") if self.sides.first else path
            names[path] = f"{path if short in caller.differentiated else short} gradient"
        return names

    def suite(
        self, name: str, float64: bool, departures: Sequence[Departure], cases: int = 0
    ) -> Suite:
        names = [source.function for source in self.sources[:2]]
        if len({*names, ORACLE, "exact"}) < 4 or not all(map(str.isidentifier, names)):
            names = ["subject", "reference"]
        quantities, inputs = self._quantities(), self.inputs
        departures = [_checked(each, names, quantities) for each in departures]
        lifted = float64 and inputs.targets[0].dtype != "float64"
        port, original = (
            Subject(names[0], self.sources[0], lifted=lifted),
            Subject(names[1], self.sources[1]),
        )
        notes = [*self.notes, *self.sides.notes]
        if self.sources[2:]:
            subjects: tuple[Subject, ...] = (replace(port, peer=original.name), original)
            reference = Subject(ORACLE, self.sources[2])
        else:
            subjects, reference = (port,), original
            notes.append(f"{original.name} in float64 {STANDS_IN}")
        searched = bool(self.drawn)
        suite = Suite(
            name,
            inputs,
            subjects,
            dict.fromkeys(inputs.modes, measured.oracle(quantities, reference.name)),
            reference,
            departures,
            self.caller,
            scales={"element": (inputs, "")},
            check_cases=cases * searched,
            record_cases=cases * 50 // 3 * searched,
            modes=self.modes,
            shrinks=searched,
            notes=notes,
            place=self.place,
        )
        inputs.special = _Constants(suite)
        return suite


def _modes(modes: Mapping[str, str]) -> Mapping[str, str]:
    if not isinstance(modes, Mapping) or not all(
        isinstance(name, str) and re.fullmatch(r"[a-z0-9_-]+", name) and isinstance(words, str)
        for name, words in modes.items()
    ):
        raise CannotJudge(
            "modes must be a dict from names in lower case, such as 'causal', to what each means"
        )
    return modes


def _checked(departure: Any, names: list[str], quantities: Mapping[str, str]) -> Departure:
    if not isinstance(departure, Departure):
        raise CannotJudge(f"{departure!r} is not a fidelity.Departure")
    if unknown := [each for each in departure.subjects if each not in names]:
        raise CannotJudge(f"no subject is called {unknown[0]!r}; they are {names}")
    if unknown := [each for each in departure.quantities if each not in quantities.values()]:
        raise CannotJudge(f"there is no quantity {unknown[0]!r}")
    return departure if departure.subjects else replace(departure, subject=names[0])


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
            Layout(inputs.modes[0], inputs.targets[-1], inputs.everyday), {}, recipes.generator(0)
        )
        constants = Reference.of(self.suite, case).constants
        return constants[:: 1 + len(constants) // MOST_CONSTANTS]

    def __call__(self) -> list[float]:
        return self.found
