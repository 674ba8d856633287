"""Shares a program's slices among threads or a Dask cluster, and watches the clock."""

import concurrent.futures
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from fgraph.errors import TooLargeError
from fgraph.results import Progress
from fgraph.solvers.base import Query
from fgraph.solvers.exact.slices import Program, Worker
from fgraph.threads import one_blas_thread

_Found = TypeVar("_Found")
_Job = Callable[[Worker], _Found]

_SECONDS_BETWEEN_LOOKS = 0.05
_TRIAL, _LATE = 0.1, 1.3  # the share of the time after which a job this late is given up


def cluster_size(client: Any) -> tuple[int, float]:
    """The tasks that it runs at once, and half of the least memory that one of them has."""
    workers = client.scheduler_info()["workers"].values()
    memory = [own["memory_limit"] / own["nthreads"] / 2 for own in workers if own["memory_limit"]]
    return max(sum(client.nthreads().values()), 1), min(memory, default=float("inf"))


class Crew:
    """Runs jobs on `n_workers` workers. Their work should come to `total` estimated seconds."""

    def __init__(
        self, query: Query, program: Program, n_workers: int, threads: int, total: float
    ) -> None:
        self.query, self.program, self.total = query, program, total
        self.n_workers, self.threads = n_workers, threads
        self.done, self.is_stopped = 0.0, False
        self.started = self.looked = query.seconds_used

    def run(self, jobs: Sequence[_Job[_Found]]) -> list[_Found]:
        query, n = self.query, min(self.n_workers, len(jobs))
        if n <= 1:
            return _work(self.program, self.threads, self._count_and_look, jobs)
        if query.client is None:
            pool: Any = concurrent.futures.ThreadPoolExecutor(n)
            task = partial(_work, self.program, max(self.threads // n, 1), self._count)
        else:
            pool = query.client.get_executor(pure=False)
            task = partial(_work_remotely, self.program, query.seconds_left)
        futures = []
        try:
            futures = [pool.submit(task, jobs[i::n]) for i in range(n)]
            until = concurrent.futures.FIRST_EXCEPTION
            while concurrent.futures.wait(futures, _SECONDS_BETWEEN_LOOKS, until).not_done:
                for future in futures:
                    if future.done():
                        future.result()
                self._count_and_look(0.0)
            found = [future.result() for future in futures]
        except BaseException:
            self.is_stopped = True
            raise
        finally:
            pool.shutdown(wait=query.client is None)
        return [found[i % n][i // n] for i in range(len(jobs))]

    def _count(self, seconds: float) -> None:
        if self.is_stopped:
            raise concurrent.futures.CancelledError
        self.done += seconds

    def _count_and_look(self, seconds: float) -> None:
        self._count(seconds)
        query, now = self.query, self.query.seconds_used
        if now < self.looked + _SECONDS_BETWEEN_LOOKS:
            return
        self.looked, used, left = now, now - self.started, query.seconds_left
        is_late = used * (self.total - self.done) > _LATE * left * self.done > 0
        if left < 0 or (is_late and used > _TRIAL * (used + left)):
            raise out_of_time()
        if query.progress:
            share = min(round(100 * self.done / self.total), 100)
            query.progress(Progress(share, 100, "%", 0, 0.0, now))


def out_of_time() -> TooLargeError:
    return TooLargeError("exact inference would not finish within time_limit")


def _work(
    program: Program, threads: int, report: Callable[[float], None], jobs: Sequence[_Job[_Found]]
) -> list[_Found]:
    with one_blas_thread():
        worker = Worker(program, threads, report)
        return [job(worker) for job in jobs]


def _work_remotely(program: Program, seconds: float, jobs: Sequence[_Job[_Found]]) -> list[_Found]:
    """A task that has begun cannot be cancelled, so it watches the clock itself."""
    deadline = time.monotonic() + seconds

    def report(_: float) -> None:
        if time.monotonic() > deadline:
            raise out_of_time()

    return _work(program, 1, report, jobs)
