"""CSV and TSV. Only the cells that `columns` chooses change; quoting and separators stay."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from quickturn.documents.formats.columns import TablePlan, cell_address, with_columns
from quickturn.documents.formats.html import EmbeddedTexts
from quickturn.documents.formats.limits import MAX_CELLS, check_count, corrupt, count_lines
from quickturn.documents.formats.segments import InPlaceEditor, InputFile, OutputOptions, Replace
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
    return CsvDocument(text, file)


class CsvDocument(InPlaceEditor):
    """A table with a segment for each cell that is translated."""

    format = "html"

    def __init__(self, text: str, file: InputFile) -> None:
        super().__init__(file.suffix, with_bom=file.needs_bom(text))
        first_cell = 0
        if declared := DECLARED_SEPARATOR.match(text):
            self._separator = declared[1]
            first_cell = declared.end()
        elif file.suffix == ".tsv":
            self._separator = "\t"
        else:
            self._separator = detect_separator(text, SEPARATORS + "|")

        self._texts = EmbeddedTexts(self)
        rows = defaultdict[int, dict[int, str]](dict)
        for row, column, cell in self._filled_cells(text, first_cell):
            rows[row][column] = _content(cell)
        plan = TablePlan(rows, file.columns, file.keep_columns)
        self.review = with_columns(self.review, [plan])
        # Excel reads a file without a byte order mark in the system's code page. A table with
        # keys, or a file that had no mark and went beyond ASCII, is read by something else, to
        # which the mark may be part of the first header.
        if text.isascii() and not plan.is_keyed:
            self.with_bom = True

        position = 0
        for row, column, cell in self._filled_cells(text, first_cell):
            content = rows[row][column]
            if plan.translates(row, column) and not _VALUE.fullmatch(content.strip()):
                start, end = cell.span("cell")
                self.parts.append(text[position:start])
                replace = self.append_replaceable(cell["cell"])
                is_quoted = cell["quoted"] is not None
                self.place = cell_address(row, column)
                self._texts.add(content, partial(self._replace_cell, replace, is_quoted))
                position = end
        self.parts.append(text[position:])

    def _filled_cells(self, text: str, start: int) -> Iterator[tuple[int, int, re.Match[str]]]:
        """Yield each cell that is not blank, after its row and its column."""
        row = 0
        column = 0
        for cell in find_cells(text, self._separator, start):
            if cell["quoted"] is None and self._separator != "\t":
                _check_quote_is_closed(text, cell)
            if _content(cell).strip():
                yield row, column, cell
            if cell["end"] == self._separator:
                column += 1
            else:
                row += 1
                column = 0

    def serialise(self, output: OutputOptions) -> bytes:
        self._texts.finish(output.language)
        return super().serialise(output)

    def _replace_cell(self, replace: Replace, was_quoted: bool, text: str) -> None:
        if FORMULA.match(text.lstrip()):
            text = f"'{text}"
        # A spreadsheet that expects another separator would start a cell, or a formula, there.
        if was_quoted or any(sign in text for sign in f'{SEPARATORS}{self._separator}"\r\n'):
            text = '"' + text.replace('"', '""') + '"'
        replace(text)


def _content(cell: re.Match[str]) -> str:
    return cell["bare"] if cell["quoted"] is None else cell["quoted"].replace('""', '"')


def _check_quote_is_closed(text: str, cell: re.Match[str]) -> None:
    if cell["bare"].startswith('"') and text.find('"', cell.start() + 1) < 0:
        line = text.count("\n", 0, cell.start()) + 1
        raise corrupt(f"a quotation mark in line {line} is never closed")
