"""Find a ledger, and open it only if every file in it is intact."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fidelity import project
from fidelity.backends.call import Place
from fidelity.errors import CannotJudge
from fidelity.ledger.schema import FORMAT, Revision, Section, content_hash, witness_name

M = TypeVar("M", bound=BaseModel)

_BOTH_RECORDED = (
    "Two branches both recorded. Keep one branch's whole ledger (git checkout BRANCH -- {0}), "
    "delete any revision file that it does not have, then run `fidelity record` on the merged code"
)
_RESTORE = "restore it from version control"


@dataclass(frozen=True)
class Ledger:
    """A ledger whose chain of hashes and whose witnesses have been verified."""

    path: Path
    revisions: list[Revision]
    """Each with all the sections that were in force, under the names that they have now."""
    borrowed: bool = False
    """Whether it is the package's copy, standing in for a project that has none."""

    def extend(self, revision: Revision) -> None:
        """Add a revision as its file has it."""
        if revision.renames:
            self.revisions[:] = [
                each.model_copy(
                    update={"sections": [s.after(revision.renames) for s in each.sections]}
                )
                for each in self.revisions
            ]
        inherited = self.sections
        changed = [each for each in revision.sections if each not in inherited]
        sections = {each.key: each for each in [*inherited, *changed]}
        # A suite's sections for each device stand side by side.
        order = {name: n for n, name in enumerate(dict.fromkeys(key[:2] for key in sections))}
        ordered = sorted(sections.values(), key=lambda each: order[each.key[:2]])
        self.revisions.append(revision.model_copy(update={"sections": ordered}))

    @property
    def head(self) -> Revision:
        if not self.revisions:
            raise CannotJudge(f"{self.path} holds no revision; start one with `fidelity record`")
        return self.revisions[-1]

    @property
    def sections(self) -> list[Section]:
        return self.head.sections if self.revisions else []

    @property
    def own(self) -> list[Section]:
        """Those that the project has recorded."""
        return [] if self.borrowed else self.sections

    def section(self, suite: str, owner: str, place: Place) -> Section | None:
        return self.head.section(suite, owner, place) if self.revisions else None

    def revision_file(self, number: int) -> Path:
        return self.path / "revisions" / f"{number:04}.json"

    def witness_file(self, name: str) -> Path:
        return self.path / "cases" / f"{name}.npz"

    @classmethod
    def open(cls, path: Path) -> "Ledger":
        """Read and verify the ledger at `path`. A folder that does not exist is an empty ledger."""
        ledger = cls(path, [])
        try:
            # A writer moves HEAD last, so reading it first never shows more than the files hold.
            head = ledger._read_head()
            for number in range(1, ledger._last_number() + 1):
                ledger.extend(ledger._read_revision(number))
            if head or not ledger._read_head():  # else a first record has begun meanwhile
                ledger._verify_head(head)
            ledger._verify_witnesses()
            if (path / "README.md").exists():
                ledger._read(path / "README.md")
        except OSError as error:
            raise CannotJudge(f"cannot read {error.filename}: {error.strerror}") from None
        return ledger

    def _read(self, file: Path) -> bytes:
        if not file.exists():
            raise CannotJudge(f"{file} is missing; {_RESTORE}")
        data = file.read_bytes()
        if any(b"\n" + mark * 7 in b"\n" + data for mark in (b"<", b">")):
            raise CannotJudge(
                f"{file} has merge-conflict markers. {_BOTH_RECORDED.format(self.path)}"
            )
        return data

    def _read_head(self) -> tuple[int, str] | None:
        file = self.path / "HEAD"
        if not file.exists():
            return None
        match = re.fullmatch(rb"(\d{1,9}) (\w+)", self._read(file).strip())
        if not match:
            raise CannotJudge(f"{file} is damaged; {_RESTORE}")
        return int(match[1]), match[2].decode()

    def _last_number(self) -> int:
        last = 0
        for file in sorted((self.path / "revisions").glob("[!.]*.json")):
            if not file.stem.isdecimal() or file != self.revision_file(int(file.stem)):
                raise CannotJudge(
                    f"{file} is not part of the chain of revisions. If it came from a merge: "
                    + _BOTH_RECORDED.format(self.path)
                )
            last = max(last, int(file.stem))
        return last

    def _read_revision(self, number: int) -> Revision:
        file = self.revision_file(number)
        content = parse(file, self._read(file))
        if content.get("hash") != content_hash(content):
            raise CannotJudge(f"{file} was edited: it does not match its hash; {_RESTORE}")
        revision = validate(file, Revision, content)
        if revision.number != number:
            raise CannotJudge(f"{file} is out of order: it holds revision {revision.number}")
        if revision.parent != (self.head.hash if self.revisions else None):
            raise CannotJudge(
                f"{file} does not follow {self.revision_file(number - 1)}: one of them was "
                f"replaced. If by a merge: {_BOTH_RECORDED.format(self.path)}"
            )
        return revision

    def _verify_head(self, head: tuple[int, str] | None) -> None:
        """HEAD shows the loss of the newest revision. It may lag, if a writer was killed."""
        file = self.path / "HEAD"
        if head is None:
            if self.revisions:
                raise CannotJudge(f"{file} is missing; {_RESTORE}")
        elif head[0] > len(self.revisions):
            missing = self.revision_file(len(self.revisions) + 1)
            raise CannotJudge(f"{missing} is missing; {_RESTORE}")
        elif head[0] and self.revisions[head[0] - 1].hash != head[1]:
            raise CannotJudge(
                f"{self.revision_file(head[0])} is not the revision that {file} names: one of "
                f"them was replaced. If by a merge: {_BOTH_RECORDED.format(self.path)}"
            )

    def _verify_witnesses(self) -> None:
        sections = {id(each): each for revision in self.revisions for each in revision.sections}
        for name in sorted({name for section in sections.values() for name in section.witnesses}):
            file = self.witness_file(name)
            if not file.exists():
                raise CannotJudge(f"the witness {file} is missing; {_RESTORE}")
            if witness_name(file.read_bytes()) != name:
                raise CannotJudge(f"the witness {file} was altered; {_RESTORE}")


def read_json(file: Path) -> dict[str, Any]:
    try:
        return parse(file, file.read_bytes())
    except OSError as error:
        raise CannotJudge(f"cannot read {file}: {error.strerror}") from None


def parse(file: Path, data: bytes) -> dict[str, Any]:
    """The JSON object in a revision or a saved run, if its format is one that we know."""
    try:
        content = json.loads(data)
    except (ValueError, RecursionError):
        raise CannotJudge(f"{file} is half-written or is not JSON") from None
    version = content.get("format") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise CannotJudge(f"{file} has no format version, so fidelity did not write it")
    if version > FORMAT:
        raise CannotJudge(
            f"{file} has format {version}, newer than the {FORMAT} that this release reads; "
            "upgrade sparx-fidelity"
        )
    return content


def validate(file: Path, model: type[M], content: dict[str, Any]) -> M:
    """`content` as a `model`, or an error that names the file and the key at fault."""
    with naming(file):
        return model.model_validate(content)


@contextmanager
def naming(file: Path, *table: str) -> Iterator[None]:
    """Turn a failed validation into one sentence."""
    try:
        yield
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is what to show.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        problem = "unknown key" if first["type"] == "extra_forbidden" else first["msg"]
        where = ".".join(map(str, (*table, *first["loc"])))
        parts = (str(file), where, problem.removeprefix("Value error, "))
        raise CannotJudge(": ".join(filter(None, parts))) from None


def shipped() -> Path:
    """The ledger that came with the package: the checkout's own, or the wheel's copy of it."""
    package = Path(__file__).parents[1]
    copy = package / "shipped_ledger"
    return copy if copy.exists() else package.parent / "ledger"


def for_reading(path: Path | None) -> Ledger:
    """The ledger at `path`, else the project's own, else the shipped one."""
    if path is None:
        path = _own()
        if not project.is_ledger(path):
            return replace(Ledger.open(shipped()), borrowed=True)
    ledger = Ledger.open(path)
    if not ledger.revisions:
        raise CannotJudge(f"there is no ledger at {path}; start one with `fidelity record`")
    return ledger


def for_writing(path: Path | None) -> Ledger:
    """The ledger at `path`, else the project's own, which may not exist yet."""
    if path is None or path.resolve() == project.find().home.resolve():
        path = _own()
    if path.exists() and not path.is_dir():
        raise CannotJudge(f"{path} is a file, and a ledger is a folder")
    if not project.is_ledger(path) and (path / "README.md").exists():
        raise CannotJudge(f"{path} is not a ledger, and recording would overwrite its README.md")
    return Ledger.open(path)


def _own() -> Path:
    here = project.find()
    if here.ledger and not project.is_ledger(here.ledger):
        raise CannotJudge(
            f"{here.root / project.CONFIG} says that this project has recorded, and there is no "
            f"ledger at {here.ledger}; {_RESTORE}, or to start again delete its line `ledger =`"
        )
    return here.home
