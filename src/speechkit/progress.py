"""Progress of long work: a live bar on a terminal, plain log lines elsewhere."""

import logging
import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

log = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 10.0


def clock(seconds: float) -> str:
    """Format a duration as H:MM:SS."""
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{seconds:02d}"


class Progress:
    """Context manager that shows how much of `total` is done. Silent unless INFO is being logged."""

    def __init__(self, label: str, total: float, done: float = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self.note = ""
        self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar: rich.progress.Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty() and log.isEnabledFor(logging.INFO):
            from rich.console import Console
            from rich.progress import BarColumn, TextColumn
            from rich.progress import Progress as Bar

            columns = BarColumn(bar_width=12), TextColumn("{task.description}", markup=False)
            self._bar = Bar(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2)
            self._bar.add_task(self.label, total=self.total, completed=int(self.done))
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def advance(self, amount: float = 1) -> None:
        """Count `amount` more as done."""
        self.done += amount
        now = time.monotonic()
        if now - self._last_line < (0.5 if self._bar else SECONDS_BETWEEN_LINES):
            return
        self._last_line = now
        left = (now - self._started) * (self.total - self.done) / max(self.done - self._done_at_start, 1e-9)
        share = self.done / max(self.total, 1e-9)
        parts = f"{self.label} {share:.0%}", self.note, f"{clock(max(left, 0))} left"
        line = ", ".join(filter(None, parts))
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=self.done, description=line)
        else:
            log.info(line)
