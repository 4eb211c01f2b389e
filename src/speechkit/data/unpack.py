"""Unpacking an archive that nobody has vouched for."""

import gzip
import os
import shutil
import tarfile
import zlib
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import IO

from speechkit.errors import SpeechkitError
from speechkit.progress import Progress

MIN_LIMIT = 10_000_000
MEMBER_COST = 1024
"""Bytes counted for each member besides its content, so that empty files cannot be endless."""
_INNER = ".tar.gz", ".tgz"


class _Metered:
    """Counts the decompressed bytes, headers included, as tarfile reads them."""

    def __init__(self, file: IO[bytes], spend: Callable[[int], None]) -> None:
        self.file, self.spend = file, spend

    def read(self, size: int) -> bytes:
        data = self.file.read(size)
        self.spend(len(data))
        return data


def _extract(packed: IO[bytes], folder: Path, spend: Callable[[int], None], outer: bool) -> None:
    with gzip.open(packed) as plain:
        stream = _Metered(plain, spend)  # type: ignore[arg-type]
        with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16, encoding="utf-8") as tar:  # type: ignore[call-overload]
            for member in tar:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts:
                    raise ValueError(f"its member {member.name!r} would land outside the folder")
                if not (member.isdir() or member.isfile()) or member.issparse():
                    raise ValueError(f"its member {member.name!r} is a link or a special file")
                spend(MEMBER_COST)
                target = folder / name
                (target if member.isdir() else target.parent).mkdir(parents=True, exist_ok=True)
                if member.isfile() and outer and member.name.endswith(_INNER):
                    _extract(tar.extractfile(member), target.parent, spend, outer=False)
                elif member.isfile():
                    with open(target, "wb") as file:
                        shutil.copyfileobj(tar.extractfile(member), file, 2**20)
        while stream.read(2**20):  # gzip checks its length and checksum only at the very end
            pass


def unpack(archive: Path, folder: Path, max_ratio: float) -> None:
    """Unpack the plain files of a gzipped tar, and of those directly inside it, into a new folder."""
    size = archive.stat().st_size
    limit, spent = max(size * max_ratio, MIN_LIMIT), 0
    with open(archive, "rb") as packed, Progress(f"unpacking {archive.name}", size) as progress:

        def spend(count: int) -> None:
            nonlocal spent
            if (spent := spent + count) > limit:
                raise ValueError(
                    f"it unpacks to over {limit:,.0f} bytes, the limit from corpus.max_unpacked_ratio"
                )
            progress.advance(packed.tell() - progress.done)

        try:
            _extract(packed, folder, spend, outer=True)
        except ValueError as error:
            raise SpeechkitError(f"{archive} is refused: {error}") from None
        except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise SpeechkitError(
                f"{archive} is damaged ({error}). Delete it, and it is downloaded again"
            ) from None
    os.sync()  # one wait for all the files
