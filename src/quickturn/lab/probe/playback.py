"""When a caller hears audio that arrived in chunks, each played as soon as it can be."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from quickturn.audio.samples import Samples

RATE = 24_000  # of the PCM in OpenAI's speech and Realtime APIs
AUDIBLE_LEVEL = 0.02
GAPLESS_S = 3.0
NATURAL_PAUSE_S = 0.35
_STALL_S = 0.05
_AFTER_FILLER_S = 0.25


def _starts(
    arrivals_s: Sequence[float], lengths_s: Sequence[float]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each chunk's place in the audio, and what to add to a place to get the time it is heard."""
    places_s = np.cumsum([0.0, *lengths_s[:-1]])
    return places_s, np.maximum.accumulate(np.asarray(arrivals_s) - places_s)


def count_stalls(arrivals_s: Sequence[float], lengths_s: Sequence[float]) -> int:
    """How often the loudspeaker runs dry."""
    return int((np.diff(_starts(arrivals_s, lengths_s)[1]) > _STALL_S).sum())


class Playback:
    """Times are on the clock of the arrivals. A place is a number of seconds into the audio."""

    def __init__(self, chunks: Sequence[tuple[float, Samples]], rate: int = RATE) -> None:
        arrivals_s, pieces = zip(*chunks, strict=True)
        self._places_s, self._shifts_s = _starts(arrivals_s, [len(p) / rate for p in pieces])
        self._loud_s = np.flatnonzero(np.abs(np.concatenate(pieces)) > AUDIBLE_LEVEL) / rate

    def first_sound_s(self) -> float | None:
        return float(self._heard_s(self._loud_s[:1])[0]) if len(self._loud_s) else None

    def gapless_s(self, after_place_s: float = 0) -> float | None:
        """The first sound, if playback starts late enough to have no gap for three seconds."""
        loud_s = self._loud_s[self._loud_s >= after_place_s]
        if not len(loud_s):
            return None
        return float(loud_s[0] + self._shifts_s[self._places_s <= loud_s[0] + GAPLESS_S][-1])

    def answer_s(self, after_place_s: float = 0) -> float | None:
        """The first sound, put off by every gap and long silence in the three seconds after it.

        So an early noise that is followed by a wait gains nothing.
        """
        if (gapless_s := self.gapless_s(after_place_s)) is None:
            return None
        loud_s = self._loud_s[self._loud_s >= after_place_s]
        silences_s = np.diff(loud_s[loud_s < loud_s[0] + GAPLESS_S]) - NATURAL_PAUSE_S
        return gapless_s + float(silences_s[silences_s > 0].sum())

    def stalls(self, after_place_s: float = 0) -> int:
        late = np.diff(self._shifts_s) > _STALL_S
        return int((late & (self._places_s[1:] > after_place_s + _STALL_S)).sum())

    def place_after_first_pause_s(self) -> float | None:
        pauses = np.flatnonzero(np.diff(self._heard_s(self._loud_s)) > _AFTER_FILLER_S)
        return float(self._loud_s[pauses[0] + 1]) if len(pauses) else None

    def _heard_s(self, places_s: NDArray[np.float64]) -> NDArray[np.float64]:
        # Half a sample's margin, so that rounding cannot put a chunk's start in the chunk before.
        chunks = np.searchsorted(self._places_s, places_s + 0.5 / 48_000, "right") - 1
        return places_s + self._shifts_s[chunks]
