"""Work on one image at a time, spread by joblib over threads or whatever backend is active."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs, parallel_config
from tqdm import tqdm

from fgraph.threads import one_blas_thread
from vision._types import Array
from vision.errors import VisionError

T = TypeVar("T")
Title = str | Literal[False]  # of a progress bar, if there is one


class cached_property(functools.cached_property[T]):
    """Python 3.11's has one lock for all instances, so threads would label one image at a time."""

    lock = property(lambda self: nullcontext(), lambda self, lock: None)


class Item(NamedTuple):
    """One image or mask, which is read, if it is a file, wherever the job runs."""

    source: Sequence[Any]
    name: str

    def read(self) -> Any:
        return self.source[0]


def items_of(arrays: Any, noun: str) -> list[Item]:
    if hasattr(arrays, "paths"):
        names = getattr(arrays, "names", arrays.paths)
        return [Item(arrays[i : i + 1], str(name)) for i, name in enumerate(names)]
    is_one = isinstance(arrays, np.ndarray) and arrays.dtype != object and _is_one_image(arrays)
    if is_one or isinstance(arrays, str) or not isinstance(arrays, Iterable):
        raise VisionError(f"expected a list of {noun}s; put a single {noun} in a list")
    return [Item([array], f"{noun} {i}") for i, array in enumerate(arrays)]


def for_each(
    work: Callable[..., T], *columns: Sequence[Any], n_jobs: int | None, progress: Title = False
) -> Iterator[T]:
    """`work` on each row of `columns`, in order. `progress` titles a bar on stderr."""
    jobs = (delayed(work)(*row) for row in zip(*columns, strict=True))
    count = len(columns[0])
    run = Parallel(n_jobs or -1 if count > 1 else 1, prefer="threads", return_as="generator")
    with one_blas_thread():
        yield from tqdm(run(jobs), str(progress), count, disable=not progress, leave=False)


def n_threads(n_jobs: int | None) -> int:
    """The cores of this machine that `n_jobs` stands for, whatever backend is active."""
    with parallel_config("threading"):
        return int(effective_n_jobs(n_jobs or -1))


def _is_one_image(array: Array) -> bool:
    return array.ndim < 3 or (array.ndim == 3 and array.shape[2] <= 4)
