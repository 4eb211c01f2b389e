"""The model that a training starts from: a new one, or another model's weights."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from speechkit.asr.model.file import Model
from speechkit.config.asr import AsrConfig
from speechkit.config.model import LossConfig
from speechkit.data.cmvn import read_cmvn
from speechkit.data.text import normalize
from speechkit.data.tokens import SPECIAL, Tokenizer
from speechkit.errors import ConfigError, SpeechkitError

log = logging.getLogger(__name__)


def from_scratch(config: AsrConfig, tokenizer: Tokenizer, cmvn: Path) -> Model:
    mean, istd = read_cmvn(cmvn)
    if len(mean) != config.features.num_mel_bins:
        raise SpeechkitError(
            f"{cmvn} has {len(mean)} mel bins, but features.num_mel_bins is {config.features.num_mel_bins}. "
            "Make it again with: speechkit cmvn --force"
        )
    model = Model.new(config.model, config.features, tokenizer, config.loss)
    model.network.encoder.mean.copy_(torch.from_numpy(mean))
    model.network.encoder.istd.copy_(torch.from_numpy(istd))
    return model


def extended(tokenizer: Tokenizer, units: Sequence[str]) -> Tokenizer:
    """`tokenizer` with one more unit for each character of `units` that it cannot spell.

    Text that is all in the other letter case is converted: learning the alphabet again would waste the model.
    """
    known, new = (
        "".join(unit for unit in table if unit not in SPECIAL) for table in (tokenizer.units, units)
    )
    text = tokenizer.text
    if (known.isupper() and new.islower()) or (known.islower() and new.isupper()):
        text = text.model_copy(update={"case": "upper" if known.isupper() else "lower"})
    lacking = sorted(set(normalize(new, text).replace(" ", "")) - set(tokenizer.units))
    return Tokenizer.from_state(
        tokenizer.state() | {"units": [*tokenizer.units, *lacking], "case": text.case}
    )


def fine_tuned(source: Model, tokenizer: Tokenizer, loss: LossConfig) -> Model:
    """`source` with another vocabulary. Units that both have keep their rows, and the rest start afresh."""
    model = Model.new(source.config, source.features, tokenizer, loss)
    old = {unit: row for row, unit in enumerate(source.tokenizer.units)}
    rows = {row: old[unit] for row, unit in enumerate(tokenizer.units) if unit in old}
    rows |= {getattr(tokenizer, role): getattr(source.tokenizer, role) for role in ("blank", "sos", "eos")}
    weights = dict(source.network.state_dict())
    by_unit = {p for layer in model.network.unit_layers() for p in layer.parameters()}
    for name, parameter in model.network.named_parameters():
        if parameter in by_unit:
            merged = parameter.detach().clone()
            merged[list(rows)] = weights[name][list(rows.values())]
            weights[name] = merged
    model.network.load_state_dict(weights)
    log.info("fine-tuning: %d of %d units keep their weights", len(rows), len(tokenizer.units))
    return model


def freeze(model: Model, names: Sequence[str]) -> None:
    """Stop the named modules from learning, and the heads that have no share of the loss."""
    network, loss = model.network, model.loss
    modules = dict(network.named_modules())
    if unknown := [name for name in names if name not in modules]:
        known = [
            name for name in modules if name and name.count(".") < 2 and name.split(".")[-1] != "dropout"
        ]
        raise ConfigError(f"train.freeze: no module {unknown[0]}; the main ones are {', '.join(known)}")
    idle = {
        "ctc": loss.ctc_weight == 0,
        "decoder": loss.ctc_weight == 1,
        "reverse_decoder": loss.ctc_weight == 1 or loss.reverse_weight == 0,
    }
    for name in [*names, *(name for name, unused in idle.items() if unused and name in modules)]:
        modules[name].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in network.parameters()):
        raise ConfigError("train.freeze leaves nothing to train")
