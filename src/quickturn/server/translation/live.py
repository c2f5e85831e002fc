"""`WS /translate/live`: translation as you type. Each edit supersedes the last."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import Field
from pydantic_core import to_json

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.record import Api
from quickturn.runtime.tasks import explained
from quickturn.server import limits
from quickturn.server.context import current_client
from quickturn.server.errors import LIBRETRANSLATE
from quickturn.server.libretranslate import TranslateFields
from quickturn.server.policy import policy
from quickturn.server.requests import Fields, json_fields, parse_fields, query_fields
from quickturn.server.tracing import traced_message
from quickturn.translation.messages import Options

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService, TypingSession

router = APIRouter()


class _EditMessage(TranslateFields):
    q: str = Field(default="", max_length=limits.MESSAGE_CHARACTERS)


@router.websocket("/translate/live")
@policy(api=LIBRETRANSLATE, admission="socket")
async def translate_live(socket: WebSocket) -> None:
    """Answer each edit, and drop the answer to the one before if it is not ready."""
    box = _TextBox(socket, await current_client().server.load_translation())
    await socket.accept("translate" if "translate" in socket.scope["subprotocols"] else None)
    revision = 0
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


class _TextBox:
    """The text box at the other end of one socket."""

    def __init__(self, socket: WebSocket, service: "TranslationService") -> None:
        self._socket = socket
        self._service = service
        self._options: Options | None = None
        self._typing: TypingSession | None = (
            None  # it remembers the earlier edits under those options
        )

    async def answer(self, message: str | None, revision: int) -> None:
        """Send an edit's translation, or its error. A binary message is None."""
        try:
            fields = _edit_fields(message)
            with traced_message(Api.TYPING, fields.get("traceparent")) as trace_id:
                reply = await self._translate(fields) | {"trace_id": trace_id}
        except Exception as error:
            reply = {"error": str(explained(error))}
        with suppress(WebSocketDisconnect, RuntimeError):  # noticed where edits are read
            await self._socket.send_text(to_json({"revision": revision} | reply).decode())

    async def _translate(self, fields: Fields) -> dict[str, Any]:
        current_client().note_privacy(fields)
        edit = parse_fields(_EditMessage, query_fields(self._socket.scope) | fields)
        options = edit.options(current_client().owner)
        if self._typing is None or options != self._options:
            self._typing = self._service.typing(options)
            self._options = options
        return edit.full_reply(await self._typing.edit(edit.q))


def _edit_fields(message: str | None) -> Fields:
    if message is None:
        raise InputError("An edit must be a text message that holds JSON.")
    if len(message) > limits.JSON_BYTES:
        raise LimitError(f"The edit is over the limit of {limits.JSON_BYTES // limits.MIB} MiB.")
    fields = json_fields(message)
    if "q" not in fields:  # an empty one is a cleared box
        raise InputError("'q' is required.")
    return fields
