"""Which sounds pause a reply in a room that itself sounds like speech, such as a café."""

import math
from collections import deque

from quickturn.models.recognition.silero import FRAME_MS

WORDLESS_MS = 1200  # a sound that has gone on this long without a word is the background
MARGIN_DB = 6
RECENT_FRAMES = 3000 // FRAME_MS


class Din:
    """Any doubtful sound pauses the reply, until one proves wordless. Then only louder ones do."""

    def __init__(self) -> None:
        self._held_ms = 0
        self._ceiling_db = -math.inf
        self._recent_db: deque[float] = deque(maxlen=RECENT_FRAMES)

    def push(self, level_db: float, *, doubtful: bool) -> bool:
        """Take the next frame, and say whether the reply should be paused."""
        self._recent_db.append(level_db)
        self._ceiling_db = min(self._ceiling_db, self._recent_ceiling_db)  # the room may calm down
        holding = doubtful and (self._held_ms > 0 or level_db >= self._ceiling_db)
        self._held_ms = self._held_ms + FRAME_MS if holding else 0
        return holding

    def outlasts_doubt(self, unheard_ms: float) -> bool:
        """No words were found in all but the last `unheard_ms`. True if the reply should go on."""
        if self._held_ms - unheard_ms < WORDLESS_MS:
            return False
        self._ceiling_db, self._held_ms = self._recent_ceiling_db, 0
        return True

    @property
    def _recent_ceiling_db(self) -> float:
        return max(self._recent_db) + MARGIN_DB
