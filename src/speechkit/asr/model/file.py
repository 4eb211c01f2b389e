"""A model file: a network with all that it needs to work alone."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from speechkit.asr.model.network import Network
from speechkit.config.corpus import FeatureConfig
from speechkit.config.model import LossConfig, ModelConfig
from speechkit.data.tokens import Tokenizer
from speechkit.errors import SpeechkitError, check_version
from speechkit.training import checkpoints

FORMAT = "speechkit-asr"
FORMAT_VERSION = 1
HINTS = ("mean_seconds", "rescoring_ctc_weight")


@dataclass(frozen=True)
class Model:
    network: Network
    config: ModelConfig
    features: FeatureConfig
    tokenizer: Tokenizer
    loss: LossConfig
    """Tells which heads were trained: one with no share of the loss is still random."""
    mean_seconds: float | None = None
    """Of the training utterances, if known. Much longer audio is better cut into pieces."""
    rescoring_ctc_weight: float | None = None
    """The decode.ctc_weight of the recipe that trained it, so that it decodes alone as it does in stage 5."""

    @staticmethod
    def new(config: ModelConfig, features: FeatureConfig, tokenizer: Tokenizer, loss: LossConfig) -> "Model":
        """With random weights and no CMVN."""
        return Model(
            Network(config, features.num_mel_bins, len(tokenizer.units)), config, features, tokenizer, loss
        )

    @staticmethod
    def load(path: Path) -> "Model":
        """Read final.pt or any checkpoint, strictly, onto the CPU and ready to decode."""
        return Model.of(checkpoints.load(path), path)

    @staticmethod
    def of(content: dict[str, Any], path: Path) -> "Model":
        """From a header with "weights". `path` names their file in errors."""
        if content.get("format") != FORMAT:
            raise SpeechkitError(f"{path} is not a speechkit recogniser; convert WeNet's with import-wenet")
        check_version(path, content.get("version"), FORMAT_VERSION)
        try:
            config, features = ModelConfig(**content["model"]), FeatureConfig(**content["features"])
            tokenizer = Tokenizer.from_state(content["tokenizer"])
            build = partial(Network, config, features.num_mel_bins, len(tokenizer))
            network = checkpoints.rebuilt(build, content["weights"])
            hints = {name: float(content[name]) for name in HINTS if content.get(name) is not None}
            return Model(network, config, features, tokenizer, LossConfig(**content["loss"]), **hints)
        except (AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise SpeechkitError(f"{path} is not a whole model: {error}") from None

    def header(self) -> dict[str, Any]:
        """Everything but the weights."""
        return {
            "format": FORMAT,
            "version": FORMAT_VERSION,
            "model": self.config.model_dump(),
            "features": self.features.model_dump(),
            "tokenizer": self.tokenizer.state(),
            "loss": self.loss.model_dump(),
            **{name: getattr(self, name) for name in HINTS},
        }

    def save(self, path: Path) -> None:
        checkpoints.save(self.header() | {"weights": dict(self.network.state_dict())}, path)
