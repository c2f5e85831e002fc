"""Office Open XML: the archive, runs of text and drawings that Word and Excel files share.

Only the parts with text are parsed, and only their text is changed.
"""

import io
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from lxml import etree

from quickturn.documents.formats import limits
from quickturn.documents.formats.inline import Inline, Wrapper, WrapperEdge, Wrappers, with_edges
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument

Element = etree._Element  # lxml has no public name for the type


def local_name(element: Element) -> str:
    """Return an element's name without its namespace, which differs in Office's strict files."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def qualify(element: Element, name: str) -> str:
    """Return the name of a tag or an attribute in the element's namespace."""
    return str(element.tag).removesuffix(local_name(element)) + name


def get_attribute(element: Element, name: str) -> str:
    """Return an attribute that is in the element's own namespace, or "" if it is missing."""
    return element.get(qualify(element, name), "")


def has_style(properties: Element, tag: str, pattern: re.Pattern[str]) -> bool:
    """Whether the style that `properties` name in their child `tag` matches the pattern."""
    style = next(properties.iterchildren(f"{{*}}{tag}"), None)
    return style is not None and bool(pattern.fullmatch(get_attribute(style, "val")))


# The archive

_CONTENT_TYPES = "[Content_Types].xml"
_ENCRYPTED_FLAG = 1
_DIRECTORY_ENTRY = b"PK\x01\x02"


class OfficePackage:
    """The ZIP archive of a .docx or .xlsx file. Parts that are not edited are copied as they are.

    Parts are chosen by `kinds`: patterns for the end of their content type, before "+xml".
    """

    def __init__(self, data: bytes) -> None:
        self._edited: dict[str, Element] = {}
        self._element_counts: dict[str, int] = {}  # of each part that has been parsed
        # zipfile would first make an object of each member, and a file has room for two million.
        limits.check_count(data.count(_DIRECTORY_ENTRY), limits.MAX_MEMBERS, "parts")
        with _reporting_damage():
            self._archive = ZipFile(io.BytesIO(data))
            self._members = {member.filename: member for member in self._archive.infolist()}
            self._check_members()
        if _CONTENT_TYPES not in self._members:
            raise limits.unsupported("it is an archive, but not one of Word or Excel")
        self._content_types = self._read_content_types()

    def _check_members(self) -> None:
        members = self._archive.infolist()
        # zipfile never unpacks more than a member declares, so these sizes can be trusted.
        size = sum(member.file_size for member in members)
        limits.check_bytes(size, limits.MAX_UNPACKED_BYTES, "Unpacked, it is")
        if any(member.flag_bits & _ENCRYPTED_FLAG for member in members):
            raise limits.encrypted()
        if any(member.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for member in members):
            raise limits.corrupt("it is compressed in a way that Office does not use")

    def _read_content_types(self) -> dict[str, str]:
        by_part = {}
        by_extension = {}
        for entry in self.parse(_CONTENT_TYPES):
            by_part[str(entry.get("PartName")).lower()] = entry.get("ContentType", "")
            by_extension[str(entry.get("Extension")).lower()] = entry.get("ContentType", "")
        types = {}
        for name in self._members:
            extension = name.rpartition(".")[2].lower()
            types[name] = by_part.get(f"/{name.lower()}") or by_extension.get(extension, "")
        return types

    def part_names(self, *kinds: str) -> list[str]:
        """List the parts of these kinds, kind by kind."""
        return [
            name
            for kind in kinds
            for name, content_type in self._content_types.items()
            if re.search(rf"[./](?:{kind})\+xml$", content_type)
        ]

    def verify(self, kinds: Sequence[str]) -> None:
        """Refuse the file if the parts of these kinds are too large, or if any part is damaged.

        Damage in a part that is only copied would otherwise show after the work is done.
        """
        size = sum(self._members[name].file_size for name in self.part_names(*kinds))
        limits.check_bytes(size, limits.MAX_XML_BYTES, "Unpacked, its text is")
        with _reporting_damage():
            if name := self._archive.testzip():
                raise limits.corrupt(f"its part {name} is damaged")

    def parse(self, name: str) -> Element:
        """Parse a part. Changes to its tree are saved only if it is then given to `keep`."""
        limits.check_bytes(self._members[name].file_size, limits.MAX_XML_BYTES, "A part of it is")
        self._element_counts[name] = self._count_elements(name)
        elements = sum(self._element_counts.values())
        limits.check_count(elements, limits.MAX_XML_ELEMENTS, "XML elements")
        parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True)
        try:
            with _reporting_damage(), self._archive.open(name) as part:
                tree = etree.parse(part, parser)
        except etree.XMLSyntaxError as error:
            if "depth" in str(error):
                raise limits.too_deep() from None
            raise limits.corrupt(f"its part {name} is not valid XML") from None
        if tree.docinfo.doctype:
            raise limits.corrupt(f"its part {name} has a DTD, which Office does not allow")
        return tree.getroot()

    def _count_elements(self, name: str) -> int:
        count = 0
        with _reporting_damage(), self._archive.open(name) as part:
            while block := part.read(1 << 20):
                count += block.count(b"<") - block.count(b"</")
        return count

    def keep(self, name: str, root: Element) -> Element:
        """Make a tree the one that is saved for a part, unless it has one. Return the one kept."""
        return self._edited.setdefault(name, root)

    def edit(self, *kinds: str) -> list[Element]:
        """Parse the parts of these kinds. Whatever is done to their trees will be saved."""
        return [self.keep(name, self.parse(name)) for name in self.part_names(*kinds)]

    def save(self) -> bytes:
        """Return the archive with its edited parts. Call it once: it frees their trees."""
        output = io.BytesIO()
        with ZipFile(output, "w") as archive:
            for name, member in self._members.items():
                copy = ZipInfo(name, member.date_time)
                copy.compress_type = member.compress_type
                copy.external_attr = member.external_attr
                with archive.open(copy, "w") as part:
                    if name in self._edited:
                        tree = self._edited.pop(name).getroottree()
                        tree.write(part, encoding="UTF-8", xml_declaration=True, standalone=True)
                    else:
                        with self._archive.open(member) as source:
                            shutil.copyfileobj(source, part)
        return output.getvalue()


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (BadZipFile, EOFError, NotImplementedError, OSError, ValueError, zlib.error):
        raise limits.corrupt("its archive is damaged or cut short") from None


# The document

_DRAWINGS = "drawing|chart|chartex|chartshapes|diagramData|diagramDrawing"
_PROPERTIES = "core-properties"


class OfficeDocument(SegmentedDocument):
    """What Word and Excel files share: paragraphs, pictures' descriptions, charts, properties."""

    format = "html"

    def __init__(self, data: bytes, suffix: str, main_kind: str, kinds: Sequence[str]) -> None:
        """`kinds` are those of all the parts that the subclass will parse."""
        super().__init__(suffix)
        self.package = OfficePackage(data)
        if not self.package.part_names(main_kind):
            raise limits.corrupt(f"it lacks the main part of a {suffix} file")
        self.package.verify((*kinds, _DRAWINGS, _PROPERTIES))

    def add_paragraph(self, paragraph: Element, *, is_title: bool = False) -> None:
        """Add an element that holds runs."""
        editor = _RunEditor(paragraph)
        self.add_inlines(editor.read(), editor.write, is_title=is_title)

    def add_element_text(self, element: Element) -> None:
        """Add an element that holds plain text."""
        self.add_text(element.text or "", partial(setattr, element, "text"))

    def add_attributes(self, element: Element, *names: str) -> None:
        """Add the values of these attributes, where the element has them."""
        for name in names:
            self.add_text(element.get(name, ""), partial(element.set, name))

    def add_picture_descriptions(self, root: Element) -> None:
        """Add the alternative text of every picture and shape in a part."""
        for picture in root.iter("{*}docPr", "{*}cNvPr"):
            self.add_attributes(picture, "descr", "title")

    def add_drawings_and_properties(self) -> None:
        """Add the text of shapes, charts and diagrams, and the file's title and subject."""
        for root in self.package.edit(_DRAWINGS):
            for paragraph in list(root.iter("{*}p")):
                self.add_paragraph(paragraph)
            for cache in root.iter("{*}strCache", "{*}multiLvlStrCache", "{*}strLit"):
                for value in cache.iter("{*}v"):
                    self.add_cached_value(value)
            self.add_picture_descriptions(root)
        for root in self.package.edit(_PROPERTIES):
            for field in root.iterchildren("{*}title", "{*}subject"):
                self.add_element_text(field)

    def add_cached_value(self, value: Element) -> None:
        """Add a stored copy of a cell's text, such as a chart's label."""
        self.add_element_text(value)

    def serialise(self, output: OutputOptions) -> bytes:
        return self.package.save()


# Runs. A run is a stretch of a paragraph in one style. Word, Excel and drawings write them alike.

CODE_STYLE = re.compile(
    r"(?i)(?:html|source|inline)?(?:code|verbatim|preformatted|sourcetext|keyboard|typewriter)"
    r"(?:char|text|block)?\d*|\w+(?-i:Tok)"
)
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_CONTAINERS = frozenset(
    ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "sdtContent", "fldSimple", "dir")
)
_BREAKS = frozenset(("br", "cr", "tab", "ptab"))
_ATOMS = frozenset(("sym", "object", "oMath", "fld", "ruby", "pgNum", "t"))  # "t" is in code
_HYPHENS = {"noBreakHyphen": "\u2011", "softHyphen": ""}
_STALE = frozenset(("proofErr", "lastRenderedPageBreak", "rPh"))  # they describe the old words
# Runs that differ only in these look alike, and editing or conversion scatters them everywhere.
_INVISIBLE = frozenset(("lang", "noProof", "spacing", "kern", "w", "webHidden", "rtl", "cs"))
_INVISIBLE_ATTRIBUTES = ("hint", "lang", "altLang", "dirty", "err", "noProof")
# Other fields show a number, a date or data, which Word works out again.
_TEXT_FIELD = re.compile(r"\s*(?:HYPERLINK|REF|FORMTEXT|TOC|TITLE|SUBJECT|MACROBUTTON)\b", re.I)


class _RunStyle(NamedTuple):
    """The value of a wrapper that is a style."""

    run: Element  # the first that had it


class _TextField(NamedTuple):
    """The value of a wrapper that is a field, whose result is translated."""

    opening: list[Inline]  # from its start, through its instruction, to where its result starts
    closing: Inline


@dataclass(slots=True)
class _SourceElement:
    """The value of an inline: its element, and its run unless it lies between runs."""

    element: Element
    run: Element | None = None


class _RunEditor:
    """Reads a paragraph's runs as inlines, and replaces them with those of its translation."""

    __slots__ = ("_default_style", "_paragraph", "_text_tag")

    def __init__(self, paragraph: Element) -> None:
        self._paragraph = paragraph
        self._text_tag = "t"  # "delText" in a tracked deletion
        self._default_style: Wrapper | None = None

    def read(self) -> list[Inline]:
        inlines = _group_fields(list(self._read_children(self._paragraph, (), {})))
        characters = Counter[Wrapper]()
        for inline in inlines:
            if inline.kind == "text":
                characters[inline.wrappers[-1]] += len(inline.text)
        if characters:  # the commonest style needs no tag, and goes to words that get none
            self._default_style = characters.most_common(1)[0][0]
        for index, inline in enumerate(inlines):
            if inline.wrappers and inline.wrappers[-1] is self._default_style:
                inlines[index] = inline.with_wrappers(inline.wrappers[:-1])
        return inlines

    def _read_children(
        self, parent: Element, wrappers: Wrappers, styles: dict[Hashable, Wrapper]
    ) -> Iterator[Inline]:
        """`styles` holds the wrapper for each `_appearance` in the paragraph so far."""
        for child in parent:
            name = local_name(child)
            if name == "r":
                yield from self._read_run(child, wrappers, styles)
            elif name in _CONTAINERS and _has_text(child):
                if name == "fldSimple" and not _TEXT_FIELD.match(get_attribute(child, "instr")):
                    yield Inline("atom", "", wrappers, _SourceElement(child))
                else:
                    container = Wrapper(child, is_link=name in ("hyperlink", "sdt"))
                    yield from self._read_children(child, (*wrappers, container), styles)
            elif wrappers and name.endswith("Pr"):
                continue  # a container's properties, which `write` copies with it
            elif name not in _STALE:
                yield _non_text(name, wrappers, _SourceElement(child))

    def _read_run(
        self, run: Element, wrappers: Wrappers, styles: dict[Hashable, Wrapper]
    ) -> Iterator[Inline]:
        properties = _properties_of(run)
        appearance = () if properties is None else _appearance(properties)
        if appearance not in styles:
            styles[appearance] = Wrapper(_RunStyle(run))
        wrappers = (*wrappers, styles[appearance])
        is_code = properties is not None and has_style(properties, "rStyle", CODE_STYLE)
        for child in run:
            if child is properties:
                continue
            name = local_name(child)
            source = _SourceElement(child, run)
            if name in ("t", "delText") and not is_code:
                self._text_tag = name
                yield Inline("text", child.text or "", wrappers, source)
            elif name in _HYPHENS and not is_code:
                yield Inline("text", _HYPHENS[name], wrappers, source)
            elif name not in _STALE:
                yield _non_text(name, wrappers, source)

    def write(self, inlines: Sequence[Inline]) -> None:
        assert self._default_style
        del self._paragraph[:]
        parents = [self._paragraph]
        styles = [self._default_style.value]
        for item in with_edges(inlines):
            if not isinstance(item, WrapperEdge):
                self._append(parents[-1], item, styles[-1])
                continue
            value = item.wrapper.value
            if isinstance(value, _RunStyle):
                if item.opens:
                    styles.append(value)
                else:
                    styles.pop()
            elif isinstance(value, _TextField):
                parts = value.opening if item.opens else [value.closing]
                for part in parts:
                    self._append(parents[-1], part, styles[-1], copy=True)
            elif item.opens:
                parents.append(_add_container_like(parents[-1], value))
            else:
                parents.pop()

    def _append(
        self, parent: Element, inline: Inline, style: _RunStyle, *, copy: bool = False
    ) -> None:
        if inline.kind == "text":
            run = _add_run_like(parent, style.run)
            text = etree.SubElement(run, qualify(run, self._text_tag))
            text.text = inline.text
            if "drawingml" not in str(run.tag):  # whose schema has no such attribute
                text.set(_XML_SPACE, "preserve")
        elif isinstance(inline.value, list):  # a whole field
            for part in inline.value:
                self._append(parent, part, style)
        else:
            source = inline.value
            holder = parent if source.run is None else _add_run_like(parent, source.run)
            # Moved and not copied: a text box's paragraphs are translated where they are.
            holder.append(deepcopy(source.element) if copy else source.element)


def _has_text(element: Element) -> bool:
    return any(text.text for text in element.iter("{*}t"))


def _properties_of(run: Element) -> Element | None:
    return run[0] if len(run) and local_name(run[0]) == "rPr" else None


def _non_text(name: str, wrappers: Wrappers, source: _SourceElement) -> Inline:
    """Make a break, an atom or a marker of an element that is not translated."""
    if name in _BREAKS:
        return Inline("break", "", wrappers, source)
    is_inline_picture = name == "drawing" and source.element.find("{*}inline") is not None
    return Inline("atom" if is_inline_picture or name in _ATOMS else "marker", "", wrappers, source)


def _appearance(properties: Element) -> tuple[Hashable, ...]:
    """Return a key that is equal for runs that look alike."""
    key: list[Hashable] = []
    for element in properties.iter("{*}*"):
        name = local_name(element)
        attributes = sorted(
            item for item in element.items() if not item[0].endswith(_INVISIBLE_ATTRIBUTES)
        )
        if name not in _INVISIBLE and (attributes or name not in ("rPr", "rFonts")):
            key.append((name, *attributes))
    return tuple(key)


def _add_run_like(parent: Element, run: Element) -> Element:
    """Append an empty run with the properties of another."""
    copy = etree.SubElement(parent, run.tag)
    properties = _properties_of(run)
    if properties is not None:
        copy.append(deepcopy(properties))
    return copy


def _add_container_like(parent: Element, container: Element) -> Element:
    """Append an empty link, revision or control with the properties of another."""
    copy = etree.SubElement(parent, container.tag, container.attrib)
    copy.extend(deepcopy(child) for child in container if local_name(child).endswith("Pr"))
    return copy


def _group_fields(inlines: list[Inline]) -> list[Inline]:
    """Make each field that ends in this paragraph a wrapper of its words, or else one atom."""
    grouped: list[Inline] = []
    starts: list[int] = []  # of the fields that are open, as indexes into `grouped`
    result_starts: dict[int, int] = {}  # by the start of their field
    for inline in inlines:
        index = len(grouped)
        grouped.append(inline)
        if local_name(inline.value.element) != "fldChar":
            continue
        step = get_attribute(inline.value.element, "fldCharType")
        if step == "begin":
            starts.append(index)
        elif starts and step == "separate":
            result_starts.setdefault(starts[-1], index + 1)
        elif starts:
            start = starts.pop()
            result = result_starts.pop(start, index)
            grouped[start:] = _group_field(grouped[start:result], grouped[result:index], inline)
    return grouped


def _group_field(opening: list[Inline], result: list[Inline], closing: Inline) -> list[Inline]:
    outside = opening[0].wrappers[:-1]
    whole = [*opening, *result, closing]
    if any(inline.wrappers[: len(outside)] != outside for inline in whole):
        return whole  # it crosses the edge of a link or a revision, so its parts stay markers
    has_words = any(inline.text.strip() for inline in result)
    if has_words and _TEXT_FIELD.match(_instruction(opening)):
        if any(inline.kind != "marker" for inline in opening):
            return whole
        inside = (*outside, Wrapper(_TextField(opening, closing), is_link=True))
        return [inline.with_wrappers(inside + inline.wrappers[len(outside) :]) for inline in result]
    parts = [inline._replace(kind="marker") for inline in whole]
    return [Inline("atom" if result else "marker", "", outside, parts)]


def _instruction(opening: Sequence[Inline]) -> str:
    """Return a field's instruction, such as `HYPERLINK "https://example.com"`."""
    elements = (part.value.element for part in opening if isinstance(part.value, _SourceElement))
    return "".join(element.text or "" for element in elements if local_name(element) == "instrText")
