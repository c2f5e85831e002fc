"""The paths of translation sessions. What serves them is imported with the first client."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import APIRouter, Request, WebSocket
from starlette.responses import PlainTextResponse

from quickturn.server.interpreting.subtitling import SubtitleOrder, subtitle_text
from quickturn.server.policy import policy
from quickturn.server.realtime import sockets
from quickturn.server.realtime.client_secrets import SecretBody, mint
from quickturn.server.requests import JSON, reads_itself

router = APIRouter()


@router.websocket("/v1/realtime/translations")
@policy(key="or_secret", admission="call")
async def translations(socket: WebSocket) -> None:
    async with sockets.accepted(socket):
        await _load()
        from quickturn.server.realtime.translation import TranslationSession

        await TranslationSession(socket, socket.app.state.engine).run()


@router.post("/v1/realtime/translations/client_secrets")
async def create_secret(request: Request, asked: SecretBody) -> dict[str, Any]:
    await _load()
    from quickturn.server.interpreting.translation_protocol import Session

    return await mint(request, asked, Session().updated(asked.session).spelled())


@router.post(
    "/v1/realtime/translations/subtitles",
    response_class=PlainTextResponse,
    dependencies=[reads_itself(SubtitleOrder, JSON)],
)
async def subtitles(request: Request) -> PlainTextResponse:
    return PlainTextResponse(await asyncio.to_thread(subtitle_text, await request.body()))


async def _load() -> None:
    """The text libraries take long enough to stall every other session."""
    await asyncio.to_thread(import_module, "quickturn.server.realtime.translation")
