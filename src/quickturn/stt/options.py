"""What to listen for: languages, hot words and a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass

from quickturn.models.recogniser import Hints, Recogniser, language_code
from quickturn.runtime.errors import InputError

# About 80 tokens. Each is read again in every update of a caption, and a long list distracts.
HOT_WORD_CHARACTERS = 240


def parse_list(items: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the items without blanks. One string is split at its commas."""
    if isinstance(items, str):
        items = items.split(",")
    stripped = (item.strip() for item in items or ())
    return tuple(item for item in stripped if item)


def spoken_languages(tags: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return the language tags to listen for, or none if they are "auto"."""
    named = parse_list(tags)
    return () if named == ("auto",) else named


@dataclass(frozen=True)
class RecognitionOptions:
    """A caller's options for transcribing a recording or captioning a stream."""

    languages: Sequence[str] = ()  # tags such as en or zh-TW; with none, it may be any language
    hot_words: Sequence[str] = ()  # names and terms to spell this way, the most important first
    prompt: str = ""  # text in the style and on the subject to expect
    to_english: bool = False  # of a recording: the recogniser's own translation, not its words
    script: str = ""  # a tag such as zh-TW, for any Chinese that is heard; else by `languages`
    pause_ms: int | None = None  # of captions: the silence that ends an utterance, if it is fixed

    def hints(self, recogniser: Recogniser) -> Hints:
        """Turn the options into hints for a recogniser. Raises if it cannot do what is asked."""
        codes = tuple(dict.fromkeys(language_code(tag, recogniser) for tag in self.languages))
        if self.to_english and not recogniser.translates:
            is_english_already = (codes or recogniser.languages) == ("en",)
            if not is_english_already:
                raise InputError(
                    "This recogniser cannot translate speech. A multilingual Whisper model can, "
                    "such as --asr openai/whisper-small."
                )
        return Hints(codes, self.whole_prompt, spelling_only=True, to_english=self.to_english)

    @property
    def whole_prompt(self) -> str:
        """The prompt, and then the hot words."""
        return f"{self.prompt} {self._hot_word_prompt()}".strip()

    def _hot_word_prompt(self) -> str:
        """List as many of the hot words as fit, as a sentence."""
        kept = []
        room = HOT_WORD_CHARACTERS
        for word in dict.fromkeys(" ".join(word.split()) for word in self.hot_words):
            # A Chinese character takes as many tokens as it does bytes, near enough.
            size = len(word.encode(errors="replace")) + len(", ")
            if word and size <= room:
                kept.append(word)
                room -= size
        return f"{', '.join(kept)}." if kept else ""
