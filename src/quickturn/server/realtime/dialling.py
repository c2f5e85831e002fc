"""`POST /v1/calls`: has Twilio ring someone. Once they answer, the `twilio` webhook takes over."""

import asyncio
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Literal

from cachetools import TTLCache
from fastapi import APIRouter
from pydantic import Field
from typing_extensions import TypedDict

from quickturn.conversation.call import Call
from quickturn.runtime.errors import BusyError, InputError, UpstreamError
from quickturn.runtime.http import host_of, new_async_client
from quickturn.runtime.replicas import located
from quickturn.runtime.settings import Settings
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.keyring import Access
from quickturn.server.policy import policy
from quickturn.server.realtime.call_setup import ShortText, Variables
from quickturn.server.requests import Schema, json_body

if TYPE_CHECKING:
    import httpx

TWILIO_TIMEOUT_S = 15.0
_NEEDED_SETTINGS = ("twilio_account_sid", "twilio_auth_token", "public_url")
_QUEUED_S = 86_400  # Twilio starts one call a second, and gives up on those still queued by then

router = APIRouter()


@dataclass
class PlacedCall:
    """A call that Twilio has been asked to make, and has not reported the end of."""

    call: Call  # its id and its clock are set when it is answered
    access: Access  # of the key that placed it
    private: bool
    detects_voicemail: bool
    voicemail: str | None  # in place of the assistant's message
    is_answered: bool = False
    answered_by: asyncio.Future[str] = field(default_factory=asyncio.Future)  # Twilio's verdict


class PlacedCalls(TTLCache[str, PlacedCall]):
    """One app's placed calls, by the token in their webhooks' addresses."""

    def __init__(self) -> None:
        super().__init__(limits.PLACED_CALLS, _QUEUED_S)


class DialRequest(Schema):
    """Whom to ring, and what the assistant should know."""

    to: ShortText
    line: ShortText | None = Field(default=None, alias="from")
    assistant: ShortText | None = None
    variables: Variables = Field(default_factory=dict)
    timezone: ShortText | None = None
    ring_s: int = Field(default=60, ge=5, le=600)
    detect_voicemail: bool = True
    voicemail: str | None = Field(default=None, max_length=limits.SPEECH_CHARACTERS)


class QueuedCall(TypedDict):
    """A call that Twilio has taken. Its record will have this id."""

    id: str
    object: Literal["call"]
    status: Literal["queued"]


@router.post("/v1/calls", status_code=201)
@policy(admission="call")
async def place_call(asked: Annotated[DialRequest, json_body(DialRequest)]) -> QueuedCall:
    """Ring a telephone through Twilio, and connect whoever answers to an assistant."""
    client = current_client()
    settings = client.engine.settings
    missing = [name for name in _NEEDED_SETTINGS if not getattr(settings, name)]
    if client.server.keys.is_open:
        missing.append("api_keys (or a key from `quickturn keys create`)")
    if missing:
        raise InputError(f"To place calls, the server needs these settings: {', '.join(missing)}.")
    call = _call_to(asked)
    assistant = client.engine.assistants.choose(call)
    assistant.check_variables(call, asked.voicemail)
    call.line = call.line or next(iter(assistant.numbers), settings.twilio_number)
    if not call.line:
        raise FieldError("from", "Give the number to call from, or set twilio_number.")
    placed_calls = client.server.shared(PlacedCalls)
    if len(placed_calls) >= limits.PLACED_CALLS:
        raise BusyError(f"{limits.PLACED_CALLS:,} placed calls have yet to end.", 60)

    token = located(secrets.token_hex(16), settings.replica)
    form = _twilio_form(call, f"{settings.public_url}".rstrip("/"), token, asked.ring_s)
    if asked.detect_voicemail:
        message = assistant.voicemail if asked.voicemail is None else asked.voicemail
        form["MachineDetection"] = "DetectMessageEnd" if message else "Enable"
        form["AsyncAmd"] = "true"  # or a person would hear nothing until Twilio is sure of them
        form["AsyncAmdStatusCallback"] = form["StatusCallback"]
    # Twilio's first webhook can overtake its answer. After a timeout the call may be ringing too.
    placed = PlacedCall(
        call, client.access, client.caller.private, asked.detect_voicemail, asked.voicemail
    )
    placed_calls[token] = placed
    try:
        sid = await _create_call(settings, form)
    except (InputError, UpstreamError) as error:
        if error.code != "twilio_timeout":
            placed_calls.pop(token, None)
        raise
    return {"id": sid, "object": "call", "status": "queued"}


def _call_to(asked: DialRequest) -> Call:
    return Call(
        _address(asked.to, "to"),
        line=asked.line and _address(asked.line, "from"),
        direction="outbound",
        transport="phone",
        assistant=asked.assistant,
        variables=asked.variables,
        timezone=asked.timezone,
        owner=current_client().owner,
    )


def _address(given: str, name: str) -> str:
    """Return a SIP address as it is, and a number as Twilio takes it."""
    if given.lower().startswith("sip:"):
        return given
    number = phone_number(given)
    if not (number and number.startswith("+")):
        raise FieldError(name, f"'{name}' needs its country's code, as in +15005550006.")
    return number


def phone_number(text: str) -> str | None:
    """Return a telephone number without its spaces and marks, or None if the text is no number."""
    number = "".join(character for character in text if character not in " ().-")
    digits = number.removeprefix("+")
    return number if digits.isascii() and digits.isdigit() else None


def _twilio_form(call: Call, public_url: str, token: str, ring_s: int) -> dict[str, str]:
    """Return the fields of Twilio's Call resource. The variables stay on this server."""
    assert call.caller and call.line
    return {
        "To": call.caller,
        "From": phone_number(call.line) or call.line,
        "Url": f"{public_url}/twilio/voice?placed={token}",
        "StatusCallback": f"{public_url}/twilio/status?placed={token}",
        "Timeout": str(ring_s),
    }


async def _create_call(settings: Settings, form: dict[str, str]) -> str:
    """Ask Twilio for a call, and return its id. It is never asked twice, which could ring twice."""
    import httpx

    assert settings.twilio_account_sid and settings.twilio_auth_token
    account = settings.twilio_account_sid
    url = f"{settings.twilio_api_url.rstrip('/')}/2010-04-01/Accounts/{account}/Calls.json"
    auth = (account, settings.twilio_auth_token.get_secret_value())
    # Loading the certificates would hold up the calls on this loop.
    http = await asyncio.to_thread(new_async_client, url, timeout=TWILIO_TIMEOUT_S, auth=auth)
    try:
        async with http:
            reply = await http.post(url, data=form)
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError, httpx.InvalidURL):
        raise UpstreamError(f"Twilio cannot be reached at {host_of(url)}.") from None
    except httpx.HTTPError:
        message = "Twilio did not answer. It may still place the call."
        raise UpstreamError(message, code="twilio_timeout") from None
    return _sid_in(reply)


def _sid_in(reply: "httpx.Response") -> str:
    body = {}
    with suppress(ValueError, TypeError):
        body = dict(reply.json())
    if reply.is_success and isinstance(sid := body.get("sid"), str):
        return sid
    if reply.status_code == 401:
        raise UpstreamError("Twilio refused the twilio_account_sid and twilio_auth_token.")
    cause = f"{body.get('message', 'status')} ({body.get('code', reply.status_code)})"
    kind = InputError if reply.status_code == 400 else UpstreamError
    raise kind(f"Twilio refused the call: {cause[:300]}.")
