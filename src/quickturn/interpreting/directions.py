"""How each spoken language gets into its target."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.interpreting.options import InterpreterOptions
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser, TimedWord
from quickturn.models.registry import ModelRegistry
from quickturn.runtime.errors import InputError, ModelError, QuickturnError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.transcriber import attach_punctuation
from quickturn.text.languages import CHINESE, base_code
from quickturn.text.sentences import folded_words, is_punctuation
from quickturn.translation.live import LiveDirection, LiveDraft, LiveSentence
from quickturn.translation.memory import Memory
from quickturn.translation.memory.entries import Pair

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService


MAX_TERMS = 200  # a recogniser has room for far fewer


def glossary_hot_words(
    memory: Memory, options: InterpreterOptions, languages: Sequence[str]
) -> list[str]:
    """Terms that may be spoken: the named glossary's, and then the default ones'."""
    named = [memory.glossary(options.glossary, options.owner)] if options.glossary else []
    if named and not any(_applies(pair, options, languages) for pair in named[0].pairs):
        message = f"The glossary '{named[0].name}' has no terms for these languages."
        raise InputError(message, code="glossary_pair_mismatch")
    terms: list[str] = []
    for glossary in named + [g for g in memory.glossaries(options.owner) if g.default]:
        for pair in glossary.pairs:
            if len(terms) < MAX_TERMS and _applies(pair, options, languages):
                entries = memory.glossary_entries(glossary.id, options.owner, pair)
                terms += (entry.text for entry in entries[:MAX_TERMS])
    # It spells plain words well enough without help, so names and codes go first.
    return sorted(terms, key=str.islower)


def glossary_for(
    memory: Memory, options: InterpreterOptions, source: str, target: str
) -> str | None:
    """The named one, unless it is only for another direction."""
    if not options.glossary:
        return None
    pairs = memory.glossary(options.glossary, options.owner).pairs
    return options.glossary if _bases((source, target)) in map(_bases, pairs) else None


def _applies(pair: Pair, options: InterpreterOptions, languages: Sequence[str]) -> bool:
    source, target = _bases(pair)
    if languages and source not in map(base_code, languages):
        return False
    return base_code(options.target_of(source) or target) == target


def _bases(pair: Pair) -> Pair:
    return base_code(pair[0]), base_code(pair[1])


# A draft hears the whole sentence again, on the cores that the captions need too.
DRAFT_EVERY_S = 1.2
LONGEST_SAMPLES = 29 * LISTENING_RATE


class DirectSpeechTranslator:
    def __init__(self, recogniser: Recogniser, scheduler: Scheduler, hints: Hints) -> None:
        self._recogniser, self._scheduler = recogniser, scheduler
        self._hints = replace(hints, timed=True)
        self._committed: list[TimedWord] = []
        self._drafted: Sequence[TimedWord] = ()
        self._drafted_s = 0.0
        self._saying: SourceSegment | None = None  # that of the last draft
        self._pause: SourceSegment | None = (
            None  # the one in which words were last committed, if any
        )

    async def draft(self, saying: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None:
        length_s = saying.end_s - saying.start_s
        if length_s < self._drafted_s + DRAFT_EVERY_S and not saying.paused:
            return None
        self._drafted_s, self._saying = length_s, saying
        words = await self._hear(saying, audio, saying.urgency)
        return LiveDraft(words, len(words))

    def commit(self, words: int) -> None:
        if words and self._saying:
            self._pause = self._saying if self._saying.paused else None
        self._committed += self._drafted[:words]
        self._drafted = self._drafted[words:]

    async def finish(
        self, saying: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        if is_punctuation(saying.settled):
            return ""
        pause, said = self._pause, folded_words(saying.settled)
        if pause and said == folded_words(pause.settled):
            return "".join(word.text for word in self._drafted)  # the mark that was held back
        rest = "".join(await self._hear(saying, audio, urgency))
        if not (pause and is_punctuation(rest) and len(said) > len(folded_words(pause.settled))):
            return rest
        # Held to what reads as a whole sentence, Whisper can ignore what follows it.
        after = _joined(audio)[round((pause.end_s - saying.start_s) * LISTENING_RATE) :]
        self._committed, self._drafted = [], ()
        return f"{rest} {''.join(await self._hear(saying, [after], urgency))}".rstrip()

    async def _hear(
        self, saying: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> list[str]:
        known = tuple(self._committed)
        guess = tuple(token for word in (*known, *self._drafted) for token in word.tokens)
        draft = Hypothesis("", self._hints.languages[0], guess)
        hints = replace(self._hints, settled=known, draft=draft, final=saying.final)
        samples = _joined(audio)[-LONGEST_SAMPLES:]
        heard = await self._scheduler.run(self._recogniser.recognise(samples, hints), urgency)
        new = heard.words[len(known) :]
        # The closing mark stands alone, so that a pause can commit the words without it.
        spoken = max((n for n, word in enumerate(new, 1) if not word.is_punctuation), default=0)
        self._drafted = [*attach_punctuation(new[:spoken]), *attach_punctuation(new[spoken:])]
        words = [word.text for word in self._drafted]
        return words if known else [word.lstrip() for word in words[:1]] + words[1:]


def _joined(audio: Sequence[Samples]) -> Samples:
    return np.concatenate([silence(0), *audio])


ENGLISH = "en"


class Drafter(Protocol):
    """The translation of one sentence."""

    async def draft(self, saying: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None: ...

    def commit(self, words: int) -> None: ...

    async def finish(
        self, saying: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        """Whatever has not been committed."""


class _ByText:
    def __init__(self, direction: LiveDirection) -> None:
        self._sentence, self._drafts = LiveSentence(direction), direction.route.continues

    async def draft(self, saying: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None:
        if not self._drafts:
            return None
        return await self._sentence.draft(saying.settled, saying.tentative, saying.urgency)

    def commit(self, words: int) -> None:
        self._sentence.commit(words)

    async def finish(
        self, saying: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        return await self._sentence.finish(saying.settled, urgency)


@dataclass
class Directions:
    models: ModelRegistry
    translation: "TranslationService"
    options: InterpreterOptions
    hearing: RecognitionOptions
    _by_text: dict[str, LiveDirection] = field(default_factory=dict)
    _drafters: dict[str, Callable[[], Drafter] | None] = field(default_factory=dict)

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: InterpreterOptions
    ) -> Self:
        """Loads what is sure to be needed, and raises if that cannot be had."""
        options = options.under(models.settings)
        languages = options.languages
        recogniser = await models.recogniser(*languages)
        terms = await in_store_thread(glossary_hot_words, translation.memory, options, languages)
        script = options.target if options.target in CHINESE else ""
        hearing = RecognitionOptions(
            languages, (*options.hot_words, *terms), options.prompt, script=script
        )
        hearing.hints(recogniser)
        directions = cls(models, translation, options, hearing)
        for language in directions._expected():
            await directions.drafter(language)
        return directions

    def expected_targets(self) -> set[str]:
        return {target for tag in self._expected() if (target := self.options.target_of(tag))}

    def drafts(self, language: str) -> bool:
        """False for a translator that is asked only once for each clause."""
        return language not in self._by_text or self._by_text[language].route.continues

    async def by_text(self, language: str) -> bool:
        return bool(await self.drafter(language)) and language in self._by_text

    async def drafter(self, language: str) -> Drafter | None:
        """None for speech that stays as it is. One that cannot be translated raises, once."""
        if language not in self._drafters:
            self._drafters[language] = None
            if target := self.options.target_of(language):
                self._drafters[language] = await self._choose(language, target)
        begin = self._drafters[language]
        return begin() if begin else None

    def _expected(self) -> list[str]:
        """With no source named, every way into a language but English ends with that model."""
        options = self.options
        if options.source and options.target:
            tags = [options.source, options.target][: 1 + options.two_way]
            return [base_code(tag) for tag in tags]
        return [ENGLISH] if options.target else []

    async def _choose(self, language: str, target: str) -> Callable[[], Drafter]:
        """A text model first: on Portuguese it beat whisper-base by 9 chrF, at far less cost."""
        path = self.options.path if base_code(target) == ENGLISH else "text"
        failure = None
        if path != "speech":
            try:
                direction = self._by_text[language] = await self._direction(language, target)
                return partial(_ByText, direction)
            except QuickturnError as error:
                missing = isinstance(error, ModelError) or error.code == "unsupported_language"
                if path == "text" or not missing:
                    raise
                failure = error
        recogniser = await self.models.recogniser(language, to_english=True)
        if failure and not recogniser.translates:
            raise failure
        hints = RecognitionOptions((language,), self.options.hot_words, to_english=True).hints(
            recogniser
        )
        return partial(DirectSpeechTranslator, recogniser, self.models.scheduler, hints)

    async def _direction(self, language: str, target: str) -> LiveDirection:
        source = next((t for t in self.hearing.languages if base_code(t) == language), language)
        memory = self.translation.memory
        glossary = await in_store_thread(glossary_for, memory, self.options, source, target)
        return await self.translation.direction(source, target, glossary, self.options.owner)
