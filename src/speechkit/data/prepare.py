"""Stage 0: from a corpus as read to sets that are measured, complete and apart."""

import logging

from speechkit.config.corpus import CorpusConfig
from speechkit.data.audio import Info
from speechkit.data.split import split_off
from speechkit.data.survey import leave_out, shared_audio, survey
from speechkit.data.tables import SETS, Problems, Utterance
from speechkit.errors import SpeechkitError, listing
from speechkit.progress import clock

log = logging.getLogger(__name__)

SHARED = "the same audio as a held-out utterance"


def _measured(
    name: str, utterances: list[Utterance], share: float, jobs: int | None, problems: Problems
) -> list[Utterance]:
    kept, faults = [], []
    for utterance, found in survey(name, utterances, jobs):
        if isinstance(found, Info):
            kept.append(Utterance(*utterance[:-1], found.seconds))
        else:
            faults.append((utterance.key, f"{utterance.place}: {found}"))
            kept += [utterance] * (name == "test")
    leave_out(name, faults, len(utterances), share, problems)
    return kept


def prepare(
    given: dict[str, list[Utterance]], config: CorpusConfig, jobs: int | None, problems: Problems
) -> dict[str, list[Utterance]]:
    """Measure the audio, drop what is unreadable (but not from test) and split off the missing sets."""
    problems.refuse()
    if empty := [name for name in {"train": []} | given if not given.get(name)]:
        problems.warn()
        raise SpeechkitError(f"the {empty[0]} set has no utterance with both audio and a transcript")
    sets = {name: _measured(name, given[name], config.max_unreadable, jobs, problems) for name in given}
    shares = {"test": config.test_share, "dev": config.dev_share}
    if missing := {name: share for name, share in shares.items() if name not in sets}:
        sets |= split_off(sets["train"], missing)

    shared = shared_audio(sets)
    # The corpus's own sets stay as they are, but a split made here must not leak.
    leaks = {u.key: f"{other.key} in {name}" for u, name, other in shared if name in missing}
    if len(leaks) < len(sets["train"]):
        sets["train"] = [u for u in sets["train"] if u.key not in leaks]
        problems.dropped += [(SHARED, key, detail) for key, detail in leaks.items()]
        shared = [row for row in shared if row[0].key not in leaks]
    if shared:
        named = listing([f"  {u.key} and {other.key} in {name}" for u, name, other in shared])
        problems.notes.append(
            f"{len(shared)} training utterance(s) share audio with dev or test, which flatters them:\n{named}"
        )
    problems.warn()
    for name in SETS:
        log.info("%s: %d utterances, %s", name, len(sets[name]), clock(sum(u.seconds for u in sets[name])))
    return sets
