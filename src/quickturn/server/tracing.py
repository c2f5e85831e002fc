"""Tracing."""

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
from contextvars import ContextVar
from urllib.parse import parse_qs

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.conversation import events
from quickturn.interpreting.events import Event, Failed, Phrase, Spoken
from quickturn.routing.experiments.experiment import ARMS
from quickturn.runtime.callers import HOPS_HEADER, Caller, current_caller
from quickturn.runtime.errors import InputError
from quickturn.runtime.spans import Span, Stage, Stretch, Trace, random_id
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome, Record, user_number
from quickturn.server.realtime.server_events import ServerEvent, event
from quickturn.stt.captions import Caption

MAX_STRETCHES = 32  # past this, a record's path has each stage once, with its sum
_TRACEPARENT = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")


def parse_traceparent(header: object) -> tuple[int, int, bool] | None:
    """The trace, the caller's span, and whether it is sampled. A bad header starts a new trace."""
    found = _TRACEPARENT.fullmatch(header.strip()) if isinstance(header, str) else None
    if not found or (found[1] == "00" and found[5]):
        return None
    trace_id, span_id, flags = (int(found[group], 16) for group in (2, 3, 4))
    return (trace_id, span_id, bool(flags & 1)) if trace_id and span_id else None


class ServerSpan:
    def __init__(
        self, monitor: Monitor, api: Api, trace: Trace, start_s: float, traceparent: object = None
    ) -> None:
        self.trace, self.start_s, self._monitor = trace, start_s, monitor
        self.record = record = Record(time.time() - (time.monotonic() - start_s), api=api)
        if caller := parse_traceparent(traceparent):
            trace.id, record.parent, trace.sampled = caller
        record.trace_high, record.trace_low = divmod(trace.id, 1 << 64)
        record.span, record.sampled = trace.span_id, trace.sampled
        self._is_split = False
        monitor.begin(record)

    def answer(self, end_s: float, first_sound_s: float | None = None) -> None:
        """The first output has gone. A filler's sound may have gone before it."""
        if not self._is_split:
            self._split(end_s)
            self.record.perceived_ms = ((first_sound_s or end_s) - self.start_s) * 1000

    def end(self, outcome: Outcome) -> None:
        record, now_s = self.record, time.monotonic()
        if record.ended:
            return
        if not self._is_split:
            self._split(now_s)
        if record.outcome is Outcome.COMPLETED:  # else the client has reported how it ended
            record.outcome = outcome
        record.total_ms = max((now_s - self.start_s) * 1000, record.server_ms)
        record.take(self.trace)
        self._monitor.end(record)

    def _split(self, end_s: float) -> None:
        record, start_s, self._is_split = self.record, self.start_s, True
        sums_ms: dict[Stage, float] = {}
        for stage, left_s, right_s in self._path(end_s):
            sums_ms[stage] = sums_ms.get(stage, 0) + (right_s - left_s) * 1000
            record.path_ms.append((stage, (left_s - start_s) * 1000, (right_s - start_s) * 1000))
        self.trace.close()
        if crowded := len(record.path_ms) > MAX_STRETCHES:
            record.path_ms = []
        record.server_ms = 0.0
        for stage, ms in sums_ms.items():
            setattr(record, f"{stage}_ms", ms)
            if crowded:
                record.path_ms.append((stage, record.server_ms, record.server_ms + ms))
            record.server_ms += ms

    def _path(self, end_s: float) -> list[Stretch]:
        if self.record.api in (Api.VOICE, Api.TYPED):
            return self.trace.turn_path(self.start_s, end_s)
        if self.record.api in (Api.CAPTION, Api.INTERPRETING):
            return self.trace.path(self.start_s, end_s, "turn_wait")
        path = self.trace.path(self.start_s, end_s, "preprocess")
        if len(path) > 1 and path[-1][0] == "preprocess" and path[-2][0] != "upload":
            path[-1] = ("postprocess", *path[-1][1:])
        return path


# Linux's tcp_info: total_retrans, segs_out, min_rtt and dsack_dups, the segments that were sent
# again needlessly. The smoothed round trip would include delayed ACKs.
_TCP_INFO = struct.Struct("100xI32xI8xI64xI")
_NO_SAMPLE = (1 << 32) - 1


class Visit:
    def __init__(self, monitor: Monitor, scope: Scope, send: Send) -> None:
        self.monitor, self._scope = monitor, scope
        self.caller, self.session = Caller(measured=True), 0
        self.link: tuple[int, int] | None = None
        self.media: tuple[float, float] | None = None  # a WebRTC call's round trip in ms, and loss
        # ASGI itself gives no way to the socket.
        self._server = getattr(scope.get("wire", send), "__self__", None)
        self._open: set[ServerSpan] = set()

    @property
    def owner(self) -> str | None:
        """None for a stranger. Twilio's sockets are the only ones that are let in without a key."""
        owner: str | None = self._scope.get("owner")
        return "" if owner is None and self._scope["type"] == "websocket" else owner

    @property
    def cut_off(self) -> str | None:
        """Whether the guard found the server "busy", or the client "stalled"."""
        return self._scope.get("cut_off")

    def name_user(self, name: object) -> None:
        if name and isinstance(name, str):
            self.caller.user = user_number(name)

    def begin(
        self, api: Api, trace: Trace, start_s: float | None = None, traceparent: object = None
    ) -> ServerSpan:
        """A wait within a socket or a call. It ends with that, if not before."""
        wait = ServerSpan(self.monitor, api, trace, start_s or time.monotonic(), traceparent)
        wait.record.session, wait.record.link = self.session, self.link
        self._open = {wait, *(other for other in self._open if not other.record.ended)}
        self.describe(wait)
        return wait

    def describe(self, wait: ServerSpan) -> None:
        record = wait.record
        record.user = record.user or self.caller.user
        record.rtt_ms, record.loss = self.media or self._connection()
        # A flood's refusals are counted, but would push every other trace out of the store.
        if (owner := self.owner) is not None and self.cut_off != "busy":
            self.monitor.remember(record, owner)

    @contextmanager
    def lasting(self, *, is_call: bool) -> Iterator[None]:
        self.monitor.calls += is_call
        try:
            yield
        finally:
            self.monitor.calls -= is_call
            for wait in self._open:
                wait.end(Outcome.CANCELLED)

    def _connection(self) -> tuple[float, float]:
        """A socket's ping reaches the client. TCP sees only as far as the nearest proxy."""
        rtt_ms = loss = math.nan
        if sys.platform == "linux" and (transport := getattr(self._server, "transport", None)):
            # It has closed, for which uvloop raises a ValueError, or is not TCP.
            with suppress(OSError, ValueError, AttributeError, struct.error):
                connection = transport.get_extra_info("socket")
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                again, sent, rtt_us, needless = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
                rtt_ms = math.nan if rtt_us == _NO_SAMPLE else rtt_us / 1000
                loss = min(max(again - needless, 0) / max(sent, 1), 1)
        return getattr(self._server, "last_ping_rtt", 0) * 1000 or rtt_ms, loss


current_visit: ContextVar[Visit] = ContextVar("visit")


@contextmanager
def traced_message(api: Api, traceparent: object) -> Iterator[str]:
    """Use it in the message's own task. Yields the trace's id."""
    wait = current_visit.get().begin(api, Trace(), traceparent=traceparent)
    wait.trace.adopt()
    try:
        yield f"{wait.trace.id:032x}"
    except asyncio.CancelledError:
        wait.end(Outcome.INTERRUPTED)
        raise
    except Exception as error:
        wait.end(Outcome.REFUSED if isinstance(error, InputError) else Outcome.FAILED)
        raise
    wait.answer(time.monotonic())
    wait.end(Outcome.COMPLETED)


_POSTED = {
    "/v1/chat/completions": Api.CHAT,
    "/v1/audio/speech": Api.SPEECH,
    "/v1/audio/transcriptions": Api.TRANSCRIPTION,
    "/v1/audio/translations": Api.TRANSCRIPTION,
    "/v1/images/translations": Api.IMAGE,
    **dict.fromkeys(("/translate_file", "/v2/document", "/jobs"), Api.DOCUMENT),
}
_TRANSLATING = {"/translate", "/translate/stream", "/v2/translate"}
# The page's files and the monitoring itself would drown what users waited for.
_UNRECORDED = (
    *("/health", "/status", "/metrics", "/alerts", "/traces/", "/remotes", "/experiments"),
    *("/assets/", "/favicon.ico"),
)
_STREAMED_ERRORS = (b'data: {"error"', b"event: error")
_NO = (b"0", b"false", b"no", b"off")
_MAX_RETRIES = 1000
_CLIENT_LEFT = 499


def api_of(scope: Scope) -> Api:
    """Of an HTTP request."""
    if scope["path"] in _TRANSLATING:
        return Api.TRANSLATION
    return _POSTED.get(scope["path"], Api.OTHER) if scope["method"] == "POST" else Api.OTHER


class Tracing:
    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self._app, self._monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "/")
        if path == "/" or path.startswith(_UNRECORDED) or scope.get("method") == "OPTIONS":
            await self._app(scope, receive, send)
            return
        start_s, headers = time.monotonic(), dict(scope["headers"])
        current_visit.set(visit := Visit(self._monitor, scope, send))
        visit.name_user(headers.get(b"x-quickturn-user", b"").decode(errors="replace"))
        current_caller.set(_with_privacy(visit.caller, headers, scope["query_string"]))
        traceparent = headers.get(b"traceparent", b"").decode("latin-1")
        if scope["type"] == "websocket":
            await self._socket(scope, receive, send, visit, traceparent)
            return
        api = api_of(scope)
        # An image's or a file's wait says little of an experiment's arm. OTHER sets up calls.
        visit.caller.measured = api in (Api.CHAT, Api.TRANSLATION, Api.OTHER)
        wait = ServerSpan(self._monitor, api, Trace(), start_s, traceparent)
        wait.trace.adopt()
        visit.link = wait.trace.id, wait.trace.span_id  # for the turns of a call that it sets up
        if (retries := headers.get(b"x-stainless-retry-count", b"")[:9]).isdigit():  # OpenAI's SDKs
            wait.record.retries = min(int(retries), _MAX_RETRIES)
        exchange = _Exchange(visit, wait, receive, send)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            exchange.end(finished=False)

    async def _socket(
        self, scope: Scope, receive: Receive, send: Send, visit: Visit, traceparent: str
    ) -> None:
        query, trace = parse_qs(scope["query_string"].decode("latin-1")), Trace()
        visit.name_user(query.get("user", [""])[0])  # a browser cannot set headers on a socket
        visit.session = random_id(64)
        if caller := parse_traceparent(traceparent):
            trace.id, _, trace.sampled = caller
            visit.link = caller[:2]

        async def sending(message: Message) -> None:
            if message["type"] == "websocket.accept":
                named = (b"traceparent", trace.traceparent.encode())
                message = {**message, "headers": [*message.get("headers", ()), named]}
            await send(message)

        with visit.lasting(is_call=scope["path"] != "/translate/live" and "call_id" not in query):
            await self._app(scope, receive, sending)


def _with_privacy(caller: Caller, headers: dict[bytes, bytes], query: bytes) -> Caller:
    """Anything but a plain no is a yes. A browser's socket can only say it in the query."""
    said = [headers.get(b"x-quickturn-private", b"0")]
    said += re.findall(rb"(?:^|&)private=([^&]+)", query)
    hops = headers.get(HOPS_HEADER.encode(), b"")[:3]
    caller.hops = int(hops) if hops.isdigit() else 0
    caller.private = any(word.lower() not in _NO for word in said)
    return caller


class _Exchange:
    """A streamed reply's status waits for its first chunk, so the status ends every wait."""

    def __init__(self, visit: Visit, wait: ServerSpan, receive: Receive, send: Send) -> None:
        self._visit, self._wait, self._receive, self._send = visit, wait, receive, send
        self._upload: Span | None = None
        self._left = self._broke = False

    async def receive(self) -> Message:
        self._upload = upload = self._upload or self._wait.trace.begin("upload", time.monotonic())
        message = await self._receive()
        self._wait.record.bytes_in += len(message.get("body", b""))
        if not (upload.end_s or message.get("more_body")):
            upload.end_s = time.monotonic()
        self._left |= message["type"] == "http.disconnect"
        return message

    async def send(self, message: Message) -> None:
        wait, record = self._wait, self._wait.record
        if message["type"] == "http.response.start":
            record.status, headers = message["status"], [*message.get("headers", ())]
            if self._left:
                record.status = _CLIENT_LEFT
            else:
                wait.answer(time.monotonic())
            self._visit.describe(wait)
            if (b"idempotent-replayed", b"true") in headers:
                record.retries = record.retries or 1
            parts = record.stages_ms() | {"total": record.server_ms}
            timing = ", ".join([f"{name};dur={ms:.2f}" for name, ms in parts.items()])
            headers.append((b"traceparent", wait.trace.traceparent.encode()))
            headers.append((b"server-timing", timing.encode()))
            if served := wait.trace.served:
                headers.append((b"x-quickturn-served-by", served.by.encode()))
            if arm := wait.trace.arm:
                headers.append((b"x-quickturn-arm", ARMS[arm[1]].encode()))
            await self._send({**message, "headers": headers})
            return
        body = message.get("body", b"")
        record.bytes_out += len(body)
        self._broke |= bytes(body[:16]).startswith(_STREAMED_ERRORS) and "more_body" in message
        await self._send(message)
        if not message.get("more_body"):
            self.end(finished=True)

    def end(self, *, finished: bool) -> None:
        if (record := self._wait.record).ended:
            return
        if not record.status:
            record.status = _CLIENT_LEFT if self._left else 500
            self._visit.describe(self._wait)
        if self._left or self._visit.cut_off == "stalled":
            outcome = Outcome.CANCELLED
        elif self._visit.cut_off == "busy":
            outcome = Outcome.REFUSED
        elif self._broke or not finished or record.status >= 500:
            outcome = Outcome.FAILED
        else:
            outcome = Outcome.REFUSED if record.status >= 400 else Outcome.COMPLETED
        self._wait.end(outcome)


_OUTCOMES = {
    "completed": Outcome.COMPLETED,
    "max_tokens": Outcome.COMPLETED,
    "barge_in": Outcome.INTERRUPTED,
    "cancelled": Outcome.CANCELLED,
    "failed": Outcome.FAILED,
}


class TurnTracer:
    def __init__(self) -> None:
        self._session = random_id(64)  # the same after a reconnection
        self._wait: ServerSpan | None = None
        self._since_s, self._sample_rate = 0.0, 0  # of the latest reply; 0 if it is not spoken
        self._spoke, self._heard_s = False, 0.0  # since the last reply began
        self._called_s: float | None = None  # when the client was asked to run a tool
        self._silent = False  # the latest reply has put out nothing for the user

    def note(self, happened: events.Event, traceparent: str | None = None) -> None:
        """`traceparent` is what the client asked a reply to continue."""
        if isinstance(happened, events.ReplyAudio):  # nine events in ten
            if self._wait and self._sample_rate:
                self._wait.record.audio_out_s += len(happened.samples) / self._sample_rate
            return
        if not (visit := current_visit.get(None)):
            return
        if isinstance(happened, events.SpeechStopped):
            self._spoke, self._called_s = True, None
        elif isinstance(happened, events.TurnCommitted):
            self._committed(happened.duration_s)
        elif isinstance(happened, events.ItemAdded) and happened.item.role == "user":
            self._spoke, self._called_s = False, None
        elif isinstance(happened, events.ReplyStarted):
            self._begin(visit, happened, traceparent)
        elif self._wait:
            self._follow(visit, self._wait, happened)

    def _committed(self, duration_s: float) -> None:
        """An upstream may begin its reply before it has the transcript."""
        record = self._wait.record if self._wait else None
        if record and record.api is Api.VOICE and not (record.audio_in_s or self._spoke):
            record.audio_in_s = duration_s
        else:
            self._spoke, self._heard_s, self._called_s = True, self._heard_s + duration_s, None

    def _begin(self, visit: Visit, started: events.ReplyStarted, traceparent: str | None) -> None:
        api, trace, start_s = Api.VOICE if self._spoke else Api.TYPED, started.trace, None
        if (last := self._wait) and (start_s := self._called_s):
            # The user has been waiting through the client's tool, and perhaps since before it.
            trace.begin("lookup", start_s, started.since_s)
            api, start_s = last.record.api, last.start_s if self._silent else start_s
            for stage, left_ms, right_ms in last.record.path_ms if self._silent else ():
                trace.begin(stage, start_s + left_ms / 1000, start_s + right_ms / 1000)
        self._wait = visit.begin(api, trace, start_s or started.since_s, traceparent)
        self._wait.record.session, self._wait.record.audio_in_s = self._session, self._heard_s
        self._since_s, self._heard_s, self._called_s = started.since_s, 0.0, None
        self._sample_rate = started.options.sample_rate if started.options.spoken else 0
        self._spoke, self._silent = False, True

    def _follow(self, visit: Visit, wait: ServerSpan, happened: events.Event) -> None:
        record = wait.record
        match happened:
            case events.ReplyText(text) if self._sample_rate:
                record.characters += len(text)
            case events.TurnTimed(timing, perceived_ms):
                since_s, self._silent = self._since_s, False
                wait.answer(since_s + timing.latency_ms / 1000, since_s + perceived_ms / 1000)
            case events.FunctionCalled():
                self._called_s = time.monotonic()
                wait.answer(self._called_s)
            case events.ReplyEnded(outcome=outcome, finish=finish):
                if finish:
                    record.tokens_in = finish.prompt_tokens
                    record.tokens_out = finish.completion_tokens
                wait.end(_OUTCOMES[outcome])
            case events.Transferred():
                record.handoff = True
                visit.monitor.revise(record)


MEMORY_S = 120  # a longer wait is recorded as this long


class UtteranceTracer:
    def __init__(self, api: Api) -> None:
        """Make it before the session's tasks, so that their model work is charged to it."""
        self._api, self._visit, self._work = api, current_visit.get(), Trace()
        self._work.adopt()
        self._arrivals = deque[tuple[float, float]]()  # how much audio had come, and when
        self._heard_s = self._last_word_s = self._forgotten_s = 0.0
        self._next = Trace()  # holds the counts since the last record

    def heard(self, samples: Samples) -> None:
        now_s, seconds = time.monotonic(), len(samples) / LISTENING_RATE
        self._heard_s += seconds
        self._next.count("audio_in_s", seconds)
        self._arrivals.append((self._heard_s, now_s))
        if now_s - self._forgotten_s > MEMORY_S:
            self._work.forget(now_s - MEMORY_S)
            self._forgotten_s = now_s
        while self._arrivals[0][1] < now_s - MEMORY_S:
            self._arrivals.popleft()

    def note(self, happened: Event, sample_rate: int = LISTENING_RATE) -> ServerEvent | None:
        """At the end of an utterance, the event that tells the client its trace."""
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
                self._visit.begin(self._api, Trace()).end(Outcome.FAILED)
        return None

    def _record(self, spoken_s: float) -> ServerEvent:
        now_s, arrivals = time.monotonic(), self._arrivals
        while len(arrivals) > 1 and arrivals[0][0] < spoken_s:
            arrivals.popleft()
        start_s = arrivals[0][1] if arrivals else now_s
        trace, self._next, self._last_word_s = self._next, Trace(), 0.0
        trace.busy_s, self._work.busy_s = self._work.busy_s, 0.0
        for stretch in self._work.path(start_s, now_s, "turn_wait"):
            trace.begin(*stretch)
        wait = self._visit.begin(self._api, trace, start_s)
        wait.answer(now_s)
        stages_ms = {stage: round(ms, 1) for stage, ms in wait.record.stages_ms().items()}
        wait.end(Outcome.COMPLETED)
        return event(
            "quickturn.utterance.timing",
            trace_id=f"{trace.id:032x}",
            audio_end_ms=round(spoken_s * 1000),
            latency_ms=round(wait.record.server_ms, 1),
            stages_ms=stages_ms,
        )
