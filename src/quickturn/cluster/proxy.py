"""What runs in Ray's proxy, around every request."""

from contextlib import suppress

from starlette.middleware import Middleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def middlewares() -> list[Middleware]:
    """Return the middleware of Ray's proxy. Ray imports this function by its path."""
    return [Middleware(QuietHangUps)]


class QuietHangUps:
    """Hides a failed send on a socket, or Ray would log two errors for each caller who hangs up."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            with suppress(OSError, RuntimeError):  # the replica hears of it where it reads
                await send(message)

        await self._app(scope, receive, sending if scope["type"] == "websocket" else send)
