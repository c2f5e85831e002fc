"""Tells whether a model's own wording has a glossary's term, in any of its inflected forms."""

from collections.abc import Callable
from functools import cache

from quickturn.text.languages import NAMES, base_code, is_spaced
from quickturn.text.sentences import WORD


def count_term(text: str, term: str, language: str, *, is_name: bool) -> int:
    """Count the places where the text has the term's words in order, each with the same stem.

    A name, which is the same in both languages, must be spelled exactly.
    """
    if not is_spaced(language):
        return text.count(term)
    wanted = WORD.findall(term)
    if " ".join(wanted) != term.replace("-", " "):  # it has signs, as "C++" does
        return text.count(term)
    written = WORD.findall(text)
    stem = _stemmer(base_code(language))

    def is_form(word: str, of: str) -> bool:
        if is_name or word[:1].lower() != of[:1].lower():
            return word == of
        # Only a capital that starts the sentence may differ.
        has_same_case = word[0] == of[0] or (word is written[0] and of.islower())
        if not has_same_case or word[1:].islower() != of[1:].islower():
            return False
        return stem(word.lower()) == stem(of.lower())

    starts = range(len(written) - len(wanted) + 1)
    return sum(all(map(is_form, written[start:], wanted)) for start in starts)


@cache
def _stemmer(language: str) -> Callable[[str], str]:
    """Return Snowball's stemmer for a language, or for one that it lacks the identity."""
    import snowballstemmer  # it loads every language

    name = NAMES[language].lower()
    if name not in snowballstemmer.algorithms():
        return str
    # A stemmer keeps its word while it works, so threads cannot share one.
    return lambda word: str(snowballstemmer.stemmer(name).stemWord(word))
