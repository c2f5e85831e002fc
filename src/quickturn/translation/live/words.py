"""The words that live translation counts and commits, in scripts with spaces or without."""

from collections.abc import Sequence
from difflib import SequenceMatcher

import regex

from quickturn.text.scripts import UNSPACED_SCRIPTS
from quickturn.text.sentences import folded_words

# Where there are no spaces, two characters are about a word.
_WORD = regex.compile(
    rf"\s*(?:(?:[{UNSPACED_SCRIPTS}]\p{{M}}*){{1,2}}|[^\s{UNSPACED_SCRIPTS}]+)"
    r"(?:\s*[\p{Pe}\p{Pf}.,;:!?…，、；：。！？](?![\p{Latin}\d]))*"
)


def split_words(text: str) -> list[str]:
    """Each with the space before it and the marks after it."""
    words: list[str] = _WORD.findall(text)
    return words


def rest_of(whole: str, shown: str, needed: Sequence[str] = ()) -> str:
    """The part of one translation that the start of another, `shown`, has not yet covered.

    It repeats some words rather than leave out a number, or anything else that is `needed`.
    """
    words = split_words(" " * bool(shown) + whole)
    matcher = SequenceMatcher(None, b=folded_words(shown), autojunk=False)

    def likeness(count: int) -> float:
        matcher.set_seq1(folded_words("".join(words[:count])))
        return matcher.ratio()

    text = "".join(words)
    cut = len("".join(words[: max(range(len(words) + 1), key=likeness)]))
    missing = [value for value in (*needed, *regex.findall(r"\d+", whole)) if value not in shown]
    first = min((text.index(value) for value in missing if value in text), default=cut)
    while len("".join(words)) > min(cut, first):
        words.pop()
    return text[len("".join(words)) :]
