"""Where the next recording starts in a file that was made by joining several with cat.

Each part's header gives its own length, so a decoder would stop at the first one's end without a word.
"""

import re
from typing import BinaryIO

_MP3_START = re.compile(rb"ID3[\2-\4]\0|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_OGG_PAGE = b"OggS\0"


def _at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _after_id3(file: BinaryIO, origin: int) -> int:
    head = _at(file, origin, 10)
    if not head.startswith(b"ID3") or len(head) < 10:
        return origin
    return origin + 10 + sum(byte << shift for byte, shift in zip(head[6:], (21, 14, 7, 0), strict=True))


def mp3_length_header(file: BinaryIO, origin: int) -> bytes | None:
    """The flags and counts of an MP3's Xing header, if it has one."""
    found = re.search(b"(?:Xing|Info)(.{12})", _at(file, _after_id3(file, origin), 200), re.DOTALL)
    return found[1] if found else None


def _next_mp3(file: BinaryIO, origin: int, end: int) -> int | None:
    header = mp3_length_header(file, origin)
    if not header or header[3] & 3 != 3:  # with no counts of frames and bytes, all of the file is decoded
        return None
    stop = _after_id3(file, origin) + int.from_bytes(header[8:], "big")
    if (tag := _at(file, stop, 16)).startswith(b"APETAGEX"):
        stop += 32 + int.from_bytes(tag[12:], "little")
    stop += 128 * (_at(file, stop, 3) == b"TAG")
    if not (start := _MP3_START.search(_at(file, stop, 4096))):
        return None
    stop += start.start()
    return stop if stop > origin and _after_id3(file, stop) + 200 < end else None


def last_ogg_page(file: BinaryIO, origin: int, end: int) -> bytes:
    """From the start of the last page to `end`."""
    first = max(origin, end - 2**16)
    return _OGG_PAGE + _at(file, first, end - first).rpartition(_OGG_PAGE)[2]


def _next_ogg(file: BinaryIO, origin: int, end: int) -> int | None:
    """Each recording has its own serial number, and a flag on its first page."""
    if last_ogg_page(file, origin, end)[14:18] == _at(file, origin + 14, 4):
        return None
    position, begun = origin, False
    while position < end and len(page := _at(file, position, 27)) == 27 and page.startswith(_OGG_PAGE):
        if page[5] & 2 and begun:
            return position
        begun = not page[5] & 2
        position += 27 + page[26] + sum(file.read(page[26]))
    return None


def _next_wav(file: BinaryIO, origin: int, end: int) -> int | None:
    stop = origin + 8 + int.from_bytes(_at(file, origin + 4, 4), "little")
    return stop if stop + 44 < end and _at(file, stop, 4) == b"RIFF" else None


def next_recording(file: BinaryIO, origin: int, end: int) -> int | None:
    """The first byte of the recording after the one at `origin`, if one starts before `end`."""
    head = _at(file, origin, 5)
    if head.startswith(b"RIFF"):
        return _next_wav(file, origin, end)
    if head == _OGG_PAGE:
        return _next_ogg(file, origin, end)
    return _next_mp3(file, origin, end) if _MP3_START.match(head) else None
