"""Using labels and voices outside a recipe."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from speechkit.errors import ConfigError
from speechkit.files import atomic, refuse_existing, write_text

app = typer.Typer(
    help="Speak, turn labels into features, or import from Merlin.",
    epilog='Example: speechkit tts say exp/tiny_tts/voice.pt --text "Hello there." -o hello.wav',
    no_args_is_help=True,
    rich_markup_mode=None,
)


class Targets(StrEnum):
    state = "state"
    phone = "phone"


Durations = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A float32 .dur file with each line's frames, to use instead of its times."
    ),
]
Extra = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A float32 file of further per-frame inputs.")
]


def _check_output(output: Path, suffix: str) -> None:
    if output.suffix.lower() != suffix:
        raise ConfigError(f"-o {output}: the name must end in {suffix}")


@app.command(epilog="Example: speechkit tts labels a.lab --questions radio.hed -o a.npy")
def labels(
    label: Annotated[Path, typer.Argument(metavar="LABEL", help="An HTS label file.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.npy", help="The matrix to write.")],
    questions: Annotated[Path | None, typer.Option(metavar="FILE", help="The .hed question file.")] = None,
    subphone_feats: Annotated[
        str,
        typer.Option(
            metavar="KIND",
            help="full, minimal_frame, state_only, frame_only, uniform_state, minimal_phoneme, coarse_coding "
            "or none. auto is full for state-aligned labels and coarse_coding for phone-aligned ones.",
        ),
    ] = "auto",
    frame_features: Annotated[bool, typer.Option(help="A row per frame, or else per phone or state.")] = True,
    shift_ms: Annotated[float, typer.Option(min=1, max=20, metavar="MS", help="The frame shift.")] = 5.0,
    durations: Durations = None,
    extra: Extra = None,
    silence: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave out phones that match, such as '*-sil+*'."),
    ] = None,
    duration_targets: Annotated[
        Targets | None, typer.Option(help="Write each phone's state lengths or its whole length instead.")
    ] = None,
    columns: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the columns' names here.")
    ] = None,
) -> None:
    """Write a label file's features as Merlin lays them out."""
    import numpy as np

    from speechkit.tts import tabulate
    from speechkit.tts.labels import read_floats, read_labels

    _check_output(output, ".npy")
    utterance = read_labels(label, shift_ms)
    if durations:
        utterance = utterance.with_durations(read_floats(durations, 1))
    if duration_targets:
        table = tabulate.of_durations(utterance, duration_targets)
    elif questions:
        table = tabulate.of_features(utterance, questions, subphone_feats, frame_features)
    else:
        raise ConfigError("give --questions, or --duration-targets")
    if extra:
        table = table.with_extra(extra)
    if silence:
        table = table.without(silence)
    matrix, names = table.matrix, table.names
    with atomic(output) as partial, open(partial, "wb") as file:
        np.save(file, matrix)
    if columns:
        write_text(columns, "".join(f"{name}\n" for name in names))
    print(f"{output}: {matrix.shape[0]} rows, {matrix.shape[1]} columns")


@app.command(epilog='Example: speechkit tts say exp/tiny_tts/voice.pt --text "Hello there." -o hello.wav')
def say(
    voice: Annotated[Path, typer.Argument(metavar="VOICE", help="A voice.pt.")],
    output: Annotated[Path, typer.Option("-o", "--output", metavar="OUT.wav", help="The audio to write.")],
    text: Annotated[str | None, typer.Option(help="English text. Needs Festival.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An HTS label file, timed or not.")
    ] = None,
    keep_times: Annotated[
        bool, typer.Option("--keep-times", help="Take the labels' durations instead of predicting them.")
    ] = False,
    durations: Durations = None,
    extra: Extra = None,
) -> None:
    """Speak text or a label file."""
    _check_output(output, ".wav")
    if (text is None) == (labels is None):
        raise ConfigError("give either --text or --labels")

    from speechkit.tts.labels import read_floats
    from speechkit.tts.vocoder import write_wav
    from speechkit.tts.voice import Voice

    speaker = Voice.load(voice)
    samples = speaker.speak(
        text,
        labels=labels,
        keep_times=keep_times,
        durations=read_floats(durations, 1) if durations else None,
        extra=read_floats(extra, speaker.front["extra_width"] or 1) if extra else None,
    )
    with atomic(output) as partial:
        write_wav(partial, samples, speaker.sample_rate)
    print(f"{output}: {len(samples) / speaker.sample_rate:.2f} s")


@app.command(
    "import-conf", epilog="Example: speechkit tts import-conf acoustic.conf duration.conf -o speechkit.yaml"
)
def import_conf(
    acoustic: Annotated[
        Path, typer.Argument(metavar="ACOUSTIC.conf", help="Merlin's acoustic model settings.")
    ],
    duration: Annotated[Path, typer.Argument(metavar="DURATION.conf", help="Its duration model settings.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The config to write.")] = Path(
        "speechkit.yaml"
    ),
) -> None:
    """Turn Merlin's two .conf files into a config. Every key that is not carried over is named."""
    from speechkit.tts import merlin_conf

    text, notes = merlin_conf.import_conf(acoustic, duration)
    refuse_existing(output)
    write_text(output, text)
    print("\n  ".join([f"wrote {output}. Not carried over:", *notes]))
