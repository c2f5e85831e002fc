"""Errors whose message is written for the user and is shown without a traceback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from pydantic import ValidationError

# Each extra: what needs it, and the modules that it installs.
EXTRAS = {
    "documents": (
        "Documents and images need",
        "fontTools pikepdf PIL cv2 defusedxml docx fpdf lxml markdown_it openpyxl pillow_heif "
        "pypdfium2 uharfbuzz babel yaml",
    ),
    "webrtc": ("Calls over WebRTC need", "aioice aiortc"),
    "mcp": ("MCP servers need", "httpx2 mcp"),
    "otlp": ("otlp_endpoint needs", "opentelemetry requests"),
    "lab": ("The lab needs", "h11 sacrebleu"),
    "cluster": ("A cluster or PostgreSQL needs", "psycopg ray"),
    "distill": ("Training needs", "torch"),
}


class QuickturnError(Exception):
    """The base of quickturn's errors.

    `code` is stable and machine-readable. The message names the cause and the way out.
    """

    code = "server_error"
    is_passing = False  # the same work may well succeed later

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InputError(QuickturnError):
    """A request, file or setting is wrong."""

    code = "invalid_value"


class LimitError(InputError):
    """The input is past a stated limit."""

    code = "limit_exceeded"


class PrivacyError(InputError):
    """A private request needs a model that is on another machine."""

    code = "private_request"


class BusyError(QuickturnError):
    """There is no room for the request now."""

    code = "server_busy"
    is_passing = True

    def __init__(self, message: str, retry_after_s: int, *, code: str | None = None) -> None:
        super().__init__(message, code=code)
        self.retry_after_s = retry_after_s


class ModelError(QuickturnError):
    """A model cannot be found, downloaded, built or loaded."""

    code = "model_unavailable"


class UpstreamError(QuickturnError):
    """A remote model refused, failed or could not be reached."""

    code = "upstream_error"
    is_passing = True


class StoreError(QuickturnError):
    """The database cannot be opened, read or written."""

    code = "store_unavailable"
    is_passing = True


class OutageError(StoreError):
    """The database's server does not answer for now."""


class MissingExtraError(QuickturnError):
    """A feature's optional libraries are not installed."""

    code = "missing_extra"


def missing_extra(error: BaseException) -> MissingExtraError | None:
    """Return the error that names the extra to install, if `error` is a failed import from one."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    library = (error.name or "").partition(".")[0]
    for extra, (who_needs, libraries) in EXTRAS.items():
        if library in libraries.split():
            return MissingExtraError(
                f"{who_needs} the {extra} extra: pip install 'quickturn[{extra}]'."
            )
    return None


@contextmanager
def naming_extras() -> Iterator[None]:
    """Turn a block's failed import from an extra into the error that names that extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        if named := missing_extra(error):
            raise named from None
        raise


def describe_os_error(error: OSError) -> str:
    """Return the cause of an OS error as part of a sentence, such as "permission denied".

    It leaves out the path, which the caller names only where the reader may see it.
    """
    if error.strerror:
        return error.strerror.lower()
    if error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or type(error).__name__


class InvalidField(NamedTuple):
    """One problem that pydantic found. It never holds the input, which may be private."""

    path: tuple[str | int, ...]
    cause: str  # with no full stop
    kind: str  # pydantic's type of error, such as "missing"

    @property
    def name(self) -> str:
        """The dotted path, which is empty for a problem with the whole value."""
        return ".".join(map(str, self.path))

    def __str__(self) -> str:
        return f"{self.name}: {self.cause}" if self.path else self.cause


def describe_invalid(error: "ValidationError", index: int = 0) -> InvalidField:
    """Return the first problem of a validation error, or the one at `index`."""
    problem = error.errors(include_input=False)[index]
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":  # the name of our class would tell a user nothing
        cause = cause.partition(" or instance of ")[0]
    return InvalidField(problem["loc"], cause, problem["type"])
