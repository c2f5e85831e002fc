"""Events that a client has yet to read, up to a limit in bytes."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NoReturn, TypeAlias

from pydantic_core import to_json

from quickturn.server import limits

Write: TypeAlias = Callable[[bytes], Awaitable[None]]


class Outbox:
    def __init__(self) -> None:
        self._unsent = asyncio.Queue[bytes]()
        self._unsent_bytes = 0

    def add(self, message: object) -> bool:
        """False if the client is too far behind to be given it."""
        if self._unsent_bytes > limits.UNREAD_BYTES:
            return False
        self._unsent.put_nowait(data := to_json(message))
        self._unsent_bytes += len(data)
        return True

    async def forward(self, write: Write) -> NoReturn:
        while True:
            self._unsent_bytes -= len(data := await self._unsent.get())
            await write(data)
            self._unsent.task_done()

    async def sent(self) -> None:
        await self._unsent.join()
