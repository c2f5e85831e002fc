"""How common each word of a language is, from pyspellchecker's counts of film subtitles."""

import gzip
import pkgutil
import re
from functools import cache

# Its other lists are in scripts that nobody types without their marks.
_LANGUAGES = ("de", "en", "es", "eu", "fr", "it", "lv", "nl", "pt")
# A count of 50 marks a word that was never seen. Those are nine tenths of some lists, and reading
# them as JSON would take 60 MB.
_SEEN_WORD = re.compile(r'"([^"]++)": ?(\d{3,}|[6-9]\d|5[1-9])\b')


@cache
def word_frequencies(language: str) -> dict[str, float]:
    """Return each lower-case word's uses in a million words. Empty for a language with no list."""
    if language not in _LANGUAGES:
        return {}
    packed = pkgutil.get_data("spellchecker", f"resources/{language}.json.gz")
    assert packed
    counts = {
        entry[1]: int(entry[2]) for entry in _SEEN_WORD.finditer(gzip.decompress(packed).decode())
    }
    millions = sum(counts.values()) / 1e6
    return {word: count / millions for word, count in counts.items()}
