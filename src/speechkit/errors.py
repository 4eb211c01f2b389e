"""Errors that are shown to the user as one message, without a traceback."""


class SpeechkitError(Exception):
    """A step failed or was refused. The message names the cause and, where known, the fix."""

    exit_status = 1


class ConfigError(SpeechkitError):
    """Bad usage or a bad setting."""

    exit_status = 2
