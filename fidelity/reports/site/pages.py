"""Which pages there are, and what each is given."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np

from fidelity.cases.files import CaseFile
from fidelity.ledger import statement
from fidelity.ledger.claims import Audit
from fidelity.ledger.run import Run, SuiteRun
from fidelity.ledger.schema import Row, Section
from fidelity.ledger.selftest import SelfTest
from fidelity.ledger.store import Ledger
from fidelity.reports import audits, selftests, sentences
from fidelity.reports.site import charts, pictures
from fidelity.reports.site.history import History
from fidelity.reports.site.links import Links
from fidelity.text import anchor, count, figure, printable

STATIC = Path(__file__).parent / "static"
GENERATOR = '<meta name="generator" content="sparx-fidelity">'
REVISIONS_A_PAGE = 20

Saved = Run | Audit | SelfTest
Page = tuple[str, str, dict[str, Any]]
"""A file's name, its template, and the template's variables."""


class Contents(NamedTuple):
    """What a site is made from."""

    ledger: Ledger
    saved: Mapping[str, Saved]
    asked: list[str]
    """The names of those that the user gave, and that do not merely lie in the ledger."""
    files: Mapping[str, bytes]
    """The case files that they name."""


def render(contents: Contents, folders: Mapping[str, Path]) -> Iterator[tuple[str, bytes]]:
    """Each file's name and content.

    `folders` are the built-in suites' own parts of the site. Each `.html` template there is a page,
    and `departures.txt` introduces the suite's departures.
    """
    ledger = contents.ledger
    recorded = [folders[s.suite] for s in ledger.sections if s.suite in folders]
    extras = sorted({file.stem for folder in recorded for file in folder.glob("*.html")})
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([Path(__file__).parent / "templates", STATIC, *recorded]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    links, history = Links(ledger.sections, contents.files, folders), History(ledger.revisions)
    templates.filters |= {"figure": figure, "count": count, "anchor": anchor}
    templates.globals |= {"links": links, "extras": extras, "has_history": bool(ledger.sections)}
    for module in (sentences, selftests, audits, charts, statement):
        templates.globals[module.__name__.rpartition(".")[2]] = module
    pages = [
        _index(contents),
        *_results(contents, links),
        *_suites(ledger, history, links),
        *_history(history if ledger.sections else History([])),
        *_departures(contents, folders, links),
        *_witnesses(ledger, links),
        *((f"{name}.html", name, {}) for name in extras),
    ]
    for name, template, variables in pages:
        yield name, templates.get_template(f"{template}.html").render(variables).encode()
    for name in {name for section in ledger.sections for name in section.witnesses}:
        yield f"{name}.npz", ledger.witness_file(name).read_bytes()
    for file, data in contents.files.items():
        yield str(links.download(file)), data


def _index(contents: Contents) -> Page:
    """It is about the first run to fail, and else about what the ledger supports."""
    ledger, saved = contents.ledger, contents.saved
    runs = [name for name, each in saved.items() if isinstance(each, Run)]
    failing = [name for name in (*runs, *contents.asked) if not saved[name].passed]
    said = [(s, statement.of(ledger.revisions, s)) for s in ledger.sections if s.rows]
    variables = {
        "lead": next(iter(failing or runs[-1:]), None),
        "saved": saved,
        "headlines": {name: _headline(result) for name, result in saved.items()},
        "statements": said,
        "borrowed": ledger.borrowed,
    }
    return "index.html", "index", variables


def _headline(result: Saved) -> str:
    if isinstance(result, Audit):
        return audits.headline(result)
    if isinstance(result, Run):
        return sentences.headline(result)
    return selftests.headline(result)


def _results(contents: Contents, links: Links) -> Iterator[Page]:
    for name, result in contents.saved.items():
        template = "run" if isinstance(result, Run) else result.command
        yield links.result(name), template, {"name": name, "result": result}


def _suites(ledger: Ledger, history: History, links: Links) -> Iterator[Page]:
    for section in (each for each in ledger.sections if each.rows):
        said = statement.of(ledger.revisions, section)
        yield links.suite(section), "suite", {"section": section, "said": said}
        for row in section.rows:
            moves = history.of_row[section.key, row.key]
            variables = {"section": section, "row": row, "moves": moves, "head": ledger.head.number}
            yield str(links.row(section, row)), "row", variables


def _history(history: History) -> Iterator[Page]:
    steps, starts = history.steps[::-1], range(0, len(history.steps), REVISIONS_A_PAGE)
    names = ["history.html", *(f"history-{n}.html" for n in range(2, len(starts) + 1))]
    for name, start in zip(names, starts, strict=False):
        shown = steps[start : start + REVISIONS_A_PAGE]
        yield name, "history", {"steps": shown, "names": names, "current": name}


def _departures(contents: Contents, folders: Mapping[str, Path], links: Links) -> Iterator[Page]:
    """One page for each suite and name, told by the ledger if it knows, and else by a run."""
    runs = [s for each in contents.saved.values() if isinstance(each, Run) for s in each.suites]
    uses: dict[tuple[str, str], list[tuple[Section | SuiteRun, Row]]] = defaultdict(list)
    told: dict[tuple[str, str], statement.Difference] = {}
    sections: list[Section | SuiteRun] = [*contents.ledger.sections, *runs]
    for section in sections:
        for difference in statement.differences(section):
            told.setdefault((section.suite, difference.name), difference)
        for row in section.rows if isinstance(section, Section) else ():
            for name in row.departures:
                uses[section.suite, name].append((section, row))
    for (suite, name), difference in told.items():
        files = folders[suite].glob("departures.txt") if suite in folders else ()
        preface = "".join(file.read_text(encoding="utf-8") for file in files).strip()
        variables = {"suite": suite, "departure": difference, "preface": preface}
        yield links.departure(suite, name), "departure", variables | {"uses": uses[suite, name]}


def _witnesses(ledger: Ledger, links: Links) -> Iterator[Page]:
    uses: dict[str, list[tuple[Section, Row]]] = defaultdict(list)
    owners = {name: section for section in ledger.sections for name in section.witnesses}
    for section in ledger.sections:
        for row in section.rows:
            if row.worst and row.worst.witness:
                uses[row.worst.witness].append((section, row))
    for name, section in owners.items():
        arrays = {}
        for key, array in CaseFile.read(ledger.witness_file(name)).arrays.items():
            # An output has the shape of its cotangent, and a gradient that of its input.
            marked = {
                links.row_id(each, row): row.worst.index
                for each, row in uses[name]
                if row.worst and str(row.worst.path).lower() == key.replace("cotangent", "output")
            }
            text = np.array2string(array, 78, threshold=200).splitlines()
            drawn = pictures.of(array, {**marked}) if array.ndim and array.size else None
            arrays[key] = f"{array.dtype}{list(array.shape)}", text, drawn
        variables = {"name": name, "uses": uses[name], "arrays": arrays, "owner": section}
        yield links.witness(name), "witness", variables
