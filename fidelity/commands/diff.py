"""`fidelity diff`: what moved between two revisions or saved runs."""

import functools
from pathlib import Path

from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge
from fidelity.ledger import store
from fidelity.ledger.changes import Diff, between
from fidelity.ledger.run import Run
from fidelity.ledger.schema import Revision

Side = int | PathLike


def diff(a: Side | None = None, b: Side | None = None, *, ledger: PathLike | None = None) -> Diff:
    """Compare `a` with `b`: each a revision's number, or a file of a revision or a saved run.

    With neither, the last two revisions. One revision alone is compared with the newest, and one
    saved run alone is compared against the newest revision.
    """

    @functools.cache
    def revisions() -> list[Revision]:
        return store.for_reading(None if ledger is None else Path(ledger)).revisions

    def load(side: Side) -> tuple[str, Revision | Run]:
        if not str(side).isdecimal():
            return str(side), read_saved(Path(str(side)))
        known = revisions()
        if not 1 <= int(str(side)) <= len(known):
            raise CannotJudge(f"there is no revision {side}; the ledger has 1 to {len(known)}")
        return f"revision {int(str(side))}", known[int(str(side)) - 1]

    if a is not None and b is not None:
        return between(*load(a), *load(b))
    newest = len(revisions())
    only = b if a is None else a
    given, head = load(max(1, newest - 1) if only is None else only), load(newest)
    return between(*head, *given) if isinstance(given[1], Run) else between(*given, *head)


def read_saved(file: Path) -> Revision | Run:
    """A revision's file, or what `--json` wrote."""
    content = store.read_json(file)
    if "command" not in content:
        return store.validate(file, Revision, content)
    run = store.validate(file, Run, content)
    if not run.suites:
        raise CannotJudge(f"{file} holds no results: {run.error or 'it is not a saved check'}")
    return run
