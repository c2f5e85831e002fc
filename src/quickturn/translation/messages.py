"""What is asked of the translation service, and what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from quickturn.models.translator import AlignmentLink
from quickturn.runtime.context import is_private
from quickturn.text.languages import region_of

MAX_CHARACTERS = 5_000_000  # in one call
MAX_NEAR_MATCHES = 10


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
    context: str = ""  # earlier messages, for detection and a chat model; not translated
    conversation: str | None = None  # any id; its earlier messages serve as context
    owner: str = ""  # the workspace, whose memory, glossaries, caches and conversations it uses
    cache: bool = True
    # No remote sees it. A private request's jobs stay so, since their options are stored.
    private: bool = field(default_factory=is_private)
    formality: Literal["default", "more", "less"] = "default"  # only a chat model heeds it
    near_matches: int = 0  # how many like entries of the memory to offer for each sentence
    region: str = ""  # the target's, such as BR; a region in the `target` tag replaces it

    def __post_init__(self) -> None:
        # It has a field of its own, so that it stays when `target` is made canonical.
        object.__setattr__(self, "region", region_of(self.target) or self.region.upper())


@dataclass(frozen=True)
class Detection:
    """A language that a text may be in."""

    language: str
    confidence: float  # 0 to 1


Reason = Literal[
    "protected",
    "number",
    "order",
    "time",
    "unit",
    "negation",
    "name",
    "words",
    "language",
    "remote",
]

_FAULTS: dict[Reason, str] = {
    "protected": "lost or changed a link, an id, a placeholder or a term",
    "number": "lost, changed or added a number",
    "order": "let two numbers change places",
    "time": "changed a time's half of the day",
    "unit": "changed a unit",
    "negation": "lost or added a negation",
    "name": "changed a name or an address",
    "words": "left out, repeated or made up words",
}
# For these reasons, the sentence was left as it is.
_UNTRANSLATED: dict[Reason, str] = {
    "language": "It was not translated, as it seems to be in a language that has no model here.",
    "remote": "It was not translated, as the remote refused, repeated it or was cut off.",
}


@dataclass(frozen=True)
class Verdict:
    """A check that a model's translation of one sentence failed, and whether that was put right."""

    status: Literal["repaired", "in_doubt"]
    reason: Reason
    sentence: str = ""  # the source

    @property
    def message(self) -> str:
        """The verdict in English, for people."""
        if self.reason in _UNTRANSLATED:
            return _UNTRANSLATED[self.reason]
        if self.status == "repaired":
            return f"The model {_FAULTS[self.reason]}, which was repaired."
        return f"The model may have {_FAULTS[self.reason]}."


@dataclass(frozen=True)
class NearMatch:
    """An entry of the memory that is like a sentence, for a person to judge."""

    sentence: str  # what was asked
    text: str  # the entry's
    translation: str
    target: str  # the entry's language, with its region if it has one
    score: int  # 100 less the edit distance in percent, without case, end punctuation or emoji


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
    verdicts: tuple[Verdict, ...] = ()  # in the order of their sentences; none if all went well
    near_matches: tuple[NearMatch, ...] = ()  # if the options ask for them; never applied

    @property
    def in_doubt(self) -> bool:
        """Whether some sentence failed a check and could not be repaired."""
        return _has_status(self.verdicts, "in_doubt")


@dataclass(frozen=True)
class SentenceTranslation:
    """One part of a `Translation`: a sentence, or with no model the layout between two."""

    text: str
    model: str = "none"
    verdicts: tuple[Verdict, ...] = ()
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()  # for placing tags
    drafts: tuple[str, ...] = ()  # as the models wrote it, for them to verify after an edit
    confidence: float | None = None  # the model's own, if a routing rule asked for it
    remote: str = ""  # the name of the remote that made it

    @property
    def repaired(self) -> bool:
        return _has_status(self.verdicts, "repaired")

    @property
    def in_doubt(self) -> bool:
        return _has_status(self.verdicts, "in_doubt")


def _has_status(verdicts: Sequence[Verdict], status: str) -> bool:
    return any(verdict.status == status for verdict in verdicts)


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
