"""A Dask cluster in place of local workers."""

import os
import threading
from collections.abc import Callable
from typing import Any, Self

from fidelity.errors import CannotJudge
from fidelity.search import workers

_ONE_AT_A_TIME = threading.Lock()


class Cluster(workers.Workers):
    """Dask reruns the tasks of a worker that dies, and results are still merged in task order."""

    alike = False

    def __init__(self, address: str) -> None:
        self.address = address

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
        self._client.close()

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(_alone, _Job(function, arguments), pure=False)

    def everywhere(self, function: Callable[..., Any], *arguments: Any) -> list[Any]:
        job = _Job(function, arguments)
        futures = [
            self._client.submit(_alone, job, pure=False, workers=[worker], allow_other_workers=True)
            for worker in self._client.nthreads()
        ]
        return [future.result() for future in futures]


class _Job:
    """Opaque to Dask, which would otherwise search the arguments for tasks and rebuild them."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _alone(job: _Job) -> Any:
    with _ONE_AT_A_TIME:  # subjects keep state, and a Dask worker may have several threads
        os.environ.update(workers.variables())
        return job.function(*job.arguments)


def connect(jobs: int | None, scheduler: str | None) -> workers.Workers:
    if scheduler and jobs:
        raise CannotJudge("--jobs and --scheduler both say where to run; give one of them")
    return Cluster(scheduler) if scheduler else workers.Workers(jobs)
