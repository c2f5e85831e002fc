"""Tracing: one record for each wait of a client, with where its time went.

A `ServerSpan` is one wait. `TracingMiddleware` makes one for each HTTP request. A socket or a call
has many: `TurnTracer` makes one for each reply, `UtteranceTracer` for each captioned or interpreted
utterance, and `traced_message` for each message that gets an answer of its own.
"""

import asyncio
import math
import re
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import parse_qs

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.conversation import events
from quickturn.interpreting.events import Event, Failed, Phrase, Spoken
from quickturn.routing.experiments.experiment import ARMS
from quickturn.runtime.context import Span, Stage, Stretch, Trace, random_id, set_trace
from quickturn.runtime.errors import InputError
from quickturn.runtime.record import Api, Outcome, Record
from quickturn.server.context import ClientContext, current_client, find_client
from quickturn.stt.captions import Caption

MAX_STRETCHES = 32  # past this, a record's path has each stage once, with its sum
UTTERANCE_MEMORY_S = 120  # a longer wait for an utterance is recorded as this long

_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
# Linux's tcp_info: total_retrans, segs_out, min_rtt and dsack_dups, the segments that were sent
# again needlessly. The smoothed round trip would include delayed ACKs.
_TCP_INFO = struct.Struct("100xI32xI8xI64xI")
_NO_SAMPLE = (1 << 32) - 1

# An image's or a file's wait says little of an experiment's arm. OTHER sets up calls.
_IN_EXPERIMENTS = (Api.CHAT, Api.TRANSLATION, Api.OTHER)
_STREAMED_ERRORS = (b'data: {"error"', b"event: error")
_MAX_RETRIES = 1000
_CLIENT_LEFT = 499
_REPLY_OUTCOMES = {
    "completed": Outcome.COMPLETED,
    "max_tokens": Outcome.COMPLETED,
    "barge_in": Outcome.INTERRUPTED,
    "cancelled": Outcome.CANCELLED,
    "failed": Outcome.FAILED,
}


def parse_traceparent(header: object) -> tuple[int, int, bool] | None:
    """Return a W3C header's trace id, span id and sampled flag, or None if it is invalid."""
    found = _TRACEPARENT.fullmatch(header.strip()) if isinstance(header, str) else None
    if not found:
        return None
    version, trace_hex, span_hex, flags, later_fields = found.groups()
    trace_id = int(trace_hex, 16)
    span_id = int(span_hex, 16)
    if not (trace_id and span_id) or (version == "00" and later_fields):
        return None
    return trace_id, span_id, bool(int(flags, 16) & 1)


class ServerSpan:
    """One wait of one client, which becomes a record in the monitor."""

    def __init__(
        self,
        client: ClientContext,
        api: Api,
        trace: Trace,
        start_s: float,
        traceparent: object = None,
    ) -> None:
        self.trace = trace
        self.start_s = start_s
        self.record = Record(time.time() - (time.monotonic() - start_s), api=api)
        self._client = client
        self._monitor = client.engine.monitor
        self._has_stages = False
        if parent := parse_traceparent(traceparent):
            trace.id, self.record.parent, trace.sampled = parent
        self.record.trace_high, self.record.trace_low = divmod(trace.id, 1 << 64)
        self.record.span = trace.span_id
        self.record.sampled = trace.sampled
        self._monitor.begin(self.record)

    def publish(self) -> None:
        """Add the client's user and network quality, and let its key look the record up."""
        client = self._client
        self.record.user = self.record.user or client.caller.user
        self.record.rtt_ms, self.record.loss = client.media_quality or _tcp_quality(client.protocol)
        # Twilio's sockets are the only ones that are let in without a key.
        is_known = client.is_identified or client.is_socket
        # A flood's refusals are counted, but would push every other trace out of the store.
        if is_known and client.cut_off != "busy":
            self._monitor.remember(self.record, client.owner)

    def answer(self, end_s: float, first_sound_s: float | None = None) -> None:
        """Mark the first output. A filler's sound may have gone before it."""
        if not self._has_stages:
            self._fill_stages(end_s)
            self.record.perceived_ms = ((first_sound_s or end_s) - self.start_s) * 1000

    def end(self, outcome: Outcome) -> None:
        """Finish the record. Only the first call counts."""
        record = self.record
        if record.ended:
            return
        now_s = time.monotonic()
        if not self._has_stages:
            self._fill_stages(now_s)
        if record.outcome is Outcome.COMPLETED:  # else the client has reported how it ended
            record.outcome = outcome
        record.total_ms = max((now_s - self.start_s) * 1000, record.server_ms)
        record.take(self.trace)
        self._monitor.end(record)

    def _fill_stages(self, end_s: float) -> None:
        """Split the time up to `end_s` among the stages of the critical path."""
        self._has_stages = True
        record = self.record
        sums_ms: dict[Stage, float] = {}
        for stage, left_s, right_s in self._critical_path(end_s):
            sums_ms[stage] = sums_ms.get(stage, 0) + (right_s - left_s) * 1000
            left_ms = (left_s - self.start_s) * 1000
            right_ms = (right_s - self.start_s) * 1000
            record.path_ms.append((stage, left_ms, right_ms))
        self.trace.close()
        is_crowded = len(record.path_ms) > MAX_STRETCHES
        if is_crowded:
            record.path_ms = []
        record.server_ms = 0.0
        for stage, ms in sums_ms.items():
            setattr(record, f"{stage}_ms", ms)
            if is_crowded:
                record.path_ms.append((stage, record.server_ms, record.server_ms + ms))
            record.server_ms += ms

    def _critical_path(self, end_s: float) -> list[Stretch]:
        if self.record.api in (Api.VOICE, Api.TYPED):
            return self.trace.turn_path(self.start_s, end_s)
        if self.record.api in (Api.CAPTION, Api.INTERPRETING):
            return self.trace.path(self.start_s, end_s, "turn_wait")
        path = self.trace.path(self.start_s, end_s, "preprocess")
        # Time that no stage claims after the last model work is postprocessing.
        if len(path) > 1 and path[-1][0] == "preprocess" and path[-2][0] != "upload":
            path[-1] = ("postprocess", *path[-1][1:])
        return path


def _tcp_quality(protocol: object) -> tuple[float, float]:
    """Return a connection's round trip in ms and its share of lost segments, or NaN for each."""
    rtt_ms = math.nan
    loss = math.nan
    transport = getattr(protocol, "transport", None)
    if sys.platform == "linux" and transport:
        # It has closed, for which uvloop raises a ValueError, or is not TCP.
        with suppress(OSError, ValueError, AttributeError, struct.error):
            connection = transport.get_extra_info("socket")
            info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
            resent, sent, rtt_us, needless = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
            rtt_ms = math.nan if rtt_us == _NO_SAMPLE else rtt_us / 1000
            loss = min(max(resent - needless, 0) / max(sent, 1), 1)
    # A socket's ping reaches the client. TCP sees only as far as the nearest proxy.
    ping_ms = getattr(protocol, "last_ping_rtt", 0) * 1000
    return ping_ms or rtt_ms, loss


# HTTP requests


class TracingMiddleware:
    """Traces requests and sockets. It is outside the checks, so refusals and crashes count too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope.get("method") == "OPTIONS":
            await self._app(scope, receive, send)
            return
        client = current_client()
        if client.policy.trace is None:
            await self._app(scope, receive, send)
        elif client.is_socket:
            await self._trace_socket(client, scope, receive, send)
        else:
            request = _TracedRequest(client, client.policy.trace, scope, receive, send)
            try:
                await self._app(scope, request.receive, request.send)
            finally:
                request.end(finished=False)

    async def _trace_socket(
        self, client: ClientContext, scope: Scope, receive: Receive, send: Send
    ) -> None:
        connection = HTTPConnection(scope)
        query = parse_qs(scope["query_string"].decode("latin-1"))
        client.name_user(query.get("user", [""])[0])  # a browser cannot set headers on a socket
        client.session_id = random_id(64)
        trace = Trace()
        if parent := parse_traceparent(connection.headers.get("traceparent")):
            trace.id, parent_span_id, trace.sampled = parent
            client.link = trace.id, parent_span_id

        async def send_with_traceparent(message: Message) -> None:
            if message["type"] == "websocket.accept":
                header = (b"traceparent", trace.traceparent.encode())
                message = {**message, "headers": [*message.get("headers", ()), header]}
            await send(message)

        is_call = client.admission_class(connection) not in ("socket", "side_channel")
        with traced_session(client, is_call=is_call):
            await self._app(scope, receive, send_with_traceparent)


class _TracedRequest:
    """Watches one request's `receive` and `send`.

    The wait ends with the status line, which a streamed reply holds back until its first chunk.
    """

    def __init__(
        self, client: ClientContext, api: Api, scope: Scope, receive: Receive, send: Send
    ) -> None:
        self._client = client
        self._receive = receive
        self._send = send
        self._upload: Span | None = None
        self._client_left = False
        self._stream_failed = False

        headers = dict(scope["headers"])
        traceparent = headers.get(b"traceparent", b"").decode("latin-1")
        trace = Trace()
        self._span = ServerSpan(client, api, trace, time.monotonic(), traceparent)
        set_trace(trace)
        client.caller.measured = api in _IN_EXPERIMENTS
        client.link = trace.id, trace.span_id  # for the turns of a call that it sets up
        retries = headers.get(b"x-stainless-retry-count", b"")[:9]  # from OpenAI's SDKs
        if retries.isdigit():
            self._span.record.retries = min(int(retries), _MAX_RETRIES)

    async def receive(self) -> Message:
        if self._upload is None:
            self._upload = self._span.trace.begin("upload", time.monotonic())
        message = await self._receive()
        self._span.record.bytes_in += len(message.get("body", b""))
        if not (self._upload.end_s or message.get("more_body")):
            self._upload.end_s = time.monotonic()
        if message["type"] == "http.disconnect":
            self._client_left = True
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            await self._send_status(message)
            return
        body = message.get("body", b"")
        self._span.record.bytes_out += len(body)
        if "more_body" in message and bytes(body[:16]).startswith(_STREAMED_ERRORS):
            self._stream_failed = True
        await self._send(message)
        if not message.get("more_body"):
            self.end(finished=True)

    def end(self, *, finished: bool) -> None:
        """End the span. `finished` says whether the whole response was sent."""
        record = self._span.record
        if record.ended:
            return
        if not record.status:
            record.status = _CLIENT_LEFT if self._client_left else 500
            self._span.publish()
        if self._client_left or self._client.cut_off == "stalled":
            outcome = Outcome.CANCELLED
        elif self._client.cut_off == "busy":
            outcome = Outcome.REFUSED
        elif self._stream_failed or not finished or record.status >= 500:
            outcome = Outcome.FAILED
        elif record.status >= 400:
            outcome = Outcome.REFUSED
        else:
            outcome = Outcome.COMPLETED
        self._span.end(outcome)

    async def _send_status(self, message: Message) -> None:
        """Send the status line, with the headers that tell the client of its trace."""
        record = self._span.record
        trace = self._span.trace
        if self._client_left:
            record.status = _CLIENT_LEFT
        else:
            record.status = message["status"]
            self._span.answer(time.monotonic())
        self._span.publish()
        headers = list(message.get("headers", ()))
        if (b"idempotent-replayed", b"true") in headers:
            record.retries = record.retries or 1
        parts_ms = record.stages_ms() | {"total": record.server_ms}
        timing = ", ".join(f"{name};dur={ms:.2f}" for name, ms in parts_ms.items())
        headers.append((b"traceparent", trace.traceparent.encode()))
        headers.append((b"server-timing", timing.encode()))
        if trace.served:
            headers.append((b"x-quickturn-served-by", trace.served.by.encode()))
        if trace.arm:
            headers.append((b"x-quickturn-arm", ARMS[trace.arm[1]].encode()))
        await self._send({**message, "headers": headers})


# Sockets and calls


@contextmanager
def traced_session(client: ClientContext, *, is_call: bool) -> Iterator[None]:
    """Wrap a socket or a call: count it if it is a call, and end its open spans when it ends."""
    monitor = client.engine.monitor
    if is_call:
        monitor.calls += 1
    try:
        yield
    finally:
        if is_call:
            monitor.calls -= 1
        for span in client.open_spans:
            span.end(Outcome.CANCELLED)


def _begin_in_session(
    client: ClientContext,
    api: Api,
    trace: Trace,
    start_s: float | None = None,
    traceparent: object = None,
) -> ServerSpan:
    """Begin a span within a socket or a call. It ends with that, if not before."""
    span = ServerSpan(client, api, trace, start_s or time.monotonic(), traceparent)
    span.record.session = client.session_id
    span.record.link = client.link
    client.open_spans = {other for other in client.open_spans if not other.record.ended}
    client.open_spans.add(span)
    span.publish()
    return span


@contextmanager
def traced_message(api: Api, traceparent: object) -> Iterator[str]:
    """Trace the answer to one message of a socket, in its own task. Yields the trace's id."""
    span = _begin_in_session(current_client(), api, Trace(), traceparent=traceparent)
    set_trace(span.trace)
    try:
        yield f"{span.trace.id:032x}"
    except asyncio.CancelledError:
        span.end(Outcome.INTERRUPTED)
        raise
    except Exception as error:
        span.end(Outcome.REFUSED if isinstance(error, InputError) else Outcome.FAILED)
        raise
    span.answer(time.monotonic())
    span.end(Outcome.COMPLETED)


class TurnTracer:
    """Turns a conversation's events into a record for each reply, whatever its transport."""

    def __init__(self) -> None:
        self._session_id = random_id(64)  # the same after a reconnection
        # The latest reply.
        self._span: ServerSpan | None = None
        self._since_s = 0.0
        self._sample_rate = 0  # 0 if it is not spoken
        self._is_silent = False  # it has put out nothing for the user yet
        # What has happened since it began.
        self._user_spoke = False
        self._heard_s = 0.0
        self._tool_called_s: float | None = None  # when the client was asked to run a tool

    def note(self, happened: events.Event, traceparent: str | None = None) -> None:
        """Take the next event. `traceparent` is the trace that the client asked a reply to join."""
        if isinstance(happened, events.ReplyAudio):  # nine events in ten
            if self._span and self._sample_rate:
                self._span.record.audio_out_s += len(happened.samples) / self._sample_rate
            return
        client = find_client()
        if client is None:
            return
        if isinstance(happened, events.SpeechStopped):
            self._note_input(spoken=True)
        elif isinstance(happened, events.TurnCommitted):
            self._note_commit(happened.duration_s)
        elif isinstance(happened, events.ItemAdded) and happened.item.role == "user":
            self._note_input(spoken=False)
        elif isinstance(happened, events.ReplyStarted):
            self._begin_reply(client, happened, traceparent)
        elif self._span:
            self._follow_reply(client, self._span, happened)

    def _note_input(self, *, spoken: bool) -> None:
        self._user_spoke = spoken
        self._tool_called_s = None

    def _note_commit(self, duration_s: float) -> None:
        """Count a turn's audio. An upstream may begin its reply before it commits the turn."""
        record = self._span.record if self._span else None
        if record and record.api is Api.VOICE and not (record.audio_in_s or self._user_spoke):
            record.audio_in_s = duration_s
        else:
            self._heard_s += duration_s
            self._note_input(spoken=True)

    def _begin_reply(
        self, client: ClientContext, started: events.ReplyStarted, traceparent: str | None
    ) -> None:
        api = Api.VOICE if self._user_spoke else Api.TYPED
        trace = started.trace
        start_s = started.since_s
        if self._span and self._tool_called_s:
            # The user has been waiting through the client's tool, and perhaps since before it.
            api = self._span.record.api
            start_s = self._tool_called_s
            trace.begin("lookup", start_s, started.since_s)
            if self._is_silent:
                start_s = self._span.start_s
                for stage, left_ms, right_ms in self._span.record.path_ms:
                    trace.begin(stage, start_s + left_ms / 1000, start_s + right_ms / 1000)
        self._span = _begin_in_session(client, api, trace, start_s, traceparent)
        self._span.record.session = self._session_id
        self._span.record.audio_in_s = self._heard_s
        self._since_s = started.since_s
        self._sample_rate = started.options.sample_rate if started.options.spoken else 0
        self._is_silent = True
        self._user_spoke = False
        self._heard_s = 0.0
        self._tool_called_s = None

    def _follow_reply(
        self, client: ClientContext, span: ServerSpan, happened: events.Event
    ) -> None:
        record = span.record
        match happened:
            case events.ReplyText(text) if self._sample_rate:
                record.characters += len(text)
            case events.TurnTimed(timing, perceived_ms):
                self._is_silent = False
                answered_s = self._since_s + timing.latency_ms / 1000
                span.answer(answered_s, first_sound_s=self._since_s + perceived_ms / 1000)
            case events.FunctionCalled():
                self._tool_called_s = time.monotonic()
                span.answer(self._tool_called_s)
            case events.ReplyEnded(outcome=outcome, finish=finish):
                if finish:
                    record.tokens_in = finish.prompt_tokens
                    record.tokens_out = finish.completion_tokens
                span.end(_REPLY_OUTCOMES[outcome])
            case events.Transferred():
                record.handoff = True
                client.engine.monitor.revise(record)


class UtteranceTracer:
    """Records the wait from an utterance's last word to its last caption or translation.

    Make it before the session's tasks, so that their model work is charged to it.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._client = current_client()
        self._work = Trace()  # all of the session's model work
        set_trace(self._work)
        self._next = Trace()  # holds the counts since the last record
        self._arrivals = deque[tuple[float, float]]()  # how much audio had come, and when
        self._heard_s = 0.0
        self._last_word_s = 0.0
        self._forgotten_s = 0.0

    def heard(self, samples: Samples) -> None:
        """Note when a piece of audio arrived."""
        now_s = time.monotonic()
        seconds = len(samples) / LISTENING_RATE
        self._heard_s += seconds
        self._next.count("audio_in_s", seconds)
        self._arrivals.append((self._heard_s, now_s))
        if now_s - self._forgotten_s > UTTERANCE_MEMORY_S:
            self._work.forget(now_s - UTTERANCE_MEMORY_S)
            self._forgotten_s = now_s
        while self._arrivals[0][1] < now_s - UTTERANCE_MEMORY_S:
            self._arrivals.popleft()

    def note(self, happened: Event, sample_rate: int = LISTENING_RATE) -> dict[str, Any] | None:
        """Take the next event. At an utterance's end, return the fields of its timing event."""
        match happened:
            case Caption(committed=words) if self._api is Api.CAPTION:
                ends_s = [word.end_s for word in words if not word.is_punctuation]
                self._last_word_s = max(ends_s, default=self._last_word_s)
                if happened.utterance_ended and self._last_word_s:
                    return self._record(self._last_word_s)
            case Phrase(text=text, source=words):
                self._next.count("characters", len(text))
                if happened.sentence_ended:
                    return self._record(words[-1].end_s if words else happened.heard_s)
            case Spoken(samples):
                self._next.count("audio_out_s", len(samples) / sample_rate)
            case Failed():
                _begin_in_session(self._client, self._api, Trace()).end(Outcome.FAILED)
        return None

    def _record(self, spoken_s: float) -> dict[str, Any]:
        """Record the wait since the audio up to `spoken_s` arrived."""
        now_s = time.monotonic()
        while len(self._arrivals) > 1 and self._arrivals[0][0] < spoken_s:
            self._arrivals.popleft()
        start_s = self._arrivals[0][1] if self._arrivals else now_s
        trace = self._next
        self._next = Trace()
        self._last_word_s = 0.0
        trace.busy_s = self._work.busy_s
        self._work.busy_s = 0.0
        for stretch in self._work.path(start_s, now_s, "turn_wait"):
            trace.begin(*stretch)
        span = _begin_in_session(self._client, self._api, trace, start_s)
        span.answer(now_s)
        stages_ms = {stage: round(ms, 1) for stage, ms in span.record.stages_ms().items()}
        span.end(Outcome.COMPLETED)
        return {
            "trace_id": f"{trace.id:032x}",
            "audio_end_ms": round(spoken_s * 1000),
            "latency_ms": round(span.record.server_ms, 1),
            "stages_ms": stages_ms,
        }
