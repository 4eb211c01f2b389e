"""Stage 3: writing data.list, raw or with shards."""

import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from speechkit.data.audio import Info, read_audio, wav_bytes
from speechkit.data.fingerprints import spot_check
from speechkit.data.shards import write_shard
from speechkit.data.source import AudioError, stored
from speechkit.data.survey import examine, survey
from speechkit.data.tables import Utterance
from speechkit.data.workers import in_chunks

Faults = list[tuple[str, str]]
"""(id, message) of each unreadable utterance."""

_encode = json.JSONEncoder(ensure_ascii=False).encode


def write_raw(name: str, utterances: Sequence[Utterance], path: Path, root: str, jobs: int | None) -> Faults:
    """WeNet's raw list. Our `duration` and `check` let training tell changed audio from moved audio."""
    faults = []
    check = lru_cache(maxsize=16)(spot_check)
    with open(path, "w", encoding="utf-8") as file:
        for (key, text, audio, *_), found in survey(name, utterances, jobs):
            if not isinstance(found, Info):
                faults.append((key, str(found)))
                continue
            line: dict[str, object] = {"key": key, "wav": stored(audio, root), "txt": text}
            if audio.start or audio.end is not None:
                line |= {
                    "start": audio.start,
                    "end": audio.end or round(audio.start + found.seconds + 0.001, 3),
                }
            line |= {"duration": round(found.seconds, 7), "check": "" if audio.pipe else check(audio.path)}
            file.write(_encode(line) + "\n")
    return faults


def write_shards(
    name: str, utterances: Sequence[Utterance], folder: Path, size: int, rate: int, jobs: int | None
) -> tuple[list[str], Faults]:
    """Write shards of `size` utterances as 16-bit mono at `rate`, and return their file names."""

    def work(places: Sequence[int]) -> tuple[list[str], Faults]:
        faults = []

        def records() -> Iterator[tuple[str, str, bytes, float]]:
            for key, text, audio, *_ in map(utterances.__getitem__, places):
                try:
                    if audio.end is not None:
                        examine(audio)
                    samples = read_audio(audio, rate)
                except AudioError as error:
                    faults.append((key, str(error)))
                else:
                    yield key, text, wav_bytes(samples, rate), round(len(samples) / rate, 7)

        path = folder / f"shards_{places[0] // size:09d}.tar"
        return [path.name] * bool(write_shard(path, records())), faults

    folder.mkdir()
    done = list(in_chunks(f"{name} shards", work, range(len(utterances)), size, jobs))
    return [shard for shards, _ in done for shard in shards], [
        fault for _, faults in done for fault in faults
    ]
