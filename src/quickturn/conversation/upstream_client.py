"""A client of the Realtime protocol: the socket to the upstream server, and what is sent on it."""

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

from quickturn.conversation.events import Item
from quickturn.conversation.history import new_id
from quickturn.conversation.options import Listening, Replying
from quickturn.models.chat import Tools
from quickturn.models.masking import Mask
from quickturn.models.remote.listing import realtime_transcription
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.http import is_loopback_url
from quickturn.runtime.settings import Settings
from quickturn.text.languages import base_code

JsonObject: TypeAlias = dict[str, Any]

UPSTREAM_RATE = 24_000
ANSWER_TIMEOUT_S = 30  # a server that owes an answer and says nothing for this long has failed
_CONNECT_TIMEOUT_S = 5
_MAX_FRAME_BYTES = 24 << 20
_MAX_UNSENT_FRAMES = 250
_BEST_EFFORT = "cut"  # opens the id of an event whose item or response may be gone already
_AUDIO_FORMAT = {"type": "audio/pcm", "rate": UPSTREAM_RATE}
_VERBATIM = "Say exactly the following, word for word, and nothing else:\n"


class UpstreamClient:
    """One connection. Its errors name only the host, since the URL may hold a key too."""

    @classmethod
    async def connect(cls, settings: Settings) -> Self:
        """Connect to the server of the `upstream` setting, or raise `UpstreamError`."""
        url = urlsplit(str(settings.upstream))
        if url.path.rstrip("/") in ("", "/v1"):
            url = url._replace(path="/v1/realtime")
        url = url._replace(scheme=url.scheme.replace("http", "ws"))
        name = f"The Realtime server at {url.hostname}"
        key = settings.upstream_api_key.get_secret_value() if settings.upstream_api_key else ""
        tls = await asyncio.to_thread(ssl.create_default_context) if url.scheme == "wss" else None
        try:
            socket = await connect(
                url.geturl(),
                ssl=tls,
                additional_headers={"Authorization": f"Bearer {key}"} if key else None,
                proxy=None if is_loopback_url(url.geturl()) else True,
                compression=None,
                open_timeout=_CONNECT_TIMEOUT_S,
                close_timeout=1,
                max_size=_MAX_FRAME_BYTES,
            )
        except InvalidStatus as error:
            status = error.response.status_code
            if status in (429, 503):
                advice = "It has no room for the call now. Try again soon."
            else:
                advice = "Check the upstream and upstream_api_key settings."
            raise UpstreamError(f"{name} answered {status}. {advice}") from None
        except (OSError, ValueError, WebSocketException) as error:
            raise UpstreamError(f"{name} cannot be reached: {type(error).__name__}.") from None
        return cls(socket, name, key, Mask((), settings.mask_remote))

    def __init__(self, socket: ClientConnection, name: str, key: str, mask: Mask) -> None:
        self.is_quickturn = False  # others refuse fields that they do not know
        self.mask = mask  # of the whole session, as the upstream keeps the history
        self._socket = socket
        self._name = name
        self._key = key
        self._unsent: asyncio.Queue[JsonObject] = asyncio.Queue()
        self._writer = asyncio.create_task(self._write())

    def send(self, kind: str, /, **fields: object) -> str:
        """Queue an event and return its id, which comes back in any error that it causes."""
        event_id = new_id("event")
        self._unsent.put_nowait({"type": kind, "event_id": event_id, **fields})
        return event_id

    def send_best_effort(self, kind: str, /, **fields: object) -> None:
        """Queue an event that may come too late to matter, so that its refusal is no error."""
        self._unsent.put_nowait({"type": kind, "event_id": new_id(_BEST_EFFORT), **fields})

    def was_best_effort(self, event_id: str) -> bool:
        return event_id.startswith(_BEST_EFFORT)

    async def keep_up(self) -> None:
        """Hold back a sender who is far ahead of the socket."""
        if self._unsent.qsize() > _MAX_UNSENT_FRAMES:
            await self._unsent.join()

    async def frames(self) -> AsyncIterator[JsonObject]:
        """Yield the server's events until the connection closes."""
        with suppress(ConnectionClosed):
            async for text in self._socket:
                frame = json.loads(text)
                if frame["type"] == "session.created":
                    self.is_quickturn = "quickturn" in frame.get("session", ())
                yield frame

    def failure(self, what: str, error: JsonObject | None = None) -> UpstreamError:
        """Return an error that says `what` the server did, with its message but not the key."""
        cause = str((error or {}).get("message") or "")
        if self._key:
            cause = cause.replace(self._key, "(the key)")
        return UpstreamError(f"{self._name} {what}. {cause[:300]}".strip())

    async def close(self) -> None:
        self._writer.cancel()
        await self._socket.close()

    async def _write(self) -> None:
        while True:
            frame = await self._unsent.get()
            with suppress(ConnectionClosed):  # the reader reports it
                await self._socket.send(to_json(frame), text=True)
            self._unsent.task_done()


def session_to_dict(
    listening: Listening, replying: Replying, tools: Tools, asr_model: str | None, mask: Mask
) -> JsonObject:
    """Return the `session` of a `session.update` event."""
    # Transcripts name the turns, and are what a tool's confirmation is checked against.
    language = base_code(listening.language) if listening.language else None
    transcription = realtime_transcription(asr_model, language)
    if listening.prompt:
        transcription["prompt"] = listening.prompt
    audio_input = {
        "format": _AUDIO_FORMAT,
        "transcription": transcription,
        "turn_detection": _turn_detection_to_dict(listening),
    }
    audio_output: JsonObject = {"format": _AUDIO_FORMAT, "speed": replying.speed}
    if replying.voice:
        audio_output["voice"] = replying.voice
    audio = {"input": audio_input, "output": audio_output}
    return {"type": "realtime", "audio": audio, **response_to_dict(replying, tools, mask)}


def response_to_dict(replying: Replying, tools: Tools, mask: Mask) -> JsonObject:
    """Return the `response` of a `response.create` event."""
    return {
        "instructions": mask.hide(replying.instructions),
        "output_modalities": ["audio" if replying.spoken else "text"],
        "max_output_tokens": replying.sampling.max_tokens or "inf",
        "tools": [{"type": "function", **spec.to_dict()["function"]} for spec in tools.specs],
        "tool_choice": tools.choice,
    }


def script_to_dict(words: str, *, for_quickturn: bool) -> JsonObject:
    """Return the fields that make a response say exactly these words.

    The protocol has no way to dictate a reply, so other servers' models are asked to.
    """
    if for_quickturn:
        return {"quickturn": {"say": words}}
    return {"instructions": _VERBATIM + words, "tool_choice": "none", "max_output_tokens": "inf"}


def item_to_dict(item: Item, mask: Mask) -> JsonObject:
    """Return the `item` of a `conversation.item.create` event, without an id."""
    if call := item.call:
        return {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": mask.hide_json(call.arguments),
        }
    if item.role == "tool":
        output = mask.hide_json(item.text)
        return {"type": "function_call_output", "call_id": item.call_id, "output": output}
    kind = "output_text" if item.role == "assistant" else "input_text"
    part = {"type": kind, "text": mask.hide(item.text)}
    return {"type": "message", "role": item.role, "content": [part]}


def _turn_detection_to_dict(listening: Listening) -> JsonObject | None:
    if not listening.detect_turns:
        return None
    fields: JsonObject
    if listening.patience != 1:
        fields = {"type": "semantic_vad", "eagerness": "low" if listening.patience > 1 else "high"}
    else:
        fields = {"type": "server_vad", "threshold": listening.threshold}
        if listening.silence_ms is not None:
            fields["silence_duration_ms"] = listening.silence_ms
    fields["create_response"] = listening.respond
    fields["interrupt_response"] = listening.barge_in
    return fields
