"""Numbers as people read them, and users' text kept as text."""

import decimal
import hashlib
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
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def markdown(text: str) -> str:
    """`text` as literal Markdown, safe in a table cell. It makes no link, mention or emoji."""
    entities = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;"}
    escaped = re.sub(r"[\\`*_\[\]|~#$!]|:(?=\S)|(?<=www)\.", r"\\\g<0>", printable(text))
    return re.sub("[<>&@]", lambda match: entities[match[0]], escaped)


def markdown_row(cells: Iterable[object]) -> str:
    return f"| {' | '.join(markdown(str(cell)) for cell in cells)} |"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """The lines of a table whose cells are all literal text."""
    return [*map(markdown_row, [header, ["---"] * len(header), *rows])]


def fenced(lines: Iterable[str]) -> list[str]:
    """A Markdown code block that no text in it can end."""
    text = "\n".join(map(printable, lines))
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return [fence, text, fence]


def anchor(*parts: object) -> str:
    """A safe file name or id for users' texts. The digest keeps unlike texts apart."""
    text = " ".join(map(str, parts))
    slug = re.sub(r"[^a-z0-9]+", "-", str(parts[-1]).lower()).strip("-")[:40]
    return f"{slug}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}"


def listed(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)


def rounded_up(value: float) -> float:
    """To two significant digits, never downwards."""
    return float(decimal.Context(2, decimal.ROUND_CEILING).create_decimal(repr(value)))


def told_apart(values: dict[str, float]) -> dict[str, str]:
    """`values` with enough digits to show every difference between them, two digits deep."""
    unlike = len({repr(value + 0.0) for value in values.values()})
    for digits in range(3, 18):
        if len({f"{value + 0.0:.{digits}g}" for value in values.values()}) == unlike:
            break
    digits = min(digits + 2, 17) if unlike > 1 else 9
    return {name: f"{value + 0.0:.{digits}g}" for name, value in values.items()}
