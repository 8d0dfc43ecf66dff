"""Line charts as coordinates. The templates draw them, and the stylesheet colours them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from fidelity.ledger.run import Location
from fidelity.ledger.schema import Row
from fidelity.reports.site.history import Move
from fidelity.text import figure

LEFT, RIGHT, TOP, BOTTOM = 46, 368, 10, 180
Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    x_label: str
    y_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    series: dict[str, Points]


class _Axis:
    def __init__(
        self, values: Iterable[float], log: bool, start: float, end: float, whole: bool = False
    ) -> None:
        self.log, self.start, self.end = log, start, end
        placed = [math.log10(v) if log else v for v in values]
        low, high = (math.floor(min(placed)) if log else 0), max(placed)
        if log:
            step = max(1.0, math.ceil((high - low) / 5))
        else:
            decade = 10 ** math.floor(math.log10(high / 4 or 1))
            step = next(decade * n for n in (1, 2, 5, 10) if decade * n * 5 >= high)
            step = max(step, 1) if whole else step
        self.marks = [low + step * n for n in range(max(1, math.ceil((high - low) / step)) + 1)]

    def place(self, value: float) -> float:
        share = ((math.log10(value) if self.log else value) - self.marks[0]) / (
            self.marks[-1] - self.marks[0]
        )
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        return [
            (self.place(v), figure(v)) for v in (10.0**m if self.log else m for m in self.marks)
        ]


def chart(
    labels: tuple[str, str, str], series: Mapping[str, Points], log_x: bool, log_y: bool
) -> list[Chart]:
    """One chart, or none if there is too little to draw."""
    drawn = {
        name: [(x, y) for x, y in points if 0 < y < math.inf] for name, points in series.items()
    }
    drawn = {name: points for name, points in drawn.items() if len(points) > 1}
    if not drawn:
        return []
    xs, ys = zip(*(point for points in drawn.values() for point in points), strict=True)
    x, y = _Axis(xs, log_x, LEFT, RIGHT, whole=True), _Axis(ys, log_y, BOTTOM, TOP)
    placed: dict[str, Points] = {
        name: [(x.place(a), y.place(b)) for a, b in points] for name, points in drawn.items()
    }
    return [Chart(*labels, x.ticks(), y.ticks(), placed)]


def of_rows(rows: Sequence[Row]) -> list[Chart]:
    """Each subject against the oracle, in the suite's first mode and target."""
    chosen = [r for r in rows if r.reference == rows[0].reference and r.key[:2] == rows[0].key[:2]]
    counts: dict[str, Counter[float]] = defaultdict(Counter)
    worst: dict[str, dict[str, dict[float, float]]] = defaultdict(lambda: defaultdict(dict))
    for row in chosen:
        counts[row.subject].update(
            {2 ** (int(k) + 0.5): n for k, n in row.histogram.items() if k != "-10"}
        )
        for trait, profile in row.profiles.items():
            line = worst[trait][row.subject]
            for octave, score in profile.items():
                place = 2 ** (int(octave) + 0.5)
                line[place] = max(score, line.get(place, 0))
    scope = f"{rows[0].mode} {rows[0].key.target}"
    spread = {name: sorted(counter.items()) for name, counter in counts.items()}
    charts = chart(
        (f"Scores, {scope}", "roundings from the oracle", "results"),
        spread,
        True,
        True,
    )
    for trait, lines in worst.items():
        series = {name: sorted(line.items()) for name, line in lines.items()}
        charts += chart(
            (f"Error against {trait}, {scope}", trait, "worst score"), series, True, False
        )
    return charts


def of_location(place: Location) -> list[Chart]:
    """The values before the place lie at float64's rounding, and those from it on well above."""
    points = [(n + 1, max(apart, 1e-17)) for n, (_, apart) in enumerate(place.depth)]
    first = place.depth[min(place.parts_at, len(points) - 1)][0] if points else ""
    series = {
        "reproduced": points[: place.parts_at + 1],
        f"from {first} on": points[place.parts_at :],
    }
    along = "backward from the output" if place.backward else "from the input"
    labels = "Difference against depth", f"the reference's values, {along}", "at least, relative"
    return chart(labels, series, False, True)


def of_moves(moves: Sequence[Move], head: int) -> list[Chart]:
    """One row over the revisions. A figure stands until the revision that changes it."""
    ends = [*(move.revision.number for move in moves[1:]), head]

    def line(field: str) -> Points:
        return [
            (number, getattr(move.after, field, None) or 0)
            for move, end in zip(moves, ends, strict=True)
            for number in (move.revision.number, end)
        ]

    if not moves or moves[0].revision.number == head:
        return []
    limits = {"worst score": line("score"), "tolerance": line("tolerance")}
    typical = {"typical error": line("typical"), "where drift begins": line("typical_limit")}
    return [
        *chart(("The worst case", "revision", "roundings"), limits, False, False),
        *chart(("Everyday cases", "revision", "roundings"), typical, False, False),
    ]
