"""Spreading work over threads, with results in a fixed order.

Threads, unlike processes, cannot outlive a killed run and keep its locks.
"""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import TypeVar

from speechkit.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    pool: Executor, jobs: Iterable[T], work: Callable[[T], R], workers: int
) -> Iterator[tuple[T, R]]:
    """Yield (job, work(job)) in order, while a few later jobs are under way. Shuts the pool down."""
    try:
        submitted = ((job, pool.submit(work, job)) for job in jobs)
        waiting = deque(itertools.islice(submitted, 4 * workers))
        while waiting:
            job, future = waiting.popleft()
            waiting.extend(itertools.islice(submitted, 1))
            yield job, future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(jobs: Iterable[T], work: Callable[[T], R], threads: int) -> Iterator[tuple[T, R]]:
    """`in_order` on new threads."""
    return in_order(ThreadPoolExecutor(threads), jobs, work, threads)


def in_chunks(
    label: str, work: Callable[[Sequence[T]], R], items: Sequence[T], size: int, jobs: int | None
) -> Iterator[R]:
    """Yield `work(chunk)` for each run of `size` items. The chunks do not depend on `jobs`."""
    starts = range(0, len(items), size)
    with Progress(label, len(starts)) as progress:
        for _, result in ahead(starts, lambda start: work(items[start : start + size]), jobs or cores()):
            yield result
            progress.advance()
