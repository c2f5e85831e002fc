"""Which failures a job waits out, and for how long."""

import errno
from dataclasses import dataclass

from quickturn.runtime.errors import BusyError, QuickturnError, describe_os_error

FIRST_PAUSE_S = 1.0
LONGEST_PAUSE_S = 30.0

_SHORTAGES = ("EMFILE", "ENFILE", "ENOMEM", "ENOSPC", "EDQUOT", "EAGAIN", "ENOBUFS")
_NO_THREAD = "can't start new thread"


@dataclass(frozen=True)
class Retry:
    """A job's next attempt in this process."""

    due_s: float
    pause_s: float  # since the last one
    strikes: int  # that crashes have left. The row may hold more, if it could not be written


def passing_cause(error: BaseException) -> QuickturnError | None:
    """Return what to wait out, if an error comes of a shortage or an outage, and not of the job.

    A shortage counts however it was reworded on the way, since a parser may blame the file for it.
    """
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, QuickturnError) and error.is_passing:
        return error
    cause: BaseException | None = error
    while cause:
        if shortage := _shortage(cause):
            return BusyError(f"The server is short of resources: {shortage}.", round(FIRST_PAUSE_S))
        cause = cause.__cause__ or cause.__context__
    return None


def _shortage(error: BaseException) -> str | None:
    if isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _SHORTAGES:
        return describe_os_error(error)
    if isinstance(error, MemoryError):
        return "it is out of memory"
    return "it cannot start a thread" if error.args == (_NO_THREAD,) else None


def next_pause_s(last: Retry | None) -> float:
    """Return the pause before the next attempt, which doubles while none gets further."""
    return min(2 * last.pause_s, LONGEST_PAUSE_S) if last else FIRST_PAUSE_S
