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

    @functools.cache
    def load(side: str) -> tuple[str, Revision | Run]:
        if not side.isdecimal():
            return side, read_saved(Path(side))
        known, number = revisions(), int(side)
        if not 1 <= number <= len(known):
            raise CannotJudge(f"there is no revision {side}; the ledger has 1 to {len(known)}")
        return f"revision {number}", known[number - 1]

    given = [str(side) for side in (a, b) if side is not None]
    if len(given) < 2:
        only, newest = given[0] if given else str(max(1, len(revisions()) - 1)), len(revisions())
        given = [str(newest), only] if isinstance(load(only)[1], Run) else [only, str(newest)]
    before, after = given
    found = between(*load(before), *load(after))
    if before.isdecimal() and after.isdecimal():
        steps = revisions()[slice(*sorted((int(before), int(after))))]
        if steps and steps != [load(after)[1]]:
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
