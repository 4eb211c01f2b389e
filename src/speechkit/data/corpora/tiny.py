"""The synthetic corpus in the package: one Opus recording, and `id set samples sentence` lines."""

from pathlib import Path

from speechkit.data.source import Audio
from speechkit.data.tables import SETS, Utterance
from speechkit.files import read_lines

FOLDER = Path(__file__).with_name("tiny_speech")
RATE = 16000


def unpack(folder: Path) -> dict[str, list[Utterance]]:
    """Cut the recording into one WAV file per sentence under `folder`."""
    from speechkit.data.audio import read_audio, wav_bytes

    samples = read_audio(Audio(str(FOLDER / "speech.opus")), RATE)
    sets: dict[str, list[Utterance]] = {name: [] for name in SETS}
    folder.mkdir(parents=True, exist_ok=True)
    for _, line in read_lines(FOLDER / "index.txt"):
        key, name, count, text = line.split(None, 3)
        path = folder / f"{key}.wav"
        path.write_bytes(wav_bytes(samples[: int(count)], RATE))
        samples = samples[int(count) :]
        sets[name].append(Utterance(key, text, Audio(str(path)), str(path), key.split("-")[0]))
    return sets
