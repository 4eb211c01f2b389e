"""An encoder with a CTC head and attention decoders."""

from torch import nn

from speechkit.asr.model.decoder import Decoder
from speechkit.asr.model.encoder import Encoder
from speechkit.config.model import ModelConfig


class Network(nn.Module):
    def __init__(self, config: ModelConfig, bins: int, units: int) -> None:
        super().__init__()
        width, decoder = config.width, config.decoder
        self.encoder = Encoder(bins, width, config.encoder)
        self.ctc = nn.Linear(width, units)
        self.decoder = Decoder(units, width, decoder.blocks, decoder)
        self.reverse_decoder = (
            Decoder(units, width, decoder.reverse_blocks, decoder) if decoder.reverse_blocks else None
        )

    def unit_layers(self) -> list[nn.Module]:
        """The layers that have one row for each unit."""
        decoders = filter(None, [self.decoder, self.reverse_decoder])
        return [self.ctc, *(layer for decoder in decoders for layer in (decoder.embedding, decoder.output))]
