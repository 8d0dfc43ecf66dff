"""A whole suite from two functions and a declaration of their inputs."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fidelity.engine.case import Case
from fidelity.engine.declared import Declared, Input
from fidelity.engine.suite import Exact, Outcome
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Values, summary
from fidelity.subjects.subject import Source, Subject

Implementation = tuple[str, Callable[..., Any]]
"""`"jax"` or `"torch"`, and a function of the inputs in their declared order."""

CEILING = 64
GRADIENT_CEILING = 256
"""A backward pass has cancellations that no nudge of the inputs can reveal."""
NUDGE = 2.0**-24
NUDGES = 3


@dataclasses.dataclass(frozen=True)
class Loss:
    """A known loss of accuracy. Cases that it covers are still run, and are counted by its name.

    Attributes:
        name: What the reports call it.
        subject: The name of the function that has it.
        quantities: Those that it affects, such as `"x gradient"`.
        factor: Given the inputs, how many times the usual error they may have.
    """

    name: str
    subject: str
    quantities: Sequence[str]
    factor: Callable[..., float]


class Operation(Declared):
    """Two implementations of one differentiable function of float arrays.

    The exact answer is `oracle`, or else `reference`, run in float64. The scale is measured: it is
    the size of the data plus how far the answer moves when the inputs move by one rounding.

    Args:
        name: The suite's name in the ledger.
        subject: The port. It is judged in float32, and in float64 unless `float64` is False.
        reference: What it is a port of.
        inputs: Each argument, in order.
        output: The output's axes.
        sizes: The smallest and largest size of a named axis; by default 1 and 16.
        losses: Known losses of accuracy.
    """

    check_cases = 600
    record_cases = 20_000

    def __init__(
        self,
        name: str,
        *,
        subject: Implementation,
        reference: Implementation,
        inputs: Mapping[str, Input],
        output: str,
        sizes: Mapping[str, tuple[int, int]] | None = None,
        oracle: Implementation | None = None,
        losses: Sequence[Loss] = (),
        float64: bool = True,
    ) -> None:
        self.name, self.inputs, self.output, self.losses = name, dict(inputs), output, tuple(losses)
        dims = [dim for each in inputs.values() for dim in each.dims.split() if not dim.isdecimal()]
        self.sizes = {dim: (sizes or {}).get(dim, (1, 16)) for dim in dims}
        sources = [Source.of(*each) for each in (subject, reference, oracle or reference)]
        names = [source.function for source in sources[:2]]
        if names[0] == names[1] or not all(map(str.isidentifier, names)):
            names = ["subject", "reference"]
        modes, both = ("plain",), ("float32", "float64")[: 1 + float64]
        self._subjects = (
            Subject(names[0], sources[0], modes, both, names[1], built_in=True),
            Subject(names[1], sources[1], modes, both[:1], built_in=True),
        )
        self._oracle = Subject(sources[2].function if oracle else names[1], sources[2], modes, both)
        if oracle is None:
            self.notes = (f"the oracle is {names[1]} in float64, so it is not independent",)
        self._validate([*output.split(), *(sizes or {})], names)

    def _validate(self, dims: list[str], names: list[str]) -> None:
        known = self.quantities("").values()
        problems = [
            *(
                f"no input has the axis {d!r}"
                for d in dims
                if not d.isdecimal() and d not in self.sizes
            ),
            *(
                f"the sizes of {d!r} must rise from at least 1"
                for d, (a, b) in self.sizes.items()
                if not 1 <= a <= b
            ),
            *(
                f"an input cannot be called {key!r}"
                for key in self.inputs
                if key.lower()
                in ("output", "cotangent", "suite", "mode", "dtype", "subject", "file")
            ),
            *(f"no subject is called {n.subject!r}" for n in self.losses if n.subject not in names),
            *(
                f"there is no quantity {q!r}"
                for n in self.losses
                for q in n.quantities
                if q not in known
            ),
        ]
        if problems:
            raise CannotJudge(f"the suite {self.name}: {problems[0]}")

    def built_in(self) -> tuple[Subject, ...]:
        return self._subjects

    def quantities(self, mode: str) -> Mapping[str, str]:
        gradients = {
            name: f"{name} gradient" for name, a in self.inputs.items() if a.differentiated
        }
        return {"output": "output"} | gradients

    def ceiling(self, mode: str, quantity: str) -> float:
        return CEILING if quantity == "output" else GRADIENT_CEILING

    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        values, scales = zip(*map(self._measured, cases), strict=True)
        found: dict[str, dict[str, Exact]] = {subject.name: {} for subject in subjects}
        for name, quantity in self.quantities("").items():
            value, scale = np.array([v[name] for v in values]), np.array([s[name] for s in scales])
            for subject, exact in found.items():
                widened, landed = scale, {}
                # In float64 the oracle is no wider than the subject, so its own losses count too.
                lossy = (subject, self._oracle.name if cases[0].layout.dtype == "float64" else "")
                for loss in (
                    n for n in self.losses if n.subject in lossy and quantity in n.quantities
                ):
                    factors = np.array(
                        [loss.factor(*(c[k].astype(float) for k in self.inputs)) for c in cases]
                    )
                    widened, landed[loss.name] = (
                        widened * np.maximum(factors, 1),
                        int((factors > 2).sum()),
                    )
                exact[name] = Exact(value, widened.reshape(-1, *[1] * (value.ndim - 1)), landed)
        return found

    def _measured(self, case: Case) -> tuple[Values, dict[str, float]]:
        """The exact values, and one scale for each quantity."""
        rng = np.random.default_rng(0)
        exact = self._in_float64(case, lambda array: array)
        moved = dict.fromkeys(exact, 0.0)
        for _ in range(NUDGES):
            nudged = self._in_float64(
                case, lambda a: a * (1 + NUDGE * (2 * rng.random(a.shape) - 1))
            )
            for name, value in nudged.items():
                moved[name] = max(moved[name], _peak(value - exact[name]) / NUDGE)
        self._require_float64(case, nudged["output"])

        # Where terms cancel whatever the inputs are, no nudge shows it, but the data's size does.
        data = min(1.0, max(_peak(case[name]) for name in self.inputs))
        output = _peak(exact["output"]) + moved["output"] + data
        scales = {"output": output}
        for name in exact.keys() - scales.keys():
            natural = _peak(case["cotangent"]) * output
            scales[name] = _peak(exact[name]) + moved[name] + natural
        growth = 1 + math.sqrt(max(case.layout.shape, default=0)) / 4
        return exact, {name: scale * growth + 1e-30 for name, scale in scales.items()}

    def _in_float64(self, case: Case, change: Callable[[np.ndarray], np.ndarray]) -> Values:
        arrays = {name: change(array.astype(np.float64)) for name, array in case.arrays.items()}
        wide = self.assemble(case.layout._replace(dtype="float64"), arrays)
        run, where = self._oracle.load(), f"{self._oracle.name} in float64 ({self.describe(case)})"
        try:
            values = run(self.call(self._oracle, wide))
        except Exception as error:
            raise CannotJudge(f"there is no exact answer: {where}: {summary(error)}") from None
        if not all(np.isfinite(value).all() for value in values.values()):
            raise CannotJudge(f"there is no exact answer: {where} is not finite; narrow the ranges")
        return values

    def _require_float64(self, case: Case, output: np.ndarray) -> None:
        """On nudged inputs, float64 arithmetic does not give values of exactly 24 bits."""
        narrow = output.astype(np.float32)
        busy = np.unique(
            narrow[(np.atleast_1d(narrow).view(np.uint32) & 0xFF).reshape(narrow.shape) != 0]
        )
        if len(busy) >= 3 and (narrow == output).all():
            raise CannotJudge(
                f"{self._oracle.name} stays in float32 when it is given float64, so it cannot be "
                "the oracle; pass one with oracle="
            )


def _peak(array: np.ndarray) -> float:
    return float(np.abs(array).max())
