"""Realtime transcription sessions: each stretch of speech is an item, with its words as deltas."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from starlette.websockets import WebSocket

from quickturn.audio.input import NoiseRemover
from quickturn.conversation.events import Item
from quickturn.conversation.history import new_id
from quickturn.engine import Engine
from quickturn.interpreting.directions import glossary_hot_words
from quickturn.interpreting.options import InterpreterOptions
from quickturn.runtime.errors import InputError
from quickturn.runtime.store import in_store_thread
from quickturn.runtime.tasks import first_of
from quickturn.runtime.telemetry.record import Api
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.interpreting.exchange import answer_each
from quickturn.server.interpreting.transcription_protocol import Session
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime import sockets
from quickturn.server.realtime.config import ServerVad
from quickturn.server.realtime.microphone import Microphone
from quickturn.server.realtime.server_events import event, spell
from quickturn.server.tracing import UtteranceTracer
from quickturn.stt.captions import Caption, Captioner
from quickturn.stt.options import RecognitionOptions, spoken_languages

_HEARD = "conversation.item.input_audio_transcription"


async def transcription_session(
    socket: WebSocket, engine: Engine, changes: dict[str, Any] | None, *, created: bool
) -> None:
    """`created` says that the client has had `session.created`, and asked for these changes."""
    session = Session().updated(changes or {})
    hearing = await _hearing(session, engine, current_client().owner)
    greeting = "session.updated" if created else "session.created"
    await sockets.send(socket, event(greeting, session=session.model_dump()))
    await _Transcribing(socket, engine, session, hearing).run()


async def _hearing(session: Session, engine: Engine, owner: str) -> RecognitionOptions:
    asked = session.audio.input.transcription
    languages = spoken_languages(asked.language or asked.languages)
    languages = languages or engine.settings.languages
    options = InterpreterOptions(glossary=session.quickturn.glossary or None, owner=owner)
    terms = await in_store_thread(
        lambda: glossary_hot_words(engine.translation.memory, options, languages)
    )
    vad = session.audio.input.turn_detection
    pause_ms = vad.silence_duration_ms if isinstance(vad, ServerVad) else None
    hearing = RecognitionOptions(
        languages, (*asked.keywords, *terms), asked.prompt, pause_ms=pause_ms
    )
    hearing.hints(await engine.models.recogniser(*languages))
    return hearing


@dataclass
class _Turn:
    start_s: float
    id: str = field(default_factory=lambda: new_id("item"))
    text: str = ""


class _Transcribing:
    def __init__(
        self, socket: WebSocket, engine: Engine, session: Session, hearing: RecognitionOptions
    ) -> None:
        self._socket, self._engine, self._session, self._hearing = socket, engine, session, hearing
        self._microphone = Microphone(session.audio.input.format)
        self._noise: NoiseRemover | None = None
        # Not opened until the first audio, as the languages choose the recogniser.
        self._captioner: asyncio.Future[Captioner] = asyncio.get_running_loop().create_future()
        self._turn: _Turn | None = None
        self._previous_id: str | None = None
        self._ended_s = 0.0
        self._buffered = False
        self._requests: list[str] = []  # for each flush that has yet to be answered, its reason
        self._utterances = UtteranceTracer(Api.CAPTION)

    async def run(self) -> None:
        await first_of(answer_each(self._socket, self._apply), self._narrate())

    async def _apply(self, text: str | None) -> None:
        match request := client.parse_event(text):
            case client.Append():
                await self._hear(request.audio)
            case client.Commit():
                if not self._buffered:
                    raise InputError("No audio to commit.", code="input_audio_buffer_commit_empty")
                self._flush("commit")
            case client.Clear():
                self._microphone.clear()
                if self._buffered:
                    self._captioner.result().clear()
                    self._flush("clear")
                await self._send("input_audio_buffer.cleared")
            case client.UpdateSession():
                await self._configure(self._session.updated(request.session))
                await self._send("session.updated", session=self._session.model_dump())
            case _:
                raise FieldError("type", f"A transcription session does not take '{request.type}'.")

    async def _hear(self, audio: bytes) -> None:
        if not self._captioner.done():
            self._captioner.set_result(await Captioner.open(self._engine.models, self._hearing))
        wanted = self._session.audio.input.noise_reduction
        self._noise = (self._noise or NoiseRemover()) if wanted else None
        async for samples in self._microphone.blocks(audio):
            self._buffered = True
            self._utterances.heard(samples)
            await self._captioner.result().hear(
                self._noise.clean(samples) if self._noise else samples
            )

    def _flush(self, reason: str) -> None:
        self._buffered = False
        self._requests.append(reason)
        self._captioner.result().flush()

    async def _configure(self, session: Session) -> None:
        hearing = await _hearing(session, self._engine, current_client().owner)
        if self._captioner.done():
            self._captioner.result().configure(hearing)
        if session.audio.input.format != self._microphone.format:
            self._microphone = Microphone(session.audio.input.format)
        self._session, self._hearing = session, hearing

    async def _narrate(self) -> None:
        async for caption in (await self._captioner).captions():
            detects = self._session.audio.input.turn_detection is not None
            request = self._requests.pop(0) if caption.flushed else None
            if "clear" in (request, *self._requests[:1]):
                self._turn = None
                continue
            if caption.text or caption.tentative or request:
                await self._tell_words(caption, detects=detects and not request)
            if timing := self._utterances.note(caption):
                await sockets.send(self._socket, event("quickturn.utterance.timing", **timing))
            if self._turn and (request or (detects and caption.utterance_ended)):
                await self._end(self._turn, caption, detected=not request)

    async def _tell_words(self, caption: Caption, *, detects: bool) -> None:
        if not self._turn:
            start_s = caption.committed[0].start_s if caption.committed else caption.heard_s - 0.5
            self._turn = _Turn(max(start_s, self._ended_s) if detects else self._ended_s)
            if detects:
                at = {"item_id": self._turn.id, "audio_start_ms": round(self._turn.start_s * 1000)}
                await self._send("input_audio_buffer.speech_started", **at)
        turn = self._turn
        if delta := caption.text if turn.text else caption.text.lstrip():
            turn.text += delta
            await self._send(f"{_HEARD}.delta", item_id=turn.id, content_index=0, delta=delta)
        partial = (turn.text + caption.tentative).strip()
        await self._send("quickturn.transcript.partial", item_id=turn.id, text=partial)

    async def _end(self, turn: _Turn, caption: Caption, *, detected: bool) -> None:
        place, item = (
            {"previous_item_id": self._previous_id},
            Item(turn.id, "user", turn.text, True),
        )
        self._turn, self._previous_id, self._ended_s = None, turn.id, caption.heard_s
        if detected:
            at = {"item_id": turn.id, "audio_end_ms": round(caption.heard_s * 1000)}
            await self._send("input_audio_buffer.speech_stopped", **at)
        usage = {"type": "duration", "seconds": round(max(caption.heard_s - turn.start_s, 0), 3)}
        done = {"item_id": turn.id, "content_index": 0, "transcript": turn.text, "usage": usage}
        await self._send("input_audio_buffer.committed", **place, item_id=turn.id)
        await self._send("conversation.item.added", **place, item=spell(item))
        await self._send(f"{_HEARD}.completed", **done)
        await self._send("conversation.item.done", **place, item=spell(item))

    async def _send(self, kind: str, **fields: object) -> None:
        await sockets.send(self._socket, event(kind, **fields))
