"""PP-OCR: one network marks where lines of text lie, and another reads a line."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from quickturn.models.onnx.providers import graphs_of
from quickturn.models.onnx.session import Interruption, OnnxSession, run_data_parallel
from quickturn.runtime.scheduler import Steps

DETECTOR = "detector.onnx"
RECOGNISER = "recogniser.onnx"
CHARACTERS = "characters.txt"
STRIDE_PX = 32  # the detector's input is a whole number of these each way
LINE_PX = 48  # the height of the lines that the recogniser was trained on
COLUMN_PX = 8  # it writes at most one character for each

Pixels = NDArray[np.uint8]  # rows, columns, RGB


@dataclass(frozen=True)
class RecognisedLine:
    """The text of one line of an image, and how sure the recogniser is of it."""

    text: str
    confidence: float  # the mean of its characters' probabilities
    doubt: float  # the probability that its least sure character is wrong, or that one is missing
    crowding: float  # characters to a column; a doubled one needs a blank column between


class PpOcr:
    """The detector and the line recogniser."""

    def __init__(self, folder: Path, threads: int) -> None:
        self._threads = threads
        graphs = graphs_of(folder)
        self._detector = OnnxSession(graphs / DETECTOR, threads)
        self._recogniser = OnnxSession(graphs / RECOGNISER, 1)  # lines run side by side instead
        listed = (folder / CHARACTERS).read_bytes().decode().split("\n")
        self._characters = ["", *listed, " "]  # the first is CTC's blank

    def mark(self, image: Pixels, stop: Interruption) -> Steps[NDArray[np.float32]]:
        """Return, for each pixel, the probability that it lies on the core of a line of text."""
        [marks] = yield from stop.step(lambda: self._detector(_planes(image), stop=stop))
        return np.asarray(marks[0, 0])

    def read(self, lines: Sequence[Pixels], stop: Interruption) -> Steps[list[RecognisedLine]]:
        """Read cropped lines on all the cores, the largest first."""
        waiting = deque(sorted(range(len(lines)), key=lambda index: -lines[index].size))
        readings: dict[int, RecognisedLine] = {}

        def read_waiting(stop: Interruption) -> Steps[None]:
            while True:
                try:
                    index = waiting.popleft()
                except IndexError:
                    return
                readings[index] = yield from stop.step(self._read, lines[index], stop)

        if lines:
            yield from run_data_parallel([read_waiting] * min(self._threads, len(lines)), stop)
        return [readings[index] for index in range(len(lines))]

    def _read(self, line: Pixels, stop: Interruption) -> RecognisedLine:
        """Read one line by greedy CTC decoding."""
        chances = self._recogniser(_planes(line), stop=stop)[0][0]
        best = chances.argmax(axis=1)
        starts = np.flatnonzero(np.diff(best, prepend=-1))
        peaks = np.maximum.reduceat(chances[np.arange(len(best)), best], starts)
        written = [self._characters[index] for index in best[starts]]
        sure = [float(peak) for peak, each in zip(peaks, written, strict=True) if each.strip()]
        sure = sure or [0.0]
        # Where a character starts and ends is no doubt about the text, and nor is a space.
        for same in np.lib.stride_tricks.sliding_window_view(np.pad(best, 1), len(best)):
            chances[np.arange(len(best)), same] = 0
        text = " ".join("".join(written).split())
        doubt = max(float(chances[:, 1:-1].max()), 1 - min(sure))
        return RecognisedLine(text, sum(sure) / len(sure), doubt, len(text) / len(best))


def _planes(image: Pixels) -> Pixels:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None])
