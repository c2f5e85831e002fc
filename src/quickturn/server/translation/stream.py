"""`/translate/stream`: server-sent events, with the key facts first and then each sentence."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from pydantic_core import to_json
from starlette.responses import Response

from quickturn.runtime.tasks import explained
from quickturn.server.errors import FieldError
from quickturn.server.inputs import takes
from quickturn.server.libretranslate.messages import Order, TextOrder
from quickturn.server.streaming import Streamed
from quickturn.server.translation.requests import Call, route
from quickturn.server.translation.resuming import DONE_ID, Reset, resumed
from quickturn.translation.job import Event
from quickturn.translation.messages import Correction, Draft, Fact, Part, Translation

_NAMES = {
    Fact: b"fact",
    Part: b"part",
    Draft: b"draft",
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
    response = Streamed(_frames(events, order), "text/event-stream")
    response.headers["Cache-Control"] = "no-store"
    return response


async def _frames(
    events: AsyncGenerator[tuple[str, Event | Reset]], order: Order
) -> AsyncGenerator[bytes]:
    started = False
    try:
        async with aclosing(events):
            async for event_id, event in events:
                started = True
                shown = event.translation if isinstance(event, Draft | Correction) else event
                data = order.full_reply(shown) if isinstance(shown, Translation) else shown
                parts = event_id.encode(), _NAMES[type(event)], to_json(data)
                yield b"id: %b\nevent: %b\ndata: %b\n\n" % parts
    except Exception as error:
        if not started:
            raise
        yield b"event: error\ndata: %b\n\n" % to_json({"error": str(explained(error))})


routes = [route("/translate/stream", streams=True, get=_stream, post=_stream)]
