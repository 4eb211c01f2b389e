"""metrics.jsonl and the TensorBoard curves that mirror it."""

import json
import math
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


class Metrics:
    """Appends rows. Opening drops those after `step` and `epochs`, which a resumed training will repeat."""

    def __init__(self, folder: Path, step: int, epochs: int) -> None:
        self.path = folder / "metrics.jsonl"
        self.events = folder / "tensorboard" / "events.out.tfevents.speechkit"
        self.events.parent.mkdir(parents=True, exist_ok=True)
        rows = []
        with open(self.path, "a+b") as file:
            file.seek(0)
            size = 0
            for line in file:
                if not line.endswith(b"\n") or (row := json.loads(line))["step"] > step:
                    break
                if row["split"] == "dev" and row["epoch"] > epochs:
                    break
                rows.append(row)
                size += len(line)
            file.truncate(size)
        self.events.unlink(missing_ok=True)
        self._draw(rows)

    def write(self, split: str, step: int, values: dict[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in values.items()}
        row = {"split": split, "step": step, "time": round(time.time(), 3), **finite}
        with open(self.path, "a", encoding="utf-8") as file:
            print(json.dumps(row), file=file)
        self._draw([row])

    def _draw(self, rows: list[dict[str, Any]]) -> None:
        with open(self.events, "ab") as file:
            for row in rows:
                event = Event(wall_time=row["time"], step=row["step"])
                for name, value in row.items():
                    if name not in ("split", "step", "time") and value is not None:
                        event.summary.value.add(tag=f"{row['split']}/{name}", simple_value=value)
                RecordWriter(file).write(event.SerializeToString())
