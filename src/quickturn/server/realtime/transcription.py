"""A transcription session: each utterance is an item, whose words are sent as they are settled."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from quickturn.audio.input import AudioInput
from quickturn.audio.samples import Samples
from quickturn.conversation.events import Item, TurnCommitted
from quickturn.conversation.history import new_id
from quickturn.engine import Engine
from quickturn.interpreting.directions import glossary_hot_words
from quickturn.interpreting.options import InterpreterOptions
from quickturn.runtime.errors import InputError
from quickturn.runtime.record import Api
from quickturn.runtime.store import in_store_thread
from quickturn.server.errors import FieldError
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime.client_events import ServerVad, TranscriptionConfig
from quickturn.server.realtime.server_events import (
    ServerEvent,
    committed_events,
    event,
    transcript_delta_event,
)
from quickturn.server.realtime.session import RealtimeSession
from quickturn.server.tracing import UtteranceTracer
from quickturn.stt.captions import Caption, Captioner
from quickturn.stt.options import RecognitionOptions, spoken_languages

_FlushReason: TypeAlias = Literal["commit", "clear"]
_TENTATIVE_LEAD_S = 0.5  # tentative words have no times, and are taken to have begun this long ago


@dataclass
class _OpenItem:
    start_s: float
    id: str = field(default_factory=lambda: new_id("item"))
    text: str = ""


class TranscriptionSession(RealtimeSession[client.ClientEvent]):
    """Live captions. An item ends at a pause, or without turn detection at the client's commit."""

    client_events = client.CLIENT_EVENTS

    def __init__(
        self, engine: Engine, owner: str, config: TranscriptionConfig, options: RecognitionOptions
    ) -> None:
        super().__init__(config.audio.input.format)
        self._engine = engine
        self._owner = owner
        self._config = config
        self._options = options
        self._input = AudioInput()
        # Not opened until the first audio, as the languages choose the recogniser.
        self._captioner: asyncio.Future[Captioner] = asyncio.get_running_loop().create_future()
        self._has_uncommitted_audio = False
        self._flushes: deque[_FlushReason] = deque()  # that no caption has answered yet
        self._item: _OpenItem | None = None
        self._previous_id: str | None = None
        self._previous_end_s = 0.0
        self._tracer = UtteranceTracer(Api.CAPTION)

    @classmethod
    async def open(cls, engine: Engine, owner: str, changes: dict[str, Any]) -> Self:
        """Start a session with some settings. Raises if they cannot be met."""
        config = TranscriptionConfig().updated(changes)
        return cls(engine, owner, config, await _recognition_options(config, engine, owner))

    def describe(self) -> dict[str, Any]:
        return self._config.model_dump()

    async def handle(self, request: client.ClientEvent) -> ServerEvent | None:
        match request:
            case client.AppendAudio():
                if not self._captioner.done():
                    captioner = await Captioner.open(self._engine.models, self._options)
                    self._captioner.set_result(captioner)
                await self._append_audio(request.audio)
            case client.CommitAudio():
                if not self._has_uncommitted_audio:
                    raise InputError("No audio to commit.", code="input_audio_buffer_commit_empty")
                self._flush("commit")
            case client.ClearAudio():
                self._decoder.clear()
                if self._has_uncommitted_audio:
                    self._captioner.result().clear()
                    self._flush("clear")
                return event("input_audio_buffer.cleared")
            case client.UpdateSession():
                await self._configure(self._config.updated(request.session))
                return self.session_event("session.updated")
            case _:
                raise FieldError("type", f"A transcription session does not take '{request.type}'.")
        return None

    async def hear(self, samples: Samples) -> None:
        self._has_uncommitted_audio = True
        self._tracer.heard(samples)
        self._input.suppress_noise = self._config.audio.input.noise_reduction is not None
        await self._captioner.result().hear(self._input.clean(samples))

    async def run(self) -> None:
        captioner = await self._captioner
        async for caption in captioner.captions():
            flush = self._flushes.popleft() if caption.flushed else None
            next_flush = self._flushes[0] if self._flushes else None
            if "clear" in (flush, next_flush):  # these words are from audio that was cleared
                self._item = None
            else:
                await self._send_caption(caption, committed=flush == "commit")

    async def _configure(self, config: TranscriptionConfig) -> None:
        options = await _recognition_options(config, self._engine, self._owner)
        if self._captioner.done():
            self._captioner.result().configure(options)
        self._set_input_format(config.audio.input.format)
        self._config = config
        self._options = options

    def _flush(self, reason: _FlushReason) -> None:
        self._has_uncommitted_audio = False
        self._flushes.append(reason)
        self._captioner.result().flush()

    async def _send_caption(self, caption: Caption, *, committed: bool) -> None:
        """Send what a caption adds to the open item. `committed` if it answers a commit."""
        detected = self._config.audio.input.turn_detection is not None and not committed
        if caption.text or caption.tentative or committed:
            item = self._item or await self._start_item(caption, detected=detected)
            await self._send_words(item, caption)
        if timing := self._tracer.note(caption):
            await self.send(event("quickturn.utterance.timing", **timing))
        if self._item and (committed or (detected and caption.utterance_ended)):
            await self._end_item(self._item, caption.heard_s, detected=detected)

    async def _start_item(self, caption: Caption, *, detected: bool) -> _OpenItem:
        item = _OpenItem(self._previous_end_s)
        self._item = item
        if detected:
            words = caption.committed
            speech_start_s = words[0].start_s if words else caption.heard_s - _TENTATIVE_LEAD_S
            item.start_s = max(speech_start_s, self._previous_end_s)
            fields = {"item_id": item.id, "audio_start_ms": round(item.start_s * 1000)}
            await self.send(event("input_audio_buffer.speech_started", **fields))
        return item

    async def _send_words(self, item: _OpenItem, caption: Caption) -> None:
        delta = caption.text if item.text else caption.text.lstrip()
        if delta:
            item.text += delta
            await self.send(transcript_delta_event(item.id, delta))
        partial = (item.text + caption.tentative).strip()
        await self.send(event("quickturn.transcript.partial", item_id=item.id, text=partial))

    async def _end_item(self, item: _OpenItem, end_s: float, *, detected: bool) -> None:
        duration_s = round(max(end_s - item.start_s, 0), 3)
        said = Item(item.id, "user", item.text, spoken=True)
        turn = TurnCommitted(said, self._previous_id, duration_s)
        self._item = None
        self._previous_id = item.id
        self._previous_end_s = end_s
        if detected:
            fields = {"item_id": item.id, "audio_end_ms": round(end_s * 1000)}
            await self.send(event("input_audio_buffer.speech_stopped", **fields))
        for message in committed_events(turn, with_delta=False):
            await self.send(message)


async def _recognition_options(
    config: TranscriptionConfig, engine: Engine, owner: str
) -> RecognitionOptions:
    """Work out what to listen for, with the glossaries' terms. Raises if it cannot be done."""
    asked = config.audio.input.transcription
    languages = spoken_languages(asked.language or asked.languages) or engine.settings.languages
    glossaries = InterpreterOptions(glossary=config.quickturn.glossary or None, owner=owner)
    terms = await in_store_thread(  # the first use of `engine.translation` is slow too
        lambda: glossary_hot_words(engine.translation.memory, glossaries, languages)
    )
    vad = config.audio.input.turn_detection
    pause_ms = vad.silence_duration_ms if isinstance(vad, ServerVad) else None
    hot_words = (*asked.keywords, *terms)
    options = RecognitionOptions(languages, hot_words, asked.prompt, pause_ms=pause_ms)
    options.hints(await engine.models.recogniser(*languages))  # raises for an unknown language
    return options
