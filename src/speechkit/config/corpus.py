"""Settings of the data stages."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from speechkit.config.section import Positive, Section, Share, Size


class CorpusConfig(Section):
    kind: Literal["aishell", "an4", "custom", "librispeech", "tiny"] = "custom"
    """How the corpus is laid out."""
    dir: Path | None = None
    """Where the corpus is, or is downloaded to. Default: downloads/ in the work folder."""
    url: str | None = None
    """The address under which the archives are. Unset: nothing is downloaded."""
    parts: tuple[str, ...] = ()
    """The archives to download; for librispeech, also the subsets to use. Default: the corpus's own."""
    sizes: dict[str, Size] = Field(default_factory=dict)
    """Bytes of each part, for a mirror that repacked them. A size given here replaces the known checksum."""
    sha256: dict[str, Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]] = Field(default_factory=dict)
    """Checksum of each part."""
    remove_archive: bool = False
    """Delete each archive once it is unpacked."""
    max_unpacked_ratio: Positive = 20.0
    """An archive may unpack to this many times its size."""
    allow_pipes: bool = False
    """Run wav.scp entries that end in | as shell commands."""
    max_unreadable: Share = 0.05
    """A stage stops if more than this share of a set's audio is unreadable. One file is always allowed."""
    dev_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    """Share of the utterances that becomes dev if the corpus has none."""
    test_share: Annotated[float, Field(gt=0, lt=0.5)] = 0.05
    """Share of the utterances that becomes test if the corpus has none."""


class TextConfig(Section):
    case: Literal["keep", "upper", "lower"] = "keep"
    """Letter case for training, the LM and scoring."""
    punctuation: Literal["keep", "remove"] = "keep"
    """Punctuation for training, the LM and scoring. Apostrophes inside words stay."""


class FeatureConfig(Section):
    sample_rate: Annotated[int, Field(ge=2000, le=192000)] = 16000
    """All audio is resampled to this rate."""
    num_mel_bins: Annotated[int, Field(ge=1, le=512)] = 80
    """Mel filters."""
    frame_length: Positive = 25.0
    """Window in milliseconds."""
    frame_shift: Positive = 10.0
    """Hop in milliseconds."""

    @property
    def window_size(self) -> int:
        return int(self.sample_rate * self.frame_length * 0.001)

    @property
    def hop(self) -> int:
        return int(self.sample_rate * self.frame_shift * 0.001)

    @model_validator(mode="after")
    def _frames_fit(self) -> Self:
        if not (16 <= self.window_size <= 2**15 and 1 <= self.hop <= self.window_size):
            raise ValueError(
                "frame_length must span 16 to 32,768 samples, and frame_shift 1 sample to one frame"
            )
        return self


class TokenConfig(Section):
    type: Literal["char", "bpe", "mixed"] = "char"
    """Characters, SentencePiece pieces, or Chinese by character and the rest by piece."""
    vocab_size: Size | None = None
    """Most pieces to learn. Default: chosen from the amount of text."""


class DataConfig(Section):
    type: Literal["raw", "shard"] = "raw"
    """Whether data.list names audio files or tar shards."""
    shard_size: Size = 1000
    """Utterances per shard."""
