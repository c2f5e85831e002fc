"""TBX, the exchange format of termbases: that of 2008, and that of 2019 in both its styles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple

from lxml import etree

from quickturn.translation.memory.entries import (
    Entry,
    EntryCollector,
    closest_code,
    fold,
)
from quickturn.translation.memory.xml_reader import (
    XML_LANG,
    checked_place,
    language_code,
    language_tag,
    name_of,
    read_elements,
)

_STATUS_FIELDS = ("administrativeStatus", "normativeAuthorization", "usageStatus", "status")
_DISCOURAGED = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")


class _Term(NamedTuple):
    text: str
    status: str  # in lower case, such as "preferredterm-admn-sts"


def read_tbx(data: bytes, collector: EntryCollector, encoding: str | None) -> None:
    """Give the collector an entry from each term of a concept to its best term in each language.

    A term that names concepts with different translations is left out, as either could be wrong.
    """
    senses = defaultdict[tuple[str, str, str], dict[str, tuple[str, Entry]]](dict)
    for element in read_elements(data, encoding, "TBX", ("martif", "tbx")):
        if name_of(element) in ("termEntry", "conceptEntry"):
            place = checked_place(element)
            for entry in _entries(element, place, collector):
                known = senses[*entry.pair, fold(entry.text)]
                known.setdefault(fold(entry.translation), (place, entry))
            element.clear()
    for translations in senses.values():
        if len(translations) > 1:
            collector.skipped["that several concepts translate differently"] += 1
        else:
            collector.add(*next(iter(translations.values())))


def write_tbx(file: BinaryIO, entries: Sequence[Entry]) -> None:
    """Write TBX of 2008, which most tools read, with a concept for each entry."""
    header = etree.Element("martifHeader")
    source = etree.SubElement(etree.SubElement(header, "fileDesc"), "sourceDesc")
    etree.SubElement(source, "p").text = "quickturn"
    root = etree.Element("martif", {"type": "TBX", XML_LANG: entries[0].source})
    root.append(header)
    body = etree.SubElement(etree.SubElement(root, "text"), "body")
    for number, entry in enumerate(entries, 1):
        concept = etree.SubElement(body, "termEntry", id=f"c{number}")
        concept.tail = "\n"
        for code, text in ((entry.source, entry.text), (entry.target, entry.translation)):
            language = etree.SubElement(concept, "langSet", {XML_LANG: code})
            etree.SubElement(etree.SubElement(language, "tig"), "term").text = text
    etree.ElementTree(root).write(file, encoding="UTF-8", xml_declaration=True)


def _entries(concept: Any, place: str, collector: EntryCollector) -> Iterator[Entry]:
    """Yield a concept's entries. Their source is the language asked for, or else the file's own."""
    terms = defaultdict[str, list[_Term]](list)  # by language
    for section in concept.iterchildren("{*}langSet", "{*}langSec"):
        if code := language_code(language_tag(section, place), place, collector):
            terms[code] += _terms(section)
    codes = [code for code in terms if terms[code]]
    asked = collector.source
    if not asked and (stated := concept.getroottree().getroot().get(XML_LANG)):
        asked = language_code(stated, place, collector)
    source = closest_code(codes, asked) if asked else next(iter(codes), None)
    targets = collector.targets_among(codes, source)
    if not (source and targets):
        collector.skipped["without both languages"] += 1
        return
    for target in targets:
        allowed = [term for term in terms[target] if not term.status.startswith(_DISCOURAGED)]
        if not allowed:
            collector.skipped["whose only translation is deprecated"] += 1
            continue
        best = max(allowed, key=lambda term: term.status.startswith("preferred"))
        for term in terms[source]:
            yield Entry(source, target, term.text, best.text)


def _terms(section: Any) -> Iterator[_Term]:
    for term in section.iter("{*}term"):
        if text := " ".join("".join(term.itertext()).split()):
            notes = term.getparent().iter("{*}*")
            statuses = (n.text for n in notes if n.get("type", name_of(n)) in _STATUS_FIELDS)
            yield _Term(text, (next(statuses, "") or "").strip().lower())
