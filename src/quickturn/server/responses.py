"""Responses."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress

from pydantic_core import to_json
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from quickturn.runtime.errors import QuickturnError
from quickturn.server.errors import describe_error


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[None]:
    """Cancel the block if the client leaves. The request's body must have been read."""
    deadline = asyncio.timeout(None)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        deadline.reschedule(0)

    watcher = asyncio.create_task(watch())
    try:
        async with deadline:
            yield
    except TimeoutError:
        if deadline.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watcher.cancel()


class StreamedResponse(StreamingResponse):
    """The status waits for the first chunk, so that an early failure is an HTTP error."""

    def __init__(self, chunks: AsyncGenerator[bytes], media_type: str) -> None:
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(chunks, headers=unbuffered, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            async with aclosing(self._chunks), while_connected(receive):
                self.body_iterator = self._after(await anext(self._chunks, b""))
                await self.stream_response(send)

    async def _after(self, first: bytes) -> AsyncIterator[bytes]:
        yield first
        async for chunk in self._chunks:
            yield chunk


def event_stream(events: AsyncGenerator[object], last: bytes = b"") -> StreamedResponse:
    """Server-sent events. A failure after the first one is an event that the SDKs raise."""

    async def lines() -> AsyncGenerator[bytes]:
        started = False
        try:
            async with aclosing(events):
                async for event in events:
                    started = True
                    yield b"data: %b\n\n" % to_json(event)
            yield last
        except QuickturnError as error:
            if not started:
                raise
            yield b"data: %b\n\n" % to_json({"error": describe_error(error)})

    return StreamedResponse(lines(), "text/event-stream")


def cacheable(response: Response, asked: Headers, max_age: int, *, keyed: bool) -> Response:
    """The tag is the body's digest, so any change of memory, glossary or model changes it."""
    tag = f'"{hashlib.blake2b(response.body, digest_size=16).hexdigest()}"'
    # A cache that must ask each time passes on its client's key and sees every correction.
    # One that need not ask may also ignore Vary, as some CDNs do, and so gets no keyed answer.
    control = "public, no-cache"
    if max_age:
        control = f"{'private' if keyed else 'public'}, max-age={max_age}"
    # A CDN that compresses the body makes the tag weak.
    held = {t.strip().removeprefix("W/") for t in asked.get("if-none-match", "").split(",")}
    if held & {tag, "*"}:
        response = Response(status_code=304)
    response.headers.update({"ETag": tag, "Cache-Control": control, "Vary": "Authorization"})
    return response
