"""Opening audio containers, making up for the places where libsndfile is slow or too trusting."""

import bisect
import io
import math
import os
import re
import struct
from typing import BinaryIO

import numpy as np
import soundfile

from speechkit.data.hush import hushed
from speechkit.data.joins import last_ogg_page, mp3_length_header, next_recording

MP3_LEAD, VORBIS_PAGE = 2**14, 2**18
"""In samples."""
_UNKNOWN_SIZE = 0x7FFF0000
"""Programs that write WAV to a pipe declare 0 bytes, or at least this many."""


class _Pcm16:
    """Plain 16-bit WAV data. Most corpora are this, and it opens several times faster without libsndfile."""

    format, estimate = "WAV", 0

    def __init__(self, file: BinaryIO, size: int, samplerate: int, channels: int) -> None:
        self.file, self.samplerate, self.channels = file, samplerate, channels
        self.origin, self.frames = file.tell(), size // (2 * channels)

    def go_to(self, frame: int) -> None:
        self.file.seek(self.origin + 2 * self.channels * frame)

    def take(self, frames: int) -> np.ndarray:
        left = self.frames - (self.file.tell() - self.origin) // (2 * self.channels)
        block = np.empty((min(frames, left), self.channels), "<i2")
        return block[: self.file.readinto(block) // (2 * self.channels)]  # type: ignore[attr-defined]

    def close(self) -> None:
        """The file belongs to the caller."""


class _Decoder(soundfile.SoundFile):
    estimate = 0
    """A guess at the frames, where `frames` is only an upper bound."""

    @hushed()
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)

    def seekable(self) -> bool:
        return False  # or soundfile seeks after every read, which is slow and makes MP3 click

    @hushed()
    def go_to(self, frame: int) -> None:
        """Jump to where the decoder lands true, and decode the rest of the way.

        An MP3 frame borrows bits from earlier ones, so the first few after a jump come out as silence.
        A jump into the last page of a Vorbis file misses its place.
        """
        landing = frame - MP3_LEAD * (self.format == "MP3")
        if self.subtype == "VORBIS":
            landing = min(frame, self.frames - VORBIS_PAGE)
        self.take(frame - self.seek(max(landing, 0)))

    @hushed()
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


class _Stretched(_Slice):
    """Seems many times its length: an MP3 with no length header is otherwise cut off at the length that
    its first frame's bit rate suggests."""

    def seek(self, offset: int, whence: int = 0) -> int:
        return super().seek(offset + 40 * self.size * (whence == os.SEEK_END), whence)

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self.tell() <= self.size:
            return super().readinto(buffer)
        buffer[:] = bytes(len(buffer))  # the decoder looks for a tag at the end
        return len(buffer)


def _check_ogg(page: bytes) -> None:
    """libsndfile would take an Ogg file whose last page is cut for a shorter one."""
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise ValueError("the file is cut short")


def _check_sphere(sphere: _Slice) -> None:
    """The same for SPHERE."""
    header = sphere.read(1024)
    sizes = re.findall(rb"(?:sample_count|channel_count|sample_n_bytes) -i (\d{1,18})", header)
    if len(sizes) == 3 and sphere.size - len(header) < 0.99 * math.prod(map(int, sizes)):
        raise ValueError("the file is cut short")


def _open_wav(file: BinaryIO, end: int) -> _Pcm16 | _Decoder | None:
    """Check a WAV file's length and open it, unless libsndfile can do that unaided."""
    head = file.read(12)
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


def _open_one(file: BinaryIO, origin: int, end: int, path: str | None = None) -> _Pcm16 | _Decoder:
    file.seek(origin)
    if (sound := _open_wav(file, end)) is not None:
        return sound
    part = file, origin, end - origin
    # soundfile takes the name .raw to mean that there is no header.
    sound = _Decoder(os.fsencode(path) if path and not path.lower().endswith(".raw") else _Slice(*part))
    position = file.tell()
    if sound.format == "OGG":
        _check_ogg(last_ogg_page(file, origin, end))
    elif sound.format == "NIST":
        _check_sphere(_Slice(*part))
    elif sound.format == "MP3" and not mp3_length_header(file, origin):
        estimate = sound.frames
        sound.close()
        sound = _Decoder(_Stretched(*part))
        sound.estimate = estimate
        return sound
    file.seek(position)
    return sound


class _Joined:
    """Recordings that follow each other in a file, as one. They share the file, so one is open at a time."""

    def __init__(self, file: BinaryIO, edges: list[int]) -> None:
        self.file, self.edges, self.part = file, edges, 0
        self.sound = _open_one(file, edges[0], edges[1])
        self.format, self.samplerate, self.channels = (
            self.sound.format,
            self.sound.samplerate,
            self.sound.channels,
        )
        self.starts, self.estimate = [0], 0
        for part in range(len(edges) - 1):
            self._open(part)
            if (self.sound.samplerate, self.sound.channels) != (self.samplerate, self.channels):
                raise ValueError("it joins recordings with different rates or channels; convert them first")
            self.starts.append(self.starts[-1] + self.sound.frames)
            self.estimate += self.sound.estimate or self.sound.frames
        self.frames = self.starts.pop()
        self._open(0)

    def _open(self, part: int) -> None:
        self.sound.close()
        self.part, self.sound = part, _open_one(self.file, self.edges[part], self.edges[part + 1])

    def go_to(self, frame: int) -> None:
        self._open(bisect.bisect(self.starts, frame) - 1)
        self.sound.go_to(frame - self.starts[self.part])

    def take(self, frames: int) -> np.ndarray:
        while not len(block := self.sound.take(frames)) and self.part + 1 < len(self.starts):
            self._open(self.part + 1)
        return block

    def close(self) -> None:
        self.sound.close()


Sound = _Pcm16 | _Decoder | _Joined


def open_sound(file: BinaryIO, origin: int, end: int, path: str | None) -> Sound:
    """Open the bytes from `origin` to `end`. A whole file is quicker to decode from its `path`."""
    edges = [origin]
    while edge := next_recording(file, edges[-1], end):
        edges.append(edge)
    return _Joined(file, [*edges, end]) if len(edges) > 1 else _open_one(file, origin, end, path)
