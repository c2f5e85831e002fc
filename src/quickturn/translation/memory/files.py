"""Files."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import replacing
from quickturn.text.encoding import UNICODE, decode, detect_encoding
from quickturn.text.languages import canonical
from quickturn.text.tables import DECLARED_SEPARATOR, FORMULA, SEPARATORS, SPREADSHEET_ERROR
from quickturn.translation.memory import columns
from quickturn.translation.memory.columns import Header, NotText, Row, table
from quickturn.translation.memory.entries import MAX_BYTES, MAX_TERMS, Entry, EntryCollector, Pair

_SAMPLE_CHARACTERS = 100_000


def read_delimited(data: bytes, reading: EntryCollector, encoding: str | None) -> None:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("It is a workbook, not text. Save it as .xlsx.")
    if not encoding:
        try:
            rough = decode(data, detect_encoding(data))
        except InputError:
            rough = decode(data, "latin_1")
        languages = columns.languages(_layout(rough, reading)[2], reading)
        encoding = detect_encoding(data, languages)
        if encoding not in UNICODE:
            reading.notes.append(f"Read as {encoding}. If that is wrong, pass --encoding.")
    text, separator, _ = _layout(decode(data, encoding), reading)
    rows = _rows(text, separator, quoted=separator != "\t" or _quotes_pair_up(text))
    plain = (Row(number, [_unguarded(cell) for cell in cells]) for number, cells in rows)
    columns.read_table(plain, reading, "Line")


def write_delimited(file: BinaryIO, rows: Iterable[Sequence[str]], separator: str) -> None:
    text = io.StringIO()
    # Quoting everything keeps a cell whole in a spreadsheet that expects another separator.
    writer = csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL)
    writer.writerows([f"'{c}" if FORMULA.match(c) else c for c in row] for row in rows)
    file.write(text.getvalue().encode("utf-8-sig"))  # Excel needs the mark to see UTF-8


def parse_terms(entries: str, entries_format: str, pair: Pair) -> list[Entry]:
    """DeepL's `entries`: no header, and no quoting in TSV. CSV rows of other pairs are left out."""
    if entries_format not in ("tsv", "csv"):
        raise InputError("The format of the entries must be tsv or csv.")
    if entries.rstrip().count("\n") >= MAX_TERMS:
        raise LimitError(f"The entries are over the limit of {MAX_TERMS:,} lines.")
    reading = EntryCollector(canonical(pair[0]), canonical(pair[1]), terms=True)
    is_csv = entries_format == "csv"
    rows = _rows(entries.removeprefix("\ufeff"), "," if is_csv else "\t", quoted=is_csv)
    columns.read_headless(rows, reading, "Line")
    reading.finish()
    return reading.entries


def format_terms(entries: Iterable[Entry]) -> str:
    """DeepL's TSV. A stored term never holds a tab or a line break."""
    return "\n".join(f"{entry.text}\t{entry.translation}" for entry in entries)


def _layout(text: str, reading: EntryCollector) -> tuple[str, str, Header | None]:
    """The separator is the one that shows a header, or else makes two cells of the most rows."""
    separators = SEPARATORS
    if declared := DECLARED_SEPARATOR.match(text):
        text, separators = text[declared.end() :], declared[1]

    def trial(separator: str) -> tuple[tuple[int, ...], str, Header | None]:
        top: list[Row] = []
        with suppress(InputError):
            sample = _rows(text[:_SAMPLE_CHARACTERS], separator, quoted=True, strict=False)
            top.extend(islice(sample, columns.HEADER_ROWS))
        header = columns.find_header(top, reading)
        widths = [len(row.cells) for row in top]
        merit = (-header.row.number if header else -len(text), sum(w > 1 for w in widths))
        return (*merit, widths.count(2)), separator, header

    _, separator, header = max(map(trial, separators), key=lambda result: result[0])
    return text, separator, header


def _quotes_pair_up(text: str) -> bool:
    """Spreadsheets quote TSV cells; in other TSV files a quotation mark is just a character."""
    try:
        for _ in _rows(text, "\t", quoted=True):
            pass
    except InputError:
        return False
    return True


def _rows(text: str, separator: str, *, quoted: bool, strict: bool = True) -> Iterator[Row]:
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=separator != " ",
        strict=strict,
    )

    def numbered() -> Iterator[Row]:
        line = 1
        try:
            for cells in reader:
                yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            overlong = "field limit" in str(error)
            cause = "A cell is too long, or its" if overlong else "A cell's"
            raise InputError(f"Line {line}: {cause} quotation marks do not pair up.") from None

    return columns.filled(numbered())


def _unguarded(cell: str) -> str:
    if SPREADSHEET_ERROR.fullmatch(cell):
        return NotText(f"the error {cell}")
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


__all__ = ["Reading", "format_terms", "parse_terms", "read_file", "write_file"]

_SUFFIXES = (".tmx", ".csv", ".tsv", ".txt", ".xlsx")


def read_file(
    path: Path,
    source: str | None = None,
    target: str | None = None,
    *,
    terms: bool = False,
    encoding: str | None = None,
    sheet: str | None = None,
) -> EntryCollector:
    """Every entry of the file, checked, or an error that names the first bad line."""
    suffix = _suffix(path)
    reading = EntryCollector(
        source and canonical(source), target and canonical(target), terms=terms
    )
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {str(error.strerror).lower()}.") from None
    try:
        if len(data) > MAX_BYTES:
            raise LimitError(f"It is over the limit of {MAX_BYTES // 10**6} MB.")
        if not data:
            raise InputError("It is empty.")
        if suffix == ".tmx":
            from quickturn.translation.memory.tmx import read_tmx

            read_tmx(data, reading, encoding)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.workbook import read_workbook

            read_workbook(data, reading, sheet)
        else:
            read_delimited(data, reading, encoding)
        reading.finish()
    except InputError as error:
        raise type(error)(f"Cannot import {path}. {error}") from None
    return reading


def write_file(path: Path, entries: Sequence[Entry]) -> None:
    """Writes the format that the suffix names. `path` changes only once the file is whole."""
    suffix = _suffix(path)
    if not entries:
        raise InputError("There are no entries to export.")
    with replacing(path) as file:
        if suffix == ".tmx":
            from quickturn.translation.memory.tmx import write_tmx

            write_tmx(file, entries)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.workbook import write_workbook

            write_workbook(file, table(entries))
        else:
            write_delimited(file, table(entries), "," if suffix == ".csv" else "\t")


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    return path.suffix.lower()
