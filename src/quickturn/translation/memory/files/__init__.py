"""Entries from and to TMX, CSV, TSV and xlsx files, and DeepL's inline lists."""

from collections.abc import Sequence
from pathlib import Path

from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import replacing
from quickturn.text.languages import canonical
from quickturn.translation.memory.entries import Entry
from quickturn.translation.memory.files import delimited
from quickturn.translation.memory.files.columns import table
from quickturn.translation.memory.files.delimited import format_terms, parse_terms
from quickturn.translation.memory.files.reading import MAX_BYTES, Reading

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
) -> Reading:
    """Every entry of the file, checked, or an error that names the first bad line."""
    suffix = _suffix(path)
    reading = Reading(source and canonical(source), target and canonical(target), terms=terms)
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
            from quickturn.translation.memory.files.tmx import read_tmx

            read_tmx(data, reading, encoding)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.files.workbook import read_workbook

            read_workbook(data, reading, sheet)
        else:
            delimited.read_delimited(data, reading, encoding)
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
            from quickturn.translation.memory.files.tmx import write_tmx

            write_tmx(file, entries)
        elif suffix == ".xlsx":
            from quickturn.translation.memory.files.workbook import write_workbook

            write_workbook(file, table(entries))
        else:
            delimited.write_delimited(file, table(entries), "," if suffix == ".csv" else "\t")


def _suffix(path: Path) -> str:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"The name of {path} must end in one of {', '.join(_SUFFIXES)}.")
    return path.suffix.lower()
