"""Running WORLD in processes. Its random state is a global, so threads would not give repeatable results."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import TypeVar

from speechkit.data.workers import in_order
from speechkit.errors import SpeechkitError

T = TypeVar("T")
R = TypeVar("R")


def _start() -> None:
    """Runs in each worker before NumPy is imported."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()


def in_processes(function: Callable[[T], R], items: Iterable[T], jobs: int) -> Iterator[R]:
    """Yield the results in order, with few of them in memory at once."""
    if jobs <= 1:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start)
    try:
        yield from (result for _, result in in_order(pool, items, function, jobs))
    except BrokenProcessPool:
        raise SpeechkitError("a vocoder process died; if memory ran out, lower `jobs`") from None
