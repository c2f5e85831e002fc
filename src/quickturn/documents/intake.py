"""Opens the file of an order, or says why it cannot be translated. Everything here blocks."""

import html
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from quickturn.documents.formats import MAX_BYTES, Original, open_file
from quickturn.documents.messages import FileOrder
from quickturn.documents.names import SUFFIXES, image_output, is_image, output_suffix, suffix_of
from quickturn.runtime.errors import InputError, LimitError
from quickturn.runtime.files import read_start
from quickturn.text.languages import canonical

_TAG = re.compile(r"<(?:(br)\b)?[^<>]*>")


def read_file(path: Path) -> bytes:
    with suppress(OSError):  # reading it says why
        check_size(path.stat().st_size, str(path))
    data = read_start(path, MAX_BYTES + 1)
    check_size(len(data), str(path))
    return data


def check_file(data: bytes, order: FileOrder, languages: Sequence[str]) -> None:
    check_size(len(data), order.name)
    if is_image(order.name):
        from quickturn.documents.images.files import check_image

        check_image(data, order.name)
        image_output(order.name, order.suffix)
    else:
        open_document(data, order, languages)


def open_document(data: bytes, order: FileOrder, languages: Sequence[str]) -> Original:
    """`languages` are those to expect, if the order names no source."""
    if suffix_of(order.name) not in SUFFIXES:
        message = f"{order.name} is unsupported: its name must end in one of {', '.join(SUFFIXES)}."
        raise InputError(message, code="unsupported_file")
    expected = []
    for tag in [order.options.source] if order.options.source else languages:
        with suppress(InputError):  # a language that only speech has
            expected.append(canonical(tag))
    original = open_file(data, order.name, languages=expected, encoding=order.encoding)
    output_suffix(order.name, original.suffixes, order.suffix)
    return original


def words_of(passage: str, format: str) -> str:
    """A passage as plain text on one line."""
    if format == "html":
        passage = html.unescape(_TAG.sub(lambda tag: " " if tag[1] else "", passage))
    return " ".join(passage.split())


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        message = f"{name} is over the limit of {MAX_BYTES // 10**6} MB."
        raise LimitError(message, code="request_too_large")
