"""The one normalisation of transcripts, for training, the LM and scoring alike."""

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from speechkit.config.corpus import TextConfig

UNSPACED = "\u3001-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af！（），：；？"
"""Chinese characters, kana and their punctuation, for a character class: scripts written without spaces."""

WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")
"""A Chinese character is a word."""

_INVISIBLE = re.compile("[\u00ad\u200e\u200f\u2060\ufeff]")
_INNER_SPACE = re.compile(f"(?<=[{UNSPACED}]) (?=[{UNSPACED}])")
_MARK = re.compile(r"(<[^\s<>]+>|\[\w+\]|(?<=\d)[.,](?=\d))|((?<=\w)['’](?=\w))|[^\w\s]|_")


def _without_mark(match: re.Match[str]) -> str:
    if match[2]:
        return "'"
    return match[0] if match[1] or unicodedata.category(match[0])[0] != "P" else " "


def normalize(text: str, config: "TextConfig | None" = None) -> str:
    """Compose accents, apply the case and punctuation settings and leave single plain spaces."""
    if config and config.case != "keep":
        text = text.upper() if config.case == "upper" else text.lower()
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\u200b", " "))
    if config and config.punctuation == "remove":
        text = _MARK.sub(_without_mark, text)
    return " ".join(text.split())


def close_up(text: str) -> str:
    """Drop the spaces between Chinese words from normalised text."""
    return text if text.isascii() else _INNER_SPACE.sub("", text)
