"""What TMX and TBX share: reading a large XML file an element at a time, and its language tags."""

import io
from collections.abc import Collection, Iterator
from typing import Any

from lxml import etree

from quickturn.runtime.errors import InputError
from quickturn.text.languages import regional
from quickturn.translation.memory.entries import EntryCollector

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def read_elements(
    data: bytes, encoding: str | None, format: str, roots: Collection[str]
) -> Iterator[Any]:
    """Yield each element as it ends. No XML entity or DTD is ever loaded.

    `roots` are the names that the outermost element of a file in this format may have.
    """
    try:
        parser = etree.iterparse(
            io.BytesIO(data),
            events=("start", "end"),
            encoding=encoding,
            resolve_entities=False,
            load_dtd=False,
            no_network=True,
        )
        _check_root(next(parser)[1], format, roots)
        yield from (element for event, element in parser if event == "end")
    except etree.XMLSyntaxError as error:
        # After an unknown entity, the exception says only that no element was found.
        first = next(iter(parser.error_log.filter_from_errors()), None)
        line = first.line if first else error.lineno
        cause = first.message if first else str(error.msg)
        raise InputError(f"Line {line}: This is not valid XML: {cause.strip(' .')}.") from None
    except LookupError:
        raise InputError(f"There is no encoding called '{encoding}'.") from None


def name_of(element: Any) -> str:
    """Return an element's name without its namespace."""
    return str(element.tag).rpartition("}")[2]


def checked_place(unit: Any) -> str:
    """Return where an entry's element stands, such as "Line 7". Raises if it has an entity."""
    place = f"Line {unit.sourceline}"
    entity = next(unit.iter(etree.Entity), None)
    if entity is not None:
        raise InputError(f"{place}: The XML entity {entity.text} is not read.")
    return place


def language_tag(element: Any, place: str) -> str:
    """Return the language that an element must declare."""
    tag = element.get(XML_LANG) or element.get("lang")
    if not tag:
        raise InputError(f"{place}: A <{name_of(element)}> has no xml:lang.")
    return str(tag)


def language_code(tag: str, place: str, collector: EntryCollector) -> str | None:
    """Return a tag's code with its region. An unknown one is None if both languages were named."""
    try:
        return regional(tag)
    except InputError as error:
        if collector.source and collector.target:
            return None
        raise InputError(f"{place}: {error}") from None


def _check_root(root: Any, format: str, roots: Collection[str]) -> None:
    if name_of(root) not in roots:
        raise InputError(f"It is XML, but not {format}.")
    declarations = root.getroottree().docinfo.internalDTD
    if declarations is not None and declarations.entities():
        raise InputError("It declares XML entities, which are not read.")
