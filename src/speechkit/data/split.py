"""Making the dev and test sets that a corpus lacks."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable

from speechkit.data.tables import Utterance
from speechkit.errors import SpeechkitError

log = logging.getLogger(__name__)

GROUPINGS: dict[str, Callable[[Utterance], str]] = {
    "speaker": lambda u: u.speaker or u.recording or u.key,
    "recording": lambda u: u.recording or u.key,
    "utterance": lambda u: u.key,
}


def split_off(utterances: list[Utterance], shares: dict[str, float]) -> dict[str, list[Utterance]]:
    """Move whole speakers, or failing that recordings or utterances, from train into the sets of `shares`.

    Groups are taken in the order of their hashes, so neither the order of the lines nor a seed matters.
    """
    for unit, group_of in GROUPINGS.items():
        if len(sizes := Counter(map(group_of, utterances))) > len(shares):
            log.info(
                "splitting off %s by %s",
                " and ".join(shares),
                unit if len(sizes) < len(utterances) else "utterance",
            )
            break
    else:
        raise SpeechkitError(
            f"{len(utterances)} usable utterance(s) are too few to make train, dev and test sets"
        )
    free = sorted(sizes, key=lambda group: hashlib.sha256(group.encode()).digest())
    free.remove(max(free, key=sizes.__getitem__))  # the largest always trains
    home: dict[str, str] = {}
    for later, (name, share) in zip(reversed(range(len(shares))), shares.items(), strict=True):
        wanted, taken, count = max(share * len(utterances), 1), [], 0
        for group in free[: len(free) - later]:
            if count < wanted and count + sizes[group] <= 2 * wanted:
                taken.append(group)
                count += sizes[group]
        home |= dict.fromkeys(taken or [min(free, key=sizes.__getitem__)], name)
        free = [group for group in free if group not in home]
    sets: dict[str, list[Utterance]] = {name: [] for name in ("train", *shares)}
    for utterance in utterances:
        sets[home.get(group_of(utterance), "train")].append(utterance)
    return sets
