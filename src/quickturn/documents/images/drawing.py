"""Erases an image's text, and draws each translation in its place, colour, weight and alignment."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.geometry import Mask, Points, RotatedRect, resize
from quickturn.documents.images.layout import LIST_MARK, PrintedParagraph
from quickturn.documents.images.text_style import (
    MAX_CROP_COLUMNS,
    TextStyle,
    colour_distance,
    colour_distances,
    find_rules,
)
from quickturn.documents.images.typesetting import TIGHT_LEADING, FontFinder, TextLayout, Typesetter
from quickturn.models.ppocr import Pixels

BOLD_FROM = 0.1  # stroke over size; Arial measures 0.075, and its bold 0.115
# An alignment is the share of a line's spare width that lies on its left.
LEFT = 0.0
CENTRE = 0.5
RIGHT = 1.0
# In font sizes: how much of the free space around a paragraph stays free
GUTTER_ALONG = 0.4
GUTTER_ACROSS = 0.25
SAME_SIZE_WITHIN = 1.1  # sizes are estimated, from the heights of letters
# A text does not take the rest of its style with it below this share of their size,
SHARED_DOWN_TO = 0.55
CRAMPED_ONE_IN = 12  # nor if it is among the tightest few of many.


class FreeSpace(NamedTuple):
    """How many pixels a paragraph can grow on each side."""

    left: float
    right: float
    above: float
    below: float


class Placement(NamedTuple):
    """A translation, as it will stand where its paragraph was."""

    paragraph: PrintedParagraph
    typesetter: Typesetter
    layout: TextLayout
    rect: RotatedRect
    alignment: float
    bold: bool


def draw_translations(
    canvas: Pixels, translations: Mapping[PrintedParagraph, str], find_fonts: FontFinder
) -> list[Placement]:
    """Replace each paragraph whose translation differs from it."""
    placements = place_translations(canvas, translations, find_fonts)
    for paragraph, typesetter, layout, rect, alignment, _ in placements:
        margin = round(paragraph.size_px / 2) + 1  # for accents and tails
        mask = typesetter.draw(layout, alignment, margin)
        rows, columns = mask.shape
        place = rect.part(-margin, -margin, columns - margin, rows - margin)
        colour = (*paragraph.style.colour, 255)[: canvas.shape[2]]
        _snap_to_pixels(place).paste(canvas, np.array([[colour]], np.uint8), mask)
    return placements


def place_translations(
    canvas: Pixels, translations: Mapping[PrintedParagraph, str], find_fonts: FontFinder
) -> list[Placement]:
    """Erase each paragraph whose translation differs from it, and lay that out in its place."""
    changed = {
        paragraph: text
        for paragraph, text in translations.items()
        if text.strip() not in ("", paragraph.text)
    }
    for paragraph in changed:
        for line in paragraph.lines:
            _erase(canvas, line.style)
    numbers = {paragraph: number for number, paragraph in enumerate(translations)}
    original_corners = np.array([paragraph.rect.corners for paragraph in translations])
    current_corners = original_corners.copy()
    placements = []
    for group in _same_styles(list(translations)):
        size_px = statistics.median(paragraph.size_px for paragraph in group)
        bold = statistics.median(paragraph.weight for paragraph in group) >= BOLD_FROM
        alone = []
        for paragraph in (paragraph for paragraph in group if paragraph in changed):
            text = changed[paragraph]
            typesetter = Typesetter(text, find_fonts(text, bold=bold))
            others = np.delete(current_corners, numbers[paragraph], axis=0)
            space = _free_space(canvas, paragraph, others)
            alignment = _guess_alignment(paragraph, space, original_corners)
            space = _usable_space(paragraph, space)
            layout = _fit(paragraph, typesetter, space, alignment, size_px)
            placement = _place(paragraph, typesetter, layout, space, alignment, bold)
            current_corners[numbers[paragraph]] = placement.rect.corners
            alone.append((placement, space, alignment))
        shared_px = _shared_size([placement.layout.size_px for placement, _, _ in alone], size_px)
        for placement, space, alignment in alone:
            paragraph, typesetter, layout, *_ = placement
            if layout.size_px > shared_px:  # within the space that it has taken
                layout = typesetter.fit(shared_px, layout.leading, layout.width, layout.height)
            placements.append(_place(paragraph, typesetter, layout, space, alignment, bold))
    return sorted(placements, key=lambda placement: numbers[placement.paragraph])


def _same_styles(paragraphs: Sequence[PrintedParagraph]) -> list[list[PrintedParagraph]]:
    """Group the paragraphs that were printed alike. Each is compared with its group's longest."""
    groups: list[list[PrintedParagraph]] = []
    for paragraph in sorted(paragraphs, key=lambda paragraph: -len(paragraph.text)):
        alike = [group for group in groups if _is_same_style(group[0], paragraph)]
        if alike:
            min(alike, key=lambda group: abs(group[0].size_px - paragraph.size_px)).append(
                paragraph
            )
        else:
            groups.append([paragraph])
    return groups


def _is_same_style(first: PrintedParagraph, second: PrintedParagraph) -> bool:
    smaller, larger = sorted([first.size_px, second.size_px])
    return (
        larger < SAME_SIZE_WITHIN * smaller + 1
        and abs(first.weight - second.weight) < 0.02 + 0.1 / smaller
        and colour_distance(first.style.colour, second.style.colour) < 70
    )


def _shared_size(fitted_px: Sequence[float], full_px: float) -> float:
    """Return the one size for a style: that of its tightest text, but for a cramped few."""
    sizes = sorted(size for size in fitted_px if size >= SHARED_DOWN_TO * full_px)
    return sizes[len(sizes) // CRAMPED_ONE_IN] if sizes else full_px


def _place(
    paragraph: PrintedParagraph,
    typesetter: Typesetter,
    layout: TextLayout,
    space: FreeSpace,
    alignment: float,
    bold: bool,
) -> Placement:
    rect = paragraph.rect
    if typesetter.right_to_left and alignment == LEFT:
        alignment = RIGHT
        x = max(rect.width - layout.width, 0)
    else:
        x = (rect.width - layout.width) * alignment
    y = _top_offset(paragraph, layout, space)
    covered = rect.part(x, y, x + layout.width, y + layout.height)
    return Placement(paragraph, typesetter, layout, covered, alignment, bold)


def _usable_space(paragraph: PrintedParagraph, space: FreeSpace) -> FreeSpace:
    """Return the part of the free space that a translation may take."""
    size = paragraph.size_px
    # A paragraph keeps its column, where a label may stretch.
    most = paragraph.rect.width * 0.05 if len(paragraph.lines) > 2 else np.inf
    left = min(max(space.left - GUTTER_ALONG * size, 0), most)
    right = min(max(space.right - GUTTER_ALONG * size, 0), most)
    above = max(space.above - GUTTER_ACROSS * size, 0) * 0.8
    below = max(space.below - GUTTER_ACROSS * size, 0) * 0.8
    if len(paragraph.lines) == 1:  # it stays level with its row
        return FreeSpace(left, right, min(above, below), min(above, below))
    return FreeSpace(left, right, above, below)


def _fit(
    paragraph: PrintedParagraph,
    typesetter: Typesetter,
    space: FreeSpace,
    alignment: float,
    size: float,
) -> TextLayout:
    """Fit the text in the paragraph's own rectangle, or else with the space around it too."""
    line_steps = len(paragraph.lines) - 1
    leading = 1.2
    if line_steps:
        step_px = (paragraph.line_edges[-1].top - paragraph.line_edges[0].top) / line_steps
        leading = max(step_px / size, TIGHT_LEADING)
    width = paragraph.rect.width
    height = max(paragraph.rect.height, size * (1 + leading * line_steps)) + 1
    layout = typesetter.fit(size, leading, width + 1, height)
    if layout.size_px >= size and layout.leading >= leading:
        return layout
    extra_width = {LEFT: space.right, CENTRE: 2 * min(space.left, space.right), RIGHT: space.left}
    height = height + min(space.above, size) + space.below
    return typesetter.fit(size, leading, width + extra_width[alignment], height)


def _top_offset(paragraph: PrintedParagraph, layout: TextLayout, space: FreeSpace) -> float:
    """Return how far below the paragraph's top the translation starts."""
    overflow = layout.height - paragraph.rect.height
    if len(paragraph.lines) > 1:
        return -min(space.above, max(overflow / 2, overflow - space.below, 0))
    if len(layout.lines) == 1 and overflow > 0:
        return -overflow / 5  # the original had no descenders, and the two share a baseline
    return -overflow / 2


def _guess_alignment(paragraph: PrintedParagraph, space: FreeSpace, all_corners: Points) -> float:
    """Judge alignment by a paragraph's own lines, or else by its neighbours and its free space."""
    if LIST_MARK.match(paragraph.text):
        return LEFT
    rect = paragraph.rect
    size = paragraph.size_px
    raggedness = {
        alignment: np.ptp(
            [line.left + (line.right - line.left) * alignment for line in paragraph.line_edges]
        )
        for alignment in (LEFT, CENTRE, RIGHT)
    }
    if max(raggedness.values()) > 0.6 * size:
        raggedness[LEFT] -= 0.3 * size  # the likeliest
        return min(raggedness, key=lambda alignment: raggedness[alignment])

    # How far the top left and top right corners of every paragraph lie from this one's
    shifts = (all_corners[:, :2] - rect.corners[:2]) @ rect.axes.T
    is_near = abs(shifts[:, 0, 1]) < 16 * size + rect.height
    left_shifts, right_shifts = shifts[is_near, :, 0].T
    flush_left = (abs(left_shifts) < 0.2 * size).sum()  # both counts include the paragraph itself
    centred = (abs(left_shifts + right_shifts) < 0.6 * size).sum()
    has_even_space = abs(space.left - space.right) < 0.6 * size + 0.1 * min(space.left, space.right)
    is_in_column = flush_left > centred or (flush_left == centred > 1 and not has_even_space)
    if len(paragraph.lines) > 2 or (is_in_column and space.right > space.left / 2):
        return LEFT
    if has_even_space or centred > max(flush_left, 2):
        return CENTRE
    return RIGHT if space.left > 3 * space.right + 2 * size else LEFT


def _snap_to_pixels(rect: RotatedRect) -> RotatedRect:
    """Move a rectangle's corner to a whole pixel, so that level text stays sharp."""
    x, y = (rect.corners[0].round() - rect.corners[0]).tolist()
    return replace(rect, x=rect.x + x, y=rect.y + y)


# Free space

# In font sizes: how far the search for free space reaches
SEARCH_ALONG = 16
SEARCH_ACROSS = 1.5
SEARCH_FONT_PX = 12  # the size of the text in the crop that is searched


def _free_space(canvas: Pixels, paragraph: PrintedParagraph, other_corners: Points) -> FreeSpace:
    """Measure the plain background around an erased paragraph, up to other text or any edge."""
    scale = min(SEARCH_FONT_PX / paragraph.size_px, 1)
    along = round(SEARCH_ALONG * paragraph.size_px * scale) + 1
    across = round(SEARCH_ACROSS * paragraph.size_px * scale) + 1
    columns = max(round(paragraph.rect.width * scale), 1) + 2 * along
    rows = max(round(paragraph.rect.height * scale), 1) + 2 * across
    rect = paragraph.rect.grown(along / scale, across / scale)

    distances = colour_distances(rect.crop(canvas, columns, rows), paragraph.style.background)
    noise = np.percentile(distances[across:-across, along:-along], 60)
    taken = _outside_or_text(canvas, other_corners, rect, columns, rows)
    taken |= distances > min(9 + 4 * noise, 30)

    taken_columns = taken[across:-across].sum(axis=0) > 1
    left = _count_free(taken_columns[:along][::-1])
    right = _count_free(taken_columns[-along:])
    # The corners count too, or text that grew both ways could reach into one.
    start = along - max(left - SEARCH_FONT_PX // 2, 0)
    end = columns - along + max(right - SEARCH_FONT_PX // 2, 0)
    taken_rows = taken[:, start:end].sum(axis=1) > 3
    above = _count_free(taken_rows[:across][::-1])
    below = _count_free(taken_rows[-across:])
    return FreeSpace(left / scale, right / scale, above / scale, below / scale)


def _outside_or_text(
    canvas: Pixels, text_corners: Points, rect: RotatedRect, columns: int, rows: int
) -> Mask:
    """Mask the pixels of a crop that lie outside the image, or under other text."""
    height, width = canvas.shape[:2]
    image_corners = np.array([[[0, 0], [width, 0], [width, height], [0, height]]])
    to_crop = cv2.invertAffineTransform(rect.matrix(columns, rows))
    corners = np.concatenate([image_corners, text_corners])
    outlines = (corners @ to_crop[:, :2].T + to_crop[:, 2]).round()
    ends_after_start = (outlines.max(axis=1) >= 0).all(axis=1)
    starts_before_end = (outlines.min(axis=1) < (columns, rows)).all(axis=1)
    taken = np.ones((rows, columns), np.uint8)
    for index in np.flatnonzero(ends_after_start & starts_before_end):
        value = 0 if index == 0 else 1  # the image's own outline is first, and frees its inside
        cv2.fillConvexPoly(taken, outlines[index].astype(np.int32), [value])
    return taken


def _count_free(taken: NDArray[np.bool_]) -> int:
    """Count the places before the first that is taken."""
    return int(np.append(taken, True).argmax())


# Erasing

MAX_ERASED_LINE_PX = 48  # a taller line is worked on in a smaller crop
# In line heights: how far out the background is sampled, accents and tails reach, and blur spreads
SURROUND = 0.45
ACCENT_REACH = 0.25
HALO = 0.09


def _erase(canvas: Pixels, style: TextStyle) -> None:
    """Paint a line's letters over with the background around them."""
    height = style.rect.height
    rect = style.rect.grown(SURROUND * height + 2, SURROUND * height + 2)
    scale = min(MAX_ERASED_LINE_PX / height, 2 * MAX_CROP_COLUMNS / rect.width, 1)
    line_px = height * scale
    columns = max(round(rect.width * scale), 1)
    rows = max(round(rect.height * scale), 1)
    crop = rect.crop(canvas, columns, rows)
    foreground = _foreground(crop, line_px, style)

    # From the crop's edge to as far as accents reach, and to the line itself
    inset = round((SURROUND - ACCENT_REACH) * line_px) + 1
    edge = round(SURROUND * line_px) + 1
    kept = find_rules(foreground, line_px) | _intruding_shapes(foreground, inset)
    is_side = foreground[edge:].all(axis=0) | foreground[:-edge].all(axis=0)  # of a table's corner
    kept |= foreground * (np.convolve(is_side, np.ones(3), "same") > 0)
    kept[edge:-edge, edge:-edge] = 0  # letters may touch those, or blur into one
    letters = np.zeros_like(foreground)
    letters[inset:-inset, inset:-inset] = (foreground & ~kept)[inset:-inset, inset:-inset]

    erased = _with_halo(letters, line_px)
    background = _inpaint(crop, (erased | foreground) == 0, line_px, style)
    opacity = np.maximum(cv2.blur(erased * 255, (3, 3)), erased * 255) * (1 - kept)
    rect.paste(canvas, background, opacity.astype(np.uint8))


def _foreground(crop: Pixels, line_px: float, style: TextStyle) -> Mask:
    """Mask whatever differs from the background."""
    distances = colour_distances(crop, style.background)
    if np.percentile(distances, 30) > 1:  # a photo, where light and shade change along the line
        towards_text = np.subtract(style.colour, style.background, dtype=np.float32)
        likeness = (crop[..., :3] - np.array(style.background, np.float32)) @ towards_text
        is_text = likeness > 0.4 * towards_text @ towards_text
        is_background = _with_halo(is_text.astype(np.uint8), line_px) == 0
        background = _inpaint(crop, is_background, line_px, style)
        distances = np.max(cv2.absdiff(crop, background)[..., :3], axis=2)
    threshold = min(max(4 * float(np.percentile(distances, 30)), 10), style.contrast / 2)
    return (distances > threshold).astype(np.uint8)


def _intruding_shapes(foreground: Mask, inset: int) -> Mask:
    """Mask the shapes that are mostly outside the line, such as the next line's letters."""
    count, labels = cv2.connectedComponents(foreground)
    inside = np.bincount(labels[inset:-inset, inset:-inset].ravel(), minlength=count)
    intrudes = inside < 0.75 * np.bincount(labels.ravel(), minlength=count)
    return np.asarray(intrudes[np.asarray(labels, int)] & foreground)


def _with_halo(mask: Mask, line_px: float) -> Mask:
    diameter = 2 * round(HALO * line_px + 1) + 1
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (diameter, diameter))
    return np.asarray(cv2.dilate(mask, disc))


def _inpaint(crop: Pixels, known: NDArray[np.bool_], line_px: float, style: TextStyle) -> Pixels:
    """Make each pixel the mean of the known ones near it, or of all of them if none is near."""
    rows, columns = known.shape
    small = (max(round(columns * 6 / line_px), 1), max(round(rows * 6 / line_px), 1))

    def blur(plane: NDArray[np.float32]) -> NDArray[np.float32]:
        shrunk = cv2.resize(plane, small, interpolation=cv2.INTER_AREA)
        return np.asarray(cv2.GaussianBlur(shrunk, (0, 0), 1.5))

    weights = known.astype(np.float32)
    sums = blur(crop * weights[..., None])
    counts = blur(weights)
    overall = cv2.mean(crop, known.view(np.uint8)) if known.any() else (*style.background, 255)
    means = (sums + 1e-3 * np.array(overall)[: crop.shape[2]]) / (counts[..., None] + 1e-3)
    return resize(np.rint(means).astype(np.uint8), columns, rows)
