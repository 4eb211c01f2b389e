"""Checkpoint files: writing, resuming from, pruning and averaging them.

A checkpoint is a model file (the task's header and "weights") with two more entries: "history", the
validation results of its epochs, and "training", what is needed to go on. epoch_N.pt is written
after N epochs, and step_N_M.pt after N epochs and M more batches.
"""

import logging
import math
import pickle
import re
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from speechkit.errors import SpeechkitError, check_version
from speechkit.files import atomic

log = logging.getLogger(__name__)

TRAINING_VERSION = 1
M = TypeVar("M", bound=nn.Module)


class DamagedError(SpeechkitError):
    """A file is cut short, corrupted or of another kind."""


def save(content: dict[str, Any], path: Path) -> None:
    """Write atomically; equal content gives equal bytes."""
    with atomic(path) as partial, open(partial, "wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch buries the OSError of a full disk under its own
            if isinstance(error.__context__, OSError):
                raise OSError(error.__context__.errno, error.__context__.strerror, str(path)) from None
            raise


def load(path: Path) -> dict[str, Any]:
    """Read tensors and plain values, running no code from the file. torch itself skips the checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            intact = archive.testzip() is None
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True) if intact else None
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError):
        content = None
    if not isinstance(content, dict):
        raise DamagedError(f"{path} is damaged, or is not a model file")
    return content


class _Uninitialised(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", "") == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **kwargs or {})


def rebuilt(build: Callable[[], M], weights: dict[str, Tensor]) -> M:
    """A module around stored weights, strictly, with no time or random numbers spent on first values."""
    with _Uninitialised():
        module = build()
    own = module.state_dict()
    fitted = {name: tensor.to(own.get(name, tensor).dtype) for name, tensor in weights.items()}
    module.load_state_dict(fitted, assign=True)
    return module.eval()


def path_at(folder: Path, epoch: int, batch: int) -> Path:
    return folder / (f"step_{epoch}_{batch}.pt" if batch else f"epoch_{epoch}.pt")


def listed(folder: Path) -> dict[tuple[int, int], Path]:
    """The checkpoints by (epoch, batch), oldest first."""
    matches = (
        re.fullmatch(r"(?:epoch|step)_(\d+)(?:_(\d+))?\.pt", path.name) for path in folder.glob("*.pt")
    )
    return dict(sorted(((int(m[1]), int(m[2] or 0)), folder / m[0]) for m in matches if m))


def newest(folder: Path) -> tuple[Path, dict[str, Any]] | None:
    """The latest checkpoint that can be resumed from. Damaged ones are renamed out of the way."""
    for path in reversed(listed(folder).values()):
        try:
            content = load(path)
        except DamagedError:
            log.warning("%s is damaged; falling back to the checkpoint before it", path)
            path.rename(path.with_suffix(".damaged"))
            continue
        if "training" not in content:
            raise SpeechkitError(
                f"{path} is the newest usable checkpoint but has no optimiser state. Fine-tune from it "
                "under a new name, or start again with --force."
            )
        check_version(path, content["training"]["version"], TRAINING_VERSION)
        return path, content
    return None


def ranked(history: Sequence[dict[str, float]], pick: str) -> list[int]:
    """Epochs from the most wanted to the least: by validation loss for "best", else newest first."""
    rows = list(reversed(history))
    if pick == "best":
        rows.sort(key=lambda row: row["loss"] if math.isfinite(row["loss"]) else math.inf)
    return [int(row["epoch"]) for row in rows]


def prune(folder: Path, history: Sequence[dict[str, float]], keep: int) -> None:
    """Leave the two newest checkpoints whole, and the weights of the `keep` best and last epochs."""
    for path in folder.glob(".partial.*.pt"):
        path.unlink()
    wanted = {*ranked(history, "best")[:keep], *ranked(history, "last")[:keep]}
    for (epoch, batch), path in list(listed(folder).items())[:-2]:
        if batch or epoch not in wanted:
            path.unlink()
        elif _has_training_state(path):
            save({key: value for key, value in load(path).items() if key != "training"}, path)


def _has_training_state(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return b"loss_scale" in archive.read("archive/data.pkl") and archive.testzip() is None
    except (zipfile.BadZipFile, KeyError):
        return False


def average(folder: Path, count: int, pick: str) -> dict[str, Any]:
    """A model file with the mean weights of up to `count` epochs, which its "averaged" entry lists."""
    paths = {epoch: path for (epoch, batch), path in listed(folder).items() if not batch}

    def read(epoch: int) -> dict[str, Any] | None:
        try:
            content = load(paths[epoch])
        except DamagedError as error:
            log.warning("%s; leaving it out", error)
            del paths[epoch]
            return None
        if "history" not in content:
            raise SpeechkitError(f"{paths[epoch]} is not speechkit's; convert WeNet's with import-wenet")
        return content

    last = next(filter(None, map(read, list(reversed(paths)))), None)
    if last is None:
        raise SpeechkitError(f"{folder} has no finished epoch to average")
    members: list[int] = []
    sums = {name: torch.zeros_like(tensor, dtype=torch.float64) for name, tensor in last["weights"].items()}
    for epoch in ranked(last["history"], pick):
        if len(members) < count and epoch in paths and (content := read(epoch)):
            members.append(epoch)
            for name, tensor in content["weights"].items():
                sums[name] += tensor
    shortfall = f" (all that there are; {count} were asked for)" if len(members) < count else ""
    log.info("averaging epochs %s%s", ", ".join(map(str, sorted(members))), shortfall)
    weights = {name: (total / len(members)).to(last["weights"][name].dtype) for name, total in sums.items()}
    header = {key: value for key, value in last.items() if key not in ("training", "history")}
    return header | {"weights": weights, "averaged": sorted(members)}
