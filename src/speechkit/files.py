"""Reading text, fingerprinting, atomic writes and locks."""

import fcntl
import hashlib
import os
import re
import shlex
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path

from speechkit.errors import SpeechkitError

MAX_LINE = 1_000_000
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def read_lines(
    path: Path, *, compose: bool = True, on_error: Callable[[str], None] | None = None
) -> Iterator[tuple[int, str]]:
    """Yield (line number, stripped line) for each non-blank line of a UTF-8 file.

    Accents are composed (NFC) unless `compose` is off, as it must be for lines that hold file names.
    With `on_error`, a line that is not UTF-8 is reported to it and yielded with the bad bytes replaced.
    """
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            if len(line) > MAX_LINE:
                raise SpeechkitError(f"{path}:{number}: the line is over {MAX_LINE:,} characters long")
            if _NOT_TEXT.search(line):
                problem = f"{path}:{number}: not UTF-8 text; save the file as UTF-8"
                if on_error is None:
                    raise SpeechkitError(problem)
                on_error(problem)
                line = _NOT_TEXT.sub("\ufffd", line)
            # Joining files with cat leaves byte-order marks at the start of inner lines too.
            if line := line.lstrip("\ufeff").strip():
                yield number, unicodedata.normalize("NFC", line) if compose else line


def find_file(value: str, root: str) -> str:
    """The file that a line of text names. Accents get recomposed, and Windows writes backslashes."""
    if value.isascii() and "\\" not in value:
        return value if value.startswith("/") else os.path.join(root, value)
    names = [value, *(unicodedata.normalize(form, value.replace("\\", "/")) for form in ("NFC", "NFD"))]
    paths = [os.path.join(root, os.fsdecode(name.encode(errors="replace"))) for name in names]
    return next(filter(os.path.exists, paths), paths[0])


def walk(folder: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield (relative name, entry) of every visible file under `folder` in a fixed order, following links."""

    def visit(
        path: str, real: str, prefix: str, above: frozenset[str]
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        for entry in sorted(os.scandir(path), key=attrgetter("name")):
            if entry.name.startswith("."):
                continue
            if entry.is_file():
                yield prefix + entry.name, entry
            elif entry.is_dir():
                inner = os.path.realpath(entry) if entry.is_symlink() else os.path.join(real, entry.name)
                if inner not in above:
                    yield from visit(entry.path, inner, f"{prefix}{entry.name}/", above | {inner})

    top = os.path.realpath(folder)
    return visit(str(folder), top, "", frozenset([top]))


def digest(path: Path) -> str | None:
    """Fingerprint a file by its content and a folder by its names and sizes. None if absent."""
    if path.is_dir():
        index = hashlib.sha256()
        for name, entry in walk(path):
            index.update(b"%s\0%d\0" % (os.fsencode(name), entry.stat().st_size))
        return index.hexdigest()
    if not path.exists():
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def sync(path: Path) -> None:
    """Wait until a file is on the disk."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces the file `path` only if the block finishes."""
    if path.is_dir():
        raise SpeechkitError(f"{path} is a folder, so no file can be written there")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial.{path.name}")
    try:
        yield partial
        sync(partial)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def refuse_existing(output: Path) -> None:
    """For a command whose -o may name something that cannot be made again."""
    if output.exists():
        raise SpeechkitError(f"{output} exists; remove it, or give -o another name")


@contextmanager
def lock(path: Path, what: str, *, shared: bool = False) -> Iterator[None]:
    """Hold a lock that dies with this process, or fail at once naming its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a+", encoding="utf-8", errors="replace") as file:
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            raise SpeechkitError(
                f"{what} is in use by {file.read().strip() or 'another run'}. "
                "Wait for it, or use another name or work folder."
            ) from None
        file.truncate(0)
        command = shlex.join(["speechkit", *sys.argv[1:]])
        print(f"process {os.getpid()} on {os.uname().nodename} ({command})", file=file, flush=True)
        yield
