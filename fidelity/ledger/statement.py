"""What a section of the ledger supports, in a form that can be cited. It is all plain text."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fidelity.backends.call import Place
from fidelity.ledger.run import SuiteRun
from fidelity.ledger.schema import BUILT_IN, Example, Revision, Row, Section
from fidelity.suite import ORACLE, TIES
from fidelity.text import count, figure, listed, rounded_up

BASES = {
    "derived": "derived by error analysis",
    "measured": "set from measured errors, and no worst case",
    "stated": "stated by the suite's author",
    None: "of a basis that was not recorded",
}


class Comparison(NamedTuple):
    """The rows of one mode, target and pair of sides, over all their quantities."""

    rows: Sequence[Row]

    @property
    def first(self) -> Row:
        return self.rows[0]

    @property
    def cases(self) -> int:
        return max(row.cases for row in self.rows)

    @property
    def score(self) -> float:
        return max(row.score or 0 for row in self.rows)

    @property
    def excused(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in excused(row)))

    @property
    def not_run(self) -> dict[str, int]:
        return {name: cases for row in self.rows for name, cases in row.not_run.items()}

    @property
    def raw(self) -> str:
        """The score with nothing excused."""
        if any(excused(row) and row.raw is None for row in self.rows):
            return "not recorded"
        return upward(max(max(row.raw or 0, row.score or 0) for row in self.rows))

    @property
    def absolute(self) -> str:
        known = [row.absolute for row in self.rows if row.absolute is not None]
        return upward(max(known)) if known else "not recorded"

    @property
    def ceiling(self) -> str:
        ends = dict.fromkeys(figure(f(row.ceiling for row in self.rows)) for f in (min, max))
        span = " to ".join(ends) + " by quantity" * (len(ends) > 1)
        return f"{span}, {self.first.basis or 'basis not recorded'}"


class Difference(NamedTuple):
    """A departure, as far as the section tells of it."""

    name: str
    meaning: str
    sides: dict[str, str]
    """Each side that has it, with its kind."""
    example: Example | None

    @property
    def who(self) -> str:
        return ", ".join(f"{side}: a {kind}" for side, kind in self.sides.items()) or "no side here"


class Statement(NamedTuple):
    title: str
    verdict: str
    """One sentence, whose figure excuses the departures of `comparisons[0]`."""
    facts: list[tuple[str, str]]
    comparisons: list[Comparison]
    samples: Sequence[tuple[str, ...]]
    differences: list[Difference]
    command: str


ABSOLUTE = "An absolute difference grows with the values, which in a search span many decades."
REPEAT = "This searches again, along with the ledger's own cases, and writes the statement afresh:"
SAMPLE_HEADER = ("case", "quantity", "largest value", "largest difference", "in roundings")


def of(revisions: Sequence[Revision], section: Section) -> Statement:
    """`section` is in force at the last of `revisions`."""
    *_, made = itertools.takewhile(lambda each: section in each.sections, reversed(revisions))
    about, found = section.about, comparisons(section)
    lead = found[0].first
    names = dict.fromkeys(name for c in found for name in (c.first.subject, c.first.reference))
    when = f"revision {made.number} of the ledger, {made.date}" + f", commit {made.commit}" * bool(
        made.commit
    )
    used = dict.fromkeys(each.first.mode for each in found)
    facts = [
        *((name, about.sides[name]) for name in names if name in about.sides),
        *[("versions", _versions(section.environment))] * (not about.sides),
        ("hardware", hardware(section.environment, section.place).removeprefix("on ")),
        *((f"mode {mode}", about.modes[mode]) for mode in used if mode in about.modes),
        *[("domain", about.domain)] * bool(about.domain),
        ("compared", _quantities(section.rows)),
        *(("note", note) for note in section.notes),
        ("recorded", when + f", by sparx-fidelity {about.version}" * bool(about.version)),
    ]
    samples = [
        (
            f"{each.mode}: {each.case}",
            each.quantity,
            figure(each.largest),
            upward(each.absolute),
            upward(each.score),
        )
        for each in section.samples
    ]
    return Statement(
        f"{section.suite}: {lead.subject} and {lead.reference}",
        _verdict(found, section.place) + _at_a_real_size(section),
        facts,
        found,
        samples,
        differences(section),
        command("record", section),
    )


def comparisons(section: Section) -> list[Comparison]:
    """Between two sides where there are two, and the one to cite comes first."""
    groups: dict[tuple[object, ...], list[Row]] = {}
    for row in section.rows:
        groups.setdefault(row.key[:4], []).append(row)
    paired = {key[:2] for key in groups if key[3] != ORACLE}
    modes = [*section.about.modes, *(row.mode for row in section.rows)]
    kept = [rows for key, rows in groups.items() if key[3] != ORACLE or key[:2] not in paired]
    return [*map(Comparison, sorted(kept, key=lambda rows: modes.index(rows[0].mode)))]


def _verdict(found: list[Comparison], place: Place) -> str:
    lead, row = found[0], found[0].first
    mode = f", mode {row.mode}," * (len({each.first.mode for each in found}) > 1)
    text = (
        f"On {count(lead.cases, 'case')} in {row.key.target}{mode} {place}, {row.subject} and "
        f"{row.reference} differed by at most {upward(lead.score)} roundings, which is within "
        f"what rounding explains"
    )
    if lead.excused:
        raw = lead.raw if lead.raw == "not recorded" else f"up to {lead.raw} roundings"
        text += f", once known departures are excused ({listed(lead.excused)}). "
        text += "Cases that land on none are within that figure as they are. "
        text += f"With none excused, the difference on the others is {raw}"
    if lead.not_run:
        text += f". A further {count(sum(lead.not_run.values()), 'case')} could not be run on both "
        text += f"({listed([*lead.not_run])})"
    others = [each for each in found[1:] if each.excused and each.raw != "not recorded"]
    if others and not lead.excused:
        text += ". Other figures below excuse known departures"
    return text + "."


def _at_a_real_size(section: Section) -> str:
    own = [each for each in section.samples if each.case == section.samples[0].case]
    gaps = ", ".join(f"{upward(each.absolute)} in the {each.quantity}" for each in own)
    return f" On one ordinary case ({own[0].case}), they differed by at most {gaps}." if own else ""


def differences(section: Section | SuiteRun) -> list[Difference]:
    rows = section.rows if isinstance(section, Section) else section.results
    examples, told = {each.name: each for each in section.departures}, section.about.departures
    found = []
    for name in dict.fromkeys([*examples, *told, *(n for row in rows for n in row.departures)]):
        example, known = examples.get(name), told.get(name)
        sides = dict.fromkeys(known.subjects, known.kind) if known and not example else {}
        if example:
            sides = {
                s: example.kind_for(s) for s, v in example.values.items() if v != example.right
            }
        meaning = known.meaning if known else TIES.meaning * (name == TIES.name)
        found.append(Difference(name, meaning, sides, example))
    return found


def excused(row: Row) -> list[str]:
    return [name for name, cases in row.departures.items() if cases > row.not_run.get(name, 0)]


def options(section: Section | SuiteRun) -> list[str]:
    """The words that choose a section's suite and subject."""
    own = ["--subject", section.owner] * (section.owner != BUILT_IN)
    return section.about.options or ["--suite", section.suite, *own, *section.place.options]


def command(name: str, section: Section | SuiteRun) -> str:
    """The same search again."""
    effort = ["--seed", str(section.search.seed)]
    effort += ["--cases", str(section.search.fresh)] * (section.search.fresh is not None)
    return shlex.join(["fidelity", name, *options(section), *effort])


def hardware(facts: Mapping[str, str], place: Place) -> str:
    gpus = [value for name, value in facts.items() if name.endswith(f" {place.device} device")]
    named = [*gpus[-1:], facts.get("cpu"), facts.get("system")]
    return f"{place} ({', '.join(filter(None, named))})"


def upward(value: float) -> str:
    """A figure that is quoted as a bound is never rounded down."""
    return figure(rounded_up(value))


def _versions(facts: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in facts.items() if "." in value[:4])


def _quantities(rows: Sequence[Row]) -> str:
    return f"every element of the {listed([*dict.fromkeys(row.quantity for row in rows)], 8)}"
