"""A call: a conversation session whose audio travels on tracks, by WebRTC or by telephone.

The server plays the replies itself, and describes that in `output_audio_buffer` events. The events
go to any number of clients: WebRTC's data channel, and sockets that name the call's id.
"""

import asyncio
import math
import time
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, TypeAlias

from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.conversation import Conversation
from quickturn.conversation.options import Replying
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.server.admission import Ticket
from quickturn.server.realtime.client_events import ConversationConfig
from quickturn.server.realtime.conversation import ConversationSession
from quickturn.server.realtime.server_events import event
from quickturn.server.realtime.session import Overflow

CallEnding: TypeAlias = events.Transferred | events.HungUp


class AudioSink(Protocol):
    """Where a transport plays the replies."""

    async def play(self, samples: Samples) -> None:
        """Queue audio after what is already there."""

    async def clear(self) -> None:
        """Drop the audio that has not been played."""

    async def drain(self) -> None:
        """Wait until all the audio has been played."""


@dataclass(frozen=True)
class _PlayingReply:
    response_id: str | None
    item_id: str
    since_s: float


class CallSession(ConversationSession):
    """A transport attaches one task that calls `hear`, and one that runs `play_replies`."""

    overflow: ClassVar[Overflow] = "drop"  # one slow watcher must not end the call
    sends_audio_events: ClassVar[bool] = False

    def __init__(
        self,
        call_id: str,
        owner: str,
        conversation: Conversation,
        models: ModelRegistry,
        *,
        sample_rate: int,
        ticket: Ticket,
    ) -> None:
        super().__init__(call_id, owner, conversation, models)
        self._sample_rate = sample_rate  # of the reply's track
        self._ticket = ticket  # the call takes up room for as long as a transport is attached
        self._sink: AudioSink | None = None
        self._reply_id = ""
        self._playing: _PlayingReply | None = None
        self._draining: asyncio.Task[None] | None = None

    async def run(self) -> None:
        await self.ended.wait()  # it is `play_replies` that sends the events

    async def attach(self, *transport: Coroutine[Any, Any, bool]) -> None:
        self._ticket.talked_s = math.inf
        await super().attach(*transport)

    async def play_replies(self, sink: AudioSink) -> CallEnding:
        """Play the conversation's audio, and send its events.

        Returns once the assistant has ended the call and its last words have been played.
        """
        if sink is not self._sink:  # whatever an earlier one was playing went with it
            self._sink = sink
            self._playing = None
        try:
            async for happened in self.conversation.events():
                await self._follow(happened, sink)
                await self._send_encoded(happened)
                if isinstance(happened, CallEnding):
                    return happened
            return events.HungUp()
        finally:
            self._stop_draining()

    def _replying(self, config: ConversationConfig) -> Replying:
        return replace(super()._replying(config), sample_rate=self._sample_rate)

    def _wait_for_reconnection(self) -> None:
        self._ticket.talked_s = -math.inf
        super()._wait_for_reconnection()

    def _clear_output_audio(self) -> None:
        """Cancel the reply, or cut it if it is complete. The event that follows clears the sink."""
        try:
            self.conversation.cancel()
        except InputError:
            if playing := self._playing:
                played_ms = round((time.monotonic() - playing.since_s) * 1000)
                with suppress(InputError):
                    self.conversation.truncate(playing.item_id, played_ms)

    async def _follow(self, happened: events.Event, sink: AudioSink) -> None:
        """Play, clear or drain the sink as an event requires."""
        match happened:
            case events.ReplyStarted(item):
                self._reply_id = item.id
            case events.ReplyAudio(samples):
                await sink.play(samples)
                if not self._is_playing(self._reply_id):
                    await self._end_playing("stopped")
                    await self._start_playing()
            case events.ReplyEnded(outcome="barge_in" | "cancelled"):
                await self._clear(sink)
            case events.ItemTruncated(item) if self._is_playing(item.id):
                await self._clear(sink)
            case events.ReplyEnded() if self._playing and not self._draining:
                self._draining = asyncio.create_task(self._drain(sink))
            case events.Transferred() | events.HungUp() if self._draining:
                await asyncio.wait([self._draining])

    def _is_playing(self, item_id: str) -> bool:
        return self._playing is not None and self._playing.item_id == item_id

    async def _start_playing(self) -> None:
        response_id = self.encoder.response_id
        self._playing = _PlayingReply(response_id, self._reply_id, time.monotonic())
        await self.send(event("output_audio_buffer.started", response_id=response_id))

    async def _end_playing(self, how: str) -> None:
        self._stop_draining()
        if playing := self._playing:
            self._playing = None
            await self.send(event(f"output_audio_buffer.{how}", response_id=playing.response_id))

    async def _clear(self, sink: AudioSink) -> None:
        if self._playing:
            await self._end_playing("cleared")
            await sink.clear()

    async def _drain(self, sink: AudioSink) -> None:
        await sink.drain()
        self._draining = None  # or this task would cancel itself
        await self._end_playing("stopped")

    def _stop_draining(self) -> None:
        if self._draining:
            self._draining.cancel()
        self._draining = None
