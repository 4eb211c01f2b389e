"""Units: text to ids and back, and learning the table from transcripts."""

import base64
import io
import logging
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import sentencepiece

from speechkit.config.corpus import TextConfig, TokenConfig
from speechkit.data.text import UNSPACED, WORD, normalize
from speechkit.errors import ConfigError, SpeechkitError, check_version
from speechkit.files import read_lines

log = logging.getLogger(__name__)

SPACE = "▁"
SPECIAL = ("<blank>", "<unk>", "<sos/eos>")
VERSION = 1

_SPARE_SPACE = re.compile(f" (?=[{UNSPACED}])|(?<=[{UNSPACED}]) ")
_SCRIPT_CHANGE = re.compile(
    rf"(?<=[{UNSPACED}])(?<=\w)(?=[^\W{UNSPACED}])|(?<=[^\W{UNSPACED}])(?=[{UNSPACED}])(?=\w)"
)
_UNSPACED_RUN = re.compile(f"([{UNSPACED}]+)")
_UNKNOWN = re.compile("<unk>", re.IGNORECASE)


def _runs(text: str, kind: str) -> list[str]:
    """Cut normalised text into runs: those at even places go to SentencePiece, the others by character."""
    if kind == "mixed":
        return _UNSPACED_RUN.split(text)
    if not text.isascii():
        text = _SPARE_SPACE.sub("", text)
    return ["", text.replace(" ", SPACE)] if kind == "char" else [text]


class Tokenizer:
    """A unit table, with the SentencePiece model (`pieces`) unless `kind` is char."""

    def __init__(
        self,
        units: Sequence[str],
        kind: str = "char",
        pieces: bytes | None = None,
        text: TextConfig | None = None,
        sos: int | None = None,
        eos: int | None = None,
    ) -> None:
        self.units, self.kind, self.pieces, self.text = list(units), kind, pieces, text or TextConfig()
        self.ids = {unit: index for index, unit in enumerate(self.units)}
        self.blank = self._find("<blank>", "<blk>", default=0)
        self.unk = self._find("<unk>", "<UNK>", default=1)
        self.sos = self._find("<sos/eos>", "<sos>", default=len(units) - 1) if sos is None else sos
        self.eos = self._find("<sos/eos>", "<eos>", default=len(units) - 1) if eos is None else eos
        self._model = sentencepiece.SentencePieceProcessor(model_proto=pieces) if pieces else None
        self._spelling = [unit.replace(SPACE, " ") for unit in self.units]
        for index in self.blank, self.sos, self.eos:
            self._spelling[index] = ""

    def _find(self, *names: str, default: int) -> int:
        return next((self.ids[name] for name in names if name in self.ids), default)

    def __len__(self) -> int:
        return len(self.units)

    def encode(self, text: str) -> list[int]:
        """Normalise and spell a text. What the table lacks becomes `unk`."""
        ids: list[int] = []
        for index, part in enumerate(_UNKNOWN.split(normalize(text, self.text))):
            if index:
                ids.append(self.unk)
            for place, run in enumerate(_runs(part, self.kind)):
                units: Iterable[str] = run
                if place % 2 and SPACE not in self.ids:
                    units = run.replace(SPACE, "")
                elif run and not place % 2:
                    if self._model is None:
                        raise SpeechkitError(
                            "this model came without its SentencePiece file, so it cannot spell text"
                        )
                    units = self._model.encode(run, out_type=str)
                ids += [self.ids.get(unit, self.unk) for unit in units]
            if self._model and part.endswith(" ") and SPACE in self.ids:  # the space before a written <unk>
                ids.append(self.ids[SPACE])
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        """The text, with spaces between words but none between Chinese characters."""
        text = " ".join("".join([self._spelling[index] for index in ids]).split())
        return text if text.isascii() else _SCRIPT_CHANGE.sub(" ", _SPARE_SPACE.sub("", text))

    def words(self, ids: Iterable[int]) -> list[tuple[str, int, int]]:
        """Each word with the places in `ids` of its first and last unit. A Chinese character is a word."""
        spelt = [self._spelling[index] for index in ids]
        owner = [place for place, unit in enumerate(spelt) for _ in unit]
        return [
            (word[0], owner[word.start()], owner[word.end() - 1]) for word in WORD.finditer("".join(spelt))
        ]

    def table(self) -> str:
        """The text of lang_char.txt."""
        return "".join(f"{unit} {index}\n" for index, unit in enumerate(self.units))

    def state(self) -> dict[str, Any]:
        """Everything, as plain values for a model file."""
        pieces = base64.b64encode(self.pieces or b"").decode()
        values = {"units": self.units, "kind": self.kind, "pieces": pieces, "sos": self.sos, "eos": self.eos}
        return {"version": VERSION, **values, **self.text.model_dump()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        check_version("the vocabulary", state["version"], VERSION)
        text = TextConfig(case=state["case"], punctuation=state["punctuation"])
        pieces = base64.b64decode(state["pieces"]) or None
        return cls(state["units"], state["kind"], pieces, text, state["sos"], state["eos"])

    @classmethod
    def read(
        cls,
        units_path: Path,
        pieces_path: Path | None,
        kind: str,
        text: TextConfig,
        sos: int | None = None,
        eos: int | None = None,
    ) -> Self:
        """Load `unit id` lines and, unless `kind` is char, a SentencePiece model."""
        units = read_units(units_path)
        pieces = pieces_path.read_bytes() if pieces_path and kind != "char" else None
        try:
            if pieces == b"":
                raise RuntimeError
            return cls(units, kind, pieces, text, sos, eos)
        except RuntimeError:
            raise SpeechkitError(f"{pieces_path}: not a SentencePiece model") from None


def read_units(path: Path) -> list[str]:
    """The units of a table, by id."""
    units: dict[int, str] = {}
    seen: set[str] = set()
    for number, line in read_lines(path, compose=False):
        fields = line.split()
        if len(fields) > 2 or not fields[-1].isdecimal() or len(fields[-1]) > 9:
            raise SpeechkitError(f"{path}:{number}: expected a unit and its id")
        if len(fields) == 1:  # other tools let wide spaces into their tables; no text is spelt with them here
            fields.insert(0, f"<space{fields[0]}>")
        if int(fields[1]) in units or fields[0] in seen:
            raise SpeechkitError(
                f"{path}:{number}: the unit {fields[0]} or the id {fields[1]} is listed twice"
            )
        units[int(fields[1])] = fields[0]
        seen.add(fields[0])
    if (gap := next(index for index in range(len(units) + 1) if index not in units)) < max(len(units), 3):
        raise SpeechkitError(f"{path}: no unit has the id {gap}; ids must run from 0 without gaps")
    return [units[index] for index in range(len(units))]


def _learn_pieces(words: Counter[str], vocab_size: int | None) -> bytes:
    least = len({SPACE}.union(*words))
    size = vocab_size or min(max(words.total() // 200, least + 30), max(5000, least + 1000))
    if size < least:
        raise ConfigError(
            f"tokens.vocab_size is {size}, but the transcripts hold {least} distinct characters. Set it to "
            f"{least} or more, or use tokens.type char or mixed"
        )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word[:1000]}\t{count}" for word, count in sorted(words.items())),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=min(size, least + sum(map(len, words))) + 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        required_chars="".join(sorted(set().union(*words))),
        normalization_rule_name="identity",
        split_by_unicode_script=False,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    found = len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())) - 1
    if vocab_size and found < vocab_size:
        log.warning(
            "tokens.vocab_size is %d, but the transcripts give only %d pieces; using those", size, found
        )
    return model.getvalue()


def learn(texts: Iterable[str], config: TokenConfig, text: TextConfig) -> Tokenizer:
    """Make the units that spell all of `texts`. The result does not depend on their order."""
    units: set[str] = set()
    words: Counter[str] = Counter()
    for line in texts:
        for part in _UNKNOWN.split(normalize(line, text)):
            runs = _runs(part, config.type)
            units.update(*runs[1::2])
            if spaced := " ".join(runs[::2]).split():
                words.update(spaced)
    if not units and not words:
        raise SpeechkitError("every training transcript is empty, so there are no units to learn")
    pieces = None
    if config.type != "char":
        pieces = _learn_pieces(words or Counter("A"), config.vocab_size if words else None)
        model = sentencepiece.SentencePieceProcessor(model_proto=pieces)
        units.update(model.id_to_piece(index) for index in range(1, len(model)) if words)
    return Tokenizer([*SPECIAL, *sorted(units - set(SPECIAL))], config.type, pieces, text)
