"""The language of each region. A label is too short to tell, so its neighbours decide."""

from collections.abc import Sequence
from typing import Generic, TypeVar

import regex

from quickturn.documents.images.paragraphs import IDEOGRAPH
from quickturn.runtime.errors import InputError
from quickturn.text.languages import base_code, canonical, language_name, scripts_of
from quickturn.translation.detection import SAMPLE_CHARACTERS
from quickturn.translation.messages import Detection, Options
from quickturn.translation.service import TranslationService

T = TypeVar("T")

READABLE_SCRIPTS = {"Han", "Hiragana", "Katakana", "Greek"}  # and Latin
SURE_FROM = 0.9
SENTENCE_CHARACTERS = 30  # from this length a region may be in another language than the rest


class Sources(Generic[T]):
    """Signs and labels often give two languages, so each script is judged on its own."""

    def __init__(self, service: TranslationService, options: Options) -> None:
        self._service, self._options = service, options
        self.target = canonical(options.target)
        named = (options.source or "auto").lower() != "auto"
        self._named = canonical(options.source or "") if named else None
        if self._named and set(scripts_of(self._named)) - READABLE_SCRIPTS:
            raise InputError(
                f"{language_name(self._named)} cannot be read in images. "
                "Chinese, Japanese, Greek and languages in Latin letters can.",
                code="unsupported_language",
            )
        self._samples = {True: "", False: ""}  # by whether they have ideographs
        self._held: list[tuple[T, str]] = []

    async def settle(
        self, regions: Sequence[tuple[T, str]], *, last: bool = False
    ) -> list[tuple[T, str | None]]:
        """Those whose language is now clear, with None for any that needs no translation.

        The others wait for more text.
        """
        for _, text in regions:
            if _has_words(text) and len(self._samples[_is_ideographic(text)]) < SAMPLE_CHARACTERS:
                self._samples[_is_ideographic(text)] += f"{text}\n"
        usual = {key: await self._usual(key) for key, sample in self._samples.items() if sample}
        waiting, self._held, settled = [*self._held, *regions], [], list[tuple[T, str | None]]()
        for region, text in waiting:
            found = usual.get(_is_ideographic(text))
            if not _has_words(text) and not _is_ideographic(text):
                settled.append((region, None))
            elif last or (found and found.confidence >= SURE_FROM):
                # A lone ideograph in an image with no others is an icon, misread.
                lone = found is None and self._samples[False] and not self._named
                found = found or (None if lone else await self._usual(True, text))
                settled.append((region, await self._own(text, found.language) if found else None))
            else:
                self._held.append((region, text))
        return settled

    async def _usual(self, ideographic: bool, text: str = "") -> Detection:
        if self._named:  # text in the other script is not what the caller asked for
            matches = ideographic == ("Han" in scripts_of(self._named))
            return Detection(self._named if matches else "", 1)
        if not ideographic and self._samples[True]:  # brands, codes and units, beside ideographs
            return Detection("en", 1)
        return await self._detect(text or self._samples[ideographic])

    async def _own(self, text: str, usual: str) -> str | None:
        if not self._named and len(text) >= SENTENCE_CHARACTERS:
            own = await self._detect(text)
            if own.confidence >= 0.98 and base_code(own.language) != base_code(usual):
                return own.language
        return usual or None

    async def _detect(self, text: str) -> Detection:
        guesses = await self._service.detect(text, context=self._options.context)
        if guesses[0].confidence >= SURE_FROM:
            return guesses[0]
        return next((guess for guess in guesses if self.connects(guess.language)), guesses[0])

    def connects(self, source: str) -> bool:
        return source == self.target or (source, self.target) in self._service.pairs()


def _is_ideographic(text: str) -> bool:
    return bool(IDEOGRAPH.search(text))


def _has_words(text: str) -> bool:
    return bool(regex.search(r"\p{L}{2}", text))
