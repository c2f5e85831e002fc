"""What a translation model looks like to the rest of the engine, for one pair of languages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from quickturn.runtime.scheduler import Urgency

Pair: TypeAlias = tuple[str, str]  # source and target, in base codes


@dataclass(frozen=True)
class SourceSentence:
    text: str  # one sentence, on one line
    draft: str = ""  # an earlier translation of similar text, to verify rather than decode again
    prefix: str = ""  # what the translation must start with, for a translator that `continues`


@dataclass(frozen=True)
class SearchOptions:
    beam: int = 1
    alternatives: int = 0
    align: bool = False
    score: bool = False

    @property
    def width(self) -> int:
        return max(self.beam, self.alternatives + 1)


GREEDY = SearchOptions()


@dataclass(frozen=True)
class AlignmentLink:
    """The target characters that came mostly from these source characters."""

    source: range
    target: range


@dataclass(frozen=True)
class TranslatorOutput:
    text: str
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()  # empty unless asked for, and from models that have none
    runaway: bool = False  # it was stopped in a loop or at the length limit
    confidence: float | None = None  # its tokens' geometric mean probability, if asked for


class Translator(Protocol):
    @property
    def id(self) -> str: ...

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
        """Calls that wait at the same time share batches."""
