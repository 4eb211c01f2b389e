"""The one way audio is read: 16-bit, the mean of the channels, at the rate asked for."""

import io
import math
import os
import re
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr

from speechkit.data.source import Audio, AudioError

__all__ = [
    "Audio",
    "AudioError",
    "Info",
    "conform",
    "duration",
    "probe",
    "read_audio",
    "read_blocks",
    "wav_bytes",
]

MAX_SECONDS = 4 * 3600
"""The most that `read_audio` holds in memory at once."""
MAX_PIPE_BYTES = 2**31
RATES = range(2000, 768001)
BLOCK = 2**19
"""Samples read at a time, over all channels."""
_UNKNOWN_SIZE = 0x7FFF0000
"""Programs that write WAV to a pipe declare 0 bytes, or at least this many."""


class Info(NamedTuple):
    seconds: float
    rate: int
    channels: int


class _Pcm16:
    """Plain 16-bit WAV data. Most corpora are this, and it opens several times faster without libsndfile."""

    format = "WAV"

    def __init__(self, file: BinaryIO, size: int, samplerate: int, channels: int) -> None:
        self.file, self.samplerate, self.channels = file, samplerate, channels
        self.origin, self.frames = file.tell(), size // (2 * channels)

    def seek(self, frame: int) -> None:
        self.file.seek(self.origin + 2 * self.channels * frame)

    def take(self, frames: int) -> np.ndarray:
        block = np.empty((frames, self.channels), "<i2")
        return block[: self.file.readinto(block) // (2 * self.channels)]  # type: ignore[attr-defined]

    def close(self) -> None:
        """The file belongs to the caller."""


class _Decoder(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # or soundfile seeks after every read, which is slow and makes MP3 click

    def take(self, frames: int) -> np.ndarray:
        return self.read(frames, "int16" if self.subtype == "PCM_16" else "float32", always_2d=True)


class _Slice(io.RawIOBase):
    """Part of an open file as a file of its own."""

    def __init__(self, file: BinaryIO, origin: int, size: int) -> None:
        self.file, self.origin, self.size = file, origin, size
        file.seek(origin)

    def seek(self, offset: int, whence: int = 0) -> int:
        return (
            self.file.seek(self.origin + max(offset + (0, self.tell(), self.size)[whence], 0)) - self.origin
        )

    def tell(self) -> int:
        return self.file.tell() - self.origin

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        return self.file.readinto(memoryview(buffer)[: max(self.size - self.tell(), 0)])  # type: ignore[attr-defined]


def _check_sphere(header: bytes, present: int) -> None:
    """libsndfile would take a cut SPHERE file for a shorter one."""
    sizes = re.findall(rb"(?:sample_count|channel_count|sample_n_bytes) -i (\d{1,18})", header)
    if len(sizes) == 3 and b"embedded" not in header and present < 0.99 * math.prod(map(int, sizes)):
        raise ValueError("the file is cut short")


def _open_wav(file: BinaryIO, end: int) -> _Pcm16 | _Decoder | None:
    """Check a WAV file's length and open it, unless libsndfile can do that unaided."""
    head = file.read(12)
    if head.startswith(b"NIST_1A"):
        _check_sphere(head + file.read(1012), end - file.tell())
    if head[:4] != b"RIFF" or head[8:] != b"WAVE":
        return None
    tag = channels = rate = bits = per_second = 0
    for _ in range(100):
        if len(chunk := file.read(8)) < 8:
            break
        name, size = struct.unpack("<4sI", chunk)
        position = file.tell()
        if name == b"fmt " and len(body := file.read(min(size, 26))) >= 16:
            tag, channels, rate, per_second, _, bits = struct.unpack_from("<HHIIHH", body)
            if tag == 0xFFFE:
                tag = int.from_bytes(body[24:], "little")
        elif name == b"data" and channels:
            present = end - position
            unknown = size >= _UNKNOWN_SIZE or (size == 0 and file.read(4) not in (b"LIST", b"id3 "))
            if not unknown and size - present > per_second / 10:
                raise ValueError(f"cut short: it holds {present:,} of the {size:,} bytes that it declares")
            size = present if unknown else min(size, present)
            file.seek(position)
            if (tag, bits) == (1, 16):
                return _Pcm16(file, size, rate, channels)
            subtype = {(1, 8): "PCM_U8", (1, 24): "PCM_24", (1, 32): "PCM_32", (3, 32): "FLOAT"}.get(
                (tag, bits)
            )
            if unknown and subtype:
                return _Decoder(_Slice(file, position, size), "r", rate, channels, subtype, "LITTLE", "RAW")
            break
        file.seek(position + size + size % 2)
    return None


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
def _open(audio: Audio) -> Iterator[_Pcm16 | _Decoder]:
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
            file.seek(audio.offset)
            sound = _open_wav(file, end)
            if sound is None:
                whole = audio.size is None and not audio.pipe and not audio.path.lower().endswith(".raw")
                sound = _Decoder(
                    os.fsencode(audio.path) if whole else _Slice(file, audio.offset, end - audio.offset)
                )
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


def _span(sound: _Pcm16 | _Decoder, audio: Audio) -> tuple[int, int]:
    """First frame and frame count. Times are truncated to samples, as in Kaldi."""
    first = int(audio.start * sound.samplerate)
    last = sound.frames if audio.end is None else min(int(audio.end * sound.samplerate), sound.frames)
    if first < 0 or (first and first >= sound.frames):
        raise ValueError(
            f"it lasts {sound.frames / sound.samplerate:.2f} s, so nothing starts at {audio.start} s"
        )
    return first, max(last - first, 0)


def _native_blocks(sound: _Pcm16 | _Decoder, audio: Audio) -> Iterator[np.ndarray]:
    first, left = _span(sound, audio)
    if first:
        sound.seek(first)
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
            opened(Info(_span(sound, audio)[1] / sound.samplerate, sound.samplerate, sound.channels))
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
            sound.seek(first + frames - 1)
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
