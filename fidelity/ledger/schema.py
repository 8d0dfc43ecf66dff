"""A revision. Format 2 only adds fields to format 1, and their defaults are what format 1 meant."""

import hashlib
import json
from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

from pydantic import BaseModel, ConfigDict, Field

from fidelity.backends.call import ON_CPU, Place
from fidelity.cases.case import Target
from fidelity.suite import Basis, Key

FORMAT: Final = 2

Witness = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
"""The start of a case file's SHA-256, which is also its name under `cases/`."""


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_inf_nan="strings", use_attribute_docstrings=True
    )


class Placed(Model):
    """Something that was judged on one device, at one precision."""

    device: str = "cpu"
    precision: str = "highest"

    @property
    def place(self) -> Place:
        return Place(self.device, self.precision)


class Worst(Model):
    """The case on which a row scored highest."""

    score: float
    absolute: float
    """The largest absolute difference in that case."""
    case: str
    """The case in words."""
    index: list[int]
    """The element with that score."""
    values: dict[str, float]
    """Each subject's value at that element, and the oracle's."""
    witness: Witness | None = None
    path: str | None = None
    """The array that the element is in, or is a gradient of."""
    departures: list[str] | None = None
    """Those that the score excuses on this case. Format 1 does not say."""
    expected: dict[str, float] = {}
    """What a side's own rule gives at that element, where a departure holds it to that."""
    raw: float | None = None
    """The case's score if no departure were excused."""


class Row(Model):
    """What a search found for one row, with the limits that later runs are held to."""

    mode: str
    dtype: str
    device: str = "cpu"
    precision: str = "highest"
    jit: bool = True
    lifted: bool = False
    """Whether the program for `dtype` was run in float64, to see if it is the same function."""
    subject: str
    reference: str
    quantity: str
    scale: Literal["written", "measured"] | None = None
    """Whether the scale was written by hand or measured. Format 1 does not say."""
    ceiling: float
    """No tolerance may pass it."""
    basis: Basis | None = None
    """Where the ceiling comes from. Format 1 does not say."""
    tolerance: float
    """The highest score that passes."""
    worst: Worst | None
    typical: float | None
    """The geometric mean, over the corpus's everyday cases, of the root mean square score."""
    typical_limit: float | None = None
    """The highest typical error that is not drift."""
    sharpness: float | None = None
    """The smallest relative error in the whole quantity that would have broken the row."""
    bits: str
    """A digest of the values that the subjects gave on the corpus."""
    cases: int
    departures: dict[str, int]
    """How many cases landed on each departure."""
    not_run: dict[str, int] = {}
    """How many of those a side could not express. They are not among `cases`."""
    raw: float | None = None
    """The worst score if no departure were excused, where some case landed on one."""
    absolute: float | None = None
    """The largest absolute difference on any case, with nothing excused."""
    unjudged: dict[str, int] = {}
    """How many elements could not be judged, by reason."""
    histogram: dict[str, int] = {}
    """How many cases scored from 2^key to twice that. Key -10 also holds all below it."""
    profiles: dict[str, dict[str, float]] = {}
    """For each trait of a case, the worst score where the trait is from 2^key to twice that."""

    @property
    def score(self) -> float | None:
        return self.worst.score if self.worst else None

    @property
    def key(self) -> Key:
        target = Target(self.dtype, self.device, self.precision, self.jit, self.lifted)
        return Key(self.mode, target, self.subject, self.reference, self.quantity)


class Search(Model):
    """How hard a run looked."""

    seed: int
    cases: int
    shapes: int
    corpus: str
    """A digest of the frozen corpus. Typical errors compare only on the same corpus."""
    fresh: int | None = None
    """How many of the cases were fresh ones, which is what `--cases` sets."""


class Known(Model):
    """A departure in words."""

    meaning: str
    kind: str
    subjects: list[str]


class About(Model):
    """What was compared, for a reader who does not have the code."""

    version: str = ""
    """Of sparx-fidelity."""
    sides: dict[str, str] = {}
    """What each name stands for, with versions."""
    modes: dict[str, str] = {}
    domain: str = ""
    departures: dict[str, Known] = {}
    options: list[str] = []
    """The words of a command that choose this suite and subject."""


class Sample(Model):
    """One comparison on an ordinary case of the size that people use."""

    mode: str
    case: str
    subject: str
    reference: str
    quantity: str
    largest: float
    """The largest magnitude in the quantity."""
    absolute: float
    """The largest difference, with nothing excused."""
    score: float
    """With nothing excused."""


class Example(Model):
    """How a departure's minimal case came out."""

    name: str
    kind: str
    case: str
    right: str
    values: dict[str, str]
    """What each subject gave."""
    kinds: dict[str, str] = {}
    """Subjects whose difference here is of another kind."""

    def kind_for(self, subject: str) -> str:
        return self.kinds.get(subject, self.kind)


class Rename(Model):
    """A new name for a suite, or for one subject in it."""

    suite: str
    subject: str | None
    to: str


class Section(Placed):
    """The rows that were recorded together: one suite's built-in subjects, or one other subject.

    Each device and precision has a section of its own.
    """

    suite: str
    owner: str
    """`"built-in"`, or the name of that other subject."""
    search: Search
    environment: dict[str, str]
    rows: list[Row]
    regressions: list[Witness]
    """Cases that once failed. Every later run replays them."""
    departures: list[Example] = []
    notes: list[str] = []
    about: About = About()
    samples: list[Sample] = []

    @property
    def key(self) -> tuple[str, str, Place]:
        return self.suite, self.owner, self.place

    @property
    def witnesses(self) -> list[str]:
        worst = [row.worst.witness for row in self.rows if row.worst and row.worst.witness]
        return list(dict.fromkeys(self.regressions + worst))

    def after(self, renames: Sequence[Rename]) -> "Section":
        names = {each.subject: each.to for each in renames if each.suite == self.suite}
        if not names:
            return self

        def moved(part: Any, *fields: str) -> Any:
            changes = {field: names.get(name := getattr(part, field), name) for field in fields}
            if hasattr(part, "values"):
                changes["values"] = {names.get(k, k): v for k, v in part.values.items()}
            if getattr(part, "worst", None):
                changes["worst"] = moved(part.worst)
            return part.model_copy(update=changes)

        return moved(self, "owner").model_copy(
            update={
                "suite": names.get(None, self.suite),
                "rows": [moved(row, "subject", "reference") for row in self.rows],
                "departures": [moved(example) for example in self.departures],
            }
        )


class Revision(Model):
    """One immutable step of a ledger. Its file holds the sections that changed."""

    format: Literal[1, 2]
    number: Annotated[int, Field(ge=1)]
    parent: str | None
    """The previous revision's hash."""
    hash: str
    """SHA-256 of this object without `hash`, as JSON with sorted keys, no spaces and only ASCII."""
    date: str
    commit: str | None
    reason: str
    sections: list[Section]
    renames: list[Rename] = []
    """They apply to all that earlier revisions hold."""

    def section(self, suite: str, owner: str, place: Place = ON_CPU) -> Section | None:
        return next((s for s in self.sections if s.key == (suite, owner, place)), None)


BUILT_IN = "built-in"


def content_hash(revision: dict[str, Any]) -> str:
    """Taken over the parsed content, so that line ends and indentation do not matter."""
    content = {key: value for key, value in revision.items() if key != "hash"}
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def witness_name(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
