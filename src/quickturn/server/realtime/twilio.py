"""Telephone calls through Twilio: its voice webhook, and its Media Streams socket.

`POST /twilio/voice` says what a call does next, and `WS /twilio/stream` carries it. Twilio comes
back to the webhook whenever a stream closes. That is how a call is put through, ended or
reconnected without the server ever contacting Twilio.
"""

import asyncio
import hmac
import re
import secrets
import time
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass
from xml.sax.saxutils import escape, quoteattr

from fastapi import APIRouter, Request, Response, WebSocket
from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json
from starlette.datastructures import URL

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.conversation.events import Transferred
from quickturn.conversation.history import new_id
from quickturn.runtime.errors import BusyError, InputError, LimitError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.replicas import located
from quickturn.runtime.settings import Settings
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.policy import policy
from quickturn.server.realtime.call import CallEnding, CallSession
from quickturn.server.realtime.client_events import G711Format
from quickturn.server.realtime.registry import SessionRegistry
from quickturn.server.realtime.server_events import event
from quickturn.server.realtime.session import InputDecoder, WebSocketConnection, accept
from quickturn.server.requests import FORM, Fields, form_fields, parsing, reads_itself
from quickturn.server.responses import sends

FORMAT = G711Format(type="audio/pcmu")
_MARK_GRACE_S = 5.0  # a lost mark must not keep a caller from being put through
_PHONE_NUMBER = re.compile(r"\+?\d[\d ().-]*")
_SIGNATURE_HEADER = {"name": "X-Twilio-Signature", "in": "header", "schema": {"type": "string"}}

router = APIRouter()


@dataclass
class _PhoneCall:
    """What the webhook remembers about a call between Twilio's requests."""

    session: CallSession
    token: str | None = None  # opens the next stream, once: Twilio sets no headers or query
    streams: int = 0
    ending: CallEnding | None = None

    @property
    def may_connect(self) -> bool:
        """Whether the call goes on with another stream."""
        is_over = self.ending or self.session.ended.is_set()
        return not is_over and self.streams <= limits.RECONNECTIONS


class _PhoneCalls(dict[str, _PhoneCall]):
    """One app's calls, by Twilio's id for each."""


# The webhook


class VoiceWebhook(BaseModel):
    """The fields that we read, of the many that Twilio posts about a call."""

    sid: str = Field(alias="CallSid", pattern="^CA[0-9A-Za-z_]{1,64}$")
    status: str = Field("", alias="CallStatus")
    caller: str = Field("", alias="From")


@router.post(
    "/twilio/voice",
    response_class=Response,
    responses=sends("text/xml"),
    dependencies=[reads_itself(VoiceWebhook, FORM)],
    openapi_extra={"parameters": [_SIGNATURE_HEADER]},
)
@policy(key="none")  # it checks Twilio's signature instead
async def twilio_voice(request: Request) -> Response:
    """Tell Twilio what a call does next: connect a stream, be put through, or end."""
    webhook = await _read_webhook(request)
    is_live = webhook.status != "completed"
    calls = current_client().server.shared(_PhoneCalls)
    call = calls.get(webhook.sid)
    if call is None:
        if not is_live:
            return _twiml("<Hangup/>")
        try:
            call = await _open_call(request, webhook, calls)
        except BusyError:
            if request.app.state.admission.is_draining:
                raise  # Twilio then tries the number's fallback URL
            # After an error status, Twilio would tell the caller of a fault.
            return _twiml('<Reject reason="busy"/>')
    if is_live and call.may_connect:
        return _connect_twiml(request, call)
    call.session.hang_up()
    del calls[webhook.sid]  # so that the call may be sent here afresh later
    if isinstance(call.ending, Transferred):
        return transfer_twiml(call.ending.to)
    return _twiml("<Hangup/>")


async def _read_webhook(request: Request) -> VoiceWebhook:
    body = await request.body()
    if len(body) > limits.WEBHOOK_BYTES:
        message = f"Twilio's webhook is over the limit of {limits.WEBHOOK_BYTES:,} bytes."
        raise InputError(message, code="request_too_large")
    fields = form_fields(body)
    _check_signature(request, fields, current_client().engine.settings)
    with parsing():
        return VoiceWebhook.model_validate(fields)


async def _open_call(request: Request, webhook: VoiceWebhook, calls: _PhoneCalls) -> _PhoneCall:
    registry = SessionRegistry.of(request)
    session = await registry.open_call(webhook.sid, None, {}, FORMAT.rate)
    session.conversation.call.caller = webhook.caller or None
    call = _PhoneCall(session)
    calls[webhook.sid] = call

    async def forget() -> None:
        await session.ended.wait()
        await asyncio.sleep(limits.RECONNECT_SECONDS)  # Twilio has yet to ask how it ended
        if calls.get(webhook.sid) is call:
            del calls[webhook.sid]

    registry.tasks.start(forget())
    return call


def _check_signature(request: Request, fields: Fields, settings: Settings) -> None:
    """Raise unless Twilio signed the request with the account's auth token.

    Twilio cannot send an API key. A server with no keys and no token is open, as elsewhere.
    """
    if settings.twilio_auth_token is None:
        if settings.api_keys:
            message = "Telephone calls are off. Set twilio_auth_token to take them."
            raise InputError(message, code="invalid_api_key")
        return
    token = settings.twilio_auth_token.get_secret_value()
    offered = request.headers.get("x-twilio-signature", "").encode("latin-1")
    url = _public_url(request, settings)
    # Twilio leaves the port out of what it signs for some kinds of request.
    urls = (url, url.replace(port=None), url.replace(port=url.port or 443))
    if not any(hmac.compare_digest(offered, _signature(token, each, fields)) for each in urls):
        raise InputError(
            f"X-Twilio-Signature does not match for {url.replace(query='')}. "
            "Check the twilio_auth_token and public_url settings.",
            code="invalid_api_key",
        )


def _signature(token: str, url: URL, fields: Fields) -> bytes:
    pairs: set[tuple[str, str]] = set()
    for name, sent in fields.items():
        values = sent if isinstance(sent, list) else [sent]
        pairs.update((name, value) for value in values)
    signed = str(url) + "".join(name + value for name, value in sorted(pairs))
    return b64encode(hmac.digest(token.encode(), signed.encode(), "sha1"))


def _public_url(request: Request, settings: Settings) -> URL:
    """Return the address that Twilio asked for, before a proxy took off its TLS."""
    url = request.url
    if settings.public_url:
        return URL(settings.public_url.rstrip("/") + url.path).replace(query=url.query)
    return url if is_loopback(url.hostname or "") else url.replace(scheme="https")


# TwiML, in which the webhook answers


def _connect_twiml(request: Request, call: _PhoneCall) -> Response:
    """Open a stream with a new token. Twilio asks the webhook again once that has closed."""
    settings = current_client().engine.settings
    call.token = located(secrets.token_hex(16), settings.replica)
    call.streams += 1
    url = _public_url(request, settings)
    path = f"{url.path.removesuffix('voice')}stream/{call.session.id}/{call.token}"
    stream_url = url.replace(scheme=url.scheme.replace("http", "ws"), path=path, query="")
    if settings.replica:  # the webhook's next request must come here too
        url = url.include_query_params(held=located("call", settings.replica))
    stream = f"<Stream url={quoteattr(str(stream_url))}/>"
    return _twiml(f"<Connect action={quoteattr(str(url))}>{stream}</Connect>")


def transfer_twiml(to: str) -> Response:
    """Put the caller through to a number, a SIP address, or else the queue of that name."""
    if _PHONE_NUMBER.fullmatch(to):
        return _twiml(f"<Dial><Number>{re.sub(r'[^+0-9]', '', to)}</Number></Dial>")
    if to.lower().startswith("sip:"):
        return _twiml(f"<Dial><Sip>{escape(to)}</Sip></Dial>")
    return _twiml(f"<Enqueue>{escape(to)}</Enqueue>")


def _twiml(verb: str) -> Response:
    document = f'<?xml version="1.0" encoding="UTF-8"?><Response>{verb}</Response>'
    return Response(document, media_type="text/xml")


# The Media Stream


@router.websocket("/twilio/stream/{sid}/{token}")
@policy(key="none")  # the path holds a token from the webhook
async def twilio_stream(socket: WebSocket, sid: str, token: str) -> None:
    """Carry a call's audio, until it ends or the stream drops."""
    call = current_client().server.shared(_PhoneCalls).get(sid)
    if not (call and call.token and hmac.compare_digest(call.token.encode(), token.encode())):
        await socket.close()  # before it is accepted, this is a 403
        return
    call.token = None
    async with accept(socket) as connection:
        stream = MediaStream(connection, call.session)

        async def speak() -> bool:
            call.ending = await call.session.play_replies(stream)
            return False

        await call.session.attach(stream.listen(), speak())


class _Media(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")

    track: str = "inbound"
    payload: bytes


class _Dtmf(BaseModel):
    digit: str


class _Mark(BaseModel):
    name: str


class StreamMessage(BaseModel):
    """What Twilio sends on a stream. `event` names the one part that is present, if any."""

    event: str
    stream_sid: str = Field("", alias="streamSid", max_length=128)
    media: _Media | None = None
    dtmf: _Dtmf | None = None
    mark: _Mark | None = None


def parse_message(text: str | None) -> StreamMessage:
    """Parse a frame of a stream. `text` is None for a binary frame."""
    if text is None:
        raise InputError("Media Streams messages are JSON text frames.", code="invalid_event")
    if len(text) > limits.JSON_BYTES:
        raise LimitError(f"The message is over the limit of {limits.JSON_BYTES // limits.MIB} MiB.")
    with parsing():
        return StreamMessage.model_validate_json(text)


class MediaStream:
    """One stream of a call: μ-law audio both ways, and keypad tones. It is an `AudioSink`."""

    def __init__(self, connection: WebSocketConnection, session: CallSession) -> None:
        self._connection = connection
        self._session = session
        self._sid = ""
        self._started = asyncio.Event()
        self._marks: dict[str, asyncio.Event] = {}  # each is set when playback has reached it
        self._played_by_s = 0.0

    async def listen(self) -> bool:
        """Pass on the caller's audio and keys. Returns True on a drop, and False on a hang-up."""
        decoder = InputDecoder(FORMAT)
        async for text in self._connection.frames():
            message = parse_message(text)
            if message.event == "stop":
                return False
            if message.event == "start":
                self._sid = message.stream_sid
                self._started.set()
            elif not self._started.is_set():
                continue  # nothing can be sent yet, so its replies would only pile up
            elif message.media and message.media.track == "inbound":
                async for samples in decoder.decode(message.media.payload):
                    await self._session.hear(samples)
            elif message.dtmf:
                await self._press(message.dtmf.digit)
            elif message.mark and message.mark.name in self._marks:
                self._marks[message.mark.name].set()
        return True

    async def play(self, samples: Samples) -> None:
        self._played_by_s = max(self._played_by_s, time.monotonic()) + len(samples) / FORMAT.rate
        payload = b64encode(wire.encode(samples, FORMAT.encoding))
        await self._send("media", media={"payload": payload})

    async def clear(self) -> None:
        self._played_by_s = 0.0
        await self._send("clear")

    async def drain(self) -> None:
        """Send a mark, which Twilio sends back once the audio before it has been played."""
        name = new_id("mark")
        reached = asyncio.Event()
        self._marks[name] = reached
        try:
            await self._send("mark", mark={"name": name})
            unplayed_s = max(self._played_by_s - time.monotonic(), 0)
            with suppress(TimeoutError):
                await asyncio.wait_for(reached.wait(), unplayed_s + _MARK_GRACE_S)
        finally:
            del self._marks[name]

    async def _press(self, key: str) -> None:
        self._session.conversation.press(key)
        kind = "input_audio_buffer.dtmf_event_received"
        await self._session.send(event(kind, event=key, received_at=int(time.time())))

    async def _send(self, kind: str, **fields: object) -> None:
        await self._started.wait()
        await self._connection.write(to_json({"event": kind, "streamSid": self._sid, **fields}))
