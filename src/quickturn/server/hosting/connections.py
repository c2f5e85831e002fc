"""Accepts connections, and keeps them from using up the files that the process may open.

An event loop's own server accepts without limit, and the database, the jobs and the models would
then fail to open their files. Here, when there is no room, the longest idle connection is closed.
If none is idle, newcomers wait in the system's backlog.
"""

import asyncio
import math
import socket
import ssl
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Protocol, runtime_checkable

from quickturn.runtime.tasks import abandon
from quickturn.server.limits import connection_room

GRACE_S = 0.25  # a connection's request may take this long to come, however full the server is
_PAUSE_S = 0.02


@runtime_checkable
class MayIdle(Protocol):
    """A connection that can be between requests."""

    transport: asyncio.Transport

    @property
    def idle_since_s(self) -> float:
        """The loop's time when it began to wait for a request, or infinity if it has one."""


class Acceptor:
    """Hands a listening socket's connections to a protocol."""

    def __init__(
        self,
        listener: socket.socket,
        new_protocol: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
        connections: Collection[object],
    ) -> None:
        """`connections` is the live set to which the protocols add themselves."""
        self._listener = listener
        self._new_protocol = new_protocol
        self._tls = tls
        self._connections = connections
        self._handshakes: dict[asyncio.Task[None], float] = {}  # and when each began

    async def run(self) -> None:
        """Accept connections until cancelled."""
        loop = asyncio.get_running_loop()
        room = connection_room()
        self._listener.setblocking(False)
        try:
            while True:
                try:
                    accepted, _ = await loop.sock_accept(self._listener)
                except OSError:  # the client has left, or other work has the files
                    await asyncio.sleep(_PAUSE_S)
                    continue
                handshake = asyncio.create_task(self._connect(accepted))
                self._handshakes[handshake] = loop.time()
                handshake.add_done_callback(self._forget)
                while len(self._connections) + len(self._handshakes) > room:
                    has_closed = self._close_longest_idle(loop.time() - GRACE_S)
                    await asyncio.sleep(0 if has_closed else _PAUSE_S)
        finally:
            abandon(self._handshakes)

    async def _connect(self, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):  # the client has left, or does not speak TLS
            await loop.connect_accepted_socket(self._new_protocol, accepted, ssl=self._tls)

    def _forget(self, handshake: asyncio.Task[None]) -> None:
        self._handshakes.pop(handshake, None)

    def _close_longest_idle(self, before_s: float) -> bool:
        """Close a connection that has been idle since before a time. Return whether one was."""
        oldest = min(self._connections, key=_idle_since_s, default=None)
        for handshake, started_s in self._handshakes.items():
            if started_s < min(before_s, _idle_since_s(oldest)):
                handshake.cancel()
                self._forget(handshake)
                return True
        if not (isinstance(oldest, MayIdle) and oldest.idle_since_s < before_s):
            return False
        oldest.transport.abort()  # closing would wait for the client's side of TLS
        return True


def _idle_since_s(connection: object) -> float:
    since_s: float = getattr(connection, "idle_since_s", math.inf)
    return since_s
