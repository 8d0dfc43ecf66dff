"""The progress of a long search, kept so that the same command carries on after an interruption."""

import contextlib
import hashlib
import sys
import time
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


def code_digest(extra: list[Path]) -> str:
    """Of `extra`, of this package, and of each loaded source file that no installer put there."""
    files = {
        Path(f)
        for m in list(sys.modules.values())
        if isinstance(f := vars(m).get("__file__") if hasattr(m, "__dict__") else None, str)
    }
    own = {f for f in files if not any(f.is_relative_to(p) for p in (sys.prefix, sys.base_prefix))}
    ours = Path(__file__).parents[1].rglob("*.py")
    sources = sorted(f for f in {*own, *ours, *extra} if f.is_file())
    return hashlib.sha256(b"".join(f.read_bytes() for f in sources)).hexdigest()


class Journal:
    """`identity` must cover all that decides the result: the plan, the code and the environment."""

    def __init__(self, identity: object) -> None:
        name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        self.file, self.saved = cache_folder() / "searches" / f"{name}.json", time.monotonic()
        self.format = TypeAdapter(
            tuple[int, Tally, list[tuple[Key, RowTally]]],
            config=ConfigDict(ser_json_inf_nan="constants"),
        )

    def load(self) -> tuple[int, Tally]:
        """How many tasks are done, and their tally."""
        try:
            done, tally, rows = self.format.validate_json(self.file.read_bytes())
        except (OSError, ValueError):
            return 0, Tally()
        return done, replace(tally, rows=dict(rows))

    def save(self, done: int, tally: Tally) -> None:
        if time.monotonic() - self.saved >= EVERY_SECONDS:
            state = self.format.dump_json((done, replace(tally, rows={}), [*tally.rows.items()]))
            with contextlib.suppress(OSError):  # the search matters more than its journal
                atomic.write({self.file: state})
            self.saved = time.monotonic()

    def discard(self) -> None:
        self.file.unlink(missing_ok=True)
