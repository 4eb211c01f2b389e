"""Speech recognition and synthesis recipes as one resumable command."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from speechkit.asr.recognizer import Recognizer as Recognizer
    from speechkit.tts.voice import Voice as Voice

# Imported on first use, so that the command starts without torch.
_HOMES = {"Recognizer": "speechkit.asr.recognizer", "Voice": "speechkit.tts.voice"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'speechkit' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
