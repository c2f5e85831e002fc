"""CSV and TSV. Only the cells with words change; separators, quoting and line ends stay."""

import re
from functools import partial

from quickturn.documents.formats.limits import MAX_CELLS, check_count, corrupt, count_lines
from quickturn.documents.formats.segments import InPlaceEditor, InputFile, Replace
from quickturn.text.sentences import has_letters
from quickturn.text.tables import (
    DECLARED_SEPARATOR,
    FORMULA,
    SEPARATORS,
    detect_separator,
    find_cells,
)

# Formulas, and the values that a spreadsheet or a database writes in words.
_VALUE = re.compile(
    r"[=＝].*|[-+@]\S*[(!|].*|#[A-Z/0]+[!?]?|TRUE|FALSE|[Tt]rue|[Ff]alse|NULL|null|NaN|N/A"
    r"|[-+]?[\d.,]+[eE][-+]?\d+",
    re.DOTALL,
)


def open_document(file: InputFile) -> "CsvDocument":
    """Open a .csv or .tsv file."""
    text = file.decode()
    separators = max(text.count(sign) for sign in ",;|\t")
    check_count(count_lines(text) + separators, MAX_CELLS, "cells")
    # Excel reads a file without a byte order mark in the system's code page. A file that had no
    # mark and went beyond ASCII is evidently read by something else.
    return CsvDocument(text, file.suffix, with_bom=file.needs_bom(text) or text.isascii())


class CsvDocument(InPlaceEditor):
    """A table with a segment for each cell that holds words."""

    format = "text"

    def __init__(self, text: str, suffix: str, *, with_bom: bool) -> None:
        super().__init__(suffix, with_bom=with_bom)
        first_cell = 0
        if declared := DECLARED_SEPARATOR.match(text):
            self._separator = declared[1]
            first_cell = declared.end()
        elif suffix == ".tsv":
            self._separator = "\t"
        else:
            self._separator = detect_separator(text, SEPARATORS + "|")

        position = 0
        for cell in find_cells(text, self._separator, first_cell):
            is_quoted = cell["quoted"] is not None
            content = cell["quoted"].replace('""', '"') if is_quoted else cell["bare"]
            if not is_quoted and self._separator != "\t":
                _check_quote_is_closed(text, cell)
            if has_letters(content) and not _VALUE.fullmatch(content.strip()):
                start, end = cell.span("cell")
                self.parts.append(text[position:start])
                replace = self.append_replaceable(cell["cell"])
                self.add_segment(content, partial(self._replace_cell, replace, is_quoted))
                position = end
        self.parts.append(text[position:])

    def _replace_cell(self, replace: Replace, was_quoted: bool, text: str) -> None:
        if FORMULA.match(text.lstrip()):
            text = f"'{text}"
        # A spreadsheet that expects another separator would start a cell, or a formula, there.
        if was_quoted or any(sign in text for sign in f'{SEPARATORS}{self._separator}"\r\n'):
            text = '"' + text.replace('"', '""') + '"'
        replace(text)


def _check_quote_is_closed(text: str, cell: re.Match[str]) -> None:
    if cell["bare"].startswith('"') and text.find('"', cell.start() + 1) < 0:
        line = text.count("\n", 0, cell.start()) + 1
        raise corrupt(f"a quotation mark in line {line} is never closed")
