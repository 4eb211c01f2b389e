"""Settings of the data stages."""

from pathlib import Path
from typing import Literal

from speechkit.config.section import Positive, Section, Size


class CorpusConfig(Section):
    kind: Literal["aishell", "an4", "custom", "librispeech", "tiny"] = "custom"
    """How the corpus is laid out."""
    dir: Path | None = None
    """Where the corpus is, or is downloaded to."""


class TextConfig(Section):
    case: Literal["keep", "upper", "lower"] = "keep"
    """Letter case for training, the LM and scoring."""
    punctuation: Literal["keep", "remove"] = "keep"
    """Punctuation for training, the LM and scoring. Apostrophes inside words stay."""


class FeatureConfig(Section):
    sample_rate: Size = 16000
    """All audio is resampled to this rate."""
    num_mel_bins: Size = 80
    """Mel filters."""
    frame_length: Positive = 25.0
    """Window in milliseconds."""
    frame_shift: Positive = 10.0
    """Hop in milliseconds."""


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
