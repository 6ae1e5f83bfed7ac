"""The errors that reach a user as a message, never as a traceback."""

from probe_core.redaction import redact_text


class ProbeError(Exception):
    """Work that could not be done. The verdict is `incomplete`."""

    exit_status = 3


class UsageError(ProbeError):
    """Bad usage or input."""

    exit_status = 2


class DamagedDump(ProbeError):
    """A file of a dump is missing, cut short or altered. The message names it."""


def describe(error: BaseException) -> str:
    """One line about an exception, fit to be the reason of an unchecked call."""
    line = redact_text(next(iter(str(error).strip().splitlines()), ""))
    return line if isinstance(error, ProbeError) else f"{type(error).__name__}: {line[:200]}"
