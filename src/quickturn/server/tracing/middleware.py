"""Traces every request and socket, outside all else, so that refusals and crashes count too."""

import re
import time
from urllib.parse import parse_qs

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from quickturn.routing.experiments.experiment import ARMS
from quickturn.runtime.callers import HOPS_HEADER, Caller, current_caller
from quickturn.runtime.spans import Span, Trace, random_id
from quickturn.runtime.telemetry.monitor import Monitor
from quickturn.runtime.telemetry.record import Api, Outcome
from quickturn.server.tracing.visit import Visit, current_visit
from quickturn.server.tracing.wait import Wait, parse_traceparent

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
        wait = Wait(self._monitor, api, Trace(), start_s, traceparent)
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

    def __init__(self, visit: Visit, wait: Wait, receive: Receive, send: Send) -> None:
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
