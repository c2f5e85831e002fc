"""What every Realtime session does, and the WebSocket that carries most of them.

A session receives a client's frames, parses and handles each, and answers a bad one with an error
event. Its own events go out through an outbox. A subclass says what the events mean.
"""

import asyncio
import math
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, ClassVar, Generic, Literal, NoReturn, TypeAlias, TypeVar

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import to_json
from starlette import status
from starlette.websockets import WebSocket, WebSocketDisconnect, WebSocketState

from quickturn.audio import wire
from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, level_db, silence
from quickturn.runtime.context import Caller, current_context, is_private
from quickturn.runtime.errors import BusyError, InputError, LimitError, QuickturnError
from quickturn.runtime.tasks import explained, first_of
from quickturn.server import limits
from quickturn.server.errors import FieldError
from quickturn.server.privacy import asks_for_privacy
from quickturn.server.realtime.client_events import AudioFormat, event_id, parse_event
from quickturn.server.realtime.server_events import ServerEvent, error_event, event
from quickturn.server.requests import json_fields

E = TypeVar("E")

# The two directions of a connection to a client. A binary frame comes as None.
Frames: TypeAlias = AsyncIterator[str | None]
Write: TypeAlias = Callable[[bytes], Awaitable[None]]
# What happens to an event for a client that is far behind in reading.
Overflow: TypeAlias = Literal["wait", "fail", "drop"]

_SLICE_BYTES = 24_000  # a long append is heard in slices, so that other sessions keep their pace
_GATHERED_S = 0.2  # of a quiet room's sound, which costs far less in one piece than in ten
_WAIT_OVER_BYTES = 65_536


class RealtimeSession(ABC, Generic[E]):
    """A session whose client sends events of the type `E`. Any transport can `serve` it."""

    client_events: TypeAdapter[E]
    overflow: ClassVar[Overflow] = "wait"

    def __init__(self, input_format: AudioFormat) -> None:
        self._caller = current_context().caller or Caller()  # who opened it
        self._decoder = InputDecoder(input_format)
        self._outboxes: list[Outbox] = []  # one for each connection that is being served

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return the `session` object of `session.created` and `session.updated`."""

    @abstractmethod
    async def handle(self, request: E) -> ServerEvent | None:
        """Act on a client's event, and return the answer that is for that client alone, if any."""

    @abstractmethod
    async def hear(self, samples: Samples) -> None:
        """Take the next of the client's audio, at 16 kHz."""

    @abstractmethod
    async def run(self) -> None:
        """`send` the session's events as they happen, and return when it has no more."""

    async def serve(self, frames: Frames, write: Write, greeting: str = "session.created") -> None:
        """Exchange events with a client, until it leaves or the session ends.

        `greeting` is the type of the first event, which describes the session.
        """
        if is_private():  # it may have come back, or joined a call, by a private socket
            self.keep_private()
        outbox = Outbox(self.overflow)

        async def receive() -> None:
            async for text in frames:
                if answer := await self.answer(text):
                    await outbox.put(answer)
                await asyncio.sleep(0)  # what one event caused goes out before the next is read

        async def exchange() -> None:
            await first_of(receive(), self.run())
            await outbox.flush()

        self._outboxes.append(outbox)
        try:
            await outbox.put(self.session_event(greeting))
            await first_of(exchange(), outbox.write_forever(write))
        finally:
            self._outboxes.remove(outbox)

    async def answer(self, text: str | None) -> ServerEvent | None:
        """Parse and handle one frame. A failure becomes an error event, and the session goes on."""
        try:
            if text and '"private"' in text and asks_for_privacy(json_fields(text)):
                self.keep_private()
            return await self.handle(parse_event(text, self.client_events))
        except Exception as error:
            return error_event(explained(error), event_id(text))

    def keep_private(self) -> None:
        """Keep the rest of the session from remotes."""
        self._caller.private = True

    async def send(self, message: ServerEvent) -> None:
        """Send an event to every client of the session."""
        for outbox in self._outboxes:
            await outbox.put(message)

    def session_event(self, kind: str) -> ServerEvent:
        return event(kind, session=self.describe())

    async def _append_audio(self, audio: bytes, room_db: float = -math.inf) -> None:
        async for samples in self._decoder.decode(audio, room_db):
            await self.hear(samples)

    def _set_input_format(self, input_format: AudioFormat) -> None:
        if input_format != self._decoder.format:
            self._decoder = InputDecoder(input_format)


class InputDecoder:
    """Turns a client's audio, in its own format, into the samples that the models listen to."""

    def __init__(self, format: AudioFormat) -> None:
        self.format = format
        self._resampler = Resampler(format.rate, LISTENING_RATE)
        self._gathered = silence(0)

    async def decode(self, audio: bytes, room_db: float = -math.inf) -> AsyncIterator[Samples]:
        """Yield the audio at 16 kHz, a slice at a time.

        Packets that are quieter than `room_db` are held until there are enough, or a louder one.
        """
        encoding = self.format.encoding
        if encoding == "pcm16" and len(audio) % 2:  # before any slice is heard
            message = f"audio/pcm has two bytes per sample, but {len(audio)} bytes came."
            raise FieldError("audio", message, "invalid_value")
        for start in range(0, len(audio), _SLICE_BYTES):
            if start:
                await asyncio.sleep(0)
            samples = wire.decode(audio[start : start + _SLICE_BYTES], encoding)
            self._gathered = np.concatenate([self._gathered, samples])
            has_room = len(self._gathered) < _GATHERED_S * self.format.rate
            if not (has_room and level_db(samples) < room_db):
                yield self.take_gathered()

    @property
    def has_gathered(self) -> bool:
        return len(self._gathered) > 0

    def take_gathered(self) -> Samples:
        """Return the packets that are held, at 16 kHz."""
        samples = self._gathered
        self._gathered = silence(0)
        return self._resampler.push(samples)

    def clear(self) -> None:
        """Drop the little audio that the resampler holds back."""
        self._resampler.flush()


class Outbox:
    """The events that have yet to be written to one client."""

    def __init__(self, overflow: Overflow) -> None:
        self._overflow = overflow
        self._unsent = asyncio.Queue[bytes]()
        self._unsent_bytes = 0

    async def put(self, message: ServerEvent) -> None:
        """Queue an event. If the client is far behind, wait for it, fail or drop the event."""
        backlog_bytes = self._unsent_bytes
        if backlog_bytes > limits.UNREAD_BYTES and self._overflow == "fail":
            mebibytes = limits.UNREAD_BYTES // limits.MIB
            raise LimitError(f"The client left over {mebibytes} MiB of events unread.")
        if backlog_bytes > limits.UNREAD_BYTES and self._overflow == "drop":
            return
        data = to_json(message)
        self._unsent.put_nowait(data)
        self._unsent_bytes += len(data)
        if backlog_bytes > _WAIT_OVER_BYTES and self._overflow == "wait":
            await self.flush()

    async def flush(self) -> None:
        """Wait until every queued event has been written."""
        await self._unsent.join()

    async def write_forever(self, write: Write) -> NoReturn:
        while True:
            data = await self._unsent.get()
            self._unsent_bytes -= len(data)
            await write(data)
            self._unsent.task_done()


class WebSocketConnection:
    """An accepted WebSocket of JSON frames. Writing to a client that has left does nothing."""

    def __init__(self, socket: WebSocket) -> None:
        self.dropped = False  # `frames` has ended without either side saying goodbye
        self._socket = socket

    async def frames(self) -> Frames:
        """Yield each frame until the client leaves."""
        while True:
            message = await self._socket.receive()
            if message["type"] != "websocket.receive":
                break
            yield message.get("text")
        # Uvicorn says 1005 both for a lost connection and for a close frame without a code, but
        # only a close frame comes with a reason.
        self.dropped = "reason" not in message and message["code"] != status.WS_1012_SERVICE_RESTART

    async def write(self, data: bytes) -> None:
        if self._socket.application_state is WebSocketState.CONNECTED:
            with suppress(WebSocketDisconnect, RuntimeError):  # the latter after a missed ping
                await self._socket.send_text(data.decode())

    async def close(self, code: int = status.WS_1000_NORMAL_CLOSURE, reason: str = "") -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # the client has left already
            await self._socket.close(code, reason)


@asynccontextmanager
async def accept(socket: WebSocket) -> AsyncIterator[WebSocketConnection]:
    """Accept a socket, and close it after the block. A failure is its last event and close code."""
    await socket.accept("realtime" if "realtime" in socket.scope["subprotocols"] else None)
    connection = WebSocketConnection(socket)
    try:
        yield connection
    except QuickturnError as error:
        await connection.write(to_json(error_event(error)))
        await connection.close(_close_code(error), error.code)
    else:
        await connection.close()


def _close_code(error: QuickturnError) -> int:
    if isinstance(error, BusyError):
        return status.WS_1013_TRY_AGAIN_LATER
    if isinstance(error, InputError):
        return status.WS_1008_POLICY_VIOLATION
    return status.WS_1011_INTERNAL_ERROR
