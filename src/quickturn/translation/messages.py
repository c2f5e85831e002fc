"""What is asked of the translation service, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from quickturn.models.translator import AlignmentLink
from quickturn.runtime.context import is_private

MAX_CHARACTERS = 5_000_000  # in one call


@dataclass(frozen=True)
class Options:
    """How to translate the texts of one call."""

    target: str  # any spelling: zh, zh-TW, ZH-HANT, zt, EN-US
    source: str | None = None  # None or "auto" detects it
    format: Literal["text", "html"] = "text"
    ignore_tags: tuple[str, ...] = ()
    split_sentences: bool = True
    beam: int = 1
    alternatives: int = 0
    glossary: str | None = None  # a glossary's id or name
    context: str = ""  # earlier messages, which help detection and are not translated
    conversation: str | None = None  # any id; its earlier messages serve as context
    owner: str = ""  # a digest of the API key; it keeps caches and conversations apart
    cache: bool = True
    # No remote sees it. A private request's jobs stay so, since their options are stored.
    private: bool = field(default_factory=is_private)


@dataclass(frozen=True)
class Detection:
    """A language that a text may be in."""

    language: str
    confidence: float  # 0 to 1


@dataclass(frozen=True)
class Translation:
    """The finished translation of one text."""

    text: str
    source: str  # canonical: en, de, zh-Hans, zh-Hant
    target: str
    model: str  # ids joined by "+" over a pivot; "memory" or "none" where no model ran
    confidence: float | None = None  # of the detection; None if the source was given
    alternatives: tuple[str, ...] = ()
    repaired: bool = False  # the model lost something that had to be put back
    served_by: str = "local"  # or a remote's name, or several joined by "+"


@dataclass(frozen=True)
class SentenceTranslation:
    """One part of a `Translation`: a sentence, or with no model the layout between two."""

    text: str
    model: str = "none"
    repaired: bool = False
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()  # for placing tags
    drafts: tuple[str, ...] = ()  # as the models wrote it, for them to verify after an edit
    confidence: float | None = None  # the model's own, if a routing rule asked for it
    remote: str = ""  # the name of the remote that made it


@dataclass(frozen=True)
class Fact:
    """Something in the source that reads the same in any language, known before any model runs."""

    kind: Literal["amount", "date", "id", "phone", "link"]
    text: str
    start: int


@dataclass(frozen=True)
class Part:
    """The next finished stretch of the output. Joined, the parts are the whole translation."""

    text: str


@dataclass(frozen=True)
class DraftTranslation:
    """The complete local translation, which a remote may yet correct."""

    translation: Translation


@dataclass(frozen=True)
class Correction:
    """A remote's translation, which replaces the whole draft."""

    translation: Translation


# What a stream yields, in this order.
StreamEvent = Fact | Part | DraftTranslation | Correction | Translation


def join_alternatives(parts: Sequence[SentenceTranslation]) -> tuple[str, ...]:
    """Return a whole's alternatives. The nth has each part's nth, or else its best translation."""
    most = max((len(part.alternatives) for part in parts), default=0)
    return tuple(
        "".join(part.alternatives[n] if n < len(part.alternatives) else part.text for part in parts)
        for n in range(most)
    )
