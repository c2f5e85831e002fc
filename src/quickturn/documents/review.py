"""The review list of a file: the passages that a person should look at, and why."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from quickturn.translation.messages import Translation

ReviewKind = Literal["untranslated", "repaired", "in_doubt"]

_URGENCY = ("in_doubt", "untranslated", "repaired")


class Finding(NamedTuple):
    """What is wrong with a translation, or was. Journals store it as a list."""

    kind: ReviewKind
    reason: str  # whole sentences, in English


@dataclass(frozen=True)
class ReviewItem:
    """A passage that was left untranslated, was repaired or is in doubt, as plain text."""

    kind: ReviewKind
    reason: str
    text: str
    translation: str = ""  # empty if it was left untranslated
    place: str = ""  # such as "page 3", "row 7, Title" or a message's key


@dataclass(frozen=True)
class Review:
    """What became of a file's text. Each count is of passages, and one that recurs counts once."""

    passages: int = 0  # that were sent to be translated
    untranslated: int = 0
    repaired: int = 0
    in_doubt: int = 0
    kept: int = 0  # messages of a locale file whose existing translations were kept
    already_in_target: bool = False  # the whole file was, so nothing was translated
    translated_columns: tuple[str, ...] = ()  # of a table, by their headers or else letters
    kept_columns: tuple[str, ...] = ()  # that have words, but were left alone
    kept_header: bool = False  # a table has a key column, so its header was left alone
    items: tuple[ReviewItem, ...] = ()  # those in doubt first, then in reading order

    def with_items(self, items: Iterable[ReviewItem]) -> "Review":
        """Return a copy that lists and counts these items."""
        listed = sorted(dict.fromkeys(items), key=lambda item: _URGENCY.index(item.kind))
        counts = Counter(kind for kind, _ in {(item.kind, item.text) for item in listed})
        return replace(
            self,
            untranslated=counts["untranslated"],
            repaired=counts["repaired"],
            in_doubt=counts["in_doubt"],
            items=tuple(listed),
        )


_UNCHANGED = "It came back unchanged, as a name or a code does."


def finding_of(original: str, result: Translation) -> Finding | None:
    """Return what to report about a text's translation, or None if all went well."""
    if result.source == result.target or result.model == "memory":
        return None
    reason = " ".join(dict.fromkeys(verdict.message for verdict in result.verdicts))
    if result.text == original:
        return Finding("untranslated", reason if result.in_doubt else _UNCHANGED)
    return Finding("in_doubt" if result.in_doubt else "repaired", reason) if reason else None
