"""Entries in Excel workbooks. With defusedxml installed, openpyxl refuses XML entities."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any, BinaryIO
from zipfile import ZipFile

import openpyxl
from openpyxl.cell import WriteOnlyCell
from openpyxl.utils.escape import unescape

from quickturn.runtime.errors import InputError, LimitError
from quickturn.translation.memory import columns
from quickturn.translation.memory.columns import NotText, TableRow
from quickturn.translation.memory.entries import EntryCollector

MAX_UNPACKED_BYTES = 500_000_000
MAX_COLUMNS = 100
_EXCEL_ROWS = 1_048_576
_EXCEL_DIGITS = 15
_LOOKS_ESCAPED = re.compile("_(?=x[0-9A-Fa-f]{4}_)")


def read_workbook(data: bytes, collector: EntryCollector, sheet: str | None) -> None:
    """Give the entries of one sheet to the collector: the named one, or the only one with any."""
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which go unread
        with _damage_explained():
            with ZipFile(io.BytesIO(data)) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
                    raise LimitError(f"It unpacks to over {MAX_UNPACKED_BYTES // 10**6} MB.")
            book = openpyxl.load_workbook(
                io.BytesIO(data), read_only=True, data_only=True, keep_links=False
            )
        with closing(book):
            if chosen := _choose_sheet(book.worksheets, collector, sheet):
                columns.read_table(columns.non_empty(_rows(chosen)), collector, "Row", ragged=True)


def write_workbook(file: BinaryIO, rows: Sequence[Sequence[str]]) -> None:
    """Write the rows as one sheet of text cells."""
    if len(rows) > _EXCEL_ROWS:
        raise LimitError(f"A sheet holds up to {_EXCEL_ROWS:,} rows. Export to .csv or .tmx.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Entries")
    for letter in "AB":
        sheet.column_dimensions[letter].width = 60
    for row in rows:
        cells = [WriteOnlyCell(sheet, _LOOKS_ESCAPED.sub("_x005F_", text)) for text in row]
        for cell in cells:
            cell.data_type = "s"
            cell.number_format = "@"  # text, even after it is edited
        sheet.append(cells)
    book.save(file)


def _choose_sheet(sheets: Iterable[Any], collector: EntryCollector, wanted: str | None) -> Any:
    tops = {s: list(islice(columns.non_empty(_rows(s)), columns.HEADER_ROWS)) for s in sheets}
    used = [sheet for sheet, top in tops.items() if top]
    if wanted:
        fitting = [sheet for sheet in used if sheet.title.casefold() == wanted.casefold()]
    else:
        fitting = [sheet for sheet in used if columns.find_header(tops[sheet], collector)] or used
    if used and len(fitting) != 1:
        names = ", ".join(f"'{sheet.title}'" for sheet in used)
        raise InputError(f"Choose one of its sheets with --sheet: {names}.")
    if len(used) > 1:
        collector.notes.append(f"Read only the sheet '{fitting[0].title}'.")
    return fitting[0] if fitting else None


def _rows(sheet: Any) -> Iterator[TableRow]:
    sheet.reset_dimensions()  # some programs state too small a range
    with _damage_explained():
        rows = islice(sheet.iter_rows(), _EXCEL_ROWS)
        for number, cells in enumerate(rows, 1):
            yield TableRow(number, [_cell_text(cell) for cell in cells[:MAX_COLUMNS]])


def _cell_text(cell: Any) -> str:
    """Return what the spreadsheet shows in a cell, or `NotText` where that is not certain."""
    value = cell.value
    if cell.data_type == "e":
        return NotText(f"the error {value}")
    if value is None or isinstance(value, str):
        return unescape(value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return NotText("a date or time")
    if abs(value) >= 10**_EXCEL_DIGITS:
        return NotText(f"a number of over {_EXCEL_DIGITS} digits, which spreadsheets round")
    style = cell.number_format
    if style in ("General", "@"):
        return f"{value:.{_EXCEL_DIGITS}g}"
    plain = re.fullmatch(r"(0+)(?:\.(0+))?(%?)(?:_ )?", style)
    if not plain:
        return NotText(f"a number in the format {style}")
    whole, decimals, percent = plain.groups("")
    width = len(f"{whole}.{decimals}") if decimals else len(whole)
    if percent:
        value *= 100
    return f"{value:0{width}.{len(decimals)}f}{percent}"


@contextmanager
def _damage_explained() -> Iterator[None]:
    """Turn any failure to parse the workbook into one clear message."""
    try:
        yield
    except InputError:
        raise
    except Exception:  # openpyxl passes on whatever zipfile, zlib or its XML parser raised
        raise InputError(
            "It is not a readable .xlsx workbook: it may be damaged, in the old .xls format or "
            "protected by a password."
        ) from None
