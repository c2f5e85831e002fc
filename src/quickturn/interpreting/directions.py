"""How each spoken language gets into its target: through a text model, by ear, or not at all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Protocol, Self

from quickturn.audio.samples import Samples
from quickturn.interpreting.by_ear import ByEar
from quickturn.interpreting.hot_words import glossary_for, hot_words
from quickturn.interpreting.options import Interpreting
from quickturn.interpreting.sayings import Saying
from quickturn.models.lineup.lineup import ModelRegistry
from quickturn.runtime.errors import ModelError, QuickturnError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.store import in_store_thread
from quickturn.stt.options import RecognitionOptions
from quickturn.text.languages import CHINESE, base_code
from quickturn.translation.live.policy import Draft
from quickturn.translation.live.sentence import Direction, LiveSentence

if TYPE_CHECKING:
    from quickturn.translation.service import TranslationService

ENGLISH = "en"


class Drafter(Protocol):
    """The translation of one sentence."""

    async def draft(self, saying: Saying, audio: Sequence[Samples]) -> Draft | None: ...

    def commit(self, words: int) -> None: ...

    async def finish(self, saying: Saying, audio: Sequence[Samples], urgency: Urgency) -> str:
        """Whatever has not been committed."""


class _ByText:
    def __init__(self, direction: Direction) -> None:
        self._sentence, self._drafts = LiveSentence(direction), direction.route.continues

    async def draft(self, saying: Saying, audio: Sequence[Samples]) -> Draft | None:
        if not self._drafts:
            return None
        return await self._sentence.draft(saying.settled, saying.tentative, saying.urgency)

    def commit(self, words: int) -> None:
        self._sentence.commit(words)

    async def finish(self, saying: Saying, audio: Sequence[Samples], urgency: Urgency) -> str:
        return await self._sentence.finish(saying.settled, urgency)


@dataclass
class Directions:
    models: ModelRegistry
    translation: "TranslationService"
    options: Interpreting
    hearing: RecognitionOptions
    _by_text: dict[str, Direction] = field(default_factory=dict)
    _drafters: dict[str, Callable[[], Drafter] | None] = field(default_factory=dict)

    @classmethod
    async def open(
        cls, models: ModelRegistry, translation: "TranslationService", options: Interpreting
    ) -> Self:
        """Loads what is sure to be needed, and raises if that cannot be had."""
        options = options.under(models.settings)
        languages = options.languages
        recogniser = await models.recogniser(*languages)
        terms = await in_store_thread(hot_words, translation.memory, options, languages)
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
        return partial(ByEar, recogniser, self.models.scheduler, hints)

    async def _direction(self, language: str, target: str) -> Direction:
        source = next((t for t in self.hearing.languages if base_code(t) == language), language)
        memory = self.translation.memory
        glossary = await in_store_thread(glossary_for, memory, self.options, source, target)
        return await self.translation.direction(source, target, glossary, self.options.owner)
