"""One request while it runs: its clock, its trace id, and the ways in which it fails."""

import json
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

_DETAIL_CHARACTERS = 300
_BY_STATUS = {
    401: "bad_key",
    403: "bad_key",
    404: "not_found",
    429: "rate_limited",
    503: "unavailable",
}


class Failure(Exception):
    def __init__(self, name: str, detail: str) -> None:
        super().__init__(detail)
        self.name = name


@dataclass
class Attempt:
    index: int
    due_s: float  # times count from here, even if the request could only leave later
    ms: dict[str, float] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    server_ms: dict[str, float] = field(default_factory=dict)
    traced: bool = False
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))

    @property
    def headers(self) -> dict[str, str]:
        parent = f"00-{self.trace_id}-{secrets.token_hex(8)}-01"
        return {"traceparent": parent, "User-Agent": "quickturn-probe"}

    def elapsed_ms(self) -> float:
        return (time.perf_counter() - self.due_s) * 1000

    def restart(self) -> None:
        self.due_s = time.perf_counter()


def refusal(status: int, body: bytes) -> Failure:
    name = _BY_STATUS.get(status, "server_error" if status >= 500 else "refused")
    cause: object = body.decode(errors="replace")
    with suppress(ValueError, RecursionError):
        cause = json.loads(body)
    return Failure(name, f"HTTP {status}: {message_of(cause)}".removesuffix(": "))


def message_of(error: object) -> str:
    """OpenAI, LibreTranslate, DeepL and FastAPI each nest it in their own way."""
    while isinstance(error, dict) and (
        inner := error.get("error") or error.get("message") or error.get("detail")
    ):
        error = inner
    return str(error)


def printable(text: str, secret: str | None = None) -> str:
    """A server's words, fit for a terminal and for a file that is passed around."""
    text = " ".join((text.replace(secret, "[key]") if secret else text).split())
    return "".join(filter(str.isprintable, text[:_DETAIL_CHARACTERS]))


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """For reading a reply that may have any shape."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        raise Failure("bad_reply", f"The reply is not {what}.") from None
