"""The socket to the upstream server."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, Self, TypeAlias
from urllib.parse import urlsplit

from pydantic_core import to_json
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from quickturn.conversation.history import new_id
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.http import is_loopback
from quickturn.runtime.settings import Settings

Frame: TypeAlias = dict[str, Any]

RATE = 24_000
SILENT_S = 30  # a server that owes an answer and says nothing for this long has failed
_CONNECT_S = 5
_FRAME_BYTES = 24 << 20
_UNSENT_FRAMES = 250


class Link:
    @classmethod
    async def open(cls, settings: Settings) -> Self:
        """Errors name only the host, since the URL may hold a key too."""
        url = urlsplit(str(settings.upstream))
        path = url.path if url.path.rstrip("/") not in ("", "/v1") else "/v1/realtime"
        url = url._replace(scheme=url.scheme.replace("http", "ws"), path=path)
        name = f"The Realtime server at {url.hostname}"
        key = settings.upstream_api_key.get_secret_value() if settings.upstream_api_key else ""
        tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "wss" else None
        try:
            socket = await connect(
                url.geturl(),
                ssl=tls,
                additional_headers={"Authorization": f"Bearer {key}"} if key else None,
                proxy=None if is_loopback(url.hostname or "") else True,
                compression=None,
                open_timeout=_CONNECT_S,
                close_timeout=1,
                max_size=_FRAME_BYTES,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            advice = "Check the upstream and upstream_api_key settings."
            if status in (429, 503):
                advice = "It has no room for the call now. Try again soon."
            raise UpstreamError(f"{name} answered {status}. {advice}") from None
        except (OSError, ValueError, WebSocketException) as error:
            raise UpstreamError(f"{name} cannot be reached: {type(error).__name__}.") from None
        return cls(socket, name, key)

    def __init__(self, socket: ClientConnection, name: str, key: str) -> None:
        self.is_quickturn = False  # others refuse fields that they do not know
        self._socket, self._name, self._key = socket, name, key
        self._unsent: asyncio.Queue[Frame] = asyncio.Queue()
        self._writing = asyncio.create_task(self._write())

    def send(self, kind: str, label: str = "event", /, **fields: object) -> str:
        """Returns the event's id, which starts with `label` and comes back in an error."""
        event_id = new_id(label)
        self._unsent.put_nowait({"type": kind, "event_id": event_id, **fields})
        return event_id

    async def keep_up(self) -> None:
        if self._unsent.qsize() > _UNSENT_FRAMES:
            await self._unsent.join()

    async def frames(self) -> AsyncIterator[Frame]:
        with suppress(ConnectionClosed):
            async for text in self._socket:
                frame = json.loads(text)
                if frame["type"] == "session.created":
                    self.is_quickturn = "quickturn" in frame.get("session", ())
                yield frame

    def failure(self, what: str, error: Frame | None = None) -> UpstreamError:
        cause = str((error or {}).get("message") or "")
        cause = cause.replace(self._key, "(the key)") if self._key else cause
        return UpstreamError(f"{self._name} {what}. {cause[:300]}".strip())

    async def close(self) -> None:
        self._writing.cancel()
        await self._socket.close()

    async def _write(self) -> None:
        while True:
            frame = await self._unsent.get()
            with suppress(ConnectionClosed):  # the reader reports it
                await self._socket.send(to_json(frame), text=True)
            self._unsent.task_done()
