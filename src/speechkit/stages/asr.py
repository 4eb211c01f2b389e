"""The recognition pipeline."""

from pathlib import Path

from speechkit.config.asr import AsrConfig
from speechkit.pipeline.step import Step
from speechkit.stages import corpus


def steps(config: AsrConfig, work: Path) -> list[Step]:
    return [*corpus.steps(config, work)]
