"""A live interpreter: speech in; captions, translated phrases and their audio out."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import TYPE_CHECKING, Self

import numpy as np

from quickturn.audio.echo import EchoRemover
from quickturn.audio.noise import NoiseRemover
from quickturn.audio.samples import Samples, blocks_of, silence
from quickturn.interpreting.directions import Directions
from quickturn.interpreting.events import Event, Phrase
from quickturn.interpreting.options import Interpreting
from quickturn.interpreting.relay import Relay
from quickturn.interpreting.voice_over import VoiceOver
from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.runtime.errors import InputError
from quickturn.runtime.tasks import explained
from quickturn.stt.captions import Captioner

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService

# About ten minutes of speech, for a client that sends a whole recording before it reads.
MAX_UNREAD_EVENTS = 4096


class Interpreter:
    def __init__(self, models: ModelRegistry, captioner: Captioner, directions: Directions) -> None:
        self._captioner, self._relay = captioner, Relay(directions)
        self._voice_over = VoiceOver(models, directions.options.sample_rate)
        self._echo = EchoRemover()
        self._noise: NoiseRemover | None = None
        self._events = asyncio.Queue[Event | Exception | None](MAX_UNREAD_EVENTS)
        self._finished = False
        self._work = asyncio.create_task(self._run())

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: Interpreting
    ) -> Self:
        directions = await Directions.open(models, translation, options)
        interpreter = cls(models, await Captioner.open(models, directions.hearing), directions)
        try:
            await interpreter._prepare(directions)
        except BaseException:
            await interpreter.close()
            raise
        return interpreter

    @property
    def options(self) -> Interpreting:
        return self._relay.directions.options

    async def configure(self, options: Interpreting) -> None:
        """From the next sentence on. If it raises, nothing has changed."""
        current = self._relay.directions
        directions = await Directions.open(current.models, current.translation, options)
        if directions.hearing != current.hearing:
            self._captioner.configure(directions.hearing)
        await self._prepare(directions)

    async def hear(self, samples: Samples) -> None:
        """Audio at 16 kHz, silence included: it is the clock by which speech is played."""
        if self._finished:
            raise InputError("The interpreter has finished, and hears no more audio.")
        samples = self._echo.clean(np.concatenate([silence(0), *blocks_of(np.asarray(samples))]))
        if self._noise:
            samples = self._noise.clean(samples)
        self._relay.tape.add(samples)
        self._voice_over.advance(self._relay.tape.end_s)
        await self._captioner.hear(samples)

    def finish(self) -> None:
        """No more audio will come. `events` ends once the rest has been translated and spoken."""
        if not self._finished:
            self._finished = True
            self._captioner.finish()

    async def events(self) -> AsyncIterator[Event]:
        while (event := await self._events.get()) is not None:
            if isinstance(event, Exception):
                raise event
            yield event

    async def interpret(self, blocks: Iterator[Samples]) -> AsyncGenerator[Event]:
        """The events of a whole stream. Reading a block may block."""

        async def feed() -> None:
            try:
                while (block := await asyncio.to_thread(next, blocks, None)) is not None:
                    await self.hear(block)
            finally:
                self.finish()

        feeding = asyncio.create_task(feed())
        try:
            async for event in self.events():
                yield event
            await feeding
        finally:
            feeding.cancel()

    async def close(self) -> None:
        self._work.cancel()
        await asyncio.wait([self._work])

    async def _prepare(self, directions: Directions) -> None:
        options = directions.options
        for target in directions.expected_targets() if options.spoken else ():
            await self._voice_over.voice(target)
        self._relay.directions, self._voice_over.sample_rate = directions, options.sample_rate
        self._noise = (self._noise or NoiseRemover()) if options.remove_noise else None

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for stage in self._caption, self._translate, self._speak:
                    tasks.create_task(stage())
        except Exception as error:
            await self._events.put(explained(error))
        await self._events.put(None)

    async def _caption(self) -> None:
        async with aclosing(self._captioner.captions()) as captions:
            async for heard in captions:
                await self._events.put(caption := self._voice_over.own_voice.remove(heard))
                if caption.utterance_ended or caption.text or caption.tentative:
                    # Two people share a loudspeaker, and words said over its echo are easily lost.
                    self._voice_over.hold(self.options.two_way and not caption.utterance_ended)
                if self.options.target:
                    await self._relay.add(caption)
        self._relay.finish()

    async def _translate(self) -> None:
        async for event in self._relay.phrases():
            await self._events.put(event)
            if isinstance(event, Phrase) and self.options.spoken:
                self._voice_over.say(event)
        self._voice_over.finish()

    async def _speak(self) -> None:
        async for spoken in self._voice_over.audio():
            self._echo.play(spoken.samples, self._voice_over.sample_rate)
            await self._events.put(spoken)
