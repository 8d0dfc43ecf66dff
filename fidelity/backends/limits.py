"""A subject that runs out of time or memory is not wrong: it cannot be judged."""

import faulthandler
import functools
import math
import os
import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from fidelity.errors import CannotJudge

LOADING = 20
"""The further seconds that a file gets to load, since it may import a framework."""

_NO_MEMORY = re.compile(
    r"MemoryError|RESOURCE_EXHAUSTED|bad_alloc|(out of|not enough|can.?t allocate|cannot allocate) "
    r"memory|(unable|failed) to allocate",
    re.IGNORECASE,
)
_notices: Path | None = None
_running: list[tuple[float, str, float] | None] = []
"""Under `in_a_row`, the timer that the last call left running."""


class _Late(BaseException):
    """Not an `Exception`, so that the subject does not catch it."""


def seconds() -> float:
    """How long one call of a subject may take."""
    text = os.environ.get("FIDELITY_TIMEOUT") or "120"
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise CannotJudge(f"FIDELITY_TIMEOUT must be a number of seconds above 0, not {text!r}")
    return min(limit, 1e6)


def too_late(what: str, limit: float) -> str:
    return f"{what} gave no answer for {limit:g} s and was stopped; FIDELITY_TIMEOUT sets the limit"


def require_memory(error: BaseException, what: str) -> None:
    """Frameworks report a failed allocation as errors of several classes."""
    text = f"{type(error).__name__}: {error}".strip()
    if _NO_MEMORY.search(text) and not isinstance(error, CannotJudge):
        cause = f"memory ran out in {what} ({text.splitlines()[0][:200]})"
        raise CannotJudge(f"{cause}; free some, or use fewer --jobs") from None


@contextmanager
def enforced(what: str, grace: float = 0, timed: bool = True) -> Iterator[None]:
    """Run the user's code, which `what` names."""
    limit = seconds() + grace
    try:
        with (_exit_after if _notices else _raise_after)(limit * timed, what):
            yield
    except _Late:
        raise CannotJudge(too_late(what, limit)) from None
    except Exception as error:
        require_memory(error, what)
        raise


def exit_when_late(folder: Path) -> None:
    """In a worker: end the process instead, which also stops compiled code. See `notice`."""
    global _notices
    _notices = folder


def notice(folder: Path) -> str | None:
    """Why a worker that was given `folder` ended, if that was for being late."""
    for file in sorted(folder.iterdir()):
        first, _, stack = file.read_text(encoding="utf-8", errors="replace").partition("\n")
        if stack:
            return first
    return None


@functools.lru_cache(maxsize=8)
def _notice_file(limit: float, what: str) -> TextIO:
    assert _notices
    stream = (_notices / os.urandom(8).hex()).open("w", encoding="utf-8", errors="replace")
    print(" ".join(too_late(what, limit).splitlines()), file=stream, flush=True)
    return stream


@contextmanager
def _exit_after(limit: float, what: str) -> Iterator[None]:
    wanted = (limit, what, time.monotonic() // 0.05)
    if _running[-1:] != [wanted]:
        faulthandler.cancel_dump_traceback_later()
        if limit:
            faulthandler.dump_traceback_later(limit, exit=True, file=_notice_file(limit, what))
    try:
        yield
    finally:
        if _running:
            _running[-1] = wanted
        else:
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def in_a_row() -> Iterator[None]:
    """Let quick calls share a timer, since starting its thread takes as long as a small case."""
    _running.append(None)
    try:
        yield
    finally:
        if _running.pop():
            faulthandler.cancel_dump_traceback_later()


@contextmanager
def _raise_after(limit: float, what: str) -> Iterator[None]:
    """Only the main thread gets signals, and a timer that is already running is the caller's."""
    able = hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()
    if not able or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def late(*unused: object) -> None:
        raise _Late

    before = signal.signal(signal.SIGALRM, late)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
