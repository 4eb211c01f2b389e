"""Training and judging n-gram models outside a recipe."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from speechkit.errors import SpeechkitError
from speechkit.files import atomic

if TYPE_CHECKING:
    from speechkit.lm.text import Text

log = logging.getLogger(__name__)

app = typer.Typer(
    help="Train an n-gram language model, or measure its perplexity.",
    epilog="Example: speechkit ngram train sentences.txt -o lm.arpa",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Sentences = Annotated[
    Path,
    typer.Argument(
        metavar="TEXT", help="One sentence per line, with spaces between words; plain or gzipped."
    ),
]


def _sentences(path: Path) -> "Text":
    from speechkit.lm.text import Text

    text = Text.read(path)
    if not text.sentences:
        raise SpeechkitError(f"{path} holds no sentences")
    return text


@app.command(epilog="Example: speechkit ngram train sentences.txt -o lm.arpa --order 4 --prune 0 --prune 1")
def train(
    text: Sentences,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="ARPA", help="The model to write.")],
    order: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Longest n-gram.")] = 3,
    vocabulary: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A word list or lexicon. Other words become <unk>."),
    ] = None,
    prune: Annotated[
        list[int] | None,
        typer.Option(
            metavar="COUNT",
            help="Leave out n-grams seen at most this often. Once for each order from 1; the last repeats.",
        ),
    ] = None,
) -> None:
    """Estimate a model and write it as ARPA. The smoothing is interpolated modified Kneser-Ney."""
    from speechkit.lm import arpa, kneser_ney, lexicon

    if output.exists() and any(source and output.samefile(source) for source in (text, vocabulary)):
        raise SpeechkitError(f"{output} is an input; give -o another name")
    if output.suffix == ".gz":
        raise SpeechkitError(
            f"{output}: the model is written as plain text; drop .gz, and gzip it afterwards"
        )
    sentences = _sentences(text)
    if vocabulary:
        sentences = sentences.with_vocabulary(lexicon.read_words(vocabulary))
        if 2 * sentences.unknown > sentences.length:
            raise SpeechkitError(
                f"most of the words in {text} are not in {vocabulary}; check their letter case"
            )
    log.info("%s", sentences)
    model = kneser_ney.estimate(sentences, order, prune or ())
    with atomic(output) as partial:
        arpa.write(model, partial)
    print(f"{output}: {model}")


@app.command(epilog="Example: speechkit ngram ppl lm.arpa held_out.txt")
def ppl(
    model: Annotated[Path, typer.Argument(metavar="ARPA", help="The model, plain or gzipped.")],
    text: Sentences,
) -> None:
    """Print the model's perplexity on a text."""
    from speechkit.lm import arpa

    sentences = _sentences(text)
    print(arpa.read(model).perplexity(sentences))
