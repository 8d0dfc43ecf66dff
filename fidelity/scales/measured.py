"""An oracle for any function: the reference in float64, and a scale measured by walking through it.

docs/score.md gives the method and its reasons.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fidelity.backends.call import UNIT, Answer, Arrays
from fidelity.backends.rounding import CEILING, LIMITS
from fidelity.backends.subject import Subject
from fidelity.cases.case import Case, Target
from fidelity.errors import CannotJudge
from fidelity.scales.reference import LIFTED_UNIT, SHAKE, Reference, gap
from fidelity.suite import ORACLE, TIES, Answers, Exact, Oracle, Suite

DOUBT = 6
"""A higher score gets a second look. No tolerance is lower, so nothing fails at first sight."""
MOST_SHAKES = 48

NAN = "NaN in the reference"
KINK = "within rounding of a kink"


def oracle(quantities: Mapping[str, str], name: str = ORACLE) -> Oracle:
    """`name` is the reference's, unless the suite's reference is an independent third function."""
    return Oracle(_exact, quantities, CEILING, "measured", name)


def _exact(
    suite: Suite, cases: Sequence[Case], target: Target, answers: Answers
) -> dict[Subject, dict[str, Exact]]:
    found = {}
    for subject, given in answers.items():
        with np.errstate(all="ignore"):
            each = [
                _Scale(Reference.of(suite, case), subject, answer, target.lifted).settled(suite)
                for case, answer in zip(cases, given, strict=True)
            ]
        found[subject] = {path: _stacked([e[path] for e in each], target) for path in each[0]}
    return found


def _stacked(each: list[Exact], target: Target) -> Exact:
    if len({exact.value.shape for exact in each}) > 1:
        raise CannotJudge("the shape of the reference's output depends on its inputs' values")
    reasons = {why for exact in each for why, mask in exact.unjudged.items() if mask.any()}
    nothing = np.zeros(each[0].value.shape, bool)
    return Exact(
        np.array([exact.value for exact in each]),
        np.array([exact.scale for exact in each]) / target.unit,
        {why: np.array([exact.unjudged.get(why, nothing) for exact in each]) for why in reasons},
        max((exact.loss for exact in each if exact.loss), default=None),
    )


class _Scale:
    """One answer to one case, with each element's absolute scale as far as it has been measured."""

    def __init__(
        self, reference: Reference, subject: Subject, answer: Answer | str | None, lifted: bool
    ) -> None:
        self.reference, self.subject, self.answer, self.lifted = reference, subject, answer, lifted
        self.values = dict(reference.exact)
        self.scales = dict(reference.lifted if lifted else reference.as_run)
        self.unjudged = {path: {NAN: np.isnan(value)} for path, value in self.values.items()}
        given = answer.values if isinstance(answer, Answer) else {}
        self.got = {
            path: given[path].astype(float, copy=False)
            for path, value in self.values.items()
            if path in given and given[path].shape == value.shape
        }

    def settled(self, suite: Suite) -> dict[str, Exact]:
        narrow = not self.lifted and self.reference.dtype != "float64"
        if narrow:
            self._allow_for_the_dtype()
        if self._count(DOUBT):
            self._look_again()
            if TIES in suite.departures and self._count(DOUBT):
                self._excuse_ties()
        losses = self.reference.losses if narrow else {}
        return {
            path: Exact(value, self.scales[path], self.unjudged[path], losses.get(path))
            for path, value in self.values.items()
        }

    def _over(self, limit: float, scales: Arrays | None = None) -> Arrays:
        """Masks of the judged elements that are off by more than `limit` times their scale."""
        return {
            path: (gap(got, self.values[path]) > limit * (scales or self.scales)[path])
            & ~np.logical_or.reduce([*self.unjudged[path].values()])
            for path, got in self.got.items()
        }

    def _count(self, limit: float, scales: Arrays | None = None) -> int:
        return sum(map(np.count_nonzero, self._over(limit, scales).values()))

    def _widen(self, errors: Mapping[str, np.ndarray]) -> None:
        for path, doubtful in self._over(DOUBT).items():
            self.scales[path] = np.fmax(
                self.scales[path], np.where(doubtful, errors.get(path, 0), 0)
            )

    def _allow_for_the_dtype(self) -> None:
        """A right result may overflow it, and a port may share the reference's own loss."""
        for path, got in self.got.items():
            value, own = self.values[path], self.reference.own[path]
            shared = gap(own, value) > DOUBT * self.scales[path]
            if shared.any():
                value = np.where(shared & (gap(got, own) < gap(got, value)), own, value)
                self.unjudged[path][NAN] = np.isnan(value) | (np.isnan(own) & np.isnan(got))
            overflows = np.isinf(got) & (np.abs(value) > LIMITS[self.reference.dtype][0])
            self.values[path] = np.where(overflows, value * np.inf, value)

    def _look_again(self) -> None:
        """Widen the scale of doubtful elements, where a measurement shows it to be too narrow."""
        reference = self.reference
        assert isinstance(self.answer, Answer)
        if not self.lifted:
            self._widen(self._own_errors())
        # Away from an exact zero, only a flipped decision could explain so large an error.
        wide = {p: np.where(self.values[p] == 0, np.inf, e) for p, e in reference.as_run.items()}
        if not reference.first.near_kink and self._count(CEILING**3, wide) and self._count(CEILING**3):
            return
        if self.lifted:
            self._widen(reference.errors_of_both(self.subject, self.answer))
        self._shake(LIFTED_UNIT if self.lifted else reference.unit)

    def _own_errors(self) -> Arrays:
        """The subject's own rounding counts where the reference sets no standard of accuracy.

        That is at an exact zero, as far as the reference itself strays from its estimate, and in a
        gradient up to the rounding of the outputs, whose terms may cancel in it.
        """
        reference, most = self.reference, {}
        for path, doubtful in self._over(DOUBT).items():
            value, scale = reference.exact[path], self.scales[path]
            strays = np.nan_to_num(gap(reference.own[path], value) / scale, posinf=0).max()
            allowed = np.maximum(scale * strays * (strays > 2), reference.from_outputs(path))
            most[path] = np.where(doubtful, np.where(value == 0, np.inf, allowed), 0)
        if not any((allowed > 0).any() for allowed in most.values()):
            return {}
        own = reference.errors_of(self.subject, unit=reference.unit)
        return {path: np.minimum(own[path], most[path]) for path in own.keys() & most.keys()}

    def _shake(self, unit: float) -> None:
        """Really make the roundings, which flips near decisions and adds up shared errors."""
        smooth, left, idle = dict(self.scales), self._count(DOUBT), 0
        for n in range(MOST_SHAKES):
            if not left or idle == (4 if left > 1000 else 12):
                break
            moved = self.reference.shaken(self.reference.side, self.reference.exact, unit, n)
            # A jump then scores 4, and what the estimate covers stays as it is.
            self._widen(
                {p: np.where(m > 2 * smooth[p], m * SHAKE / 4, 0) for p, m in moved.items()}
            )
            before, left = left, self._count(DOUBT)
            idle = 0 if left < 0.99 * before else idle + 1
        for path, failing in self._over(DOUBT).items():
            self.unjudged[path][KINK] = (self.scales[path] > 4 * CEILING * smooth[path]) & ~failing

    def _excuse_ties(self) -> None:
        """A tie is where the reference jumps at a nudge, and either side of it the two agree."""
        reference, subject = self.reference, self.subject
        allowed = {
            p: CEILING * e * max(1, UNIT["float32"] / reference.unit)
            for p, e in reference.as_run.items()
        }
        calls = [reference.nudged(sign * 2.0**-32, 0, zero=2.0**-28) for sign in (1, -1)]
        theirs = [reference.run(reference.side, call).values for call in calls]
        try:
            at_tie, *ours = (reference.run(subject, call).values for call in (None, *calls))
        except Exception:  # it cannot be lifted, so only the reference's own jumps are known
            ours = []
        for path, doubtful in self._over(DOUBT).items():
            value = reference.exact[path]
            tied = np.any([gap(each[path], value) > allowed[path] for each in theirs], axis=0)
            if ours:
                tied = tied.any() & (gap(at_tie[path], value) > DOUBT * self.scales[path])
            for a, b in zip(ours, theirs, strict=False):
                near = allowed[path] + CEILING * UNIT["float32"] * np.abs(b[path])
                tied = tied & ((gap(a[path], b[path]) <= near) | np.isnan(b[path]))
            self.unjudged[path][TIES.name] = tied & doubtful
