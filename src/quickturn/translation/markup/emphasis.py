"""Reads the emphasis and links of a plain message, in Markdown's style and in WhatsApp's.

They become inline elements, as HTML's tags do, so that `placement` puts them back the same way.
"""

import re

from quickturn.translation.markup.parser import ATOM, MAX_DEPTH, InlineElement, MarkupParagraph
from quickturn.translation.protection.spans import blanked, find_spans

MAX_LINE_CHARACTERS = 4000
MAX_ELEMENTS = 100  # in one line
# Most texts have none of these, and are not looked at again.
HINT = re.compile(r"[*_~]|\]\(")

_LINK = re.compile(
    r"(!?\[)[^\[\]\n]{1,300}+"
    r"(\]\((?:[^\s()]|\([^\s()]{0,200}+\)){1,2000}+(?: \"[^\"\n]{0,200}+\")?\))"
)
_DELIMITER = re.compile(r"(?<!\\)(?:\*++|_++|~++)")
# Chinese touches its emphasis with no space, but these make "2*3*4" and "a_b" no emphasis.
_JOINING = re.compile(r"[0-9A-Za-z\u00c0-\u024f\u0370-\u052f]")
_LONGEST_DELIMITER = 3

_Pair = tuple[range, range]  # the places of an element's opening and closing marks


def read_emphasis(line: str) -> MarkupParagraph | None:
    """Return a line without its marks and with an element for each pair, or None if it has none."""
    if len(line) > MAX_LINE_CHARACTERS or ATOM in line:
        return None
    code = [span for span in find_spans(line) if span.kind in ("code", "placeholder")]
    prose = blanked(line, code, "x")
    pairs = [(range(*link.span(1)), range(*link.span(2))) for link in _LINK.finditer(prose)]
    for _, closing in pairs:
        prose = prose[: closing.start] + ")" * len(closing) + prose[closing.stop :]
    others = [span for span in find_spans(prose) if span.kind in ("link", "name")]
    for span in others:
        # A mark that ends a link, or that stands around a name, may close an emphasis.
        inner = span.text.strip("*_~")
        start = span.start + span.text.index(inner)
        prose = prose[:start] + "x" * len(inner) + prose[start + len(inner) :]
    pairs += _emphases(prose)
    return _paragraph(line, _nested(pairs)) if 0 < len(pairs) <= MAX_ELEMENTS else None


def _emphases(text: str) -> list[_Pair]:
    pairs = []
    unclosed: list[re.Match[str]] = []
    for mark in _DELIMITER.finditer(text):
        if len(mark[0]) > _LONGEST_DELIMITER:
            continue
        before = text[mark.start() - 1 : mark.start()] or " "
        after = text[mark.end() : mark.end() + 1] or " "
        opener = next((each for each in reversed(unclosed) if each[0] == mark[0]), None)
        if opener and not before.isspace() and not _JOINING.match(after):
            del unclosed[unclosed.index(opener) :]
            pairs.append((range(*opener.span()), range(*mark.span())))
        elif not after.isspace() and not _JOINING.match(before):
            unclosed = [*unclosed[-MAX_DEPTH:], mark]
    return pairs


def _nested(pairs: list[_Pair]) -> list[tuple[_Pair, int]]:
    """Return the pairs in order with their depths, leaving out any that crosses another."""
    nested = []
    ends: list[int] = []
    for opening, closing in sorted(pairs, key=lambda pair: pair[0].start):
        while ends and ends[-1] <= opening.start:
            ends.pop()
        if not ends or closing.stop <= ends[-1]:
            nested.append(((opening, closing), len(ends)))
            ends.append(closing.start)
    return nested


def _paragraph(line: str, pairs: list[tuple[_Pair, int]]) -> MarkupParagraph:
    marks = sorted((mark for pair, _ in pairs for mark in pair), key=lambda mark: mark.start)
    text = ""
    places = {}  # where in the text each mark stood, by its start in the line
    position = 0
    for mark in marks:
        text += line[position : mark.start]
        places[mark.start] = len(text)
        position = mark.stop
    elements = [
        InlineElement(
            places[opening.start],
            places[closing.start],
            line[opening.start : opening.stop],
            line[closing.start : closing.stop],
            depth,
        )
        for (opening, closing), depth in pairs
    ]
    return MarkupParagraph(text + line[position:], elements=elements, is_html=False)
