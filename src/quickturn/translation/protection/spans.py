"""Finds what reads the same in every language: links, ids, placeholders, code, emoji and signs.

Each find is a `ProtectedSpan`. The edits at the end of this module replace spans of a text.
"""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import regex
from publicsuffixlist import PublicSuffixList

from quickturn.text.scripts import CJK
from quickturn.translation.icu import parse_argument

_WORD = r"\p{Latin}0-9"  # not \w: Chinese text touches these spans with no space between
_CJK = CJK + r"\p{Thai}"  # in these, the words after a link may follow it with no space
_URL_CHARACTER = rf"""[[!-~\p{{L}}\p{{M}}]--[<>"`()\[\]{_CJK}]]"""
_URL_TAIL = (
    rf"(?:{_URL_CHARACTER}|\({_URL_CHARACTER}*+\)|\[{_URL_CHARACTER}*+\]"
    rf"|(?<=[/=])[{_CJK}]++(?=[!-~\s]|$))*(?<![.,;:!?'*])"
)
_FILE_ENDINGS = "pdf|docx?|xlsx?|pptx?|csv|txt|zip|png|jpe?g|gif|mp[34]|html?|json|xml|py|js"
# After these, digits with a separator are a label, and no quantity.
_VERSION = r"vers(?:ion|ão|ao|ión|ione)|firmware|build|android|ios|room|model|modelo|no\.|n[º°]"
_ORDER = (
    "order|invoice|ticket|pedido|protocolo|fatura|encomenda|factura|commande|facture|bestellung"
    "|bestellnummer|rechnung|ordine"
)
_IS_NUMBER = r"(?:\ (?:number|número|numero|id))?(?:\ (?:is|é|es|est|ist|é\ o))?:?\ "
_FRACTIONS = "¼-¾⅐-⅞"
_ID_PART = r"(?:[A-Za-z]*+[0-9][A-Za-z0-9]*+|[A-Z]++|[a-z]{1,2})(?![A-Za-z])"

# Where two kinds match at one place, the first wins.
_KINDS = {
    "code": r"(?<![`\p{Latin}])(?P<ticks>`{1,3})[^`\n]{1,1000}+(?P=ticks)",
    "link": rf"""
        (?<![{_WORD}]) (?: (?i:[a-z]{{2,10}}://|www\.|mailto:) (?={_URL_CHARACTER}) {_URL_TAIL}
        | (?<![.+_-]) [{_WORD}_] [{_WORD}.+_'-]{{0,63}}+ @ [{_WORD}-]++ (?:\.[{_WORD}-]++)+
        | (?<![._-]) (?:[{_WORD}_-]++\.){{1,8}} (?:{_FILE_ENDINGS}) (?![{_WORD}])
          (?:(?=/){_URL_TAIL})?
        | (?<![._-]) (?:[{_WORD}_-]{{2,}}+\.){{1,8}} [a-z]{{2,24}}+ (?=/) {_URL_TAIL} )
    """,
    "placeholder": r"""
        [$%\#]? \{ (?: [^{}\n] | \{ (?:[^{}\n]|\{[^{}\n]{0,80}+\}){0,80}+ \} ){0,80}+ \}
        | \[\[ [^\[\]\n]{1,80}+ \]\] | %[A-Z_]{2,40}+% | \$[A-Za-z_][A-Za-z0-9_]++
        | (?<![0-9]) % (?:[0-9]+\$|\(\w+\))? [-+0\#]? [0-9]* (?:\.[0-9]+)?
          l{0,2} [sdifuxr@] (?![a-z]{2})
        | </? [A-Za-z|] [\w|:.-]*+ (?:\s+[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))*+ \s*/?>
        | &(?:[A-Za-z]{2,10}|\#[0-9]{2,7}|\#x[0-9A-Fa-f]{2,6}); | \\[nrt]
        | [\U000f0000-\U0010ffff\ufffc]
    """,
    "name": rf"""
        (?<![{_WORD}_]) (?: @[{_WORD}_]++(?:[.-][{_WORD}_]++)*+ | \#\p{{Latin}}++(?![-/_]?[0-9])
        | (?<![/\\]) (?:[A-Z]:\\|~?/) [A-Za-z0-9_.-]++ (?:[/\\][A-Za-z0-9_.-]++)+ (?<!\.)
        | _*+[A-Za-z0-9]++ (?:_++[A-Za-z0-9]++)++ _*+ | [{_WORD}+/=]{{64,}}+ )
    """,
    "date": r"""
        (?<![0-9.,/-]) (?: [0-9]{4} (?P<s>[-/.]) [01]?[0-9] (?P=s) [0-3]?[0-9] (?:T[0-9:]{5,8}Z?)?
        | [0-3]?[0-9] (?P<t>[-/.]) [0-3]?[0-9] (?P=t) (?:[0-9]{4}|[0-9]{2}) ) (?![-/.]?[0-9])
    """,
    "phone": rf"""
        (?<![{_WORD}]) (?: \+[0-9] (?:[\ .-]?\(?[0-9]\)?){{6,16}}
        | (?:1[\ -])? (?:\([0-9]{{2,4}}\)\ ?|[0-9]{{3,4}}[\ .-]) [0-9]{{3,4}} [\ .-] [0-9]{{4}}
        | [0-9]{{3}}-[0-9]{{4}} ) (?![\ -]?[0-9]{{2}}|[{_WORD}])
    """,
    "fraction": rf"(?<![0-9.,]) (?:[0-9]++\ ?)? [{_FRACTIONS}]",
    "id": rf"""
        (?<![{_WORD}]) (?: \#[A-Za-z0-9]++ (?:[-/_][A-Za-z0-9]++)*+
        | (?<=(?i:\b(?:{_VERSION}){_IS_NUMBER})|(?:版本|固件)\ ?)
          [0-9]++ (?:\.[0-9]++|,[0-9]{{3}}) [A-Z]? (?![{_WORD}%]|[.,][0-9])
        | (?<=(?i:\b(?:{_ORDER}){_IS_NUMBER})|订单号?[:：是]?\ ?)
          (?: [0-9]{{5,}}+ | [0-9]++\.[0-9]{{3,}}+ ) (?![{_WORD}]|[-.,/\ ][0-9]|\ ?[$€£])
        | [A-Z]{{2}}[0-9]{{2}} (?:\ [A-Z0-9]{{4}}){{2,7}} (?:\ [0-9]{{1,3}})? (?![{_WORD}])
        | (?<![0-9][.,]|[$€£¥￥]) (?:
            [0-9]{{4}} (?:\ [0-9]{{4}}){{2,}}+ (?:\ [0-9]{{1,3}}(?![0-9]))?
            | [0-9]++ (?:-[0-9]++){{2,}}+ | [0-9]{{5,}}+ -[0-9]++ (?:\.[0-9]++){{2,}}+
            # A tax or account number with check digits. A range would end in a larger number.
            | (?![0-9]\.[0-9]{{3}}-) [0-9]{{1,3}} (?:\.[0-9]{{3}})++ (?:/[0-9]{{4}})?
              -(?:[0-9]{{1,3}}|X) (?![.,]?[0-9]|[{_WORD}])
            | (?:[0-9]{{7,}}+|(?<![0-9][\ \u00a0\u202f])0[0-9]{{2,}}+(?:[\ /-][0-9]{{2,}}+)*+)
              (?![.,][0-9]|[{_WORD}])
            | (?! [0-9]{{1,3}}(?:\.[0-9]{{3}})++(?!\.?[0-9]) ) v?[0-9]++ (?:\.[0-9]++){{2,}}+ )
        | (?<![0-9][.,:]|[{_WORD}][-/]) (?=[A-Za-z/-]{{0,40}}+[0-9]) (?=[0-9/-]{{0,40}}+[A-Za-z])
          # 7pm, 5-7pm, 10kg, 2nd and 19h30 are quantities, and so is R$5
          (?! (?:[0-9]++[A-Za-z]{{0,4}}+[-/])? [0-9]++ (?:[A-Za-z]{{1,5}}+|h[0-9]{{2}})
              (?![-/]?[A-Z0-9]) | [0-9]++[-/][a-z] | [0-9]++[a-z]++(?![0-9]) )
          {_ID_PART} (?:[-/]{_ID_PART}|\.[0-9]++)*+ (?<=[0-9][A-Za-z/-]*) (?![{_WORD}]) )
    """,
    "emoji": r"""
        (?: [[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]--[©®™]]
            [\ufe0e\ufe0f\u200d\U000e0020-\U000e007f]*+ | [0-9\#*]\ufe0f?\u20e3 )++
        | (?<!\S) (?: [:;]-?[()DPp] | <3 | \^_*\^ | :[a-z_]{2,30}: ) (?![\p{L}0-9])
    """,
    "sign": r"[[\p{Sm}\p{So}\p{Co}\p{Cc}*_|\\^\#@{}•]--[\s]]++\ufe0f?",
}
_SPAN = regex.compile(
    "|".join(f"(?P<{kind}>{pattern}\n)" for kind, pattern in _KINDS.items()),
    regex.VERBOSE | regex.V1,
)
# Every span has one of these in its first word. Most words have none, and skip the search above.
_HINT = re.compile(
    r"""[^A-Za-z\ ]  # a plain class first lets the engine skip ahead
    (?: (?<=[^\w\s.,!?'"()’“”，。！？、：:-]|[\d_¼-¾⅐-⅞]) | (?<=\.)[A-Za-z] | (?<=:)\S )""",
    re.VERBOSE,
)
_STARTS = re.compile(r"[A-Za-z\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u024f]+|[0-9]+|[^\w\s]|[_¼-¾⅐-⅞]")
_SHORT_ID_CHARACTERS = 4
_CASELESS_LETTER = regex.compile(r"[\p{Lo}--[ºª]]", regex.V1)
_DOMAIN = regex.compile(
    rf"(?V1)(?<![{_WORD}._-])(?:[{_WORD}_-]++\.){{1,8}}(?P<ending>[a-z]{{2,24}}+)(?![{_WORD}])"
    rf"(?:(?=/){_URL_TAIL})?"
)


class ProtectedSpan(NamedTuple):
    """A stretch of the source whose translation is fixed beforehand."""

    start: int
    end: int
    kind: str  # a key of `_KINDS`, or one that `masks` or `names` adds
    text: str  # what the translation must hold in its place: for a term, the glossary's wording

    @property
    def is_shown_to_model(self) -> bool:
        """Whether the first attempt leaves it in the sentence instead of masking it.

        Models carry numbers, signs, names and short ids well, and these shape the grammar.
        """
        if self.kind == "id":
            return len(self.text) <= _SHORT_ID_CHARACTERS and self.text.isalnum()
        return self.kind in ("number", "sign", "proper")


def find_spans(text: str) -> list[ProtectedSpan]:
    """Return the text's links, ids and so on, in order and without overlaps."""
    spans = []
    position = 0
    while hint := _HINT.search(text, position):
        word_start = max(text.rfind(" ", position, hint.start()), position)
        word_end = text.find(" ", hint.start())
        if word_end < 0:
            word_end = len(text)
        has_dot = text.find(".", word_start, word_end - 1) >= 0
        for candidate in _STARTS.finditer(text, word_start, word_end):
            start = candidate.start()
            if start < position:
                continue
            if span := _span_at(text, start, has_dot):
                spans.append(span)
                position = span.end
        position = max(position, word_end)
    return spans


def _span_at(text: str, start: int, has_dot: bool) -> ProtectedSpan | None:
    if text[start] == "{" and (argument := parse_argument(text, start)):
        return ProtectedSpan(start, argument.end, "placeholder", text[start : argument.end])
    match = _SPAN.match(text, start)
    domain = _DOMAIN.match(text, start) if has_dot else None
    is_longer = domain and (not match or match.end() < domain.end())
    if domain and is_longer and _public_suffixes().is_public(domain["ending"]):
        return ProtectedSpan(start, domain.end(), "link", domain[0])
    return ProtectedSpan(start, match.end(), str(match.lastgroup), match[0]) if match else None


@cache
def _public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(accept_unknown=False, accept_encoded_idn=False, only_icann=True)


def blanked(text: str, spans: Sequence[ProtectedSpan], filler: str = " ") -> str:
    """Overwrite the spans with a filler character. The length stays, so positions still hold."""
    if not spans:
        return text
    parts = []
    position = 0
    for span in spans:
        parts.append(text[position : span.start])
        parts.append(filler * (span.end - span.start))
        position = span.end
    return "".join(parts) + text[position:]


def is_in_capitals(text: str) -> bool:
    """Whether every letter is a capital. Chinese with an "XL" in it passes `str.isupper`."""
    return text.isupper() and not _CASELESS_LETTER.search(text)


def spans_within(spans: Sequence[ProtectedSpan], stretch: range) -> list[ProtectedSpan]:
    """Return the spans that lie inside a stretch of their text, counted from its start."""
    return [
        span._replace(start=span.start - stretch.start, end=span.end - stretch.start)
        for span in spans
        if stretch.start <= span.start and span.end <= stretch.stop
    ]


class Edit(NamedTuple):
    """The replacement of `start:end` in a text by `text`."""

    start: int
    end: int
    text: str


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """Return the text after the edits, which must be in order and must not overlap."""
    parts = []
    position = 0
    for edit in edits:
        parts.append(text[position : edit.start])
        parts.append(edit.text)
        position = edit.end
    return "".join(parts) + text[position:]


def inverse_edits(text: str, edits: Sequence[Edit]) -> list[Edit]:
    """Return the edits that turn the edited text back into `text`."""
    undoing = []
    shift = 0
    for start, end, new in edits:
        undoing.append(Edit(start + shift, start + shift + len(new), text[start:end]))
        shift += len(new) - (end - start)
    return undoing


def range_after_edits(stretch: range, edits: Sequence[Edit]) -> range:
    """Return where a stretch is after the edits. It grows to take in any edit that it touches."""
    start = stretch.start
    stop = stretch.stop
    shift = 0
    for edit in edits:
        growth = len(edit.text) - (edit.end - edit.start)
        if edit.end <= stretch.start:
            start += growth
        elif edit.start <= stretch.start:
            start = edit.start + shift
        if edit.end <= stretch.stop:
            stop += growth
        elif edit.start < stretch.stop:
            stop = edit.end + shift + growth
        shift += growth
    return range(start, stop)
