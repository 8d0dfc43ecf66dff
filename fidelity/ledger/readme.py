"""The ledger's own README.md, generated from its revisions."""

from collections.abc import Sequence

from fidelity.ledger import statement
from fidelity.ledger.schema import BUILT_IN, Section
from fidelity.ledger.statement import SAMPLE_HEADER, Difference, Statement
from fidelity.ledger.store import Ledger
from fidelity.text import anchor, count, fenced, figure, markdown, markdown_row, markdown_table

TERMS = """\
A *rounding* is the error that one floating-point operation can explain at that element, and a
*score* is a difference in roundings. A *departure* is a known difference that is excused by name.
A *ceiling* is the highest score that can ever pass: *derived* by error analysis, resting on
*measured* errors, or *stated* by the suite's author. A search is evidence, and not a proof."""


def render(ledger: Ledger) -> str:
    sections = [section for section in ledger.head.sections if section.rows]
    lines = ["# Ledger", "", f"Revision {ledger.head.number}. {TERMS}"]
    for section in sections:
        lines += ["", *_statement(section, statement.of(ledger.revisions, section))]
    lines += [
        "",
        "## Every row",
        "",
        "`fidelity record` writes this folder, this page included. `fidelity check` fails when a",
        "row scores above its tolerance, or when its typical error passes its limit. A row's",
        "sharpness is the smallest relative error that would break it. Each witness is a file in",
        "`cases/` that `fidelity compare` replays.",
    ]
    for section in sections:
        lines += ["", *_rows(section)]
    history = [
        (revision.number, revision.date, revision.commit or "-", revision.reason)
        for revision in reversed(ledger.revisions)
    ]
    lines += ["", "## History", ""]
    lines += markdown_table(("revision", "date", "commit", "reason"), history)
    return "\n".join(lines) + "\n"


def _links(section: Section, names: Sequence[str]) -> str:
    links = (f"[{markdown(name)}](#{anchor(*section.key, name)})" for name in names)
    return ", ".join(links) or "-"


def _statement(section: Section, said: Statement) -> list[str]:
    lines = [f"## {markdown(said.title)}", "", f"> {markdown(said.verdict)}", ""]
    lines += [f"- {markdown(name)}: {markdown(words)}" for name, words in said.facts]
    absolute = not said.samples
    header = ["mode", "target", "compared", "cases", "worst score", "ceiling", "nothing excused"]
    lines += ["", *markdown_table([*header, *["absolute"] * absolute, "departures excused"], [])]
    for each in said.comparisons:
        row = each.first
        cells = [row.mode, row.key.target, f"{row.subject} vs {row.reference}", f"{each.cases:,}"]
        cells += [statement.upward(each.score), each.ceiling, each.raw, *[each.absolute] * absolute]
        lines.append(f"{markdown_row(cells)} {_links(section, each.excused)} |")
    if absolute:
        lines += ["", statement.ABSOLUTE]
    else:
        lines += ["", "On one ordinary case of each kind at a real size, with nothing excused:", ""]
        lines += markdown_table(SAMPLE_HEADER, said.samples)
    if said.differences:
        lines += [
            "",
            *markdown_table(("departure", "side and kind", "what differs", "example"), []),
        ]
        for known in said.differences:
            mark = f'| <a id="{anchor(*section.key, known.name)}"></a>'
            lines.append(
                mark + markdown_row((known.name, known.who, known.meaning, _example(known)))[2:]
            )
    return [*lines, "", statement.REPEAT, "", *fenced([said.command])]


def _example(difference: Difference) -> str:
    if not (example := difference.example):
        return "-"
    gave = ", ".join(f"{side} gives {example.values[side]}" for side in difference.sides)
    return f"{example.case} should be {example.right}" + f"; {gave}" * bool(gave)


def _rows(section: Section) -> list[str]:
    search = section.search
    environment = ", ".join(f"{name} {value}" for name, value in section.environment.items())
    header = ("mode", "target", "compared", "quantity", "cases", "worst", "tolerance", "ceiling")
    more = ("typical", "typical limit", "sharpness", "witness", "nothing excused", "departures")
    owner = f": {markdown(section.owner)}" * (section.owner != BUILT_IN)
    lines = [
        f"### {markdown(section.suite)}{owner}, {markdown(str(section.place))}",
        "",
        f"{count(search.cases, 'case')} on {count(search.shapes, 'shape')}, "
        "shared among the modes and targets; "
        f"seed {search.seed}. Regression cases: {len(section.regressions)}.",
        "",
        f"Environment: {markdown(environment)}.",
        "",
        *markdown_table((*header, *more), []),
    ]
    for row in section.rows:
        limits = (
            row.score,
            row.tolerance,
            row.ceiling,
            row.typical,
            row.typical_limit,
            row.sharpness,
        )
        cells = [row.mode, row.key.target, f"{row.subject} vs {row.reference}", row.quantity]
        cells += [f"{row.cases:,}", *map(figure, limits), (row.worst and row.worst.witness) or "-"]
        cells.append(figure(row.raw))
        lines.append(f"{markdown_row(cells)} {_links(section, statement.excused(row))} |")
    return lines
