"""Choosing a model and a schedule from the amount of training data."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from speechkit.config.asr import AsrConfig
from speechkit.config.layers import Setting, bundled_presets, read_file
from speechkit.config.load import build
from speechkit.config.section import Section

SECTIONS = ("model", "loss", "augment", "train")

# (hours from which it is used, preset)
PRESETS = ((0, "mini"), (0.3, "small"), (10, "medium"), (80, "u2pp_conformer"))


def choose(seconds: float, fine_tuning: bool) -> dict[str, Any]:
    """Settings for so much audio. A short epoch teaches little, so small corpora get more epochs."""
    hours = seconds / 3600
    preset = [name for least, name in PRESETS if hours >= least][-1]
    chosen = {key: setting.value for key, setting in read_file(bundled_presets()[preset]).items()}
    epochs = round(min(max(50 * hours**-0.3, 50), 250) / (3 if fine_tuning else 1))
    steps = epochs * 100 * seconds / int(chosen["train.batch_frames"])
    chosen |= {
        "train.max_epoch": epochs,
        "train.decay_epochs": epochs,
        "train.warmup_steps": round(min(max(steps / 30, 10), 25000)),
    }
    if fine_tuning:
        chosen["train.lr"] = float(chosen["train.lr"]) / 4
    return {"base": preset} | {
        key: value for key, value in chosen.items() if key.partition(".")[0] in SECTIONS
    }


def explicit(section: Section, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The keys that a config file or an option set."""
    for name in section.model_fields_set:
        if isinstance(value := getattr(section, name), Section):
            yield from explicit(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def adapted(config: AsrConfig, chosen: dict[str, Any]) -> AsrConfig:
    """`chosen` wherever the config itself is silent."""
    values = {key: value for key, value in chosen.items() if key != "base"} | dict(explicit(config))
    return build(AsrConfig, {key: Setting(value, "train.adapt", Path()) for key, value in values.items()})
