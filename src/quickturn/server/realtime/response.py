"""One reply, told as the events of a response."""

from base64 import b64encode
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from quickturn.audio import wire
from quickturn.conversation import events
from quickturn.conversation.history import new_id
from quickturn.models.chat import Finish
from quickturn.runtime.remotes import LOCAL
from quickturn.server.errors import describe_error
from quickturn.server.realtime.config import ConversationConfig
from quickturn.server.realtime.server_events import (
    ServerEvent,
    content_part,
    event,
    spell,
    spell_call,
)
from quickturn.tts.visemes import Viseme

ReplyEvent: TypeAlias = (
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


@dataclass(frozen=True)
class Order:
    """What a response was asked to be."""

    session: ConversationConfig
    metadata: dict[str, str] | None = None


class Response:
    def __init__(
        self, started: events.ReplyStarted, order: Order, conversation_id: str, with_audio: bool
    ) -> None:
        self.id = new_id("resp")
        self._item, self._spoken = started.item, started.options.spoken
        self._encoding = order.session.audio.output.format.encoding if with_audio else None
        self._traced = {"response_id": self.id, "trace_id": f"{started.trace.id:032x}"}
        self._trace = started.trace
        self._may_call = bool(started.options.tools.specs)
        self._announced = False
        self._calls: list[events.FunctionCalled] = []
        self._words = "response.output_audio_transcript" if self._spoken else "response.output_text"
        self._place = {"previous_item_id": started.previous_id}
        self._output = {"response_id": self.id, "output_index": 0}
        self._content = self._output | {"item_id": started.item.id, "content_index": 0}
        settings = order.session.spelled()
        self._resource = {
            "id": self.id,
            "object": "realtime.response",
            "status": "in_progress",
            "status_details": None,
            "output": [],
            "conversation_id": conversation_id,
            "output_modalities": ["audio" if self._spoken else "text"],
            "max_output_tokens": settings["max_output_tokens"],
            "audio": {"output": settings["audio"]["output"]},
            "usage": None,
            "metadata": order.metadata,
        }

    @property
    def withheld_id(self) -> str | None:
        """The reply's message, while the client has not been told of it."""
        return None if self._announced else self._item.id

    def start(self) -> Iterator[ServerEvent]:
        yield event("response.created", response=self._resource, trace_id=self._traced["trace_id"])
        # Clients look for a function call in `output[0]`, so an empty message must not lead.
        if not self._may_call:
            yield from self._announce()

    def tell(self, happened: ReplyEvent) -> Iterator[ServerEvent]:
        ours = {"response_id": self.id, "item_id": self._item.id}
        match happened:
            case events.ReplyAudio(samples):
                yield from self._announce()
                if self._encoding:
                    audio = b64encode(wire.encode(samples, self._encoding))
                    yield event("response.output_audio.delta", **self._content, delta=audio)
            case events.ReplyText(text):
                yield from self._announce()
                yield event(f"{self._words}.delta", **self._content, delta=text)
            case events.ReplyVisemes(visemes):
                yield event("quickturn.visemes", **ours, visemes=[*map(_shape, visemes)])
            case events.FillerStarted(text, ms):
                yield event("quickturn.filler", **ours, text=text, duration_ms=round(ms, 1))
            case events.ReplyPaused():
                yield event("quickturn.response.paused", **ours)
            case events.ReplyResumed():
                yield event("quickturn.response.resumed", **ours)
            case events.TurnTimed():
                yield event("quickturn.turn.timing", **self._traced, **_rounded(happened))
            case events.FunctionCalled():
                self._calls.append(happened)
            case events.ReplyEnded():
                yield from self._end(happened)

    def _announce(self) -> Iterator[ServerEvent]:
        if self._announced:
            return
        self._announced = True
        item = spell(self._item) | {"status": "in_progress", "content": []}
        yield event("response.output_item.added", **self._output, item=item)
        yield event("conversation.item.added", **self._place, item=item)
        part = content_part(self._spoken, "")
        yield event("response.content_part.added", **self._content, part=part)

    def _message(self, said: events.Item) -> Iterator[ServerEvent]:
        yield from self._announce()
        if self._spoken:
            yield event("response.output_audio.done", **self._content)
        words = {"transcript" if self._spoken else "text": said.text}
        yield event(f"{self._words}.done", **self._content, **words)
        part = content_part(self._spoken, said.text)
        yield event("response.content_part.done", **self._content, part=part)
        yield event("conversation.item.done", **self._place, item=spell(said))
        yield event("response.output_item.done", **self._output, item=spell(said))

    def _call(self, called: events.FunctionCalled, index: int) -> Iterator[ServerEvent]:
        assert called.item.call
        item, call = spell(called.item), spell_call(called.item.call)
        begun = item | {"status": "in_progress", "arguments": ""}
        output = self._output | {"output_index": index}
        place = {"previous_item_id": called.previous_id}
        if not self._announced and called.previous_id == self._item.id:
            place = self._place
        yield event("response.output_item.added", **output, item=begun)
        yield event("conversation.item.added", **place, item=begun)
        arguments, where = "response.function_call_arguments", output | {"item_id": item["id"]}
        yield event(f"{arguments}.delta", **where, call_id=call["call_id"], delta=call["arguments"])
        yield event(f"{arguments}.done", **where, **call)
        yield event("conversation.item.done", **place, item=item)
        yield event("response.output_item.done", **output, item=item)

    def _end(self, ended: events.ReplyEnded) -> Iterator[ServerEvent]:
        output = []
        if self._announced or not self._calls:
            yield from self._message(ended.item)
            output.append(spell(ended.item))
        for called in self._calls:
            yield from self._call(called, len(output))
            output.append(spell(called.item))
        status, reason = _STATUS_AND_REASON[ended.outcome]
        details = {
            "type": status,
            "reason": reason,
            "error": ended.error and describe_error(ended.error),
        }
        outcome = {"status": status, "status_details": None if status == "completed" else details}
        results = {"output": output, "usage": _usage(ended.finish or Finish("stop"))}
        served = {"served_by": self._trace.served.by if self._trace.served else LOCAL}
        yield event("response.done", response=self._resource | outcome | results | served)


def _usage(finish: Finish) -> dict[str, object]:
    read, written = finish.prompt_tokens, finish.completion_tokens
    cached = {"cached_tokens": finish.cached_tokens}
    return {
        "total_tokens": read + written,
        "input_tokens": read,
        "output_tokens": written,
        "input_token_details": {"text_tokens": read, "audio_tokens": 0, **cached},
        "output_token_details": {"text_tokens": written, "audio_tokens": 0},
    }


def _shape(viseme: Viseme) -> dict[str, object]:
    times = {"start_ms": round(viseme.start_ms, 1), "end_ms": round(viseme.end_ms, 1)}
    return {"viseme": viseme.name, **times}


def _rounded(timed: events.TurnTimed) -> dict[str, object]:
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
