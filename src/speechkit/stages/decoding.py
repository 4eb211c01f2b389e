"""Stage 5 after the average: decoding the test set and scoring it."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from speechkit.config.asr import AsrConfig
from speechkit.data.fingerprints import list_fingerprint
from speechkit.data.source import Entry
from speechkit.errors import SpeechkitError, summary
from speechkit.files import write_text
from speechkit.pipeline.step import Input, Staged, Step

_OVERALL = re.compile(rb"^Overall -> (\S+) % N=(\d+) C=\d+ S=(\d+) D=(\d+) I=(\d+)", re.MULTILINE)


def steps(config: AsrConfig, work: Path) -> list[Step]:
    modes = config.decode.modes_for(config.loss)
    return [_decode(config, work, modes), _score(config, work, modes)]


def _decode(config: AsrConfig, work: Path, modes: Sequence[str]) -> Step:
    home, listed = work / "exp" / config.name, work / "data/test/data.list"
    decode = config.decode.model_copy(update={"modes": modes})

    def action(staged: Staged) -> None:
        import torch

        from speechkit.asr.decoding import decode_entries
        from speechkit.asr.engine import Engine
        from speechkit.asr.model.file import Model
        from speechkit.training.hardware import choose_device

        if config.jobs:
            torch.set_num_threads(config.jobs)
        entries = held_out(config, work, "test")
        engine = Engine(Model.load(home / "final.pt"), decode, choose_device(config.device))
        for mode, texts in decode_entries(engine, entries).items():
            write_hypotheses(texts, listed, staged(home / mode / "text"))

    inputs = {"final.pt": Input(home / "final.pt"), "test list": Input(listed, list_fingerprint)}
    if decode.hotwords:
        inputs["decode.hotwords"] = Input(decode.hotwords)
    settings = decode.settings("decode", without=("hotwords", "score_by"))
    return Step("decode", 5, home, action, [home / mode / "text" for mode in modes], inputs, settings)


def _score(config: AsrConfig, work: Path, modes: Sequence[str]) -> Step:
    home, reference = work / "exp" / config.name, work / "data/test/text"

    def action(staged: Staged) -> None:
        for mode in modes:
            score(config, reference, home / mode / "text", staged(home / mode / "wer"))

    inputs = {"test text": Input(reference)} | {f"{mode}/text": Input(home / mode / "text") for mode in modes}
    settings = config.text.settings("text") | {"decode.score_by": config.decode.score_by}
    reports = [home / mode / "wer" for mode in modes]
    return Step("score", 5, home, action, reports, inputs, settings, result=lambda: wer_table(reports))


def held_out(config: AsrConfig, work: Path, name: str) -> list[Entry]:
    """The utterances of dev or test, unless a new split has moved the model's training data there."""
    from speechkit.asr.train.index import trained_keys
    from speechkit.data.lists import read_list

    home, train = work / "exp" / config.name, work / "data/train/data.list"
    entries = list(read_list(work / "data" / name / "data.list", work, config.corpus.allow_pipes))
    seen = set() if config.average.checkpoint else trained_keys(home) & {entry.key for entry in entries}
    if seen and train.exists():  # an id that is still in train too may name other audio there
        seen -= {entry.key for entry in read_list(train, work, allow_pipes=True)}
    if seen:
        raise SpeechkitError(
            f"the model in {home} was trained on {len(seen)} utterance(s) that are now in {name} "
            f"({summary(sorted(seen))}). Restore the earlier split, or train again with --set name=NEW"
        )
    return entries


def write_hypotheses(texts: Mapping[str, str], listed: Path, output: Path) -> None:
    """Write the `text` table for the data.list `listed`."""
    if not texts:
        raise SpeechkitError(f"{listed} names no audio that can be read")
    write_text(output, "".join(f"{key} {texts[key]}".rstrip() + "\n" for key in sorted(texts)))


def by_character(config: AsrConfig, reference: Path) -> bool:
    """Whether errors are counted in characters."""
    from speechkit.asr.scoring import mostly_unspaced
    from speechkit.data.tables import read_texts

    by = config.decode.score_by
    return mostly_unspaced(read_texts(reference).values()) if by == "auto" else by == "char"


def score(config: AsrConfig, reference: Path, hypothesis: Path, output: Path) -> None:
    """Write a `wer` file, by word or by character as the config says."""
    from speechkit.asr.scoring import score_files

    score_files(reference, hypothesis, output, by_character(config, reference), config.text)


def wer_table(reports: Sequence[Path]) -> str:
    """A row for each MODE/wer file."""
    rows = [["mode", "WER %", "N", "sub", "del", "ins"]]
    for path in reports:
        with open(path, "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - 4096, 0))
            if not (found := _OVERALL.findall(file.read())):
                raise SpeechkitError(f"{path} has no Overall line; delete it to score again")
        rows.append([path.parent.name, *(field.decode() for field in found[-1])])
    return "\n".join(f"{name:<24}" + "".join(f"{cell:>8}" for cell in cells) for name, *cells in rows)
