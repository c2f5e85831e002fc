"""A token bucket. It does no I/O."""

import math

BURST_S = 10  # this many seconds' worth may come at once


class Rate:
    def __init__(self, per_s: float) -> None:
        self._interval_s = 1 / per_s
        self._paid_s = -math.inf  # when all that was taken will have been earned

    def wait_s(self, now_s: float) -> float:
        """Until one more is allowed."""
        return max(self._paid_s + self._interval_s - max(BURST_S, self._interval_s) - now_s, 0)

    def take(self, now_s: float) -> None:
        self._paid_s = max(self._paid_s, now_s) + self._interval_s
