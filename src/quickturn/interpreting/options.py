"""What to interpret, into what, and how."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.stt.options import parse_list, spoken_languages
from quickturn.text.languages import base_code, canonical

MAX_WAIT_K = 50
SAMPLE_RATES = range(8_000, 192_001)


@dataclass(frozen=True)
class InterpreterOptions:
    """A caller's options for live interpreting, or for subtitling a recording."""

    target: str | None = None  # None gives captions alone
    source: str | None = None  # None detects it
    among: Sequence[str] = ()  # the languages to detect it among; else the settings', or any
    two_way: bool = False  # speech in the target language is translated into the source language
    spoken: bool = True
    sample_rate: int = 24_000
    wait_k: int | None = None  # words behind the speaker; None is the setting, or local agreement
    path: Literal["auto", "text", "speech"] | None = None  # None is the setting
    glossary: str | None = None
    hot_words: Sequence[str] = ()
    prompt: str = ""  # text in the style and on the subject to expect
    remove_noise: bool = False
    owner: str = ""  # whose glossaries and translation memory to use

    def resolve(self, settings: Settings) -> Self:
        """Check the options, and fill in from the settings what was left out."""
        source = None if self.source == "auto" else self.source
        source = source and canonical(source)
        target = self.target and canonical(self.target)
        among = spoken_languages(self.among) or tuple(settings.languages)
        if self.two_way:
            others = [tag for tag in among if base_code(tag) != base_code(target or "")]
            if not source and len(others) == 1:
                source = others[0]
            if not (source and target) or base_code(source) == base_code(target):
                raise InputError("Two-way interpreting needs two different languages.")
        if self.wait_k is not None and not 1 <= self.wait_k <= MAX_WAIT_K:
            raise InputError(f"wait_k is from 1 to {MAX_WAIT_K} words, not {self.wait_k}.")
        if self.path not in (None, "auto", "text", "speech"):
            raise InputError(f"The path is auto, text or speech, not {str(self.path)[:20]!r}.")
        if self.sample_rate not in SAMPLE_RATES:
            raise InputError(f"sample_rate is from 8,000 to 192,000 Hz, not {self.sample_rate}.")
        return replace(
            self,
            source=source,
            target=target,
            among=among,
            wait_k=self.wait_k or settings.wait_k,
            path=self.path or settings.interpreting_path,
            hot_words=parse_list(self.hot_words),
        )

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages to listen for, or none if it may be any."""
        if self.source and not self.two_way:
            return (self.source,)
        expected = [self.source] if self.source else list(self.among)
        if expected and self.target:
            expected.append(self.target)
        return tuple({base_code(tag): tag for tag in expected}.values())

    def target_of(self, language: str) -> str | None:
        """Return what speech in a language is translated into, or None if it stays as it is."""
        if self.target and base_code(language) == base_code(self.target):
            return self.source if self.two_way else None
        return self.target
