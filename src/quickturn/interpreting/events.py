"""The events of a live interpreter: `Caption`, `Phrase`, `Spoken` and `Failed`."""

from dataclasses import dataclass
from typing import TypeAlias

from quickturn.audio.samples import Samples
from quickturn.models.recogniser import TimedWord
from quickturn.runtime.errors import QuickturnError
from quickturn.stt.captions import Caption


@dataclass(frozen=True)
class Phrase:
    """The next words of the translation. Joined, they are all of it, and they never change."""

    text: str  # with the space before it; empty if only the tentative words have changed
    tentative: str
    language: str
    sentence_ended: bool
    heard_s: float  # how much of the speech it was made from
    source: tuple[TimedWord, ...] = ()  # once the sentence has ended, what was said in it


@dataclass(frozen=True)
class Spoken:
    """The translation's audio, to play after whatever came before it."""

    samples: Samples
    language: str


@dataclass(frozen=True)
class Failed:
    """Some speech could not be translated or spoken. The captions go on."""

    error: QuickturnError


Event: TypeAlias = Caption | Phrase | Spoken | Failed
