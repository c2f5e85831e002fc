"""CSV and TSV. Only the cells with words change; separators, quoting and line ends stay."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

from quickturn.documents.formats.limits import corrupt
from quickturn.documents.formats.segments import InPlaceEditor
from quickturn.text.lines import has_words
from quickturn.text.tables import DECLARED_SEPARATOR, FORMULA, SEPARATORS

_SAMPLE_CHARACTERS = 100_000
# Formulas, and the values that a spreadsheet or a database writes in words.
_VALUE = re.compile(
    r"[=＝].*|[-+@]\S*[(!|].*|#[A-Z/0]+[!?]?|TRUE|FALSE|[Tt]rue|[Ff]alse|NULL|null|NaN|N/A"
    r"|[-+]?[\d.,]+[eE][-+]?\d+",
    re.DOTALL,
)


class Table(InPlaceEditor):
    format = "text"

    def __init__(self, text: str, suffix: str, *, marked: bool) -> None:
        # Excel takes a file with no mark for the system's code page. One that had no mark and
        # went beyond ASCII is evidently read by something else.
        super().__init__(suffix, marked=marked or text.isascii())
        if declared := DECLARED_SEPARATOR.match(text):
            self._separator, start = declared[1], declared.end()
        else:
            self._separator, start = "\t" if suffix == ".tsv" else _separator(text), 0
        position = 0
        for cell in _cells(text, self._separator, start):
            quoted = cell["quoted"] is not None
            content = cell["quoted"].replace('""', '"') if quoted else cell["bare"]
            if not quoted and self._separator != "\t" and _is_left_open(text, cell):
                line = text.count("\n", 0, cell.start()) + 1
                raise corrupt(f"a quotation mark in line {line} is never closed")
            if has_words(content) and not _VALUE.fullmatch(content.strip()):
                first, last = cell.span("cell")
                self.parts.append(text[position:first])
                self.add(content, partial(self._put, self.hold(cell["cell"]), quoted))
                position = last
        self.parts.append(text[position:])

    def _put(self, put: Callable[[str], None], quoted: bool, text: str) -> None:
        if FORMULA.match(text.lstrip()):
            text = f"'{text}"
        # A spreadsheet that expects another separator would start a cell, or a formula, there.
        if quoted or any(sign in text for sign in f'{SEPARATORS}{self._separator}"\r\n'):
            text = '"' + text.replace('"', '""') + '"'
        put(text)


def _cells(text: str, separator: str, start: int = 0) -> Iterator[re.Match[str]]:
    """The csv module cannot say where a cell stands, or whether it was quoted."""
    sign = re.escape(separator)
    quoted = rf' *"(?P<quoted>(?:[^"]++|"")*+)" *(?=[{sign}\r\n]|\Z)'
    pattern = rf"(?P<cell>{quoted}|(?P<bare>[^{sign}\r\n]*+))(?P<end>{sign}|\r\n?|\n|\Z)"
    return re.compile(pattern).finditer(text, start)


def _is_left_open(text: str, cell: re.Match[str]) -> bool:
    return cell["bare"].startswith('"') and text.find('"', cell.start() + 1) < 0


def _separator(text: str) -> str:
    """The one that gives the most rows of one width, whatever title or notes surround them."""

    def merit(separator: str) -> int:
        widths, width, doubtful = Counter[int](), 1, False
        for cell in _cells(text[:_SAMPLE_CHARACTERS], separator):
            bare = cell["bare"] or ""
            doubtful |= '"' in bare or (separator == "," and width > 1 and bare.startswith(" "))
            if cell["end"] == separator:
                width += 1
            else:
                widths[width] += not doubtful
                width, doubtful = 1, False
        return max((rows for width, rows in widths.items() if width > 1), default=0)

    # On a tie, commas are likelier to be decimal marks than semicolons are to be text.
    best = max(sorted(f"{SEPARATORS}|", key=lambda sign: sign in ",|"), key=merit)
    return best if merit(best) else ","
