"""A step: what it reads, what it writes and the settings that shape the result."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from speechkit.files import digest

Staged = Callable[[Path], Path]
"""Maps a declared output to the place where the step writes it. The runner publishes it afterwards."""


@dataclass(frozen=True)
class Input:
    """A file or folder that a step reads."""

    path: Path
    fingerprint: Callable[[Path], str | None] = digest
    optional: bool = False
    bulk: bool = False
    """Slow to fingerprint, and often cleared away once used, so it is looked at only for its own step."""


@dataclass(frozen=True)
class Step:
    """One unit of work. Building one must be cheap: `action` imports what it needs when it runs."""

    name: str
    """Also its subcommand."""
    stage: int
    home: Path
    """The folder that holds its record, lock and log."""
    action: Callable[[Staged], None]
    outputs: Sequence[Path]
    """Files or folders, all of which `action` must write."""
    inputs: Mapping[str, Input] = field(default_factory=dict)
    """By a name that stays the same when folders move."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values by config key."""
    checkpoints: Sequence[str] = ()
    """Glob patterns under `home` for costly state that `action` writes in place and resumes from."""
    growable: Sequence[str] = ()
    """Settings that can be raised without starting the checkpoints again."""
    distributed: bool = False
    """Every rank of a training job calls `action`; only rank 0 writes."""
    check: Callable[[], None] | None = None
    """Raises, before any stage starts, if a setting, extra or tool that the step needs is missing."""
    result: Callable[[], str] | None = None
    """Text for standard output once the step is done, read from its outputs."""

    @property
    def record(self) -> Path:
        return self.home / ".ledger" / f"{self.name}.json"

    @property
    def lock(self) -> Path:
        return self.record.with_suffix(".lock")

    @property
    def log(self) -> Path:
        return self.home / "log" / f"{self.name}.log"

    def key(self, output: Path) -> str:
        """The name of an output in the record."""
        return os.path.relpath(output, self.home)
