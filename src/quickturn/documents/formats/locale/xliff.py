"""XLIFF 1.2 and 2. Each source that has no target gets one, with the same inline elements."""

import io
import re
from copy import deepcopy
from functools import partial

from lxml import etree

from quickturn.documents.formats import limits
from quickturn.documents.formats.archive import Element, local_name, parse_xml, qualify
from quickturn.documents.formats.html import decode_page
from quickturn.documents.formats.locale.message import LocaleDocument
from quickturn.documents.formats.segments import InputFile, OutputOptions

_XML = "{http://www.w3.org/XML/1998/namespace}"
_UNTRANSLATED_STATES = ("new", "needs-translation", "initial")
_CONTAINERS = ("g", "mrk", "pc")
_STARTS = ("bpt", "bx", "sc")
_ENDS = ("ept", "ex", "ec")
_OUR_TAG = re.compile(r"<(?P<closing>/)?xliff:(?P<number>\d+)(?P<empty>/)?>")
_LINE_BREAK = re.compile(r"(?<=\S)[ \t]*+\n\s*+(?=\S)")


def open_document(file: InputFile) -> "XliffDocument":
    """Open an .xlf or .xliff file."""
    text = decode_page(file)
    limits.check_marks(text, "<")
    root = parse_xml(io.BytesIO(text.lstrip().encode()), "it", encoding="utf-8")
    if local_name(root) != "xliff":
        raise limits.unsupported("it is XML, but not XLIFF")
    return XliffDocument(root, file)


class XliffDocument(LocaleDocument):
    """A file with a segment for each source that has no translation into the target.

    In a file whose targets are in the source language, a source may be a key, as in Symfony, so
    those targets are what is translated.
    """

    def __init__(self, root: Element, file: InputFile) -> None:
        super().__init__(file, file.suffix)
        self._root = root
        self._is_version_2 = root.get("version", "").startswith("2")
        attribute = "trgLang" if self._is_version_2 else "target-language"
        for holder in [root] if self._is_version_2 else root.iterchildren("{*}file"):
            declared = holder.get(attribute, "")
            keeps = self.has_translations(declared)
            if not (keeps and declared):
                holder.set(attribute, self.locale)
            units = list(holder.iter("{*}trans-unit", "{*}segment"))
            # WordPress's plug-ins export every target as a copy, and give it no state.
            self._is_all_copies = all(map(_has_no_own_target, units))
            for unit in units:
                self._add_unit(unit, keeps, reads_targets=not keeps and self.is_source(declared))
        self.finish_reading()

    def _add_unit(self, unit: Element, keeps: bool, *, reads_targets: bool) -> None:
        source = unit.find("{*}seg-source")
        source = unit.find("{*}source") if source is None else source
        if source is None or not _is_to_be_translated(unit):
            return
        named = unit.getparent() if self._is_version_2 else unit
        self.place = "" if named is None else named.get("resname") or named.get("id", "")
        target = unit.find("{*}target")
        if target is not None and _text_of(target).strip():
            state = (unit if self._is_version_2 else target).get("state")
            # Tools fill a new target with a copy of its source.
            is_new = state in _UNTRANSLATED_STATES or (state is None and self._is_all_copies)
            is_copy = is_new and _text_of(target) == _text_of(source)
            if keeps and not is_copy:
                self.kept_texts.append(_text_of(source))
                return
            if reads_targets:
                source = deepcopy(target)
        content = _InlineContent(source)
        text = content.text
        if unit.get("datatype") == "html" and not _keeps_spaces(unit):
            text = _LINE_BREAK.sub(" ", text)
        self.add_message(text, partial(self._write_target, unit, content))

    def _write_target(self, unit: Element, content: "_InlineContent", text: str) -> None:
        target = unit.find("{*}target")
        if target is None:
            source = list(unit.iterchildren("{*}source", "{*}seg-source"))[-1]
            target = unit.makeelement(qualify(source, "target"))
            target.tail = source.tail
            source.tail = unit.text if unit.text and unit.text.isspace() else None
            unit.insert(unit.index(source) + 1, target)
        del target[:]
        target.text = None
        content.fill(target, text)
        if target.get(f"{_XML}lang"):
            target.set(f"{_XML}lang", self.locale)
        if self._is_version_2:
            unit.set("state", "translated")
            unit.attrib.pop("subState", "")
        else:
            target.set("state", "needs-review-translation")
            unit.attrib.pop("approved", "")

    def serialise(self, output: OutputOptions) -> bytes:
        self.write_messages()
        tree = self._root.getroottree()
        return etree.tostring(tree, encoding="UTF-8", xml_declaration=True) + b"\n"


class _InlineContent:
    """A source as a message, in which each inline element is a numbered tag."""

    def __init__(self, source: Element) -> None:
        self._elements: list[Element] = []  # by the number of their tags
        self._ends: dict[int, Element] = {}  # of those that only start a pair of codes
        self.text = self._read(source)

    def _read(self, parent: Element) -> str:
        parts = [_hidden(parent.text)]
        started: list[tuple[int, int]] = []  # the number of each open pair, and its index in parts
        for child in parent:
            number = len(self._elements)
            self._elements.append(child)
            name = local_name(child)
            code = child.get("id", "") if name == "x" else ""  # as Angular names its tags
            if name in _CONTAINERS and _is_translated_inside(child):
                parts.append(f"<xliff:{number}>{self._read(child)}</xliff:{number}>")
            elif started and (name in _ENDS or code.startswith("CLOSE_")):
                start, index = started.pop()
                self._ends[start] = child
                parts[index] = f"<xliff:{start}>"
                parts.append(f"</xliff:{start}>")
            else:
                if name in _STARTS or code.startswith("START_"):
                    started.append((number, len(parts)))
                parts.append(f"<xliff:{number}/>")
            parts.append(_hidden(child.tail))
        return "".join(parts)

    def fill(self, target: Element, message: str) -> None:
        """Write a translation of the message into an empty element."""
        parents = [target]
        position = 0
        for tag in _OUR_TAG.finditer(message):
            _append_text(parents[-1], message[position : tag.start()])
            position = tag.end()
            number = int(tag["number"])
            element = self._elements[number]
            if tag["empty"] or number in self._ends:
                copy = deepcopy(self._ends[number] if tag["closing"] else element)
                copy.tail = None
                parents[-1].append(copy)
            elif not tag["closing"]:
                parents.append(etree.SubElement(parents[-1], element.tag, element.attrib))
            elif len(parents) > 1:
                parents.pop()
        _append_text(parents[-1], message[position:])


def _hidden(text: str | None) -> str:
    """Change a text so that nothing in it reads as one of our tags. `_append_text` undoes it."""
    return (text or "").replace("xliff:", "xliff:-")


def _append_text(parent: Element, text: str) -> None:
    text = text.replace("xliff:-", "xliff:")
    if len(parent):
        parent[-1].tail = (parent[-1].tail or "") + text
    else:
        parent.text = (parent.text or "") + text


def _text_of(element: Element) -> str:
    return "".join(str(text) for text in element.itertext())


def _has_no_own_target(unit: Element) -> bool:
    texts = {_text_of(each) for each in unit.iterchildren("{*}source", "{*}target")}
    return len(texts - {""}) <= 1


def _is_to_be_translated(unit: Element) -> bool:
    flags = (element.get("translate") for element in (unit, *unit.iterancestors()))
    return next(filter(None, flags), "yes") != "no"


def _keeps_spaces(unit: Element) -> bool:
    return any(each.get(f"{_XML}space") == "preserve" for each in (unit, *unit.iterancestors()))


def _is_translated_inside(element: Element) -> bool:
    return element.get("translate") != "no" and element.get("mtype") != "protected"
