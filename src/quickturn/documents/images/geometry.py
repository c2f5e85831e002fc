"""Rectangles at any angle, and copying pixels out of and into them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.messages import Box
from quickturn.models.ppocr import Pixels

Points = NDArray[np.floating[Any]]
Mask = NDArray[np.uint8]


class Edges(NamedTuple):
    """The sides of a rectangle, measured from the top left corner of another that is parallel."""

    left: float
    top: float
    right: float
    bottom: float


def reading_axes(angle: float) -> Points:
    """Return the unit vectors rightwards and downwards, for a reader of text at that angle."""
    cos = math.cos(math.radians(angle))
    sin = math.sin(math.radians(angle))
    return np.array([[cos, sin], [-sin, cos]])


@dataclass(frozen=True)
class RotatedRect:
    """A rectangle around some text. Its left, top, width and height are as the text is read."""

    x: float  # of the centre
    y: float
    width: float
    height: float
    angle: float = 0  # the direction of reading, in degrees clockwise from rightwards

    @classmethod
    def around(cls, rects: Sequence["RotatedRect"]) -> Self:
        """Return the one that holds them all, at the angle of the longest: the best measured."""
        angle = max(rects, key=lambda rect: rect.width).angle
        axes = reading_axes(angle)
        points = np.concatenate([rect.corners for rect in rects]) @ axes.T
        low = points.min(axis=0)
        high = points.max(axis=0)
        x, y = ((low + high) / 2 @ axes).tolist()
        width, height = (high - low).tolist()
        return cls(x, y, width, height, angle)

    @property
    def axes(self) -> Points:
        return reading_axes(self.angle)

    @property
    def corners(self) -> Points:
        """The four corners in the image, clockwise from the top left."""
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        corners: Points = signs * (self.width / 2, self.height / 2) @ self.axes + (self.x, self.y)
        return corners

    def bounding_box(self, image_shape: tuple[int, ...]) -> Box:
        """Return the upright box around it, cut to an image of that shape."""
        rows, columns = image_shape[:2]
        corners = self.corners.round(3).clip(0, (columns, rows))
        left, top = np.floor(corners.min(axis=0))
        right, bottom = np.ceil(corners.max(axis=0))
        return Box(int(left), int(top), int(right - left), int(bottom - top))

    def edges_of(self, other: "RotatedRect") -> Edges:
        """Return where a nearly parallel rectangle lies, from this one's top left corner."""
        along, down = (self.axes @ (other.x - self.x, other.y - self.y)).tolist()
        left = along + (self.width - other.width) / 2
        top = down + (self.height - other.height) / 2
        return Edges(left, top, left + other.width, top + other.height)

    def part(self, left: float, top: float, right: float, bottom: float) -> Self:
        """Return the rectangle with these edges, from the top left corner. It may reach outside."""
        shift = np.array([left + right - self.width, top + bottom - self.height]) / 2
        x, y = (shift @ self.axes + (self.x, self.y)).tolist()
        return replace(self, x=x, y=y, width=right - left, height=bottom - top)

    def grown(self, along: float, across: float) -> Self:
        """Return it with `along` added at both ends, and `across` above and below."""
        return replace(self, width=self.width + 2 * along, height=self.height + 2 * across)

    def turned(self, quarters: int) -> Self:
        """Return the same rectangle, read in a direction so many quarter turns clockwise."""
        angle = (self.angle + 90 * quarters) % 360
        if quarters % 2:
            return replace(self, width=self.height, height=self.width, angle=angle)
        return replace(self, angle=angle)

    def angle_to(self, angle: float) -> float:
        """Return the turn from its direction to another, from -180 to 180 degrees."""
        return (angle - self.angle + 180) % 360 - 180

    def matrix(self, columns: int, rows: int) -> Points:
        """Return the affine map from the pixels of a crop of that size to those of the image."""
        steps = self.axes * [[self.width / columns], [self.height / rows]]
        return np.column_stack([*steps, self.corners[0] + steps.sum(axis=0) / 2 - 0.5])

    def crop(self, image: Pixels, columns: int, rows: int) -> Pixels:
        """Return its contents, straightened and scaled to that size."""
        # Without oversampling, thin strokes fall between the samples.
        oversampling = 2 if self.height > 1.3 * rows else 1
        size = (columns * oversampling, rows * oversampling)
        # OpenCV cannot warp from an image over 32,767 pixels long, which a screenshot can be.
        box = self.grown(2, 2).bounding_box(image.shape)
        x = min(box.x, image.shape[1] - 1)
        y = min(box.y, image.shape[0] - 1)
        source = image[y : y + max(box.height, 1), x : x + max(box.width, 1)]
        matrix = self.matrix(*size)
        matrix[:, 2] -= (x, y)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        crop = cv2.warpAffine(source, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return resize(np.asarray(crop), columns, rows)

    def paste(self, image: Pixels, colours: Pixels, opacity: Mask) -> None:
        """Blend a crop back into the image. `colours` may be a single pixel."""
        x, y, width, height = self.bounding_box(image.shape)
        if not width or not height:
            return
        rows, columns = opacity.shape
        matrix = self.matrix(columns, rows) - [[0, 0, x], [0, 0, y]]
        share = cv2.warpAffine(opacity, matrix, (width, height)).astype(np.float32) / 255
        above = cv2.warpAffine(colours, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)
        below = image[y : y + height, x : x + width]
        below[:] = cv2.blendLinear(above, np.ascontiguousarray(below), share, 1 - share)


def resize(image: Pixels, columns: int, rows: int) -> Pixels:
    """Scale an image. Halving first is as smooth as averaging at any other ratio, and quicker."""
    while image.shape[0] >= 2 * rows and image.shape[1] >= 2 * columns:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    method = cv2.INTER_AREA if image.shape[0] > rows else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (columns, rows), interpolation=method))
