"""Small untrained recognisers and sounds for them: enough to compare two ways of computing one thing."""

import numpy as np
import torch

from speechkit.asr.model.file import Model
from speechkit.config.corpus import FeatureConfig
from speechkit.config.model import LossConfig, ModelConfig
from speechkit.data.tokens import SPECIAL, Tokenizer


def random_model(units="▁ABCDE", loss=None, **encoder):
    torch.manual_seed(0)
    encoder = {"blocks": 2, "hidden": 48, "causal": True, "dynamic_chunk": True, "kernel": 5} | encoder
    config = ModelConfig(width=32, encoder=encoder, decoder={"blocks": 2, "reverse_blocks": 1, "hidden": 48})
    model = Model.new(config, FeatureConfig(), Tokenizer([*SPECIAL, *units]), LossConfig(**loss or {}))
    with torch.no_grad():
        model.network.encoder.mean += 12
        model.network.encoder.istd /= 3
        model.network.ctc.weight *= 8  # decided frames, as a trained model has
    model.network.eval()
    return model


def warble(seconds, seed=0, rate=16000):
    """A tone that changes its pitch and level every 80 ms, over faint noise."""
    random, count = np.random.default_rng(seed), round(seconds * rate)
    pitch, level = random.uniform(0.05, 1, (2, count // (rate * 2 // 25) + 1)).repeat(rate * 2 // 25, 1)[
        :, :count
    ]
    wave = np.sin(np.cumsum(pitch * 20000 / rate)) * level * 8000 + random.normal(0, 10, count)
    return wave.astype(np.int16)
