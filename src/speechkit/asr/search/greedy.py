"""CTC greedy search."""

import numpy as np

from speechkit.asr.search.types import Encoded, Hypothesis


def greedy_search(encoded: Encoded, blank: int) -> list[list[Hypothesis]]:
    """The best unit of each frame, with repeats and blanks removed."""
    scores, units = (part.cpu().numpy() for part in encoded.log_probs.max(2))
    new = (np.diff(units, prepend=blank) != 0) & (units != blank)
    return [
        [
            Hypothesis(
                tuple(units[row, :length][new[row, :length]].tolist()), float(scores[row, :length].sum())
            )
        ]
        for row, length in enumerate(encoded.lengths.tolist())
    ]
