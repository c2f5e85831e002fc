"""How long a client may keep the server waiting, and how fast it may send."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import Message, Receive, Scope, Send

from quickturn.runtime.errors import InputError
from quickturn.server import limits
from quickturn.server.admission import Admission, Ticket, TokenBucket

# A socket without these is only a page that was left open.
_TALK = re.compile(r'buffer\.append"|"response\.create"')


class Patience:
    """Stands between one request or socket and its connection."""

    def __init__(self, scope: Scope, receive: Receive, send: Send, events_per_s: float) -> None:
        self.ticket: Ticket | None = None
        self.receive = self._body if scope["type"] == "http" else self._event
        self._scope, self._receive, self._send = scope, receive, send
        self._admission: Admission = scope["app"].state.admission
        self._events = TokenBucket(events_per_s)
        self._upload_s: float | None = limits.UPLOAD_STALL_SECONDS  # None once it is complete
        self._deadline = asyncio.timeout(None)

    @asynccontextmanager
    async def lasting(self) -> AsyncIterator[None]:
        """Work for a client that has stopped reading is cancelled, as if it had left."""
        try:
            async with self._deadline:
                yield
        except TimeoutError:
            if not self._deadline.expired():
                raise
            self._scope["cut_off"] = "stalled"

    async def send(self, message: Message) -> None:
        """The connection would take a whole body at once, and hold it until it was read."""
        body, start = message.get("body", b""), 0
        while len(body) - start > limits.MIB:
            piece = body[start : (start := start + limits.MIB)]
            await self._write({**message, "body": piece, "more_body": True})
        await self._write({**message, "body": body[start:]} if start else message)

    async def _write(self, message: Message) -> None:
        # A write that is cancelled leaves the deadline running: the client has still read nothing.
        if self._deadline.when() is None:
            self._deadline.reschedule(asyncio.get_running_loop().time() + limits.READ_STALL_SECONDS)
            self._waiting_since(time.monotonic())
        await self._send(message)
        if not self._deadline.expired():
            self._deadline.reschedule(None)
            self._waiting_since(math.inf)

    async def _body(self) -> Message:
        if self._upload_s is None:
            return await self._receive()
        self._waiting_since(started_s := time.monotonic())
        try:
            async with asyncio.timeout(self._upload_s):
                message = await self._receive()
        except TimeoutError:
            raise InputError("The request's body stopped coming.", code="request_timeout") from None
        finally:
            self._waiting_since(math.inf)
        # Each byte earns a little time, so a trickle runs out of it too.
        earned_s = len(message.get("body", b"")) / limits.UPLOAD_BYTES_PER_SECOND
        left_s = self._upload_s - (time.monotonic() - started_s) + earned_s
        self._upload_s = (
            min(left_s, limits.UPLOAD_STALL_SECONDS) if message.get("more_body") else None
        )
        return message

    async def _event(self) -> Message:
        """A fast sender is slowed down, and loses nothing. Even a pause of 0 lets others run."""
        await asyncio.sleep(self._events.wait_s(time.monotonic()))
        message = await self._receive()
        self._events.take(time.monotonic())
        if self.ticket and _TALK.search(message.get("text") or ""):
            self._admission.note_talk(self.ticket)
        return message

    def _waiting_since(self, since_s: float) -> None:
        if self.ticket:
            self.ticket.stalled_s = since_s
