"""What a suite's reference does on one case: its values in float64, and the errors around them.

Errors here are absolute estimates, and an element passes within `CEILING` times its own.
"""

import functools
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fidelity.backends.call import UNIT, Answer, Arrays, Call, Watch, is_float, summary
from fidelity.backends.rounding import CEILING, LIMITS
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case
from fidelity.errors import CannotJudge
from fidelity.suite import ORACLE, Suite

LIFTED_UNIT = 2.0**-48
"""float64 is only an instrument in a lifted run, so there each operation may round 32 times."""
SHAKE = 8
"""How many times as large as a rounding the made errors are."""
LONG = 60
"""From this many operations on, an estimate is checked against made errors."""


def gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance, in which an infinity matches itself and NaN matches nothing."""
    with np.errstate(all="ignore"):
        distance = np.abs(a - b)
        if np.isfinite(distance.sum()):
            return distance
    return np.where(a == b, 0, np.where(np.isnan(distance), np.inf, distance))


class Reference:
    """Get one with `Reference.of`, so that each measurement is made once."""

    _kept: "WeakKeyDictionary[Case, Reference]" = WeakKeyDictionary()

    @classmethod
    def of(cls, suite: Suite, case: Case) -> "Reference":
        if case not in cls._kept or cls._kept[case].side is not suite.reference:
            cls._kept[case] = cls(suite, case)
        return cls._kept[case]

    def __init__(self, suite: Suite, case: Case) -> None:
        self.side, self.mode, self.dtype = (
            suite.reference,
            case.layout.mode,
            case.layout.target.dtype,
        )
        self.oracle, self.unit = suite.oracles[self.mode], UNIT[self.dtype]
        self.given = suite.call_on(case)
        self.call = self.given.lifted(self.dtype)
        try:
            self.first = self.run(self.side, unit=self.unit)
            if self._restore_ties():
                self.first = self.run(self.side, unit=self.unit)
            self.first = self._reined_in(self.side, self.first, unit=self.unit)
        except CannotJudge:
            raise
        except (Exception, SystemExit) as error:
            where = f"{self.side.name} in float64 ({suite.inputs.describe(case)})"
            raise CannotJudge(f"nothing to compare with: {where}: {summary(error)}") from None
        values = {path: self.first.values[path] for path in self.oracle.quantities}
        if any(value.dtype.kind == "c" for value in values.values()):
            raise CannotJudge("complex results cannot be judged; return real and imaginary parts")
        self.exact = {path: value.astype(float, copy=False) for path, value in values.items()}

    @property
    def constants(self) -> list[float]:
        """The scalars that it uses, with either sign."""
        return sorted(
            {sign * value for value in self.first.constants[0].tolist() for sign in (1, -1)}
        )

    def _restore_ties(self) -> bool:
        """An input of float32(0.1) ties with a constant 0.1, so in float64 it must become 0.1."""
        meant = np.array(self.constants)
        with np.errstate(over="ignore"):
            rounded = meant.astype(self.dtype).astype(float)
        kept = (rounded != meant) & (rounded != 0) & np.isfinite(rounded)
        meant, rounded = meant[kept], rounded[kept]
        if not kept.any() or not any(np.isin(a, rounded).any() for a in self.call.arrays.values()):
            return False

        def restored(array: np.ndarray) -> np.ndarray:
            at = np.searchsorted(rounded, array).clip(max=len(rounded) - 1)
            return np.where(rounded[at] == array, meant[at], array).astype(array.dtype)

        self.call = self.call.changed(restored)
        return True

    def run(self, side: Subject, call: Call | None = None, **options: Any) -> Answer:
        """A lifted run of either side. `options` are those of `Watch`."""
        return side.run(call or self.call, self.mode, Watch(self.dtype, **options))

    def shaken(self, side: Subject, values: Arrays, unit: float, n: int, **options: Any) -> Arrays:
        """How far `values` move, for each rounding's worth, in the `n`th run with made errors."""
        size = min(SHAKE, 2.0**-7 / unit)  # larger errors would no longer act linearly
        try:
            moved = self.run(side, unit=unit, shake=size * (-1) ** n, seed=n // 2, **options).values
            return {
                p: gap(moved[p].astype(float), values[p].astype(float)) / size
                for p in self.oracle.quantities
            }
        except Exception:  # as when noise takes a matrix out of a factorisation's domain
            return {}

    def _reined_in(self, side: Subject, answer: Answer, unit: float, **options: Any) -> Answer:
        """Errors that never cancel grow without end in a long recurrence, and real ones do not."""
        if sum(answer.operations.values()) < LONG:
            return answer
        errors = {p: e for p, e in answer.errors.items() if p in self.oracle.quantities}
        least = {p: CEILING**2 * unit * np.abs(answer.values[p].astype(float)) for p in errors}
        if all((errors[path] > 4 * least[path]).mean() < 0.1 for path in errors):
            return answer
        runs = [self.shaken(side, answer.values, unit, n, **options) for n in (0, 2)]
        for path, error in errors.items():
            moved = np.max([run.get(path, error) for run in runs], axis=0)
            errors[path] = np.minimum(error, np.fmax(least[path], 2 * CEILING * moved))
        return answer._replace(errors=errors)

    def nudged(self, size: float, seed: int, zero: float = 0) -> Call:
        """The lifted call with each value moved by up to `size` of itself, or `zero` if it is 0."""
        rng = np.random.default_rng(seed)

        def nudge(array: np.ndarray) -> np.ndarray:
            step = np.where(np.isfinite(array), np.abs(array) + zero, 0) * size
            return (array + step * rng.uniform(-1, 1, array.shape)).astype(array.dtype)

        return self.call.changed(nudge)

    def errors(self, estimates: Mapping[str, np.ndarray], last: float, times: float = 1) -> Arrays:
        """A walk's `estimates`, with a `last` relative rounding and what underflow can lose."""
        found = {}
        for path, value in self.exact.items():
            size = np.nan_to_num(np.abs(value), posinf=0) * is_float(self.first.values[path])
            found[path] = np.maximum(times * estimates.get(path, np.zeros(())), last * size)
            found[path] += LIMITS[self.dtype][2]
        return found

    @functools.cached_property
    def as_run(self) -> Arrays:
        """The errors that the user's dtype explains."""
        return self.errors(self.first.errors, self.unit)

    @property
    def lifted(self) -> Arrays:
        """Those of float64. Less than half a rounding of the user's dtype is no difference."""
        return self.errors(self.first.errors, self.unit / (2 * CEILING), LIFTED_UNIT / self.unit)

    @functools.cached_property
    def own(self) -> Arrays:
        """Its values as the user runs it, if it is also the oracle, and else the exact ones."""
        if self.oracle.name == ORACLE or self.dtype == "float64":
            return self.exact
        try:
            values = self.side.run(self.given, self.mode).values
        except Exception as error:
            raise CannotJudge(
                f"nothing to compare with: {self.side.name}: {summary(error)}"
            ) from None
        return {path: values[path].astype(float) for path in self.exact}

    def from_outputs(self, path: str) -> np.ndarray:
        """The error in a gradient that is lost in its outputs' rounding, over a step of 1 or of the
        input's own size. That is the output in its place, or if there is none, a typical one."""
        if path not in self.given.differentiated:
            return np.zeros(())
        step = np.fmax(np.abs(self.call.arrays[path].astype(float)), 1)
        errors = [np.abs(c.astype(float)) * self.as_run[p] for p, c in self.call.cotangents.items()]
        return sum(e if e.shape == step.shape else np.median(e[e > 0]) for e in errors if e.any()) / step

    def narrows(self, answer: Answer) -> bool:
        """Whether a subject's lifted run used a narrower float than the user or the reference."""
        return UNIT.get(answer.narrowest, 1) > UNIT.get(self.first.narrowest, 1)

    def errors_of(self, subject: Subject, **options: Any) -> Mapping[str, np.ndarray]:
        """A subject's own errors, or none if it narrows or cannot be lifted."""
        try:
            answer = self._reined_in(subject, self.run(subject, **options), **options)
        except CannotJudge:
            raise
        except Exception:
            return {}
        return {} if self.narrows(answer) else answer.errors

    def errors_of_both(self, subject: Subject, answer: Answer) -> Arrays:
        """What float64's rounding explains on either side, and constants that one side rounded."""
        theirs, ours = (
            np.concatenate([np.zeros(0), *(np.abs(table).ravel() for table in each.constants)])
            for each in (answer, self.first)
        )
        options: dict[str, Any] = {"unit": LIFTED_UNIT, "shared": theirs}
        estimates = self._reined_in(self.side, self.run(self.side, **options), **options).errors
        own = self.errors_of(subject, unit=LIFTED_UNIT, shared=ours)
        errors = self.errors(estimates, self.unit / (2 * CEILING))
        return {path: np.hypot(error, own.get(path, 0)) for path, error in errors.items()}

    @functools.cached_property
    def losses(self) -> dict[str, tuple[float, str]]:
        """Where it is a thousand times less accurate than the rounding of its inputs explains."""
        errors, lost = {path: gap(self.own[path], v) for path, v in self.exact.items()}, {}
        for path, value in self.exact.items():
            noise = 1000 * (self.as_run[path] * LIFTED_UNIT / self.unit + LIMITS[self.dtype][2])
            clear = (np.abs(value) > noise) & (np.abs(value) < LIMITS[self.dtype][0])
            lost[path] = clear & (errors[path] > 1000 * self.unit * np.abs(value))
        for seed in range(4):
            if not any(mask.any() for mask in lost.values()):
                return {}
            try:
                moved = self.run(self.side, self.nudged(1000 * UNIT["float32"], seed)).values
                lost = {
                    p: m & (errors[p] > 16 * gap(moved[p], self.exact[p])) for p, m in lost.items()
                }
            except Exception:
                return {}
        return {
            path: self._loss(path, errors[path] * mask) for path, mask in lost.items() if mask.any()
        }

    def _loss(self, path: str, errors: np.ndarray) -> tuple[float, str]:
        value = self.exact[path]
        shares = np.nan_to_num(errors / np.abs(value), posinf=np.inf)
        at = np.unravel_index(shares.argmax(), value.shape)
        name, first = next(iter(self.given.arrays.items()))
        where = f" at {name} = {float(first[at]):.4g}" if first.shape == value.shape else ""
        return float(shares[at]), (
            f"{self.side.name} itself loses accuracy in the {self.oracle.quantities[path]}: "
            f"it gives {self.own[path][at]:.4g}{where}, and {value[at]:.4g} in float64"
        )
