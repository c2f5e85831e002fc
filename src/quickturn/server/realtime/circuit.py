"""A conversation that outlives any one connection to it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any

from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import first_of
from quickturn.server import limits
from quickturn.server.admission import Ticket
from quickturn.server.realtime.conversation import ConversationSession
from quickturn.server.realtime.outbox import Outbox, Write
from quickturn.server.realtime.server_events import ServerEvent

_PICK_UP_S = 60  # for its first transport


class Circuit:
    """One transport at a time carries it. A call's events go to any number of watchers."""

    def __init__(
        self,
        circuit_id: str,
        owner: str | None,
        adapter: ConversationSession,
        ticket: Ticket | None,
    ) -> None:
        """A call on a track has a `ticket`, and takes up room for as long as it is carried."""
        self.id, self.adapter, self._ticket = circuit_id, adapter, ticket
        self.owner = owner  # None for a telephone call, which belongs to every API key
        self.over = asyncio.Event()
        self.dropped_at_s: float | None = None  # set while it waits for its client to come back
        self._expiry = asyncio.get_running_loop().call_later(_PICK_UP_S, self.hang_up)
        self._watchers: list[Outbox] = []
        self._carrying = asyncio.Lock()
        self._relieved = asyncio.Event()

    def hang_up(self) -> None:
        self._stop_waiting()
        self.over.set()

    async def carry(self, *work: Coroutine[Any, Any, bool]) -> None:
        """Run a transport until it ends or another takes over. It returns True if it dropped."""
        self._relieved.set()  # the network may not have told us yet that the last one is gone
        self._stop_waiting()
        relieved = self._relieved = asyncio.Event()
        dropped = False
        if self._ticket:
            self._ticket.talked_s = math.inf
        try:
            async with self._carrying:
                dropped = await first_of(relieved.wait(), self.over.wait(), *work)
        finally:
            if dropped and not self.over.is_set():
                self._fall_silent()
            if not (relieved.is_set() or self.over.is_set()):
                self._await_carrier() if dropped else self.hang_up()

    async def answer(
        self, frames: AsyncIterator[str | None], send: Callable[[ServerEvent], object]
    ) -> None:
        async for text in frames:
            if answer := await self.adapter.answer(text):
                send(answer)
            await asyncio.sleep(0)  # what one event caused goes out before the next is read

    def broadcast(self, message: ServerEvent) -> None:
        """A watcher that is too far behind misses it."""
        for outbox in self._watchers:
            outbox.add(message)

    async def watch(self, frames: AsyncIterator[str | None], write: Write) -> None:
        """Serve a call's events to one more client, until it leaves or the call ends."""
        outbox = Outbox()
        outbox.add(self.adapter.session_event("session.created"))

        async def serve() -> None:
            await first_of(self.answer(frames, outbox.add), self.over.wait())
            await outbox.sent()

        self._watchers.append(outbox)
        try:
            await first_of(outbox.forward(write), serve())
        finally:
            self._watchers.remove(outbox)

    def _fall_silent(self) -> None:
        """Nobody hears the rest of the reply, or will finish the turn."""
        self.adapter.conversation.clear_audio()
        with suppress(InputError):
            self.adapter.conversation.cancel()

    def _await_carrier(self) -> None:
        self.dropped_at_s = time.monotonic()
        if self._ticket:
            self._ticket.talked_s = -math.inf
        self._expiry = asyncio.get_running_loop().call_later(limits.RECONNECT_SECONDS, self.hang_up)

    def _stop_waiting(self) -> None:
        self._expiry.cancel()
        self.dropped_at_s = None
