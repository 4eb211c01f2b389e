"""A GPU must decode what the CPU does."""

from typing import get_args

import numpy as np
import pytest
import torch
from random_models import random_model, warble

from speechkit import Recognizer
from speechkit.config.decode import Mode

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

WAVES = [warble(seconds, seed) for seed, seconds in enumerate([1, 6, 0.01, 2.3, 0.1, 1.01])]


@pytest.fixture
def load(tmp_path):
    random_model().save(tmp_path / "final.pt")
    return lambda device, **settings: Recognizer.load(
        tmp_path, device=device, **{"precision": "fp32"} | settings
    )


def timed(transcript):
    return [word[:3] for word in transcript.words]


@pytest.mark.parametrize(
    "settings",
    [
        *({"mode": mode} for mode in get_args(Mode)),
        {"mode": "attention", "ctc_guidance": 0},
        {"hotwords": ["AB"]},
    ],
)
@pytest.mark.parametrize("batch_size", [1, 32])
def test_float32_gives_the_cpus_words_and_times(load, settings, batch_size):
    expected = load("cpu", **settings).transcribe(WAVES, 16000)
    found = load("cuda", batch_size=batch_size, **settings).transcribe(WAVES, 16000)
    assert list(map(timed, found)) == list(map(timed, expected))


@pytest.mark.parametrize("mode", get_args(Mode))
def test_bfloat16_stays_close(load, mode):
    exact, rounded = (load("cuda", mode=mode, precision=precision) for precision in ("fp32", "bf16"))
    frames = [r.engine.map(WAVES[:1], lambda batch: batch.frames)[0] for r in (exact, rounded)]
    assert frames[0].is_cuda
    torch.testing.assert_close(*frames, atol=0.05, rtol=0)
    scores = [r.transcribe(WAVES, 16000)[1].segments[0].nbest[0].score for r in (exact, rounded)]
    assert scores[1] == pytest.approx(scores[0], rel=0.05)


def test_streaming_and_alignment(load):
    cpu, gpu = load("cpu", chunk_size=8), load("cuda", chunk_size=8)
    stream = gpu.stream(16000, endpoint=np.inf)
    assert stream.feed(WAVES[3])
    assert stream.finish().text == cpu.transcribe(WAVES[3], 16000).text
    assert timed(gpu.align(WAVES[3], "AB CDE A", 16000)) == timed(cpu.align(WAVES[3], "AB CDE A", 16000))
