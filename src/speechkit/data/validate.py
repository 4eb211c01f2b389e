"""Every problem of a corpus at once, and a summary of it."""

import statistics
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from speechkit.config.corpus import CorpusConfig
from speechkit.data.audio import Info, read_blocks
from speechkit.data.corpora import READERS, kind_of
from speechkit.data.source import Audio
from speechkit.data.survey import examine, shared_audio, survey
from speechkit.data.tables import SETS, Problems, Utterance
from speechkit.errors import ConfigError
from speechkit.progress import clock

MIN_SECONDS = 0.1
MAX_CHARACTERS_PER_SECOND = 50
"""Nobody speaks this fast; the transcript is of other audio."""


class Findings(NamedTuple):
    problems: list[str]
    notes: list[str]
    summary: list[str]


def _tally(counts: Counter[int], unit: str) -> str:
    return ", ".join(f"{value}{unit} ({count:,})" for value, count in counts.most_common())


def _check_set(
    name: str, utterances: list[Utterance], jobs: int | None, findings: Findings
) -> list[Utterance]:
    """Decode all of a set's audio, and return the utterances that could be read."""
    silent = set()

    def decode(audio: Audio) -> Info:
        info = examine(audio)
        if not sum(block.any() for block in read_blocks(audio, info.rate)):
            silent.add(audio)
        return info

    readable, infos = [], []
    for u, found in survey(name, utterances, jobs, decode):
        if not isinstance(found, Info):
            findings.problems.append(f"{u.place}: {u.key}: {found}")
            continue
        if found.seconds < MIN_SECONDS:
            findings.problems.append(f"{u.place}: {u.key}: the audio is too short ({found.seconds:.3f} s)")
        elif u.audio in silent:
            findings.problems.append(f"{u.place}: {u.key}: the audio is silent, or its channels cancel")
        elif len(u.text) > MAX_CHARACTERS_PER_SECOND * found.seconds:
            findings.problems.append(f"{u.place}: {u.key}: {len(u.text)} characters in {found.seconds:.2f} s")
        if not u.text:
            findings.problems.append(f"{u.place}: {u.key}: the transcript is empty")
        readable.append(u._replace(seconds=found.seconds))
        infos.append(found)
    if lengths := [info.seconds for info in infos]:
        speakers = len({u.speaker for u in readable} - {None})
        findings.summary.extend(
            [
                f"{name}: {len(lengths):,} utterances, {sum(lengths) / 3600:.2f} hours "
                f"({clock(sum(lengths))}), {speakers or 'unknown'} speakers",
                f"  lengths: {min(lengths):.2f} to {max(lengths):.2f} s, "
                f"median {statistics.median(lengths):.2f} s",
                f"  rates: {_tally(Counter(info.rate for info in infos), ' Hz')}",
                f"  channels: {_tally(Counter(info.channels for info in infos), '')}",
            ]
        )
    return readable


def check_corpus(folder: Path, allow_pipes: bool = False, jobs: int | None = None) -> Findings:
    """Read a corpus as stage 0 would, and decode all of its audio."""
    if not folder.exists():
        raise ConfigError(f"{folder} does not exist")
    problems = Problems()
    given = READERS[kind_of(folder)].read(folder, CorpusConfig(allow_pipes=allow_pipes), problems)
    dropped = [f"{detail}: {key} has {reason}" for reason, key, detail in problems.dropped]
    findings = Findings(problems.errors + dropped, problems.notes, [])
    sets = {name: _check_set(name, given[name], jobs, findings) for name in SETS if name in given}
    for u, name, other in shared_audio(sets):
        findings.problems.append(
            f"{u.place}: {u.key} shares audio with {other.key} in {name} ({other.place})"
        )
    if not findings.problems:
        findings.problems.extend(f"{folder}: the {name} set is empty" for name in sets if not sets[name])
    if missing := [name for name in SETS if name not in sets]:
        findings.notes.append(f"stage 0 will split {' and '.join(missing)} off the training set")
    return findings
