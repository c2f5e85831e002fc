"""Finds the pictures, charts and displayed equations that one-column output carries as images."""

from collections.abc import Iterable, Sequence

from quickturn.documents.formats.pdf.elements import PdfShape, Rect, bounding_rect
from quickturn.documents.formats.pdf.lines import PdfLine

SMALLEST_FIGURE_PT = 24  # an icon or a bullet is smaller
BACKGROUND_FROM = 0.1  # with more of it under text, a picture is that text's background
MAX_CLUSTERS = 200


def find_figures(shapes: Sequence[PdfShape], lines: Sequence[PdfLine], page: Rect) -> list[Rect]:
    """Return where the pictures, charts and displayed equations are."""
    images = _cluster((shape.rect for shape in shapes if shape.kind == "image"), reach_pt=1)
    pictures = [
        rect
        for rect in (*images, *_find_charts(shapes, lines, page))
        if min(rect.width, rect.height) >= SMALLEST_FIGURE_PT
        and _share_under_text(rect, lines) < BACKGROUND_FROM
    ]
    maths = [
        line.rect
        for line in lines
        if any(word.style.maths for word in line.words) and not line.is_prose
    ]
    equations = [
        _with_labels(rect, lines)
        for rect in _cluster(maths, reach_pt=8)
        if rect.width > 2 * SMALLEST_FIGURE_PT
    ]
    return _cluster([*pictures, *equations], reach_pt=0)


def _find_charts(shapes: Sequence[PdfShape], lines: Sequence[PdfLine], page: Rect) -> list[Rect]:
    """Return the clusters of paths that have something drawn in them, unlike a table's rules."""
    paths = [
        shape for shape in shapes if shape.kind != "image" and shape.rect.area < 0.7 * page.area
    ]
    drawings = [
        path.rect
        for path in paths
        if path.kind == "drawing" and _share_under_text(path.rect, lines) < 0.02
    ]
    return [
        _with_labels(cluster, lines)
        for cluster in _cluster((path.rect for path in paths), reach_pt=4)
        if sum(cluster.shared_area(drawing) for drawing in drawings) > 0.04 * cluster.area
    ]


def _share_under_text(rect: Rect, lines: Sequence[PdfLine]) -> float:
    return sum(rect.shared_area(line.rect) for line in lines) / max(rect.area, 1)


def _with_labels(figure: Rect, lines: Sequence[PdfLine]) -> Rect:
    """Extend a figure over the ticks and symbols beside it."""
    labels = [
        line.rect
        for line in lines
        if figure.gap(line.rect) < 0.8 * line.size_pt and not line.is_prose
    ]
    return bounding_rect([figure, *labels])


def _cluster(rects: Iterable[Rect], reach_pt: float) -> list[Rect]:
    """Merge the rectangles that lie within reach of each other."""
    clusters: list[Rect] = []
    for rect in rects:
        while near := [cluster for cluster in clusters if cluster.gap(rect) <= reach_pt]:
            clusters = [cluster for cluster in clusters if cluster not in near]
            rect = bounding_rect([rect, *near])
        clusters.append(rect)
        if len(clusters) > MAX_CLUSTERS:  # the smaller half is dropped, which keeps this linear
            clusters = sorted(clusters, key=lambda cluster: cluster.area)[MAX_CLUSTERS // 2 :]
    return clusters
