"""WeNet's tar shards: KEY.txt then KEY.wav for each utterance."""

import hashlib
import json
import os
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from speechkit.data.fingerprints import INDEX_SUFFIX, file_size
from speechkit.data.source import SUFFIXES, Audio, Entry
from speechkit.errors import SpeechkitError
from speechkit.files import MAX_LINE

VERSION = 1


def write_shard(path: Path, utterances: Iterable[tuple[str, str, bytes, float]]) -> int:
    """Write (key, text, WAV file, seconds) records as a shard with its index, and return their count."""
    members = []
    content = hashlib.sha256()
    with open(path, "wb") as file:
        for key, text, wav, seconds in utterances:
            for name, data in (f"{key}.txt", text.encode()), (f"{key}.wav", wav):
                header = tarfile.TarInfo(name)
                header.size = len(data)
                block = header.tobuf(tarfile.PAX_FORMAT, "utf-8")
                offset = file.tell() + len(block)
                file.writelines((block, data, bytes(-len(data) % tarfile.BLOCKSIZE)))
                content.update(block)
                content.update(data)
            members.append((key, text, offset, len(wav), seconds))
        file.write(bytes(2 * tarfile.BLOCKSIZE))
        summary = {"version": VERSION, "size": file.tell(), "sha256": content.hexdigest()}
    index = f"{json.dumps(summary)}\n{json.dumps(members, ensure_ascii=False)}\n"
    Path(f"{path}{INDEX_SUFFIX}").write_text(index, encoding="utf-8")
    return len(members)


def _indexed(path: str) -> list[Entry] | None:
    """The members from the index, unless it is absent or describes another file."""
    try:
        with open(path + INDEX_SUFFIX, "rb") as file:
            summary, members = map(json.loads, file)
        if (summary["version"], summary["size"]) != (VERSION, file_size(path)):
            return None
        return [
            Entry(key, text, Audio(path, offset=at, size=size), seconds)
            for key, text, at, size, seconds in members
        ]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _scanned(path: str) -> Iterator[Entry]:
    texts: dict[str, str] = {}
    sounds: dict[str, Audio] = {}
    with tarfile.open(path, "r:", encoding="utf-8") as tar, open(path, "rb") as file:
        for member in tar:
            key, suffix = os.path.splitext(member.name.removeprefix("./"))
            if not member.isfile() or os.path.basename(key).startswith("._"):
                continue
            if suffix.lower() in SUFFIXES:
                sounds[key] = Audio(path, offset=member.offset_data, size=member.size)
            elif suffix.lower() == ".txt":
                data = os.pread(file.fileno(), min(member.size, 4 * MAX_LINE), member.offset_data)
                texts[key] = " ".join(data.decode("utf-8-sig").split())
        # tarfile takes a cut between two members for the end.
        if os.pread(file.fileno(), tarfile.BLOCKSIZE, tar.offset) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("no end mark")
    if odd := sorted(texts.keys() ^ sounds.keys()):
        raise SpeechkitError(f"{path}: {odd[0]} lacks its text or its audio")
    return (Entry(key, text, sounds[key], None) for key, text in texts.items())


def read_shard(path: str) -> Iterable[Entry]:
    """The utterances of a shard, each with the byte range of its audio."""
    try:
        return _indexed(path) or _scanned(path)
    except tarfile.TarError as error:
        raise SpeechkitError(
            f"{path}: the shard is cut short, damaged or compressed ({error}). Decompress it, "
            "or make it again with `speechkit list --force`"
        ) from None
    except UnicodeDecodeError:
        raise SpeechkitError(f"{path}: a transcript in the shard is not UTF-8") from None
    except OSError as error:
        raise SpeechkitError(f"{path}: cannot read the shard: {error.strerror}") from None
