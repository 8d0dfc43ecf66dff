"""What a suite's reference does on one case: its values in float64, and the errors around them.

Errors here are absolute estimates, and an element passes within `CEILING` times its own.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fidelity.backends.call import UNIT, Answer, Arrays, Call, Watch, is_float, summary
from fidelity.backends.floats import LIMITS, ROUNDING
from fidelity.backends.pieces import Lazy, piecewise
from fidelity.backends.rounding import CEILING
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case
from fidelity.errors import CannotJudge, attempt
from fidelity.scales.calibration import MARGIN, calibrate, made_errors
from fidelity.scales.constants import Unshared, unshared
from fidelity.suite import ORACLE, Suite

LIFTED_UNIT = 2.0**-48
"""float64 is only an instrument in a lifted run, so there each operation may round 32 times."""
SHAKE = 8
"""How many times as large as a rounding the made errors are."""
LONG = 60
"""From this many operations on, an estimate is checked against made errors."""
LARGE = 2**23
"""From this many numbers in its inputs on, a case counts as a whole model."""


@piecewise
def gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The distance, in which an infinity matches itself and NaN matches nothing."""
    with np.errstate(all="ignore"):
        distance = np.abs(np.subtract(a, b, dtype=float))
        if np.isfinite(distance.sum()):
            return distance
    return np.where(a == b, 0, np.where(np.isnan(distance), np.inf, distance))


def nudged(call: Call, size: float, seed: int, zero: float = 0) -> Call:
    """`call` with each value moved by up to `size` times the sum of its own size and `zero`."""
    rng = np.random.default_rng(seed)

    def nudge(array: np.ndarray) -> np.ndarray:
        step = np.where(np.isfinite(array), np.abs(array) + zero, 0) * size
        return (array + step * rng.uniform(-1, 1, array.shape)).astype(array.dtype)

    return call.changed(nudge)


@piecewise
def _at_least(
    value: np.ndarray, estimate: np.ndarray, times: float, last: float, underflow: float
) -> np.ndarray:
    size = np.abs(value.astype(float, copy=False))
    if not np.isfinite(size.sum()):
        size = np.nan_to_num(size, posinf=0)
    return np.maximum(np.multiply(times, estimate, dtype=float), last * size) + underflow


def require_repeatable(side: Subject, call: Call, first: Arrays, mode: str = "") -> None:
    """A second run must give the `first` outputs, but for the order of a GPU's sums."""
    again = side.run(call, mode).values
    for path in first.keys() & again.keys():
        a, b = (
            np.nan_to_num(each[path].astype(complex).real, posinf=0, neginf=0)
            for each in (first, again)
        )
        slack = 256 * UNIT.get(first[path].dtype.name, 0) * (call.place.device != "cpu")
        if a.shape != b.shape or (np.abs(a - b) > slack * np.abs(a).max(initial=0)).any():
            raise CannotJudge(
                f"{side.name} gives another {path} each time it runs, as if it drew random "
                "numbers; switch dropout off with .eval(), or pass the noise in as an input"
            )


class Reference:
    """Get one with `Reference.of`, so that each measurement is made once."""

    _kept: "WeakKeyDictionary[Case, Reference]" = WeakKeyDictionary()

    @classmethod
    def of(cls, suite: Suite, case: Case, tf32: bool = False) -> "Reference":
        """`tf32` also allows for that, where the suite's own place does not."""
        if tf32 and not suite.place.tf32:
            return cls(suite, case, tf32=True)
        kept = cls._kept.get(case)
        if kept is None or kept.side is not suite.reference or kept.given.place != suite.place:
            cls._kept[case] = cls(suite, case)
        return cls._kept[case]

    @classmethod
    def make_room(cls, case: Case) -> None:
        """A whole model's gradients are too large to hold twice."""
        if (kept := cls._kept.get(case)) and kept.large:
            kept.lifted_answer.clear()

    def __init__(self, suite: Suite, case: Case, capped: bool = True, tf32: bool = False) -> None:
        """Estimates need not be `capped` if only those that pass no recurrence are used."""
        self.tf32 = (tf32 or suite.place.tf32) and case.layout.target.dtype == "float32"
        self.side, self.mode = suite.reference, case.layout.mode
        self.dtype = case.layout.target.dtype
        self.oracle, self.unit = suite.oracles[self.mode], ROUNDING[self.dtype]
        self._unshared: dict[Subject, tuple[Unshared, Unshared]] = {}
        self.second_looks: dict[tuple[Any, ...], Any] = {}
        """Kept, since explaining a failure judges its case again. So is `lifted_answer`."""
        self.lifted_answer: dict[Subject, Answer] = {}
        self.failed: set[Subject] = set()
        """Those that have proved to be another function."""
        self.losses: dict[str, tuple[float, str]] | None = None
        """What `losses_of` has found."""
        self._plain: Arrays = {}
        self._rounding: Arrays = {}
        self._made: dict[str, tuple[float, float]] = {}
        self.paths = [*self.oracle.quantities]
        self.given = suite.call_on(case)
        self.call = self.given.lifted(self.dtype)
        self.large = sum(array.size for array in self.given.arrays.values()) >= LARGE
        self.is_own_oracle = self.oracle.name != ORACLE and self.dtype != "float64"
        where = self.side.name
        try:
            # As the user runs it comes first, so that a table that it caches has its usual dtype.
            if self.is_own_oracle and self.large:
                self.side.run(self.given.only(()), self.mode)
            elif self.is_own_oracle:
                self.plain  # noqa: B018
            where += " in float64"
            self.walk = self.run(self.side, unit=self.unit)
            if self._restore_ties():
                self.walk = self.run(self.side, unit=self.unit)
            if capped:
                self.walk = self._capped(self.side, self.walk, unit=self.unit)
        except CannotJudge:
            raise
        except (Exception, SystemExit) as error:
            where += f" ({suite.inputs.describe(case)})"
            raise CannotJudge(f"nothing to compare with: {where}: {summary(error)}") from None
        values = {path: self.walk.values[path] for path in self.oracle.quantities}
        if any(value.dtype.kind == "c" for value in values.values()):
            raise CannotJudge("complex results cannot be judged; return real and imaginary parts")
        if any(
            v.dtype.kind in "iu" and np.abs(v.astype(float)).max() > 2**53 for v in values.values()
        ):
            raise CannotJudge("whole numbers past 2**53 cannot be judged; return their two halves")
        self.exact = {path: value.astype(float, copy=False) for path, value in values.items()}
        if self.large and self.dtype != "float64":  # at half the memory
            errors = dict(self.walk.errors)
            self.walk = self.walk._replace(errors=errors)
            for path in errors:
                errors[path] = errors[path].astype(np.float32)

    @property
    def plain(self) -> Arrays:
        """Its values as the user runs it, if it is also the oracle, and else the exact ones."""
        if not self.is_own_oracle:
            return self.exact
        if not self._plain:
            self._plain |= self.side.run(self.given, self.mode).values
        return self._plain

    @property
    def rounding(self) -> Mapping[str, np.ndarray]:
        """The errors that the user's dtype explains."""
        estimated = self.errors(self.walk.errors, self.unit, paths=self.oracle.quantities)
        if not self.large:
            self._rounding = self._rounding or dict(estimated)
            return self._rounding
        if not self.is_own_oracle or self.tf32 or sum(self.walk.operations.values()) < LONG:
            return estimated
        if not self._made:
            self._made |= made_errors(self.walk, self.plain, self.oracle.quantities)

        def calibrated(path: str) -> np.ndarray:
            last = MARGIN * self.unit * is_float(self.walk.values[path])
            given = self.walk.values[path], estimated[path], *self._made[path]
            return calibrate(*given, last, LIMITS[self.dtype][2])

        return Lazy(estimated, calibrated)

    def about(self, paths: Iterable[str]) -> "Reference":
        """The same measurements for fewer quantities, so that further runs work out only those."""
        part = copy.copy(self)
        part.paths = [*paths]
        part.exact = {path: self.exact[path] for path in part.paths}
        part.call = self.call.only(part.paths)
        return part

    def answer_of(self, subject: Subject) -> Answer:
        """Its lifted run."""
        if subject not in self.lifted_answer:
            self.lifted_answer.clear()
            self.lifted_answer[subject] = self.run(subject)
        return self.lifted_answer[subject]

    @property
    def constants(self) -> list[float]:
        """The scalars that it uses, with either sign."""
        return sorted(
            {sign * value for value in self.walk.constants[0].tolist() for sign in (1, -1)}
        )

    def _restore_ties(self) -> bool:
        """An input of float32(0.1) ties with a constant 0.1, so in float64 it must become 0.1."""
        meant = np.array(self.constants)
        with np.errstate(over="ignore"):
            rounded = meant.astype(self.dtype).astype(float)
        kept = (rounded != meant) & (rounded != 0) & np.isfinite(rounded)
        meant, rounded = meant[kept], rounded[kept]
        # Among millions of weights, some hit any constant by chance.
        hits = piecewise(lambda array: np.isin(array, rounded))
        if not kept.any() or not any(
            np.count_nonzero(hits(a)) > (a.size // 2**16 + 3) * self.large
            for a in self.call.arrays.values()
        ):
            return False

        def restored(array: np.ndarray) -> np.ndarray:
            at = np.searchsorted(rounded, array).clip(max=len(rounded) - 1)
            return np.where(rounded[at] == array, meant[at], array).astype(array.dtype)

        self.call = self.call.changed(restored)
        return True

    def run(self, side: Subject, call: Call | None = None, **options: Any) -> Answer:
        """A lifted run of either side. `options` are those of `Watch`."""
        tf32 = self.tf32 and options.get("unit") == self.unit
        return side.run(call or self.call, self.mode, Watch(self.dtype, tf32=tf32, **options))

    def shaken(self, side: Subject, values: Arrays, unit: float, n: int, **options: Any) -> Arrays:
        """How far `values` move, for each rounding's worth, in the `n`th run with made errors.

        The runs before 0 round to fewer bits, and the others add noise.
        """
        size = min(SHAKE, 2.0**-7 / unit)  # larger errors would no longer act linearly
        shake, seed = (size * -n, None) if n < 0 else (size * (-1) ** n, n // 2)
        with attempt():  # noise may take a matrix out of a factorisation's domain
            options = {"unit": unit, "shake": shake, "seed": seed, "typical": self.large, **options}
            moved = self.run(side, **options).values
            return {
                p: gap(moved.pop(p), values[p].astype(float, copy=False)) / size for p in self.paths
            }
        return {}

    def _capped(self, side: Subject, answer: Answer, unit: float, **options: Any) -> Answer:
        """Errors that never cancel grow without end in a long recurrence, and real ones do not."""
        if sum(answer.operations.values()) < LONG or options.get("backward") or self.large:
            return answer
        errors = {p: e for p, e in answer.errors.items() if p in self.paths}
        least = {p: CEILING**2 * unit * np.abs(answer.values[p].astype(float)) for p in errors}
        if all((errors[path] > 4 * least[path]).mean() < 0.1 for path in errors):
            return answer
        runs = [self.shaken(side, answer.values, unit, n, **options) for n in (0, 2)]
        for path, error in errors.items():
            moved = np.max([run.get(path, error) for run in runs], axis=0)
            errors[path] = np.minimum(error, np.fmax(least[path], 2 * CEILING * moved))
        return answer._replace(errors=errors)

    def errors(
        self,
        estimates: Mapping[str, np.ndarray],
        last: float,
        times: float = 1,
        paths: Iterable[str] = (),
    ) -> Mapping[str, np.ndarray]:
        """A walk's `estimates`, with a `last` relative rounding and what underflow can lose."""
        values, underflow = self.walk.values, LIMITS[self.dtype][2]

        def of(path: str) -> np.ndarray:
            own = last * is_float(values[path])
            return _at_least(values[path], estimates.get(path, np.zeros(())), times, own, underflow)

        return Lazy(paths or self.paths, of)

    @property
    def lifted(self) -> Mapping[str, np.ndarray]:
        """Those of float64. Less than half a rounding of the user's dtype is no difference."""
        return self.errors(self.walk.errors, self.least, LIFTED_UNIT / self.unit)

    @property
    def least(self) -> float:
        return UNIT[self.dtype] / (2 * CEILING)

    def beside_outputs(self, path: str) -> np.ndarray:
        """The error in a gradient that is lost in a rounding of its outputs or cotangents, over a
        step of 1 or of the input's own size. Each element takes the output in its place, or else
        its share of a typical one."""
        step = np.fmax(np.abs(self.call.arrays[path].astype(float)), 1)
        total = np.zeros(())
        for output, cotangent in self.call.cotangents.items():
            error = np.abs(cotangent.astype(float)) * np.fmax(self.rounding[output], self.unit)
            if error.shape != step.shape and error.any():
                error = np.median(error[error > 0]) * min(1, error.size / step.size)
            total = total + (error if error.any() else 0)
        return total / step

    def narrows(self, answer: Answer) -> bool:
        """Whether a subject's lifted run used a narrower float than the user or the reference."""
        return UNIT.get(answer.narrowest, 1) > UNIT.get(self.walk.narrowest, 1)

    def errors_of(self, subject: Subject, **options: Any) -> Mapping[str, np.ndarray]:
        """A subject's own errors, or none if it narrows or cannot be lifted."""
        with attempt():
            answer = self._capped(subject, self.run(subject, **options), **options)
            return {} if self.narrows(answer) else answer.errors
        return {}

    def unshared(self, subject: Subject, answer: Answer) -> tuple[Unshared, Unshared]:
        """The reference's constants that a subject's lifted `answer` lacks, and the reverse."""
        if subject not in self._unshared:
            ours, theirs = self.walk.constants, answer.constants
            self._unshared[subject] = unshared(ours, theirs), unshared(theirs, ours)
        return self._unshared[subject]

    def errors_of_both(self, subject: Subject, answer: Answer) -> Arrays:
        """What float64's rounding explains on either side, and constants that one side rounded."""
        ours, theirs = self.unshared(subject, answer)
        options: dict[str, Any] = {"unit": LIFTED_UNIT, "rounded": ours.sizes}
        estimates = self._capped(self.side, self.run(self.side, **options), **options).errors
        own = self.errors_of(subject, unit=LIFTED_UNIT, rounded=theirs.sizes)
        errors = self.errors(estimates, self.least)
        return {path: np.hypot(error, own.get(path, 0)) for path, error in errors.items()}
