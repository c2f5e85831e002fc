"""`Idempotency-Key`: a retry gets the first attempt's answer, even if that connection dropped."""

import asyncio
import hashlib
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from cachetools import TTLCache
from starlette.responses import Response

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.spans import Served, current_trace
from quickturn.server import limits

_OVERHEAD_BYTES = 1024  # for the key and the objects around a body


@dataclass(frozen=True)
class _Answer:
    status: int
    body: bytes
    media_type: str | None
    served: Served | None


@dataclass(frozen=True)
class _Attempt:
    request_digest: bytes
    answer: asyncio.Task[_Answer]

    def size(self) -> int:
        return len(self.answer.result().body) + _OVERHEAD_BYTES


class Attempts:
    """Those of one API key, so that no key can read or crowd out another's."""

    def __init__(self) -> None:
        self._running: dict[str, _Attempt] = {}
        self._finished: TTLCache[str, _Attempt] = TTLCache(
            limits.IDEMPOTENT_BYTES, limits.IDEMPOTENT_SECONDS, getsizeof=_Attempt.size
        )

    async def answer(
        self, key: str, request: bytes, work: Callable[[], Coroutine[Any, Any, Response]]
    ) -> Response:
        digest = hashlib.sha256(request).digest()
        earlier = self._running.get(key) or self._finished.get(key)
        if earlier and earlier.request_digest != digest:
            message = "This Idempotency-Key was used for a different request. Send a new key."
            raise InputError(message, code="idempotency_key_reused")
        # The work outlives a client that leaves: its retry is on the way.
        answer = await asyncio.shield((earlier or self._start(key, digest, work)).answer)
        if trace := current_trace.get():
            trace.served = answer.served
        headers = {"Idempotent-Replayed": "true"} if earlier else None
        return Response(answer.body, answer.status, headers, answer.media_type)

    def _start(
        self, key: str, digest: bytes, work: Callable[[], Coroutine[Any, Any, Response]]
    ) -> _Attempt:
        if len(key) > limits.NAME_CHARACTERS:
            most = limits.NAME_CHARACTERS
            raise LimitError(f"Idempotency-Key is over the limit of {most} characters.")
        if len(self._running) >= limits.IDEMPOTENT_RUNNING:
            message = f"{len(self._running)} requests with an Idempotency-Key are still running."
            raise LimitError(f"{message} Retry later.", code="too_many_requests")

        async def run() -> _Answer:
            response = await work()
            served = trace.served if (trace := current_trace.get()) else None
            return _Answer(response.status_code, bytes(response.body), response.media_type, served)

        attempt = self._running[key] = _Attempt(digest, asyncio.create_task(run()))
        attempt.answer.add_done_callback(partial(self._keep, key))
        return attempt

    def _keep(self, key: str, task: asyncio.Task[_Answer]) -> None:
        """A failure is forgotten, so that its retry runs."""
        attempt = self._running.pop(key)
        if not (task.cancelled() or task.exception()) and attempt.size() <= self._finished.maxsize:
            self._finished[key] = attempt
