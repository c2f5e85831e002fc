"""Responses that are more than one JSON body: streams, server-sent events and cacheable replies."""

import hashlib
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from pydantic_core import to_json
from starlette.requests import ClientDisconnect
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from quickturn.runtime.errors import QuickturnError
from quickturn.server.errors import describe_error
from quickturn.server.requests import JSON, while_connected

EVENT_STREAM = "text/event-stream"


def sends(*media_types: str, status: int = 200) -> dict[int | str, dict[str, Any]]:
    """Describe the bodies other than JSON that a route sends, for FastAPI's `responses`."""
    return {status: {"content": {media_type: {} for media_type in media_types}}}


def json_response(body: object) -> Response:
    """Serialise a body, for a handler that sets headers or works in a thread."""
    return Response(to_json(body), media_type=JSON)


class StreamedResponse(StreamingResponse):
    """A response that is sent as it is made, and stops being made when its client leaves.

    The status waits for the first chunk, so that an early failure is an HTTP error.
    """

    def __init__(self, chunks: AsyncGenerator[bytes], media_type: str) -> None:
        unbuffered = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
        super().__init__(chunks, headers=unbuffered, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            async with aclosing(self._chunks), while_connected(receive):
                first = await anext(self._chunks, b"")
                self.body_iterator = self._starting_with(first)
                await self.stream_response(send)

    async def _starting_with(self, first: bytes) -> AsyncIterator[bytes]:
        yield first
        async for chunk in self._chunks:
            yield chunk


def event_stream(events: AsyncGenerator[object], last: bytes = b"") -> StreamedResponse:
    """Send server-sent events. A failure after the first one is an event that the SDKs raise."""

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

    return StreamedResponse(lines(), EVENT_STREAM)


def cacheable(response: Response, if_none_match: str, max_age_s: int, *, keyed: bool) -> Response:
    """Let browsers and CDNs keep a response, or answer 304 if theirs is still right.

    The ETag is the body's digest, so any change of memory, glossary or model changes it.
    """
    tag = f'"{hashlib.blake2b(response.body, digest_size=16).hexdigest()}"'
    # A cache that must ask each time passes on its client's key and sees every correction.
    # One that need not ask may also ignore Vary, as some CDNs do, and so gets no keyed answer.
    control = "public, no-cache"
    if max_age_s:
        control = f"{'private' if keyed else 'public'}, max-age={max_age_s}"
    # A CDN that compresses the body makes the tag weak.
    held = {sent.strip().removeprefix("W/") for sent in if_none_match.split(",")}
    if held & {tag, "*"}:
        response = Response(status_code=304)
    response.headers.update({"ETag": tag, "Cache-Control": control, "Vary": "Authorization"})
    return response
