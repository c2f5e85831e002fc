"""Whether calls compete for the cores.

Early work shortens a caller's wait only on cores that would otherwise rest. Most of it is thrown
away, so on busy cores it lengthens everyone's, and calls then do only the work that a reply needs.
"""

import time

from quickturn.runtime.scheduler import Scheduler, Urgency

FEWEST_CALLS = 3  # one call's own burst of work can fill the cores for a moment
TALKING_S = 30.0  # a call counts for this long after its last turn began
BUSY_LOAD = 0.5


class Contention:
    """Follows the calls that share one scheduler. Any thread may use it."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._talked_s: dict[object, float] = {}

    @property
    def is_high(self) -> bool:
        """Whether several calls are talking, and the models have been busy half of the time."""
        since_s = time.monotonic() - TALKING_S
        talking = sum(talked_s > since_s for talked_s in self._talked_s.copy().values())
        return talking >= FEWEST_CALLS and self._scheduler.load(Urgency.AHEAD) >= BUSY_LOAD

    def note_turn(self, call: object) -> None:
        """Count a call as talking."""
        self._talked_s[call] = time.monotonic()

    def forget(self, call: object) -> None:
        """Stop counting a call, until its next turn."""
        self._talked_s.pop(call, None)
