"""Follows a container's clock, so that times in decoded audio are those that a player shows."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import av

TOLERANCE_S = 0.05  # timestamps are rounded, and a recorder's are not quite even
SHORTEST_GAP_S = 0.25  # silence in place of a shorter one could cut a word in two
LONGEST_GAP_S = 30.0  # a longer one is heard as this much silence
# Beyond this, a file gets no more silence than it has sound, however many gaps it claims.
FREE_SILENCE_S = 300.0
RESTART_S = 0.5  # a clock that goes back by more has started again, as in joined recordings
CONFIRM_S = 2.0  # a jump that is undone within this time is a damaged timestamp


class _Anchor(NamedTuple):
    heard_s: float
    player_s: float


class _StampedFrame(NamedTuple):
    frame: av.AudioFrame
    decoded_s: float  # the length of the frames before it
    lead_s: float  # how far its timestamp is ahead of that


@dataclass
class PlayerClock:
    """Maps times in the samples that were read from a file to the times that a player shows.

    The two differ where a long gap was shortened, and where the sound drifts against the clock.
    """

    _anchors: list[_Anchor] = field(default_factory=lambda: [_Anchor(0, 0)])

    def player_time(self, heard_s: float) -> float:
        """Return the player's time for a time in the samples. It never goes back."""
        index = max(bisect_right(self._anchors, (heard_s, math.inf)) - 1, 0)
        anchor = self._anchors[index]
        player_s = anchor.player_s + (heard_s - anchor.heard_s)
        if index + 1 < len(self._anchors):
            player_s = min(player_s, self._anchors[index + 1].player_s)
        return player_s

    def heard_time(self, player_s: float) -> float:
        """Return the time in the samples for a player's time."""
        index = bisect_right(self._anchors, player_s, key=lambda anchor: anchor.player_s)
        anchor = self._anchors[max(index - 1, 0)]
        return anchor.heard_s + player_s - anchor.player_s

    def follow(
        self, frames: Iterable[av.AudioFrame], start_s: float
    ) -> Iterator[av.AudioFrame | float]:
        """Yield the frames, and the seconds of silence that belong between them.

        `start_s` is the timestamp at which a player starts.
        """
        followed_lead_s = start_s
        restarts_s = -start_s
        silence_s = 0.0
        for (frame, decoded_s, lead_s), later_lead_s in _looking_ahead(_stamped(frames, start_s)):
            jump_s = lead_s - followed_lead_s
            if min(abs(jump_s), abs(later_lead_s - followed_lead_s)) > TOLERANCE_S:
                followed_lead_s = lead_s
                if jump_s < -RESTART_S:
                    restarts_s -= jump_s
                room_s = min(LONGEST_GAP_S, FREE_SILENCE_S + decoded_s - silence_s)
                gap_s = min(jump_s, room_s) if jump_s >= SHORTEST_GAP_S else 0.0
                silence_s += gap_s
                # What is skipped of a gap is its middle, since words' times are rough.
                middle_s = decoded_s - gap_s / 2
                self._anchor(middle_s + silence_s, middle_s + lead_s + restarts_s)
                if gap_s:
                    yield gap_s
            yield frame

    def _anchor(self, heard_s: float, player_s: float) -> None:
        last = self._anchors[-1]
        anchor = _Anchor(heard_s, max(player_s, last.player_s))
        if anchor > last:  # the others are known from an earlier reading
            self._anchors.append(anchor)


def _stamped(frames: Iterable[av.AudioFrame], lead_s: float) -> Iterator[_StampedFrame]:
    """Compare each frame's timestamp with the sound before it. One with none follows the last."""
    decoded_s = 0.0
    for frame in frames:
        if frame.time is not None:
            lead_s = frame.time - decoded_s
        yield _StampedFrame(frame, decoded_s, lead_s)
        decoded_s += frame.samples / frame.sample_rate


def _looking_ahead(frames: Iterable[_StampedFrame]) -> Iterator[tuple[_StampedFrame, float]]:
    """Pair each frame with the lead of one a little later, or else of the last."""
    waiting = deque[_StampedFrame]()
    for latest in frames:
        waiting.append(latest)
        while latest.decoded_s - waiting[0].decoded_s >= CONFIRM_S:
            yield waiting.popleft(), latest.lead_s
    for stamped in waiting:
        yield stamped, waiting[-1].lead_s
