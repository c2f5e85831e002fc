"""The file formats: each opens a file as passages, and writes it again with their translations.

To add a format, write a module with `open_document(file: InputFile) -> SegmentedDocument` and give
it a row in `FORMATS`. A module is imported only when a file of its format is opened, because most
of them need an optional library.
"""

import threading
from dataclasses import dataclass
from importlib import import_module
from pathlib import PurePath
from typing import Any

from quickturn.documents.formats import limits
from quickturn.documents.formats.segments import InputFile, OutputOptions, SegmentedDocument
from quickturn.runtime.errors import InputError

__all__ = ["FORMAT_BY_SUFFIX", "OutputOptions", "SegmentedDocument", "open_file"]


@dataclass(frozen=True)
class FileFormat:
    """A format that can be translated, and the module of this package that reads and writes it."""

    module: str
    suffixes: tuple[str, ...]
    is_text: bool
    is_monolingual: bool = False  # a locale file whose translation is a file of the same keys


FORMATS = (
    FileFormat("plain_text", (".txt",), is_text=True),
    FileFormat("markdown", (".md", ".markdown"), is_text=True),
    FileFormat("html", (".html", ".htm", ".xhtml"), is_text=True),
    FileFormat("subtitles", (".srt", ".vtt"), is_text=True),
    FileFormat("substation", (".ass", ".ssa"), is_text=True),
    FileFormat("csv", (".csv", ".tsv"), is_text=True),
    FileFormat("locale.json", (".json",), is_text=True, is_monolingual=True),
    FileFormat("locale.yaml", (".yaml", ".yml"), is_text=True, is_monolingual=True),
    FileFormat("locale.po", (".po", ".pot"), is_text=True),
    FileFormat("locale.xliff", (".xlf", ".xliff"), is_text=True),
    FileFormat("word", (".docx",), is_text=False),
    FileFormat("excel", (".xlsx",), is_text=False),
    FileFormat("powerpoint", (".pptx",), is_text=False),
    FileFormat("epub", (".epub",), is_text=False),
    FileFormat("pdf", (".pdf",), is_text=False),
)
FORMAT_BY_SUFFIX = {suffix: format for format in FORMATS for suffix in format.suffixes}

# Files are opened in threads, and two that enter a package such as Babel's at once can deadlock.
_IMPORTING = threading.Lock()
_COMPOUND_FILE = b"\xd0\xcf\x11\xe0"  # holds both Office's old formats and encrypted new ones
_BINARY_SIGNATURES = (
    b"PK\x03\x04", b"%PDF-", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"\x1f\x8b", b"{\\rtf",
)  # fmt: skip


def open_file(data: bytes, name: str, **fields: Any) -> SegmentedDocument:
    """Open a file in the format that its name gives, or raise an error that names the file.

    `fields` are the others of `InputFile`.
    """
    file = InputFile(data, PurePath(name).suffix.lower(), **fields)
    try:
        format = _checked_format(file)
        with _IMPORTING:
            module = import_module(f"{__name__}.{format.module}")
        document: SegmentedDocument = module.open_document(file)
    except InputError as error:
        raise type(error)(f"Cannot translate {name}. {error}", code=error.code) from None
    return document


def _checked_format(file: InputFile) -> FileFormat:
    """Return the file's format, unless its size or its first bytes rule it out."""
    format = FORMAT_BY_SUFFIX.get(file.suffix)
    if format is None:
        raise limits.unsupported(f"its name must end in one of {', '.join(FORMAT_BY_SUFFIX)}")
    limits.check_bytes(len(file.data), limits.MAX_BYTES)
    if file.data.startswith(_COMPOUND_FILE):
        if "EncryptedPackage".encode("utf-16-le") in file.data:
            raise limits.encrypted()
        raise limits.unsupported("it is in Office's old format. Save it as .docx, .xlsx or .pptx")
    if format.is_text:
        if file.data.startswith(_BINARY_SIGNATURES):
            raise limits.unsupported(f"it is not the text that its name, {file.suffix}, says")
        limits.check_bytes(len(file.data), limits.MAX_TEXT_BYTES)
    return format
