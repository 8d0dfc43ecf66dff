"""A Dask cluster in place of local workers.

Each Dask worker passes its tasks to a local worker of ours. That one starts with our settings and
today's source files, whatever the Dask worker has imported, and a crash or a hang ends only it.
Tasks and results travel as bytes, so the scheduler needs none of our code.
"""

import contextlib
import multiprocessing
import os
import pickle
import threading
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import cloudpickle

from fidelity.backends import limits
from fidelity.backends.call import Place
from fidelity.errors import CannotJudge
from fidelity.search import workers

_ONE_AT_A_TIME = threading.Lock()
_pools: dict[str, workers.Workers] = {}
"""In a Dask worker: the pool of each run."""


class _Reply(NamedTuple):
    future: Any

    def result(self) -> Any:
        try:
            outcome = pickle.loads(self.future.result())
        except ImportError as error:
            raise CannotJudge(f"a Dask worker lacks sparx-fidelity: {error}") from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _forwarder() -> Callable[..., Any]:
    def forward(name: str, *arguments: Any) -> Any:  # nested, so that it is pickled by value
        import importlib

        return getattr(importlib.import_module("fidelity.search.cluster"), name)(*arguments)

    return forward


class Cluster(workers.Workers):
    """Dask reruns the tasks of a worker that dies, and results are still merged in task order."""

    alike = False

    def __init__(self, address: str, place: Place) -> None:
        self.place = place
        self.address, self.run, self.timeout = address, uuid.uuid4().hex, limits.seconds()

    def __enter__(self) -> Self:
        try:
            import distributed
        except ImportError:
            raise CannotJudge("--scheduler needs Dask: pip install distributed") from None
        self.lost = distributed.KilledWorker
        try:
            self._client = distributed.Client(self.address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise CannotJudge(f"cannot reach a Dask scheduler at {self.address}: {error}") from None
        self.jobs = len(self._client.nthreads())
        if not self.jobs:
            self._client.close()
            raise CannotJudge(f"the cluster at {self.address} has no workers")
        return self

    def __exit__(self, *error: object) -> None:
        with self._client, contextlib.suppress(OSError):
            self._client.run(_forwarder(), "_end", self.run, on_error="ignore")

    def _submit(self, function: Callable[..., Any], *arguments: Any, **where: Any) -> Any:
        work = cloudpickle.dumps((function, arguments))
        job = ("_relay", self.run, *self.place, self.timeout, work)
        return _Reply(self._client.submit(_forwarder(), *job, pure=False, **where))

    def _cause_of_loss(self, error: BaseException) -> str:
        return "several Dask workers died on one task, perhaps for lack of memory"

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        replies = [
            self._submit(function, *arguments, workers=[worker], allow_other_workers=True)
            for worker in self._client.nthreads()
        ]
        return [reply.result() for reply in replies]


def _relay(run: str, device: str, precision: str, timeout: float, job: bytes) -> bytes:
    with _ONE_AT_A_TIME:  # a Dask worker may have several threads
        if run not in _pools:
            multiprocessing.current_process().daemon = False  # or it could have no children
            _pools[run] = workers.Workers(1, Place(device, precision), idle=600).__enter__()
        try:
            return _pools[run].call(_carry_out, timeout, job)
        except Exception as error:
            return cloudpickle.dumps(error)


def _carry_out(timeout: float, job: bytes) -> bytes:
    os.environ["FIDELITY_TIMEOUT"] = str(timeout)
    try:
        function, arguments = pickle.loads(job)
    except ImportError as error:
        raise CannotJudge(f"a Dask worker cannot import what the suite needs: {error}") from None
    return cloudpickle.dumps(function(*arguments))


def _end(run: str) -> None:
    if pool := _pools.pop(run, None):
        pool.__exit__()


def connect(jobs: int | None, scheduler: str | None, place: Place) -> workers.Workers:
    if scheduler and jobs:
        raise CannotJudge("--jobs and --scheduler both say where to run; give one of them")
    return Cluster(scheduler, place) if scheduler else workers.Workers(jobs, place)
