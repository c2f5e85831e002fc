"""Where a reply that is still being written can be cut for speech."""

import re
from dataclasses import dataclass

from quickturn.text.languages import HAN_RANGE
from quickturn.text.sentences import ends_sentence

_MAX_LEAD = 40  # spaces and marks before the first word, often left from the sentence before
_MAX_SENTENCE = 240
_MAX_PIECE = 300
_MIN_CLAUSE = 80  # a run-on sentence is not cut at an earlier comma
# Chinese is cut at its commas: a character takes four times as long to say as a letter.
_MIN_CHINESE_CLAUSE, _MAX_CHINESE_RUN = 5, 48

_UNSPACED = f"\u3001-\u30ff{HAN_RANGE}\uf900-\ufaff\uff01-\uff9f"
_CLOSERS = r"""["'”’»)*_~）」』】》]*"""
_WORD_START = re.compile(r"[^\W_]")
_LANDMARK = re.compile(
    rf"""
    # No sentence ends inside these, whether they are closed yet or not.
      \[ [^\]\n]* (?: \]\( [^)\n]* )?
    | ` [^`\n]* `?
    | (?: :// | www\. | \.[a-z]{{2,}}/ ) (?: [!-~]*\Z | [!-~]*[A-Za-z0-9/] )
    | (?<!\S) ! (?= \[ | \Z )
    | \.{{2,}}
    | (?P<end> \n | [?!。？！؟۔।]+ {_CLOSERS} | [{HAN_RANGE}]{{{_MAX_CHINESE_RUN}}} )
    | (?P<clause> (?<=[{HAN_RANGE}]) [，；：,;] | (?<=[%A-Za-z）”》]) [，；] )
    | (?P<stop> \. {_CLOSERS} (?= [\s{_UNSPACED}] )
        | (?<=[a-z]{{2}}) \. (?= [A-Z][a-z]* (?: [\s,?!'’] | \.\s ) ) )
    """,
    re.VERBOSE,
)
_LAST_WORD = re.compile(r"(?<![\w.'’])[\w.]*\Z")
_LIST_NUMBER = re.compile(r"(?:\A\d{1,2}|:\s+1)\Z")
_OPEN_LINK_TARGET = re.compile(r"\]\([^)\n]*\Z")
_THROUGH_LAST_CLAUSE = re.compile(rf"(?s).{{{_MIN_CLAUSE},}}(?:[,;:—–،]\s+|[，、；：])")
_THROUGH_LAST_WORD = re.compile(rf"(?s).*[\s{_UNSPACED}]")
_SPACES = re.compile(r"\s*")


@dataclass(frozen=True)
class Piece:
    length: int
    complete: bool  # a whole sentence, line or Chinese clause, rather than the first words of one


def settled(text: str, *, finished: bool) -> Piece:
    """How much of `text`, which starts a sentence, can no longer change.

    The length never shrinks as text is added. "?" ends a sentence at once, so a quote mark or
    space that arrives after it opens the next piece; words always fall in the same pieces.
    """
    first_word = _WORD_START.search(text, 0, _MAX_LEAD)
    start = first_word.start() if first_word else _MAX_LEAD
    window = text[: start + _MAX_SENTENCE]
    if end := _sentence_end(window, start):
        return Piece(_end_of(_SPACES.match(text, end, _MAX_PIECE)), complete=True)
    if len(text) > len(window):
        words = _whole_words(window, start)
        return Piece(words if words > start else len(window), complete=True)
    return Piece(len(text) if finished else _whole_words(window, start), complete=finished)


def _sentence_end(text: str, start: int) -> int | None:
    for mark in _LANDMARK.finditer(text):
        if mark.start() < start:
            continue
        if mark["end"] or (mark["clause"] and mark.start() - start >= _MIN_CHINESE_CLAUSE):
            return mark.end()
        if mark["stop"]:
            before = text[start : mark.start()]
            word = _LAST_WORD.search(before)
            if not _LIST_NUMBER.search(before) and (
                not word or ends_sentence(word[0], text[mark.end() :])
            ):
                return mark.end()
    return None


def _whole_words(text: str, start: int) -> int:
    """Far into a sentence this stops at the last comma, where a run-on would be cut."""
    if target := _OPEN_LINK_TARGET.search(text):
        text = text[: target.start()]
    return _end_of(_THROUGH_LAST_CLAUSE.match(text, start) or _THROUGH_LAST_WORD.match(text))


def _end_of(match: re.Match[str] | None) -> int:
    return match.end() if match else 0
