"""A suite and its subjects, with the limits that a ledger sets for them."""

import copy
import functools
import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fidelity import environment, project, suites
from fidelity.backends.call import ON_CPU, Place
from fidelity.backends.subject import Source
from fidelity.cases.case import Case
from fidelity.cases.files import CaseFile
from fidelity.errors import CannotJudge
from fidelity.ledger.run import SuiteRun
from fidelity.ledger.schema import BUILT_IN, Rename, Section
from fidelity.ledger.store import Ledger
from fidelity.suite import ORACLE, Key, Suite

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Selection:
    """What the user asked to have judged. A replay command repeats it."""

    suite: str | None = None
    subject: str | None = None
    ledger: PathLike | None = None
    scale: str | None = None
    python: PathLike | None = None
    skip: Sequence[str] = ()
    """Suites, recorded subjects and dtypes to leave out."""
    place: Place = ON_CPU

    def skips(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.skip)

    @property
    def ledger_path(self) -> Path | None:
        return None if self.ledger is None else Path(self.ledger)

    def of(self, suite: Suite) -> tuple[Suite, str]:
        """`suite` with only the selected subjects, and who owns their rows."""
        suite = suite.at(self.place)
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

    def options(self, suite: Suite) -> list[str]:
        """The words that choose the same suite and subject in any checkout of the project."""
        here, from_file = project.find(), str(self.suite).lower().endswith(".py")
        name = here.name_of(Path(str(self.suite))) if from_file else suite.name
        words = ["--suite", Path(name).name if name.startswith("..") else name]
        if ":" in (self.subject or ""):
            source = Source.parse(str(self.subject))
            file = here.name_of(source.path)
            file = source.path.name if file.startswith("..") else file
            words += ["--subject", f"{source.framework}:{file}:{source.function}"]
        return words + ["--scale", str(self.scale)] * bool(self.scale) + self.place.options

    def replay(self, file: Path) -> str:
        options = {"--suite": self.suite if str(self.suite).lower().endswith(".py") else None} | {
            "--subject": self.subject,
            "--ledger": self.ledger,
            "--scale": self.scale,
            "--python": self.python,
        }
        words = [word for name, value in options.items() if value for word in (name, str(value))]
        target = "./" * str(file).startswith("-") + file.as_posix()  # cmd.exe reads no quotes
        return shlex.join(["fidelity", "compare", target, *words, *self.place.options])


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
        section = ledger.section(self.whole.name, self.owner, self.selection.place)
        section = section and section.after(self.renames(ledger))
        if section is None or all(row.scale for row in section.rows):
            return section
        if any(oracle.scale == "measured" for oracle in self.whole.oracles.values()):
            return section.model_copy(update={"rows": []})
        rows = [*filter(None, map(self.whole.upgrade or copy.copy, section.rows))]
        return section.model_copy(update={"rows": rows})

    def renames(self, ledger: Ledger) -> list[Rename]:
        """The suite's functions that have new names. Each is known by its place in the rows."""
        section = ledger.section(self.whole.name, self.owner, self.selection.place)
        if section is None or self.whole.name in suites.BUILT_IN:
            return []
        was = _sides(row.key for row in section.rows)
        now = _sides((self.whole if self.owner == BUILT_IN else self.at_ceilings).rows())
        return [
            Rename(suite=section.suite, subject=old, to=new)
            for old, new in (zip(was, now, strict=True) if len(was) == len(now) else ())
            if old not in now and new not in was and ORACLE not in (old, new)
        ]

    @property
    def known(self) -> bool:
        """Whether the ledger has rows for it, on any device."""
        return any(each.key[:2] == (self.whole.name, self.owner) for each in self.ledger.sections)

    @property
    def outdated(self) -> bool:
        """Whether it was recorded in format 1, and some rows are new or on a new scale since."""
        if self.section is None or not self.section.rows:
            return self.section is not None
        older = self.whole.upgrade and not all(row.scale for row in self.section.rows)
        return bool(older and set(self.suite.rows()) - self.rows.keys())

    @property
    def recorded(self) -> bool:
        return bool(self.section and self.section.rows)

    @functools.cached_property
    def stored(self) -> dict[str, Case | None]:
        """The witnesses and regression cases by name, as `saved_case` gives them."""
        section = self.ledger.section(self.whole.name, self.owner, self.selection.place)
        return {
            name: self.saved_case(CaseFile.read(self.ledger.witness_file(name)))
            for name in (section.witnesses if section else ())
        }

    def replayed(self, fresh: int) -> list[Case]:
        """The regression cases, and witnesses in proportion to a search of `fresh` cases.

        Those that came nearest to their row's tolerance go first.
        """
        suite, names = self.suite, set(self.stored)
        if self.section and suite.replays is not None:
            most = suite.replays * max(fresh, suite.check_cases) // suite.check_cases
            rows = sorted(self.rows.values(), key=lambda row: -(row.score or 0) / row.tolerance)
            witnesses = dict.fromkeys(row.worst.witness for row in rows if row.worst)
            names = {*self.section.regressions, *[*filter(None, witnesses)][:most]}
        return [case for name, case in self.stored.items() if case and name in names]

    @property
    def unrecorded_departures(self) -> list[str]:
        """Those that excuse these subjects now, and did not when they were recorded."""
        about = self.section.about if self.section else None
        if not (about and about.sides):
            return []
        running = {subject.name for subject in self.suite.subjects}
        excusing = (each.name for each in self.suite.departures if running & {*each.subjects})
        return [name for name in excusing if name not in about.departures]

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
        if self.outdated:
            note = (
                "rows that were recorded on an older scale, or are new since, were judged by the "
                "ceilings; run `fidelity record` to record them again"
            )
            results = [
                each.model_copy(update={"verdict": "within"})
                if each.verdict == "unrecorded"
                else each
                for each in run.results
            ]
            run = run.model_copy(update={"notes": [*run.notes, note], "results": results})
        if not self.section.rows:
            return run
        held = {
            "revision": self.ledger.head.number,
            "borrowed": self.ledger.borrowed,
            "environment_changes": environment.differences(
                self.section.environment, run.environment
            ),
        }
        return run.model_copy(update=held)


def _sides(keys: Iterable[Key]) -> list[str]:
    return list(dict.fromkeys(name for key in keys for name in (key.subject, key.reference)))
