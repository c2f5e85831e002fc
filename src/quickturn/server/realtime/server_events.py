"""The events that the server sends, and how a conversation's events are encoded as them."""

from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, TypeAlias, assert_never

from quickturn.audio import wire
from quickturn.conversation import events
from quickturn.conversation.events import Item
from quickturn.conversation.history import new_id
from quickturn.models.chat import Finish, ToolCall
from quickturn.runtime.remotes import LOCAL
from quickturn.server.errors import describe_error
from quickturn.server.realtime.client_events import ConversationConfig
from quickturn.server.tracing import TurnTracer
from quickturn.tts.visemes import Viseme

ServerEvent: TypeAlias = dict[str, Any]

# What happens within a reply, after `ReplyStarted`.
_ReplyEvent: TypeAlias = (
    events.ReplyAudio
    | events.ReplyText
    | events.ReplyVisemes
    | events.FillerStarted
    | events.ReplyPaused
    | events.ReplyResumed
    | events.TurnTimed
    | events.FunctionCalled
    | events.ReplyEnded
)

_STATUS_AND_REASON = {
    "completed": ("completed", None),
    "max_tokens": ("incomplete", "max_output_tokens"),
    "barge_in": ("cancelled", "turn_detected"),
    "cancelled": ("cancelled", "client_cancelled"),
    "failed": ("failed", None),
}


def event(kind: str, /, **fields: object) -> ServerEvent:
    """Make an event of some type, with a new id."""
    return {"type": kind, "event_id": new_id("event"), **fields}


def error_event(error: Exception, client_event_id: str | None = None) -> ServerEvent:
    """Report a failure, and which of the client's events caused it."""
    return event("error", error=describe_error(error) | {"event_id": client_event_id})


def truncated_event(item_id: str, audio_end_ms: int) -> ServerEvent:
    """Report that a reply was cut back to what had been played."""
    return event(
        "conversation.item.truncated", item_id=item_id, content_index=0, audio_end_ms=audio_end_ms
    )


def transcript_delta_event(item_id: str, delta: str) -> ServerEvent:
    """Report the next words of the user's transcript, which will not change."""
    kind = "conversation.item.input_audio_transcription.delta"
    return event(kind, item_id=item_id, content_index=0, delta=delta)


def committed_events(turn: events.TurnCommitted, *, with_delta: bool) -> Iterator[ServerEvent]:
    """Report the user's turn as an item. `with_delta` is False if its words have been sent."""
    item = turn.item
    position = {"previous_item_id": turn.previous_id}
    yield event("input_audio_buffer.committed", **position, item_id=item.id)
    yield event("conversation.item.added", **position, item=item_to_dict(item))
    if with_delta:
        yield transcript_delta_event(item.id, item.text)
    yield event(
        "conversation.item.input_audio_transcription.completed",
        item_id=item.id,
        content_index=0,
        transcript=item.text,
        usage={"type": "duration", "seconds": turn.duration_s},
    )
    yield event("conversation.item.done", **position, item=item_to_dict(item))


def item_to_dict(item: Item) -> dict[str, Any]:
    """Write an item of the history as the protocol's `realtime.item`."""
    head: dict[str, Any] = {"id": item.id, "object": "realtime.item", "status": item.status}
    if item.call:
        return head | {"type": "function_call"} | _call_to_dict(item.call)
    if item.role == "tool":
        return head | {"type": "function_call_output", "call_id": item.call_id, "output": item.text}
    side = "output" if item.role == "assistant" else "input"
    part = _content_part(item.text, spoken=item.spoken)
    part["type"] = f"{side}_{part['type']}"
    return head | {"type": "message", "role": item.role, "content": [part]}


@dataclass(frozen=True)
class ResponseRequest:
    """The settings and metadata of one response. It travels with the reply as its `tag`."""

    config: ConversationConfig
    metadata: dict[str, str] | None = None


class EventEncoder:
    """Turns a conversation's events into the protocol's, and traces its turns on the way.

    It remembers what the protocol repeats in every event and a conversation says only once.
    """

    def __init__(self, *, with_audio: bool) -> None:
        self.recent_reply_ids: deque[str] = deque(maxlen=16)
        self._with_audio = with_audio  # False where the audio has a track of its own
        self._conversation_id = new_id("conv")
        self._response: _ResponseEncoder | None = None
        self._tracer = TurnTracer()

    @property
    def response_id(self) -> str | None:
        """The id of the latest response that the client has been told of."""
        return self._response.id if self._response else None

    def encode(self, happened: events.Event, config: ConversationConfig) -> Iterator[ServerEvent]:
        """Yield the protocol's events for one of the conversation's, under these settings."""
        if isinstance(happened, events.ReplyStarted):
            yield from self._start_response(happened, config)
            return
        self._tracer.note(happened)
        if isinstance(happened, _ReplyEvent):
            assert self._response
            yield from self._response.encode(happened)
            return
        match happened:
            case events.SpeechStarted(item_id, ms):
                yield event("input_audio_buffer.speech_started", item_id=item_id, audio_start_ms=ms)
            case events.PartialTranscript(item_id, text):
                yield event("quickturn.transcript.partial", item_id=item_id, text=text)
            case events.SpeechStopped(item_id, ms):
                yield event("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=ms)
            case events.TurnCommitted():
                yield from committed_events(happened, with_delta=True)
            case events.ItemAdded(item, previous_id):
                for kind in ("conversation.item.added", "conversation.item.done"):
                    yield event(kind, previous_item_id=previous_id, item=item_to_dict(item))
            case events.ItemTruncated(item, ms):
                yield truncated_event(item.id, ms)
            case events.ItemDeleted(item_id):
                if not (self._response and self._response.is_unannounced(item_id)):
                    yield event("conversation.item.deleted", item_id=item_id)
            case events.ToolStarted(call):
                yield event("quickturn.tool.started", call_id=call.id, name=call.name)
            case events.ToolFinished():
                yield _tool_finished_event(happened)
            case events.PrefetchCounted(turn, total):
                yield event(
                    "quickturn.prefetch", turn=_count_to_dict(turn), total=_count_to_dict(total)
                )
            case events.Transferred(to):
                yield event("quickturn.call.transferred", to=to)
            case events.HungUp():
                yield event("quickturn.call.hung_up")
            case events.Failed(error):
                yield error_event(error)
            case _:
                assert_never(happened)

    def _start_response(
        self, started: events.ReplyStarted, config: ConversationConfig
    ) -> Iterator[ServerEvent]:
        if isinstance(started.tag, ResponseRequest):
            request = started.tag
        else:  # a reply to a detected turn, which uses the session's settings
            request = ResponseRequest(config)
        self._tracer.note(started, (request.metadata or {}).get("traceparent"))
        self._response = _ResponseEncoder(started, request, self._conversation_id, self._with_audio)
        self.recent_reply_ids.append(started.item.id)
        return self._response.start()


class _ResponseEncoder:
    """Encodes one reply as the events of a response: a message, function calls, or both."""

    def __init__(
        self,
        started: events.ReplyStarted,
        request: ResponseRequest,
        conversation_id: str,
        with_audio: bool,
    ) -> None:
        self.id = new_id("resp")
        self._item = started.item
        self._trace = started.trace
        self._trace_id = f"{started.trace.id:032x}"
        self._spoken = started.options.spoken
        self._may_call = bool(started.options.tools.specs)
        self._encoding = request.config.audio.output.format.encoding if with_audio else None
        self._announced = False  # the client has been told of the message
        self._calls: list[events.FunctionCalled] = []
        self._text_kind = (
            "response.output_audio_transcript" if self._spoken else "response.output_text"
        )
        # The fields that place an event in the history, in the response, and in the message.
        self._position = {"previous_item_id": started.previous_id}
        self._output = {"response_id": self.id, "output_index": 0}
        self._content = self._output | {"item_id": started.item.id, "content_index": 0}
        config = request.config.to_dict()
        self._resource = {
            "id": self.id,
            "object": "realtime.response",
            "status": "in_progress",
            "status_details": None,
            "output": [],
            "conversation_id": conversation_id,
            "output_modalities": ["audio" if self._spoken else "text"],
            "max_output_tokens": config["max_output_tokens"],
            "audio": {"output": config["audio"]["output"]},
            "usage": None,
            "metadata": request.metadata,
        }

    def is_unannounced(self, item_id: str) -> bool:
        """Whether an item is this reply's message, and the client has not been told of it."""
        return item_id == self._item.id and not self._announced

    def start(self) -> Iterator[ServerEvent]:
        yield event("response.created", response=self._resource, trace_id=self._trace_id)
        # Clients look for a function call in `output[0]`, so an empty message must not lead.
        if not self._may_call:
            yield from self._announce_message()

    def encode(self, happened: _ReplyEvent) -> Iterator[ServerEvent]:
        ids = {"response_id": self.id, "item_id": self._item.id}
        match happened:
            case events.ReplyAudio(samples):
                yield from self._announce_message()
                if self._encoding:
                    audio = b64encode(wire.encode(samples, self._encoding))
                    yield event("response.output_audio.delta", **self._content, delta=audio)
            case events.ReplyText(text):
                yield from self._announce_message()
                yield event(f"{self._text_kind}.delta", **self._content, delta=text)
            case events.ReplyVisemes(visemes):
                shapes = [_viseme_to_dict(viseme) for viseme in visemes]
                yield event("quickturn.visemes", **ids, visemes=shapes)
            case events.FillerStarted(text, ms):
                yield event("quickturn.filler", **ids, text=text, duration_ms=round(ms, 1))
            case events.ReplyPaused():
                yield event("quickturn.response.paused", **ids)
            case events.ReplyResumed():
                yield event("quickturn.response.resumed", **ids)
            case events.TurnTimed():
                timing = _timing_to_dict(happened)
                yield event(
                    "quickturn.turn.timing", response_id=self.id, trace_id=self._trace_id, **timing
                )
            case events.FunctionCalled():
                self._calls.append(happened)  # they follow the message, which has yet to end
            case events.ReplyEnded():
                yield from self._end(happened)

    def _announce_message(self) -> Iterator[ServerEvent]:
        if self._announced:
            return
        self._announced = True
        item = item_to_dict(self._item) | {"status": "in_progress", "content": []}
        yield event("response.output_item.added", **self._output, item=item)
        yield event("conversation.item.added", **self._position, item=item)
        part = _content_part("", spoken=self._spoken)
        yield event("response.content_part.added", **self._content, part=part)

    def _end_message(self, said: Item) -> Iterator[ServerEvent]:
        yield from self._announce_message()
        if self._spoken:
            yield event("response.output_audio.done", **self._content)
            yield event(f"{self._text_kind}.done", **self._content, transcript=said.text)
        else:
            yield event(f"{self._text_kind}.done", **self._content, text=said.text)
        part = _content_part(said.text, spoken=self._spoken)
        yield event("response.content_part.done", **self._content, part=part)
        yield event("conversation.item.done", **self._position, item=item_to_dict(said))
        yield event("response.output_item.done", **self._output, item=item_to_dict(said))

    def _function_call(self, called: events.FunctionCalled, index: int) -> Iterator[ServerEvent]:
        call = called.item.call
        assert call
        item = item_to_dict(called.item)
        begun = item | {"status": "in_progress", "arguments": ""}
        output = self._output | {"output_index": index}
        position = {"previous_item_id": called.previous_id}
        if called.previous_id and self.is_unannounced(called.previous_id):
            position = self._position
        yield event("response.output_item.added", **output, item=begun)
        yield event("conversation.item.added", **position, item=begun)
        kind = "response.function_call_arguments"
        ids = output | {"item_id": called.item.id}
        yield event(f"{kind}.delta", **ids, call_id=call.id, delta=call.arguments)
        yield event(f"{kind}.done", **ids, **_call_to_dict(call))
        yield event("conversation.item.done", **position, item=item)
        yield event("response.output_item.done", **output, item=item)

    def _end(self, ended: events.ReplyEnded) -> Iterator[ServerEvent]:
        output = []
        if self._announced or not self._calls:
            yield from self._end_message(ended.item)
            output.append(item_to_dict(ended.item))
        for called in self._calls:
            yield from self._function_call(called, len(output))
            output.append(item_to_dict(called.item))
        status, reason = _STATUS_AND_REASON[ended.outcome]
        error = describe_error(ended.error) if ended.error else None
        details = {"type": status, "reason": reason, "error": error}
        result = {
            "status": status,
            "status_details": None if status == "completed" else details,
            "output": output,
            "usage": _usage(ended.finish or Finish("stop")),
            "served_by": self._trace.served.by if self._trace.served else LOCAL,
        }
        yield event("response.done", response=self._resource | result)


def _call_to_dict(call: ToolCall) -> dict[str, str]:
    return {"call_id": call.id, "name": call.name, "arguments": call.arguments}


def _content_part(text: str, *, spoken: bool) -> dict[str, str]:
    return {"type": "audio", "transcript": text} if spoken else {"type": "text", "text": text}


def _tool_finished_event(tool: events.ToolFinished) -> ServerEvent:
    """Report a tool's end without its arguments and output, which are not the client's data."""
    return event(
        "quickturn.tool.finished",
        call_id=tool.call.id,
        name=tool.call.name,
        failed=tool.failed,
        prefetched=tool.prefetched,
        duration_ms=round(tool.duration_ms, 1),
    )


def _count_to_dict(count: events.PrefetchCount) -> dict[str, object]:
    return asdict(count) | {"saved_ms": round(count.saved_ms, 1), "hit_rate": count.hit_rate}


def _usage(finish: Finish) -> dict[str, object]:
    return {
        "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        "input_tokens": finish.prompt_tokens,
        "output_tokens": finish.completion_tokens,
        "input_token_details": {
            "text_tokens": finish.prompt_tokens,
            "audio_tokens": 0,
            "cached_tokens": finish.cached_tokens,
        },
        "output_token_details": {"text_tokens": finish.completion_tokens, "audio_tokens": 0},
    }


def _viseme_to_dict(viseme: Viseme) -> dict[str, object]:
    return {
        "viseme": viseme.name,
        "start_ms": round(viseme.start_ms, 1),
        "end_ms": round(viseme.end_ms, 1),
    }


def _timing_to_dict(timed: events.TurnTimed) -> dict[str, object]:
    timing = timed.timing
    return {
        "latency_ms": round(timing.latency_ms, 1),
        "perceived_ms": round(timed.perceived_ms, 1),
        "stages_ms": {stage: round(ms, 1) for stage, ms in timing.stages_ms.items()},
        "spans": [
            {"stage": stage, "start_ms": round(start, 1), "end_ms": round(end, 1)}
            for stage, start, end in timing.spans_ms
        ],
    }
