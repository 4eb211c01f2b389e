"""Stages -1 to 3 of a recognition recipe: from a corpus to what training reads."""

import logging
import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from speechkit.config.asr import AsrConfig
from speechkit.data.corpora import READERS, custom, tiny
from speechkit.data.corpora.layout import tree_fingerprint
from speechkit.data.corpora.sources import may_have_segments
from speechkit.data.fingerprints import scp_fingerprint
from speechkit.data.source import Audio, as_text, stored
from speechkit.data.tables import (
    SETS,
    Problems,
    folder_tables,
    join,
    read_lexicon,
    read_sounds,
    read_texts,
)
from speechkit.errors import ConfigError, SpeechkitError
from speechkit.pipeline.ledger import Record
from speechkit.pipeline.step import Input, Staged, Step
from speechkit.stages import download

log = logging.getLogger(__name__)


def steps(config: AsrConfig, work: Path) -> list[Step]:
    work = Path(os.path.abspath(work))
    folder = config.corpus.dir or work / "downloads"
    with_audio = partial(scp_fingerprint, root=str(work))
    sounds = {
        name: {
            f"data/{name}/wav.scp": Input(work / "data" / name / "wav.scp"),
            f"the {name} audio": Input(work / "data" / name / "wav.scp", with_audio, bulk=True),
            f"data/{name}/segments": Input(work / "data" / name / "segments", optional=True),
        }
        for name in SETS
    }
    return [
        download.step(config.corpus, folder, work),
        _prepare(config, folder, work),
        _cmvn(config, work, sounds["train"]),
        _dict(config, work),
        _list(config, work, {key: source for inputs in sounds.values() for key, source in inputs.items()}),
    ]


def _write(path: Path, lines: Iterable[str]) -> None:
    with open(path, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.writelines(lines)


def _dropped(problems: Problems, work: Path) -> Iterable[str]:
    """One line for each utterance left out, the same wherever the work folder is."""
    lines = (
        f"{key}\t{reason}\t{as_text(detail.replace(f'{work}/', ''))}\n"
        for reason, key, detail in problems.dropped
    )
    return sorted(lines)


def _prepare(config: AsrConfig, folder: Path, work: Path) -> Step:
    corpus, data = config.corpus, work / "data"
    reader = READERS.get(corpus.kind)
    wavs, lexicon, dropped = (data / "local" / name for name in ("wav", "lexicon.txt", "dropped.txt"))
    tables = ["wav.scp", "text", "utt2spk", "utt2dur"]
    # Segments written for an earlier corpus must be emptied, or they would cut this one.
    earlier = Record.read(data / ".ledger" / "prepare.json")
    if (earlier and "train/segments" in earlier.outputs) or (reader is custom and may_have_segments(folder)):
        tables.append("segments")
    outputs = [*(data / name / table for name in SETS for table in tables), lexicon, dropped]
    settings = corpus.settings(
        "corpus", without=("url", "remove_archive", "max_unpacked_ratio", "sizes", "sha256", "dir")
    )
    if reader:
        inputs = {
            "the corpus": Input(folder, partial(reader.fingerprint, config=corpus)),
            "the lexicon": Input(reader.lexicon(folder), optional=True),
        }
        settings["corpus.dir"] = stored(Audio(f"{folder}/"), str(work))  # wav.scp follows a moved corpus
    else:
        inputs = {"the corpus": Input(tiny.FOLDER, lambda path: tree_fingerprint([path]))}
        outputs.append(wavs)

    def check() -> None:
        if corpus.kind in ("an4", "custom") and corpus.dir is None:
            raise ConfigError("corpus.dir is not set. Say where the corpus is, as in --set corpus.dir=FOLDER")
        if corpus.kind in ("an4", "custom") and not folder.exists():
            raise ConfigError(f"corpus.dir is {folder}, which does not exist")
        if reader is custom and folder.resolve() in [(data / name).resolve() for name in ("", *SETS)]:
            raise ConfigError(
                f"corpus.dir is {folder}, where stage 0 writes its own tables. Add --work-dir NEW, "
                "or rename the corpus's folder"
            )

    def action(staged: Staged) -> None:
        from speechkit.data.prepare import prepare

        problems = Problems()
        given = reader.read(folder, corpus, problems) if reader else tiny.unpack(staged(wavs))
        for name, utterances in prepare(given, corpus, config.jobs, problems).items():
            if not reader:
                utterances = [u._replace(audio=Audio(str(wavs / f"{u.key}.wav"))) for u in utterances]
            lines = folder_tables(utterances, str(work))
            for table in tables:
                _write(staged(data / name / table), lines[table])
        source = reader and reader.lexicon(folder)
        entries = read_lexicon(source) if source and source.exists() else ()
        _write(staged(lexicon), (" ".join(entry) + "\n" for entry in entries))
        _write(staged(dropped), _dropped(problems, work))
        if problems.dropped:
            log.info("%s lists the %d left out", dropped, len(problems.dropped))

    return Step("prepare", 0, data, action, outputs, inputs, settings, check=check)


def _cmvn(config: AsrConfig, work: Path, inputs: dict[str, Input]) -> Step:
    folder = work / "data" / "train"
    output = folder / "global_cmvn"

    def action(staged: Staged) -> None:
        problems = Problems()
        utterances = sorted(read_sounds(folder, str(work), config.corpus.allow_pipes, problems).values())
        problems.refuse()
        from speechkit.data.statistics import accumulate

        stats = accumulate(utterances, config.features, config.corpus.max_unreadable, config.jobs, problems)
        problems.warn()
        stats.moments(folder / "wav.scp")
        _write(staged(output), [stats.to_json()])

    return Step("cmvn", 1, work / "data", action, [output], inputs, config.features.settings("features"))


def _dict(config: AsrConfig, work: Path) -> Step:
    text, folder = work / "data" / "train" / "text", work / "data" / "dict"
    units, pieces = folder / "lang_char.txt", folder / "bpe.model"

    def action(staged: Staged) -> None:
        from speechkit.data.tokens import learn

        tokenizer = learn(read_texts(text).values(), config.tokens, config.text)
        _write(staged(units), [tokenizer.table()])
        if tokenizer.pieces:
            staged(pieces).write_bytes(tokenizer.pieces)
        log.info("%d units", len(tokenizer.units))

    outputs = [units] if config.tokens.type == "char" else [units, pieces]
    settings = config.tokens.settings("tokens") | config.text.settings("text")
    return Step("dict", 2, work / "data", action, outputs, {"data/train/text": Input(text)}, settings)


def _list(config: AsrConfig, work: Path, sounds: dict[str, Input]) -> Step:
    data, sharded = work / "data", config.data.type == "shard"
    dropped = data / "local" / "unlisted.txt"
    settings = {"data.type": config.data.type} | config.text.settings("text")
    if sharded:
        settings |= config.data.settings("data") | {"features.sample_rate": config.features.sample_rate}

    def write_set(name: str, staged: Staged, problems: Problems) -> None:
        from speechkit.data.listing import write_raw, write_shards
        from speechkit.data.survey import leave_out
        from speechkit.data.text import close_up, normalize

        folder = data / name
        joined = join(
            read_sounds(folder, str(work), config.corpus.allow_pipes, problems), folder / "text", problems
        )
        problems.refuse()
        if not joined:
            raise SpeechkitError(f"{folder} has no utterance with both audio and a transcript")
        # The text goes in as the units spell it, since WeNet neither normalises nor drops spaces.
        utterances = sorted(u._replace(text=close_up(normalize(u.text, config.text))) for u in joined)
        if sharded:
            size, rate = config.data.shard_size, config.features.sample_rate
            shards, faults = write_shards(
                name, utterances, staged(folder / "shards"), size, rate, config.jobs
            )
            _write(staged(folder / "data.list"), (f"data/{name}/shards/{shard}\n" for shard in shards))
        else:
            faults = write_raw(name, utterances, staged(folder / "data.list"), str(work), config.jobs)
        leave_out(name, faults, len(utterances), config.corpus.max_unreadable, problems)

    def action(staged: Staged) -> None:
        problems = Problems()
        for name in SETS:
            write_set(name, staged, problems)
        problems.warn()
        _write(staged(dropped), _dropped(problems, work))

    outputs = [data / name / output for name in SETS for output in ["data.list", "shards"][: 1 + sharded]]
    inputs = sounds | {f"data/{name}/text": Input(data / name / "text") for name in SETS}
    return Step("list", 3, data, action, [*outputs, dropped], inputs, settings)
