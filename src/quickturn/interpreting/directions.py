"""How each spoken language gets into its target.

A text model translates the captions' words, or the recogniser translates the audio itself into
English (direct speech translation), or the speech stays as it is.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, silence
from quickturn.interpreting.options import InterpreterOptions
from quickturn.interpreting.segmenter import SourceSegment
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser, TimedWord, text_of
from quickturn.models.registry import ModelRegistry
from quickturn.models.translator import AlignmentLink, SearchOptions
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

if TYPE_CHECKING:  # its text libraries are slow to load
    from quickturn.translation.service import TranslationService

ENGLISH = "en"
MAX_TERMS = 200  # of the glossaries, as hot words; a recogniser has room for far fewer
# A direct translation's draft hears the whole sentence again, on cores that the captions need too.
DRAFT_EVERY_S = 1.2
LONGEST_SAMPLES = 29 * LISTENING_RATE


class SegmentTranslator(Protocol):
    """Translates one sentence while it is being spoken."""

    async def draft(self, segment: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None:
        """Translate the sentence so far, after the committed words. None skips this update."""

    def commit(self, words: int) -> None:
        """Fix this many of the last draft's words, so that every later draft follows them."""

    async def finish(
        self, segment: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        """Translate the whole sentence, and return what has not been committed."""


@dataclass
class Directions:
    """Chooses and loads a way of translating for each language, as it is first heard."""

    models: ModelRegistry
    translation: "TranslationService"
    options: InterpreterOptions
    recognition: RecognitionOptions
    _text_directions: dict[str, LiveDirection] = field(default_factory=dict)
    _factories: dict[str, Callable[[], SegmentTranslator] | None] = field(default_factory=dict)

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: InterpreterOptions
    ) -> Self:
        """Check the options and load what is sure to be needed. Raises if that cannot be had."""
        options = options.resolve(models.settings)
        languages = options.languages
        recogniser = await models.recogniser(*languages)
        terms = await in_store_thread(glossary_hot_words, translation.memory, options, languages)
        hot_words = (*options.hot_words, *terms)
        script = options.target if options.target in CHINESE else ""
        recognition = RecognitionOptions(languages, hot_words, options.prompt, script=script)
        recognition.hints(recogniser)  # raises for a language that the recogniser does not know
        directions = cls(models, translation, options, recognition)
        for language in directions._expected_languages():
            await directions.translator(language)
        return directions

    def expected_targets(self) -> set[str]:
        """Return the languages that translations are sure to come out in."""
        targets = (self.options.target_of(tag) for tag in self._expected_languages())
        return {target for target in targets if target}

    def is_drafted(self, language: str) -> bool:
        """False if a language's translator is asked only once for each clause."""
        direction = self._text_directions.get(language)
        return direction is None or direction.route.continues

    async def uses_text_model(self, language: str) -> bool:
        return bool(await self.translator(language)) and language in self._text_directions

    async def translator(self, language: str) -> SegmentTranslator | None:
        """Make a translator for one sentence, or None for speech that stays as it is.

        A language that cannot be translated raises once, and stays as it is from then on.
        """
        if language not in self._factories:
            self._factories[language] = None
            if target := self.options.target_of(language):
                self._factories[language] = await self._choose(language, target)
        factory = self._factories[language]
        return factory() if factory else None

    async def align(self, language: str, text: str, translation: str) -> Sequence[AlignmentLink]:
        """Have the text model say which words of a translation came from which, if it can."""
        route = self._text_directions[language].route
        if not (route.continues and route.fits(text) and route.fits(translation)):
            return ()
        search = SearchOptions(align=True)
        output, _ = await route.translate(text, Urgency.BULK, search, prefix=translation)
        return output.links

    async def glossary(self, source: str, target: str) -> str | None:
        """Return the options' glossary, unless it is only for another direction."""
        name = self.options.glossary
        if not name:
            return None
        found = await in_store_thread(self.translation.memory.glossary, name, self.options.owner)
        pairs = [_base_codes(pair) for pair in found.pairs]
        return name if _base_codes((source, target)) in pairs else None

    def _expected_languages(self) -> list[str]:
        """Return the spoken languages whose models are sure to be needed."""
        options = self.options
        if not options.target:
            return []
        if not options.source:
            return [ENGLISH]  # every way into another language ends with the model from English
        if options.two_way:
            return [base_code(options.source), base_code(options.target)]
        return [base_code(options.source)]

    async def _choose(self, language: str, target: str) -> Callable[[], SegmentTranslator]:
        """Load a text model if there is one, and otherwise use direct speech translation.

        On Portuguese the text model beat whisper-base by 9 chrF, at far less cost.
        """
        path = self.options.path if base_code(target) == ENGLISH else "text"
        failure = None
        if path != "speech":
            try:
                direction = await self._text_direction(language, target)
            except QuickturnError as error:
                missing = isinstance(error, ModelError) or error.code == "unsupported_language"
                if path == "text" or not missing:
                    raise
                failure = error
            else:
                self._text_directions[language] = direction
                return partial(TextSegmentTranslator, direction)
        recogniser = await self.models.recogniser(language, to_english=True)
        if failure and not recogniser.translates:
            raise failure
        options = RecognitionOptions((language,), self.options.hot_words, to_english=True)
        hints = options.hints(recogniser)
        return partial(DirectSpeechTranslator, recogniser, self.models.scheduler, hints)

    async def _text_direction(self, language: str, target: str) -> LiveDirection:
        tags = (tag for tag in self.recognition.languages if base_code(tag) == language)
        source = next(tags, language)  # the caller's tag may name a script too
        glossary = await self.glossary(source, target)
        return await self.translation.direction(source, target, glossary, self.options.owner)


class TextSegmentTranslator:
    """Translates a sentence's recognised words with a text model."""

    def __init__(self, direction: LiveDirection) -> None:
        self._sentence = LiveSentence(direction)
        self._can_draft = direction.route.continues

    async def draft(self, segment: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None:
        if not self._can_draft:
            return None
        return await self._sentence.draft(segment.settled, segment.tentative, segment.urgency)

    def commit(self, words: int) -> None:
        self._sentence.commit(words)

    async def finish(
        self, segment: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        return await self._sentence.finish(segment.settled, urgency)


class DirectSpeechTranslator:
    """Translates a sentence's audio into English with the recogniser, with no text in between."""

    def __init__(self, recogniser: Recogniser, scheduler: Scheduler, hints: Hints) -> None:
        self._recogniser = recogniser
        self._scheduler = scheduler
        self._hints = replace(hints, timed=True)
        self._committed: list[TimedWord] = []
        self._drafted: Sequence[TimedWord] = ()
        self._drafted_s = 0.0  # how long the sentence was at the last draft
        self._drafted_segment: SourceSegment | None = None
        self._pause: SourceSegment | None = None  # if words were last committed in a pause

    async def draft(self, segment: SourceSegment, audio: Sequence[Samples]) -> LiveDraft | None:
        length_s = segment.end_s - segment.start_s
        if length_s < self._drafted_s + DRAFT_EVERY_S and not segment.paused:
            return None
        self._drafted_s = length_s
        self._drafted_segment = segment
        words = await self._translate(segment, audio, segment.urgency)
        return LiveDraft(words, len(words))

    def commit(self, words: int) -> None:
        segment = self._drafted_segment
        if words and segment:
            self._pause = segment if segment.paused else None
        self._committed += self._drafted[:words]
        self._drafted = self._drafted[words:]

    async def finish(
        self, segment: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> str:
        if is_punctuation(segment.settled):
            return ""
        pause = self._pause
        said = folded_words(segment.settled)
        if pause and said == folded_words(pause.settled):
            return text_of(self._drafted)  # the mark that was held back
        rest = "".join(await self._translate(segment, audio, urgency))
        if not (pause and is_punctuation(rest) and len(said) > len(folded_words(pause.settled))):
            return rest
        # Held to what reads as a whole sentence, Whisper has ignored the speech after the pause.
        after_pause = _concatenate(audio)[round((pause.end_s - segment.start_s) * LISTENING_RATE) :]
        self._committed = []
        self._drafted = ()
        more = "".join(await self._translate(segment, [after_pause], urgency))
        return f"{rest} {more}".rstrip()

    async def _translate(
        self, segment: SourceSegment, audio: Sequence[Samples], urgency: Urgency
    ) -> list[str]:
        """Make a new draft, and return its words, which follow the committed ones."""
        committed = tuple(self._committed)
        tokens = tuple(token for word in (*committed, *self._drafted) for token in word.tokens)
        draft = Hypothesis("", self._hints.languages[0], tokens)
        hints = replace(self._hints, settled=committed, draft=draft, final=segment.final)
        samples = _concatenate(audio)[-LONGEST_SAMPLES:]
        heard = await self._recogniser.hear(samples, hints, self._scheduler, urgency)
        new = heard.words[len(committed) :]
        # The closing mark stands alone, so that a pause can commit the words without it.
        spoken = max((n for n, word in enumerate(new, 1) if not word.is_punctuation), default=0)
        self._drafted = attach_punctuation(new[:spoken]) + attach_punctuation(new[spoken:])
        words = [word.text for word in self._drafted]
        if words and not committed:
            words[0] = words[0].lstrip()
        return words


def _concatenate(audio: Sequence[Samples]) -> Samples:
    return np.concatenate([silence(0), *audio])


def glossary_hot_words(
    memory: Memory, options: InterpreterOptions, languages: Sequence[str]
) -> list[str]:
    """Return the terms to listen for: the named glossary's, and then the default glossaries'.

    It blocks on the database.
    """
    glossaries = []
    if options.glossary:
        named = memory.glossary(options.glossary, options.owner)
        if not any(_may_be_spoken(pair, options, languages) for pair in named.pairs):
            message = f"The glossary '{named.name}' has no terms for these languages."
            raise InputError(message, code="glossary_pair_mismatch")
        glossaries.append(named)
    glossaries += [glossary for glossary in memory.glossaries(options.owner) if glossary.default]
    terms: list[str] = []
    for glossary in glossaries:
        for pair in glossary.pairs:
            if len(terms) < MAX_TERMS and _may_be_spoken(pair, options, languages):
                entries = memory.glossary_entries(glossary.id, options.owner, pair)
                terms += (entry.text for entry in entries[:MAX_TERMS])
    # A recogniser spells plain words well enough without help, so names and codes go first.
    return sorted(terms, key=str.islower)


def _may_be_spoken(pair: Pair, options: InterpreterOptions, languages: Sequence[str]) -> bool:
    """Whether a glossary's pair of languages is a direction that these options can use."""
    source, target = _base_codes(pair)
    if languages and source not in map(base_code, languages):
        return False
    return base_code(options.target_of(source) or target) == target


def _base_codes(pair: Pair) -> Pair:
    source, target = pair
    return base_code(source), base_code(target)
