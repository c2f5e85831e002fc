"""The ZIP archive of a DOCX or xlsx file."""

import io
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from lxml import etree

from quickturn.documents.formats import limits

Element = etree._Element

_ENCRYPTED_FLAG = 1
_LISTING = b"PK\x01\x02"  # opens each entry of the archive's directory


def local(element: Element) -> str:
    """Its name without the namespace, which differs between strict and transitional files."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def sibling_tag(element: Element, name: str) -> str:
    """`name` in the element's namespace."""
    return str(element.tag).removesuffix(local(element)) + name


class Package:
    def __init__(self, data: bytes) -> None:
        self._kept: dict[str, Element] = {}
        self._elements: dict[str, int] = {}
        # zipfile would first make an object of each, and a file has room for two million.
        limits.check_count(data.count(_LISTING), limits.MAX_MEMBERS, "parts")
        with _damage_explained():
            self._archive = ZipFile(io.BytesIO(data))
            self._members = {member.filename: member for member in self._archive.infolist()}
            self._check()
        if "[Content_Types].xml" not in self._members:
            raise limits.unsupported("it is an archive, but not one of Word or Excel")
        types = self.parse("[Content_Types].xml")
        named = {str(e.get("PartName")).lower(): e.get("ContentType", "") for e in types}
        defaults = {str(e.get("Extension")).lower(): e.get("ContentType", "") for e in types}
        self._types = {
            name: named.get(f"/{name.lower()}") or defaults.get(name.rpartition(".")[2].lower(), "")
            for name in self._members
        }

    def _check(self) -> None:
        members = self._archive.infolist()
        # zipfile never unpacks more than a member declares, so these sizes can be trusted.
        size = sum(member.file_size for member in members)
        limits.check_bytes(size, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise limits.encrypted()
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise limits.corrupt("it is compressed in a way that Office does not use")

    def names(self, *kinds: str) -> list[str]:
        """The parts whose content types end in these patterns, kind by kind."""
        return [
            name
            for kind in kinds
            for name, content_type in self._types.items()
            if re.search(rf"[./](?:{kind})\+xml$", content_type)
        ]

    def verify(self, kinds: tuple[str, ...]) -> None:
        """Refuses it now, and not when the work is done, if it is too large or a part is bad."""
        size = sum(self._members[name].file_size for name in self.names(*kinds))
        limits.check_bytes(size, limits.MAX_XML_BYTES, "Unpacked, its text is")
        with _damage_explained():
            if name := self._archive.testzip():
                raise limits.corrupt(f"its part {name} is damaged")

    def parse(self, name: str) -> Element:
        limits.check_bytes(self._members[name].file_size, limits.MAX_XML_BYTES, "A part of it is")
        parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True)
        with _damage_explained(), self._archive.open(name) as part:
            blocks = iter(lambda: part.read(1 << 20), b"")
            self._elements[name] = sum(block.count(b"<") - block.count(b"</") for block in blocks)
        limits.check_count(sum(self._elements.values()), limits.MAX_XML_ELEMENTS, "XML elements")
        try:
            with _damage_explained(), self._archive.open(name) as part:
                tree = etree.parse(part, parser)
        except etree.XMLSyntaxError as error:
            if "depth" in str(error):
                raise limits.too_deep() from None
            raise limits.corrupt(f"its part {name} is not valid XML") from None
        if tree.docinfo.doctype:
            raise limits.corrupt(f"its part {name} has a DTD, which Office does not allow")
        return tree.getroot()

    def keep(self, name: str, root: Element) -> Element:
        """Whatever is done to the tree will be saved."""
        return self._kept.setdefault(name, root)

    def save(self) -> bytes:
        output = io.BytesIO()
        with ZipFile(output, "w") as archive:
            for name, member in self._members.items():
                copy = ZipInfo(name, member.date_time)
                copy.compress_type, copy.external_attr = member.compress_type, member.external_attr
                with archive.open(copy, "w") as part:
                    if name in self._kept:
                        tree = self._kept.pop(name).getroottree()
                        tree.write(part, encoding="UTF-8", xml_declaration=True, standalone=True)
                    else:
                        with self._archive.open(member) as source:
                            shutil.copyfileobj(source, part)
        return output.getvalue()


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, EOFError, NotImplementedError, OSError, ValueError, zlib.error):
        raise limits.corrupt("its archive is damaged or cut short") from None
