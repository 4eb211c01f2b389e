"""Settings of decoding."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from speechkit.config.section import NonNegative, Section, Share, Size

Mode = Literal["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"]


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
    """auto is bf16 where the hardware has it, else fp32."""
