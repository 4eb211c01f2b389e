"""Levenshtein alignment of many sequence pairs at once.

NumPy over the batch is as quick here as a compiled loop, and starts in a fraction of the time.
"""

import numpy as np

GAP = 0
"""The id that stands opposite a deleted or inserted token. No token may have it."""
BATCH_CELLS = 2**20
_UP, _LEFT = 1, 2


def _padded(ids: np.ndarray, starts: np.ndarray, longest: int) -> np.ndarray:
    """(longest, B) ids. What follows a sequence's end never reaches the cells that are traced."""
    return ids.take(starts + np.arange(longest)[:, None], mode="clip")


def _moves(ref: np.ndarray, hyp: np.ndarray) -> np.ndarray:
    """The way back from each cell, as (R + 1, H + 1, B). Ties go to deletion, then insertion, as in WeNet."""
    moves = np.empty((len(ref) + 1, len(hyp) + 1, ref.shape[1]), np.uint8)
    moves[0], moves[0, 0] = _LEFT, 0
    # Each cell holds its distance minus its column, which makes a run of insertions a running minimum.
    above = np.zeros(moves.shape[1:], np.int32)
    for index, token in enumerate(ref, 1):
        row = above + 1
        np.minimum(row[1:], above[:-1] - (hyp == token), out=row[1:])
        np.minimum.accumulate(row, axis=0, out=row)
        deleted = row > above
        moves[index] = np.where(deleted, np.uint8(_UP), np.uint8(_UP | _LEFT))
        moves[index, 1:] -= (row[1:] == row[:-1]) & ~deleted[1:]
        above = row
    return moves


def align(
    ref: np.ndarray, ref_lengths: np.ndarray, hyp: np.ndarray, hyp_lengths: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Align concatenated sequences pair by pair: each column's reference id, hypothesis id and pair."""
    ref, hyp = np.append(ref, np.int32(GAP)), np.append(hyp, np.int32(GAP))
    ref_starts, hyp_starts = np.cumsum(ref_lengths) - ref_lengths, np.cumsum(hyp_lengths) - hyp_lengths
    room = ref_lengths + hyp_lengths
    ends = np.cumsum(room)
    top, bottom = np.full((2, room.sum()), GAP, np.int32)
    size_class = (4 * np.log(np.maximum(ref_lengths, hyp_lengths) + 4)).astype(int)
    for size in np.flatnonzero(np.bincount(size_class)):
        alike = np.flatnonzero(size_class == size)
        count = max(BATCH_CELLS // ((ref_lengths[alike].max() + 1) * (hyp_lengths[alike].max() + 1)), 1)
        for pairs in np.split(alike, range(count, len(alike), count)):
            i, j, place = ref_lengths[pairs], hyp_lengths[pairs], ends[pairs] - 1
            refs, hyps = ref_starts[pairs], hyp_starts[pairs]
            moves = _moves(_padded(ref, refs, i.max()), _padded(hyp, hyps, j.max()))
            column = np.arange(len(pairs))
            while (move := moves[i, j, column]).any():
                up, left = move & _UP, move >> 1
                i, j, going = i - up, j - left, move > 0
                top[place[going]], bottom[place[going]] = (
                    (ref[refs + i] * up)[going],
                    (hyp[hyps + j] * left)[going],
                )
                place -= 1
    used = (top != GAP) | (bottom != GAP)
    return top[used], bottom[used], np.repeat(np.arange(len(room), dtype=np.int32), room)[used]
