"""Telephone calls through Twilio: its webhooks, and the TwiML in which they are answered.

`POST /twilio/voice` says what a call does next, and `WS /twilio/stream` carries it. Twilio comes
back to that webhook whenever a stream closes or a transfer ends. That is how a call is put through,
taken back, ended or reconnected. `POST /twilio/status` hears who has answered a call, if anyone.
"""

import asyncio
import hmac
import secrets
from base64 import b64encode
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any
from xml.sax.saxutils import escape, quoteattr

from fastapi import APIRouter, Request, Response, WebSocket
from pydantic import BaseModel, Field
from starlette.datastructures import URL

from quickturn.conversation.assistant import worded
from quickturn.conversation.call import Call, Outcome
from quickturn.conversation.events import Transferred
from quickturn.runtime.errors import BusyError, InputError, QuickturnError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.replicas import located
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import first_of
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import logger
from quickturn.server.keyring import Access
from quickturn.server.policy import policy
from quickturn.server.realtime.call import CallEnding, CallSession
from quickturn.server.realtime.dialling import PlacedCall, PlacedCalls, phone_number
from quickturn.server.realtime.registry import SessionRegistry
from quickturn.server.realtime.session import accept
from quickturn.server.realtime.twilio_stream import FORMAT, MediaStream
from quickturn.server.requests import FORM, Fields, form_fields, parsing, reads_itself
from quickturn.server.responses import sends

VERDICT_S = 35.0  # Twilio gives up on telling a person from a machine after 30
_RING_GRACE_S = 20.0  # Twilio rings for 5 s more than it is asked to, and then has to tell us
_OWN_PARAMETERS = ("held", "placed")  # of a webhook's query. The others are the call's variables
# Results of <Dial> and <Enqueue> after which the caller is still waiting for someone.
_UNANSWERED = ("no-answer", "busy", "failed", "queue-full", "leave", "error", "system-error")
_OUTCOMES: dict[str, Outcome] = {  # of a placed call that never reached the voice webhook
    "no-answer": "no_answer",
    "busy": "busy",
    "canceled": "cancelled",
    "failed": "failed",
    "completed": "failed",
}

router = APIRouter()


@dataclass
class _PhoneCall:
    """What the webhook remembers about a call between Twilio's requests."""

    session: CallSession
    token: str | None = None  # opens the next stream, once: Twilio sets no headers or query
    streams: int = 0
    has_streamed: asyncio.Event = field(default_factory=asyncio.Event)
    ending: CallEnding | None = None
    is_handed_over: bool = False  # Twilio has been told to put it through
    is_back: bool = False  # nobody answered, and the caller has yet to be told

    @property
    def may_connect(self) -> bool:
        """Whether the call goes on with another stream."""
        is_over = self.ending or self.session.ended.is_set()
        return not is_over and self.streams <= limits.RECONNECTIONS


class _PhoneCalls(dict[str, _PhoneCall]):
    """One app's calls, by Twilio's id for each."""


class TwilioWebhook(BaseModel):
    """The fields that we read, of the many that Twilio posts about a call."""

    sid: str = Field(alias="CallSid", pattern="^CA[0-9A-Za-z_]{1,64}$")
    parent_sid: str = Field("", alias="ParentCallSid")  # of the leg that a transfer has dialled
    status: str = Field("", alias="CallStatus")
    direction: str = Field("", alias="Direction")
    origin: str = Field("", alias="From")
    destination: str = Field("", alias="To")
    answered_by: str = Field("", alias="AnsweredBy")
    dial_result: str = Field("", alias="DialCallStatus")
    queue_result: str = Field("", alias="QueueResult")


_SIGNATURE_HEADER = {"name": "X-Twilio-Signature", "in": "header", "schema": {"type": "string"}}
_WEBHOOK: dict[str, Any] = {
    "response_class": Response,
    "dependencies": [reads_itself(TwilioWebhook, FORM)],
    "openapi_extra": {"parameters": [_SIGNATURE_HEADER]},
}


# The voice webhook


@router.post("/twilio/voice", responses=sends("text/xml"), **_WEBHOOK)
@policy(key="none")  # it checks Twilio's signature instead
async def twilio_voice(request: Request) -> Response:
    """Tell Twilio what a call does next: connect a stream, be put through, or end."""
    webhook = await _read_webhook(request)
    calls = current_client().server.shared(_PhoneCalls)
    is_live = webhook.status != "completed"
    transfer_result = webhook.dial_result or webhook.queue_result
    call = calls.get(webhook.sid)
    if call and call.is_handed_over and not _take_back(call, transfer_result, is_live):
        call.session.hang_up()
        del calls[webhook.sid]
        call = None
    if call is None:
        if not is_live or (transfer_result and transfer_result not in _UNANSWERED):
            return _twiml("<Hangup/>")
        return await _answer(request, webhook)
    if is_live and call.may_connect:
        return _connect_twiml(request, call)
    if is_live and isinstance(call.ending, Transferred):
        return _hand_over(request, call, call.ending.to)
    call.session.hang_up("dropped" if is_live else "caller_hung_up")
    del calls[webhook.sid]  # so that the call may be sent here afresh later
    return _twiml("<Hangup/>")


@router.post("/twilio/voice/{assistant}", responses=sends("text/xml"), **_WEBHOOK)
@policy(key="none")
async def twilio_assistant_voice(request: Request, assistant: str) -> Response:
    """Do as `/twilio/voice`, with one of the named assistants."""
    return await twilio_voice(request)


async def _answer(request: Request, webhook: TwilioWebhook) -> Response:
    """Open the conversation of a call that is new to us, and connect it."""
    placed = _placed_call(request)
    if "placed" in request.query_params and (placed is None or placed.is_answered):
        return _twiml("<Hangup/>")  # its variables are gone, and it must not begin again
    try:
        call = await _open_call(request, webhook, placed)
    except BusyError:
        if request.app.state.admission.is_draining:
            raise  # Twilio then tries the number's fallback URL
        # After an error status, Twilio would tell the caller of a fault.
        return _twiml('<Reject reason="busy"/>')
    except QuickturnError as error:
        logger.warning("A telephone call could not be answered. %s", error)
        raise
    return _connect_twiml(request, call)


async def _open_call(
    request: Request, webhook: TwilioWebhook, placed: PlacedCall | None
) -> _PhoneCall:
    client = current_client()
    registry = SessionRegistry.of(request)
    if placed:
        placed.is_answered = True
        client.identify(placed.access)
        client.caller.private = placed.private
        context = _started(placed, webhook.sid)
    else:
        client.identify(Access(owner=client.server.keys.keys.telephone_owner()))
        context = _call_of(request, webhook)
    session = await registry.open_call(context, {}, FORMAT.rate, is_incoming=not placed)
    call = _PhoneCall(session)
    calls = client.server.shared(_PhoneCalls)
    calls[webhook.sid] = call

    async def forget() -> None:
        await session.ended.wait()
        await asyncio.sleep(limits.RECONNECT_SECONDS)  # Twilio has yet to ask how it ended
        if calls.get(webhook.sid) is call:
            del calls[webhook.sid]

    registry.tasks.start(forget())
    if _is_machine(webhook.answered_by) or (placed and placed.detects_voicemail):
        session.conversation.hold_audio(True)
        registry.tasks.start(_screen(call, placed, webhook.answered_by))
    return call


def _call_of(request: Request, webhook: TwilioWebhook) -> Call:
    """Describe a call that was not placed here."""
    is_outbound = webhook.direction.startswith("outbound")
    caller, line = webhook.origin, webhook.destination
    if is_outbound:
        caller, line = line, caller
    query = request.query_params
    return Call(
        caller or None,
        line=line or None,
        direction="outbound" if is_outbound else "inbound",
        variables={name: query[name] for name in query if name not in _OWN_PARAMETERS},
        id=webhook.sid,
        transport="phone",
        assistant=request.path_params.get("assistant"),
        owner=current_client().owner,
    )


def _placed_call(request: Request) -> PlacedCall | None:
    return current_client().server.shared(PlacedCalls).get(request.query_params.get("placed", ""))


def _started(placed: PlacedCall, sid: str) -> Call:
    return replace(placed.call, id=sid, started_at=datetime.now(UTC))


# Transfers


def _hand_over(request: Request, call: _PhoneCall, to: str) -> Response:
    """Put the caller through, and keep the conversation for as long as that may ring."""
    ring_s = call.session.conversation.assistant.transfer_ring_s
    call.is_handed_over = True
    call.session.hang_up_after(ring_s + _RING_GRACE_S)
    action = _own_url(request)
    return transfer_twiml(to, ring_s, action, action.replace(path=_twilio_path(action, "status")))


def _take_back(call: _PhoneCall, transfer_result: str, is_live: bool) -> bool:
    """Return a call to its conversation if nobody has answered its transfer, and say if so."""
    if call.session.ended.is_set() or transfer_result not in (*_UNANSWERED, "canceled", "hangup"):
        return False
    if not is_live:  # they gave up while it rang
        call.session.conversation.call.outcome = "caller_hung_up"
    call.is_handed_over = False
    call.is_back = True
    call.ending = None
    call.streams = 0
    return True


# Voicemail, and calls that nobody answers


@router.post("/twilio/status", status_code=204, **_WEBHOOK)
@policy(key="none")
async def twilio_status(request: Request) -> Response:
    """Take Twilio's word on who has answered a call or a transfer, or on how a call ended."""
    webhook = await _read_webhook(request)
    server = current_client().server
    calls = server.shared(_PhoneCalls)
    placed = _placed_call(request)
    if webhook.parent_sid:
        parent = calls.get(webhook.parent_sid)
        if parent and parent.is_handed_over and webhook.status == "in-progress":
            parent.session.hang_up()
    elif webhook.status in _OUTCOMES:
        if call := calls.get(webhook.sid):
            call.session.hang_up()
        if placed:
            del server.shared(PlacedCalls)[request.query_params["placed"]]
            _end_if_unanswered(request, placed, webhook)
    elif placed and webhook.answered_by and not placed.answered_by.done():
        placed.answered_by.set_result(webhook.answered_by)
    return Response(status_code=204)


def _end_if_unanswered(request: Request, placed: PlacedCall, webhook: TwilioWebhook) -> None:
    if not placed.is_answered:
        client = current_client()
        client.caller.private = placed.private
        call = _started(placed, webhook.sid)
        ending = client.engine.end_unanswered(call, _OUTCOMES[webhook.status])
        SessionRegistry.of(request).tasks.start(ending)


async def _screen(call: _PhoneCall, placed: PlacedCall | None, answered_by: str) -> None:
    """Listen once a person has answered. To a machine, leave the message and hang up."""
    conversation = call.session.conversation

    async def verdict() -> str:
        with suppress(TimeoutError):
            if placed and not answered_by:
                return await asyncio.wait_for(asyncio.shield(placed.answered_by), VERDICT_S)
        return answered_by

    async def message() -> str:
        voicemail = placed.voicemail if placed else None
        wording = conversation.assistant.voicemail if voicemail is None else voicemail
        try:
            return await worded("voicemail", wording, conversation.call)
        except QuickturnError as error:
            logger.error("No message was left. %s", error)
            return ""

    async def screen() -> None:
        who = await verdict()
        if not _is_machine(who):
            conversation.hold_audio(False)
            return
        words = await message() if who.startswith("machine_end") else ""
        await call.has_streamed.wait()
        await conversation.hang_up(words, "no_answer" if who == "fax" else "voicemail")

    await first_of(call.session.ended.wait(), screen())


def _is_machine(answered_by: str) -> bool:
    return answered_by.startswith("machine") or answered_by == "fax"


# Twilio's requests


async def _read_webhook(request: Request) -> TwilioWebhook:
    body = await request.body()
    if len(body) > limits.WEBHOOK_BYTES:
        message = f"Twilio's webhook is over the limit of {limits.WEBHOOK_BYTES:,} bytes."
        raise InputError(message, code="request_too_large")
    fields = form_fields(body)
    await current_client().server.keys.refresh()
    _check_signature(request, fields, current_client().engine.settings)
    with parsing():
        return TwilioWebhook.model_validate(fields)


def _check_signature(request: Request, fields: Fields, settings: Settings) -> None:
    """Raise unless Twilio signed the request with the account's auth token.

    Twilio cannot send an API key. A server with no keys and no token is open, as elsewhere.
    """
    if settings.twilio_auth_token is None:
        if not current_client().server.keys.is_open:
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


def _own_url(request: Request) -> URL:
    """Return the address at which Twilio reaches this webhook, on this replica, again."""
    settings = current_client().engine.settings
    url = _public_url(request, settings)
    if settings.replica:
        return url.include_query_params(held=located("call", settings.replica))
    return url


def _twilio_path(url: URL, rest: str) -> str:
    """Return the path of another of these routes, given the voice webhook's address."""
    return f"{url.path.rpartition('/twilio/voice')[0]}/twilio/{rest}"


# TwiML, in which the voice webhook answers


def _connect_twiml(request: Request, call: _PhoneCall) -> Response:
    """Open a stream with a new token. Twilio asks the webhook again once that has closed."""
    call.token = located(secrets.token_hex(16), current_client().engine.settings.replica)
    call.streams += 1
    url = _own_url(request)
    path = _twilio_path(url, f"stream/{call.session.id}/{call.token}")
    stream_url = url.replace(scheme=url.scheme.replace("http", "ws"), path=path, query="")
    stream = f"<Stream url={quoteattr(str(stream_url))}/>"
    return _twiml(f"<Connect action={quoteattr(str(url))}>{stream}</Connect>")


def transfer_twiml(to: str, ring_s: int, action: URL, status: URL) -> Response:
    """Put the caller through to a number, a SIP address, or else the queue of that name.

    Twilio tells `status` when someone answers, and asks `action` what follows the transfer.
    """
    afterwards = f"action={quoteattr(str(action))}"
    number = phone_number(to)
    if not (number or to.lower().startswith("sip:")):
        return _twiml(f"<Enqueue {afterwards}>{escape(to)}</Enqueue>")
    noun = "Number" if number else "Sip"
    on_answer = f'statusCallback={quoteattr(str(status))} statusCallbackEvent="answered"'
    target = f"<{noun} {on_answer}>{escape(number or to)}</{noun}>"
    return _twiml(f'<Dial {afterwards} timeout="{ring_s}">{target}</Dial>')


def _twiml(verb: str) -> Response:
    document = f'<?xml version="1.0" encoding="UTF-8"?><Response>{verb}</Response>'
    return Response(document, media_type="text/xml")


# The Media Stream


@router.websocket("/twilio/stream/{sid}/{token}")
@policy(key="none")  # the path holds a token from the webhook
async def twilio_stream(socket: WebSocket, sid: str, token: str) -> None:
    """Carry a call's audio, until it ends, is put through, or the stream drops."""
    call = current_client().server.shared(_PhoneCalls).get(sid)
    if not (call and call.token and hmac.compare_digest(call.token.encode(), token.encode())):
        await socket.close()  # before it is accepted, this is a 403
        return
    call.token = None
    async with accept(socket) as connection:
        stream = MediaStream(connection, call.session)
        conversation = call.session.conversation

        async def speak() -> bool:
            call.has_streamed.set()
            if call.is_back and conversation.call.outcome == "transferred":
                call.is_back = False
                await conversation.transfer_failed()
            call.ending = await call.session.play_replies(stream)
            return isinstance(call.ending, Transferred)  # the conversation waits, as after a drop

        await call.session.attach(stream.listen(), speak())
