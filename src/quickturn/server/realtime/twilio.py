"""`POST /twilio/voice` says what a call does next, and `WS /twilio/stream` carries it.

Twilio comes back to the webhook whenever a stream closes. That is how a call is put through,
ended or reconnected without the server ever contacting Twilio.
"""

import asyncio
import hmac
import secrets
from dataclasses import dataclass

from fastapi import APIRouter, Request, Response, WebSocket
from starlette.requests import HTTPConnection

from quickturn.conversation.events import Transferred
from quickturn.runtime.errors import BusyError, InputError
from quickturn.runtime.replicas import located
from quickturn.server import limits
from quickturn.server.policy import policy
from quickturn.server.realtime import sockets
from quickturn.server.realtime.call import Ending, Relay
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.registry import Switchboard
from quickturn.server.requests import (
    FORM,
    form_fields,
    parsing,
    reads_itself,
)
from quickturn.server.responses import sends
from quickturn.server.twilio import signature, twiml
from quickturn.server.twilio.messages import Webhook
from quickturn.server.twilio.stream import FORMAT, Stream

router = APIRouter()

_SIGNATURE_HEADER = {"name": "X-Twilio-Signature", "in": "header", "schema": {"type": "string"}}


@dataclass
class _Call:
    circuit: Circuit
    ticket: str | None = None  # opens the next stream, once: Twilio sets no headers or query
    streams: int = 0
    ending: Ending | None = None


@router.post(
    "/twilio/voice",
    response_class=Response,
    responses=sends("text/xml"),
    dependencies=[reads_itself(Webhook, FORM)],
    openapi_extra={"parameters": [_SIGNATURE_HEADER]},
)
@policy(key="none")  # it checks Twilio's signature instead
async def voice(request: Request) -> Response:
    settings, calls = request.app.state.engine.settings, _calls(request)
    if len(body := await request.body()) > limits.WEBHOOK_BYTES:
        message = f"Twilio's webhook is over the limit of {limits.WEBHOOK_BYTES:,} bytes."
        raise InputError(message, code="request_too_large")
    signature.check(request, fields := form_fields(body), settings)
    with parsing():
        told = Webhook.model_validate(fields)
    live, call = told.status != "completed", calls.get(sid := told.sid)
    if call is None and live:
        try:
            call = calls[sid] = await _open(request, sid, told.caller)
        except BusyError:
            if request.app.state.admission.is_draining:
                raise  # Twilio then tries the number's fallback URL
            return twiml.busy()  # after an error status, it would tell the caller of a fault
    if call is None:
        return twiml.hang_up()
    if not live or call.ending or call.circuit.over.is_set() or call.streams > limits.RECONNECTIONS:
        call.circuit.hang_up()
        del calls[sid]  # so that the call may be sent here afresh later
        ending = call.ending
        return twiml.transfer(ending.to) if isinstance(ending, Transferred) else twiml.hang_up()
    call.ticket, call.streams = located(secrets.token_hex(16), settings.replica), call.streams + 1
    url = signature.public_url(request, settings)
    path = f"{url.path.removesuffix('voice')}stream/{sid}/{call.ticket}"
    stream_url = url.replace(scheme=url.scheme.replace("http", "ws"), path=path, query="")
    if settings.replica:  # the webhook's next request must come here too
        url = url.include_query_params(held=located("call", settings.replica))
    return twiml.connect(str(stream_url), str(url))


@router.websocket("/twilio/stream/{sid}/{ticket}")
@policy(key="none")  # the path holds a ticket from the webhook
async def stream(socket: WebSocket, sid: str, ticket: str) -> None:
    call = _calls(socket).get(sid)
    if not (call and call.ticket and hmac.compare_digest(call.ticket.encode(), ticket.encode())):
        await socket.close()  # before it is accepted, this is a 403
        return
    call.ticket, media = None, Stream(socket, call.circuit)

    async def speak() -> bool:
        call.ending = await Relay(call.circuit, media).run()
        return False

    async with sockets.accepted(socket):
        await call.circuit.carry(media.listen(), speak())


async def _open(request: Request, sid: str, caller: str) -> _Call:
    switchboard, calls = Switchboard.of(request), _calls(request)
    call = _Call(await switchboard.open(sid, None, {}, FORMAT.rate))
    call.circuit.adapter.conversation.call.caller = caller or None

    async def forget() -> None:
        await call.circuit.over.wait()
        await asyncio.sleep(limits.RECONNECT_SECONDS)  # Twilio has yet to ask how it ended
        if calls.get(sid) is call:
            del calls[sid]

    switchboard.tasks.start(forget())
    return call


def _calls(connection: HTTPConnection) -> dict[str, _Call]:
    state = connection.app.state
    if not hasattr(state, "twilio_calls"):
        state.twilio_calls = {}
    calls: dict[str, _Call] = state.twilio_calls
    return calls
