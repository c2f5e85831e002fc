"""A page's links: the areas that they cover, and moving them to where their words have gone."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pikepdf import Array, Dictionary, Pdf, String

from quickturn.documents.formats.pdf.elements import Rect
from quickturn.documents.formats.pdf.objects import copy_of, entry, items_of, number_of, rect_of

MAX_LINKS = 500  # on one page; any more stay where they are


class Link(NamedTuple):
    """A link's annotation."""

    annotation: Dictionary
    address: str  # as `FontStyle.link`
    areas: list[Rect]


def links_of(page: Any) -> list[Link]:
    """Return a page's links."""
    links: list[Link] = []
    for annotation in items_of(entry(page, "/Annots")):
        rect = rect_of(entry(annotation, "/Rect"))
        if entry(annotation, "/Subtype") != "/Link" or not rect or len(links) == MAX_LINKS:
            continue
        uri = entry(annotation, "/A", "/URI")
        address = bytes(uri).decode("utf-8", "replace") if isinstance(uri, String) else ""
        areas = _quadrilaterals(annotation) or [rect]
        links.append(Link(annotation, address or f"#{len(links)}", areas))
    return links


def _quadrilaterals(annotation: Dictionary) -> list[Rect]:
    values = [number_of(value) for value in items_of(annotation.get("/QuadPoints"))]
    areas = []
    for start in range(0, len(values) - 7, 8):
        xs = values[start : start + 8 : 2]
        ys = values[start + 1 : start + 8 : 2]
        areas.append(Rect(min(xs), min(ys), max(xs), max(ys)))
    return areas


def move_links(pdf: Pdf, page: Any, links: Sequence[Link], areas: Sequence[Rect]) -> None:
    """Make links with one address cover some areas, with a copy for each area beyond theirs."""
    annotations = [link.annotation for link in links]
    while len(annotations) < len(areas):
        annotations.append(pdf.make_indirect(copy_of(annotations[0])))
        page.Annots = Array([*page.Annots, annotations[-1]])
    for index, annotation in enumerate(annotations):
        annotation.Rect = Array([round(side, 2) for side in areas[min(index, len(areas) - 1)]])
        if "/QuadPoints" in annotation:
            del annotation["/QuadPoints"]
