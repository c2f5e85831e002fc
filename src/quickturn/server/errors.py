"""Errors."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse

from quickturn.runtime.errors import (
    BusyError,
    InputError,
    ModelError,
    QuickturnError,
    StoreError,
    UpstreamError,
)


@dataclass(frozen=True)
class Dialect:
    paths: re.Pattern[str]
    field: str  # the one that holds the message
    statuses: Mapping[str, int]  # by error code; else 400 for bad input, and 500

    def response(self, error: QuickturnError) -> JSONResponse:
        status = self.statuses.get(error.code, 400 if isinstance(error, InputError) else 500)
        return JSONResponse({self.field: str(error)}, status)


_COMMON = {
    "invalid_api_key": 403,
    "host_not_allowed": 403,
    "origin_not_allowed": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "job_cancelled": 410,
    "too_many_requests": 429,
    "server_busy": 503,
    "store_unavailable": 503,
}
_DIALECTS = (
    Dialect(
        re.compile(
            r"/(translate|(translate|download)_file|detect|suggest|languages|frontend|memory|jobs)"
            r"(/|$)"
        ),
        "error",
        _COMMON | {"missing_api_key": 400, "job_not_ready": 409},
    ),
    Dialect(
        re.compile(r"/v[23]/"),
        "message",
        _COMMON
        | {
            "missing_api_key": 403,
            "glossary_read_only": 403,
            "glossary_not_found": 404,
            "request_too_large": 413,
            "job_not_ready": 503,
            "model_unavailable": 503,
            "upstream_error": 503,
        },
    ),
)


def dialect_of(path: str) -> Dialect | None:
    return next((dialect for dialect in _DIALECTS if dialect.paths.match(path)), None)


logger = logging.getLogger("uvicorn.error")

_STATUS_BY_TYPE = {
    InputError: 400,
    UpstreamError: 502,
    ModelError: 503,
    BusyError: 503,
    StoreError: 503,
}
_STATUS_BY_CODE = {
    "invalid_api_key": 401,
    "admin_key_required": 403,
    "host_not_allowed": 403,
    "origin_not_allowed": 403,
    "not_found": 404,
    "model_not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "request_too_large": 413,
    "too_many_requests": 429,
}


class FieldError(InputError):
    """One field of a request is wrong, or asks for what this server cannot do."""

    def __init__(self, param: str | None, message: str, code: str = "unsupported_value") -> None:
        super().__init__(message, code=code)
        self.param = param


def first_problem(error: ValidationError, skip: int = 0) -> FieldError:
    problem = error.errors(include_input=False)[0]
    param = ".".join(map(str, problem["loc"][skip:]))[:100] or None
    if problem["type"] == "json_invalid":
        return FieldError(None, f"{problem['msg']}.", "invalid_json")
    if problem["type"] == "missing":
        return FieldError(param, f"'{param}' is required.", "missing_required_parameter")
    subject = f"Bad value for '{param}'" if param else "Bad request"
    cause = problem["msg"].removeprefix("Value error, ")[:200]
    return FieldError(param, f"{subject}: {cause}.", "invalid_value")


def _public(error: Exception) -> QuickturnError:
    """Only messages that were written for the user go out."""
    if isinstance(error, QuickturnError):
        return error
    return QuickturnError("The server failed. Its log has the cause.")


def describe_error(error: Exception) -> dict[str, Any]:
    error = _public(error)
    return {
        "message": str(error),
        "type": "invalid_request_error" if isinstance(error, InputError) else "server_error",
        "param": error.param if isinstance(error, FieldError) else None,
        "code": error.code,
    }


def error_response(error: Exception, path: str) -> JSONResponse:
    dialect = dialect_of(path)
    response = dialect.response(_public(error)) if dialect else _openai_response(error)
    if isinstance(error, BusyError):
        response.headers["Retry-After"] = str(error.retry_after_s)
    elif response.status_code == 429:
        response.headers["Retry-After"] = "1"
    elif response.status_code == 408:  # the rest of the body must not be waited for again
        response.headers["Connection"] = "close"
    return response


def _openai_response(error: Exception) -> JSONResponse:
    body = describe_error(error)
    by_type = next((s for kind, s in _STATUS_BY_TYPE.items() if isinstance(error, kind)), 500)
    status = _STATUS_BY_CODE.get(body["code"], by_type)
    challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": body}, status, challenge)


async def answer_error(connection: HTTPConnection, error: Exception) -> JSONResponse:
    path = connection.scope["path"]
    if not isinstance(error, HTTPException):
        return error_response(error, path)
    route = f"{connection.scope.get('method', 'WebSocket')} {path[:100]}"
    code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code)
    response = error_response(InputError(f"{route}: {error.detail.rstrip('.')}.", code=code), path)
    response.headers.update(error.headers or {})
    return response
