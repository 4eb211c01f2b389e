"""The one way audio is read: 16-bit, the mean of the channels, at the rate asked for."""

import io
import os
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from speechkit.data.formats import Sound, open_sound
from speechkit.data.source import Audio, AudioError

MAX_SECONDS = 4 * 3600
"""The most that `read_audio` holds in memory at once."""
MAX_PIPE_BYTES = 2**31
RATES = range(2000, 768001)
BLOCK = 2**19
"""Samples read at a time, over all channels."""


class Info(NamedTuple):
    seconds: float
    rate: int
    channels: int


def _run(command: str) -> bytes:
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as child,
    ):
        output = bytearray()
        while block := child.stdout.read(BLOCK):  # type: ignore[union-attr]
            output += block
            if len(output) > MAX_PIPE_BYTES:
                child.kill()
                raise ValueError(f"the command wrote over {MAX_PIPE_BYTES:,} bytes")
        if child.wait():
            errors.seek(0)
            said = " ".join(errors.read(300).decode(errors="replace").split())
            raise ValueError(f"the command ended with status {child.returncode}: {said}")
    return bytes(output)


_run_for_segments = lru_cache(maxsize=4)(_run)


@contextmanager
def _open(audio: Audio) -> Iterator[Sound]:
    """Open audio, turning every fault of the file, then or while it is read, into AudioError."""
    run = _run if audio.end is None and not audio.start else _run_for_segments
    try:
        with io.BytesIO(run(audio.path)) if audio.pipe else open(audio.path, "rb") as file:
            total = (
                file.getbuffer().nbytes if isinstance(file, io.BytesIO) else os.fstat(file.fileno()).st_size
            )
            end = total if audio.size is None else audio.offset + audio.size
            if end > total or not total:
                raise ValueError("the file is cut short" if total else "the file is empty")
            whole = audio.size is None and not audio.pipe
            sound = open_sound(file, audio.offset, end, audio.path if whole else None)
            try:
                _check_rate(sound.samplerate)
                yield sound
            finally:
                sound.close()
    except soundfile.LibsndfileError as error:
        formats = "WAV, FLAC, MP3, Ogg or uncompressed SPHERE"
        raise AudioError(f"{audio}: not readable as {formats} ({error.error_string.rstrip('.')})") from None
    except (OSError, ValueError) as error:
        raise AudioError(f"{audio}: {getattr(error, 'strerror', None) or error}") from None


def _check_rate(rate: int) -> None:
    if rate not in RATES:
        raise ValueError(f"a sample rate of {rate} Hz is outside {RATES[0]} to {RATES[-1]} Hz")


def _span(sound: Sound, audio: Audio) -> tuple[int, int]:
    """First frame and frame count. Times are truncated to samples, as in Kaldi."""
    first = int(audio.start * sound.samplerate)
    last = sound.frames if audio.end is None else min(int(audio.end * sound.samplerate), sound.frames)
    if first < 0 or (first and first >= sound.frames):
        raise ValueError(
            f"it lasts {sound.frames / sound.samplerate:.2f} s, so nothing starts at {audio.start} s"
        )
    return first, max(last - first, 0)


def _native_blocks(sound: Sound, audio: Audio) -> Iterator[np.ndarray]:
    first, left = _span(sound, audio)
    if first:
        sound.go_to(first)
    while left and len(block := sound.take(min(left, BLOCK // sound.channels))):
        left -= len(block)
        yield block
    if left and sound.format == "FLAC" and sound.frames < 2**62:  # other formats may only estimate a length
        raise ValueError(f"cut short by {left / sound.samplerate:.2f} s")


def _mono(block: np.ndarray) -> np.ndarray:
    """(N, channels) to (N,) on the 16-bit scale. Mono 16-bit samples pass untouched."""
    if block.dtype != np.int16:
        peak = np.abs(block).max(initial=0)
        if not peak < 32:
            raise ValueError(f"floating-point samples must lie within -1 to 1, but reach {peak:g}")
        block = block.astype(np.float32, copy=False) * np.float32(32768)
    channels = block.shape[1]
    return (
        block[:, 0]
        if channels == 1
        else sum(block.T[1:], block[:, 0].astype(np.float32)) / np.float32(channels)
    )


def _rounded(samples: np.ndarray) -> np.ndarray:
    return samples if samples.dtype == np.int16 else np.rint(samples).clip(-32768, 32767).astype(np.int16)


def _converted(blocks: Iterator[np.ndarray], rate: int, to_rate: int) -> Iterator[np.ndarray]:
    if rate == to_rate:
        yield from (_rounded(_mono(block)) for block in blocks)
        return
    resampler = soxr.ResampleStream(rate, to_rate, 1, "float32")
    for block in blocks:
        yield _rounded(resampler.resample_chunk(np.ascontiguousarray(_mono(block), np.float32)))
    yield _rounded(resampler.resample_chunk(np.zeros(0, np.float32), last=True))


def _joined(blocks: list[np.ndarray]) -> np.ndarray:
    return blocks[0] if len(blocks) == 1 else np.concatenate([np.zeros(0, np.int16), *blocks])


def read_blocks(
    audio: Audio, rate: int, opened: Callable[[Info], object] | None = None
) -> Iterator[np.ndarray]:
    """The samples of `read_audio` in pieces, for any length. `opened` is told the header's claims."""
    with _open(audio) as sound:
        if opened:
            frames = min(_span(sound, audio)[1], sound.estimate or sound.frames)
            opened(Info(frames / sound.samplerate, sound.samplerate, sound.channels))
        yield from filter(len, _converted(_native_blocks(sound, audio), sound.samplerate, rate))


def read_audio(audio: Audio, rate: int) -> np.ndarray:
    """Read (N,) int16 samples at `rate`."""
    blocks, total = [], 0
    for block in read_blocks(audio, rate):
        blocks.append(block)
        if (total := total + len(block)) > MAX_SECONDS * rate:
            raise AudioError(f"{audio}: over {MAX_SECONDS // 3600} hours long; cut it with a segments file")
    return _joined(blocks)


def conform(samples: np.ndarray, rate: int, to_rate: int) -> np.ndarray:
    """Treat an array as `read_audio` treats a file: int16, int32 or -1 to 1; channels on either axis."""
    samples = np.asarray(samples)
    try:
        _check_rate(rate)
        if samples.dtype == np.int32:
            if 0 < np.abs(samples).max(initial=0) <= 32768:
                raise ValueError("these int32 samples are on the 16-bit scale; convert them to int16")
            samples = samples / 2**31
        if samples.ndim not in (1, 2) or not (samples.dtype == np.int16 or samples.dtype.kind == "f"):
            raise ValueError(
                f"expected int16 or float samples on one or two axes, not {samples.dtype} {samples.shape}"
            )
        if samples.ndim == 1 or not samples.size:
            samples = samples.reshape(-1, 1)
        elif samples.shape[0] < samples.shape[1]:
            samples = samples.T
        return _joined(list(_converted(iter([samples]), rate, to_rate)))
    except ValueError as error:
        raise AudioError(f"audio array: {error}") from None


def probe(audio: Audio) -> Info:
    """The true length and the format, reading as little as the format allows."""
    with _open(audio) as sound:
        first, frames = _span(sound, audio)
        if sound.format == "MP3" or sound.frames >= 2**62:
            frames = sum(map(len, _native_blocks(sound, audio)))
        elif sound.format == "FLAC" and frames:  # a cut file still declares its whole length
            sound.go_to(first + frames - 1)
            if not len(sound.take(1)):
                raise ValueError("the file is cut short")
        return Info(frames / sound.samplerate, sound.samplerate, sound.channels)


def duration(audio: Audio) -> float:
    """Length in seconds."""
    return probe(audio).seconds


def wav_bytes(samples: np.ndarray, rate: int) -> bytes:
    """A mono 16-bit WAV file."""
    data = samples.astype("<i2", copy=False).tobytes()
    layout = struct.pack("<IHHIIHH", 16, 1, 1, rate, 2 * rate, 2, 16)
    return b"RIFF%bWAVEfmt %bdata%b%b" % (
        struct.pack("<I", 36 + len(data)),
        layout,
        struct.pack("<I", len(data)),
        data,
    )
