"""`POST /v1/realtime/calls`, and ending a call from outside."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import APIRouter, Request, Response

from quickturn.conversation.history import new_id
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.replicas import located
from quickturn.server.context import current_client
from quickturn.server.limits import JSON_BYTES, OFFER_CHARACTERS
from quickturn.server.policy import policy
from quickturn.server.realtime.config import merged
from quickturn.server.realtime.registry import Switchboard, find
from quickturn.server.requests import (
    MULTIPART,
    Schema,
    json_fields,
    parsing,
    reads_itself,
)
from quickturn.server.responses import sends

router = APIRouter()


class _Offer(Schema):
    """A body that is not a form is the offer alone."""

    sdp: str
    session: str = ""  # JSON


@router.post(
    "/v1/realtime/calls",
    status_code=201,
    response_class=Response,
    responses=sends("application/sdp", status=201),
    dependencies=[reads_itself(_Offer, MULTIPART)],
)
@policy(key="or_secret", admission="call")
async def create(request: Request) -> Response:
    offer, session = await _offer_and_session(request)
    if len(offer) > OFFER_CHARACTERS:
        raise LimitError(f"The SDP offer is over the limit of {OFFER_CHARACTERS:,} characters.")
    # aiortc and its cryptography take a while to import, and most servers never need them.
    await asyncio.to_thread(import_module, "quickturn.server.realtime.webrtc")
    from quickturn.server.realtime.webrtc import answer_call

    call_id = located(new_id("rtc"), request.app.state.engine.settings.replica)
    answer = await answer_call(
        request, call_id, offer, merged(current_client().preset or {}, session)
    )
    return Response(answer, 201, {"Location": f"/v1/realtime/calls/{call_id}"}, "application/sdp")


@router.post("/v1/realtime/calls/{call_id}/hangup", response_class=Response)
@policy(key="or_secret")
async def hang_up(request: Request, call_id: str) -> Response:
    find(Switchboard.of(request).calls, call_id).hang_up()
    return Response()


async def _offer_and_session(request: Request) -> tuple[str, dict[str, Any]]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return _text(await request.body()), {}
    async with request.form(max_files=2, max_fields=8, max_part_size=JSON_BYTES) as form:
        parts = {  # a browser's Blob and `curl -F sdp=@offer.sdp` come as files
            name: part if isinstance(part, str) else _text(await part.read())
            for name, part in form.items()
        }
    with parsing():
        offer = _Offer.model_validate(parts)
    return offer.sdp, json_fields(offer.session or "{}")


def _text(data: bytes) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("The SDP offer and the session must be UTF-8 text.") from None
