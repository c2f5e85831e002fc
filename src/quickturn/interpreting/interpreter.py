"""A live interpreter."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Self

import numpy as np

from quickturn.audio.input import EchoRemover, NoiseRemover
from quickturn.audio.samples import RecentAudio, Samples, blocks_of, silence
from quickturn.interpreting.directions import ENGLISH, Directions, Drafter
from quickturn.interpreting.events import Event, Failed, Phrase
from quickturn.interpreting.options import InterpreterOptions
from quickturn.interpreting.segmenter import CaptionSegmenter, SourceSegment
from quickturn.interpreting.voice_over import VoiceOver
from quickturn.models import self_checks
from quickturn.models.recogniser import language_code
from quickturn.models.registry import ModelRegistry
from quickturn.models.samples import sample_speech
from quickturn.models.store import SelfCheck
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import explained
from quickturn.stt.captions import Caption, Captioner
from quickturn.text.languages import base_code, is_spaced
from quickturn.translation.live import CommitPolicy, LiveDraft, split_words

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService


MAX_WAITING = 8  # sentences; past this the captions wait too
TAPE_S = 120


@dataclass
class _Sentence:
    drafter: Drafter
    target: str
    policy: CommitPolicy
    started: bool = False


class PhraseTranslator:
    def __init__(self, directions: Directions) -> None:
        self.directions = directions
        self.tape = RecentAudio(TAPE_S)
        self._sayings = CaptionSegmenter()
        self._waiting = deque[tuple[SourceSegment, list[Samples]]]()
        self._added, self._room = asyncio.Event(), asyncio.Event()
        self._finished = False
        self._sentence: _Sentence | None = None
        self._drafting: asyncio.Task[LiveDraft | None] | None = None
        self._last_target = ""

    async def add(self, caption: Caption) -> None:
        self._queue(self._sayings.add(caption, drafted=self.directions.drafts(caption.language)))
        while len(self._waiting) > MAX_WAITING:
            self._room.clear()
            await self._room.wait()

    def finish(self) -> None:
        self._finished = True
        self._queue(self._sayings.close())

    async def phrases(self) -> AsyncIterator[Phrase | Failed]:
        while self._waiting or not self._finished:
            if not self._waiting:
                await self._wait()
                continue
            saying, audio = self._waiting.popleft()
            self._room.set()
            try:
                if phrase := await self._translate(saying, audio):
                    yield phrase
            except QuickturnError as error:
                yield Failed(error)
            if saying.final:
                self._sentence = None

    def _queue(self, sayings: Iterable[SourceSegment]) -> None:
        for saying in sayings:
            if self._waiting and not self._waiting[-1][0].final:
                self._waiting.pop()
            if self._drafting and (saying.final or saying.paused):
                self._drafting.cancel()
            self._waiting.append((saying, self.tape.around(saying.start_s, saying.end_s)))
        self._added.set()

    async def _wait(self) -> None:
        self._added.clear()
        try:
            async with asyncio.timeout(self._sayings.patience_s):
                await self._added.wait()
        except TimeoutError:
            self._queue(self._sayings.close())

    async def _translate(self, saying: SourceSegment, audio: list[Samples]) -> Phrase | None:
        if not self._sentence:
            options = self.directions.options
            target = options.target_of(saying.language)
            drafter = await self.directions.drafter(saying.language)
            if not (drafter and target):
                return None
            self._sentence = _Sentence(drafter, target, CommitPolicy(options.wait_k))
        sentence = self._sentence
        if saying.final:
            rest = await sentence.drafter.finish(saying, audio, saying.urgency)
            return self._phrase(sentence, rest, "", saying)
        if self._waiting or not (draft := await self._draft(sentence.drafter, saying, audio)):
            return None
        if saying.paused:
            count = sentence.policy.commit_in_pause(draft)
        else:
            settled, heard = (len(split_words(saying.settled + t)) for t in ("", saying.tentative))
            count = sentence.policy.commit(draft, settled, heard)
        sentence.drafter.commit(count)
        text, tentative = "".join(draft.words[:count]), "".join(draft.words[count:])
        return self._phrase(sentence, text, tentative, saying)

    async def _draft(
        self, drafter: Drafter, saying: SourceSegment, audio: list[Samples]
    ) -> LiveDraft | None:
        """It is dropped as soon as its sentence ends, or seems to."""
        self._drafting = task = asyncio.create_task(drafter.draft(saying, audio))
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        with suppress(asyncio.CancelledError):
            return task.result()
        return None

    def _phrase(
        self, sentence: _Sentence, text: str, tentative: str, saying: SourceSegment
    ) -> Phrase:
        if not sentence.started:
            apart = is_spaced(sentence.target) or sentence.target != self._last_target
            gap = " " * bool(self._last_target and apart)
            if text:
                text, sentence.started, self._last_target = gap + text, True, sentence.target
            elif tentative:
                tentative = gap + tentative
        return Phrase(text, tentative, sentence.target, saying.final, saying.end_s, saying.words)


# About ten minutes of speech, for a client that sends a whole recording before it reads.
MAX_UNREAD_EVENTS = 4096


class Interpreter:
    def __init__(self, models: ModelRegistry, captioner: Captioner, directions: Directions) -> None:
        self._captioner, self._relay = captioner, PhraseTranslator(directions)
        self._voice_over = VoiceOver(models, directions.options.sample_rate)
        self._echo = EchoRemover()
        self._noise: NoiseRemover | None = None
        self._events = asyncio.Queue[Event | Exception | None](MAX_UNREAD_EVENTS)
        self._finished = False
        self._work = asyncio.create_task(self._run())

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: InterpreterOptions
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
    def options(self) -> InterpreterOptions:
        return self._relay.directions.options

    async def configure(self, options: InterpreterOptions) -> None:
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


_log = logging.getLogger("quickturn")


async def warm_interpreter(models: ModelRegistry, translation: "TranslationService") -> None:
    """A direction that cannot be had is reported, and the captions still work."""
    recogniser, tags = await models.recogniser(), models.settings.languages
    for tag in tags:
        language_code(tag, recogniser)
    await models.voice_activity()
    await self_checks.recognition(recogniser, SelfCheck(), models.scheduler)
    languages = dict.fromkeys(map(base_code, tags if len(tags) > 1 else (*tags, ENGLISH)))
    for source, target in permutations(languages, 2):
        try:
            directions = await Directions.open(
                models, translation, InterpreterOptions(target, source)
            )
            if drafter := await directions.drafter(source):
                saying = SourceSegment("One, two.", "", source, 0, 1, True)
                await drafter.finish(saying, [sample_speech()], Urgency.REQUEST)
        except QuickturnError as error:
            _log.warning("%s", error)
    for language in languages:
        if voice := await models.voice_for(language):
            await self_checks.speech(voice, SelfCheck(input="1, 2."), models.scheduler)
