"""The paths of translation sessions. What serves them is imported with the first client."""

import asyncio
from importlib import import_module
from typing import Any

from fastapi import APIRouter, Request, WebSocket
from starlette.responses import PlainTextResponse

from quickturn.server.inputs import JSON, takes
from quickturn.server.interpreting.subtitling import SubtitleOrder, subtitle_text
from quickturn.server.realtime import sockets
from quickturn.server.realtime.client_secrets import SecretRequest, mint
from quickturn.server.requests import parsing

router = APIRouter()


@router.websocket("/v1/realtime/translations")
async def translations(socket: WebSocket) -> None:
    async with sockets.accepted(socket):
        await _load()
        from quickturn.server.interpreting.translating import TranslationSession

        await TranslationSession(socket, socket.app.state.engine).run()


@router.post("/v1/realtime/translations/client_secrets", response_model=None)
@takes(SecretRequest, JSON)
async def create_secret(request: Request) -> dict[str, Any]:
    await _load()
    from quickturn.server.interpreting.translation_protocol import Session

    with parsing():
        asked = SecretRequest.model_validate_json(await request.body() or b"{}")
    return await mint(request, asked, Session().updated(asked.session).spelled())


@router.post("/v1/realtime/translations/subtitles")
@takes(SubtitleOrder, JSON)
async def subtitles(request: Request) -> PlainTextResponse:
    return PlainTextResponse(await asyncio.to_thread(subtitle_text, await request.body()))


async def _load() -> None:
    """The text libraries take long enough to stall every other session."""
    await asyncio.to_thread(import_module, "quickturn.server.interpreting.translating")
