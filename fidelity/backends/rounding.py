"""What rounding can do to one operation, in any framework. See docs/measured-scale.md.

A backend walks through a function's operations, forward and backward, and hands each to a `Rule`.
"""

import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from fidelity.backends.call import TF32, UNIT, Answer, Arrays, Defect, Watch
from fidelity.backends.floats import EPSILON, LIMITS, ROUNDING, as_meant, has_digits
from fidelity.backends.pieces import piecewise

Error = np.ndarray | None
"""The estimated error of each element, or None for an array that nothing has rounded."""

Kind = Literal["jump", "select", "switch", "pointwise", "sum", "other"]
"""jump: constant between jumps, as a comparison or floor is. select: moves or picks values without
rounding. switch: `where`. sum: adds up its operands' elements, or their products."""

CEILING = 16
"""How many times its estimate an error may be. A sum of n terms counts n / CEILING roundings."""
SETTINGS = Defect("settings", "", 0)
"""Arithmetic on constants alone, such as Adam's `1 - 0.999**t`, stays in the user's dtype."""
PRODUCTS = (
    "dot_general",
    "conv_general_dilated",
    "mm",
    "bmm",
    "convolution",
    "convolution_backward",
)


class Step(NamedTuple):
    """One operation that has run. Its floats are given as float64 or complex128."""

    name: str
    kind: Kind
    operands: list[np.ndarray]
    errors: list[Error]
    results: list[np.ndarray]
    run: Callable[[Sequence[np.ndarray]], list[np.ndarray]]
    """The float results for other float operands."""
    dtype: str = "float64"
    """The narrowest float that it really ran in."""
    decides: bool = False
    """Whether it also gives an index, a truth value or a Python number."""


class Rule:
    """Follows one run: it estimates errors, makes them or plants a defect, as it was asked to."""

    def __init__(self, watch: Watch, defect: Defect | None = None, literal: bool = False) -> None:
        """`literal` says that the function uses float64's epsilon whatever its dtype."""
        self.watch, self.defect, self.literal = watch, defect, literal
        self.active = bool(watch.unit or defect)
        self.alters = bool(watch.shake or defect)
        self.largest, self.smallest, self.underflow = LIMITS[watch.dtype]
        self.rng = np.random.default_rng(watch.seed)
        self.scalars: set[float] = set()
        self.tables: list[np.ndarray] = []
        self.operations: Counter[str] = Counter()
        self.narrowest, self.near_kink, self.asks_epsilon = "float64", False, False
        self.opaque = False

    def answer(self, values: Arrays, errors: Mapping[str, Error], *notes: str) -> Answer:
        if self.defect and self.defect.kind == "scale":
            values[self.defect.where] = values[self.defect.where] * (1 + self.defect.size)
        known = {path: error for path, error in errors.items() if error is not None}
        constants = (np.array(sorted(self.scalars)), *self.tables)
        facts = {k: getattr(self, k) for k in ("narrowest", "asks_epsilon", "near_kink", "opaque")}
        return Answer(values, notes, known, constants, dict(self.operations), **facts)

    def seed(self, cotangent: np.ndarray) -> Error:
        """A cotangent's error. Being there marks what it reaches."""
        return np.zeros(cotangent.shape) if self.watch.backward else None

    def lifts(self, dtype: str) -> bool:
        """Whether a float of this dtype is to run in float64. A narrower one is left as it is."""
        if UNIT.get(dtype, 1) <= UNIT[self.watch.dtype]:
            return True
        self.narrowest = max(self.narrowest, dtype, key=lambda name: UNIT.get(name, 1))
        return False

    def constant(self, value: np.ndarray) -> tuple[np.ndarray, Error]:
        """A float64 constant as it was meant, and its error."""
        if value.size == 1 and value.dtype.kind == "f":
            number = value.item()
            if abs(number) != EPSILON:
                number = as_meant(number, self.watch.dtype)
            elif not self.literal and self.watch.dtype != "float64":
                number, self.asks_epsilon = math.copysign(2 * UNIT[self.watch.dtype], number), True
            if math.isfinite(number):
                self.scalars.add(number)
            if self.defect and self.defect[:2] == ("nudge", repr(number)):
                number *= 1 + self.defect.size
            value = np.full(value.shape, number)
        else:
            self.tables.append(value)
        size = np.abs(value) if len(self.watch.rounded) else None
        if size is None or not (rounded := np.isin(size, self.watch.rounded)).any():
            return value, None
        # One that float32 or nine digits hold was typed or stored for float32.
        coarse = (size.astype(np.float32) == size) | has_digits(size, 9)
        error = rounded * np.nan_to_num(size) * UNIT[self.watch.dtype] / np.where(coarse, 2, 1024)
        if self.watch.shake:
            return self._jittered([value], [error], self.watch.shake)[0], None
        return value, error

    def __call__(self, op: Step) -> tuple[list[np.ndarray], list[Error]]:
        """The results to go on with, and their errors."""
        if any(array.dtype.kind == "c" for array in (*op.operands, *op.results)):
            op = op._replace(kind="other" if op.kind != "jump" else "jump")
        rounds = op.kind in ("pointwise", "sum", "other") and bool(op.results)
        unit = self.watch.unit
        if rounds and op.dtype != "float64" and not _is_exact(op):
            unit = max(unit, ROUNDING.get(op.dtype, 2.0**-3))
        results, errors = op.results, [None] * len(op.results)
        if self.watch.shake:
            results = self._shaken(op, unit) if rounds else results
        elif self.watch.unit and not (self.watch.backward and all(e is None for e in op.errors)):
            self.near_kink = self.near_kink or _near_kink(op)
            errors = self._errors(op, unit) if rounds else self._carried(op)  # type: ignore[assignment]
        if rounds:
            self.operations[op.name] += 1
            if self.defect and self.defect.where == f"{op.name} {self.operations[op.name]}":
                results = [_damaged(result, self.defect) for result in results]
            elif self.defect == SETTINGS and all(map(self._is_setting, op.operands)):
                results = self._narrowed(op.run(self._narrowed(op.operands)))
                self.scalars.update(each.item() for each in results if each.size == 1)
        return results, list(errors)

    def _is_setting(self, value: np.ndarray) -> bool:
        """A constant, a count, or a number that was worked out from those."""
        return not value.ndim and (value.item() in self.scalars or not value.item().real % 1)

    def _narrowed(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [value.astype(self.watch.dtype).astype(float) for value in values]

    def _size(self, value: np.ndarray) -> np.ndarray:
        """What a rounding is relative to. Infinity, and a mask's fill value, are never rounded."""
        size = np.abs(value)
        if size.size and not size.max() < 0.69 * self.largest:
            fill = (size >= 0.69 * self.largest) & (size <= self.largest)
            size = np.where(fill | ~np.isfinite(size), 0, size)
        return size

    def _used(self, value: np.ndarray, error: Error, unit: float) -> Error:
        """An operand's error. Another order of the same arithmetic may round even an input."""
        if error is None and _is_plain(value):
            return None
        return self._at_least_rounded(value, error, unit)

    @piecewise
    def _at_least_rounded(self, value: np.ndarray, error: Error, unit: float) -> np.ndarray:
        own = self._size(value) * unit + self.underflow
        return own if error is None else np.maximum(error, own)

    @piecewise
    def _total(self, result: np.ndarray, unit: float, *parts: np.ndarray) -> np.ndarray:
        own = self._size(result) * unit + self.underflow
        if self.watch.dtype == "float64":  # only there can a square leave float64's range
            total = functools.reduce(np.hypot, parts, own)
        else:
            total = np.sqrt(sum(map(np.square, parts), np.square(own)))
        if not math.isfinite(total.sum()):
            total = np.where(np.isfinite(result) & ~np.isnan(total), total, 0)
        return total

    def _carried(self, op: Step) -> list[Error]:
        """An exact operation moves its operands' errors along with their values."""
        errors: list[Error] = [None] * len(op.results)
        if op.kind != "jump" and any(error is not None for error in op.errors):
            reach = CEILING * max(1, 2.0**-42 / self.watch.unit)
            moved = op.run(
                [_moved(*pair, reach) for pair in zip(op.operands, op.errors, strict=True)]
            )
            errors = [_gap(a, b) / reach for a, b in zip(moved, op.results, strict=True)]
        if op.kind == "switch" and len(op.operands) == 2:
            # Where both formulas agree in the user's dtype, either is the same function.
            gap = _gap(*op.operands)
            if (alike := (gap > 0) & (gap < UNIT[self.watch.dtype] * np.abs(op.results[0]))).any():
                errors = [
                    np.maximum(np.where(alike, gap, 0), 0 if errors[0] is None else errors[0])
                ]
        return errors

    def _errors(self, op: Step, unit: float) -> list[np.ndarray]:
        """Each operand's error and the operation's own are independent, so none ever cancels."""
        if op.kind == "sum":
            both = zip(
                op.results, self._through_sum(op, unit), self._summing(op, unit), strict=True
            )
            return [self._total(result, unit, terms, own) for result, terms, own in both]
        arrays = (*op.operands, *op.results)
        if op.name in ("add", "sub", "mul") and op.kind == "pointwise" and len(arrays) == 3:
            return [self._arithmetic(op, unit, *arrays, *op.errors)]
        return self._through_any(op, unit)

    @piecewise
    def _arithmetic(self, op: Step, unit: float, *arrays: np.ndarray) -> np.ndarray:
        """These need no further runs, so they can go a piece at a time."""
        part = op._replace(operands=[*arrays[:2]], results=[arrays[2]], errors=[*arrays[3:]])
        return self._through_any(part, unit)[0]

    def _through_any(self, op: Step, unit: float) -> list[np.ndarray]:
        used = [self._used(*pair, unit) for pair in zip(op.operands, op.errors, strict=True)]
        if op.name == "sub" and len(used) == 2 and all(e is not None for e in op.errors):
            # A value less a copy of itself, as in x - max(x), takes its error with it. Zeros
            # are equal without being copies, and would then be left with no error at all.
            a, b = (error for error in used if error is not None)
            copies = (op.results[0] == 0) & (op.operands[0] != 0) & (_gap(a, b) < 1e-3 * a)
            pairs = zip(op.operands, (a, b), strict=True)
            used = [np.where(copies, self._size(value) * unit, error) for value, error in pairs]
        reach = max(1, 2.0**-42 / unit)  # a difference must stand out of float64's own rounding
        if op.kind == "pointwise":
            parts = [[_through(op, n, e, reach) for n, e in enumerate(used) if e is not None]]
        else:
            runs = [op.run(self._jittered(op.operands, used, reach)) for _ in range(4)]
            parts = [
                [_gap(run[n], result) / reach for run in runs]
                for n, result in enumerate(op.results)
            ]
        return [self._total(op.results[n], unit, *each) for n, each in enumerate(parts)]

    def _through_sum(self, op: Step, unit: float) -> list[np.ndarray]:
        """The root sum of squares of the terms' errors: the sum of squares, differentiated."""
        step = 2.0**-24 / unit  # so that a rounding's square still shows beside its value's

        @piecewise
        def squared(value: np.ndarray, error: Error, raised: bool) -> np.ndarray:
            square = np.square(value)
            if not math.isfinite(square.sum()):
                square = np.where(np.isfinite(value), square, 0)
            used = self._used(value, error, unit) if raised else None
            return square if used is None else square + np.square(used * step)

        @piecewise
        def root(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            gap = np.abs(a - b)
            return np.sqrt(gap if math.isfinite(gap.sum()) else np.nan_to_num(gap, posinf=0)) / step

        with_errors, without = (
            op.run([squared(*pair, raised) for pair in zip(op.operands, op.errors, strict=True)])
            for raised in (True, False)
        )
        return [*map(root, with_errors, without)]

    def _summing(self, op: Step, unit: float) -> list[np.ndarray]:
        """n nonzero terms, in any order, take at most n roundings, in float32 or wider."""
        totals = op.run([*map(piecewise(self._size), op.operands)])
        wide = min(unit, UNIT["float32"])
        own = wide + TF32 / CEILING * (self.watch.tf32 and op.name in PRODUCTS)
        if self.watch.typical:
            return [np.abs(total) * (own / 2) for total in totals]
        counts = op.run([piecewise(lambda v: (self._size(v) > 0) * 1.0)(v) for v in op.operands])
        allowed = piecewise(lambda t, n: np.abs(t) * (own + wide / CEILING * np.abs(n)))
        return [*map(allowed, totals, counts)]

    def _jittered(
        self, values: Sequence[np.ndarray], errors: Sequence[Error], reach: float
    ) -> list[np.ndarray]:
        @piecewise
        def jitter(value: np.ndarray, error: np.ndarray) -> np.ndarray:
            noise = self.rng.uniform(-1, 1, value.shape)
            if value.dtype.kind == "c":
                noise = noise + 1j * self.rng.uniform(-1, 1, value.shape)
            return np.asarray(value + error * (noise * reach))

        return [v if e is None else jitter(v, e) for v, e in zip(values, errors, strict=True)]

    def _shaken(self, op: Step, unit: float) -> list[np.ndarray]:
        if self.watch.seed is None:
            coarse = Defect("round", "", 2 * unit * abs(self.watch.shake))
            return [_damaged(result, coarse) for result in op.results]
        if op.name in ("mul", "div"):  # an operand's rounding acts as the result's does
            return self._jittered(
                op.results, [self._size(op.results[0])], 2 * unit * self.watch.shake
            )
        own_rounding = piecewise(lambda value: self._size(value) * unit)
        used = [None if _is_plain(v) else own_rounding(v) for v in op.operands]
        if op.name in ("add", "sub") and len(used) == 2:
            both = np.asarray(sum(error for error in used if error is not None))
            return self._jittered(op.results, [both], self.watch.shake)
        results = op.run(self._jittered(op.operands, used, self.watch.shake))
        own = self._summing(op, unit) if op.kind == "sum" else [*map(own_rounding, results)]
        if op.kind == "sum" and unit > UNIT["float32"]:  # it is summed wide, and then rounded
            own = [each + own_rounding(result) for each, result in zip(own, results, strict=True)]
        return self._jittered(results, own, self.watch.shake)


def _is_exact(op: Step) -> bool:
    """Whole numbers in and out, as in a counter or a mask, lose nothing in a narrow float."""
    arrays = (*op.operands, *op.results)
    return all(
        (array == np.round(array)).all() and (np.abs(array) <= 256).all() for array in arrays
    )


def _is_plain(value: np.ndarray) -> bool:
    """A scalar of a few bits, such as an exponent of 2, which no dtype rounds."""
    return not value.ndim and not math.frexp(abs(value.item()))[0] * 4096 % 1


def _moved(value: np.ndarray, error: Error, reach: float) -> np.ndarray:
    return value if error is None else np.asarray(value + reach * error)


def _gap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.fmax(np.abs(a - b), 0)  # which is 0 between two infinities


def _through(op: Step, n: int, error: np.ndarray, reach: float) -> np.ndarray:
    """What the error of operand `n` does to the result of a pointwise operation."""
    if len(op.operands) == 2 and op.name in ("add", "sub", "mul"):
        return error * np.abs(op.operands[1 - n]) if op.name == "mul" else error

    def towards(sign: int) -> np.ndarray:
        operands = [*op.operands]
        operands[n] = _moved(operands[n], error, sign * reach)
        return np.abs(op.run(operands)[0] - op.results[0])

    # The gentler side, since the other may cross a jump or leave the domain.
    return np.fmax(np.fmin(towards(1), towards(-1)), 0) / reach


def _near_kink(op: Step) -> bool:
    errors = [error for error in op.errors if error is not None]
    if not errors or not (op.decides or op.kind == "jump"):
        return False
    if op.name in ("eq", "ne", "lt", "le", "gt", "ge") and len(op.operands) == 2:
        return bool((np.abs(np.subtract(*op.operands)) < 4 * CEILING * sum(errors)).any())
    if op.name == "_local_scalar_dense" and _is_exact(op):  # a counter
        return False
    return not op.name.endswith(("_like", "isnan", "isinf", "is_finite")) and "new_" not in op.name


def _damaged(result: np.ndarray, defect: Defect) -> np.ndarray:
    if defect.kind == "round":
        if result.dtype.kind == "c":
            return result
        fraction, power = np.frexp(result)
        return np.asarray(np.ldexp(np.round(fraction / defect.size) * defect.size, power))
    return np.where(np.abs(result) < defect.size, 0, result)  # a cut flushes every value
