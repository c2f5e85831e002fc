"""Reply audio on a track of its own, and the `output_audio_buffer` events that describe it."""

import asyncio
import time
from contextlib import suppress
from typing import Protocol

from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.runtime.errors import InputError
from quickturn.server.realtime.circuit import Circuit
from quickturn.server.realtime.server_events import event

Ending = events.Transferred | events.HungUp


class Earpiece(Protocol):
    async def play(self, samples: Samples) -> None: ...
    async def clear(self) -> None: ...

    async def drain(self) -> None:
        """Wait until all that was given has been played."""


class Relay:
    """Sends a call's audio to the earpiece, and its events to the watchers."""

    def __init__(self, circuit: Circuit, earpiece: Earpiece) -> None:
        self._circuit, self._earpiece = circuit, earpiece
        self._conversation, self._narrator = circuit.adapter.conversation, circuit.adapter.narrator
        self._reply_id = ""
        self._playing: tuple[str | None, str, float] | None = None  # response, item, and since when
        self._draining: asyncio.Task[None] | None = None
        circuit.adapter.clear_output = self._stop_reply

    async def run(self) -> Ending:
        """Returns once the assistant has ended the call and its last words have been played."""
        try:
            async for happened in self._conversation.events():
                await self._follow(happened)
                for message in self._narrator.tell(happened):
                    self._circuit.broadcast(message)
                if isinstance(happened, Ending):
                    return happened
            return events.HungUp()
        finally:
            self._stop_draining()

    async def _follow(self, happened: events.Event) -> None:
        match happened:
            case events.ReplyStarted(item):
                self._reply_id = item.id
            case events.ReplyAudio(samples):
                await self._earpiece.play(samples)
                if not self._playing or self._playing[1] != self._reply_id:
                    self._end("stopped")
                    self._playing = (self._narrator.response_id, self._reply_id, time.monotonic())
                    self._tell("started")
            case events.ReplyEnded(outcome="barge_in" | "cancelled"):
                await self._clear()
            case events.ItemTruncated(item) if self._playing and item.id == self._playing[1]:
                await self._clear()
            case events.ReplyEnded() if self._playing and not self._draining:
                self._draining = asyncio.create_task(self._drain())
            case events.Transferred() | events.HungUp() if self._draining:
                await asyncio.wait([self._draining])

    def _stop_reply(self) -> None:
        """Either way, the conversation's next event clears the earpiece."""
        try:
            self._conversation.cancel()
        except InputError:
            if self._playing:
                _, item_id, since_s = self._playing
                with suppress(InputError):
                    self._conversation.truncate(item_id, round((time.monotonic() - since_s) * 1000))

    async def _clear(self) -> None:
        if self._playing:
            self._end("cleared")
            await self._earpiece.clear()

    async def _drain(self) -> None:
        await self._earpiece.drain()
        self._draining = None
        self._end("stopped")

    def _end(self, how: str) -> None:
        self._stop_draining()
        self._tell(how)
        self._playing = None

    def _stop_draining(self) -> None:
        if self._draining:
            self._draining.cancel()
        self._draining = None

    def _tell(self, what: str) -> None:
        if self._playing:
            self._circuit.broadcast(
                event(f"output_audio_buffer.{what}", response_id=self._playing[0])
            )
