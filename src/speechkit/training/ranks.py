"""Talking to the other ranks. Everything here also works in a lone process."""

import gc
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from speechkit.errors import SpeechkitError
from speechkit.training.hardware import choose_device


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def die_with_parent() -> None:
    """End this process when its launcher is killed, so that no orphan keeps the lock or a GPU."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def process_group(device: str, timeout_minutes: float) -> Iterator[None]:
    """Join the other ranks. Host tensors always go through gloo, so agreeing never waits for a GPU."""
    die_with_parent()
    on_gpu = choose_device(device).type == "cuda"
    try:
        dist.init_process_group(
            "cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=timedelta(minutes=timeout_minutes)
        )
        yield
        dist.barrier(device_ids=[torch.cuda.current_device()] if on_gpu else None)
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        raise SpeechkitError(
            f"rank {os.environ['RANK']} lost the other ranks: one died, or was silent for longer than "
            f"train.timeout_minutes ({str(error).splitlines()[0]})"
        ) from None
    gc.collect()  # a DDP wrapper left in a cycle would keep gloo's threads running while Python exits
    dist.destroy_process_group()


def share(value: Any) -> Any:
    """Rank 0's value."""
    box = [value]
    if world_size() > 1:
        dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def total(values: list[float]) -> list[float]:
    """Sum over the ranks, in float64."""
    if world_size() == 1:
        return values
    sums = torch.tensor(values, dtype=torch.float64)
    dist.all_reduce(sums)
    return sums.tolist()
