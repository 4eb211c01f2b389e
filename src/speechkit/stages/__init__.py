"""The pipelines: which step reads and writes which path."""

from pathlib import Path
from typing import Any

from speechkit.pipeline.step import Step


def pipeline_steps(config: Any, work: Path) -> list[Step]:
    """The steps of the pipeline that `config` is for, in order."""
    if config.pipeline == "tts":
        from speechkit.stages import tts

        return tts.steps(config, work)
    from speechkit.stages import asr

    return asr.steps(config, work)
