"""Which pages there are, and what each is given."""

import hashlib
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from fidelity import environment
from fidelity.cases.files import CaseFile
from fidelity.ledger import policy
from fidelity.ledger.claims import Audit
from fidelity.ledger.readme import departure_table
from fidelity.ledger.run import Run
from fidelity.ledger.schema import BUILT_IN, Revision, Row, Section
from fidelity.ledger.selftest import SelfTest
from fidelity.ledger.store import Ledger
from fidelity.reports import audits, sentences
from fidelity.reports.site import charts
from fidelity.suite import ORACLE
from fidelity.text import count, figure, printable

STATIC = Path(__file__).parent / "static"
GENERATOR = '<meta name="generator" content="sparx-fidelity">'
REVISIONS_A_PAGE = 50

Saved = Run | Audit | SelfTest
Page = tuple[str, str, dict[str, Any]]
"""A file's name, its template, and the template's variables."""


def render(
    ledger: Ledger, saved: Mapping[str, Saved], folders: Mapping[str, Path]
) -> Iterator[tuple[str, str]]:
    """Each file's name and text.

    `folders` are the suites' own parts of the site. Each `.html` template there is a page,
    and `departures.txt` introduces the suite's departures.
    """
    folders = {s.suite: folders[s.suite] for s in ledger.head.sections if s.suite in folders}
    extras = sorted(file.stem for folder in folders.values() for file in folder.glob("*.html"))
    prefaces = {
        suite: "".join(file.read_text() for file in folder.glob("departures.txt")).strip()
        for suite, folder in folders.items()
    }
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(
            [Path(__file__).parent / "templates", STATIC, *folders.values()]
        ),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    templates.filters |= {"figure": figure, "count": count, "page": page_name}
    templates.globals |= {
        "sentences": sentences,
        "extras": extras,
        "audits": audits,
        "charts": charts,
        "departure_table": departure_table,
    }
    for name, template, variables in [
        *_pages(ledger, saved, prefaces),
        *((f"{name}.html", name, {}) for name in extras),
    ]:
        yield name, templates.get_template(f"{template}.html").render(variables)


def page_name(text: str, kind: str) -> str:
    """A safe file name for a user's text. The digest keeps unlike texts apart."""
    slug = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]
    return f"{kind}-{slug}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}.html"


def _pages(
    ledger: Ledger, saved: Mapping[str, Saved], prefaces: Mapping[str, str]
) -> Iterator[Page]:
    head = ledger.head
    runs = [run for run in saved.values() if isinstance(run, Run)]
    # The verdict is that of the first run to fail, else of the last; with no run, the ledger's.
    deciding = next((run for run in runs if not run.passed), runs[-1] if runs else None)
    rows = sum(len(section.rows) for section in head.sections)
    verdict = (
        f"holds: revision {head.number} records {count(rows, 'row')}, all within their ceilings"
    )
    yield (
        "index.html",
        "index",
        {
            "head": head,
            "passed": deciding is None or deciding.passed,
            "verdict": sentences.headline(deciding) if deciding else verdict,
            "agreement": _agreement(head.sections[0]),
            "saved": {name: (result, _headline(result)) for name, result in saved.items()},
        },
    )
    for name, result in saved.items():
        template = "run" if isinstance(result, Run) else result.command
        yield page_name(name, "result"), template, {"name": name, "result": result}
    yield from _history(ledger.revisions)
    for section in head.sections:
        for departure in section.departures:
            name = page_name(f"{section.suite} {departure.name}", "departure")
            yield (
                name,
                "departure",
                {
                    "departure": departure,
                    "section": section,
                    "preface": prefaces.get(section.suite, ""),
                },
            )
    yield from _witnesses(ledger)


def _headline(result: Saved) -> str:
    if isinstance(result, Audit):
        return audits.headline(result)
    return (
        sentences.headline(result)
        if isinstance(result, Run)
        else sentences.selftest_headline(result)
    )


def _agreement(section: Section) -> str:
    alike = [row for row in section.rows if row.mode == section.rows[0].mode]
    rows = [row for row in alike if row.reference != ORACLE and not row.lifted] or alike
    worst = figure(max(row.score or 0 for row in rows))
    return (
        f"as recorded, {rows[0].subject} and {rows[0].reference} agree to {worst} roundings in "
        f"{section.suite} ({rows[0].mode}), in a search of {count(section.search.cases, 'case')} "
        f"{section.place}"
    )


def _history(revisions: Sequence[Revision]) -> Iterator[Page]:
    steps = []
    for before, revision in zip([None, *revisions], revisions, strict=False):
        changes = []
        for new in revision.sections:
            old = before.section(*new.key) if before else None
            if old is not new:
                moved = environment.differences(old.environment, new.environment) if old else []
                changes.append((new, old is None, policy.loosenings(old, new), moved))
        steps.append((revision, changes))
    starts = range(0, len(steps), REVISIONS_A_PAGE)
    names = ["history.html", *(f"history-{n}.html" for n in range(2, len(starts) + 1))]
    for name, start in zip(names, starts, strict=True):
        yield (
            name,
            "history",
            {
                "steps": steps[::-1][start : start + REVISIONS_A_PAGE],
                "figures": [] if start else charts.of_history(revisions),
                "names": names,
                "current": name,
            },
        )


def _witnesses(ledger: Ledger) -> Iterator[Page]:
    uses: dict[str, list[tuple[Section, Row]]] = defaultdict(list)
    owners = {name: section for section in ledger.head.sections for name in section.witnesses}
    for section in ledger.head.sections:
        for row in section.rows:
            if row.worst and row.worst.witness:
                uses[row.worst.witness].append((section, row))
    for name, section in owners.items():
        folder = ledger.path.absolute().name
        words = ["fidelity", "compare", f"{folder}/cases/{name}.npz"]
        words += ["--ledger", folder] * (folder not in ("ledger", "shipped_ledger"))
        words += ["--subject", section.owner] * (section.owner != BUILT_IN)
        words += section.place.options
        arrays = {
            key: (
                f"{array.dtype}{list(array.shape)}",
                np.array2string(array, 78, threshold=200).splitlines(),
            )
            for key, array in CaseFile.read(ledger.witness_file(name)).arrays.items()
        }
        yield (
            f"witness-{name}.html",
            "witness",
            {"name": name, "uses": uses[name], "arrays": arrays, "replay": shlex.join(words)},
        )
