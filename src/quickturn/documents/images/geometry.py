"""A rectangle at any angle, with the coordinates of the text inside it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from quickturn.documents.messages import Box
from quickturn.models.ppocr import Pixels

Points = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class RotatedRect:
    x: float  # of the centre
    y: float
    width: float  # along the text
    height: float
    angle: float = 0  # the direction of reading, in degrees clockwise from rightwards

    @classmethod
    def around(cls, points: Points, angle: float) -> Self:
        axes = cls(0, 0, 0, 0, angle).axes
        low, high = (points @ axes.T).min(axis=0), (points @ axes.T).max(axis=0)
        (x, y), (width, height) = ((low + high) / 2 @ axes).tolist(), (high - low).tolist()
        return cls(x, y, width, height, angle)

    @classmethod
    def joining(cls, frames: Sequence["RotatedRect"]) -> Self:
        """At the angle of the longest, which is the best measured."""
        longest = max(frames, key=lambda frame: frame.width)
        return cls.around(np.concatenate([frame.corners for frame in frames]), longest.angle)

    @property
    def axes(self) -> Points:
        """Rightwards and downwards, for a reader of the text."""
        cos, sin = math.cos(math.radians(self.angle)), math.sin(math.radians(self.angle))
        return np.array([[cos, sin], [-sin, cos]])

    @property
    def corners(self) -> Points:
        signs = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
        corners: Points = signs * (self.width / 2, self.height / 2) @ self.axes + (self.x, self.y)
        return corners

    def box(self, within: tuple[int, ...]) -> Box:
        """The upright box around it, cut to an image of that shape."""
        corners = self.corners.round(3).clip(0, within[1::-1])
        (left, top), (right, bottom) = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        return Box(int(left), int(top), int(right - left), int(bottom - top))

    def edges_of(self, other: "RotatedRect") -> tuple[float, float, float, float]:
        """The left, top, right and bottom of a nearly parallel frame, from this one's top left."""
        x, y = (self.axes @ (other.x - self.x, other.y - self.y)).tolist()
        x, y = x + (self.width - other.width) / 2, y + (self.height - other.height) / 2
        return x, y, x + other.width, y + other.height

    def part(self, left: float, top: float, right: float, bottom: float) -> Self:
        """Measured from the top left corner. It may reach outside."""
        shift = np.array([left + right - self.width, top + bottom - self.height]) / 2
        x, y = (shift @ self.axes + (self.x, self.y)).tolist()
        return replace(self, x=x, y=y, width=right - left, height=bottom - top)

    def grown(self, along: float, across: float) -> Self:
        return replace(self, width=self.width + 2 * along, height=self.height + 2 * across)

    def turned(self, quarters: int) -> Self:
        """The same rectangle, read in another direction."""
        width, height = (self.height, self.width) if quarters % 2 else (self.width, self.height)
        return replace(self, width=width, height=height, angle=(self.angle + 90 * quarters) % 360)

    def turn_to(self, angle: float) -> float:
        """From -180 to 180 degrees."""
        return (angle - self.angle + 180) % 360 - 180

    def matrix(self, columns: int, rows: int) -> Points:
        """From the pixels of a straightened copy of that size to the image's."""
        steps = self.axes * [[self.width / columns], [self.height / rows]]
        return np.column_stack([*steps, self.corners[0] + steps.sum(axis=0) / 2 - 0.5])

    def cut(self, image: Pixels, columns: int, rows: int) -> Pixels:
        """Its contents, straightened."""
        fine = 2 if self.height > 1.3 * rows else 1  # or thin strokes fall between the samples
        size, flags = (columns * fine, rows * fine), cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        # OpenCV warps from no image over 32,767 pixels long, and a screenshot can be.
        x, y, width, height = self.grown(2, 2).box(image.shape)
        x, y = min(x, image.shape[1] - 1), min(y, image.shape[0] - 1)
        source, matrix = image[y : y + max(height, 1), x : x + max(width, 1)], self.matrix(*size)
        matrix[:, 2] -= (x, y)
        copy = cv2.warpAffine(source, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        return resized(np.asarray(copy), columns, rows)


def resized(image: Pixels, columns: int, rows: int) -> Pixels:
    """Halving first is as smooth as averaging at any other ratio, and several times as quick."""
    while image.shape[0] >= 2 * rows and image.shape[1] >= 2 * columns:
        image = np.asarray(cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    method = cv2.INTER_AREA if image.shape[0] > rows else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(image, (columns, rows), interpolation=method))
