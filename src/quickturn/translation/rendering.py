"""The translation of one sentence, and joining such translations."""

from collections.abc import Sequence
from dataclasses import dataclass

from quickturn.models.translation.translator import AlignmentLink
from quickturn.text.languages import base_code

_NARROW = str.maketrans(
    {"，": ", ", "、": ", ", "；": "; ", "：": ": ", "。": ". ", "！": "! ", "？": "? "}
)
_WIDE = {"": "", ",": "，", ";": "；", ":": "："}
_WIDE_LANGUAGES = ("zh", "ja", "yue")  # Thai has no spaces between words, but has between sentences


@dataclass(frozen=True)
class Rendering:
    text: str
    model: str = "none"
    repaired: bool = False
    alternatives: tuple[str, ...] = ()
    links: tuple[AlignmentLink, ...] = ()
    drafts: tuple[str, ...] = ()  # as the models wrote it, for them to verify after an edit
    confidence: float | None = None  # the model's own, if a rule asked for it
    remote: str = ""  # the one that made it


def alternatives_of(parts: Sequence[Rendering]) -> tuple[str, ...]:
    """The nth takes each part's nth alternative, or its best translation where it has none."""
    most = max((len(part.alternatives) for part in parts), default=0)
    return tuple(
        "".join((part.alternatives[n:] or (part.text,))[0] for part in parts) for n in range(most)
    )


def respaced(gap: str, source: str, target: str) -> str:
    """What stood between two sentences or clauses, as the target language writes it."""
    wide_source, wide_target = (base_code(code) in _WIDE_LANGUAGES for code in (source, target))
    if wide_source == wide_target:
        return gap
    if wide_source:
        return gap.translate(_NARROW) or " "
    return _WIDE.get(gap.removesuffix(" "), gap)
