"""Numbers as people read them, and users' text kept as text."""

import decimal
import re
from collections.abc import Iterable, Sequence


def figure(value: float | None, digits: int = 2) -> str:
    """`12`, `0.83` or `3.1e6`."""
    if value is None:
        return "-"
    if 10**digits - 0.5 <= abs(value) < 10_000:
        return f"{value:.0f}"
    return re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", f"{value:.{digits}g}")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """`text` on one line, with every character that a terminal or XML would act on spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown(text: str) -> str:
    """`text` as literal Markdown, safe in a table cell. It makes no link, mention or emoji."""
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}
    escaped = re.sub(r"[\\`*_\[\]|~#$!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))
    return re.sub("[<>&@]", lambda match: entities[match[0]], escaped)


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a table whose cells are all literal text."""
    lines = [[markdown(str(cell)) for cell in row] for row in [header, *rows]]
    lines.insert(1, ["---"] * len(header))
    return [f"| {' | '.join(line)} |" for line in lines]


def listed(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def rounded_up(value: float) -> float:
    """To two significant digits, never downwards."""
    return float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(repr(value)))


def told_apart(values: dict[str, float]) -> dict[str, str]:
    """`values` with enough digits to show the largest difference between them."""
    for digits in range(4, 17):
        if len({f"{value:.{digits - 1}g}" for value in values.values()}) > 1:
            break
    return {name: f"{value:.{digits + 1}g}" for name, value in values.items()}
