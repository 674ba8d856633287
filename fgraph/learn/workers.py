"""Where the shards of a training set live: on this machine's threads, or on a Dask cluster."""

import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import call, methodcaller
from typing import Any, Protocol

import numpy as np

from fgraph._support.machine import cores
from fgraph._support.types import Array
from fgraph.solvers.asking import check_threads
from fgraph.threads import one_blas_thread

_SHARD_WORK = 1.5e6  # in nanoseconds, roughly: enough to hide Python, and still in the cache
_MOST_GROUPS, _SHARDS_PER_GROUP = 64, 32  # past the first, groups grow up to the second


class Objective(Protocol):
    def __call__(self, theta: Any, threads: int | None = None) -> tuple[float, Array]: ...
    def curvature(self) -> Array: ...


class Group:
    """Shards that are summed in one place. Groups depend on the data alone, so sums do too."""

    def __init__(self, builders: Sequence[Callable[[], Objective]], n_bytes: int) -> None:
        self.shards, self.n_bytes = [build() for build in builders], n_bytes

    def __sizeof__(self) -> int:
        """Tells a cluster's scheduler to bring the work here, and not to copy this."""
        return self.n_bytes

    def evaluate(self, theta: Array, threads: int) -> Array:
        """The gradient and then the value."""
        return _total(np.append(*shard(theta, threads)[::-1]) for shard in self.shards)

    def curvature(self) -> Array:
        return _total(shard.curvature() for shard in self.shards)


class Spread:
    """The sum of shards' objectives. `run(f, items)` maps `f` wherever the items are."""

    def __init__(self, run: Callable[..., Any], groups: list[Any], threads: int) -> None:
        self._run, self._groups, self._threads = run, groups, threads

    def __call__(self, theta: Array) -> tuple[float, Array]:
        total = _total(self._run(methodcaller("evaluate", theta, self._threads), self._groups))
        return float(total[-1]), total[:-1]

    def curvature(self) -> Array:
        return _total(self._run(methodcaller("curvature"), self._groups))


@contextlib.contextmanager
def spread(
    builders: Sequence[Callable[[], Objective]], n_bytes: int, threads: int | None, client: Any
) -> Iterator[Spread]:
    """Compiles each shard once, where it will stay."""
    n_groups = min(len(builders), max(_MOST_GROUPS, len(builders) // _SHARDS_PER_GROUP))
    ends = [i * len(builders) // n_groups for i in range(n_groups + 1)]
    makers = [
        functools.partial(Group, builders[first:end], n_bytes // n_groups)
        for first, end in itertools.pairwise(ends)
    ]
    with thread_map(n_groups, threads) as (run, each):
        if client is None:
            yield Spread(run, list(run(call, makers)), each)
            return
        # Unlike scattered data, a task's arguments outlive the worker that had them.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            groups = [client.submit(make, pure=False) for make in makers]
        try:
            yield Spread(functools.partial(_run_on_cluster, client), groups, 1)
        finally:
            client.cancel(groups)


@contextlib.contextmanager
def thread_map(n_items: int, threads: int | None) -> Iterator[tuple[Callable[..., Any], int]]:
    """A parallel `map`, and the threads that are left for each item."""
    check_threads(threads)
    threads = threads or cores()
    with one_blas_thread():
        if min(n_items, threads) < 2:
            yield map, threads
            return
        pool = ThreadPoolExecutor(min(n_items, threads))
        try:
            yield pool.map, max(threads // n_items, 1)
        finally:
            pool.shutdown(cancel_futures=True)


def shard_ends(work: Array, n_weights: int = 0) -> list[tuple[int, int]]:
    """Runs of samples with about equal work. Each has a gradient to fill, which limits them."""
    total = work.sum()
    count = max(total / max(_SHARD_WORK, 100 * n_weights), 1)
    count = 2 ** round(np.log2(count)) if count < 64 else int(count)  # to share out evenly
    return even_ends(work, count)


def even_ends(work: Array, count: int) -> list[tuple[int, int]]:
    """At most `count` runs, or one."""
    cuts = np.searchsorted(np.cumsum(work) - work / 2, work.sum() * np.arange(1, count) / count)
    ends = np.unique([0, *cuts, len(work)]).tolist()
    return list(itertools.pairwise(ends))


def _run_on_cluster(client: Any, method: Callable[[Group], Array], groups: list[Any]) -> Any:
    return client.gather(client.map(method, groups, pure=False))


def _total(arrays: Any) -> Array:
    total: Array = functools.reduce(np.add, arrays)
    return total
