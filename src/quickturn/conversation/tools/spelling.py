"""Words that a caller spells out, as a recogniser writes them: "m-a-r-i-a" or "UNT-E-R"."""

from collections.abc import Iterator
from dataclasses import dataclass

import regex

from quickturn.conversation.tools.dates import Span

MIN_LETTERS = 3
# The names of letters that a recogniser takes for words.
_LETTER_NAMES = {
    "be": "b", "bee": "b", "see": "c", "sea": "c", "dee": "d", "gee": "g", "each": "h",
    "aitch": "h", "eye": "i", "jay": "j", "kay": "k", "el": "l", "em": "m", "en": "n", "and": "n",
    "oh": "o", "pee": "p", "are": "r", "tea": "t", "tee": "t", "you": "u", "why": "y", "zee": "z",
    "zed": "z",
}  # fmt: skip
_LETTERS = r"(?:(?i:double)[ -])?(?:\p{L}|\p{Lu}{2,})(?![\w'])"
_LETTER_NAME = rf"(?i:{'|'.join(_LETTER_NAMES)})\b"
_GAP = r"[-, .…]{1,4}"
_RUN = regex.compile(rf"(?<![\w']){_LETTERS}(?:{_GAP}(?:{_LETTER_NAME}{_GAP})?{_LETTERS})+")
_PIECE = regex.compile(rf"(?P<gap>{_GAP})?(?P<double>(?i:double)[ -])?(?P<letters>\p{{L}}+)")


@dataclass(frozen=True)
class Spelling:
    """A run of letters. A recogniser seldom marks where one word ends and the next begins."""

    letters: str  # in lower case
    pauses: tuple[int, ...]  # the places between them at which the punctuation is unusual
    span: Span


def find_spellings(text: str) -> Iterator[Spelling]:
    """Yield each run of spelled letters in a text."""
    for run in _RUN.finditer(text):
        pieces = list(_PIECE.finditer(run[0]))
        gaps = [piece["gap"] for piece in reversed(pieces[1:])]
        usual_gap = max(gaps, key=gaps.count)
        if pieces[0][0] in ("a", "I") and pieces[1]["gap"] != usual_gap:  # it is a word
            del pieces[0]
        if len(pieces) < MIN_LETTERS:
            continue
        letters = ""
        pauses = []
        for piece in pieces:
            if letters and piece["gap"] != usual_gap:
                pauses.append(len(letters))
            said = piece["letters"]
            letter = said.lower() if said.isupper() else _LETTER_NAMES.get(said.lower(), said)
            letters += letter * (2 if piece["double"] else 1)
        start = run.start() + pieces[0].start() + len(pieces[0]["gap"] or "")
        yield Spelling(letters, tuple(pauses), (start, run.end()))
