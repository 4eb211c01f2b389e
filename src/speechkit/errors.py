"""Errors that are shown to the user as one message, without a traceback, and the phrases that they share."""

from collections.abc import Sequence


class SpeechkitError(Exception):
    """A step failed or was refused. The message names the cause and, where known, the fix."""

    exit_status = 1


class ConfigError(SpeechkitError):
    """Bad usage or a bad setting."""

    exit_status = 2


def summary(items: Sequence[str], most: int = 4) -> str:
    """The first few items on one line, and the count of the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def listing(lines: Sequence[str], most: int = 10) -> str:
    """The first few lines, and the count of the rest."""
    return "\n".join([*lines[:most], *[f"  and {len(lines) - most:,} more"] * (len(lines) > most)])


def check_version(what: object, found: object, known: int) -> None:
    """Refuse something stored by a later release."""
    if found != known:
        raise SpeechkitError(f"{what} has format version {found}; upgrade speechkit to read it")


def missing_extra(what: str, extra: str) -> ConfigError:
    return ConfigError(
        f"{what} needs the {extra} extra. In speechkit's folder, run: pip install '.[{extra}]'"
    )
