"""The config of a voice recipe."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from speechkit.config.section import Count, Dropout, Experiment, NonNegative, Positive, Section, Size
from speechkit.config.train import LoopConfig

Subphone = Literal[
    "auto",
    "full",
    "minimal_frame",
    "state_only",
    "frame_only",
    "uniform_state",
    "minimal_phoneme",
    "coarse_coding",
    "none",
]
Layer = Literal["TANH", "RELU", "SIGMOID", "LSTM", "BLSTM", "GRU", "CONV"]
Width = Annotated[int, Field(ge=1, le=8192)]


class VoiceCorpusConfig(Section):
    dir: Path | None = None
    """Holds wav/, label_state_align/ or label_phone_align/, and one .hed question file."""
    label_type: Literal["auto", "state_align", "phone_align"] = "auto"
    """Which label folder to use. auto prefers state_align."""
    audio: Path | None = None
    """The folder of recordings, if it is elsewhere."""
    labels: Path | None = None
    """The folder of .lab files, if it is elsewhere."""
    questions: Path | None = None
    """The question file, if it is elsewhere."""
    mgc: Path | None = None
    """A folder of Merlin's .mgc files. With lf0 and bap, it is used instead of the audio."""
    lf0: Path | None = None
    """A folder of Merlin's .lf0 files."""
    bap: Path | None = None
    """A folder of Merlin's .bap files."""
    durations: Path | None = None
    """A folder of .dur files (float32 frame counts, one per label line) that replace the labels' times."""
    extra: Path | None = None
    """A folder with a float32 file of further per-frame inputs for each utterance."""
    extra_width: Size = 1
    """Values per frame in those files."""
    ids: Path | None = None
    """The utterances to use, one id a line. Default: all, sorted."""
    counts: tuple[Size, ...] = ()
    """How many of them, in order, are train, valid and test. Default: 5% each, at most 100, is held out."""
    train_ids: Path | None = None
    """An id list for training. With valid_ids and test_ids, it replaces ids and counts."""
    valid_ids: Path | None = None
    """An id list for validation."""
    test_ids: Path | None = None
    """An id list for testing."""
    tolerance: Count = 10
    """Frames by which audio or features may be longer (then trimmed) or shorter (padded) than the labels."""

    @model_validator(mode="after")
    def _threes(self) -> Self:
        for names in (("mgc", "lf0", "bap"), ("train_ids", "valid_ids", "test_ids")):
            if len({getattr(self, name) is None for name in names}) > 1:
                raise ValueError(f"set all of {', '.join(names)}, or none")
        if len(self.counts) not in (0, 3):
            raise ValueError("counts needs three numbers: train, valid and test")
        return self


class LabelConfig(Section):
    subphone_feats: Subphone = "auto"
    """Columns for a frame's place in its phone. auto is full for states and coarse_coding for phones."""
    silence: tuple[str, ...] = ("*-sil+*",)
    """Phones whose context holds one of these are not learnt or scored, and are spoken as silence."""


class VocoderConfig(Section):
    sample_rate: Annotated[int, Field(ge=16000, le=48000)] = 16000
    """All audio is resampled to this rate."""
    shift_ms: Annotated[float, Field(ge=1, le=20)] = 5.0
    """The frame shift of labels, features and synthesis alike."""
    coefficients: Annotated[int, Field(ge=3, le=128)] = 60
    """Mel-cepstral coefficients, c0 included."""
    alpha: Annotated[float, Field(ge=0, le=0.8)] | None = None
    """Frequency warping. Default: Merlin's for the rate, from 0.58 at 16 kHz to 0.77 at 48 kHz."""
    f0_floor: Annotated[float, Field(ge=40, le=400)] = 71.0
    """Lowest F0 looked for, in Hz."""
    f0_ceil: Annotated[float, Field(ge=100, le=1600)] = 500.0
    """Highest F0 looked for, in Hz."""

    @model_validator(mode="after")
    def _has_range(self) -> Self:
        if self.f0_floor >= self.f0_ceil:
            raise ValueError("f0_floor must be below f0_ceil")
        return self


class NetworkConfig(Section):
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=64)] = ("CONV",) * 2
    """TANH, RELU, SIGMOID, LSTM, BLSTM and GRU as in Merlin, or CONV, a residual convolution block."""
    sizes: tuple[Width, ...] = (192,)
    """The width of each layer, or one for all."""
    dropout: Dropout = 0.3
    """Dropout in those layers."""
    input_dropout: Dropout = 0.15
    """Dropout on the answers to the questions."""
    batch_size: Size = 32
    """Most utterances in one rank's batch."""
    loss: Literal["weighted", "mse"] = "weighted"
    """weighted follows the measures that are scored; mse is Merlin's, over all normalised columns."""

    @model_validator(mode="after")
    def _one_size_each(self) -> Self:
        if len(self.sizes) not in (1, len(self.layers)):
            raise ValueError(f"there are {len(self.layers)} layers but {len(self.sizes)} sizes")
        return self


class AcousticConfig(NetworkConfig):
    layers: Annotated[tuple[Layer, ...], Field(min_length=1, max_length=64)] = ("CONV",) * 6
    dropout: Dropout = 0.0
    batch_size: Size = 8
    frames_per_step: Annotated[int, Field(ge=1, le=16)] = 4
    """The layers take and give this many frames at a time."""
    phone_layers: Annotated[tuple[Layer, ...], Field(max_length=64)] = ("CONV",) * 2
    """Layers that run once per phone, on its answers and durations, before the others."""
    phone_size: Width = 192
    """Their width."""
    phone_dropout: Dropout = 0.3
    """Dropout in and after them."""


class VoiceTrainConfig(LoopConfig):
    max_epoch: Size = 12
    optimizer: Literal["adam", "adamw", "muon"] = "muon"
    lr: Positive = 0.006
    weight_decay: NonNegative = 0.1
    schedule: Literal["warmuplr", "linear"] = "linear"
    warmup_steps: Count = 50
    grad_clip: Positive = 1.0
    keep_epochs: Size = 1


class SynthesisConfig(Section):
    postfilter: Annotated[float, Field(ge=1, le=2)] = 1.4
    """How much the formants are sharpened; 1 is not at all. Scores are taken before it."""


class TtsConfig(Experiment):
    pipeline: Literal["tts"] = "tts"
    """asr or tts."""
    corpus: VoiceCorpusConfig = Field(default_factory=VoiceCorpusConfig)
    labels: LabelConfig = Field(default_factory=LabelConfig)
    vocoder: VocoderConfig = Field(default_factory=VocoderConfig)
    duration: NetworkConfig = Field(default_factory=NetworkConfig)
    acoustic: AcousticConfig = Field(default_factory=AcousticConfig)
    train: VoiceTrainConfig = Field(default_factory=VoiceTrainConfig)
    synthesis: SynthesisConfig = Field(default_factory=SynthesisConfig)
