"""A step's record, and the one judgement of it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from speechkit.errors import SpeechkitError, check_version, summary
from speechkit.files import write_text

FORMAT_VERSION = 1

State = Literal["done", "edited", "foreign", "run", "blocked"]


@dataclass(frozen=True)
class Record:
    """Setting values and fingerprints: as a step last used them, or as they are now."""

    settings: dict[str, Any]
    inputs: dict[str, str | None]
    outputs: dict[str, str | None]
    finished: bool = False
    pending: dict[str, str | None] = field(default_factory=dict)
    """The outputs about to be renamed into place. Without it, a crash there would look like a hand edit."""
    seconds: float = 0.0

    def write(self, path: Path) -> None:
        write_text(path, json.dumps({"version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n")

    @staticmethod
    def read(path: Path) -> "Record | None":
        try:
            fields = json.loads(path.read_bytes())
            check_version(path, fields.pop("version"), FORMAT_VERSION)
            return Record(**fields)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError, AttributeError):
            raise SpeechkitError(
                f"{path} is damaged. Delete it; the step's outputs then count as made by another tool."
            ) from None


@dataclass(frozen=True)
class Verdict:
    """What to do about a step, and why."""

    state: State
    reason: str = ""
    not_ours: tuple[str, ...] = ()
    """Outputs that hold something the step did not write."""

    @property
    def has_work(self) -> bool:
        return self.state in ("run", "blocked")


def changed_settings(then: dict[str, Any], now: dict[str, Any]) -> dict[str, str]:
    """Describe each changed value. A key that only one side knows, as after an upgrade, is no change."""
    return {
        key: f"{key} changed from {json.dumps(then[key])} to {json.dumps(value)}"
        for key, value in now.items()
        if then.get(key, value) != value
    }


def _shrunk(then: Any, now: Any) -> bool:
    """A value that the step chose for itself is recorded as a word, which any number may replace."""
    return isinstance(then, int) and isinstance(now, int) and now < then


def judge(record: Record | None, now: Record, trained: bool | None, growable: Sequence[str] = ()) -> Verdict:
    """Compare a record with the present.

    `trained` says whether the step has checkpoints, and is None for a step that never has any.
    """
    present = tuple(key for key, found in now.outputs.items() if found)
    if record is None:
        if present or trained:
            return Verdict("foreign", f"{summary(present) or 'checkpoints'} made by another tool", present)
        return Verdict("run", "not run yet")

    edited = tuple(k for k in present if now.outputs[k] not in (record.outputs.get(k), record.pending.get(k)))
    changes = changed_settings(record.settings, now.settings)
    changes |= {
        f"input {name}": f"{name} changed"
        for name in sorted(now.inputs.keys() | record.inputs.keys())
        if record.inputs.get(name) != now.inputs.get(name)
    }
    if changes:
        grown = all(
            key in growable and not _shrunk(record.settings[key], now.settings[key]) for key in changes
        )
        return Verdict("blocked" if trained and not grown else "run", summary(list(changes.values())), edited)
    if not record.finished:
        return Verdict("run", "the last attempt did not finish", edited)
    if missing := [key for key in now.outputs if key not in present]:
        return Verdict("run", f"{summary(missing)} missing", edited)
    if trained is False:
        return Verdict("run", "its checkpoints are missing", edited)
    if edited:
        return Verdict("edited", f"{summary(edited)} edited by hand", edited)
    return Verdict("done")
