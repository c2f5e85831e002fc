"""`WS /translate/live`: translation as you type. Each edit supersedes the last."""

import asyncio
from contextlib import suppress
from typing import Any

from pydantic import Field
from pydantic_core import to_json
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.tasks import explained
from quickturn.runtime.telemetry.record import Api
from quickturn.server import limits
from quickturn.server.libretranslate.messages import Order
from quickturn.server.requests import Fields, json_fields, query_fields
from quickturn.server.tracing import traced_message
from quickturn.server.translation.requests import parse
from quickturn.translation.messages import Options
from quickturn.translation.service import TranslationService, TypingSession


class _Edit(Order):
    q: str = Field(default="", max_length=limits.MESSAGE_CHARACTERS)


class _Box:
    """The text box at the other end of one socket."""

    def __init__(self, socket: WebSocket, service: TranslationService) -> None:
        self._socket, self._service = socket, service
        self._typing: tuple[Options, TypingSession] | None = None

    async def answer(self, message: str | None, revision: int) -> None:
        try:
            fields = _fields(message)
            with traced_message(Api.TYPING, fields.get("traceparent")) as trace_id:
                reply = await self._translate(fields) | {"trace_id": trace_id}
        except Exception as error:
            reply = {"error": str(explained(error))}
        with suppress(WebSocketDisconnect, RuntimeError):  # noticed where edits are read
            await self._socket.send_text(to_json({"revision": revision} | reply).decode())

    async def _translate(self, fields: Fields) -> dict[str, Any]:
        edit = parse(_Edit, query_fields(self._socket.scope) | fields)
        options = edit.options(self._socket.scope["owner"])
        if not self._typing or self._typing[0] != options:
            self._typing = options, self._service.typing(options)
        return edit.full_reply(await self._typing[1].edit(edit.q))


def _fields(message: str | None) -> Fields:
    if message is None:
        raise InputError("An edit must be a text message that holds JSON.")
    if len(message) > limits.JSON_BYTES:
        raise LimitError(f"The edit is over the limit of {limits.JSON_BYTES // limits.MIB} MiB.")
    fields = json_fields(message)
    if "q" not in fields:  # an empty one is a cleared box
        raise InputError("'q' is required.")
    return fields


async def _live(socket: WebSocket) -> None:
    await socket.accept("translate" if "translate" in socket.scope["subprotocols"] else None)
    box, revision = _Box(socket, socket.scope["translating"].service), 0
    answering: asyncio.Task[None] | None = None
    async with asyncio.TaskGroup() as tasks:
        while True:
            message = await socket.receive()
            if answering:
                answering.cancel()
            if message["type"] != "websocket.receive":
                return
            revision += 1
            answering = tasks.create_task(box.answer(message.get("text"), revision))


routes = [WebSocketRoute("/translate/live", _live)]
