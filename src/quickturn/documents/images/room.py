"""How far a paragraph can grow: over plain ground, up to other text, an edge or the image's end."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.images.frames import Points
from quickturn.documents.images.ink import distances
from quickturn.documents.images.paragraphs import PrintedParagraph
from quickturn.models.ppocr import Pixels

LOOK_ALONG, LOOK_ACROSS = 16, 1.5  # in font sizes
SIZE_PX = 12  # of the text, in the copy that is searched


class Room(NamedTuple):
    """In pixels."""

    left: float
    right: float
    above: float
    below: float


def room_around(canvas: Pixels, paragraph: PrintedParagraph, others: Points) -> Room:
    """The paragraph has been erased. `others` holds the corners of all other text."""
    size_px, scale = paragraph.size_px, min(SIZE_PX / paragraph.size_px, 1)
    along, across = (round(look * size_px * scale) + 1 for look in (LOOK_ALONG, LOOK_ACROSS))
    columns = max(round(paragraph.frame.width * scale), 1) + 2 * along
    rows = max(round(paragraph.frame.height * scale), 1) + 2 * across
    frame = paragraph.frame.grown(along / scale, across / scale)
    apart = distances(frame.cut(canvas, columns, rows), paragraph.ink.ground)
    grain = np.percentile(apart[across:-across, along:-along], 60)

    to_copy = cv2.invertAffineTransform(frame.matrix(columns, rows))
    whole = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]]) * canvas.shape[1::-1]
    outlines = (np.concatenate([whole, others]) @ to_copy[:, :2].T + to_copy[:, 2]).round()
    near = (outlines.max(axis=1) >= 0).all(axis=1) & (outlines.min(axis=1) < (columns, rows)).all(
        axis=1
    )
    taken = np.ones((rows, columns), np.uint8)
    for index in np.flatnonzero(near):  # the image's own outline is first, and frees its inside
        cv2.fillConvexPoly(taken, outlines[index].astype(np.int32), [int(index > 0)])
    taken |= apart > min(9 + 4 * grain, 30)

    beside = taken[across:-across].sum(axis=0) > 1
    left, right = _free(beside[:along][::-1]), _free(beside[-along:])
    # The corners count too, or text that grew both ways could reach into one.
    start, end = along - max(left - SIZE_PX // 2, 0), columns - along + max(right - SIZE_PX // 2, 0)
    over = taken[:, start:end].sum(axis=1) > 3
    sides = left, right, _free(over[:across][::-1]), _free(over[-across:])
    return Room(*(side / scale for side in sides))


def _free(blocked: NDArray[np.bool_]) -> int:
    return int(np.append(blocked, True).argmax())
