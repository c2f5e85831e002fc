"""Near matches: entries that are like a text, for a person to judge. They are never applied."""

from collections.abc import Sequence

from quickturn.translation.memory.entries import Entry
from quickturn.translation.memory.phrases import caseless, plain_words
from quickturn.translation.messages import NearMatch

LOWEST_SCORE = 70  # the usual threshold of translation tools


class NearIndex:
    """One pair's entries, ready to be compared with a text."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._words = [caseless(plain_words(entry.text)) for entry in entries]

    def __len__(self) -> int:
        return len(self._entries)

    def nearest(self, text: str, limit: int) -> list[NearMatch]:
        """Return the entries that are most like a text, the best first."""
        from rapidfuzz import process
        from rapidfuzz.distance import Levenshtein

        found = process.extract(
            caseless(plain_words(text)),
            self._words,
            scorer=Levenshtein.normalized_similarity,
            score_cutoff=LOWEST_SCORE / 100,
            limit=limit,
        )
        matches = []
        for _, similarity, index in found:
            _, target, stored, translation = self._entries[index]
            matches.append(NearMatch(text, stored, translation, target, int(100 * similarity)))
        return matches
