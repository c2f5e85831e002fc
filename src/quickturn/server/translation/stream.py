"""Streamed translation."""

import hashlib
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass

from pydantic_core import to_json
from starlette.responses import Response

from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import explained
from quickturn.server.errors import FieldError
from quickturn.server.inputs import takes
from quickturn.server.libretranslate.messages import Order, TextOrder
from quickturn.server.responses import StreamedResponse
from quickturn.server.translation.requests import Call, route
from quickturn.translation.messages import (
    Correction,
    DraftTranslation,
    Fact,
    Part,
    StreamEvent,
    Translation,
)

# was: Event ids that let a stream resume although the server keeps nothing about it.
#
# An id is a position in the output and a digest of everything before it. A resumed stream is made
# again, mostly from the phrase cache, and what lies before that position is held back.


DONE_ID = "done"


@dataclass(frozen=True)
class Reset:
    """The output is no longer what the client has, as after a correction, and starts again."""


class Position:
    """Counts characters, not parts, so the same text may come again in other pieces."""

    def __init__(self) -> None:
        self.count = 0
        self._digest = hashlib.blake2b(digest_size=8)

    def after(self, event: StreamEvent | Reset) -> str:
        """Moves past the event, and returns its id."""
        if isinstance(event, Translation):
            return DONE_ID
        if isinstance(event, Fact):
            self.count += 1
            self._digest.update(repr(event).encode())
        elif isinstance(event, Part):
            self.count += len(event.text)
            self._digest.update(event.text.encode())
        return f"{self.count}-{self._digest.hexdigest()}"


async def resumed(
    events: AsyncGenerator[StreamEvent], last_id: str
) -> AsyncGenerator[tuple[str, StreamEvent | Reset]]:
    """Each event after `last_id`, with its own id."""
    async with aclosing(events):
        position = Position()
        pending: list[StreamEvent | Reset] = []
        if last_id:
            position, pending = await _catch_up(events, last_id)
        for event in pending:
            yield position.after(event), event
        async for event in events:
            yield position.after(event), event


async def _catch_up(
    events: AsyncGenerator[StreamEvent], last_id: str
) -> tuple[Position, list[StreamEvent | Reset]]:
    """Reads up to the client's position. Returns where to go on, and what is still to be sent."""
    if not (parsed := re.fullmatch(r"([0-9]{1,9})-[0-9a-f]{16}", last_id)):
        raise InputError("Last-Event-ID is not an id that this server sent.")
    position, wanted = Position(), int(parsed[1])
    reached = position.after(Reset())
    read: list[StreamEvent] = []
    rest = ""
    while position.count < wanted and reached != DONE_ID:
        read.append(event := await anext(events))
        if isinstance(event, Part):
            cut = wanted - position.count
            event, rest = Part(event.text[:cut]), event.text[cut:]
        reached = position.after(event)
    if reached == last_id:
        return position, [Part(rest)] if rest else []
    return Position(), [Reset(), *read]


_NAMES = {
    Fact: b"fact",
    Part: b"part",
    DraftTranslation: b"draft",
    Correction: b"correction",
    Reset: b"reset",
    Translation: b"done",
}


@takes(TextOrder, headers=["Last-Event-ID"])
async def _stream(call: Call) -> Response:
    order = call.parse(TextOrder)
    if len(order.q) > 1:
        raise FieldError("q", "A stream takes one text, not a list.")
    last_id = call.request.headers.get("last-event-id", "")
    if last_id == DONE_ID:
        return Response(status_code=204)  # which stops an EventSource from reconnecting
    events = resumed(call.service.stream(order.q[0], order.options(call.owner)), last_id)
    response = StreamedResponse(_frames(events, order), "text/event-stream")
    response.headers["Cache-Control"] = "no-store"
    return response


async def _frames(
    events: AsyncGenerator[tuple[str, StreamEvent | Reset]], order: Order
) -> AsyncGenerator[bytes]:
    started = False
    try:
        async with aclosing(events):
            async for event_id, event in events:
                started = True
                shown = (
                    event.translation if isinstance(event, DraftTranslation | Correction) else event
                )
                data = order.full_reply(shown) if isinstance(shown, Translation) else shown
                parts = event_id.encode(), _NAMES[type(event)], to_json(data)
                yield b"id: %b\nevent: %b\ndata: %b\n\n" % parts
    except Exception as error:
        if not started:
            raise
        yield b"event: error\ndata: %b\n\n" % to_json({"error": str(explained(error))})


routes = [route("/translate/stream", streams=True, get=_stream, post=_stream)]
