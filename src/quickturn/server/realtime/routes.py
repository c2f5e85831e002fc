"""Every way into a spoken conversation."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI

from quickturn.server.realtime import client_secrets, twilio, websocket
from quickturn.server.webrtc import routes as webrtc


@asynccontextmanager
async def _hanging_up(app: FastAPI) -> AsyncIterator[None]:
    """A peer connection cannot close once the loop's end has cancelled aiortc's own tasks."""
    yield
    if switchboard := getattr(app.state, "switchboard", None):
        await switchboard.tasks.close()


router = APIRouter(lifespan=_hanging_up)
for transport in (websocket, client_secrets, webrtc, twilio):
    router.include_router(transport.router)
