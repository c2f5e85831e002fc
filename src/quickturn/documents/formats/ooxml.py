"""Office Open XML: what Word and Excel files share."""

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
from quickturn.documents.formats.inline import Edge, Inline, Path, Wrapper, nested
from quickturn.documents.formats.segments import OutputOptions, SegmentedDocument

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


CODE_STYLE = re.compile(
    r"(?i)(?:html|source|inline)?(?:code|verbatim|preformatted|sourcetext|keyboard|typewriter)"
    r"(?:char|text|block)?\d*|\w+(?-i:Tok)"
)
_XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_CONTAINERS = frozenset(
    ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "sdtContent", "fldSimple", "dir")
)
_BREAKS = frozenset(("br", "cr", "tab", "ptab"))
_ATOMS = frozenset(("sym", "object", "oMath", "fld", "ruby", "pgNum"))
_LETTERS = {"noBreakHyphen": "\u2011", "softHyphen": ""}
_STALE = frozenset(("proofErr", "lastRenderedPageBreak", "rPh"))  # they describe the old words
# Runs that differ only in these look alike, and editing or conversion scatters them everywhere.
_INVISIBLE = frozenset(("lang", "noProof", "spacing", "kern", "w", "webHidden", "rtl", "cs"))
_IGNORED_ATTRIBUTES = ("hint", "lang", "altLang", "dirty", "err", "noProof")
# Other fields show a number, a date or data, which Word works out again.
_WORDED_FIELD = re.compile(r"\s*(?:HYPERLINK|REF|FORMTEXT|TOC|TITLE|SUBJECT|MACROBUTTON)\b", re.I)


class _Style(NamedTuple):
    run: Element  # the first that had it


class _Field(NamedTuple):
    opening: list[Inline]  # from its start, through its instruction, to where its result starts
    closing: Inline


@dataclass(slots=True)
class _Child:
    """Something in a run, or with no `run`, between runs."""

    element: Element
    run: Element | None = None


class Runs:
    __slots__ = ("_paragraph", "_plain", "_text_name")

    def __init__(self, paragraph: Element) -> None:
        self._paragraph = paragraph
        self._text_name = "t"
        self._plain: Wrapper | None = None

    def read(self) -> list[Inline]:
        pieces = _with_fields(list(self._children(self._paragraph, (), {})))
        lengths = Counter[Wrapper]()
        for piece in pieces:
            if piece.kind == "text":
                lengths[piece.path[-1]] += len(piece.text)
        if lengths:  # the commonest style needs no tag, and goes to words that get none
            self._plain = lengths.most_common(1)[0][0]
        return [
            piece._replace(path=piece.path[:-1]) if self._plain in piece.path[-1:] else piece
            for piece in pieces
        ]

    def write(self, pieces: Sequence[Inline]) -> None:
        assert self._plain
        del self._paragraph[:]
        parents, styles = [self._paragraph], [self._plain.value]
        for item in nested(pieces):
            if not isinstance(item, Edge):
                self._append(parents[-1], item, styles[-1])
            elif isinstance(value := item.wrapper.value, _Style):
                styles.append(value) if item.opens else styles.pop()
            elif isinstance(value, _Field):
                for piece in value.opening if item.opens else [value.closing]:
                    self._append(parents[-1], piece, styles[-1], copy=True)
            elif item.opens:
                parents.append(etree.SubElement(parents[-1], value.tag, value.attrib))
                parents[-1].extend(deepcopy(c) for c in value if local(c).endswith("Pr"))
            else:
                parents.pop()

    def _append(self, parent: Element, piece: Inline, style: _Style, copy: bool = False) -> None:
        if piece.kind == "text":
            run = _run_like(parent, style.run)
            text = etree.SubElement(run, sibling_tag(run, self._text_name))
            text.text = piece.text
            if "drawingml" not in str(run.tag):  # whose schema has no such attribute
                text.set(_XML_SPACE, "preserve")
        elif isinstance(piece.value, list):
            for inner in piece.value:
                self._append(parent, inner, style)
        else:
            child = piece.value
            holder = parent if child.run is None else _run_like(parent, child.run)
            # Moved and not copied: a text box's paragraphs are translated where they are.
            holder.append(deepcopy(child.element) if copy else child.element)

    def _children(
        self, parent: Element, path: Path, styles: dict[Hashable, Wrapper]
    ) -> Iterator[Inline]:
        for child in parent:
            name = local(child)
            if name == "r":
                yield from self._run(child, path, styles)
            elif name in _CONTAINERS and _has_text(child):
                if name == "fldSimple" and not _WORDED_FIELD.match(_attribute(child, "instr")):
                    yield Inline("atom", "", path, _Child(child))
                else:
                    wrapper = Wrapper(child, is_link=name in ("hyperlink", "sdt"))
                    yield from self._children(child, (*path, wrapper), styles)
            elif name not in _STALE and not (path and name.endswith("Pr")):
                yield _piece(name, path, _Child(child))

    def _run(self, run: Element, path: Path, styles: dict[Hashable, Wrapper]) -> Iterator[Inline]:
        properties = run[0] if len(run) and local(run[0]) == "rPr" else None
        look = () if properties is None else _look(properties)
        if look not in styles:
            styles[look] = Wrapper(_Style(run))
        styled = (*path, styles[look])
        is_code = properties is not None and has_style(properties, "rStyle", CODE_STYLE)
        for child in run[properties is not None :]:
            name = local(child)
            if name in ("t", "delText") and not is_code:
                self._text_name = name
                yield Inline("text", child.text or "", styled, _Child(child, run))
            elif name in _LETTERS and not is_code:
                yield Inline("text", _LETTERS[name], styled, _Child(child, run))
            elif name not in _STALE:
                yield _piece(name, styled, _Child(child, run))


def has_style(properties: Element, name: str, pattern: re.Pattern[str]) -> bool:
    style = next(properties.iterchildren(f"{{*}}{name}"), None)
    return style is not None and bool(pattern.fullmatch(_attribute(style, "val")))


def _attribute(element: Element, name: str) -> str:
    return element.get(sibling_tag(element, name), "")


def _has_text(element: Element) -> bool:
    return any(text.text for text in element.iter("{*}t"))


def _piece(name: str, path: Path, child: _Child) -> Inline:
    if name in _BREAKS:
        return Inline("break", "", path, child)
    is_inline = name == "drawing" and child.element.find("{*}inline") is not None
    return Inline("atom" if is_inline or name in (*_ATOMS, "t") else "marker", "", path, child)


def _look(properties: Element) -> tuple[Hashable, ...]:
    look: list[Hashable] = []
    for element in properties.iter("{*}*"):
        name = local(element)
        values = sorted(i for i in element.items() if not i[0].endswith(_IGNORED_ATTRIBUTES))
        if name not in _INVISIBLE and (values or name not in ("rPr", "rFonts")):
            look.append((name, *values))
    return tuple(look)


def _run_like(parent: Element, run: Element) -> Element:
    copy = etree.SubElement(parent, run.tag)
    if len(run) and local(run[0]) == "rPr":
        copy.append(deepcopy(run[0]))
    return copy


def _with_fields(pieces: list[Inline]) -> list[Inline]:
    """A field that ends in this paragraph becomes a wrapper of its words, or else one atom."""
    done: list[Inline] = []
    opened: list[list[int]] = []  # where each field begins, and then where its result does
    for piece in pieces:
        done.append(piece)
        if local(piece.value.element) != "fldChar":
            continue
        step = _attribute(piece.value.element, "fldCharType")
        if step == "begin":
            opened.append([len(done) - 1])
        elif opened and step == "separate":
            opened[-1].append(len(done))
        elif opened:
            begin, result, *_ = *opened.pop(), len(done) - 1
            done[begin:] = _field(done[begin:result], done[result:-1], piece)
    return done


def _field(opening: list[Inline], result: list[Inline], closing: Inline) -> list[Inline]:
    outside = opening[0].path[:-1]
    whole = [*opening, *result, closing]
    if any(piece.path[: len(outside)] != outside for piece in whole):
        return whole  # it crosses the edge of a link or a revision, so its parts stay markers
    elements = (piece.value.element for piece in opening if isinstance(piece.value, _Child))
    instruction = "".join(e.text or "" for e in elements if local(e) == "instrText")
    if _WORDED_FIELD.match(instruction) and any(piece.text.strip() for piece in result):
        if any(piece.kind != "marker" for piece in opening):
            return whole
        inside = (*outside, Wrapper(_Field(opening, closing), is_link=True))
        return [piece._replace(path=inside + piece.path[len(outside) :]) for piece in result]
    kept = [piece._replace(kind="marker") for piece in whole]
    return [Inline("atom" if result else "marker", "", outside, kept)]


_DRAWN = ("drawing|chart|chartex|chartshapes|diagramData|diagramDrawing", "core-properties")


class OfficeFile(SegmentedDocument):
    def __init__(self, package: Package, suffix: str, kinds: tuple[str, ...]) -> None:
        """`kinds` are the other parts that will be parsed."""
        super().__init__(suffix)
        self.package = package
        package.verify((*kinds, *_DRAWN))

    def edit(self, *kinds: str) -> list[Element]:
        return [self.package.keep(n, self.package.parse(n)) for n in self.package.names(*kinds)]

    def add_paragraph(self, paragraph: Element, is_title: bool = False) -> None:
        runs = Runs(paragraph)
        self.add_pieces(runs.read(), runs.write, is_title)

    def add_content(self, element: Element, is_title: bool = False) -> None:
        self.add_text(element.text or "", partial(setattr, element, "text"), is_title)

    def add_attributes(self, element: Element, *names: str) -> None:
        for name in names:
            self.add_text(element.get(name, ""), partial(element.set, name))

    def add_descriptions(self, root: Element) -> None:
        for picture in root.iter("{*}docPr", "{*}cNvPr"):
            self.add_attributes(picture, "descr", "title")

    def add_drawings(self) -> None:
        for root in self.edit(_DRAWN[0]):
            for paragraph in list(root.iter("{*}p")):
                self.add_paragraph(paragraph)
            for labels in root.iter("{*}strCache", "{*}multiLvlStrCache", "{*}strLit"):
                for label in labels.iter("{*}v"):
                    self.add_label(label)
            self.add_descriptions(root)
        for root in self.edit(_DRAWN[1]):
            for field in root.iterchildren("{*}title", "{*}subject"):
                self.add_content(field)

    def add_label(self, label: Element) -> None:
        """A chart's copy of a cell."""
        self.add_content(label)

    def save(self, target: OutputOptions) -> bytes:
        return self.package.save()
