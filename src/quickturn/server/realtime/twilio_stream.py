"""Twilio's Media Streams protocol: the socket that carries a telephone call's audio and keys."""

import asyncio
import time
from base64 import b64encode
from contextlib import suppress

from pydantic import BaseModel, ConfigDict, Field
from pydantic_core import to_json

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.conversation.history import new_id
from quickturn.runtime.errors import InputError, LimitError
from quickturn.server import limits
from quickturn.server.realtime.call import CallSession
from quickturn.server.realtime.client_events import G711Format
from quickturn.server.realtime.server_events import event
from quickturn.server.realtime.session import InputDecoder, WebSocketConnection
from quickturn.server.requests import parsing

FORMAT = G711Format(type="audio/pcmu")
_MARK_GRACE_S = 5.0  # a lost mark must not keep a caller from being put through


class _Media(BaseModel):
    model_config = ConfigDict(val_json_bytes="base64")

    track: str = "inbound"
    payload: bytes


class _Dtmf(BaseModel):
    digit: str


class _Mark(BaseModel):
    name: str


class StreamMessage(BaseModel):
    """What Twilio sends on a stream. `event` names the one part that is present, if any."""

    event: str
    stream_sid: str = Field("", alias="streamSid", max_length=128)
    media: _Media | None = None
    dtmf: _Dtmf | None = None
    mark: _Mark | None = None


def parse_message(text: str | None) -> StreamMessage:
    """Parse a frame of a stream. `text` is None for a binary frame."""
    if text is None:
        raise InputError("Media Streams messages are JSON text frames.", code="invalid_event")
    if len(text) > limits.JSON_BYTES:
        raise LimitError(f"The message is over the limit of {limits.JSON_BYTES // limits.MIB} MiB.")
    with parsing():
        return StreamMessage.model_validate_json(text)


class MediaStream:
    """One stream of a call: μ-law audio both ways, and keypad tones. It is an `AudioSink`."""

    def __init__(self, connection: WebSocketConnection, session: CallSession) -> None:
        self._connection = connection
        self._session = session
        self._sid = ""
        self._started = asyncio.Event()
        self._marks: dict[str, asyncio.Event] = {}  # each is set when playback has reached it
        self._played_by_s = 0.0

    async def listen(self) -> bool:
        """Pass on the caller's audio and keys. Returns True on a drop, and False on a hang-up."""
        decoder = InputDecoder(FORMAT)
        async for text in self._connection.frames():
            message = parse_message(text)
            if message.event == "stop":
                return False
            if message.event == "start":
                self._sid = message.stream_sid
                self._started.set()
            elif not self._started.is_set():
                continue  # nothing can be sent yet, so its replies would only pile up
            elif message.media and message.media.track == "inbound":
                room_db = self._session.conversation.room_db
                async for samples in decoder.decode(message.media.payload, room_db):
                    await self._session.hear(samples)
            elif message.dtmf:
                await self._press(message.dtmf.digit)
            elif message.mark and message.mark.name in self._marks:
                self._marks[message.mark.name].set()
        return True

    async def play(self, samples: Samples) -> None:
        self._played_by_s = max(self._played_by_s, time.monotonic()) + len(samples) / FORMAT.rate
        payload = b64encode(wire.encode(samples, FORMAT.encoding))
        await self._send("media", media={"payload": payload})

    async def clear(self) -> None:
        self._played_by_s = 0.0
        await self._send("clear")

    async def drain(self) -> None:
        """Send a mark, which Twilio sends back once the audio before it has been played."""
        name = new_id("mark")
        reached = asyncio.Event()
        self._marks[name] = reached
        try:
            await self._send("mark", mark={"name": name})
            unplayed_s = max(self._played_by_s - time.monotonic(), 0)
            with suppress(TimeoutError):
                await asyncio.wait_for(reached.wait(), unplayed_s + _MARK_GRACE_S)
        finally:
            del self._marks[name]

    async def _press(self, key: str) -> None:
        self._session.conversation.press(key)
        kind = "input_audio_buffer.dtmf_event_received"
        await self._session.send(event(kind, event=key, received_at=int(time.time())))

    async def _send(self, kind: str, **fields: object) -> None:
        await self._started.wait()
        await self._connection.write(to_json({"event": kind, "streamSid": self._sid, **fields}))
