"""A live interpreter: speech in; captions, translated phrases and their audio out.

Three stages run side by side. A `Captioner` recognises the speech, a `PhraseTranslator` translates
each sentence while it grows, and a `VoiceOver` speaks the words that are committed.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING, Self

import numpy as np

from quickturn.audio.input import AudioInput
from quickturn.audio.samples import RecentAudio, Samples, blocks_of, silence
from quickturn.interpreting.directions import ENGLISH, Directions, SegmentTranslator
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

if TYPE_CHECKING:  # its text libraries are slow to load
    from quickturn.translation.service import TranslationService

# About ten minutes of speech, for a client that sends a whole recording before it reads.
MAX_UNREAD_EVENTS = 4096
MAX_WAITING_SEGMENTS = 8  # past this the captions wait too
TAPE_S = 120  # of audio, kept for direct speech translation

_log = logging.getLogger("quickturn")


class Interpreter:
    """Interprets one stream. One task calls `hear` and `finish`, while another reads `events`."""

    def __init__(self, models: ModelRegistry, captioner: Captioner, directions: Directions) -> None:
        self._captioner = captioner
        self._translator = PhraseTranslator(directions)
        self._voice_over = VoiceOver(models, directions.options.sample_rate)
        self._input = AudioInput()
        self._events = asyncio.Queue[Event | Exception | None](MAX_UNREAD_EVENTS)  # None ends them
        self._finished = False
        self._work = asyncio.create_task(self._run())

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: InterpreterOptions
    ) -> Self:
        """Load the models that the options need, and start. The caller must `close` it."""
        directions = await Directions.open(models, translation, options)
        captioner = await Captioner.open(models, directions.recognition)
        interpreter = cls(models, captioner, directions)
        try:
            await interpreter._use(directions)
        except BaseException:
            await interpreter.close()
            raise
        return interpreter

    @property
    def options(self) -> InterpreterOptions:
        return self._translator.directions.options

    async def configure(self, options: InterpreterOptions) -> None:
        """Change the options from the next sentence on. If it raises, nothing has changed."""
        current = self._translator.directions
        directions = await Directions.open(current.models, current.translation, options)
        if directions.recognition != current.recognition:
            self._captioner.configure(directions.recognition)
        await self._use(directions)

    async def hear(self, samples: Samples) -> None:
        """Add audio at 16 kHz, silence included: it is the clock by which speech is played."""
        if self._finished:
            raise InputError("The interpreter has finished, and hears no more audio.")
        checked = np.concatenate([silence(0), *blocks_of(np.asarray(samples))])
        samples = self._input.clean(checked)
        self._translator.tape.add(samples)
        self._voice_over.advance(self._translator.tape.end_s)
        await self._captioner.hear(samples)

    def finish(self) -> None:
        """Say that no more audio will come. `events` ends once the rest has been interpreted."""
        if not self._finished:
            self._finished = True
            self._captioner.finish()

    async def events(self) -> AsyncIterator[Event]:
        """Yield the captions, the translated phrases and their audio, as each is ready."""
        while True:
            event = await self._events.get()
            if event is None:
                return
            if isinstance(event, Exception):
                raise event
            yield event

    async def interpret(self, blocks: Iterator[Samples]) -> AsyncGenerator[Event]:
        """Hear a whole stream, whose blocks are read in a thread, and yield its events."""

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
        """Stop at once, and drop whatever has not been interpreted."""
        self._work.cancel()
        await asyncio.wait([self._work])

    async def _use(self, directions: Directions) -> None:
        """Load the voices that some directions need, and switch to them."""
        options = directions.options
        if options.spoken:
            for target in directions.expected_targets():
                await self._voice_over.voice(target)
        self._translator.directions = directions
        self._voice_over.sample_rate = options.sample_rate
        self._input.suppress_noise = options.remove_noise

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as stages:
                stages.create_task(self._caption())
                stages.create_task(self._translate())
                stages.create_task(self._speak())
        except Exception as error:
            await self._events.put(explained(error))
        await self._events.put(None)

    async def _caption(self) -> None:
        async with aclosing(self._captioner.captions()) as captions:
            async for heard in captions:
                caption = self._voice_over.own_voice.remove(heard)
                await self._events.put(caption)
                if caption.utterance_ended or caption.text or caption.tentative:
                    # Two people share a loudspeaker, and words said over its echo are easily lost.
                    self._voice_over.hold(self.options.two_way and not caption.utterance_ended)
                if self.options.target:
                    await self._translator.add(caption)
        self._translator.finish()

    async def _translate(self) -> None:
        async for event in self._translator.phrases():
            await self._events.put(event)
            if isinstance(event, Phrase) and self.options.spoken:
                self._voice_over.say(event)
        self._voice_over.finish()

    async def _speak(self) -> None:
        async for spoken in self._voice_over.audio():
            self._input.note_played(spoken.samples, self._voice_over.sample_rate)
            await self._events.put(spoken)


@dataclass
class _OpenSentence:
    """The translation of the sentence that is being spoken."""

    translator: SegmentTranslator
    target: str
    policy: CommitPolicy  # decides how much of each draft to commit
    started: bool = False  # some of it has been committed


class PhraseTranslator:
    """Turns captions into translated phrases. When busy it skips drafts, but never a sentence."""

    def __init__(self, directions: Directions) -> None:
        self.directions = directions
        self.tape = RecentAudio(TAPE_S)
        self._segmenter = CaptionSegmenter()
        self._waiting = deque[tuple[SourceSegment, list[Samples]]]()  # each with its audio
        self._added = asyncio.Event()
        self._room = asyncio.Event()
        self._finished = False
        self._sentence: _OpenSentence | None = None
        self._drafting: asyncio.Task[LiveDraft | None] | None = None
        self._last_target = ""  # the language of the last committed words

    async def add(self, caption: Caption) -> None:
        """Queue a caption's words. It waits while too many sentences are untranslated."""
        drafted = self.directions.is_drafted(caption.language)
        self._queue(self._segmenter.add(caption, drafted=drafted))
        while len(self._waiting) > MAX_WAITING_SEGMENTS:
            self._room.clear()
            await self._room.wait()

    def finish(self) -> None:
        """Say that no more captions will come. `phrases` ends after the last sentence."""
        self._finished = True
        self._queue(self._segmenter.close())

    async def phrases(self) -> AsyncIterator[Phrase | Failed]:
        """Translate the queued segments, and yield what each adds to the translation."""
        while self._waiting or not self._finished:
            if not self._waiting:
                await self._wait_for_segment()
                continue
            segment, audio = self._waiting.popleft()
            self._room.set()
            try:
                if phrase := await self._translate(segment, audio):
                    yield phrase
            except QuickturnError as error:
                yield Failed(error)
            if segment.final:
                self._sentence = None

    def _queue(self, segments: Iterable[SourceSegment]) -> None:
        for segment in segments:
            if self._waiting:
                last, _ = self._waiting[-1]
                if not last.final:  # this one has more of the same sentence
                    self._waiting.pop()
            if self._drafting and (segment.final or segment.paused):
                self._drafting.cancel()
            self._waiting.append((segment, self.tape.around(segment.start_s, segment.end_s)))
        self._added.set()

    async def _wait_for_segment(self) -> None:
        """Wait for the next caption, or close the sentence if the speaker hesitates too long."""
        self._added.clear()
        try:
            async with asyncio.timeout(self._segmenter.hesitation_left_s):
                await self._added.wait()
        except TimeoutError:
            self._queue(self._segmenter.close())

    async def _translate(self, segment: SourceSegment, audio: list[Samples]) -> Phrase | None:
        if not self._sentence:
            options = self.directions.options
            target = options.target_of(segment.language)
            translator = await self.directions.translator(segment.language)
            if not (translator and target):
                return None
            self._sentence = _OpenSentence(translator, target, CommitPolicy(options.wait_k))
        sentence = self._sentence
        if segment.final:
            rest = await sentence.translator.finish(segment, audio, segment.urgency)
            return self._phrase(sentence, rest, "", segment)
        if self._waiting:  # a draft would be out of date already
            return None
        draft = await self._draft(sentence.translator, segment, audio)
        if not draft:
            return None
        if segment.paused:
            count = sentence.policy.commit_in_pause(draft)
        else:
            settled_words = len(split_words(segment.settled))
            heard_words = len(split_words(segment.settled + segment.tentative))
            count = sentence.policy.commit(draft, settled_words, heard_words)
        sentence.translator.commit(count)
        committed = "".join(draft.words[:count])
        tentative = "".join(draft.words[count:])
        return self._phrase(sentence, committed, tentative, segment)

    async def _draft(
        self, translator: SegmentTranslator, segment: SourceSegment, audio: list[Samples]
    ) -> LiveDraft | None:
        """Draft in a task of its own, which `_queue` cancels if the sentence ends or pauses."""
        task = asyncio.create_task(translator.draft(segment, audio))
        self._drafting = task
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        with suppress(asyncio.CancelledError):
            return task.result()
        return None

    def _phrase(
        self, sentence: _OpenSentence, text: str, tentative: str, segment: SourceSegment
    ) -> Phrase:
        """Make a phrase, with a space before a sentence's first words if one belongs there."""
        if not sentence.started:
            needs_space = is_spaced(sentence.target) or sentence.target != self._last_target
            space = " " if self._last_target and needs_space else ""
            if text:
                text = space + text
                sentence.started = True
                self._last_target = sentence.target
            elif tentative:
                tentative = space + tentative
        return Phrase(text, tentative, sentence.target, segment.final, segment.end_s, segment.words)


async def warm_interpreter(models: ModelRegistry, translation: "TranslationService") -> None:
    """Load and run once what an interpreter between the settings' languages will use.

    A direction that cannot be had is only logged, as the captions work without it.
    """
    tags = models.settings.languages
    recogniser = await models.recogniser()
    for tag in tags:
        language_code(tag, recogniser)  # raises for a language that the recogniser does not know
    await models.voice_activity()
    await self_checks.recognition(recogniser, SelfCheck(), models.scheduler)
    languages = dict.fromkeys(map(base_code, tags if len(tags) > 1 else (*tags, ENGLISH)))
    for source, target in permutations(languages, 2):
        try:
            options = InterpreterOptions(target, source)
            directions = await Directions.open(models, translation, options)
            if translator := await directions.translator(source):
                segment = SourceSegment("One, two.", "", source, 0, 1, final=True)
                await translator.finish(segment, [sample_speech()], Urgency.REQUEST)
        except QuickturnError as error:
            _log.warning("%s", error)
    for language in languages:
        if voice := await models.voice_for(language):
            await self_checks.speech(voice, SelfCheck(input="1, 2."), models.scheduler)
