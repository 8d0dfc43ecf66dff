"""The progress of a long search, kept so that the same command carries on after an interruption."""

import contextlib
import hashlib
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from fidelity import atomic
from fidelity.search.tally import RowTally, Tally
from fidelity.search.workers import cache_folder
from fidelity.suite import Key

LONG = 20_000
"""Shorter searches keep no journal, so an ordinary check never rests on an earlier run."""
EVERY_SECONDS = 10

Stamps = dict[str, tuple[int, int]]
"""The size and time of change of files."""

_reported: set[str] = set()


def stamps(files: Iterable[str]) -> Stamps:
    found = {}
    for file in files:
        with contextlib.suppress(OSError):
            status = Path(file).stat()
            found[file] = status.st_size, status.st_mtime_ns
    return found


def loaded() -> set[str]:
    """The file of every module in this process."""
    names = (getattr(m, "__dict__", {}).get("__file__") for m in list(sys.modules.values()))
    return {name for name in names if isinstance(name, str)}


def newly_loaded() -> Stamps:
    """In a worker: the modules since it was last asked. A subject may import one on any case."""
    new = loaded() - _reported
    _reported.update(new)
    return stamps(new)


class Journal:
    """`identity`, and the modules in `code`, must cover all that decides the result."""

    def __init__(self, identity: object) -> None:
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        self.file, self.saved = cache_folder() / "searches" / f"{name}.json", time.monotonic()
        self.code = stamps(loaded())
        self.format = TypeAdapter(
            tuple[int, Stamps, Tally, list[tuple[Key, RowTally]]],
            config=ConfigDict(ser_json_inf_nan="constants"),
        )

    def load(self) -> tuple[int, Tally]:
        """How many tasks are done, and their tally."""
        try:
            done, code, tally, rows = self.format.validate_json(self.file.read_bytes())
        except (OSError, ValueError):
            return 0, Tally()
        if stamps(code) != code:
            return 0, Tally()
        self.code |= code
        return done, replace(tally, rows=dict(rows))

    def save(self, done: int, tally: Tally) -> None:
        if time.monotonic() - self.saved >= EVERY_SECONDS:
            state = (done, self.code, replace(tally, rows={}), [*tally.rows.items()])
            with contextlib.suppress(OSError):  # the search matters more than its journal
                atomic.write({self.file: self.format.dump_json(state)})
            self.saved = time.monotonic()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
