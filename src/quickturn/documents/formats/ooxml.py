"""Office Open XML: the archive, runs of text and drawings that Office's files share.

Only the parts with text are parsed, and only their text is changed.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from lxml import etree

from quickturn.documents.formats import limits
from quickturn.documents.formats.archive import Archive, Element, local_name, qualify
from quickturn.documents.formats.inline import Inline, Wrapper, WrapperEdge, Wrappers, with_edges
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument

EAST_ASIAN_LOCALES = {"zh-Hans": "zh-CN", "zh-Hant": "zh-TW", "ja": "ja-JP", "ko": "ko-KR"}


def get_attribute(element: Element, name: str) -> str:
    """Return an attribute that is in the element's own namespace, or "" if it is missing."""
    return element.get(qualify(element, name), "")


def has_style(properties: Element, tag: str, pattern: re.Pattern[str]) -> bool:
    """Whether the style that `properties` name in their child `tag` matches the pattern."""
    style = next(properties.iterchildren(f"{{*}}{tag}"), None)
    return style is not None and bool(pattern.fullmatch(get_attribute(style, "val")))


def locale_of(language: str) -> str:
    """Return the tag by which Office knows a language."""
    return EAST_ASIAN_LOCALES.get(language, language)


# The archive

_CONTENT_TYPES = "[Content_Types].xml"


class OfficePackage(Archive):
    """The archive of a .docx, .xlsx or .pptx file.

    Parts are chosen by `kinds`: patterns for the end of their content type, before "+xml".
    """

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        if _CONTENT_TYPES not in self.members:
            raise limits.unsupported("it is an archive, but not one of Word, Excel or PowerPoint")
        self._content_types = self._read_content_types()

    def _read_content_types(self) -> dict[str, str]:
        by_part = {}
        by_extension = {}
        for entry in self.parse(_CONTENT_TYPES):
            by_part[str(entry.get("PartName")).lower()] = entry.get("ContentType", "")
            by_extension[str(entry.get("Extension")).lower()] = entry.get("ContentType", "")
        types = {}
        for name in self.members:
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

    def parse(self, name: str) -> Element:
        root = super().parse(name)
        if root.getroottree().docinfo.doctype:
            raise limits.corrupt(f"its part {name} has a DTD, which Office does not allow")
        return root

    def edit(self, *kinds: str) -> list[Element]:
        """Parse the parts of these kinds. Whatever is done to their trees will be saved."""
        return [self.edit_part(name) for name in self.part_names(*kinds)]

    def relationships(self, name: str) -> dict[str, str]:
        """Return the names of the parts that a part refers to, by the ids that it uses."""
        folder, file = posixpath.split(name)
        listing = posixpath.join(folder, "_rels", f"{file}.rels")
        parts = {}
        for link in self.parse(listing) if listing in self.members else ():
            path = posixpath.join("/", folder, link.get("Target", ""))
            parts[link.get("Id", "")] = posixpath.normpath(path).lstrip("/")
        return parts


# The document

_DRAWINGS = "drawing|chart|chartex|chartshapes|diagramData|diagramDrawing"
_PROPERTIES = "core-properties"


class OfficeDocument(SegmentedDocument):
    """What Office's files share: paragraphs, pictures' descriptions, charts, properties."""

    format = "html"

    def __init__(self, data: bytes, suffix: str, main_kind: str, kinds: Sequence[str]) -> None:
        """`kinds` are those of all the parts that the subclass will parse."""
        super().__init__(suffix)
        self.package = OfficePackage(data)
        if not self.package.part_names(main_kind):
            raise limits.corrupt(f"it lacks the main part of a {suffix} file")
        self.package.verify(self.package.part_names(*kinds, _DRAWINGS, _PROPERTIES))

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
_ATOMS = frozenset(("sym", "object", "oMath", "m", "fld", "ruby", "pgNum", "t"))  # "t" is in code
_HYPHENS = {"noBreakHyphen": "\u2011", "softHyphen": ""}
_STALE = frozenset(("proofErr", "lastRenderedPageBreak", "rPh"))  # they describe the old words
# Runs that differ only in these look alike, and editing or conversion scatters them everywhere.
_INVISIBLE = frozenset(("lang", "noProof", "spacing", "kern", "w", "webHidden", "rtl", "cs"))
_INVISIBLE_ATTRIBUTES = ("hint", "lang", "altLang", "dirty", "err", "noProof", "smtClean")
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
            self._default_style = max(characters, key=lambda s: (not s.is_link, characters[s]))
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
            is_link = properties is not None and properties.find("{*}hlinkClick") is not None
            styles[appearance] = Wrapper(_RunStyle(run), is_link)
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
