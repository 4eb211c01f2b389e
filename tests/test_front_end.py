"""One front end in every stage: awkward audio gives what the same sound gives as plain mono files."""

import shlex

import numpy as np
import soundfile
from corpora import table, write_lines

from speechkit.data.tables import SETS

SETTINGS = (
    "base: [custom, mini]",
    "corpus: {dir: corpus, allow_pipes: true}",
    "features.sample_rate: 8000",
    "train: {adapt: false, max_epoch: 1}",
    "model.encoder.blocks: 1",
    "decode.beam: 2",
    "export.onnx: false",
    "runtime: {tune: false, beam: 6, nbest: 2}",
)


def test_piped_stereo_24_bit_segments_for_an_8_khz_model(speechkit, tiny_run, tmp_path):
    """The speech is on the right channel only, after half a second of noise."""
    for name in SETS:
        texts = dict(list(table(tiny_run, f"{name}/text").items())[: 12 if name == "train" else 3])
        plain, awkward = (tmp_path / kind / "corpus" / name for kind in ("plain", "awkward"))
        for folder in plain, awkward:
            write_lines(folder / "text", map(" ".join, texts.items()))
        write_lines(plain / "wav.scp", (f"{key} {key}.wav" for key in texts))
        write_lines(awkward / "wav.scp", (f"{k} cat {shlex.quote(f'{awkward}/{k}.flac')} |" for k in texts))
        write_lines(awkward / "segments", (f"{key} {key} 0.5 -1" for key in texts))
        for key in texts:
            speech = soundfile.read(tiny_run / f"data/local/wav/{key}.wav", dtype="int16")[0] // 2
            soundfile.write(plain / f"{key}.wav", speech, 16000)
            right = np.append(np.random.default_rng(0).uniform(-0.5, 0.5, 8000), speech / 16384)
            soundfile.write(awkward / f"{key}.flac", np.c_[0 * right, right], 16000, "PCM_24")
    for kind in "plain", "awkward":
        write_lines(tmp_path / kind / "speechkit.yaml", SETTINGS)
        speechkit("run", cwd=tmp_path / kind)
    made = [
        path.relative_to(tmp_path / "plain") for path in (tmp_path / "plain").glob("exp/speechkit/*/text")
    ]
    assert len(made) == 5
    for path in *made, "data/train/global_cmvn", "exp/speechkit/final.pt":
        assert (tmp_path / "plain" / path).read_bytes() == (tmp_path / "awkward" / path).read_bytes(), path
