"""An oracle for any function: the reference in float64, and a scale measured by walking through it.

docs/measured-scale.md gives the method and its reasons.
"""

import functools
from collections.abc import Mapping, Sequence

import numpy as np

from fidelity.backends.call import Answer, Arrays
from fidelity.backends.floats import LIMITS
from fidelity.backends.pieces import Lazy, piecewise
from fidelity.backends.rounding import CEILING, SETTINGS
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.errors import CannotJudge, attempt
from fidelity.scales.losses import losses_of
from fidelity.scales.reference import LARGE, LIFTED_UNIT, SHAKE, Reference, gap, nudged
from fidelity.suite import ORACLE, TIES, Answers, Exact, Oracle, Suite

DOUBT = 6
"""A higher score gets a second look. No tolerance is lower, so nothing fails at first sight."""
MOST_SHAKES = 48

NAN = "NaN in the reference"
KINK = "within rounding of a kink"
LOST = "lost in the reference's own rounding"


def oracle(quantities: Mapping[str, str], name: str = ORACLE) -> Oracle:
    """`name` is the reference's, unless the suite's reference is an independent third function."""
    return Oracle(exact, quantities, CEILING, "measured", name, basis="measured")


def exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, Mapping[str, Exact]]:
    found: dict[Subject, Mapping[str, Exact]] = {}
    for subject, given in answers.items():
        each = [
            _settled(suite, Reference.of(suite, case, target.tf32), subject, answer, target.lifted)
            for case, answer in zip(cases, given, strict=True)
        ]
        found[subject] = Lazy(each[0], functools.partial(_stacked, each, target))
    return found


@np.errstate(all="ignore")
def _settled(
    suite: Suite, reference: Reference, subject: Subject, answer: Answer | str | None, lifted: bool
) -> Mapping[str, Exact]:
    """A whole model's quantities are made one at a time, and the doubtful ones measured in groups.

    Once one has failed its second look the verdict is known, so the rest go without theirs.
    """
    if not reference.large:
        return _Scale(reference, subject, answer, lifted).settled(suite)

    def scale(*paths: str) -> _Scale:
        return _Scale(reference.about(paths), subject, answer, lifted)

    def doubt(path: str) -> float:
        return scale(path).doubtful / reference.exact[path].size

    excused = not lifted and any(d.factor and subject.name in d.subjects for d in suite.departures)
    found: dict[str, Exact] = {}
    doubts = {} if subject in reference.failed else {p: doubt(p) for p in reference.paths}
    for group in _groups(reference, {path: share for path, share in doubts.items() if share}):
        measured = scale(*group)
        found |= measured.settled(suite)
        if measured.count(CEILING) and not excused:
            reference.failed |= {subject} if lifted else set()
            break

    @np.errstate(all="ignore")
    def of(path: str) -> Exact:
        return found.get(path) or scale(path).settled(suite, looks_again=False)[path]

    return Lazy(reference.paths, of)


def _groups(reference: Reference, doubts: Mapping[str, float]) -> list[list[str]]:
    """The outputs, which need no backward pass, then a few gradients, then the others."""
    sizes = {p: reference.exact[p].size for p in doubts if p in reference.call.differentiated}
    groups: list[list[str]] = [[path for path in doubts if path not in sizes], []]
    for path in sorted(sizes, key=lambda path: (sizes[path] > LARGE // 8, -doubts[path])):
        held = sum(map(sizes.__getitem__, groups[-1]))
        if held + sizes[path] > (LARGE // 8 if len(groups) == 2 else 2 * LARGE):
            groups.append([])
        groups[-1].append(path)
    return [*filter(None, groups)]


@piecewise
def _exceeds(got: np.ndarray, value: np.ndarray, scale: np.ndarray, limit: float) -> np.ndarray:
    return gap(got, value) > limit * scale


def _tilted(sign: int, array: np.ndarray) -> np.ndarray:
    size = np.where(np.isfinite(array), np.abs(array) + 1, 0)
    slope = np.linspace(2**-26, 2**-25, array.size).reshape(array.shape)
    return (array + sign * size * slope).astype(array.dtype)


def _stacked(cases: list[Mapping[str, Exact]], target: Target, path: str) -> Exact:
    each = [case[path] for case in cases]
    if len({one.value.shape for one in each}) > 1:
        raise CannotJudge("the shape of the reference's output depends on its inputs' values")
    reasons = {why for one in each for why, mask in one.unjudged.items() if mask.any()}
    nothing = np.zeros(each[0].value.shape, bool)

    def stack(arrays: list[np.ndarray]) -> np.ndarray:
        return np.asarray(arrays[0])[None] if len(arrays) == 1 else np.array(arrays)

    return Exact(
        stack([one.value for one in each]),
        stack([one.scale for one in each]) / target.unit,
        {why: stack([one.unjudged.get(why, nothing) for one in each]) for why in reasons},
        max((one.loss for one in each if one.loss), default=None),
        [note for one in each for note in one.notes],
    )


class _Scale:
    """One answer to one case, with each element's absolute scale as far as it has been measured."""

    def __init__(
        self, reference: Reference, subject: Subject, answer: Answer | str | None, lifted: bool
    ) -> None:
        self.reference, self.subject, self.answer, self.lifted = reference, subject, answer, lifted
        self.values = dict(reference.exact)
        scales = reference.lifted if lifted else reference.rounding
        self.scales = {path: scales[path] for path in self.values}
        self.unjudged = {path: {NAN: np.isnan(value)} for path, value in self.values.items()}
        given = answer.values if isinstance(answer, Answer) else {}
        self.got = {
            path: given[path]
            for path, value in self.values.items()
            if path in given and given[path].shape == value.shape
        }
        self.narrow = not lifted and reference.dtype != "float64"
        if self.narrow:
            self._allow_for_the_dtype()

    @property
    def doubtful(self) -> int:
        return self.count(DOUBT)

    def settled(self, suite: Suite, looks_again: bool = True) -> dict[str, Exact]:
        if looks_again and self.doubtful:
            self.got = {path: got.astype(float, copy=False) for path, got in self.got.items()}
            self._look_again_once()
        if looks_again and self.reference.walk.opaque:
            self._uncover_ties()
        if looks_again and self.doubtful:
            tied = [*self.got] if suite.accepts_ties else self._indices()
            if tied and self.doubtful:
                self._excuse_ties(tied)
        self._count_what_is_lost()
        losses = losses_of(self.reference) if self.narrow else {}
        notes = [f"has a reference that {note}" for note in self.reference.walk.notes]
        return {
            path: Exact(value, self.scales[path], self.unjudged[path], losses.get(path), notes)
            for path, value in self.values.items()
        }

    def _over(self, limit: float, scales: Arrays | None = None) -> Arrays:
        """Masks of the judged elements that are off by more than `limit` times their scale."""
        return {
            path: _exceeds(got, self.values[path], (scales or self.scales)[path], limit)
            & ~np.logical_or.reduce([*self.unjudged[path].values()])
            for path, got in self.got.items()
        }

    def count(self, limit: float, scales: Arrays | None = None) -> int:
        return sum(map(np.count_nonzero, self._over(limit, scales).values()))

    def _widen(self, errors: Mapping[str, np.ndarray]) -> None:
        for path, doubtful in self._over(DOUBT).items():
            self.scales[path] = np.fmax(
                self.scales[path], np.where(doubtful, errors.get(path, 0), 0)
            )

    def _allow_for_the_dtype(self) -> None:
        """A right result may overflow it, and a port may share the reference's own loss."""
        for path, got in self.got.items():
            value, own = self.values[path], self.reference.plain[path]
            shared = _exceeds(own, value, self.scales[path], DOUBT)
            if shared.any():
                own, got = own.astype(float), got.astype(float)
                value = np.where(shared & (gap(got, own) < gap(got, value)), own, value)
                self.unjudged[path][NAN] = np.isnan(value) | (np.isnan(own) & np.isnan(got))
            if (infinite := np.isinf(got)).any():
                overflows = infinite & (np.abs(value) > LIMITS[self.reference.dtype][0])
                value = np.where(overflows, value * np.inf, value)
            self.values[path] = value

    def _look_again_once(self) -> None:
        looks, key = self.reference.second_looks, (self.subject, self.lifted, *self.values)
        got, scales, unjudged = looks.get(key, ({}, {}, {}))
        if not got or any(gap(got[path], now).any() for path, now in self.got.items()):
            self._look_again()
            got, scales, unjudged = looks[key] = self.got, self.scales, self.unjudged
        self.scales, self.unjudged = dict(scales), {p: dict(why) for p, why in unjudged.items()}

    def _look_again(self) -> None:
        """Widen the scale of doubtful elements, where a measurement shows it to be too narrow."""
        reference = self.reference
        assert isinstance(self.answer, Answer)
        if not self.lifted:
            self._allow_for_own_rounding()
            self._allow_for_paths()
            self._allow_for_settings()
        self._allow_for_tables()
        # Away from an exact zero, only a flipped decision could explain so large an error.
        wide = {p: np.where(v == 0, np.inf, reference.rounding[p]) for p, v in self.values.items()}
        if not reference.walk.near_kink and self.count(CEILING**3, wide) and self.count(CEILING**3):
            return
        if self.lifted:
            self._widen(reference.errors_of_both(self.subject, self.answer))
            if not reference.walk.near_kink and self.count(CEILING**3):
                return
        self._shake(LIFTED_UNIT if self.lifted else reference.unit)

    def _allow_for_tables(self) -> None:
        """A table that one side worked out beforehand has the errors of the other's formula."""
        reference, answer = self.reference, self.answer
        if not self.lifted:
            if len(reference.walk.constants) == 1 or not self.doubtful:
                return
            answer = None
            with attempt():
                answer = reference.run(self.subject)
        if not isinstance(answer, Answer):
            return
        ours, theirs = reference.unshared(self.subject, answer)
        if self.lifted and theirs.table:
            self._widen(reference.rounding)
        if ours.table:
            self._widen(reference.errors_of(self.subject, unit=reference.unit))

    def _count_what_is_lost(self) -> None:
        """If the scale dwarfs every value, as in a chaotic map, then zeros would pass as well."""
        noise = 1000 * LIFTED_UNIT / self.reference.unit
        for path, value in self.values.items():
            if _exceeds(np.zeros(()), value, self.scales[path], DOUBT)[~np.isnan(value)].any():
                continue
            size = np.abs(value)
            # What is 0 but for float64's own rounding is judged: it has to be as small.
            if (size > noise * self.reference.rounding[path]).any() and not self.doubtful:
                self.unjudged[path][LOST] = np.ones(value.shape, bool)

    def _allow_for_own_rounding(self) -> None:
        """The subject's own counts where the reference sets no standard of accuracy: at an exact
        zero, and as far as the reference itself strays from its estimate."""
        reference, most = self.reference, {}
        for path, doubtful in self._over(DOUBT).items():
            value = reference.exact[path]
            strays = np.nan_to_num(gap(reference.plain[path].astype(float), value), posinf=0)
            strays = strays * (strays > 2 * self.scales[path])
            if reference.walk.opaque:  # whose sums and other steps went uncounted
                strays = np.fmax(strays, CEILING * self.scales[path])
            most[path] = np.where(doubtful, np.where(value == 0, np.inf, strays), 0)
        self._widen_by_own(most)

    def _allow_for_paths(self) -> None:
        """Automatic differentiation adds up paths, which may cancel in one program and not in the
        other. That is no choice of the port's, so it may cost a digit, or what outputs hide."""
        most = {
            path: doubtful
            * np.fmax(CEILING * self.scales[path], self.reference.beside_outputs(path))
            for path, doubtful in self._over(DOUBT).items()
            if path in self.reference.call.differentiated and doubtful.any()
        }
        self._widen_by_own(most, backward=True)

    def _allow_for_settings(self) -> None:
        """What Python works out in float64 for one side, the other may do in its own dtype."""
        reference = self.reference
        if reference.large or not self.doubtful or self.count(CEILING**2):
            return
        with attempt():
            calls = reference.call, reference.call._replace(defect=SETTINGS)
            wide, narrow = (reference.run(self.subject, call).values for call in calls)
            self._widen({path: gap(narrow[path], wide[path]) / 4 for path in self.got})

    def _widen_by_own(self, most: Arrays, backward: bool = False) -> None:
        if any((allowed > 0).any() for allowed in most.values()):
            own = self.reference.errors_of(
                self.subject, unit=self.reference.unit, backward=backward
            )
            self._widen({p: np.minimum(own[p], most[p]) for p in own.keys() & most.keys()})

    def _shake(self, unit: float) -> None:
        """Really make the roundings, which flips near decisions and adds up shared errors."""
        reference, smooth = self.reference, dict(self.scales)
        for path, value in self.values.items():
            self.unjudged[path][KINK] = np.zeros(value.shape, bool)
        # Noise raises one of many close values at a time. Rounding ties them all at once.
        for n in (-1, -2) if reference.walk.near_kink and not self.lifted else ():
            if doubtful := {p: mask for p, mask in self._over(DOUBT).items() if mask.any()}:
                moved = reference.shaken(reference.side, reference.exact, unit, n)
                for path in doubtful.keys() & moved.keys():
                    jumps = doubtful[path] & (moved[path] > 4 * CEILING * smooth[path])
                    self.unjudged[path][KINK] |= jumps & np.isfinite(self.got[path])
        left, idle = self.doubtful, 0
        for n in range(MOST_SHAKES):
            hopeless = left > 1000 or (not reference.walk.near_kink and self.count(CEILING**2))
            if not left or idle >= (4 if hopeless else 12):
                break
            moved = reference.shaken(reference.side, reference.exact, unit, n)
            # A jump then scores 4, and what the estimate covers stays as it is.
            self._widen(
                {p: np.where(m > 2 * smooth[p], m * SHAKE / 4, 0) for p, m in moved.items()}
            )
            before, left = left, self.doubtful
            idle = 0 if left < 0.99 * before else idle + 1
        for path, failing in self._over(DOUBT).items():
            self.unjudged[path][KINK] |= (self.scales[path] > 4 * CEILING * smooth[path]) & ~failing

    def _uncover_ties(self) -> None:
        """A lone operation's estimate takes a jump at a tie of its inputs for a rounding error."""
        wide, unit = self.scales, self.reference.unit
        self.scales = {
            path: np.minimum(wide[path], unit**0.5 * np.abs(v).max(where=np.isfinite(v), initial=1))
            for path, v in self.values.items()
        }
        kinks = {path: reasons.pop(KINK, None) for path, reasons in self.unjudged.items()}
        tied = self._tied(2.0**-28) if self.doubtful else {}
        for path, kink in kinks.items():
            at = tied.get(path, np.False_)
            self.scales[path] = np.where(at, self.scales[path], wide[path])
            self.unjudged[path] |= {} if kink is None else {KINK: kink & ~at}

    def _indices(self) -> list[str]:
        """Which of equal values an index names is nobody's mistake, if it could be one of them.

        Tilting the inputs either way has the reference name the first and the last.
        """
        reference = self.reference
        paths = [path for path in self.got if reference.walk.values[path].dtype.kind in "iu"]
        if not paths:
            return []
        tilted = (reference.call.changed(functools.partial(_tilted, sign)) for sign in (1, -1))
        runs = [reference.exact, *(reference.run(reference.side, call).values for call in tilted)]
        return [
            path
            for path in paths
            if min(run[path].min() for run in runs) <= self.got[path].min()
            and max(run[path].max() for run in runs) >= self.got[path].max()
        ]

    def _excuse_ties(self, paths: Sequence[str]) -> None:
        """A tie is where the reference jumps at the least nudge, and the difference vanishes."""
        for path, value in self.values.items():
            self.unjudged[path][TIES.name] = np.zeros(value.shape, bool)
        # A zero must stay under any epsilon beside it, or else show in a sum with 1.
        for zero in (2.0**-28, 1):
            tied = self._tied(zero) if self.doubtful else {}
            for path in tied.keys() & paths:
                self.unjudged[path][TIES.name] = self.unjudged[path][TIES.name] | tied[path]

    def _tied(self, zero: float) -> Arrays:
        reference, found = self.reference, {}
        far, near = (
            [nudged(reference.call, sign * size, 0, zero) for sign in (1, -1)]
            for size in (2**-32, 2**-40)
        )
        theirs, noise = [reference.run(reference.side, c).values for c in near], reference.lifted
        if not any(
            _exceeds(run[path], reference.exact[path], noise[path], CEILING).any()
            for run in theirs
            for path in self.got
        ):
            return {}
        further = [reference.run(reference.side, call).values for call in far]
        ours: list[Arrays] = []  # if it cannot be lifted, only the reference's own jumps are known
        with attempt():
            at_tie, *ours = (reference.run(self.subject, call).values for call in (None, *near))
        for path, doubtful in self._over(DOUBT).items():
            value, tied = reference.exact[path], np.zeros((), bool)
            for a, b in zip(theirs, further, strict=True):
                jump = gap(a[path], value)
                tied = tied | (jump > CEILING * noise[path]) & (4 * jump >= gap(b[path], value))
            if ours:
                # Of many equal values a nudge raises few, but NaN is no way to share among them.
                tied = tied | tied.any() & np.isfinite(at_tie[path])
                apart = gap(at_tie[path], value)
                tied = tied & (apart > DOUBT * self.scales[path])
                apart = np.where(np.isfinite(apart), apart, np.abs(theirs[0][path]) + noise[path])
                for a, b in zip(ours, theirs, strict=True):
                    tied = tied & ((gap(a[path], b[path]) <= apart / 1000) | np.isnan(b[path]))
            found[path] = tied & doubtful
        return found
