"""Commands that use a model file with no work folder: transcribe, align and import-wenet."""

import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from speechkit.errors import ConfigError, SpeechkitError
from speechkit.files import read_lines, refuse_existing, write_text

log = logging.getLogger(__name__)

SUFFIXES = {"text": ".txt", "json": ".json", "srt": ".srt", "ctm": ".ctm", "textgrid": ".TextGrid"}

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file, such as exp/NAME/final.pt.")]
Format = Annotated[
    Literal["text", "json", "srt", "ctm", "textgrid"],
    typer.Option(
        "--format", case_sensitive=False, help="All but text have word times; json has a line per file."
    ),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[Literal["auto", "fp32", "bf16"], typer.Option(help="The network's arithmetic.")]


def transcribe(
    model: ModelPath,
    audio: Annotated[
        list[Path], typer.Argument(metavar="AUDIO", help="Audio files, folders or wav.scp tables.")
    ],
    mode: Annotated[
        Literal["ctc_greedy_search", "ctc_prefix_beam_search", "attention", "attention_rescoring"] | None,
        typer.Option(help="The search [default: attention_rescoring]."),
    ] = None,
    format_: Format = "text",
    output_dir: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output-dir", metavar="DIR", help="Write a file per recording, named by its key."
        ),
    ] = None,
    nbest: Annotated[
        int, typer.Option(min=1, metavar="N", help="Alternatives for each segment, in json.")
    ] = 1,
    hotwords: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Phrases to favour, one per line.")
    ] = None,
    graph: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Search this graph, such as data/lang_test.")
    ] = None,
    lm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fuse this ARPA or KenLM model into the beam search.")
    ] = None,
    precision: Precision = "auto",
    device: Device = "auto",
    sets: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A decode setting, such as beam=20 or hotword_boost=5."
        ),
    ] = None,
    allow_pipes: Annotated[
        bool, typer.Option("--allow-pipes", help="Run the commands in a wav.scp.")
    ] = False,
) -> None:
    """Transcribe recordings. They can have any length, rate and channel count."""
    from speechkit.asr.formats import FORMATS
    from speechkit.asr.inputs import find_audio
    from speechkit.config.layers import read_option

    settings: dict[str, Any] = {"precision": precision, "hotwords": hotwords or (), "graph": graph, "lm": lm}
    for option in sets or []:
        for key, given in read_option(option).items():
            settings[key.removeprefix("decode.").removeprefix("runtime.")] = given.value
    sources = find_audio(audio, allow_pipes)
    if format_ in ("srt", "textgrid") and len(sources) > 1 and not output_dir:
        raise ConfigError(f"{format_} holds one recording; give -o DIR for these {len(sources)}")
    if nbest > 1 and format_ != "json":
        raise ConfigError("--nbest needs --format json")
    if output_dir:
        _check_targets(output_dir, [key + SUFFIXES[format_] for key, _ in sources])
    # Nearly every batch has a new shape, so oneDNN's default of 1,024 compiled kernels only costs memory.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")  # torch's own cache of them, one for each thread

    from speechkit.asr.recognizer import Recognizer

    recognizer = Recognizer.load(model, **{"mode": mode, "device": device, **settings})
    failed = 0
    for transcript in recognizer.run(sources, nbest, timed=format_ != "text"):
        if transcript.error:
            failed += 1
            print(f"error: {transcript.error}", file=sys.stderr)
        elif output_dir:
            write_text(output_dir / (transcript.key + SUFFIXES[format_]), FORMATS[format_](transcript))
        else:
            print(FORMATS[format_](transcript), end="", flush=True)
    if failed:
        raise SpeechkitError(f"{failed} of {len(sources)} recordings could not be read")


def _check_targets(folder: Path, names: list[str]) -> None:
    for name in names:
        if name.startswith("/") or ".." in name.split("/"):
            raise SpeechkitError(f"the key of {name} would lead out of {folder}; change it in the table")
        refuse_existing(folder / name)


def align(
    model: ModelPath,
    audio: Annotated[Path, typer.Argument(metavar="AUDIO", help="One recording.")],
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="All that is said: the words, or a file of them.")
    ],
    format_: Format = "ctm",
    precision: Precision = "auto",
    device: Device = "auto",
) -> None:
    """Time the words of a given transcript."""
    from speechkit.asr.formats import FORMATS
    from speechkit.asr.inputs import key_of

    if os.path.isfile(text) or text.lower().endswith((".txt", ".lab")) or ("/" in text and " " not in text):
        text = " ".join(line for _, line in read_lines(Path(text)))
        key, *words = text.split(None, 1) or [""]
        if words and key == key_of(audio.stem) and not key.isalpha():  # a line of a Kaldi table
            text = words[0]

    from speechkit.asr.recognizer import Recognizer

    recognizer = Recognizer.load(model, device=device, precision=precision)
    print(FORMATS[format_](recognizer.align(audio, text)), end="")


def import_wenet(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="Holds train.yaml, a checkpoint, units and CMVN.")
    ],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="The model file to write.")],
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="[default: final.pt, else the only avg_N.pt or .pt]")
    ] = None,
    units: Annotated[
        Path | None, typer.Option(metavar="FILE", help="[default: units.txt, lang_char.txt or words.txt]")
    ] = None,
    bpe_model: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: the only .model]")] = None,
) -> None:
    """Convert a WeNet model. It can then be decoded, fine-tuned or exported like any other."""
    refuse_existing(output)

    from speechkit.asr import wenet

    wenet.import_wenet(folder, checkpoint, units, bpe_model).save(output)
    log.info("wrote %s", output)


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: speechkit transcribe exp/tiny/final.pt talk.mp3 --format srt")(transcribe)
    app.command(
        epilog='Example: speechkit align exp/tiny/final.pt call.wav "see the green door" --format textgrid'
    )(align)
    app.command(epilog="Example: speechkit import-wenet wenet/conformer -o model.pt")(import_wenet)
