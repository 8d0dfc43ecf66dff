"""Everything that the engine needs to know about one operation."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from fidelity.engine.case import Case, CaseFile, Layout
from fidelity.engine.wide import Real
from fidelity.errors import CannotJudge
from fidelity.subjects.drivers import Call
from fidelity.subjects.subject import Source, Subject

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

ORACLE = "oracle"


class Key(NamedTuple):
    """Names one row of a suite."""

    mode: str
    dtype: str
    subject: str
    reference: str
    quantity: str

    def label(self, suite: str) -> str:
        compared = f"{self.subject} vs {self.reference}"
        return " / ".join((suite, self.mode, self.dtype, compared, self.quantity))


class Exact(NamedTuple):
    """One quantity for a batch of cases, stacked along the first axis."""

    value: Real
    scale: np.ndarray
    """The error of each element that one rounding explains, divided by the unit roundoff."""
    excused: Mapping[str, int] = {}
    """Named places where the oracle followed the subject, since rounding decides them."""


Outcome = Mapping[str, np.ndarray] | str | None
"""A subject's values, what it raised, or None where it cannot express the case."""


class Corpus(NamedTuple):
    """The frozen cases of one layout."""

    ordinary: list[Case]
    """Dense everyday values, from which the typical error is taken."""
    probes: list[Case]


Role = Literal["defect", "rewrite", "dial"]


class Plant(NamedTuple):
    """A subject whose verdict is known, for measuring the gate itself.

    A defect must fail and a rewrite must pass. A dial is a defect that takes a `size` keyword.
    """

    role: Role
    kind: str
    name: str
    subject: Subject


class Probe(NamedTuple):
    """A known departure as a minimal case that can be run."""

    name: str
    kind: Literal["convention", "limit", "defect"]
    case: str
    right: str
    digits: int = 4
    """How many significant digits of each number are compared."""
    kinds: tuple[tuple[str, str], ...] = ()
    """Subjects whose difference here is of another kind, and that kind."""


class Domain(Protocol):
    """The ordinary cases that a claim speaks of."""

    def layouts(self, count: int, seed: int) -> Sequence[Layout]:
        """Up to `count` layouts of the domain."""

    def ladder(self, mode: str) -> Sequence[Layout]:
        """Ever larger layouts, ending at the size of a real network."""

    def sample(self, layout: Layout, seed: Sequence[int]) -> Case: ...

    def __str__(self) -> str: ...


class Suite(ABC):
    """One operation: its cases, subjects, oracle and ceilings."""

    name: str
    check_cases = 2000
    """How many fresh cases `check` searches by default."""
    record_cases = 60_000
    requires: Mapping[str, str] = {}
    """Optional packages that it needs, each with the command that installs it."""
    programs: Mapping[str, str] = {}
    """The same for programs that must be on the PATH."""
    notes: Sequence[str] = ()
    """What every report of this suite should say."""

    @abstractmethod
    def built_in(self) -> tuple[Subject, ...]:
        """The subjects that a plain check compares."""

    @abstractmethod
    def stranger(self, source: Source, scale: str = "element") -> Subject:
        """A user's own function as a subject, to be judged on the scale of that name."""

    @abstractmethod
    def quantities(self, mode: str) -> Mapping[str, str]:
        """What is compared: the driver's name for each quantity, and what people call it."""

    @abstractmethod
    def ceiling(self, mode: str, quantity: str) -> float:
        """The highest score against the oracle that rounding can explain."""

    @abstractmethod
    def landmarks(self, subjects: Sequence[Subject]) -> Sequence[Layout]:
        """The layouts that every run of `subjects` covers."""

    @abstractmethod
    def corpus(self, layout: Layout) -> Corpus:
        """The frozen cases of one landmark."""

    @abstractmethod
    def shapes(self) -> SearchStrategy[tuple[int, ...]]:
        """Further shapes to search."""

    @abstractmethod
    def cases(
        self, layout: Layout, *, count: int = 1, salt: int = 0, beyond: bool = True
    ) -> SearchStrategy[list[Case]]:
        """`count` related cases. `beyond` admits those outside the domain asked of a stranger."""

    @abstractmethod
    def cost(self, layout: Layout) -> float:
        """The work of judging one case, where the smallest costs about 1."""

    @abstractmethod
    def call(self, subject: Subject, case: Case) -> Call | None:
        """How `subject` evaluates `case`, or None if a departure says that it cannot."""

    @abstractmethod
    def exact(
        self,
        cases: Sequence[Case],
        subjects: Sequence[Subject],
        outcomes: Mapping[str, Sequence[Outcome]],
    ) -> Mapping[str, Mapping[str, Exact]]:
        """For each subject's name and each quantity, what it should give on cases of one layout."""

    def departure(self, subject: Subject, case: Case) -> str | None:
        """The name of the known difference that `case` lands on for `subject`, if any."""
        return None

    @abstractmethod
    def simpler(self, case: Case) -> Iterator[Case]:
        """Cases that are simpler than `case`, the boldest first."""

    @abstractmethod
    def describe(self, case: Case) -> str:
        """`case` in a few words."""

    @abstractmethod
    def read(self, file: CaseFile, dtype: str | None) -> tuple[Case, list[str]]:
        """The case in a file, with notes on anything that was assumed or left out."""

    @abstractmethod
    def in_mode(self, case: Case, mode: str) -> Case | None:
        """The same arrays as a case of another mode, if they make one."""

    probes: Sequence[Probe] = ()

    def probe(self, subject: Subject, probe: Probe) -> str:
        """What a built-in `subject` gives on one of `probes`."""
        raise NotImplementedError

    def traits(self, case: Case) -> Mapping[str, float]:
        """Positive measures of a case, which reports plot the error against."""
        return {"size": case.size}

    def domain(self, table: Mapping[str, Any]) -> Domain:
        """A claim's `[domain]`. Raises pydantic's `ValidationError` for a bad one."""
        raise CannotJudge(f"the suite {self.name} cannot audit claims")

    def admits(self, case: Case) -> bool:
        """Whether a stored case still lies in the suite's domain."""
        return True

    def obstacle(self, subject: Subject) -> str | None:
        """Why this machine cannot run `subject`, whatever its code. Only workers call this."""
        return None

    def diagnose(self, subject: Subject, case: Case) -> str | None:
        """More about why `subject` fails `case`. Only workers call this."""
        return None

    def hint(self, subject: Subject, passes: Callable[[Subject], bool]) -> str | None:
        """Advice for a subject that failed. `passes` tries a variant of it on the corpus."""
        return None

    def plants(self) -> Sequence[Plant]:
        """The layers that `fidelity selftest` tries. Only workers call this."""
        return ()

    def rows(self, subjects: Sequence[Subject]) -> list[Key]:
        """Every row that `subjects` are judged on."""
        return [
            Key(mode, dtype, subject.name, reference, quantity)
            for mode in dict.fromkeys(mode for subject in subjects for mode in subject.modes)
            for dtype in dict.fromkeys(dtype for subject in subjects for dtype in subject.dtypes)
            for subject, reference in pairs(running(subjects, mode, dtype))
            for quantity in self.quantities(mode).values()
        ]

    def row_ceiling(self, key: Key) -> float:
        """Two subjects may each be at their ceiling, on opposite sides of the oracle."""
        return self.ceiling(key.mode, key.quantity) * (1 if key.reference == ORACLE else 2)


def running(subjects: Sequence[Subject], mode: str, dtype: str) -> list[Subject]:
    """Those of `subjects` that have this mode and dtype."""
    return [subject for subject in subjects if mode in subject.modes and dtype in subject.dtypes]


def pairs(subjects: Sequence[Subject]) -> list[tuple[Subject, str]]:
    """Each subject with each reference that it is compared with."""
    names = {subject.name for subject in subjects}
    peers = [(subject, subject.peer) for subject in subjects if subject.peer in names]
    return [(subject, ORACLE) for subject in subjects] + [(s, peer) for s, peer in peers if peer]
