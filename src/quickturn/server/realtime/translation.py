"""A translation session: client events become calls on an `Interpreter`, and its events go back."""

import asyncio
from base64 import b64encode
from collections.abc import Iterator, Sequence
from typing import Any, assert_never

from quickturn.audio import wire
from quickturn.audio.samples import Samples
from quickturn.engine import Engine
from quickturn.interpreting.events import Event, Failed, Phrase, Spoken
from quickturn.interpreting.interpreter import Interpreter
from quickturn.models.recogniser import TimedWord, text_of
from quickturn.runtime.record import Api
from quickturn.server.realtime import client_events as client
from quickturn.server.realtime.client_events import TranslationConfig
from quickturn.server.realtime.server_events import ServerEvent, error_event, event
from quickturn.server.realtime.session import RealtimeSession
from quickturn.server.tracing import UtteranceTracer
from quickturn.stt.captions import Caption


class TranslationSession(RealtimeSession[client.TranslationClientEvent]):
    """Live captions, their translation and its audio. The caller must `aclose` it."""

    client_events = client.TRANSLATION_CLIENT_EVENTS

    def __init__(self, engine: Engine, owner: str, config: TranslationConfig) -> None:
        super().__init__(config.audio.input.format)
        self._engine = engine
        self._owner = owner
        self._config = config
        # Not opened until the first update or audio, as the languages choose the recogniser.
        self._interpreter: Interpreter | None = None
        self._opened_or_closed = asyncio.Event()
        self._tracer = UtteranceTracer(Api.INTERPRETING)

    def describe(self) -> dict[str, Any]:
        return self._config.to_dict()

    async def handle(self, request: client.TranslationClientEvent) -> ServerEvent | None:
        match request:
            case client.AppendTranslationAudio():
                if not self._interpreter:
                    await self._configure(self._config)
                await self._append_audio(request.audio)
            case client.UpdateSession():
                await self._configure(self._config.updated(request.session))
                return self.session_event("session.updated")
            case client.CloseSession():
                if self._interpreter:
                    self._interpreter.finish()
                self._opened_or_closed.set()
            case _:
                assert_never(request)
        return None

    async def hear(self, samples: Samples) -> None:
        assert self._interpreter
        self._tracer.heard(samples)
        await self._interpreter.hear(samples)

    async def run(self) -> None:
        await self._opened_or_closed.wait()
        if self._interpreter:
            async for happened in self._interpreter.events():
                sample_rate = self._interpreter.options.sample_rate
                for message in _encode(happened, sample_rate):
                    await self.send(message)
                if timing := self._tracer.note(happened, sample_rate):
                    await self.send(event("quickturn.utterance.timing", **timing))
        await self.send(event("session.closed"))

    async def aclose(self) -> None:
        """Stop the interpreter, whether or not it has finished."""
        if self._interpreter:
            await self._interpreter.close()

    async def _configure(self, config: TranslationConfig) -> None:
        options = config.interpreter_options(self._owner)
        if self._interpreter:
            await self._interpreter.configure(options)
        else:
            engine = self._engine
            self._interpreter = await Interpreter.open(engine.models, engine.translation, options)
            self._opened_or_closed.set()
        self._set_input_format(config.audio.input.format)
        self._config = config


def _encode(happened: Event, sample_rate: int) -> Iterator[ServerEvent]:
    """Yield the protocol's events for one of the interpreter's."""
    match happened:
        case Caption(committed=said, utterance_ended=ended):
            yield from _transcript_events("input", happened, said, ended)
        case Phrase(source=said, sentence_ended=ended):
            yield from _transcript_events("output", happened, said, ended)
        case Spoken(samples, language):
            yield event(
                "session.output_audio.delta",
                delta=b64encode(wire.encode(samples, "pcm16")),
                language=language,
                format="pcm16",
                sample_rate=sample_rate,
                channels=1,
            )
        case Failed(error):
            yield error_event(error)
        case _:
            assert_never(happened)


def _transcript_events(
    side: str, update: Caption | Phrase, said: Sequence[TimedWord], ended: bool
) -> Iterator[ServerEvent]:
    """Yield the committed text as OpenAI's delta, and then the tentative text as our own event."""
    fields = {"language": update.language, "elapsed_ms": round(update.heard_s * 1000)}
    if update.text:
        yield event(f"session.{side}_transcript.delta", delta=update.text, **fields)
    if said:
        fields["said"] = {
            "text": text_of(said),
            "start_ms": round(said[0].start_s * 1000),
            "end_ms": round(said[-1].end_s * 1000),
        }
    kind = f"quickturn.{side}_transcript.tentative"
    yield event(kind, text=update.tentative, ended=ended, **fields)
