"""The content of a recogniser's report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speechkit.asr.scoring import Counts
from speechkit.data.source import AudioError
from speechkit.data.tables import SETS, Problems, read_sounds, read_table
from speechkit.errors import SpeechkitError
from speechkit.report.errors import OUTCOMES, Errors
from speechkit.report.media import opening, playable
from speechkit.report.significance import interval, p_value

MOST_SPEAKERS = 25
MOST_CONFUSIONS = 10
MOST_UTTERANCES = 10
RATE = 16000


@dataclass(frozen=True)
class Rival:
    """Another experiment in the work folder."""

    name: str
    differences: Mapping[str, tuple[str, str]]
    texts: Mapping[str, Path]
    """Its current hypotheses, by mode."""
    note: str = ""


def _values(path: Path) -> dict[str, str]:
    """A table, or as much of it as can be read."""
    return {key: value for key, (_, value) in read_table(path, Problems()).items()}


def _speakers(folder: Path) -> dict[str, str]:
    """Empty when they are unknown, which Kaldi writes as one speaker per utterance."""
    speakers = _values(folder / "utt2spk")
    return speakers if any(key != speaker for key, speaker in speakers.items()) else {}


def corpus(data: Path) -> list[dict[str, Any]]:
    """The size of each set. What its tables do not say is None."""
    rows = []
    for name in SETS:
        if utterances := len(_values(data / name / "text")):
            try:
                seconds = [float(value) for value in _values(data / name / "utt2dur").values()]
            except ValueError:
                seconds = []
            known = len(seconds) == utterances
            rows.append(
                {
                    "name": name,
                    "utterances": utterances,
                    "speakers": len(set(_speakers(data / name).values())) or None,
                    "seconds": sum(seconds) if known else None,
                    "lengths": np.percentile(seconds, [0, 50, 100]).tolist() if known else [None] * 3,
                }
            )
    return rows


def results(scores: Mapping[str, Errors], test: Path, root: Path, allow_pipes: bool) -> dict[str, Any]:
    """Every mode's error rate, and the errors of the mode that has fewest."""
    best = min(reversed(list(scores)), key=lambda mode: scores[mode].counts.errors)
    score, speakers = scores[best], _speakers(test)
    tables = {mode: one.by_speaker(speakers) for mode, one in scores.items()}
    order = (
        sorted(tables[best], key=lambda speaker: (-tables[best][speaker].wer, speaker)) if speakers else []
    )
    return {
        "modes": [
            {"name": mode, "score": one, "interval": interval(one.errors, one.tokens)}
            for mode, one in scores.items()
        ],
        "best": best,
        "speaker_count": len(order),
        "speakers": {name: [table[name] for table in tables.values()] for name in order[:MOST_SPEAKERS]},
        "confusions": {outcome: score.confusions(outcome, MOST_CONFUSIONS) for outcome in OUTCOMES[1:]},
        "worst": _worst(score, test, root, allow_pipes) if score.counts.errors else [],
    }


def _worst(score: Errors, test: Path, root: Path, allow_pipes: bool) -> list[dict[str, Any]]:
    sounds, rows = read_sounds(test, str(root), allow_pipes, Problems()), []
    for at in score.worst(MOST_UTTERANCES):
        key, audio = score.keys[at], None
        why = "wav.scp does not list it, or it is a command and corpus.allow_pipes is off"
        try:
            if key in sounds:
                samples, why = opening(sounds[key].audio, RATE), "it is empty"
                audio = playable(samples, RATE) if len(samples) else None
        except AudioError as error:
            why = str(error).replace(f"{root}/", "")
        counts = Counts(*score.table[at].tolist())
        rows.append(
            {"key": key, "counts": counts, "columns": score.alignment(at), "audio": audio, "why": why}
        )
    return rows


def comparisons(
    scores: Mapping[str, Errors], rivals: Sequence[Rival], score: Callable[[Path], Errors]
) -> list[dict[str, Any]]:
    """Each rival against this experiment, mode by mode, both scored alike on the same utterances."""
    found = []
    for rival in rivals:
        rows, note = [], rival.note
        for mode in filter(rival.texts.__contains__, scores):
            try:
                ours, theirs = scores[mode], score(rival.texts[mode])
            except SpeechkitError as error:
                note = str(error)
                continue
            more = ours.errors - theirs.errors
            rows.append(
                {
                    "mode": mode,
                    "ours": ours.counts.wer,
                    "theirs": theirs.counts.wer,
                    "interval": interval(more, ours.tokens),
                    "p": p_value(more),
                }
            )
        found.append({"name": rival.name, "differences": rival.differences, "rows": rows, "note": note})
    return found
