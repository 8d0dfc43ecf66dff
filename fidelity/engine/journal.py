"""The progress of a long search, kept so that the same command carries on after an interruption."""

import base64
import hashlib
import io
import json
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from fidelity.engine.case import Case, Layout
from fidelity.engine.judge import Finding
from fidelity.engine.suite import Key
from fidelity.engine.tally import RowTally, Tally
from fidelity.engine.workers import cache_folder

LONG = 20_000
"""Shorter searches keep no journal, so an ordinary check never rests on an earlier run."""
EVERY_SECONDS = 10


def code_digest(extra: list[Path]) -> str:
    """Of `extra` and of each loaded source file that is not an installed package's."""
    files = {
        Path(f)
        for m in list(sys.modules.values())
        if isinstance(f := vars(m).get("__file__") if hasattr(m, "__dict__") else None, str)
    }
    own = {f for f in files if not any(f.is_relative_to(p) for p in (sys.prefix, sys.base_prefix))}
    ours = {
        f
        for package in ("fidelity", "sparx")
        for f in (Path(__file__).parents[2] / package).rglob("*.py")
    }
    sources = sorted(f for f in own | ours | set(extra) if f.is_file())
    return hashlib.sha256(b"".join(f.read_bytes() for f in sources)).hexdigest()


class Journal:
    """`identity` must cover all that decides the result: the plan, the code and the environment."""

    def __init__(self, identity: object) -> None:
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        self.file, self.saved = cache_folder() / "searches" / f"{name}.json", time.monotonic()

    def load(self) -> tuple[int, Tally]:
        """How many tasks are done, and their tally."""
        try:
            done, cases, layouts, corpus, rows = json.loads(self.file.read_bytes())
        except (OSError, ValueError):
            return 0, Tally()
        tally = Tally(
            cases=cases, layouts=set(map(_layout, layouts)), corpus=list(map(bytes.fromhex, corpus))
        )
        for key, row in rows:
            tally.rows[Key(*key)] = RowTally(
                cases=row["cases"],
                worst=_finding(row["worst"]),
                failure=_finding(row["failure"]),
                log_errors=row["log_errors"],
                digests=list(map(bytes.fromhex, row["digests"])),
                departures=Counter(row["departures"]),
                histogram=Counter({int(octave): n for octave, n in row["histogram"].items()}),
                profiles={tuple(place): score for place, score in row["profiles"]},
            )
        return done, tally

    def save(self, done: int, tally: Tally) -> None:
        if time.monotonic() - self.saved < EVERY_SECONDS:
            return
        rows = [
            (key, vars(row) | {"profiles": [*row.profiles.items()]})
            for key, row in tally.rows.items()
        ]
        state = [done, tally.cases, [*tally.layouts], tally.corpus, rows]
        partial = self.file.with_suffix(".partial")
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            partial.write_text(json.dumps(state, default=_plain))
            partial.replace(self.file)
        except OSError:  # the search matters more than its journal
            pass
        self.saved = time.monotonic()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)


def _plain(value: bytes | Case) -> Any:
    return (
        value.hex()
        if isinstance(value, bytes)
        else [value.layout, base64.b64encode(value.encode()).decode()]
    )


def _layout(fields: list[Any]) -> Layout:
    return Layout(fields[0], fields[1], tuple(fields[2]))


def _finding(fields: list[Any] | None) -> Finding | None:
    if fields is None:
        return None
    (layout, data), score, absolute, element, *rest = fields
    with np.load(io.BytesIO(base64.b64decode(data))) as file:
        arrays = {name: file[name] for name in file if name not in ("mode", "dtype")}
    return Finding(Case(_layout(layout), arrays), score, absolute, tuple(element), *rest)
