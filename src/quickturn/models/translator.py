"""The translator interface: one model for one pair of languages, a sentence at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias, runtime_checkable

from quickturn.runtime.scheduler import Urgency

Pair: TypeAlias = tuple[str, str]  # source and target, in base codes


@dataclass(frozen=True)
class SourceSentence:
    """A sentence to translate, with what is already known of its translation."""

    text: str  # one sentence, on one line
    draft: str = ""  # an earlier translation of similar text, to verify rather than decode again
    prefix: str = ""  # what the translation must start with, for a translator that `continues`


@dataclass(frozen=True)
class SearchOptions:
    """How to search for a translation, and what to return besides its text."""

    beam: int = 1
    alternatives: int = 0
    align: bool = False  # fill in the output's `links`
    score: bool = False  # fill in the output's `confidence`

    @property
    def width(self) -> int:
        """The number of hypotheses that the search keeps for each sentence."""
        return max(self.beam, self.alternatives + 1)


GREEDY = SearchOptions()


@dataclass(frozen=True)
class AlignmentLink:
    """A range of target characters, and the source characters that they mostly came from."""

    source: range
    target: range


@dataclass(frozen=True)
class TranslatorOutput:
    """The translation of one sentence."""

    text: str
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()  # empty unless asked for, and from models that have none
    runaway: bool = False  # it was stopped in a loop or at the length limit
    confidence: float | None = None  # its tokens' geometric mean probability, if asked for


class Translator(Protocol):
    """A model that translates sentences from one language to another."""

    @property
    def id(self) -> str:
        """The model's name as clients see it."""

    @property
    def continues(self) -> bool:
        """Whether it goes on from a given prefix, and is quick enough to ask after every word."""

    def fits(self, text: str) -> bool:
        """Whether the model translates a sentence of this length well."""

    def knows(self, character: str) -> bool:
        """Whether the character survives the model's vocabulary."""

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        """Translate each sentence. Calls that wait at the same time may share batches."""


@runtime_checkable
class SubwordTranslator(Protocol):
    """A translator with a vocabulary of its own. It also honours every search option."""

    @property
    def keeps_sentences(self) -> bool:
        """Whether it can be given two or three short sentences at once."""

    def vocabulary(self) -> dict[str, float]:
        """Return the pieces that start a word, each with its uses in a million pieces."""
