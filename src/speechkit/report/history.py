"""What the ledger says of an experiment: its stages, and whether its results are current."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from speechkit.pipeline.ledger import Record, Verdict
from speechkit.pipeline.runner import Runner
from speechkit.pipeline.step import Step

FILE_SETTINGS = ("train.init", "average.checkpoint", "decode.hotwords", "train list", "dev list", "units")
"""The inputs that tell experiments apart as settings do."""


@dataclass(frozen=True)
class Stage:
    step: Step
    verdict: Verdict
    """The step's own."""
    record: Record | None
    behind: bool
    """It has run, but it or a step that it depends on would now run again."""


def stages(steps: Sequence[Step]) -> dict[str, Stage]:
    """By step name. A step that never ran, as when its outputs were brought in, puts no other behind."""
    runner, records = Runner(steps), {step.name: Record.read(step.record) for step in steps}
    ran = runner.preview([step for step in steps if records[step.name] and step.stage >= 0])
    behind = {step.name for step, verdict in ran if verdict.has_work}
    return {
        step.name: Stage(step, runner.verdict(step), records[step.name], step.name in behind)
        for step in steps
        if step.stage >= 0 or records[step.name]
    }


def has_moved_on(step: Step) -> bool:
    """Whether a step is unfinished or its inputs changed: all that can be judged without its own config."""
    if (record := Record.read(step.record)) is None:
        return False
    return not record.finished or any(
        source.fingerprint(source.path) != record.inputs[name]
        for name, source in step.inputs.items()
        if name in record.inputs and name not in FILE_SETTINGS  # only its config knows where those are
    )


def _used(record: Record) -> dict[str, str]:
    values = {key: json.dumps(value, ensure_ascii=False) for key, value in record.settings.items()}
    return values | {key: f"file {mark[:8]}" for key in FILE_SETTINGS if (mark := record.inputs.get(key))}


def differences(ours: Sequence[Step], theirs: Sequence[Step]) -> dict[str, tuple[str, str]]:
    """The recorded settings in which two experiments differ, by key."""
    found: dict[str, tuple[str, str]] = {}
    for step, other in zip(ours, theirs, strict=True):
        here, there = Record.read(step.record), Record.read(other.record)
        if here and there:
            a, b = _used(here), _used(there)
            found |= {key: (a.get(key, "–"), b.get(key, "–")) for key in a | b if a.get(key) != b.get(key)}
        elif here or there:
            found[f"step {step.name}"] = ("run", "not run") if here else ("not run", "run")
    return found
