"""The translation APIs' paths, and how each words a failure. Every other path is OpenAI's."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from starlette.responses import JSONResponse

from quickturn.runtime.errors import InputError, QuickturnError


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
