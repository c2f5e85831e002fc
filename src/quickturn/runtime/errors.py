"""Errors whose message is written for the user and is shown without a traceback."""


class QuickturnError(Exception):
    """`code` is stable and machine-readable; the message names the cause and the way out."""

    code = "server_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InputError(QuickturnError):
    """A request, file or setting is wrong."""

    code = "invalid_value"


class LimitError(InputError):
    """The input is past a stated limit."""

    code = "limit_exceeded"


class BusyError(QuickturnError):
    """There is no room for the request now."""

    code = "server_busy"

    def __init__(self, message: str, retry_after_s: int, *, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after_s = retry_after_s


class ModelError(QuickturnError):
    """A model cannot be found, downloaded, built or loaded."""

    code = "model_unavailable"


class UpstreamError(QuickturnError):
    """A remote model refused, failed or could not be reached."""

    code = "upstream_error"


class StoreError(QuickturnError):
    """The database cannot be opened, read or written."""

    code = "store_unavailable"


class OutageError(StoreError):
    """The database's server does not answer for now."""
