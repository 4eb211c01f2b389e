"""Merlin's objective measures, pooled over all frames or phones. An undefined measure is None."""

import numpy as np

from speechkit.tts.parameters import Parameters

DECIBELS = 10 * np.sqrt(2) / np.log(10)


def acoustic_scores(recorded: Parameters, generated: Parameters) -> dict[str, float | None]:
    """MCD and BAP in dB, F0 RMSE in Hz and correlation where both are voiced, and V/UV error in per cent."""
    ours, theirs = generated.f0, recorded.f0
    both = (ours > 0) & (theirs > 0)
    return {
        "mcd": float(DECIBELS * _distance(recorded.mgc[:, 1:], generated.mgc[:, 1:])),
        "bap": _distance(recorded.bap, generated.bap) / 10,
        **_fit("f0", theirs[both], ours[both]),
        "vuv": float(100 * np.mean((ours > 0) != (theirs > 0))),
    }


def duration_scores(recorded: np.ndarray, generated: np.ndarray) -> dict[str, float | None]:
    """RMSE in frames per phone and correlation, from (phones, states) durations."""
    return _fit("dur", recorded.sum(1), generated.sum(1))


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.linalg.norm(a - b, axis=1).mean(dtype=np.float64))


def _fit(name: str, a: np.ndarray, b: np.ndarray) -> dict[str, float | None]:
    varies = a.size > 1 and np.ptp(a) > 0 and np.ptp(b) > 0
    return {
        f"{name}_rmse": float(np.sqrt(np.mean((a - b) ** 2.0))) if a.size else None,
        f"{name}_corr": float(np.corrcoef(a, b)[0, 1]) if varies else None,
    }
