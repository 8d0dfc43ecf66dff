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
    saved run alone is compared against the newest revision. The reason is that of every revision
    on the way.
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

    if a is None or b is None:
        only, b = b if a is None else a, len(revisions())
        a = max(1, b - 1) if only is None else only
        if isinstance(load(a)[1], Run):
            a, b = b, a
    found = between(*load(a), *load(b))
    if str(a).isdecimal() and str(b).isdecimal():
        steps = revisions()[slice(*sorted((int(str(a)), int(str(b)))))]
        if steps and steps != [load(b)[1]]:
            reason = "; ".join(f"revision {each.number}: {each.reason}" for each in steps)
            return found.model_copy(update={"reason": reason})
    return found


def read_saved(file: Path) -> Revision | Run:
    """A revision's file, or what `--json` wrote."""
    content = store.read_json(file)
    if "command" not in content:
        return store.validate(file, Revision, content)
    run = store.validate(file, Run, content)
    if not run.suites:
        raise CannotJudge(f"{file} holds no results: {run.error or 'it is not a saved check'}")
    return run
