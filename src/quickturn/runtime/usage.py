"""Who has had the cores lately. Time fades, so that a burst is forgiven within seconds."""

import math
import time
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")

FADE_S = 2.0  # after this long, a step counts for 37% of its time
FORGOTTEN_S = 1e-4


class Usage(Generic[K]):
    """One thread charges it, and any may read it."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._latest: tuple[float, dict[K, float]] = clock(), {}

    def charge(self, account: K, seconds: float) -> None:
        """For work that has just ended."""
        used_s = self.used_s()
        used_s[account] = used_s.get(account, 0) - FADE_S * math.expm1(-seconds / FADE_S)
        self._latest = self._clock(), used_s

    def used_s(self) -> dict[K, float]:
        """They add up to `FADE_S` on cores that never rest."""
        charged_s, used_s = self._latest
        kept = math.exp((charged_s - self._clock()) / FADE_S)
        return {key: left for key, each in used_s.items() if (left := each * kept) > FORGOTTEN_S}
