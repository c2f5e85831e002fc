"""What to listen for."""

from collections.abc import Sequence
from dataclasses import dataclass

from quickturn.models.recogniser import Hints, Recogniser, language_code
from quickturn.runtime.errors import InputError

# About 80 tokens. Each is read again in every update of a caption, and a long list distracts.
HOT_WORD_CHARACTERS = 240


def parse_list(items: str | Sequence[str] | None) -> tuple[str, ...]:
    """One string is a list with commas, not a sequence of letters."""
    items = items.split(",") if isinstance(items, str) else items or ()
    return tuple(filter(None, map(str.strip, items)))


def spoken_languages(tags: str | Sequence[str] | None) -> tuple[str, ...]:
    named = parse_list(tags)
    return () if named == ("auto",) else named


@dataclass(frozen=True)
class RecognitionOptions:
    languages: Sequence[str] = ()  # tags such as en or zh-TW; with none, it may be any language
    hot_words: Sequence[str] = ()  # names and terms to spell this way, the most important first
    prompt: str = ""  # text in the style and on the subject to expect
    to_english: bool = False  # of a recording: the recogniser's own translation, not its words
    script: str = ""  # a tag such as zh-TW, for any Chinese that is heard; else by `languages`
    pause_ms: int | None = None  # of captions: the silence that ends an utterance, if it is fixed

    def hints(self, recogniser: Recogniser) -> Hints:
        """Raises if the recogniser cannot do what is asked."""
        codes = tuple(dict.fromkeys(language_code(tag, recogniser) for tag in self.languages))
        if (
            self.to_english
            and not recogniser.translates
            and (codes or recogniser.languages) != ("en",)
        ):
            raise InputError(
                "This recogniser cannot translate speech. A multilingual Whisper model can, such "
                "as --asr openai/whisper-small."
            )
        return Hints(codes, f"{self.prompt} {self._hot_text()}".strip(), to_english=self.to_english)

    def _hot_text(self) -> str:
        kept, room = [], HOT_WORD_CHARACTERS
        for word in dict.fromkeys(" ".join(word.split()) for word in self.hot_words):
            # A Chinese character takes as many tokens as it does bytes, near enough.
            if word and (size := len(word.encode(errors="replace")) + 2) <= room:
                kept.append(word)
                room -= size
        return f"{', '.join(kept)}." if kept else ""
