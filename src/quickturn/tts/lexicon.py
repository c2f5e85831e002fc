"""A user's own pronunciations: words and phrases, each with a respelling that the voice reads."""

from bisect import bisect_right
from collections.abc import Mapping

import regex

from quickturn.text.scripts import UNSPACED_SCRIPTS

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_SCRIPTS}]]"
# Any place but the inside of a word. In a script without spaces, a word may start anywhere.
_EDGE = rf"(?:(?<!{_LETTER})|(?!{_LETTER}))"
_WORD_START = regex.compile(rf"(?V1){_EDGE}(?=\S)")
_APOSTROPHES = str.maketrans("’", "'")


class Lexicon:
    """Respells whole words in any case. An entry in capitals, such as "US", needs capitals."""

    def __init__(self, pronunciations: Mapping[str, str]) -> None:
        self._respellings = {}
        for written, respelling in pronunciations.items():
            written = " ".join(written.translate(_APOSTROPHES).split())
            self._respellings[written if written.isupper() else written.casefold()] = respelling
        self._folded = sorted(written.casefold() for written in self._respellings)
        # The longest comes first, so that a phrase wins over its first word.
        entries = [
            regex.escape(written) if written.isupper() else f"(?i:{regex.escape(written)})"
            for written in sorted(self._respellings, key=len, reverse=True)
        ]
        self._pattern = regex.compile(f"(?V1){_EDGE}(?:{'|'.join(entries)}){_EDGE}")

    def respell(self, text: str) -> str:
        """Return a text with its entries replaced."""
        return self._pattern.sub(self._respelling, text.translate(_APOSTROPHES))

    def settled_length(self, words: str) -> int:
        """Return how much of a sentence's first words stays as it is, whatever follows them."""
        for start in _WORD_START.finditer(words):
            opening = words[start.end() :].translate(_APOSTROPHES).casefold()
            index = bisect_right(self._folded, opening)  # any entry that it opens sorts next
            if index < len(self._folded) and self._folded[index].startswith(opening):
                return start.end()
        return len(words)

    def _respelling(self, match: regex.Match[str]) -> str:
        written = match[0]
        return self._respellings.get(written) or self._respellings.get(written.casefold(), written)
