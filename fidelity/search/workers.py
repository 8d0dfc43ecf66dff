"""The processes that subjects run in.

A subject never runs in the caller's process, even with one job. That keeps a crash from taking the
report with it, and gives every run the same thread and precision settings.
"""

import functools
import gc
import hashlib
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import loky
import platformdirs
import psutil

from fidelity import environment
from fidelity.backends import limits
from fidelity.backends.call import ON_CPU, Place
from fidelity.backends.serve import follow
from fidelity.errors import CannotJudge

T = TypeVar("T")

MOST_CACHED_FILES = 5000
MOST_GROWTH = 10**9
"""A worker whose memory has grown by more bytes is replaced between tasks."""


class Workers:
    """A pool that leaves no process behind, however its `with` block ends."""

    lost: type[BaseException] = loky.BrokenProcessPool
    alike = True
    """Whether every worker is sure to have the same environment."""

    def __init__(
        self, jobs: int | None = None, place: Place = ON_CPU, idle: float | None = None
    ) -> None:
        """A worker ends after `idle` seconds without a task."""
        limits.seconds()
        self.place = place
        if jobs is not None and jobs < 1:
            raise CannotJudge(f"jobs must be at least 1, not {jobs}")
        # Every worker holds both frameworks, so a large machine is not filled by default.
        self.jobs, self.idle = jobs or min(loky.cpu_count(), 4), idle

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs")
        self._notices = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        self._pool = loky.ProcessPoolExecutor(
            self.jobs,
            timeout=self.idle,
            initializer=_settle,
            initargs=(self._notices, os.getpid()),
            env=variables(self.place),
        )
        self._stack.callback(self._pool.shutdown, wait=True, kill_workers=True)
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments)

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> list[T]:
        """One call for each worker."""
        return list(self.map(function, [arguments] * self.jobs))

    def map(self, function: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """`function(*arguments)` for each of `calls`, in order, a bounded number at a time."""
        pending: list[Any] = []
        try:
            for arguments in calls:
                pending.append(self._submit(function, *arguments))
                if len(pending) > 8 * self.jobs:
                    yield pending.pop(0).result()
            while pending:
                yield pending.pop(0).result()
        except self.lost as error:
            raise CannotJudge(self._cause_of_loss(error)) from None
        except Exception as error:
            limits.require_memory(error, "a worker")
            raise

    def _cause_of_loss(self, error: BaseException) -> str:
        codes = [line for line in str(error).splitlines() if "exit codes" in line]
        return limits.notice(self._notices) or (
            f"a worker died: a subject crashed the interpreter, or memory ran out. {''.join(codes)}"
        )

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return next(self.map(function, [arguments]))


def cache_folder() -> Path:
    return Path(os.environ.get("FIDELITY_CACHE") or platformdirs.user_cache_dir("sparx-fidelity"))


@functools.lru_cache(maxsize=1)
def _pruned(folder: Path) -> Path:
    if len(list(folder.glob("*"))) > MOST_CACHED_FILES:
        shutil.rmtree(folder, ignore_errors=True)
    return folder


def variables(place: Place) -> dict[str, str]:
    """The settings that every subject runs under."""
    cache = cache_folder()
    # An executable is only good on the processor that it was compiled for.
    compiled = cache / f"xla-{hashlib.sha256(environment.processor().encode()).hexdigest()[:8]}"
    return {
        # loky's default of 300 MB is less than importing the frameworks takes.
        "LOKY_MAX_MEMORY_LEAK_SIZE": str(MOST_GROWTH),
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu" if place.device == "cpu" else "",  # the oracle always needs the CPU
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "JAX_CPU_ENABLE_ASYNC_DISPATCH": "0",
        "JAX_COMPILATION_CACHE_DIR": str(_pruned(compiled)),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "HYPOTHESIS_STORAGE_DIRECTORY": str(cache / "hypothesis"),
    } | ({"JAX_DEFAULT_MATMUL_PRECISION": "highest"} if place.precision == "highest" else {})


def _watcher(pid: int) -> Callable[[], bool]:
    """Whether a process lives. On Windows an orphan is never told that its parent has gone."""
    try:
        process = psutil.Process(pid)
    except psutil.NoSuchProcess:
        return lambda: False

    def lives() -> bool:
        # Not `is_running`, which older versions answer wrongly once the clock has been set.
        with suppress(psutil.NoSuchProcess):
            return bool(process.status() != psutil.STATUS_ZOMBIE)
        return False

    return lives


def _settle(notices: Path, parent: int) -> None:
    limits.exit_when_late(notices)
    follow(_watcher(parent))
    gc.set_threshold(100_000)  # importing and tracing make many objects, and few are garbage
    os.dup2(2, 1)  # what a subject prints must not mix with the report
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
