"""Settings of the recogniser's network, its loss and its augmentation."""

from typing import Literal, Self

from pydantic import Field, model_validator

from speechkit.config.section import Count, Dropout, NonNegative, Section, Share, Size


class EncoderConfig(Section):
    type: Literal["conformer", "transformer"] = "conformer"
    """The kind of block."""
    heads: Size = 4
    """Attention heads."""
    hidden: Size = 2048
    """Width of the feed-forward layers."""
    blocks: Size = 12
    """Number of blocks."""
    subsampling: int = 4
    """Feature frames per encoder frame: 4, 6 or 8."""
    subsampling_channels: Size | None = None
    """Channels of the subsampling convolutions. Default: the model's width, as in WeNet."""
    positions: Literal["rel_pos", "abs_pos", "rope"] = "rel_pos"
    """WeNet's two position codes, or rotary positions."""
    activation: Literal["swish", "relu", "gelu"] = "swish"
    """Activation of the feed-forward and convolution modules."""
    kernel: Size = 15
    """Kernel of a conformer's depthwise convolution."""
    conv_norm: Literal["batch_norm", "layer_norm"] = "batch_norm"
    """Normalisation after that convolution."""
    causal: bool = False
    """The convolution sees no future frames. A conformer needs this to stream."""
    dynamic_chunk: bool = False
    """Train with random attention chunks, so that one model serves offline and streaming."""
    dynamic_left_chunk: bool = False
    """Also draw the number of past chunks in view."""
    static_chunk: Count = 0
    """Train with this one chunk size, in encoder frames; 0 for none."""
    dropout: Dropout = 0.1
    """Dropout of each module's output and of the feed-forward layers."""
    input_dropout: Dropout = 0.1
    """Dropout of the subsampled input and its positions."""
    attention_dropout: Dropout = 0.0
    """Dropout of the attention weights."""

    @model_validator(mode="after")
    def _is_buildable(self) -> Self:
        if self.subsampling not in (4, 6, 8):
            raise ValueError("subsampling must be 4, 6 or 8")
        if self.type == "conformer" and not self.causal and self.kernel % 2 == 0:
            raise ValueError("kernel must be odd unless causal is set")
        return self

    @property
    def can_stream(self) -> bool:
        """Whether the encoder was trained on chunks and looks no further than a chunk's end."""
        return (self.dynamic_chunk or self.static_chunk > 0) and (self.causal or self.type == "transformer")


class DecoderConfig(Section):
    heads: Size = 4
    """Attention heads."""
    hidden: Size = 2048
    """Width of the feed-forward layers."""
    blocks: Size = 6
    """Blocks of the left-to-right decoder."""
    reverse_blocks: Count = 0
    """Blocks of the right-to-left decoder (U2++); 0 for none."""
    dropout: Dropout = 0.1
    """Dropout of each module's output and of the feed-forward layers."""
    input_dropout: Dropout = 0.1
    """Dropout of the embeddings."""
    self_attention_dropout: Dropout = 0.0
    """Dropout of the attention over earlier units."""
    source_attention_dropout: Dropout = 0.0
    """Dropout of the attention over the encoder."""


class ModelConfig(Section):
    width: Size = 256
    """Width of the encoder and the decoders."""
    encoder: EncoderConfig = Field(default_factory=EncoderConfig)
    decoder: DecoderConfig = Field(default_factory=DecoderConfig)

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        pairs = 2 if self.encoder.positions == "rope" else 1
        for step in (2, pairs * self.encoder.heads, self.decoder.heads):
            if self.width % step:
                raise ValueError(f"width must be a multiple of {step} for these heads, not {self.width}")
        return self


class LossConfig(Section):
    ctc_weight: Share = 0.3
    """Share of the CTC loss; the attention decoders have the rest."""
    reverse_weight: Share = 0.3
    """Share of the right-to-left decoder in the attention loss, if the model has one."""
    intermediate_ctc_weight: Share = 0.0
    """Share of the CTC loss taken from the middle of the encoder."""
    label_smoothing: Dropout = 0.1
    """Probability spread over the other units."""
    length_normalized: bool = False
    """Divide the attention loss by the units, not the utterances, of a batch."""


class AugmentConfig(Section):
    speed_perturb: bool = True
    """Play each utterance at 0.9, 1.0 or 1.1 times its speed."""
    dither: NonNegative = 0.0
    """Standard deviation of added noise, in 16-bit steps."""
    time_masks: Count = 2
    """SpecAugment masks in time."""
    time_mask_frames: Size = 50
    """Widest time mask."""
    time_mask_share: Share = 1.0
    """Widest time mask as a share of the utterance, if that is narrower."""
    frequency_masks: Count = 2
    """SpecAugment masks in frequency."""
    frequency_mask_bins: Size = 10
    """Widest frequency mask."""
    mask_value: Literal["zero", "mean"] = "zero"
    """What masks write: a log-mel of 0, as in WeNet, or the corpus mean."""
    substitutions: Count = 0
    """SpecSub: spans replaced by earlier frames."""
    substitution_frames: Size = 30
    """Widest such span."""
    gain_db: NonNegative = 0.0
    """Change each utterance's level by up to this much either way."""
    frequency_warp: Dropout = 0.0
    """Stretch or squeeze the mel axis by up to this share, as a change of speaker would."""
    tempo: Dropout = 0.0
    """Stretch time by up to this share, keeping the pitch."""
