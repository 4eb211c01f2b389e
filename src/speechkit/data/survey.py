"""Looking at a corpus's audio: its lengths, its faults, and what its sets share."""

import hashlib
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from speechkit.data.audio import MAX_SECONDS, Info, probe, read_audio
from speechkit.data.source import Audio, AudioError
from speechkit.data.tables import Problems, Utterance
from speechkit.data.workers import in_chunks
from speechkit.errors import SpeechkitError, listing

UNREADABLE = "unreadable audio"
OVERSHOOT = 0.5
"""Seconds by which a segment may run past its recording, as in Kaldi."""
CHUNK = 256

Group = list[tuple[str, Utterance]]


def examine(audio: Audio) -> Info:
    """Probe an utterance, refusing one that no stage could use."""
    info = probe(audio)
    if info.seconds > MAX_SECONDS:
        raise AudioError(f"{audio}: over {MAX_SECONDS // 3600} hours long; cut it with a segments file")
    if audio.end is not None and audio.end - audio.start - info.seconds > OVERSHOOT:
        raise AudioError(
            f"{audio}: it lasts {audio.start + info.seconds:.2f} s, but the segment ends at {audio.end} s"
        )
    return info


def survey(
    name: str, utterances: Sequence[Utterance], jobs: int | None, look: Callable[[Audio], Info] = examine
) -> Iterator[tuple[Utterance, Info | AudioError]]:
    """Each utterance with what its audio turned out to be."""

    def one(utterance: Utterance) -> Info | AudioError:
        try:
            return look(utterance.audio)
        except AudioError as error:
            return AudioError(str(error))  # without the traceback, which holds on to a lot

    # Threads only wait for each other over WAV headers; decoders and commands run in parallel.
    if (
        all(u.audio.path[-4:].lower() == ".wav" and not u.audio.pipe for u in utterances[::CHUNK])
        and look is examine
    ):
        jobs = 1
    found = in_chunks(f"checking {name}", lambda chunk: list(map(one, chunk)), utterances, CHUNK, jobs)
    return zip(utterances, itertools.chain.from_iterable(found), strict=True)


def leave_out(name: str, faults: list[tuple[str, str]], total: int, share: float, problems: Problems) -> None:
    """Count a set's unreadable (id, message) pairs as dropped, or stop if there are too many.

    Test files have no limit short of all, since scoring counts their words as deletions.
    """
    if faults and (len(faults) == total or (name != "test" and len(faults) > math.ceil(share * total))):
        limit = "" if len(faults) == total else f", more than corpus.max_unreadable ({share:g}) allows"
        named = listing([f"  {key}: {message}" for key, message in faults])
        raise SpeechkitError(
            f"{len(faults):,} of the {total:,} {name} utterances are unreadable{limit}:\n{named}"
        )
    for key, message in faults:
        problems.drop(UNREADABLE + " (scored as deletions)" * (name == "test"), key, message)


def _content(audio: Audio) -> bytes | None:
    try:
        return hashlib.sha256(read_audio(audio, 16000).data).digest()
    except AudioError:
        return None


def _middle(utterance: Utterance) -> bytes | None:
    start = utterance.audio.start + utterance.seconds / 2
    return _content(utterance.audio._replace(start=start, end=start + min(utterance.seconds / 2, 0.05)))


def _still_alike(groups: list[Group], trait: Callable[[Utterance], Hashable]) -> list[Group]:
    """Split groups by a trait, and keep those that have both training and held-out utterances."""
    alike: dict[tuple[int, Hashable], Group] = defaultdict(list)
    for number, group in enumerate(groups):
        for member in group:
            if value := trait(member[1]):
                alike[number, value].append(member)
    return [g for g in alike.values() if len(g) > 1 and len({name == "train" for name, _ in g}) == 2]


def shared_audio(sets: dict[str, list[Utterance]]) -> list[tuple[Utterance, str, Utterance]]:
    """(training utterance, other set, its utterance) where the samples are equal or two segments overlap."""
    everything = [[(name, u) for name, utterances in sets.items() for u in utterances]]
    groups = _still_alike(everything, lambda u: u.seconds)
    groups = _still_alike(_still_alike(groups, _middle), lambda u: _content(u.audio))
    shared: dict[str, tuple[Utterance, str, Utterance]] = {}
    for group in groups:
        other = next(member for member in group if member[0] != "train")
        shared |= {u.key: (u, *other) for name, u in group if name == "train"}
    for group in _still_alike(everything, lambda u: (u.audio.path, u.audio.offset)):
        held: tuple[str, Utterance] | None = None
        open_train: list[Utterance] = []
        for name, u in sorted(group, key=lambda member: member[1].audio.start):
            if name != "train":
                shared |= {t.key: (t, name, u) for t in open_train if _overlap(t, u)}
                open_train = []
                if held is None or _end(u) > _end(held[1]):
                    held = name, u
            elif held and _overlap(held[1], u):
                shared[u.key] = u, *held
            else:
                open_train.append(u)
    return [shared[key] for key in sorted(shared)]


def _end(utterance: Utterance) -> float:
    return utterance.audio.start + utterance.seconds


def _overlap(earlier: Utterance, later: Utterance) -> bool:
    """Neighbouring segments often share a margin, which is no leak."""
    return _end(earlier) - later.audio.start > min(OVERSHOOT, later.seconds / 2)
