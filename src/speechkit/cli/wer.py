"""Scoring any two transcript files."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

EXAMPLE = "Example: speechkit wer data/test/text exp/tiny/attention_rescoring/text --json"


class WerCommand(TyperCommand):
    """Also takes compute-wer.py's spelling of the switches: --char=1, --cs=0."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        plain = []
        for argument in args:
            name, _, value = argument.lower().partition("=")
            if name not in ("--char", "--cs") or value not in ("0", "1", "false", "true"):
                plain.append(argument)
            elif value in ("1", "true"):
                plain.append(name)
        return super().parse_args(ctx, plain)


def wer(
    reference: Annotated[Path, typer.Argument(metavar="REF", help="Lines of KEY and the true words.")],
    hypothesis: Annotated[Path, typer.Argument(metavar="HYP", help="Lines of KEY and the recognised words.")],
    char: Annotated[
        bool, typer.Option("--char", help="Score Chinese by character, English by word.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the totals as JSON.")] = False,
    verbose: Annotated[int, typer.Option("--v", metavar="0|1", help="0 prints only the overall line.")] = 1,
    case_sensitive: Annotated[bool, typer.Option("--cs", help="Count differences of case.")] = False,
    remove_punctuation: Annotated[
        bool, typer.Option("--remove-punctuation", help="Score as text.punctuation=remove does.")
    ] = False,
) -> None:
    """Print the error rate and every alignment. A reference with no hypothesis counts as deletions."""
    from speechkit.asr.scoring import score_files

    text = None
    if remove_punctuation:
        from speechkit.config.corpus import TextConfig

        text = TextConfig(punctuation="remove")
    score = score_files(reference, hypothesis, None, char, text, case_sensitive)
    if as_json:
        coverage = {"utterances": len(score.keys), "missing": len(score.missing), "extra": len(score.extra)}
        print(json.dumps(score.counts.as_dict() | coverage))
    else:
        sys.stdout.write("".join(score.report()) if verbose else score.overall())
