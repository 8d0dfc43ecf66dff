"""`fidelity rename`: carry a ledger's rows to the new name of their subject or suite."""

from pathlib import Path, PureWindowsPath

from fidelity import suites
from fidelity.backends.subject import Source
from fidelity.commands.gate import PathLike
from fidelity.errors import CannotJudge
from fidelity.ledger import append, store
from fidelity.ledger.schema import BUILT_IN, Rename


def rename(old: str, new: str, *, ledger: PathLike | None = None) -> Path:
    """Append a revision in which `new` has the limits, cases and history of `old`, and return it.

    Both are subjects as `--subject` takes them, or both are names of the project's own suites.
    """
    book = store.for_writing(None if ledger is None else Path(ledger))
    known = dict.fromkeys(
        filter(None, (_name(each.suite, each.owner) for each in book.head.sections))
    )
    if old.count(":") > 1:
        framework, _, rest = old.partition(":")
        file, _, function = rest.rpartition(":")
        old = f"{framework.lower()}:{PureWindowsPath(file).name}:{function}"
        new = Source.parse(new).name
    elif (
        new.lower() in suites.BUILT_IN
        or new.lower().endswith(".py")
        or not new.strip()
        or new.count(":") > 1
    ):
        raise CannotJudge(f"a suite of your own cannot be called {new!r}")
    with append.locked(book.path) as latest:
        sections = latest.head.sections
        renames = [
            Rename(suite=each.suite, subject=old, to=new) for each in sections if each.owner == old
        ]
        if old not in suites.BUILT_IN and any(each.suite == old for each in sections):
            renames = [Rename(suite=old, subject=None, to=new)]
        if not renames or old == BUILT_IN:
            choices = ", ".join(known) or "nothing"
            raise CannotJudge(f"{book.path} has no rows for {old}; it can rename {choices}")
        if len({s.after(renames).key for s in sections}) < len(sections):
            raise CannotJudge(f"{new} already has rows in {book.path}")
        revision = append.append(latest, [], {}, f"Renamed {old} to {new}", renames)
    return book.revision_file(revision.number)


def _name(suite: str, owner: str) -> str | None:
    return owner if owner != BUILT_IN else None if suite in suites.BUILT_IN else suite
