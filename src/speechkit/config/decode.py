"""Settings of decoding."""

from typing import Annotated, Literal, get_args

from pydantic import Field

from speechkit.config.section import NonNegative, Section, Share, Size

Mode = Literal["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"]


class DecodeConfig(Section):
    modes: Annotated[tuple[Mode, ...], Field(min_length=1)] = get_args(Mode)
    """Searches to run over the one encoder pass."""
    beam: Size = 10
    """Hypotheses kept at each step."""
    batch_size: Size = 32
    """Most utterances in a batch."""
    ctc_weight: NonNegative = 0.3
    """Weight of the CTC score in rescoring."""
    reverse_weight: Share = 0.5
    """Share of the right-to-left decoder in rescoring, if the model has one."""
