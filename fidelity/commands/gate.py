"""A suite and its subjects, with the limits that a ledger sets for them."""

import copy
import functools
import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from fidelity import environment, suites
from fidelity.backends.subject import Source
from fidelity.cases.case import Case
from fidelity.cases.files import CaseFile
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.run import SuiteRun
from fidelity.ledger.schema import BUILT_IN, Section
from fidelity.ledger.store import Ledger
from fidelity.suite import Suite
from fidelity.suites import project

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Selection:
    """What the user asked to have judged. A replay command repeats it."""

    suite: str | None = None
    subject: str | None = None
    ledger: PathLike | None = None
    scale: str | None = None
    python: PathLike | None = None

    @property
    def ledger_path(self) -> Path | None:
        return None if self.ledger is None else Path(self.ledger)

    def of(self, suite: Suite) -> tuple[Suite, str]:
        """`suite` with only the selected subjects, and who owns their rows."""
        owner, named = BUILT_IN, {subject.name.lower(): subject for subject in suite.subjects}
        if self.scale and ":" not in (self.subject or ""):
            raise CannotJudge("--scale is for your own --subject; built-in ones are judged on all")
        if self.subject is None:
            if self.python:
                raise CannotJudge("--python needs --subject, to say what should run there")
            return suite, owner
        if first := named.get(self.subject.lower()):
            suite = replace(
                suite, subjects=(first, *(s for s in suite.subjects if s.name == first.peer))
            )
        else:
            suite = suite.with_subject(Source.parse(self.subject), self.scale)
            owner = suite.subjects[0].name
        first, *rest = suite.subjects
        python = str(self.python) if self.python else None
        return replace(suite, subjects=(replace(first, python=python), *rest)), owner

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


class Gate:
    """`at_ceilings` is the `whole` suite with the selected subjects. `suite` adds tolerances."""

    def __init__(self, selection: Selection, suite: Suite, ledger: Ledger) -> None:
        self.selection, self.whole, self.ledger = selection, suite, ledger
        self.at_ceilings, self.owner = selection.of(suite)
        self.section = self.section_in(ledger)
        left_out = {s.name for s in suite.subjects} - {s.name for s in self.at_ceilings.subjects}
        rows = self.section.rows if self.section else []
        self.rows = {row.key: row for row in rows if not left_out & {row.subject, row.reference}}
        """The recorded rows that these subjects answer for."""
        tolerances = {key: row.tolerance for key, row in self.rows.items()}
        self.suite = replace(self.at_ceilings, tolerances=tolerances)

    def section_in(self, ledger: Ledger) -> Section | None:
        """What `ledger` holds for this gate, in today's terms.

        Format 1 had no measured scale, so such rows set no limits, although their cases still run.
        """
        section = ledger.head.section(self.whole.name, self.owner) if ledger.revisions else None
        if section is None or all(row.scale for row in section.rows):
            return section
        if any(oracle.scale == "measured" for oracle in self.whole.oracles.values()):
            return section.model_copy(update={"rows": []})
        rows = [*filter(None, map(self.whole.upgrade or copy.copy, section.rows))]
        return section.model_copy(update={"rows": rows})

    @property
    def recorded(self) -> bool:
        return bool(self.section and self.section.rows)

    @functools.cached_property
    def stored(self) -> dict[str, Case | None]:
        """The witnesses and regression cases by name, as `saved_case` gives them."""
        section = self.section and self.ledger.head.section(self.whole.name, self.owner)
        files = {
            name: self.ledger.witness_file(name) for name in (section.witnesses if section else ())
        }
        return {name: self.saved_case(CaseFile.read(file)) for name, file in files.items()}

    def saved_case(self, file: CaseFile) -> Case | None:
        """The case in a file that the harness wrote, or None if the suite has changed since."""
        try:
            case, _ = self.suite.read(file)
        except CannotJudge:
            return None
        if (mode := file.labels.get("mode", "")) in self.suite.oracles:
            case = self.suite.inputs.in_mode(case, mode) or case
        return case if self.suite.inputs.admits(case) else None

    def against_ledger(self, run: SuiteRun) -> SuiteRun:
        """`run`, with what it was held to."""
        if self.section is None:
            return run
        if not self.section.rows:
            note = (
                "its rows were recorded on the older scale of one figure for each array, so the "
                "ceilings were used; run `fidelity record` to record them again"
            )
            return run.model_copy(update={"notes": [*run.notes, note]})
        changes = environment.differences(self.section.environment, run.environment)
        return run.model_copy(
            update={"revision": self.ledger.head.number, "environment_changes": changes}
        )


def selected_gates(selection: Selection, ledger: Ledger) -> tuple[list[Gate], list[str]]:
    """The gate of the suite that was named, or of every suite, and notes on any left out."""
    if selection.suite or selection.subject:
        return [Gate(selection, suites.find(selection.suite or suites.DEFAULT), ledger)], []
    gates, notes = [Gate(selection, suite, ledger) for suite in project.declared()], []
    names = list(suites.BUILT_IN)
    if gates:  # a project with suites of its own runs a built-in one only if it has recorded it
        own = ledger.revisions and ledger.path != store.shipped()
        names = [name for name in names if own and ledger.head.section(name, BUILT_IN)]
    for name in names:
        try:
            gates.append(Gate(selection, suites.find(name), ledger))
        except suites.NotInstalled as error:
            notes.append(f"not run: {error}")
    return gates, notes
