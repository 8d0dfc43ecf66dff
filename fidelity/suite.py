"""A suite is data: inputs, subjects, an oracle for each mode, and departures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from fidelity.backends.call import ON_CPU, Answer, Call, Place
from fidelity.backends.subject import Source, Subject
from fidelity.cases.case import Case, Target
from fidelity.cases.domain import Domain
from fidelity.cases.files import CaseFile
from fidelity.cases.inputs import Inputs
from fidelity.errors import CannotJudge

ORACLE = "oracle"
STANDS_IN = "stands in for an oracle, so a mistake that both share passes"
"""Ends the note of a suite that has none."""

Basis = Literal["derived", "measured", "stated"]
"""A ceiling is derived by error analysis, rests on measured errors, or is its author's word."""


class Key(NamedTuple):
    """Names one row of a suite."""

    mode: str
    target: Target
    subject: str
    reference: str
    quantity: str

    def fields(self) -> dict[str, Any]:
        """As a ledger stores it."""
        return {k: v for k, v in self._asdict().items() if k != "target"} | self.target._asdict()

    def label(self, suite: str) -> str:
        compared = f"{self.subject} vs {self.reference}"
        return " / ".join((suite, self.mode, str(self.target), compared, self.quantity))


class Exact(NamedTuple):
    """One quantity for a batch of cases, stacked along the first axis."""

    value: Any
    """float64, or `wide.Wide`."""
    scale: np.ndarray
    """The error of each element that one rounding explains, divided by the target's unit."""
    unjudged: Mapping[str, np.ndarray] = {}
    """By reason, masks of the elements on which there can be no verdict."""
    loss: tuple[float, str] | None = None
    """The reference's own largest loss of accuracy, as a relative error and in words."""
    notes: Sequence[str] = ()


Answers = Mapping[Subject, Sequence[Answer | str | None]]
"""For each case a subject's answer, what it raised, or None where it cannot run the case."""


@dataclass(frozen=True, eq=False)
class Oracle:
    """The right answer in one mode, with a scale for every element.

    Attributes:
        exact: For cases of one layout on a target: by subject and by path, what is right. It sees
            the subjects' answers, for the places where rounding may decide.
        quantities: What is compared: each path, and what people call it.
        ceiling: The highest score that rounding explains, for all quantities or by path.
        scale: Whether the scale is written by hand or measured by running the suite's reference.
        name: The reference's, if the oracle is only the reference in float64.
        explain: More about why a subject fails a case.
        basis: Where the ceiling comes from.
    """

    exact: Callable[[Suite, Sequence[Case], Target, Answers], Mapping[Subject, Mapping[str, Exact]]]
    quantities: Mapping[str, str]
    ceiling: float | Mapping[str, float]
    scale: Literal["written", "measured"] = "written"
    name: str = ORACLE
    explain: Callable[[Suite, Subject, Case], str | None] | None = None
    basis: Basis = "stated"


@dataclass(frozen=True, eq=False)
class Departure:
    """A known difference, which is allowed, and counted by its name.

    Attributes:
        name: What the reports call it.
        subject: The name of the subject that has it, or several; by default the port.
        quantities: Those that it affects, such as `"x gradient"`; by default all.
        factor: Given the inputs, how many times the usual error they may have.
        covers: Whether a case lands on it. There the subject answers to `rule`, or if there is
            none, it cannot express the case and is not run.
        example: Runs a minimal `case` on a subject and says what it gave, in the words of `right`.
            Every check does that, and fails if the result is not the recorded one.
        kind: Whether it is a convention, a limit or a defect. `kinds` has subjects that differ.
        meaning: What differs, in a sentence for the reports.
    """

    name: str
    subject: str | tuple[str, ...] = ()
    quantities: Sequence[str] = ()
    factor: Callable[..., float] | None = None
    covers: Callable[[Case], bool] | None = None
    rule: Oracle | None = None
    example: Callable[[Subject], str] | None = None
    case: str = ""
    right: str = ""
    kind: str = "convention"
    kinds: Mapping[str, str] = field(default_factory=dict)
    meaning: str = ""

    @property
    def subjects(self) -> tuple[str, ...]:
        return (self.subject,) if isinstance(self.subject, str) else self.subject


Loss = Departure
"""A departure with a `factor`."""

TIES = Departure(
    "another convention at ties",
    meaning="Where the reference has a tie or a kink, the port may choose another value.",
)
"""Accepts any difference that lies only at a tie or a kink of the reference."""


class Plant(NamedTuple):
    """A subject whose verdict is known, for measuring the gate itself.

    A defect must fail and a rewrite must pass. A floor is a defect that is tried at ever smaller
    sizes, and only it is given a size other than 0.
    """

    role: Literal["defect", "rewrite", "floor"]
    kind: str
    name: str
    suite: Callable[[float], Suite]
    """The suite with only this subject."""
    derived: bool = False


@dataclass(frozen=True, eq=False)
class Suite:
    """One operation, and who is judged on it.

    Attributes:
        oracles: By mode.
        call: How a subject is called on a case. By default it takes the arrays in their declared
            order, and `cotangent` belongs to its one output.
        reference: What a measured scale and the self-test's own defects are taken from.
        scales: For each `--scale` that a user's own subject may ask for, the default first: the
            inputs that it is judged on, and who that scale is for.
        plants: The subjects that `fidelity selftest` tries besides those that it derives.
        upgrade: A `Row` of format 1 in today's terms, or None if that row is gone.
        audited: The suite as a claim about it is meant, if its modes force unusual settings.
        libraries: Distributions whose versions belong in the environment.
        check_cases: How many fresh cases `check` searches by default, and `record_cases` likewise.
        replays: The most witnesses that a default `check` replays, where all would be too dear.
        shrinks: Whether its cases are cheap enough to shrink.
        notes: What every report of this suite should say.
        modes: What each of them means, the one to cite first.
        samples: Each makes an ordinary case of a size that people use, for the ledger's statement.
        tolerances: Those that a ledger has set below the ceilings.
        place: Where its rows are judged. Cases have none, so that any case runs anywhere.
        file: The user's file that declares it.
    """

    name: str
    inputs: Inputs
    subjects: tuple[Subject, ...]
    oracles: Mapping[str, Oracle]
    reference: Subject
    departures: Sequence[Departure] = ()
    call: Callable[[Case], Call] | None = None
    scales: Mapping[str, tuple[Inputs, str]] = field(default_factory=dict)
    domain: type[Domain] = Domain
    plants: Callable[[Suite], Sequence[Plant]] | None = None
    upgrade: Callable[[Any], Any] | None = None
    audited: Callable[[Suite], Suite] | None = None
    libraries: tuple[str, ...] = ()
    check_cases: int = 600
    record_cases: int = 20_000
    replays: int | None = None
    shrinks: bool = True
    notes: Sequence[str] = ()
    modes: Mapping[str, str] = field(default_factory=dict)
    samples: Sequence[Callable[[], Case]] = ()
    tolerances: Mapping[Key, float] = field(default_factory=dict)
    place: Place = ON_CPU
    file: Path | None = None

    def at(self, place: Place) -> Suite:
        return replace(self, place=place)

    @property
    def accepts_ties(self) -> bool:
        return any(each.name == TIES.name for each in self.departures)

    def call_on(self, case: Case) -> Call:
        call = self.call(case) if self.call else plain_call(self.inputs, case)
        return call._replace(jit=call.jit and case.layout.target.jit, place=self.place)

    def with_subject(self, source: Source, scale: str | None = None) -> Suite:
        """The suite for a user's own function."""
        if not self.scales:
            raise CannotJudge(f"{self.name} judges only its built-in subjects")
        if (scale := (scale or next(iter(self.scales))).lower()) not in self.scales:
            raise CannotJudge(f"scale must be {' or '.join(self.scales)}, not {scale!r}")
        ours = self.subjects[0]
        subject = Subject(source.name, source, lifted=ours.lifted, lent=ours.lent)
        return replace(
            self, subjects=(subject,), inputs=self.scales[scale][0], tolerances={}, samples=()
        )

    def running(self, mode: str, target: Target) -> list[Subject]:
        """The subjects that have this mode and target."""
        able = [s for s in self.subjects if s.lifted or not target.lifted]
        return [subject for subject in able if mode in (subject.modes or (mode,))]

    def pairs(self, mode: str, target: Target) -> list[tuple[Subject, str]]:
        """Each subject with each reference that it is compared with."""
        subjects = self.running(mode, target)
        peers = [(s, s.peer) for s in subjects if any(s.peer == o.name for o in subjects)]
        return [(s, self.oracles[mode].name) for s in subjects] + [(s, p) for s, p in peers if p]

    def rows(self) -> list[Key]:
        """Every row that the subjects are judged on."""
        return [
            Key(mode, target.at(self.place), subject.name, reference, quantity)
            for mode, plain in dict.fromkeys(layout[:2] for layout in self.inputs.landmarks())
            for target in reversed(self.inputs.judged_on(plain))
            for subject, reference in self.pairs(mode, target)
            for quantity in self.oracles[mode].quantities.values()
        ]

    def path(self, key: Key) -> str:
        quantities = self.oracles[key.mode].quantities
        return next(path for path, name in quantities.items() if name == key.quantity)

    def ceiling(self, key: Key) -> float:
        """Two subjects may each be at their ceiling, on opposite sides of the oracle."""
        oracle = self.oracles[key.mode]
        own = (
            oracle.ceiling[self.path(key)]
            if isinstance(oracle.ceiling, Mapping)
            else oracle.ceiling
        )
        return own * (1 if key.reference == oracle.name else 2)

    def limit(self, key: Key) -> float:
        """The highest score that passes."""
        return min(self.ceiling(key), self.tolerances.get(key, np.inf))

    def read(self, file: CaseFile, dtype: str | None = None) -> tuple[Case, list[str]]:
        """The case in a file, on the target that `dtype` or else the file names."""
        name = dtype or file.labels.get("dtype")
        try:
            case, notes = self.inputs.read(file, self.target(name) if name else None)
        except CannotJudge as problem:
            raise CannotJudge(f"{file.path}: {problem}") from None
        return case, notes

    def target(self, name: str) -> Target:
        """The target of this name. Where float64 is only an instrument, that is the lifted one."""
        known = {str(target): target for target in (key.target.at(ON_CPU) for key in self.rows())}
        lifted = [target for target in known.values() if target.lifted and name == "float64"]
        if target := known.get(name.lower(), next(iter(lifted), None)):
            return target
        raise CannotJudge(f"dtype must be {' or '.join(known)}, not {name!r}")


def plain_call(inputs: Inputs, case: Case) -> Call:
    arguments = {path: case[path] for path in inputs.arrays if path != "cotangent"}
    if "cotangent" not in inputs.arrays:
        return Call(arguments)
    varied = tuple(path for path in arguments if inputs.arrays[path].differentiated)
    return Call(arguments, varied, {"output": case["cotangent"]})
