"""Error responses in the dialect of each API: OpenAI's, LibreTranslate's and DeepL's."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from starlette.responses import JSONResponse

from quickturn.runtime.errors import (
    BusyError,
    InputError,
    ModelError,
    QuickturnError,
    StoreError,
    UpstreamError,
    describe_invalid,
)
from quickturn.runtime.tasks import explained

logger = logging.getLogger("uvicorn.error")


@dataclass(frozen=True, eq=False)
class Dialect:
    """The conventions of one API: its error body, its statuses, and where a key may be."""

    message_field: str | None  # of a flat error body; None for OpenAI's error object
    status_by_code: Mapping[str, int]
    status_by_type: Mapping[type[QuickturnError], int]  # for the other codes; else 500
    key_in_fields: bool = False  # a key may come in the query or the body

    def status(self, error: QuickturnError) -> int:
        if error.code in self.status_by_code:
            return self.status_by_code[error.code]
        for kind, status in self.status_by_type.items():
            if isinstance(error, kind):
                return status
        return 500

    def body(self, error: QuickturnError) -> dict[str, Any]:
        if self.message_field:
            return {self.message_field: str(error)}
        return {"error": describe_error(error)}


_STATUSES = {
    "admin_key_required": 403,
    "host_not_allowed": 403,
    "keys_required": 403,
    "origin_not_allowed": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "too_many_requests": 429,
    "missing_extra": 501,
}
_TRANSLATION_STATUSES = _STATUSES | {
    "invalid_api_key": 403,
    "job_cancelled": 410,
    "server_busy": 503,
    "store_unavailable": 503,
}

OPENAI = Dialect(
    message_field=None,
    status_by_code={
        **_STATUSES,
        "invalid_api_key": 401,
        "model_not_found": 404,
        "request_too_large": 413,
    },
    status_by_type={
        InputError: 400,
        UpstreamError: 502,
        ModelError: 503,
        BusyError: 503,
        StoreError: 503,
    },
)
# quickturn's own translation endpoints follow it too.
LIBRETRANSLATE = Dialect(
    message_field="error",
    status_by_code={**_TRANSLATION_STATUSES, "missing_api_key": 400, "job_not_ready": 409},
    status_by_type={InputError: 400},
    key_in_fields=True,
)
DEEPL = Dialect(
    message_field="message",
    status_by_code={
        **_TRANSLATION_STATUSES,
        "missing_api_key": 403,
        "glossary_read_only": 403,
        "glossary_not_found": 404,
        "request_too_large": 413,
        "job_not_ready": 503,
        "model_unavailable": 503,
        "upstream_error": 503,
    },
    status_by_type={InputError: 400},
    key_in_fields=True,
)


class FieldError(InputError):
    """One field of a request is wrong, or asks for what this server cannot do."""

    def __init__(self, param: str | None, message: str, code: str = "unsupported_value") -> None:
        super().__init__(message, code=code)
        self.param = param


def first_problem(error: ValidationError, skip: int = 0) -> FieldError:
    """Word pydantic's first complaint for a client, without the first `skip` parts of its path."""
    problem = describe_invalid(error)
    param = ".".join(map(str, problem.path[skip:]))[:100] or None
    if problem.kind == "json_invalid":
        return FieldError(None, f"{problem.cause}.", "invalid_json")
    if problem.kind == "missing":
        return FieldError(param, f"'{param}' is required.", "missing_required_parameter")
    subject = f"Bad value for '{param}'" if param else "Bad request"
    return FieldError(param, f"{subject}: {problem.cause[:200]}.", "invalid_value")


def describe_error(error: Exception) -> dict[str, Any]:
    """Return OpenAI's error object, as HTTP responses and socket events hold it."""
    error = _public(error)
    return {
        "message": str(error),
        "type": "invalid_request_error" if isinstance(error, InputError) else "server_error",
        "param": error.param if isinstance(error, FieldError) else None,
        "code": error.code,
    }


def error_response(error: Exception, dialect: Dialect) -> JSONResponse:
    """Return the HTTP response for an error, with the headers that its status calls for."""
    error = _public(error)
    response = JSONResponse(dialect.body(error), dialect.status(error))
    if isinstance(error, BusyError):
        response.headers["Retry-After"] = str(error.retry_after_s)
    elif response.status_code == 429:
        response.headers["Retry-After"] = "1"
    elif response.status_code == 408:  # the rest of the body must not be waited for again
        response.headers["Connection"] = "close"
    elif response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


def _public(error: Exception) -> QuickturnError:
    """Hide any message that was not written for the user."""
    if isinstance(error, QuickturnError):
        return error
    if isinstance(error, ModuleNotFoundError):  # it may name an extra that is not installed
        return explained(error)
    return QuickturnError("The server failed. Its log has the cause.")
