"""Batches, chunks, streams and long audio must not change what is heard."""

import itertools
import tracemalloc
from typing import get_args

import numpy as np
import pytest
import soundfile
import torch
from random_models import random_model, warble

from speechkit import Recognizer
from speechkit.asr.engine import BATCH_SECONDS, Engine
from speechkit.asr.pauses import cut
from speechkit.config.decode import DecodeConfig, Mode
from speechkit.errors import ConfigError, SpeechkitError

MODES = get_args(Mode)


def engine(model=None, **settings):
    return Engine(
        model or random_model(), DecodeConfig(**{"precision": "fp32"} | settings), torch.device("cpu")
    )


@pytest.mark.parametrize("encoder", [{}, {"causal": False}, {"type": "transformer", "positions": "abs_pos"}])
def test_text_does_not_depend_on_the_batch(encoder, monkeypatch):
    monkeypatch.setitem(BATCH_SECONDS, "cpu", 10_000)  # so that unlike lengths meet
    waves = [warble(seconds, seed) for seed, seconds in enumerate([1, 10, 0.1, 2.3, 0.5, 1.01])]
    alone, together = (engine(random_model(**encoder), batch_size=size, beam=4) for size in (1, 32))
    assert together.map(waves, lambda batch: [len(batch.lengths)] * len(batch.lengths)) == [6] * 6
    for one, other in zip(alone.map(waves, alone.search), together.map(waves, together.search), strict=True):
        for mode in MODES:
            assert one[mode][0].units == other[mode][0].units
            assert one[mode][0].score == pytest.approx(other[mode][0].score, abs=1e-2)


@pytest.mark.parametrize("activation", ["swish", "relu", "gelu"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_the_prepared_network_computes_what_the_model_does(activation, precision, tolerance):
    model, wave = random_model(activation=activation, hidden=8192), warble(6)
    ready = engine(model, precision=precision)
    features = ready.fbank(torch.from_numpy(wave)[None])
    expected, _ = model.network.encoder(features, torch.tensor([features.size(1)]))
    torch.testing.assert_close(
        ready.map([wave], lambda batch: batch.frames)[0], expected[0], atol=tolerance, rtol=0
    )


def test_batches_on_several_threads_give_the_same_and_leave_the_thread_count():
    ready, waves, threads = (
        engine(batch_size=1),
        [warble(1, seed) for seed in range(5)],
        torch.get_num_threads(),
    )
    try:
        texts = []
        for count in 1, 2:
            torch.set_num_threads(count)
            texts.append([found["attention"][0].units for found in ready.map(waves, ready.search)])
            assert torch.get_num_threads() == count
        assert texts[0] == texts[1]
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("mode", MODES)
def test_clips_too_short_for_a_frame_are_empty(mode, tmp_path):
    paths = [tmp_path / f"{ms}.wav" for ms in (0, 10, 50, 1000)]
    for path in paths:
        soundfile.write(path, warble(int(path.stem) / 1000), 16000)
    *short, whole = Recognizer(engine(modes=[mode])).transcribe(paths)
    assert [(t.text, t.words, t.duration) for t in short] == [("", [], 0), ("", [], 0.01), ("", [], 0.05)]
    assert whole.text


def test_decoding_twice_gives_the_same_scores():
    recognizer, wave = Recognizer(engine(modes=["attention_rescoring"])), warble(2)
    assert recognizer.transcribe(wave, 16000, nbest=3) == recognizer.transcribe(wave, 16000, nbest=3)


def test_the_blank_penalty_gives_more_units():
    model = random_model()
    model.network.ctc.bias.data[0] += 30
    texts = [Recognizer(engine(model, blank_penalty=p)).transcribe(warble(1), 16000).text for p in (0, 30)]
    assert texts[0] == "" != texts[1]


def streamed(recognizer, wave, sizes, rate=16000, **options):
    stream, news, at = recognizer.stream(rate, **options), [], 0
    for size in itertools.cycle(sizes):
        news += stream.feed(wave[at : at + size])
        if (at := at + size) >= len(wave):
            return news, stream.finish()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("encoder", "chunk", "left"),
    [
        ({}, 16, -1),
        ({"positions": "rope"}, 4, 2),
        ({"type": "transformer", "positions": "abs_pos", "subsampling": 6}, 1, 0),
    ],
)
def test_a_stream_equals_the_chunk_masked_pass(mode, encoder, chunk, left):
    recognizer = Recognizer(engine(random_model(**encoder), modes=[mode], chunk_size=chunk, left_chunks=left))
    wave = warble(2.37)
    expected = recognizer.transcribe(wave, 16000)
    news, found = streamed(recognizer, wave, [1, 0, 777, 20000], endpoint=np.inf)
    assert found.text == expected.text != ""
    assert [word[:3] for word in found.words] == [word[:3] for word in expected.words]
    assert found.segments[0].nbest[0].score == pytest.approx(expected.segments[0].nbest[0].score, abs=1e-2)
    assert news and not any(segment.final for segment in news)


def test_a_stream_of_8_khz_bytes_equals_the_file(tmp_path):
    recognizer, wave = Recognizer(engine(chunk_size=8)), warble(2, rate=8000)
    soundfile.write(tmp_path / "a.wav", wave, 8000)
    _, found = streamed(recognizer, wave.tobytes(), [333], 8000, endpoint=np.inf)
    assert found.text == recognizer.transcribe(tmp_path / "a.wav").text != ""
    assert found.duration == 2


def test_a_long_stream_is_closed_in_pieces_that_tile_it():
    recognizer = Recognizer(engine(random_model(blocks=1), modes=MODES[:1], chunk_size=64, left_chunks=1))
    news, found = streamed(recognizer, warble(300), [16000])
    assert [segment for segment in news if segment.final] == list(found.segments[:-1])
    assert [s.start for s in found.segments] + [300] == [0] + [s.end for s in found.segments]
    assert max(s.end - s.start for s in found.segments) <= 40


@pytest.mark.parametrize("encoder", [{"causal": False}, {"dynamic_chunk": False}])
def test_a_model_that_cannot_stream_is_refused(encoder):
    with pytest.raises(ConfigError, match="cannot stream"):
        Recognizer(engine(random_model(**encoder))).stream(16000)
    with pytest.raises(ConfigError, match="cannot stream"):
        engine(random_model(**encoder), chunk_size=16)


def test_a_finished_stream_takes_no_more():
    stream = Recognizer(engine()).stream(16000)
    assert stream.finish().text == ""
    with pytest.raises(SpeechkitError, match="finished"):
        stream.feed(warble(1))


def test_heads_that_were_not_trained_are_not_used(tmp_path):
    random_model(loss={"ctc_weight": 1}).save(tmp_path / "final.pt")
    assert Recognizer.load(tmp_path).mode == "ctc_prefix_beam_search"
    with pytest.raises(ConfigError, match="untrained"):
        Recognizer.load(tmp_path, mode="attention")


@pytest.mark.parametrize("noise", [0, 3, 60])
@pytest.mark.parametrize("block", [7001, 10**7])
def test_long_audio_is_cut_in_its_pauses_and_loses_no_sound(noise, block):
    random, parts = np.random.default_rng(0), []
    for seed in range(30):
        sound = warble(random.uniform(0.5, 4), seed) // (1 if seed % 10 < 5 else 8)
        parts += [random.normal(0, noise, int(random.uniform(0.6, 5) * 16000)).astype(np.int16), sound]
    wave, ends = np.concatenate(parts), np.cumsum([len(part) for part in parts]).reshape(-1, 2)
    pieces = list(cut((wave[at : at + block] for at in range(0, len(wave), block)), 16000, 8))
    assert len(pieces) == 30
    for (first, samples), (start, end) in zip(pieces, ends, strict=True):
        assert start - 8000 < first <= start and end - 160 < first + len(samples) < end + 8000
        assert np.array_equal(samples, wave[first : first + len(samples)])


def test_sound_with_no_pause_is_tiled_in_bounded_memory():
    minute, reached = warble(60), 0
    tracemalloc.start()
    for first, samples in cut(itertools.repeat(minute, 20), 16000, 10):
        assert first == reached and 0 < len(samples) <= 160_000
        reached += len(samples)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert reached == 20 * len(minute)
    assert peak < 10 * minute.nbytes
