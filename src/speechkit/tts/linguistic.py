"""Network inputs and duration targets from labels, in Merlin's column order."""

import numpy as np

from speechkit.errors import ConfigError
from speechkit.tts.labels import Labels
from speechkit.tts.questions import Questions

SUBPHONE_COLUMNS = {
    "full": (
        "state_forward",
        "state_backward",
        "state_frames",
        "state",
        "state_from_end",
        "phone_frames",
        "state_share",
        "phone_backward",
        "phone_forward",
    ),
    "minimal_frame": ("state_forward", "state"),
    "state_only": ("state",),
    "frame_only": ("phone_forward",),
    "uniform_state": ("phone_forward", "uniform_state"),
    "minimal_phoneme": ("phone_forward", "phone_backward", "phone_frames"),
    "coarse_coding": ("near_start", "near_middle", "near_end", "phone_frames"),
    "none": (),
}
_BELL = np.exp(-0.5 * (np.linspace(-1.5, 1.5, 600) / 0.4) ** 2) / (0.4 * np.sqrt(2 * np.pi))


def choose_subphone(kind: str, states: int, frames: bool = True) -> str:
    """Resolve auto, and refuse a kind that labels with `states` lines per phone cannot give."""
    if kind == "auto":
        return "none" if not frames else "full" if states > 1 else "coarse_coding"
    if states > 1:
        kinds = [k for k in SUBPHONE_COLUMNS if k != "minimal_phoneme"] if frames else ["state_only", "none"]
    else:
        kinds = ["minimal_phoneme", "coarse_coding", "none"] if frames else ["none"]
    if kind not in kinds:
        raise ConfigError(
            f"subphone_feats {kind} does not fit {'state' if states > 1 else 'phone'}-aligned labels "
            f"{'with' if frames else 'without'} frame features; choose from {', '.join(kinds)}"
        )
    return kind


def subphone_features(durations: np.ndarray, kind: str) -> np.ndarray:
    """(frames, columns) where each frame lies in its state and phone, from durations (phones, states)."""
    states = durations.shape[1]
    lengths, phone_lengths = durations.ravel(), durations.sum(1)
    line = np.repeat(np.arange(lengths.size), lengths)
    frame, (phone, state) = np.arange(line.size), np.divmod(line, states)
    n, i = lengths[line], frame - (lengths.cumsum() - lengths)[line]
    p, j = phone_lengths[phone], frame - (phone_lengths.cumsum() - phone_lengths)[phone]
    formulas = {
        "state_forward": lambda: (i + 1) / n,
        "state_backward": lambda: (n - i) / n,
        "state_frames": lambda: n,
        "state": lambda: state + 1,
        "state_from_end": lambda: states - state,
        "state_share": lambda: n / p,
        "phone_forward": lambda: (j + 1) / p,
        "phone_backward": lambda: (p - j) / p,
        "phone_frames": lambda: p,
        "uniform_state": lambda: np.maximum(1, np.rint((j + 1) / p * states)),
        "near_start": lambda: _BELL[300 + (200 / p * j).astype(int)],
        "near_middle": lambda: _BELL[200 + (200 / p * j).astype(int)],
        "near_end": lambda: _BELL[100 + (200 / p * j).astype(int)],
    }
    features = np.empty((line.size, len(SUBPHONE_COLUMNS[kind])), np.float32)
    for column, name in enumerate(SUBPHONE_COLUMNS[kind]):
        features[:, column] = formulas[name]()
    return features


def label_features(labels: Labels, questions: Questions, kind: str, *, frames: bool = True) -> np.ndarray:
    """(rows, questions + subphone columns): a row per frame, else per state (state_only) or phone (none)."""
    kind = choose_subphone(kind, labels.states, frames)
    if frames:
        durations = labels.timed()
    else:
        durations = np.ones((len(labels.contexts), 1 if kind == "none" else labels.states), np.int64)
    subphone = subphone_features(durations, kind)
    phones = np.empty((len(durations), len(questions.names) + subphone.shape[1]), np.float32)
    phones[:, : len(questions.names)] = questions.answer(labels.contexts)
    features = np.repeat(phones, durations.sum(1), axis=0)
    features[:, len(questions.names) :] = subphone
    return features


def duration_targets(
    labels: Labels, *, per_phone: bool = False, frames: bool = False, binary: bool = False
) -> np.ndarray:
    """(phones, states) lengths in frames, or (phones, 1) if `per_phone`.

    With `frames`, (frames, 1): each frame has its unit's length or, if `binary`, 1 where the unit ends.
    """
    lengths = labels.timed().sum(1, keepdims=True) if per_phone else labels.timed()
    if not (frames or binary):
        return lengths.astype(np.float32)
    column = np.repeat(0 * lengths if binary else lengths, lengths.ravel()).astype(np.float32)
    if binary:
        column[lengths[lengths > 0].cumsum() - 1] = 1
    return column[:, None]
