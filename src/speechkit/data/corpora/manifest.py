"""Tables with named columns: CSV, TSV and JSON Lines, in the styles of Common Voice, NeMo and WeNet."""

import csv
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from speechkit.data.tables import Problems
from speechkit.files import MAX_LINE

SUFFIXES = ".csv", ".tsv", ".jsonl", ".json", ".list"
COLUMNS = {
    "audio": "audio_filepath audio_path wav_filename wav_path wav audio path "
    "file_path filepath file_name filename file",
    "text": "text txt sentence transcript transcription normalized_text",
    "key": "key utt_id utterance_id utt id",
    "speaker": "speaker speaker_id spk spk_id client_id",
    "start": "start start_time",
    "end": "end end_time",
    "offset": "offset",
    "duration": "duration",
    "set": "split set subset",
}
"""The names that each column may have, best first."""
HEADER_LINES = 20

Row = dict[str, str]

_decode = json.JSONDecoder(strict=False, parse_constant=lambda _: None).decode  # pandas writes NaN for none
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')


@lru_cache(maxsize=64)
def _roles(names: tuple[str, ...]) -> dict[str, int]:
    """Which column plays each role."""
    plain = [re.sub(r"[\s_-]+", "_", name.strip().lower()) for name in names]
    found = (
        (role, [plain.index(name) for name in known.split() if name in plain])
        for role, known in COLUMNS.items()
    )
    return {role: places[0] for role, places in found if places}


def _complete(roles: dict[str, int]) -> bool:
    return "audio" in roles and "text" in roles


def _expected() -> str:
    audio, text = (", ".join(COLUMNS[role].split()) for role in ("audio", "text"))
    return f"one for the audio ({audio}) and one for the text ({text})"


def _header(lines: Iterable[str]) -> tuple[int, str, list[str]] | None:
    """Line number, delimiter and names of the header, which a title may precede."""
    for number, line in enumerate(itertools.islice(lines, HEADER_LINES), 1):
        for delimiter in "\t,;|":
            names = next(
                csv.reader([line[:100_000].replace("\0", "").rstrip("\r\n")], delimiter=delimiter), []
            )
            if _complete(_roles(tuple(names))):
                return number, delimiter, names
    return None


def looks_like_one(path: Path) -> bool:
    """Whether a file that might be anything begins as a manifest does."""
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        lines = file.read(MAX_LINE).strip().splitlines() or [""]
    try:
        return _complete(_roles(tuple(json.loads(lines[0]))))
    except (ValueError, TypeError, AttributeError, RecursionError):
        return _header(lines) is not None


def _json_rows(path: Path, problems: Problems) -> Iterator[tuple[str, Row]]:
    for number, line in problems.lines(path, compose=False):
        place = f"{path}:{number}"
        try:
            fields = _decode(line)
            roles, values = _roles(tuple(fields.keys())), list(fields.values())
            row = {role: "" if values[at] is None else str(values[at]) for role, at in roles.items()}
            "".join(row.values()).encode()  # an escape can spell half a character
        except (ValueError, AttributeError, RecursionError):
            problems.errors.append(f"{place}: expected one JSON object on each line")
            continue
        if not _complete(roles):
            problems.errors.append(f"{place}: expected two fields at least: {_expected()}")
        elif nested := [role for role, at in roles.items() if isinstance(values[at], dict | list)]:
            problems.errors.append(f"{place}: the {nested[0]} field must be a string or a number")
        else:
            yield place, row


def _table_rows(path: Path, problems: Problems) -> Iterator[tuple[str, Row]]:
    # The lines are read twice because empty cells at a line's edge, which read_lines strips, matter here.
    known = len(problems.errors)
    if not sum(1 for _ in problems.lines(path)) or len(problems.errors) > known:
        return
    with open(path, encoding="utf-8-sig") as file:
        if (header := _header(file)) is None:
            problems.errors.append(f"{path}:1: expected a header that names the columns: {_expected()}")
            return
        above, delimiter, names = header
        file.seek(0)
        roles, title = _roles(tuple(names)), list(itertools.islice(file, above))[-1]
        # Common Voice's TSV has no quoting, and sentences that open a quotation without closing it.
        literal = delimiter in "\t|" and '"' not in title
        reader = csv.reader(
            file,
            delimiter=delimiter,
            quoting=csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            place = f"{path}:{above + reader.line_num + 1}"
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                problems.errors.append(f"{place}: {error}; check the quotation marks")
                continue
            if not "".join(cells).strip() or [cell.lstrip("\ufeff") for cell in cells] == names:
                continue
            if len(cells) <= max(roles["audio"], roles["text"]) or "".join(cells[len(names) :]).strip():
                problems.errors.append(
                    f"{place}: {len(cells)} cells under {len(names)} columns; "
                    f"a cell is missing, or holds an unquoted {delimiter!r}"
                )
                continue
            row = {role: cells[at] for role, at in roles.items() if at < len(cells)}
            for role, cell in row.items():
                if literal and _QUOTED.fullmatch(cell):  # as a spreadsheet saves commas and quotation marks
                    row[role] = cell[1:-1].replace('""', '"')
            yield place, row


def read_rows(path: Path, problems: Problems) -> Iterator[tuple[str, Row]]:
    """Each row's file and line, and its cells by role."""
    return (_table_rows if path.suffix.lower() in (".csv", ".tsv") else _json_rows)(path, problems)
