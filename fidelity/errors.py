"""The one error that the harness raises on purpose, and two rules about it."""

from collections.abc import Iterator
from contextlib import contextmanager


class CannotJudge(Exception):
    """Bad usage, an unreadable file, a damaged ledger or a missing dependency: exit status 2."""


@contextmanager
def attempt() -> Iterator[None]:
    """Leave the block if a user's function raises. Running out of time or memory stops all."""
    try:
        yield
    except CannotJudge:
        raise
    except Exception:
        return


def only_one(flag: str, given: list[str] | None) -> str | None:
    """The value of an option that says what to judge. A second would silently replace the first."""
    if given and len(set(given)) > 1:
        raise CannotJudge(f"{flag} takes one; run the command for each of {', '.join(given)}")
    return given[0] if given else None
