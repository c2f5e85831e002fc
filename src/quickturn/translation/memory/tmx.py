"""TMX 1.1 to 1.4b, the exchange format of translation memories."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, BinaryIO

from lxml import etree

from quickturn.translation.memory.entries import Entry, EntryCollector, closest_code
from quickturn.translation.memory.xml_reader import (
    XML_LANG,
    checked_place,
    language_code,
    language_tag,
    name_of,
    read_elements,
)

_ANY_SOURCE = "*all*"
_FORMATTING = ("{*}bpt", "{*}ept", "{*}it", "{*}ut")  # hold the original document's markup


def read_tmx(data: bytes, collector: EntryCollector, encoding: str | None) -> None:
    """Give the file's entries to the collector."""
    default_source = None
    for element in read_elements(data, encoding, "TMX", ("tmx",)):
        name = name_of(element)
        if name == "header":
            default_source = element.get("srclang")
        elif name == "tu":
            _read_unit(element, element.get("srclang", default_source), collector)
            element.clear()


def write_tmx(file: BinaryIO, entries: Sequence[Entry]) -> None:
    """Write TMX 1.4, with a translation unit for each entry."""
    sources = {entry.source for entry in entries}
    header = {
        "creationtool": "quickturn",
        "creationtoolversion": version("quickturn"),
        "segtype": "sentence",
        "o-tmf": "quickturn",
        "adminlang": "en",
        "srclang": sources.pop() if len(sources) == 1 else _ANY_SOURCE,
        "datatype": "plaintext",
    }
    with etree.xmlfile(file, encoding="UTF-8") as xml:
        xml.write_declaration()
        with xml.element("tmx", version="1.4"):
            xml.write("\n", etree.Element("header", header), "\n")
            with xml.element("body"):
                for source, target, text, translation in entries:
                    unit = etree.Element("tu", srclang=source)
                    for code, segment in ((source, text), (target, translation)):
                        variant = etree.SubElement(unit, "tuv", {XML_LANG: code})
                        etree.SubElement(variant, "seg").text = segment
                    xml.write("\n", unit)
                xml.write("\n")


def _read_unit(unit: Any, stated_source: str | None, collector: EntryCollector) -> None:
    """Add an entry from a <tu>'s source language to each other one that is wanted."""
    place = checked_place(unit)
    etree.strip_elements(unit, *_FORMATTING, with_tail=False)
    segments: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        code = language_code(language_tag(variant, place), place, collector)
        segment = variant.find("{*}seg")
        if code:
            segments.setdefault(code, "" if segment is None else "".join(segment.itertext()))
    asked = collector.source
    if not asked and stated_source and stated_source != _ANY_SOURCE:
        asked = language_code(stated_source, place, collector)
    source = closest_code(list(segments), asked) if asked else next(iter(segments), None)
    targets = collector.targets_among(segments, source)
    if not (source and targets):
        collector.skipped["without both languages"] += 1
        return
    for target in targets:
        collector.add(place, Entry(source, target, segments[source], segments[target]))
