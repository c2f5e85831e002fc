"""A Realtime socket's life: accepting it, its frames, and how it ends."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from pydantic_core import to_json
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from quickturn.runtime.errors import BusyError, InputError, QuickturnError
from quickturn.server.realtime.server_events import error_event

_SERVICE_RESTART, _TRY_LATER = 1012, 1013


@asynccontextmanager
async def accepted(socket: WebSocket) -> AsyncIterator[None]:
    """A failure becomes the socket's last event and its close code."""
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    try:
        yield
    except QuickturnError as error:
        await send(socket, error_event(error))
        code = 1008 if isinstance(error, InputError) else 1011
        await close(socket, _TRY_LATER if isinstance(error, BusyError) else code, error.code)
    else:
        await close(socket)


async def send(socket: WebSocket, message: object) -> None:
    await write(socket, to_json(message))


async def write(socket: WebSocket, data: bytes) -> None:
    """A client that has left is noticed where its frames are read."""
    if socket.application_state is WebSocketState.CONNECTED:
        with suppress(WebSocketDisconnect, RuntimeError):  # the latter after a missed ping
            await socket.send_text(data.decode())


async def close(socket: WebSocket, code: int = 1000, reason: str = "") -> None:
    with suppress(WebSocketDisconnect, RuntimeError):  # the client has left already
        await socket.close(code, reason)


async def texts(socket: WebSocket) -> AsyncIterator[str | None]:
    """Each frame until the client leaves. A binary one is None."""
    while (message := await socket.receive())["type"] == "websocket.receive":
        yield message.get("text")
    # Uvicorn says 1005 both for a lost connection and for a close frame without a code, but only
    # a close frame comes with a reason.
    socket.scope["dropped"] = "reason" not in message and message["code"] != _SERVICE_RESTART


def was_dropped(socket: WebSocket) -> bool:
    """Whether `texts` ended without either side saying goodbye."""
    return bool(socket.scope.get("dropped"))
