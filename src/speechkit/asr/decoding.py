"""Decoding a test set in several modes."""

import itertools
import logging
from collections.abc import Iterable

import torch

from speechkit.asr.engine import Engine
from speechkit.asr.model.file import Model
from speechkit.config.decode import DecodeConfig, Mode
from speechkit.data.audio import read_audio
from speechkit.data.source import AudioError, Entry

log = logging.getLogger(__name__)


def decode_entries(
    model: Model, config: DecodeConfig, device: torch.device, entries: Iterable[Entry]
) -> dict[Mode, dict[str, str]]:
    """Each mode's text by key. Unreadable audio is named and left out, so it scores as deletions."""
    engine = Engine(model, config, device)
    texts: dict[Mode, dict[str, str]] = {mode: {} for mode in config.modes}
    entries = iter(entries)
    while pool := list(itertools.islice(entries, 500)):
        waves = {}
        for entry in pool:
            try:
                waves[entry.key] = read_audio(entry.audio, model.features.sample_rate)
            except AudioError as error:
                log.warning("%s: %s", entry.key, error)
        results = engine.map(list(waves.values()), lambda encoded: engine.search(encoded, config.modes))
        for key, result in zip(waves, results, strict=True):
            for mode in config.modes:
                texts[mode][key] = model.tokenizer.decode(result[mode][0].units) if result else ""
    return texts
