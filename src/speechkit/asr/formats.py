"""Transcripts as text tables, JSON, subtitles, CTM and Praat TextGrid."""

import json
import unicodedata
from collections.abc import Iterator

from speechkit.asr.transcript import Transcript, Word, joined

CUE_COLUMNS, CUE_SECONDS, CUE_PAUSE = 42, 6.0, 0.8
"""A subtitle ends before it gets wider or longer than this, and at such a pause."""


def as_text(transcript: Transcript) -> str:
    return f"{transcript.key} {transcript.text}".rstrip() + "\n"


def as_json(transcript: Transcript) -> str:
    """One line."""
    segments = [
        {"start": s.start, "end": s.end, "text": s.text, "nbest": [other._asdict() for other in s.nbest]}
        for s in transcript.segments
    ]
    fields = {
        "version": 1,
        "key": transcript.key,
        "duration": round(transcript.duration, 3),
        "text": transcript.text,
    }
    fields |= {"words": [word._asdict() for word in transcript.words], "segments": segments}
    return json.dumps(fields, ensure_ascii=False) + "\n"


def as_ctm(transcript: Transcript) -> str:
    return "".join(
        f"{transcript.key} 1 {word.start:.3f} {word.end - word.start:.3f} {word.text} {word.confidence:.4f}\n"
        for word in transcript.words
    )


def as_srt(transcript: Transcript) -> str:
    def stamp(seconds: float) -> str:
        minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
        return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds // 1000:02d},{milliseconds % 1000:03d}"

    blocks = []
    for number, cue in enumerate(_cues(transcript), 1):
        line = _line(cue).replace("<", "‹").replace(">", "›")  # players take <...> for markup
        blocks.append(f"{number}\n{stamp(cue[0].start)} --> {stamp(cue[-1].end)}\n{line}\n\n")
    return "".join(blocks)


def _line(words: list[Word]) -> str:
    return joined([word.text for word in words])


def _cues(transcript: Transcript) -> Iterator[list[Word]]:
    for segment in transcript.segments:
        cue: list[Word] = []
        for word in segment.words:
            columns = sum(1 + (unicodedata.east_asian_width(letter) == "W") for letter in _line([*cue, word]))
            if cue and (
                columns > CUE_COLUMNS
                or word.end - cue[0].start > CUE_SECONDS
                or word.start - cue[-1].end > CUE_PAUSE
            ):
                yield cue
                cue = []
            cue.append(word)
        if cue:
            yield cue


def as_textgrid(transcript: Transcript) -> str:
    """One tier of words. Praat wants intervals that cover the recording, so pauses are empty ones."""
    intervals: list[tuple[float, float, str]] = []
    reached, end = 0.0, round(transcript.duration, 3)
    for word in transcript.words:
        intervals += [(reached, word.start, ""), (word.start, word.end, word.text.replace('"', '""'))]
        reached = word.end
    intervals = [interval for interval in [*intervals, (reached, end, "")] if interval[1] > interval[0]]
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', "", "xmin = 0", f"xmax = {end}"]
    lines += ["tiers? <exists>", "size = 1", "item []:", "    item [1]:"]
    tier = ['class = "IntervalTier"', 'name = "words"', "xmin = 0", f"xmax = {end}"]
    tier.append(f"intervals: size = {len(intervals)}")
    for number, (start, stop, text) in enumerate(intervals, 1):
        tier += [
            f"intervals [{number}]:",
            f"    xmin = {start}",
            f"    xmax = {stop}",
            f'    text = "{text}"',
        ]
    return "\n".join([*lines, *(" " * 8 + line for line in tier)]) + "\n"


FORMATS = {"text": as_text, "json": as_json, "srt": as_srt, "ctm": as_ctm, "textgrid": as_textgrid}
