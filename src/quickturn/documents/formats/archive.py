"""The ZIP archive of an Office file or an e-book, and the safe parsing of XML."""

import io
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from lxml import etree

from quickturn.documents.formats import limits

Element = etree._Element  # lxml has no public name for the type

_ENCRYPTED_FLAG = 1
_DIRECTORY_ENTRY = b"PK\x01\x02"


def local_name(element: Element) -> str:
    """Return an element's name without its namespace, which differs between a format's versions."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def qualify(element: Element, name: str) -> str:
    """Return the name of a tag or an attribute in the element's namespace."""
    return str(element.tag).removesuffix(local_name(element)) + name


def parse_xml(file: IO[bytes], subject: str, encoding: str | None = None) -> Element:
    """Parse XML without loading any DTD or entity. `subject` names it in an error."""
    parser = etree.XMLParser(
        encoding=encoding, resolve_entities=False, load_dtd=False, no_network=True
    )
    try:
        tree = etree.parse(file, parser)
    except etree.XMLSyntaxError as error:
        if "depth" in str(error):
            raise limits.too_deep() from None
        raise limits.corrupt(f"{subject} is not valid XML, at line {error.lineno}") from None
    declarations = tree.docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise limits.corrupt(f"{subject} has a DTD that declares entities, which are not read")
    return tree.getroot()


class Archive:
    """A ZIP archive to be saved again. Parts that are not edited are copied as they are."""

    def __init__(self, data: bytes) -> None:
        self._edited: dict[str, Element] = {}
        self._replaced: dict[str, bytes] = {}
        self._element_counts: dict[str, int] = {}  # of each part that has been parsed
        # zipfile would first make an object of each member, and a file has room for two million.
        limits.check_count(data.count(_DIRECTORY_ENTRY), limits.MAX_MEMBERS, "parts")
        with _reporting_damage():
            self._archive = ZipFile(io.BytesIO(data))
            self.members = {member.filename: member for member in self._archive.infolist()}
            self._check_members()

    def _check_members(self) -> None:
        members = self._archive.infolist()
        # zipfile never unpacks more than a member declares, so these sizes can be trusted.
        size = sum(member.file_size for member in members)
        limits.check_bytes(size, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise limits.encrypted()
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise limits.corrupt("it is compressed in a way that its format does not allow")

    def verify(self, text_parts: Iterable[str]) -> None:
        """Refuse the file if the parts that hold its text are too large, or if any is damaged.

        Damage in a part that is only copied would otherwise show after the work is done.
        """
        size = sum(self._member(name).file_size for name in text_parts)
        limits.check_bytes(size, limits.MAX_XML_BYTES, "Unpacked, its text is")
        with _reporting_damage():
            if name := self._archive.testzip():
                raise limits.corrupt(f"its part {name} is damaged")

    def read(self, name: str) -> bytes:
        """Return a part's bytes."""
        with _reporting_damage():
            return self._archive.read(self._member(name))

    def parse(self, name: str) -> Element:
        """Parse a part. Changes to its tree are saved only if it is then given to `keep`."""
        limits.check_bytes(self._member(name).file_size, limits.MAX_XML_BYTES, "A part of it is")
        self._element_counts[name] = self._count_elements(name)
        elements = sum(self._element_counts.values())
        limits.check_count(elements, limits.MAX_XML_ELEMENTS, "XML elements")
        with _reporting_damage(), self._archive.open(name) as part:
            return parse_xml(part, f"its part {name}")

    def _member(self, name: str) -> ZipInfo:
        if name not in self.members:
            raise limits.corrupt(f"it lacks its part {name[:200]}")
        return self.members[name]

    def _count_elements(self, name: str) -> int:
        count = 0
        with _reporting_damage(), self._archive.open(name) as part:
            while block := part.read(1 << 20):
                count += block.count(b"<") - block.count(b"</")
        return count

    def keep(self, name: str, root: Element) -> Element:
        """Make a tree the one that is saved for a part, unless it has one. Return the one kept."""
        return self._edited.setdefault(name, root)

    def edit_part(self, name: str) -> Element:
        """Return the tree that is saved for a part, which is parsed the first time."""
        if name not in self._edited:
            self._edited[name] = self.parse(name)
        return self._edited[name]

    def replace(self, name: str, data: bytes) -> None:
        """Make these bytes the ones that are saved for a part."""
        self._replaced[name] = data

    def save(self) -> bytes:
        """Return the archive with its edited parts. Call it once: it frees their trees."""
        output = io.BytesIO()
        with ZipFile(output, "w") as archive:
            for name, member in self.members.items():
                copy = ZipInfo(name, member.date_time)
                copy.compress_type = member.compress_type
                copy.external_attr = member.external_attr
                with archive.open(copy, "w") as part:
                    self._write_part(member, part)
        return output.getvalue()

    def _write_part(self, member: ZipInfo, part: IO[bytes]) -> None:
        name = member.filename
        if name in self._replaced:
            part.write(self._replaced.pop(name))
        elif name in self._edited:
            tree = self._edited.pop(name).getroottree()
            standalone = not tree.docinfo.doctype
            tree.write(part, encoding="UTF-8", xml_declaration=True, standalone=standalone)
        else:
            with self._archive.open(member) as source:
                shutil.copyfileobj(source, part)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, EOFError, NotImplementedError, OSError, ValueError, zlib.error):
        raise limits.corrupt("its archive is damaged or cut short") from None
