"""Settings of decoding."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field

from speechkit.config.model import LossConfig
from speechkit.config.section import NonNegative, Section, Share, Size

Mode = Literal["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"]


def trained_modes(loss: LossConfig) -> tuple[Mode, ...]:
    """The modes that use no head which `loss` leaves random."""
    if loss.ctc_weight == 1:
        return "ctc_greedy_search", "ctc_prefix_beam_search"
    return get_args(Mode) if loss.ctc_weight else ("attention",)


class DecodeConfig(Section):
    modes: Annotated[tuple[Mode, ...], Field(min_length=1)] = get_args(Mode)
    """Searches to run over the one encoder pass."""
    beam: Annotated[int, Field(ge=1, le=200)] = 10
    """Hypotheses kept at each step."""
    batch_size: Size = 32
    """Most utterances in a batch."""
    ctc_weight: NonNegative = 0.5
    """Weight of the CTC score in rescoring."""
    reverse_weight: Share = 0.5
    """Share of the right-to-left decoder in rescoring, if the model has one."""
    ctc_guidance: Share = 0.7
    """Share of the CTC prefix score in attention mode. 0 is plain attention search, which can loop."""
    length_penalty: NonNegative = 0.0
    """Attention mode picks the best score / length ** length_penalty."""
    blank_penalty: NonNegative = 0.0
    """Subtracted from the blank's logit, for fewer deletions."""
    chunk_size: Annotated[int, Field(ge=-1)] | None = None
    """Encoder frames per attention chunk, as in streaming; -1 for full context. Default: as trained."""
    left_chunks: Annotated[int, Field(ge=-1)] = -1
    """Earlier chunks in view; -1 for all."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """bf16 rounds the widest layers only. auto uses it where it is native and saves much time."""
    max_seconds: Annotated[float, Field(ge=2, le=300)] = 40.0
    """Longer audio is cut at its pauses. `transcribe` has a default to suit the model's training data."""
    hotwords: Path | None = None
    """A file of phrases to favour, one per line, in prefix beam search and rescoring."""
    hotword_boost: NonNegative = 3.0
    """Added to the log-probability for each word, or Chinese character, of such a phrase. At most 6."""
    score_by: Literal["auto", "word", "char"] = "auto"
    """What an error is counted in. auto is char for mostly Chinese or Japanese references, else word."""

    def modes_for(self, loss: LossConfig) -> tuple[Mode, ...]:
        """The modes asked for; by default, all that a model trained with `loss` can run."""
        return trained_modes(loss) if self.modes == get_args(Mode) else tuple(dict.fromkeys(self.modes))
