"""Spreading work over threads, with results in a fixed order.

Threads, unlike processes, cannot outlive a killed run and keep its locks.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from speechkit.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(jobs: Iterable[T], work: Callable[[T], R], threads: int) -> Iterator[tuple[T, R]]:
    """Yield (job, work(job)) in order, while a few later jobs are under way."""
    pool = ThreadPoolExecutor(threads)
    try:
        submitted = ((job, pool.submit(work, job)) for job in jobs)
        waiting = deque(itertools.islice(submitted, 4 * threads))
        while waiting:
            job, future = waiting.popleft()
            waiting.extend(itertools.islice(submitted, 1))
            yield job, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_chunks(
    label: str, work: Callable[[Sequence[T]], R], items: Sequence[T], size: int, jobs: int | None
) -> Iterator[R]:
    """Yield `work(chunk)` for each run of `size` items. The chunks do not depend on `jobs`."""
    starts = range(0, len(items), size)
    with Progress(label, len(starts)) as progress:
        for _, result in ahead(starts, lambda start: work(items[start : start + size]), jobs or cores()):
            yield result
            progress.advance()
