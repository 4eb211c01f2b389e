"""Checking a corpus before any stage runs."""

import os
from pathlib import Path
from typing import Annotated

import typer

EXAMPLE = "Example: speechkit validate my_corpus"


def validate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A corpus folder, or a manifest.")],
    allow_pipes: Annotated[
        bool, typer.Option("--allow-pipes", help="Run wav.scp entries that end in | as shell commands.")
    ] = False,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Parallel workers.")] = None,
) -> None:
    """List every problem of a corpus, and summarise it. Exits with 1 if there is a problem."""
    from speechkit.data.validate import check_corpus

    findings = check_corpus(Path(os.path.abspath(folder)), allow_pipes, jobs)
    for line in (*findings.problems, *(f"note: {note}" for note in findings.notes), *findings.summary):
        print(line)
    print(f"{len(findings.problems) or 'no'} problem{'s' * (len(findings.problems) != 1)}")
    if findings.problems:
        raise typer.Exit(1)
