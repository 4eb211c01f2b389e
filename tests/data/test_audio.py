import random
import shlex
import struct
import tracemalloc

import numpy as np
import pytest
import soundfile
import soxr
from corpora import noise

from speechkit.data import audio
from speechkit.data.audio import conform, duration, read_audio, read_blocks, wav_bytes
from speechkit.data.source import Audio, AudioError

SIGNAL = noise(0, 1.0)


def tone(rate, seconds=1.0):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


def saved(path, samples=SIGNAL, rate=16000, **options):
    soundfile.write(path, samples, rate, **options)
    return Audio(str(path))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *(("a.wav", {"subtype": kind}) for kind in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")),
        *(("a.wav", {"format": kind}) for kind in ("WAVEX", "RF64", "NIST", "FLAC")),
        ("a.wav", {"endian": "BIG"}),
        ("a.flac", {"subtype": "PCM_24"}),
        ("a.raw", {"format": "FLAC"}),
        ("声 音.sph", {"format": "NIST"}),
    ],
)
def test_lossless_formats_give_the_same_samples(tmp_path, name, options):
    source = saved(tmp_path / name, SIGNAL / 32768, **options)
    assert np.array_equal(read_audio(source, 16000), SIGNAL)
    assert np.array_equal(read_audio(source._replace(start=0.25, end=0.5), 16000), SIGNAL[4000:8000])
    assert duration(source) == 1.0


@pytest.mark.parametrize(("name", "rate"), [("a.mp3", 44100), ("a.ogg", 22050), ("a.wav", 8000)])
def test_other_rates_are_resampled(tmp_path, name, rate):
    source = saved(tmp_path / name, tone(rate), rate)
    samples = read_audio(source, 16000)
    assert len(samples) == round(duration(source) * 16000) == 16000
    assert np.abs(samples / 32768 - tone(16000))[800:-800].max() < 0.05


def test_an_mp3_that_declares_too_much_has_its_decoded_length(tmp_path):
    source = saved(tmp_path / "a.mp3", tone(44100, 3), 44100)
    data = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[: len(data) * 2 // 3])
    assert soundfile.info(source.path).duration == 3
    assert 1.5 < duration(source) < 2.5
    assert len(read_audio(source, 16000)) == pytest.approx(duration(source) * 16000, abs=1)


def test_an_mp3_that_declares_nothing_is_read_to_its_end(tmp_path):
    loud_then_quiet = np.concatenate([noise(0, 1, 44100), noise(1, 4, 44100) // 3000])
    source = saved(tmp_path / "a.mp3", loud_then_quiet, 44100, bitrate_mode="VARIABLE", compression_level=0.3)
    data = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(data[data.index(b"\xff\xfb", 200) :])
    assert soundfile.info(source.path).duration < 4
    assert len(read_audio(source, 44100)) / 44100 == duration(source) == pytest.approx(5, abs=0.1)


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "a.wav"])
def test_files_joined_with_cat_are_read_whole(tmp_path, capfd, name):
    """Each MP3 has a tag at both ends."""
    path, parts, content = tmp_path / name, [], b""
    head, tail = (b"ID3\3\0\0\0\0\1\0" + bytes(128), b"TAG" + bytes(125)) if name == "a.mp3" else (b"", b"")
    for seconds in 1.5, 0.5, 1:
        parts.append(read_audio(saved(path, tone(16000, seconds) / seconds / 2), 16000))
        content += head + path.read_bytes() + tail
    saved(path, tone(8000), 8000)
    mixed = content + path.read_bytes()
    path.write_bytes(content)
    source, whole = Audio(str(path)), np.concatenate(parts)
    assert np.array_equal(read_audio(source, 16000), whole) and duration(source) == 3
    span = read_audio(source._replace(start=1.75, end=2.5), 16000)
    assert np.abs(span - whole[28000:40000].astype(int)).max() <= 1
    assert capfd.readouterr().err == ""
    path.write_bytes(mixed)
    with pytest.raises(AudioError, match="different rates"):
        read_audio(source, 16000)


@pytest.mark.parametrize(("name", "rate"), [("a.mp3", 16000), ("a.mp3", 44100), ("a.ogg", 16000)])
def test_a_segment_of_compressed_audio_is_that_part_of_the_whole(tmp_path, capfd, name, rate):
    source = saved(tmp_path / name, tone(rate, 8) * np.linspace(1, 0, 8 * rate), rate)
    whole = read_audio(source, rate).astype(int)
    for start in 0.25, 2.5, 3.75, 7.5:
        part = read_audio(source._replace(start=start, end=start + 0.5), rate)
        assert np.abs(part - whole[int(start * rate) :][: rate // 2]).max() <= 1
    assert capfd.readouterr().err == ""


def test_channels_are_averaged_in_files_and_arrays(tmp_path):
    stereo = np.stack([0 * SIGNAL, SIGNAL], axis=1)
    wanted = np.rint(SIGNAL / 2)
    assert np.array_equal(read_audio(saved(tmp_path / "a.wav", stereo), 16000), wanted)
    for array in stereo, stereo.T, stereo / 32768, stereo.astype(np.int32) << 16:
        assert np.array_equal(conform(array, 16000, 16000), wanted)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3"])
def test_block_size_does_not_change_the_samples(tmp_path, monkeypatch, name):
    source = saved(tmp_path / name, noise(1, 2, 44100), 44100)
    native = read_audio(source, 44100)
    wanted = read_audio(source, 16000)
    assert np.abs(wanted - soxr.resample(native.astype(np.float32), 44100, 16000)).max() <= 1
    monkeypatch.setattr(audio, "BLOCK", 3001)
    blocks = list(read_blocks(source, 16000))
    assert len(blocks) > 10
    assert np.array_equal(np.concatenate(blocks), wanted)
    if name != "a.mp3":
        assert np.array_equal(conform(native, 44100, 16000), wanted)


def test_blocks_take_bounded_memory(tmp_path):
    source = saved(tmp_path / "a.wav", np.tile(SIGNAL, 600))
    tracemalloc.start()
    total = sum(map(len, read_blocks(source, 16000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == 600 * 16000
    assert peak < total / 2


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "FLOAT"])
@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_written_to_a_pipe_is_read_to_its_end(tmp_path, subtype, size):
    source = saved(tmp_path / "a.wav", SIGNAL / 32768, subtype=subtype)
    data = bytearray((tmp_path / "a.wav").read_bytes())
    for place in 4, data.index(b"data") + 4:
        struct.pack_into("<I", data, place, size)
    (tmp_path / "a.wav").write_bytes(data)
    assert np.array_equal(read_audio(source, 16000), SIGNAL)


def test_chunks_around_the_samples_are_not_audio(tmp_path):
    plain = wav_bytes(SIGNAL, 16000)
    odd = b"LIST\3\0\0\0abc\0"
    (tmp_path / "a.wav").write_bytes(plain[:12] + odd + plain[12:36] + odd + plain[36:] + odd)
    assert np.array_equal(read_audio(Audio(str(tmp_path / "a.wav")), 16000), SIGNAL)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_byte_ranges_and_pipes(tmp_path, name):
    source = saved(tmp_path / name)
    data = (tmp_path / name).read_bytes()
    (tmp_path / "b").write_bytes(bytes(512) + data + b"x" * 9000)
    piped = Audio(f"cat {shlex.quote(source.path)}", pipe=True)
    for place in Audio(str(tmp_path / "b"), offset=512, size=len(data)), piped:
        assert np.array_equal(read_audio(place, 16000), SIGNAL)
        assert np.array_equal(read_audio(place._replace(start=0.5), 16000), SIGNAL[8000:])
    with pytest.raises(AudioError, match="status 3: no good"):
        duration(Audio("echo no good >&2; exit 3", pipe=True))


@pytest.mark.parametrize(
    ("name", "kind"), [("a.wav", "WAV"), ("a.flac", "FLAC"), ("a.sph", "NIST"), ("a.ogg", "OGG")]
)
@pytest.mark.parametrize("share", [0, 0.0005, 0.8])
def test_a_cut_file_is_named(tmp_path, name, kind, share):
    source = saved(tmp_path / name, format=kind)
    data = (tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(share * len(data))])
    for read in duration, lambda source: read_audio(source, 16000):
        with pytest.raises(AudioError, match=name):
            read(source)


def test_refusals_say_why(tmp_path, monkeypatch):
    for source, why in [
        (Audio(str(tmp_path / "absent.wav")), "No such file"),
        (Audio(str(tmp_path)), "Is a directory"),
        (saved(tmp_path / "slow.wav", rate=1), "rate of 1 Hz"),
        (saved(tmp_path / "loud.wav", SIGNAL.astype(float), subtype="FLOAT"), "within -1 to 1"),
        (saved(tmp_path / "nan.wav", SIGNAL * np.nan, subtype="FLOAT"), "nan"),
        (saved(tmp_path / "a.wav")._replace(start=2), "nothing starts at 2 s"),
    ]:
        with pytest.raises(AudioError, match=why):
            read_audio(source, 16000)
    monkeypatch.setattr(audio, "MAX_SECONDS", 0.5)
    with pytest.raises(AudioError, match="segments file"):
        read_audio(Audio(str(tmp_path / "a.wav")), 16000)


def test_damaged_headers_raise_nothing_but_audio_error(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(400):
        data = bytearray(wav_bytes(SIGNAL[:2000], 16000))
        for _ in range(3):
            data[rng.randrange(44)] = rng.choice([0, 1, 3, 255, rng.randrange(256)])
        (tmp_path / "a.wav").write_bytes(data)
        try:
            assert read_audio(Audio(str(tmp_path / "a.wav")), 16000).dtype == np.int16
        except AudioError:
            refused += 1
    assert 0 < refused < 400
