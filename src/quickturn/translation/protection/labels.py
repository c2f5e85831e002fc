"""Translates a label or a reply of one or two words, on which small models fail most.

They double it ("Sim sim"), or make up a sentence around it. Each fails in its own way when the
words are set as a heading, as a list's item or in another case, so those translations vote.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from quickturn.text.languages import is_spaced

MAX_CHARACTERS = 24
# These were chosen on the English and Portuguese labels of Spree, a web shop.
SURE_FROM = 0.9  # the model's confidence in a translation that needs no vote
_AS_TYPED_BONUS = 0.3
_WORD_COST = 0.1
_PART_OF_ANOTHER = 0.5  # "Obrigado por" is half a vote for "Obrigado"
_COPY_WEIGHT = 0.5  # a word that was only copied may not have been understood
_LONG_ABOVE = 2.5
_OVERGROWN_ABOVE = 1.7
_PHRASE_WORDS = 4
_RECITED_ABOVE = 1.3
_RECITED_WORDS = 7
_OPENING = re.compile(r"\w[\w'’]* [\w'’]+(?=,? )")

# What English forms give a number, as a pattern
NUMBERED_THINGS = (
    "invoice|order|receipt|bill|quote|account|acct|customer|client|reference|ref|item|part|model"
    "|serial|batch|lot|product|article|document|contract|policy|claim|case|ticket|booking|tracking"
    "|phone|telephone|tel|mobile|fax|contact|room|apt|flat|house|card|cheque|passport|licen[cs]e"
    "|registration|reg|vat|tax|id|po|security"
)
_FIELD = re.compile(rf"([^\W\d_]+(?: [^\W\d_]+)?)(?= ?[:#])|(?i:({NUMBERED_THINGS})(?= \0))")
_GLOSS = re.compile(r" \([^\W\d]+(?: [^\W\d]+){0,2}\)(?=[.:]?$)")

_WORD = re.compile(r"[\w'’-]+")
_PLAIN = re.compile(r"\w(?:.*\w)?[.!:]*")
_FRAME_MARKS = '.:-–—"!¡,。：！ '


class Candidate(NamedTuple):
    """A translation of a label, without the marks around it."""

    words: str
    confidence: float


def is_label(text: str, language: str) -> bool:
    """Whether the text is only one or two words."""
    return is_spaced(language) and text.count(" ") < 2 and len(text) < MAX_CHARACTERS


def can_be_framed(text: str, language: str) -> bool:
    """Whether the text is a label with no question mark, quotation marks or the like."""
    return is_label(text, language) and bool(_PLAIN.fullmatch(text))


def framings(label: str) -> list[str]:
    """Return other ways to show a label to a model."""
    words = label.rstrip(".!:")
    capital = words[0].upper() + words[1:]
    others = [f"{capital}:", as_item(label), f"{capital}!" if label.islower() else words.lower()]
    if words != label:
        others.append(words)
    return [other for other in dict.fromkeys(others) if other != label]


def unframed(output: str, label: str) -> str:
    """Return a translation without the marks of its frame, and only once if it was doubled."""
    output = output.strip(_FRAME_MARKS)
    words = output.split()
    half = len(words) // 2
    first, second = (" ".join(part).rstrip(",") for part in (words[:half], words[half:]))
    return first if first.lower() == second.lower() and not _repeats(label) else output


def is_padded(label: str, output: str) -> bool:
    """Whether a label came out doubled ("Bom, bom"), glossed, or as a made-up sentence."""
    if _repeats(output) and not _repeats(label):
        return True
    is_wordy = len(output.split()) > len(label.split()) + 2
    if is_wordy and len(output) > _LONG_ABOVE * len(label):
        return True
    return output.count("(") > label.count("(")


def field_name_length(text: str) -> int:
    """Return the length of the label in "Due date: 3 May", or 0. The text's spans are NULs."""
    field = _FIELD.match(text)
    return field.end() if field else 0


def without_gloss(source: str, output: str) -> str:
    """Drop a closing remark in brackets that a model learned from Wikipedia: "(em inglês)"."""
    gloss = _GLOSS.search(output)
    if not gloss or not set("()[]（）").isdisjoint(source):
        return output
    rest = output[: gloss.start()]
    if len(rest.split()) < len(source.split()):  # it may hold some of the source's words
        return output
    ending = output[gloss.end() :]
    return rest if rest.endswith(ending) or not source.endswith(ending) else rest + ending


def is_phrase(text: str) -> bool:
    """Whether the text is only a few words, with no question mark or the like."""
    return text.count(" ") < _PHRASE_WORDS and bool(_PLAIN.fullmatch(text))


def is_overgrown(phrase: str, output: str) -> bool:
    """Whether a few words came out so long that the model may have recited something else."""
    has_more_words = output.count(" ") > phrase.count(" ")
    return has_more_words and len(output) > _OVERGROWN_ABOVE * len(phrase) and is_phrase(phrase)


def opening_of(phrase: str, output: str) -> str | None:
    """Return a short phrase's first two words, if its output is long enough to be a recital."""
    if len(output) <= _RECITED_ABOVE * len(phrase) or phrase.count(" ") >= _RECITED_WORDS:
        return None
    opening = _OPENING.match(phrase)
    return opening[0] if opening and _PLAIN.fullmatch(phrase) else None


def is_recital(output: str, opening: str, opening_output: str) -> bool:
    """Whether an output is the sentence that the model makes up from the opening words alone.

    Such a sentence was frequent in its training data, so the model is very sure of it.
    """
    is_same = _WORD.findall(output.lower()) == _WORD.findall(opening_output.lower())
    return is_same and is_padded(opening, opening_output)


def as_item(label: str) -> str:
    """Return a label as an item of a list, the frame in which models add least."""
    words = label.rstrip(".!:")
    return f"- {words[0].upper()}{words[1:]}"


def is_sure(label: str, candidate: Candidate) -> bool:
    """Whether the translation of a label as it was typed can stand without a vote."""
    is_brief = len(candidate.words.split()) <= len(label.split()) + 1
    return candidate.confidence >= SURE_FROM and is_brief and not _is_copy(label, candidate)


def elect(label: str, as_typed: Candidate | None, others: Sequence[Candidate]) -> Candidate | None:
    """Return the candidate that the others agree with most, each by the model's confidence."""
    candidates = [as_typed, *others] if as_typed else list(others)

    def votes(candidate: Candidate) -> float:
        words = candidate.words.lower().split()
        total = 0.0
        for voter in candidates:
            theirs = voter.words.lower().split()
            if theirs == words:
                total += voter.confidence
            elif set(words) < set(theirs):
                total += _PART_OF_ANOTHER * voter.confidence
        if _is_copy(label, candidate):
            total *= _COPY_WEIGHT
        bonus = _AS_TYPED_BONUS if candidate is as_typed else 0
        return total + bonus - _WORD_COST * len(words)

    return max(candidates, key=votes, default=None)


def _is_copy(label: str, candidate: Candidate) -> bool:
    return candidate.words.lower() == label.strip(_FRAME_MARKS).lower()


def _repeats(text: str) -> bool:
    words = _WORD.findall(text.lower())
    return len(set(words)) < len(words)
