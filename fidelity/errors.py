"""The one error that the harness raises on purpose."""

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
