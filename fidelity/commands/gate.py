"""A suite and its subjects, with the limits that a ledger sets for them."""

import functools
import os
import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from fidelity import suites
from fidelity.engine.case import Case, CaseFile
from fidelity.engine.search import Bench
from fidelity.engine.suite import Key, Suite
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.schema import BUILT_IN, Row, Section
from fidelity.ledger.store import Ledger
from fidelity.subjects.subject import Source, Subject
from fidelity.suites import project

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Choice:
    """What the user asked to have judged. A replay command repeats it."""

    suite: str | None = None
    subject: str | None = None
    ledger: PathLike | None = None
    scale: str | None = None
    python: PathLike | None = None

    @property
    def ledger_path(self) -> Path | None:
        return None if self.ledger is None else Path(self.ledger)

    def replay(self, file: Path) -> str:
        options = {"--suite": self.suite if str(self.suite).lower().endswith(".py") else None} | {
            "--subject": self.subject,
            "--ledger": self.ledger,
            "--scale": self.scale,
            "--python": self.python,
        }
        words = [word for name, value in options.items() if value for word in (name, str(value))]
        target = str(file) if not str(file).startswith("-") else f"./{file}"
        return shlex.join(["fidelity", "compare", target, *words])


@dataclass(eq=False)
class Gate:
    """Built by `Gate.of`."""

    choice: Choice
    suite: Suite
    subjects: tuple[Subject, ...]
    owner: str
    ledger: Ledger
    section: Section | None = field(init=False)
    rows: dict[Key, Row] = field(init=False)
    """The recorded rows that these subjects answer for."""

    def __post_init__(self) -> None:
        if python := self.choice.python:
            if not self.choice.subject:
                raise CannotJudge("--python needs --subject, to say what should run there")
            first, *rest = self.subjects
            self.subjects = (replace(first, python=str(python)), *rest)
        head = self.ledger.head if self.ledger.revisions else None
        self.section = head.section(self.suite.name, self.owner) if head else None
        left_out = {s.name for s in self.suite.built_in()} - {s.name for s in self.subjects}
        self.rows = {
            row.key: row
            for row in (self.section.rows if self.section else [])
            if not left_out & {row.subject, row.reference}
        }

    @classmethod
    def of(cls, choice: Choice, suite: Suite, ledger: Ledger) -> "Gate":
        built_in = suite.built_in()
        if choice.scale and ":" not in (choice.subject or ""):
            raise CannotJudge("--scale is for your own --subject; built-in ones are judged on both")
        if choice.subject is None:
            return cls(choice, suite, built_in, BUILT_IN, ledger)
        for subject in built_in:
            if subject.name.lower() == choice.subject.lower():
                chosen = tuple(s for s in built_in if s.name in (subject.name, subject.peer))
                return cls(choice, suite, chosen, BUILT_IN, ledger)
        source = Source.parse(choice.subject)
        stranger = suite.stranger(source, (choice.scale or "element").lower())
        return cls(choice, suite, (stranger,), stranger.name, ledger)

    def bench(self, *, ceilings: bool = False) -> Bench:
        """Held to the recorded tolerances, or to the ceilings where there are none."""
        limits = dict(Bench.at_ceilings(self.suite, self.subjects).limits)
        for key in () if ceilings else limits.keys() & self.rows.keys():
            limits[key] = min(limits[key], self.rows[key].tolerance)
        return Bench(self.suite, self.subjects, limits)

    @functools.cached_property
    def stored(self) -> dict[str, Case | None]:
        """The witnesses and regression cases by name, as `saved_case` gives them."""
        names = self.section.witnesses if self.section else []
        return {
            name: self.saved_case(CaseFile.read(self.ledger.witness_file(name))) for name in names
        }

    def saved_case(self, file: CaseFile) -> Case | None:
        """The case in a file that the harness wrote, or None if the suite has changed since."""
        try:
            case, _ = self.suite.read(file, None)
        except CannotJudge:
            return None
        case = self.suite.in_mode(case, file.labels.get("mode", case.layout.mode)) or case
        return case if self.suite.admits(case) else None


def chosen_gates(choice: Choice, ledger: Ledger) -> tuple[list[Gate], list[str]]:
    """The gate of the suite that was named, or of every suite, and notes on any left out."""
    if choice.suite or choice.subject:
        return [Gate.of(choice, suites.find(choice.suite or suites.DEFAULT), ledger)], []
    gates, notes = [Gate.of(choice, suite, ledger) for suite in project.declared()], []
    names = list(suites.BUILT_IN)
    if gates:  # a project with suites of its own runs a built-in one only if it has recorded it
        own = ledger.revisions and ledger.path != store.shipped()
        names = [name for name in names if own and ledger.head.section(name, BUILT_IN)]
    for name in names:
        try:
            gates.append(Gate.of(choice, suites.find(name), ledger))
        except suites.NotInstalled as error:
            notes.append(f"not run: {error}")
    return gates, notes
