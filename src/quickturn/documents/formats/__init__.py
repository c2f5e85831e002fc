"""Opens a document as passages to translate, and writes it again with their translations."""

import codecs
from collections.abc import Collection
from pathlib import PurePath

from quickturn.documents.formats import limits
from quickturn.documents.formats.limits import MAX_BYTES
from quickturn.documents.formats.segments import Original, ScannedParagraph
from quickturn.documents.formats.segments import OutputOptions as _Target
from quickturn.runtime.errors import InputError
from quickturn.text.encoding import decode, detect_encoding

__all__ = ["MAX_BYTES", "SUFFIXES", "Original", "ScannedParagraph", "Target", "open_file"]

OutputOptions = _Target

_PAGES = (".html", ".htm", ".xhtml")
_MARKDOWN = (".md", ".markdown")
_OFFICE = (".docx", ".xlsx")
SUFFIXES = (".txt", *_MARKDOWN, *_PAGES, ".srt", ".vtt", ".csv", ".tsv", *_OFFICE, ".pdf")

_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds both the old formats and encrypted new ones
_BINARY = (b"PK\x03\x04", b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\x1f\x8b", b"{\\rtf")


def open_file(
    data: bytes, name: str, *, languages: Collection[str] = (), encoding: str | None = None
) -> Original:
    """`languages` are those that it may be in, which tells legacy encodings apart."""
    try:
        return _open(data, PurePath(name).suffix.lower(), languages, encoding)
    except InputError as error:
        raise type(error)(f"Cannot translate {name}. {error}", code=error.code) from None


def _open(data: bytes, suffix: str, languages: Collection[str], encoding: str | None) -> Original:
    if suffix not in SUFFIXES:
        raise limits.unsupported(f"its name must end in one of {', '.join(SUFFIXES)}")
    limits.check_bytes(len(data), MAX_BYTES)
    if data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise limits.encrypted()
        raise limits.unsupported("it is in Office's old format. Save it as .docx or .xlsx")
    if suffix in _OFFICE:
        return _open_office(data, suffix)
    if suffix == ".pdf":
        from quickturn.documents.formats.pdf import PdfFile

        return PdfFile(data)
    if data.startswith(_BINARY):
        raise limits.unsupported(f"it is not the text that its name, {suffix}, says")
    limits.check_bytes(len(data), limits.MAX_TEXT_BYTES)
    return _open_text(data, suffix, languages, encoding)


def _open_office(data: bytes, suffix: str) -> Original:
    from quickturn.documents.formats import excel, word
    from quickturn.documents.formats.ooxml import Package

    package = Package(data)
    if not package.names(word.MAIN if suffix == ".docx" else excel.MAIN):
        raise limits.corrupt(f"it lacks the main part of a {suffix} file")
    return word.WordDocument(package) if suffix == ".docx" else excel.Workbook(package)


def _open_text(
    data: bytes, suffix: str, languages: Collection[str], encoding: str | None
) -> Original:
    from quickturn.documents.formats import csv, html, plain_text, subtitles

    if suffix in _PAGES:
        encoding = encoding or html.declared_encoding(data)
    try:
        text = decode(data, encoding or detect_encoding(data, languages))
    except InputError as error:
        raise InputError(f"It is corrupt or not text. {error}", code="corrupt_file") from None
    _check_counts(text, suffix)
    # The output is UTF-8, and says so to the programs that were reading something else.
    marked = data.startswith(codecs.BOM_UTF8) or data != text.encode()
    if suffix in _PAGES:
        return html.Page(text, suffix, marked=data.startswith(codecs.BOM_UTF8))
    if suffix in _MARKDOWN:
        from quickturn.documents.formats.markdown import Markdown

        return Markdown(text, suffix, marked=data.startswith(codecs.BOM_UTF8))
    if suffix in (".srt", ".vtt"):
        return subtitles.Subtitles(text, suffix, marked=marked)
    return (plain_text.PlainText if suffix == ".txt" else csv.Table)(text, suffix, marked=marked)


def _check_counts(text: str, suffix: str) -> None:
    lines = max(map(text.count, "\r\n"))
    if suffix in (".csv", ".tsv"):
        limits.check_count(lines + max(map(text.count, ",;|\t")), limits.MAX_CELLS, "cells")
    elif suffix not in _PAGES:
        limits.check_count(lines, limits.MAX_LINES, "lines")
    if suffix not in (".txt", ".csv", ".tsv"):
        signs = "<*_~`[|&\\" if suffix in _MARKDOWN else "<{"
        limits.check_count(sum(map(text.count, signs)), limits.MAX_MARKS, "tags and marks")
