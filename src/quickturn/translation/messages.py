"""What is asked of the translation service, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from quickturn.models.translator import AlignmentLink
from quickturn.runtime.callers import is_private


@dataclass(frozen=True)
class Options:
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
    language: str
    confidence: float  # 0 to 1


@dataclass(frozen=True)
class Translation:
    text: str
    source: str  # canonical: en, de, zh-Hans, zh-Hant
    target: str
    model: str  # ids joined by "+" over a pivot; "memory" or "none" where no model ran
    confidence: float | None = None  # of the detection; None if the source was given
    alternatives: tuple[str, ...] = ()
    repaired: bool = False  # the model lost something that had to be put back
    served_by: str = "local"  # or a remote's name, or several joined by "+"


@dataclass(frozen=True)
class DraftTranslation:
    """The local translation is complete, and a remote may yet correct it."""

    translation: Translation


@dataclass(frozen=True)
class Correction:
    """It replaces the whole draft."""

    translation: Translation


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
class SentenceTranslation:
    text: str
    model: str = "none"
    repaired: bool = False
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()
    drafts: tuple[str, ...] = ()  # as the models wrote it, for them to verify after an edit
    confidence: float | None = None  # the model's own, if a rule asked for it
    remote: str = ""  # the one that made it


def alternatives_of(parts: Sequence[SentenceTranslation]) -> tuple[str, ...]:
    """The nth takes each part's nth alternative, or its best translation where it has none."""
    most = max((len(part.alternatives) for part in parts), default=0)
    return tuple(
        "".join((part.alternatives[n:] or (part.text,))[0] for part in parts) for n in range(most)
    )


StreamEvent = Fact | Part | DraftTranslation | Correction | Translation


MAX_CHARACTERS = 5_000_000
