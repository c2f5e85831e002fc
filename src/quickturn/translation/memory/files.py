"""Imports and exports entries: TMX, TBX, CSV, TSV and xlsx files, and DeepL's inline lists.

CSV and TSV are read here. The others need libraries of the documents extra, and so have modules
of their own, which load only for such a file.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from quickturn.runtime.errors import InputError, LimitError, describe_os_error
from quickturn.runtime.files import replacing
from quickturn.text.encoding import UNICODE, decode_text, detect_encoding
from quickturn.text.languages import canonical
from quickturn.text.tables import (
    DECLARED_SEPARATOR,
    FORMULA,
    SAMPLE_CHARACTERS,
    SEPARATORS,
    SPREADSHEET_ERROR,
    detect_separator,
    write_table,
)
from quickturn.translation.memory import columns
from quickturn.translation.memory.columns import NotText, TableRow
from quickturn.translation.memory.entries import MAX_TERMS, Entry, EntryCollector, Pair

MAX_BYTES = 100_000_000
_SUFFIXES = (".tmx", ".tbx", ".csv", ".tsv", ".txt", ".xlsx")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_file(
    path: Path,
    source: str | None = None,
    target: str | None = None,
    *,
    terms: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> EntryCollector:
    """Read and check every entry of a file, or raise an error that names the first bad line."""
    suffix = _suffix(path)
    collector = EntryCollector(source, target, terms=terms)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {describe_os_error(error)}.") from None
    try:
        if len(data) > MAX_BYTES:
            raise LimitError(f"It is over the limit of {MAX_BYTES // 10**6} MB.")
        if not data:
            raise InputError("It is empty.")
        if suffix == ".tmx":
            from quickturn.translation.memory.tmx import read_tmx

            read_tmx(data, collector, encoding)
        elif suffix == ".tbx":
            from quickturn.translation.memory.tbx import read_tbx

            read_tbx(data, collector, encoding)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.workbook import read_workbook

            read_workbook(data, collector, sheet)
        else:
            _read_delimited(data, collector, encoding)
        collector.finish()
    except InputError as error:
        raise type(error)(f"Cannot import {path}. {error}") from None
    return collector


def write_file(path: Path, entries: Sequence[Entry]) -> None:
    """Write the format that the suffix names. `path` changes only once the file is whole."""
    suffix = _suffix(path)
    if not entries:
        raise InputError("There are no entries to export.")
    with replacing(path) as file:
        if suffix == ".tmx":
            from quickturn.translation.memory.tmx import write_tmx

            write_tmx(file, entries)
        elif suffix == ".tbx":
            from quickturn.translation.memory.tbx import write_tbx

            write_tbx(file, entries)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.workbook import write_workbook

            write_workbook(file, columns.as_table(entries))
        else:
            file.write(write_table(columns.as_table(entries), "," if suffix == ".csv" else "\t"))


def parse_terms(entries: str, entries_format: str, pair: Pair) -> list[Entry]:
    """Read DeepL's `entries`: no header, and no quoting in TSV. Other pairs' rows are left out."""
    if entries_format not in ("tsv", "csv"):
        raise InputError("The format of the entries must be tsv or csv.")
    if entries.rstrip().count("\n") >= MAX_TERMS:
        raise LimitError(f"The entries are over the limit of {MAX_TERMS:,} lines.")
    collector = EntryCollector(*pair, terms=True)
    is_csv = entries_format == "csv"
    rows = _rows(entries.removeprefix("\ufeff"), "," if is_csv else "\t", quoted=is_csv)
    columns.read_headless(rows, collector, "Line")
    collector.finish()
    return collector.entries


def format_terms(entries: Iterable[Entry]) -> str:
    """Write DeepL's TSV. A stored term never holds a tab or a line break."""
    return "\n".join(f"{entry.text}\t{entry.translation}" for entry in entries)


def _suffix(path: Path) -> str:
    suffix = path.suffix.lower()
    if suffix not in _SUFFIXES:
        raise InputError(f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    return suffix


def _read_delimited(data: bytes, collector: EntryCollector, encoding: str | None) -> None:
    if data.startswith(_WORKBOOK_SIGNATURES):
        raise InputError("It is a workbook, not text. Save it as .xlsx.")
    if not encoding:
        encoding = detect_encoding(data, _languages_of(data, collector))
        if encoding not in UNICODE:
            collector.notes.append(f"Read as {encoding}. If that is wrong, pass --encoding.")
    text, separator = _split_off_separator(decode_text(data, encoding=encoding), collector)
    rows = _rows(text, separator, quoted=separator != "\t" or _quotes_pair_up(text))
    plain = (TableRow(number, [_unescaped(cell) for cell in cells]) for number, cells in rows)
    columns.read_table(plain, collector, "Line")


def _languages_of(data: bytes, collector: EntryCollector) -> set[str]:
    """Return the languages that the user or the header names, which tell code pages apart.

    The header is read before its encoding is known, so its ASCII may be all that is right.
    """
    try:
        encoding = detect_encoding(data)
    except InputError:
        encoding = "latin_1"
    text, separator = _split_off_separator(decode_text(data, encoding=encoding), collector)
    header = columns.find_header(_top_rows(text, separator), collector)
    named = [heading.language for heading in header.headings] if header else []
    return {canonical(code) for code in (*named, collector.source, collector.target) if code}


def _split_off_separator(text: str, collector: EntryCollector) -> tuple[str, str]:
    """Return the text without a first line that declares its separator, and the separator.

    It is the one that shows a header, or else that makes the two cells of an entry in most rows.
    """
    if declared := DECLARED_SEPARATOR.match(text):
        return text[declared.end() :], declared[1]
    fits = {}
    for separator in SEPARATORS:
        top = _top_rows(text, separator)
        header = columns.find_header(top, collector)
        header_line = header.row.number if header else len(text)
        widths = [len(row.cells) for row in top]
        fits[separator] = (-header_line, len(widths) - widths.count(1), widths.count(2))
    best = "".join(separator for separator in fits if fits[separator] == max(fits.values()))
    return text, detect_separator(text, best, otherwise=best[0])


def _top_rows(text: str, separator: str) -> list[TableRow]:
    """Return the rows among which a header may be, as far as they can be read."""
    top: list[TableRow] = []
    with suppress(InputError):
        rows = _rows(text[:SAMPLE_CHARACTERS], separator, quoted=True, strict=False)
        top.extend(islice(rows, columns.HEADER_ROWS))
    return top


def _quotes_pair_up(text: str) -> bool:
    """Whether a TSV file quotes cells, as spreadsheets do. In others, " is just a character."""
    try:
        for _ in _rows(text, "\t", quoted=True):
            pass
    except InputError:
        return False
    return True


def _rows(text: str, separator: str, *, quoted: bool, strict: bool = True) -> Iterator[TableRow]:
    """Yield the rows that are not empty, each with the line on which it starts."""
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )

    def numbered() -> Iterator[TableRow]:
        line = 1
        try:
            for cells in reader:
                yield TableRow(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            cause = "A cell is too long, or its" if "field limit" in str(error) else "A cell's"
            raise InputError(f"Line {line}: {cause} quotation marks do not pair up.") from None

    return columns.non_empty(numbered())


def _unescaped(cell: str) -> str:
    """Drop the apostrophe that keeps a cell from being a formula, and mark an error as one."""
    if SPREADSHEET_ERROR.fullmatch(cell):
        return NotText(f"the error {cell}")
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
