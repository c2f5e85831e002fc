"""`WS /v1/realtime/translations`: client events become calls on an interpreter, and back."""

import asyncio
import base64
from collections.abc import Iterator
from typing import assert_never

from starlette.websockets import WebSocket

import quickturn.translation.service  # noqa: F401  (loaded with this module, off the event loop)
from quickturn.audio import wire
from quickturn.engine import Engine
from quickturn.interpreting.events import Event, Failed, Phrase, Spoken
from quickturn.interpreting.interpreter import Interpreter
from quickturn.models.recogniser import text_of
from quickturn.runtime.tasks import first_of
from quickturn.runtime.telemetry.record import Api
from quickturn.server.context import current_client
from quickturn.server.interpreting.exchange import answer_each
from quickturn.server.interpreting.translation_protocol import EVENT, Append, Close, Session
from quickturn.server.realtime import client_events, sockets
from quickturn.server.realtime.microphone import Microphone
from quickturn.server.realtime.server_events import ServerEvent, error_event, event
from quickturn.server.tracing import UtteranceTracer
from quickturn.stt.captions import Caption


class TranslationSession:
    def __init__(self, socket: WebSocket, engine: Engine) -> None:
        self._socket, self._engine = socket, engine
        named = {"model": socket.query_params.get("model")}
        self._session = Session().updated(named).updated(current_client().preset or {})
        self._microphone = Microphone(self._session.audio.input.format)
        # Not opened until the languages are known, as they choose the recogniser.
        self._opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._interpreter: Interpreter | None = None
        self._utterances = UtteranceTracer(Api.INTERPRETING)

    async def run(self) -> None:
        await sockets.send(self._socket, event("session.created", session=self._session.spelled()))
        try:
            await first_of(answer_each(self._socket, self._apply), self._narrate())
        finally:
            if self._interpreter:
                await self._interpreter.close()

    async def _narrate(self) -> None:
        await self._opened
        if self._interpreter:
            async for happened in self._interpreter.events():
                for message in _told(happened, self._interpreter.options.sample_rate):
                    await sockets.send(self._socket, message)
                if timing := self._utterances.note(happened, self._interpreter.options.sample_rate):
                    await sockets.send(self._socket, event("quickturn.utterance.timing", **timing))
        await sockets.send(self._socket, event("session.closed"))

    async def _apply(self, text: str | None) -> None:
        match request := client_events.parse_as(EVENT, text):
            case Append():
                interpreter = self._interpreter or await self._configure(self._session)
                async for samples in self._microphone.blocks(request.audio):
                    self._utterances.heard(samples)
                    await interpreter.hear(samples)
            case client_events.UpdateSession():
                await self._configure(session := self._session.updated(request.session))
                await sockets.send(
                    self._socket, event("session.updated", session=session.spelled())
                )
            case Close():
                if self._interpreter:
                    self._interpreter.finish()
                elif not self._opened.done():
                    self._opened.set_result(None)
            case _:
                assert_never(request)

    async def _configure(self, session: Session) -> Interpreter:
        options, engine = session.options(current_client().owner), self._engine
        if self._interpreter:
            await self._interpreter.configure(options)
        else:
            self._interpreter = await Interpreter.open(engine.models, engine.translation, options)
            self._opened.set_result(None)
        if session.audio.input.format != self._microphone.format:
            self._microphone = Microphone(session.audio.input.format)
        self._session = session
        return self._interpreter


def _told(happened: Event, sample_rate: int) -> Iterator[ServerEvent]:
    match happened:
        case Caption():
            yield from _text("input", happened, happened.utterance_ended)
        case Phrase():
            yield from _text("output", happened, happened.sentence_ended)
        case Spoken(samples, language):
            delta = base64.b64encode(wire.encode(samples, "pcm16")).decode()
            form = {"format": "pcm16", "sample_rate": sample_rate, "channels": 1}
            yield event("session.output_audio.delta", delta=delta, language=language, **form)
        case Failed(error):
            yield error_event(error)
        case _:
            assert_never(happened)


def _text(side: str, words: Caption | Phrase, ended: bool) -> Iterator[ServerEvent]:
    about = {"language": words.language, "elapsed_ms": round(words.heard_s * 1000)}
    if words.text:
        yield event(f"session.{side}_transcript.delta", delta=words.text, **about)
    if said := words.committed if isinstance(words, Caption) else words.source:
        times = {"start_ms": round(said[0].start_s * 1000), "end_ms": round(said[-1].end_s * 1000)}
        about["said"] = {"text": text_of(said), **times}
    yield event(
        f"quickturn.{side}_transcript.tentative", text=words.tentative, ended=ended, **about
    )
