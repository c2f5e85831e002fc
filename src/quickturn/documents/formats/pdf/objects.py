"""Reads a PDF's objects without trusting their types, and names those that new content uses."""

import re
from copy import copy
from decimal import Decimal
from typing import Any, Literal

from pikepdf import Array, Dictionary, Name, Object, Pdf, Stream

from quickturn.documents.formats import limits
from quickturn.documents.formats.pdf.elements import Rect

ResourceKind = Literal["/Font", "/ColorSpace", "/Pattern", "/ExtGState", "/XObject"]


def entry(holder: Any, *keys: str) -> Any:
    """Return what lies under some keys of nested dictionaries, or None."""
    for key in keys:
        if not isinstance(holder, Dictionary | Stream):
            return None
        holder = holder.get(key)
    return holder


def items_of(array: Any) -> list[Any]:
    """Return the items of an array, or none if it is something else."""
    return list(array) if isinstance(array, Array) else []


def number_of(value: Any, default: float = 0) -> float:
    """Return a number, or `default` if it is something else."""
    return float(value) if isinstance(value, int | float | Decimal) else default


def name_of(value: Any) -> str:
    """Return a name as it is written, with its slash, or "" if it is something else."""
    return value.unparse().decode("latin_1") if isinstance(value, Name) else ""


def rect_of(array: Any) -> Rect | None:
    """Return a rectangle, whichever two corners it is given by."""
    values = [number_of(value) for value in items_of(array)]
    if len(values) != 4:
        return None
    left, right = sorted(values[::2])
    low, high = sorted(values[1::2])
    return Rect(left, low, right, high)


def resource(resources: Any, kind: str, name: bytes) -> Any:
    """Return the resource that some content names, or None."""
    return entry(resources, kind, name.decode("utf-8", "surrogateescape")) if name[1:] else None


def page_content(page: Any) -> bytes:
    """Return a page's content, which may lie in several streams."""
    contents = entry(page, "/Contents")
    return joined_content(items_of(contents) or [contents])


def joined_content(streams: list[Any]) -> bytes:
    """Unpack and join streams of content, within the limit on their size."""
    parts = []
    size = 0
    for stream in streams:
        if isinstance(stream, Stream):
            parts.append(stream.read_bytes())
            size += len(parts[-1])
            limits.check_bytes(size, limits.MAX_DRAWING_BYTES, "Unpacked, a page of it is")
    return b"\n".join(parts)


class SharedResources:
    """Gives fonts, colour spaces and the like names that mean the same on every page.

    The file's own names hold only within one page or form, and a translation may be set in another.
    """

    def __init__(self, pdf: Pdf) -> None:
        self._pdf = pdf
        self._names: dict[object, bytes] = {}
        self._resources: dict[bytes, tuple[ResourceKind, Object]] = {}
        # The file may be an earlier result, with such names of its own.
        self._generation = int(number_of(entry(pdf.trailer, "/Size"), len(pdf.objects)))
        self._pattern = re.compile(rb"/Qt%dx\d+" % self._generation)

    def name(self, kind: ResourceKind, value: Object) -> bytes:
        """Return a resource's name, with its slash."""
        key = (kind, value.objgen if value.is_indirect else value.unparse())
        if key not in self._names:
            self._names[key] = b"/Qt%dx%d" % (self._generation, len(self._names))
            shared = value if value.is_indirect else self._pdf.make_indirect(copy(value))
            self._resources[self._names[key]] = (kind, shared)
        return self._names[key]

    def extended(self, resources: Any, content: bytes) -> Dictionary:
        """Return a copy of a page's or a form's resources, with those that `content` needs."""
        extended = copy_of(resources)
        copies: dict[str, Dictionary] = {}
        for name in sorted(set(self._pattern.findall(content)) & self._resources.keys()):
            kind, value = self._resources[name]
            if kind not in copies:
                copies[kind] = copy_of(entry(resources, kind))
            copies[kind][name.decode()] = value
        for copied_kind, own in copies.items():
            extended[copied_kind] = own
        return extended


def copy_of(dictionary: Any) -> Dictionary:
    """Return a shallow copy of a dictionary, or an empty one if it is something else."""
    return copy(dictionary) if isinstance(dictionary, Dictionary) else Dictionary()
