"""The speechkit command: parse, call, print."""

import atexit
import gc
import logging
import os
import sys

import typer

from speechkit.cli import ngram, pipeline, report, transcribe, tts, validate, wer
from speechkit.errors import SpeechkitError

app = typer.Typer(
    help="Speech recognition and synthesis recipes as numbered, resumable stages.",
    epilog="Example: speechkit run -c tiny --stage 0 --stop-stage 5",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
pipeline.register(app)
app.command(epilog=report.EXAMPLE)(report.report)
transcribe.register(app)
app.command(epilog=validate.EXAMPLE)(validate.validate)
app.command(cls=wer.WerCommand, epilog=wer.EXAMPLE)(wer.wer)
app.add_typer(ngram.app, name="ngram")
app.add_typer(tts.app, name="tts")
for _group in app, ngram.app, tts.app:  # this mark keeps an example on one line, to be copied
    _group.info.epilog = f"\b\n{_group.info.epilog}"
    for _command in _group.registered_commands:
        _command.epilog = f"\b\n{_command.epilog}"


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


class _Stderr(logging.Handler):
    """Looks up standard error at each line, because a live progress bar stands in for it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def main() -> None:
    """Run the command line and turn users' errors into one message and an exit status."""
    # Imports and tables make millions of objects that last. Searching them for cycles only takes time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # type: ignore[union-attr]
    handler = _Stderr()
    handler.setFormatter(_Formatter())
    log = logging.getLogger("speechkit")
    log.addHandler(handler)
    log.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    log.propagate = False
    logging.raiseExceptions = False  # a full disk is reported once, by the step that meets it
    try:
        app(prog_name="speechkit")
    except SpeechkitError as error:
        _fail(str(error), error.exit_status)
    except MemoryError:
        _fail("out of memory")
    except OSError as error:
        _fail(f"{error.filename}: " * bool(error.filename) + str(error.strerror or error))


def _fail(message: str, status: int = 1) -> None:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
