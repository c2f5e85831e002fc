"""The unpacked size of a PDF. PDFium has no limit, and needs twenty times a page in memory."""

import re
import zlib
from contextlib import suppress

from quickturn.documents.formats import limits

_START, _END = re.compile(rb"stream\r?\n"), b"endstream"
_MAX_LAYERS = 16
_NOT_DRAWING = re.compile(rb"/Subtype\s*+/(?!Form)|/Length1|/EmbeddedFile")  # pictures and fonts


def check_unpacked(data: bytes) -> None:
    """It sees streams that are only deflated and not encrypted, which is the usual form."""
    position = total = 0
    while (start := _START.search(data, position)) and (end := data.find(_END, start.end())) > 0:
        entries, position = data[position : start.start()].rpartition(b"obj")[2], end + len(_END)
        if not _NOT_DRAWING.search(entries):
            total += (size := _inflated_size(data[start.end() : end]))
            limits.check_bytes(size, limits.MAX_DRAWING_BYTES, "Unpacked, a page of it is")
            limits.check_bytes(total, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")


def _inflated_size(stream: bytes) -> int:
    """The largest of its layers, as a stream may be deflated again and again."""
    size = len(stream)
    with suppress(zlib.error):
        for _ in range(_MAX_LAYERS):
            stream = zlib.decompressobj().decompress(stream, limits.MAX_DRAWING_BYTES + 1)
            size = max(size, len(stream))
    return size
