"""A conversation's events in the protocol's words."""

from collections import deque
from collections.abc import Iterator
from dataclasses import asdict
from typing import assert_never

from quickturn.conversation import events
from quickturn.conversation.history import new_id
from quickturn.server.realtime.config import ConversationConfig
from quickturn.server.realtime.response import Order, ReplyEvent, Response
from quickturn.server.realtime.server_events import (
    ServerEvent,
    error_event,
    event,
    spell,
    truncated_event,
)
from quickturn.server.tracing import TurnTracer


class Narrator:
    """Holds what the protocol repeats in its events and a conversation says only once."""

    def __init__(self, session: ConversationConfig, with_audio: bool) -> None:
        self.session = session
        self._with_audio = with_audio  # False where the audio has a track of its own
        self.recent_reply_ids: deque[str] = deque(maxlen=16)
        self._conversation_id = new_id("conv")
        self._response: Response | None = None
        self._turns = TurnTracer()

    @property
    def response_id(self) -> str | None:
        return self._response.id if self._response else None

    def tell(self, happened: events.Event) -> Iterator[ServerEvent]:
        tag = happened.tag if isinstance(happened, events.ReplyStarted) else None
        order = tag if isinstance(tag, Order) else Order(self.session)
        self._turns.note(happened, (order.metadata or {}).get("traceparent"))
        if isinstance(happened, ReplyEvent):
            assert self._response
            yield from self._response.tell(happened)
            return
        match happened:
            case events.ReplyStarted(item):
                self._response = Response(happened, order, self._conversation_id, self._with_audio)
                self.recent_reply_ids.append(item.id)
                yield from self._response.start()
            case events.SpeechStarted(item_id, ms):
                yield event("input_audio_buffer.speech_started", item_id=item_id, audio_start_ms=ms)
            case events.PartialTranscript(item_id, text):
                yield event("quickturn.transcript.partial", item_id=item_id, text=text)
            case events.SpeechStopped(item_id, ms):
                yield event("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=ms)
            case events.TurnCommitted():
                yield from _committed(happened)
            case events.ItemAdded(item, previous_id):
                for kind in ("conversation.item.added", "conversation.item.done"):
                    yield event(kind, previous_item_id=previous_id, item=spell(item))
            case events.ItemTruncated(item, ms):
                yield truncated_event(item.id, ms)
            case events.ItemDeleted(item_id):
                if not (self._response and self._response.withheld_id == item_id):
                    yield event("conversation.item.deleted", item_id=item_id)
            case events.ToolStarted(call):
                yield event("quickturn.tool.started", call_id=call.id, name=call.name)
            case events.ToolFinished():
                yield _finished(happened)
            case events.PrefetchCounted(turn, total):
                yield event("quickturn.prefetch", turn=_counted(turn), total=_counted(total))
            case events.Transferred(to):
                yield event("quickturn.call.transferred", to=to)
            case events.HungUp():
                yield event("quickturn.call.hung_up")
            case events.Failed(error):
                yield error_event(error)
            case _:
                assert_never(happened)


def _finished(tool: events.ToolFinished) -> ServerEvent:
    """Without its arguments and output, which are the server's data and not the client's."""
    return event(
        "quickturn.tool.finished",
        call_id=tool.call.id,
        name=tool.call.name,
        failed=tool.failed,
        prefetched=tool.prefetched,
        duration_ms=round(tool.duration_ms, 1),
    )


def _counted(count: events.PrefetchCount) -> dict[str, object]:
    return asdict(count) | {"saved_ms": round(count.saved_ms, 1), "hit_rate": count.hit_rate}


def _committed(turn: events.TurnCommitted) -> Iterator[ServerEvent]:
    item, place = turn.item, {"previous_item_id": turn.previous_id}
    heard = "conversation.item.input_audio_transcription"
    where = {"item_id": item.id, "content_index": 0}
    usage = {"type": "duration", "seconds": turn.duration_s}
    yield event("input_audio_buffer.committed", **place, item_id=item.id)
    yield event("conversation.item.added", **place, item=spell(item))
    yield event(f"{heard}.delta", **where, delta=item.text)
    yield event(f"{heard}.completed", **where, transcript=item.text, usage=usage)
    yield event("conversation.item.done", **place, item=spell(item))
