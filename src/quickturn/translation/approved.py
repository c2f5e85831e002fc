"""Turns the memory's match for a text into its translation, by filling in a template's values."""

from collections.abc import Awaitable, Callable

import regex

from quickturn.text.frequencies import word_frequencies
from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.translation.memory.matching import Match, SlotValue
from quickturn.translation.messages import SentenceTranslation
from quickturn.translation.protection.names import known_names
from quickturn.translation.protection.numbers import find_numbers
from quickturn.translation.protection.spans import Edit, apply_edits, blanked, find_spans
from quickturn.translation.routes import Pair

Translate = Callable[[str], Awaitable[SentenceTranslation]]


async def approved_translation(
    text: str, match: Match, pair: Pair, by_models: Translate
) -> SentenceTranslation | None:
    """Return the approved translation, or None if a value does not fit its slot after all.

    Names and ids are copied, and numbers written as the target writes them. Other words are judged
    by the model's translation of the whole text: it keeps a name, and translates "blue jacket" as
    it does alone. If it does neither, the words are part of the sentence and not a value.
    """
    wordings = {}
    worded = [each for each in match.values if not each.is_literal or _is_no_name(each, pair[0])]
    whole = (await by_models(text)).text if worded else ""
    for value in match.values:
        if value not in worded:
            wordings[value.slot] = _with_target_numbers(value, match.words, pair)
        elif not _find(value.text, whole):
            alone = await by_models(value.text)
            wording = _find(alone.text.rstrip(".。"), whole)
            if not wording or alone.in_doubt:
                return None
            wordings[value.slot] = wording
    return SentenceTranslation(match.filled(wordings), "memory")


def _is_no_name(value: SlotValue, language: str) -> bool:
    """Whether a name's slot holds a common word that nobody is called, as in "Dear Customer"."""
    if not value.text.isalpha() or value.text.lower() not in word_frequencies(language):
        return False
    return not any(value.text in names for names in known_names(language))


def _find(words: str, text: str) -> str | None:
    """Return the words as a text writes them, in whatever case, if it has them."""
    edge = rf"[\w--[{UNSPACED_SCRIPTS}]]"
    found = regex.search(rf"(?V1i)(?<!{edge}){regex.escape(words)}(?!{edge})", text)
    return found[0] if found else None


def _with_target_numbers(value: SlotValue, words: str, pair: Pair) -> str:
    """Rewrite a value's amounts. The whole text tells them from ids, as in "order 45.678"."""
    edits = []
    for number in find_numbers(blanked(words, find_spans(words), "\0"), pair[0]):
        if value.start <= number.start and number.end <= value.start + len(value.text):
            written = number.written_for(*pair)
            edits.append(Edit(number.start - value.start, number.end - value.start, written))
    return apply_edits(value.text, edits)
