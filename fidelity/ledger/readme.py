"""The ledger's own README.md, generated from its revisions."""

from fidelity.ledger.schema import Example, Section
from fidelity.ledger.store import Ledger
from fidelity.text import figure, markdown, markdown_table


def render(ledger: Ledger) -> str:
    lines = [
        "# Ledger",
        "",
        f"Revision {ledger.head.number}. `fidelity record` writes this folder, this page included.",
        "",
        "A score is an error in units of one rounding. `fidelity check` fails when a row scores",
        "above its tolerance, or when its typical error passes its limit. No tolerance may pass",
        "its ceiling. A row's sharpness is the smallest relative error that would break it. Each",
        "witness is a file in `cases/` that `fidelity compare` replays.",
    ]
    for section in ledger.head.sections:
        lines += ["", *_section(section)]
    history = [
        (revision.number, revision.date, revision.commit or "-", revision.reason)
        for revision in reversed(ledger.revisions)
    ]
    lines += ["", "## History", ""]
    lines += markdown_table(("revision", "date", "commit", "reason"), history)
    return "\n".join(lines) + "\n"


def _section(section: Section) -> list[str]:
    search = section.search
    environment = ", ".join(f"{name} {value}" for name, value in section.environment.items())
    header = ("mode", "target", "compared", "quantity", "worst", "tolerance", "ceiling")
    rows = [
        (
            row.mode,
            row.key.target,
            f"{row.subject} vs {row.reference}",
            row.quantity,
            figure(row.score),
            figure(row.tolerance),
            figure(row.ceiling),
            figure(row.typical),
            figure(row.typical_limit),
            figure(row.sharpness),
            (row.worst and row.worst.witness) or "-",
        )
        for row in section.rows
    ]
    return [
        f"## {markdown(section.suite)}: {markdown(section.owner)}, {markdown(str(section.place))}",
        "",
        f"{search.cases:,} cases on {search.shapes:,} shapes, seed {search.seed}. "
        f"Regression cases: {len(section.regressions)}.",
        "",
        *(line for note in section.notes for line in (f"Note: {markdown(note)}.", "")),
        f"Environment: {markdown(environment)}.",
        "",
        *markdown_table((*header, "typical", "typical limit", "sharpness", "witness"), rows),
        *(
            ["", *markdown_table(*departure_table(section.departures))]
            if section.departures
            else []
        ),
    ]


def departure_table(departures: list[Example]) -> tuple[tuple[str, ...], list[tuple[str, ...]]]:
    def gave(departure: Example, side: str) -> str:
        value = departure.values[side]
        return value if value == departure.right else f"{value} ({departure.kind_for(side)})"

    sides = list(departures[0].values)
    rows = [(d.name, d.case, d.right, *(gave(d, side) for side in sides)) for d in departures]
    return ("departure", "case", "right", *sides), rows
