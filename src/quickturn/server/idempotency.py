"""`Idempotency-Key`: a retry gets the first attempt's response, even if that connection dropped."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from cachetools import TTLCache
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from quickturn.runtime.context import Served, current_context
from quickturn.runtime.errors import InputError, LimitError
from quickturn.server import limits

_Work: TypeAlias = Callable[[], Coroutine[Any, Any, Response]]

_OVERHEAD_BYTES = 1024  # for the key and the objects around a body


def request_digest(request: Request, fields: dict[str, Any]) -> bytes:
    """Return what identifies a request, whatever the order of its fields."""
    parts = [request.method, request.scope["path"], sorted(fields.items())]
    return hashlib.sha256(to_json(parts, fallback=lambda file: file.identity)).digest()


@dataclass(frozen=True)
class _KeptResponse:
    status: int
    body: bytes
    media_type: str | None
    served: Served | None


@dataclass(frozen=True)
class _FirstAttempt:
    request_digest: bytes
    response: asyncio.Task[_KeptResponse]

    def size(self) -> int:
        return len(self.response.result().body) + _OVERHEAD_BYTES


class ReplayCache:
    """The responses kept for retries. No API key can read or crowd out another's."""

    def __init__(self) -> None:
        self._by_owner = defaultdict[str, _OwnAttempts](_OwnAttempts)

    async def respond(self, owner: str, key: str, digest: bytes, work: _Work) -> Response:
        """Return the response of the first attempt with this key, which `work` makes if need be."""
        attempts = self._by_owner[owner]
        earlier = attempts.find(key)
        if earlier and earlier.request_digest != digest:
            message = "This Idempotency-Key was used for a different request. Send a new key."
            raise InputError(message, code="idempotency_key_reused")
        attempt = earlier or attempts.start(key, digest, work)
        # The work outlives a client that leaves: its retry is on the way.
        kept = await asyncio.shield(attempt.response)
        if trace := current_context().trace:
            trace.served = kept.served
        headers = {"Idempotent-Replayed": "true"} if earlier else None
        return Response(kept.body, kept.status, headers, kept.media_type)


class _OwnAttempts:
    """The running and the finished attempts of one API key."""

    def __init__(self) -> None:
        self._running: dict[str, _FirstAttempt] = {}
        self._finished: TTLCache[str, _FirstAttempt] = TTLCache(
            limits.IDEMPOTENT_BYTES, limits.IDEMPOTENT_SECONDS, getsizeof=_FirstAttempt.size
        )

    def find(self, key: str) -> _FirstAttempt | None:
        return self._running.get(key) or self._finished.get(key)

    def start(self, key: str, digest: bytes, work: _Work) -> _FirstAttempt:
        if len(key) > limits.NAME_CHARACTERS:
            most = limits.NAME_CHARACTERS
            raise LimitError(f"Idempotency-Key is over the limit of {most} characters.")
        if len(self._running) >= limits.IDEMPOTENT_RUNNING:
            message = f"{len(self._running)} requests with an Idempotency-Key are still running."
            raise LimitError(f"{message} Retry later.", code="too_many_requests")
        attempt = _FirstAttempt(digest, asyncio.create_task(_run(work)))
        attempt.response.add_done_callback(partial(self._finish, key))
        self._running[key] = attempt
        return attempt

    def _finish(self, key: str, task: asyncio.Task[_KeptResponse]) -> None:
        """Keep a response. A failure is forgotten, so that its retry runs."""
        attempt = self._running.pop(key)
        if not (task.cancelled() or task.exception()) and attempt.size() <= self._finished.maxsize:
            self._finished[key] = attempt


async def _run(work: _Work) -> _KeptResponse:
    response = await work()
    trace = current_context().trace
    served = trace.served if trace else None
    return _KeptResponse(response.status_code, bytes(response.body), response.media_type, served)
