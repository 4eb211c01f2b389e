"""Decoding a test set in several modes."""

import logging
from collections.abc import Iterable

from speechkit.asr.engine import Engine
from speechkit.asr.recordings import process
from speechkit.asr.transcript import joined
from speechkit.config.decode import Mode
from speechkit.data.source import Entry
from speechkit.progress import Progress

log = logging.getLogger(__name__)


def decode_entries(engine: Engine, entries: Iterable[Entry]) -> dict[Mode, dict[str, str]]:
    """Each mode's text by key. Unreadable audio is named and left out, so that it scores as deletions."""
    sources = [(entry.key, entry.audio) for entry in entries]
    texts: dict[Mode, dict[str, str]] = {mode: {} for mode in engine.config.modes}
    with Progress("decoding", len(sources)) as progress:
        for recording in process(engine, sources, engine.search, progress):
            if recording.error:
                log.warning("%s is not decoded: %s", recording.key, recording.error)
                continue
            for mode, lines in texts.items():
                lines[recording.key] = joined(
                    [engine.tokenizer.decode(piece.result[mode][0].units) for piece in recording.pieces]
                )
    return texts
