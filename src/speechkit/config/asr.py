"""The config of a recognition recipe."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from speechkit.config.corpus import CorpusConfig, DataConfig, FeatureConfig, TextConfig, TokenConfig
from speechkit.config.decode import DecodeConfig
from speechkit.config.lm import ExportConfig, GraphConfig, LmConfig, RuntimeConfig
from speechkit.config.model import AugmentConfig, LossConfig, ModelConfig
from speechkit.config.section import Count, Experiment, NonNegative, Positive, Section, Size
from speechkit.config.train import LoopConfig


class TrainConfig(LoopConfig):
    adapt: bool = False
    """Choose the unset model, loss, augment and train keys from the amount of data."""
    batch_frames: Size = 12000
    """Most feature frames in one rank's batch, padding included."""
    batch_size: Size | None = None
    """Most utterances in one rank's batch. Default: no limit."""
    min_seconds: NonNegative = 0.0
    """Shorter utterances are left out."""
    max_seconds: Positive = 60.0
    """Longer utterances are left out."""
    min_units: Count = 1
    """Utterances with fewer units are left out."""
    max_units: Size = 1000
    """Utterances with more units are left out."""
    init: Path | None = None
    """A model file to fine-tune. Its architecture, features and CMVN replace the config's."""
    new_units: bool = False
    """Fine-tune with stage 2's units. Otherwise the model keeps its own and gains missing characters."""
    freeze: tuple[str, ...] = ()
    """Modules that do not learn, such as encoder or encoder.blocks.0."""


class AverageConfig(Section):
    enabled: bool = True
    """When off, final.pt is the last epoch."""
    num: Size = 10
    """Epochs to average."""
    pick: Literal["best", "last"] = "best"
    """The epochs with the lowest validation loss, or the newest."""
    checkpoint: Path | None = None
    """Use this model file as final.pt instead."""


class AsrConfig(Experiment):
    pipeline: Literal["asr"] = "asr"
    """asr or tts."""
    corpus: CorpusConfig = Field(default_factory=CorpusConfig)
    text: TextConfig = Field(default_factory=TextConfig)
    features: FeatureConfig = Field(default_factory=FeatureConfig)
    tokens: TokenConfig = Field(default_factory=TokenConfig)
    data: DataConfig = Field(default_factory=DataConfig)
    model: ModelConfig = Field(default_factory=ModelConfig)
    loss: LossConfig = Field(default_factory=LossConfig)
    augment: AugmentConfig = Field(default_factory=AugmentConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    average: AverageConfig = Field(default_factory=AverageConfig)
    decode: DecodeConfig = Field(default_factory=DecodeConfig)
    export: ExportConfig = Field(default_factory=ExportConfig)
    lm: LmConfig = Field(default_factory=LmConfig)
    graph: GraphConfig = Field(default_factory=GraphConfig)
    runtime: RuntimeConfig = Field(default_factory=RuntimeConfig)
