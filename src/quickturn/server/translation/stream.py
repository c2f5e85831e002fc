"""`/translate/stream`: server-sent events, with the key facts first and then each sentence.

A stream can resume although the server keeps nothing about it. An event's id is a position in the
output and a digest of everything before it. A resumed stream is made again, mostly from the phrase
cache, and what lies before that position is held back.
"""

import hashlib
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, TypeAlias

from fastapi import APIRouter, Header, Response
from pydantic_core import to_json

from quickturn.runtime.errors import InputError
from quickturn.runtime.record import Api
from quickturn.runtime.tasks import explained
from quickturn.server.context import current_client
from quickturn.server.errors import LIBRETRANSLATE, FieldError
from quickturn.server.libretranslate import TranslateFields, TranslateRequest
from quickturn.server.policy import policy
from quickturn.server.requests import TranslationRoute, any_fields
from quickturn.server.responses import EVENT_STREAM, StreamedResponse, sends
from quickturn.translation.messages import Correction, DraftTranslation, Fact, Part, Translation

router = APIRouter(route_class=TranslationRoute)

DONE_ID = "done"


@dataclass(frozen=True)
class Reset:
    """The output is no longer what the client has, as after a correction, and starts again."""


_Event: TypeAlias = Fact | Part | DraftTranslation | Correction | Translation

_EVENT_NAMES = {
    Fact: b"fact",
    Part: b"part",
    DraftTranslation: b"draft",
    Correction: b"correction",
    Reset: b"reset",
    Translation: b"done",
}
_RESPONSES = sends(EVENT_STREAM) | {204: {"description": "The client has the whole stream."}}


@router.get("/translate/stream", response_class=Response, responses=_RESPONSES)
@router.post("/translate/stream", response_class=Response, responses=_RESPONSES)
@policy(api=LIBRETRANSLATE, admission="work", trace=Api.TRANSLATION, idempotency=False)
async def translate_stream(
    asked: Annotated[TranslateRequest, any_fields(TranslateRequest)],
    last_id: Annotated[str, Header(alias="Last-Event-ID")] = "",
) -> Response:
    """Stream one text's translation, from the start or from after the client's last event."""
    if len(asked.q) > 1:
        raise FieldError("q", "A stream takes one text, not a list.")
    if last_id == DONE_ID:
        return Response(status_code=204)  # which stops an EventSource from reconnecting
    client = current_client()
    events = client.engine.translation.stream(asked.q[0], asked.options(client.owner))
    response = StreamedResponse(_frames(resumed(events, last_id), asked), EVENT_STREAM)
    response.headers["Cache-Control"] = "no-store"
    return response


async def _frames(
    events: AsyncGenerator[tuple[str, _Event | Reset]], asked: TranslateFields
) -> AsyncGenerator[bytes]:
    """Encode events. A failure before the first is an HTTP error, and a later one an event."""
    started = False
    try:
        async with aclosing(events):
            async for event_id, event in events:
                started = True
                shown = (
                    event.translation if isinstance(event, DraftTranslation | Correction) else event
                )
                data = asked.full_reply(shown) if isinstance(shown, Translation) else shown
                parts = event_id.encode(), _EVENT_NAMES[type(event)], to_json(data)
                yield b"id: %b\nevent: %b\ndata: %b\n\n" % parts
    except Exception as error:
        if not started:
            raise
        yield b"event: error\ndata: %b\n\n" % to_json({"error": str(explained(error))})


class _StreamPosition:
    """A place in the output. It counts characters, so the same text may come in other pieces."""

    def __init__(self) -> None:
        self.count = 0
        self._digest = hashlib.blake2b(digest_size=8)

    @property
    def event_id(self) -> str:
        return f"{self.count}-{self._digest.hexdigest()}"

    def advance(self, event: _Event | Reset) -> str:
        """Move past an event, and return its id."""
        if isinstance(event, Translation):
            return DONE_ID
        if isinstance(event, Fact):
            self.count += 1
            self._digest.update(repr(event).encode())
        elif isinstance(event, Part):
            self.count += len(event.text)
            self._digest.update(event.text.encode())
        return self.event_id


async def resumed(
    events: AsyncGenerator[_Event], last_id: str
) -> AsyncGenerator[tuple[str, _Event | Reset]]:
    """Yield each event after `last_id`, with its own id."""
    async with aclosing(events):
        position = _StreamPosition()
        pending: list[_Event | Reset] = []
        if last_id:
            position, pending = await _catch_up(events, last_id)
        for event in pending:
            yield position.advance(event), event
        async for event in events:
            yield position.advance(event), event


async def _catch_up(
    events: AsyncGenerator[_Event], last_id: str
) -> tuple[_StreamPosition, list[_Event | Reset]]:
    """Read up to the client's position. Return where to go on, and what is still to be sent."""
    parsed = re.fullmatch(r"([0-9]{1,9})-[0-9a-f]{16}", last_id)
    if not parsed:
        raise InputError("Last-Event-ID is not an id that this server sent.")
    wanted = int(parsed[1])
    position = _StreamPosition()
    reached = position.event_id
    read: list[_Event] = []
    rest = ""  # of a part that runs past the client's position
    while position.count < wanted and reached != DONE_ID:
        event = await anext(events)
        read.append(event)
        if isinstance(event, Part):
            cut = wanted - position.count
            rest = event.text[cut:]
            event = Part(event.text[:cut])
        reached = position.advance(event)
    if reached == last_id:
        return position, [Part(rest)] if rest else []
    return _StreamPosition(), [Reset(), *read]
