"""Spreading work over threads, with results in a fixed order."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from speechkit.progress import Progress

T = TypeVar("T")
R = TypeVar("R")


def in_chunks(
    label: str, work: Callable[[Sequence[T]], R], items: Sequence[T], size: int, jobs: int | None
) -> Iterator[R]:
    """Yield `work(chunk)` for each run of `size` items. The chunks do not depend on `jobs`.

    Threads, unlike processes, cannot outlive a killed run and keep its locks.
    """
    jobs = jobs or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    starts = deque(range(0, len(items), size))
    running: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(jobs)
    try:
        with Progress(label, len(starts)) as progress:
            while starts or running:
                while starts and len(running) < 4 * jobs:
                    start = starts.popleft()
                    running.append(pool.submit(work, items[start : start + size]))
                yield running.popleft().result()
                progress.advance()
    finally:
        pool.shutdown(cancel_futures=True)
