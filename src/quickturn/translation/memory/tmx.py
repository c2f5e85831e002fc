"""TMX 1.1 to 1.4b, the exchange format of translation memories."""

import io
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, BinaryIO

from lxml import etree

from quickturn.runtime.errors import InputError
from quickturn.text.languages import canonical
from quickturn.translation.memory.entries import Entry, EntryCollector, closest_code, is_wanted

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_ANY_SOURCE = "*all*"
_FORMATTING = ("{*}bpt", "{*}ept", "{*}it", "{*}ut")  # hold the original document's markup


def read_tmx(data: bytes, collector: EntryCollector, encoding: str | None) -> None:
    """Give the file's entries to the collector. No XML entity or DTD is ever loaded."""
    default_source = None
    try:
        parser = etree.iterparse(
            io.BytesIO(data),
            events=("start", "end"),
            encoding=encoding,
            resolve_entities=False,
            load_dtd=False,
            no_network=True,
        )
        _check_root(next(parser)[1])
        for event, element in parser:
            name = _local_name(element)
            if event == "end" and name == "header":
                default_source = element.get("srclang")
            elif event == "end" and name == "tu":
                _read_unit(element, element.get("srclang", default_source), collector)
                element.clear()
    except etree.XMLSyntaxError as error:
        # After an unknown entity, the exception says only that no element was found.
        first = next(iter(parser.error_log.filter_from_errors()), None)
        line = first.line if first else error.lineno
        cause = first.message if first else str(error.msg)
        raise InputError(f"Line {line}: This is not valid XML: {cause.strip(' .')}.") from None
    except LookupError:
        raise InputError(f"There is no encoding called '{encoding}'.") from None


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
                        variant = etree.SubElement(unit, "tuv", {_XML_LANG: code})
                        etree.SubElement(variant, "seg").text = segment
                    xml.write("\n", unit)
                xml.write("\n")


def _local_name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _check_root(root: Any) -> None:
    if _local_name(root) != "tmx":
        raise InputError("It is XML, but not TMX.")
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise InputError("It declares XML entities, which are not read.")


def _read_unit(unit: Any, stated_source: str | None, collector: EntryCollector) -> None:
    """Add an entry from a <tu>'s source language to each other one that is wanted."""
    place = f"Line {unit.sourceline}"
    entity = next(unit.iter(etree.Entity), None)
    if entity is not None:
        raise InputError(f"{place}: The XML entity {entity.text} is not read.")
    etree.strip_elements(unit, *_FORMATTING, with_tail=False)
    segments: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        code = _language(variant.get(_XML_LANG) or variant.get("lang"), place, collector)
        segment = variant.find("{*}seg")
        if code:  # of en-US and en-GB, the first
            segments.setdefault(code, "" if segment is None else "".join(segment.itertext()))
    asked = collector.source
    if not asked and stated_source not in (None, "", _ANY_SOURCE):
        asked = _language(stated_source, place, collector)
    source = closest_code(list(segments), asked) if asked else next(iter(segments), None)
    targets = [code for code in segments if code != source and is_wanted(code, collector.target)]
    if collector.target in targets:
        targets = [collector.target]
    if not (source and targets):
        collector.skipped["without both languages"] += 1
        return
    for target in targets:
        collector.add(place, Entry(source, target, segments[source], segments[target]))


def _language(tag: str | None, place: str, collector: EntryCollector) -> str | None:
    """Return a tag's code. An unknown tag is None if the user named both languages."""
    if not tag:
        raise InputError(f"{place}: A <tuv> has no xml:lang.")
    try:
        return canonical(tag)
    except InputError as error:
        if collector.source and collector.target:
            return None
        raise InputError(f"{place}: {error}") from None
