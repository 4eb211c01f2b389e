"""The training loop: accumulation, DDP, validation, checkpoints and exact resume."""

import itertools
import json
import logging
import signal
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from speechkit.config.train import LoopConfig
from speechkit.data.workers import ahead
from speechkit.errors import SpeechkitError
from speechkit.progress import SECONDS_BETWEEN_LINES, Progress
from speechkit.training import checkpoints, ranks
from speechkit.training.feed import Turn, deal, moved, pinned
from speechkit.training.hardware import (
    choose_dtype,
    keep_compiled_kernels,
    keep_freed_memory,
    speed_up_linear_layers,
)
from speechkit.training.metrics import Metrics
from speechkit.training.optimizer import Optimizer, learning_rate
from speechkit.training.task import Planned, Task

log = logging.getLogger(__name__)

REPORT_STEPS = 25


@dataclass
class Position:
    """How far a training is. With the seed, this is also its whole random state and its schedule's."""

    epoch: int = 0
    batch: int = 0
    """Batches of this epoch that are done, on all ranks together."""
    weight: float = 0.0
    step: int = 0
    skipped: int = 0


def train(
    task: Task, config: LoopConfig, folder: Path, seed: int, device: torch.device, keep: int = 1
) -> list[dict[str, float]]:
    """Train to `config.max_epoch` from the newest checkpoint in `folder`; return the validation losses.

    The `keep` best and last epochs stay on disk, for `checkpoints.average`.
    """
    keep_freed_memory()
    keep_compiled_kernels()
    try:
        return Trainer(task, config, folder, seed, device, keep).run()
    except torch.OutOfMemoryError:
        raise SpeechkitError(
            f"{device} ran out of memory. Make the batches smaller and raise accum_grad to match."
        ) from None


class _Losses(nn.Module):
    """The task's loss as a forward pass, which is what DDP hooks into."""

    def __init__(self, task: Task, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.model, self.losses = task.model, task.losses
        self.dtype, self.device = dtype, device

    def forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            return self.losses(moved(batch, self.device))


class Trainer:
    def __init__(
        self, task: Task, config: LoopConfig, folder: Path, seed: int, device: torch.device, keep: int
    ) -> None:
        self.task, self.config, self.folder, self.seed, self.device = task, config, folder, seed, device
        self.keep = max(keep, config.keep_epochs)
        self.rank, self.ranks = ranks.rank(), ranks.world_size()
        dtype = choose_dtype(config.precision, device)
        self.losses = _Losses(task, dtype, device).to(device)
        speed_up_linear_layers(task.model, device, dtype)
        self.optimizer = Optimizer(task.model, task.heads, config, dtype)
        self.at, self.history = self._resume()
        self.metrics = Metrics(folder, self.at.step, self.at.epoch) if self.rank == 0 else None
        if device.type == "cuda":
            self._try_largest_batch()
        # A depthwise kernel's gradient differs from it only in the strides of axes of length 1.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        self.parallel = DistributedDataParallel(self.losses) if self.ranks > 1 else None
        self._saved_at = self._reported_at = self._logged_at = time.monotonic()
        self._sums: dict[str, Tensor] = {}
        self._norms: list[Tensor] = []
        self._weight = self._seconds = self._lr = 0.0
        self._bad_in_a_row = 0
        size = sum(p.numel() for p in task.model.parameters()) / 1e6
        log.info("%.1fM parameters, %s, %d rank(s) on %s", size, str(dtype)[6:], self.ranks, device.type)

    def run(self) -> list[dict[str, float]]:
        epochs = self.config.max_epoch
        with _stop_requests() as stop, Progress("training", epochs, self._epochs_done) as self.progress:
            while self.at.epoch < epochs:
                self.losses.train()
                self._reported_at = time.monotonic()
                turns = deal(
                    self.task.plan(self.at.epoch),
                    self.at.batch,
                    self.config.accum_grad,
                    self.rank,
                    self.ranks,
                )
                for turn, batches in ahead(turns, self._read, 2):
                    self._step(turn, batches)
                    if self.at.step % REPORT_STEPS == 0:
                        self._report()
                    self._save_if_asked(stop.is_set())
                self._report()
                self._validate()
                self._save()
        if stop.is_set():
            raise SpeechkitError("stopped after the last epoch; the same command goes on from here")
        if self.at.skipped:
            log.warning("%d of %d steps were not finite, and were skipped", self.at.skipped, self.at.step)
        return self.history

    @property
    def _epochs_done(self) -> float:
        return self.at.epoch + min(self.at.weight / self.task.epoch_weight, 1)

    def _load(self, planned: Planned) -> dict[str, Any]:
        return pinned(self.task.load(planned.items), self.device)

    def _read(self, turn: Turn) -> list[dict[str, Any]]:
        # A rank without a batch must still join the backward pass, so it borrows one and gives it no weight.
        return [self._load(planned) for _, planned in turn.mine] or [self._load(turn.everyone[-1])]

    def _reseed(self, *place: int) -> None:
        """A batch's random numbers depend on its place alone: not on the rank, nor on a restart."""
        seed = hash((self.seed, *place)) % (1 << 63)
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _step(self, turn: Turn, batches: list[dict[str, Any]]) -> None:
        weight = sum(planned.weight for planned in turn.everyone)
        share = self.ranks / weight if turn.mine else 0.0  # DDP divides by the number of ranks
        for number, batch in enumerate(batches):
            self._reseed(self.at.epoch, turn.mine[number][0] if turn.mine else 0)
            with self.parallel.no_sync() if self.parallel and number + 1 < len(batches) else nullcontext():
                losses = (self.parallel or self.losses)(batch)
                (losses["loss"] * (self.optimizer.loss_scale * share)).backward()
            if turn.mine:
                for name, value in losses.items():
                    self._sums[name] = self._sums.get(name, 0) + value.detach()
        self.at.step += 1
        self._lr = learning_rate(self.config, self.at.step, self._epochs_done)
        self._norms.append(self.optimizer.step(self._lr))
        self.at.batch += len(turn.everyone)
        self.at.weight += weight
        self._weight += sum(planned.weight for _, planned in turn.mine)
        self._seconds += sum(planned.seconds for planned in turn.everyone)
        self.progress.advance(self._epochs_done - self.progress.done)

    def _report(self) -> None:
        """Read the last steps' figures from the device. The losses are rank 0's."""
        if not self._norms:
            return
        norms = torch.stack(self._norms).cpu()
        for finite in norms.isfinite().tolist():
            self._bad_in_a_row = 0 if finite else self._bad_in_a_row + 1
            self.at.skipped += not finite
            if self._bad_in_a_row >= self.config.max_bad_steps:
                raise SpeechkitError(
                    f"{self._bad_in_a_row} steps in a row had a non-finite loss or gradient. Lower lr, "
                    "lengthen warmup_steps or set precision to fp32. The checkpoints from before are kept."
                )
        now = time.monotonic()
        if self.metrics:
            values = {name: total.item() / self._weight for name, total in self._sums.items()}
            speed = self._seconds / (now - self._reported_at)
            self.progress.note = (
                f"epoch {self.at.epoch + 1}/{self.config.max_epoch}, loss {values['loss']:.3f}, "
                f"lr {self._lr:.2e}, {speed:.0f} audio s/s"
            )
            values |= {"lr": self._lr, "grad_norm": norms.nanmedian().item(), "skipped": self.at.skipped}
            values["seconds"] = now - self._reported_at
            self.metrics.write(
                "train", self.at.step, {"epoch": self._epochs_done, **values, "audio_s_per_s": speed}
            )
        self._sums, self._norms, self._weight, self._seconds, self._reported_at = {}, [], 0.0, 0.0, now

    @torch.no_grad()
    def _validate(self) -> None:
        """Every validation batch goes to one rank, and the sums are reduced in float64."""
        self.losses.eval()
        if self.parallel:
            for buffer in self.losses.buffers():  # rank 0's batch-norm statistics are the ones saved
                torch.distributed.broadcast(buffer, 0)
        mine = itertools.islice(self.task.plan_dev(), self.rank, None, self.ranks)
        sums: dict[str, Any] = {}
        weight = 0.0
        for planned, batch in ahead(mine, self._load, 2):
            weight += planned.weight
            for name, value in self.losses(batch).items():
                sums[name] = sums.get(name, 0) + value.double()
        names = ranks.share(list(sums))
        weight, *totals = ranks.total([weight, *(float(sums.get(name, 0)) for name in names)])
        self.at = Position(self.at.epoch + 1, step=self.at.step, skipped=self.at.skipped)
        row = {"epoch": self.at.epoch} | {
            name: total / weight for name, total in zip(names, totals, strict=True)
        }
        self.history.append(row)
        if self.metrics:
            self.metrics.write("dev", self.at.step, row)
        if (
            self.at.epoch == self.config.max_epoch
            or time.monotonic() - self._logged_at > SECONDS_BETWEEN_LINES
        ):
            self._logged_at = time.monotonic()
            log.info("epoch %d: validation loss %.3f", self.at.epoch, row["loss"])

    def _save_if_asked(self, stop: bool) -> None:
        due = time.monotonic() - self._saved_at > 60 * self.config.checkpoint_minutes
        any_stop, any_due = ranks.total([stop, due])
        if any_stop or any_due:
            self._report()
            path = self._save()
            if any_stop:
                raise SpeechkitError(f"stopped; the same command resumes from {path}")

    def _save(self) -> Path:
        path = checkpoints.path_at(self.folder, self.at.epoch, self.at.batch)
        if self.rank == 0:
            training = {
                "version": checkpoints.TRAINING_VERSION,
                "position": asdict(self.at),
                "optimizer": self.optimizer.state_dict(),
            }
            weights = dict(self.task.model.state_dict())
            history = json.loads(json.dumps(self.history))  # or its pickle would tell of a resumption
            content = {"weights": weights, "history": history, "training": training}
            checkpoints.save(self.task.header | content, path)
            checkpoints.prune(self.folder, self.history, self.keep)
        ranks.total([0])  # the others wait: torchrun would end rank 0 as soon as one of them exits
        self._saved_at = time.monotonic()
        return path

    def _resume(self) -> tuple[Position, list[dict[str, float]]]:
        found = checkpoints.newest(self.folder) if self.rank == 0 else None
        if self.rank == 0:  # a kill may have come before the last pruning
            checkpoints.prune(self.folder, found[1]["history"] if found else [], self.keep)
        name = ranks.share(found and found[0].name)
        if name is None:
            return Position(), []
        content = found[1] if found else checkpoints.load(self.folder / name)
        self.task.model.load_state_dict(content["weights"])
        self.optimizer.load_state_dict(content["training"]["optimizer"])
        log.info("resuming from %s", self.folder / name)
        return Position(**content["training"]["position"]), content["history"]

    def _try_largest_batch(self) -> None:
        """Run out of memory now, if at all, rather than hours from now."""
        largest = max(itertools.islice(self.task.plan(0), 2000), key=lambda planned: planned.memory)
        buffers = [buffer.clone() for buffer in self.losses.buffers()]
        self.losses.train()(self._load(largest))["loss"].backward()
        self.optimizer.clear()
        for buffer, before in zip(self.losses.buffers(), buffers, strict=True):
            buffer.copy_(before)


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turn SIGTERM and Ctrl-C into a flag, so that the step in hand is finished and saved."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)
