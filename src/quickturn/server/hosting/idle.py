"""Idle collection: frees the memory of a busy spell once nobody would feel the pause."""

import gc
import math
import time
from collections.abc import Callable

import psutil

from quickturn.runtime import machine
from quickturn.runtime.scheduler import Scheduler
from quickturn.server.limits import MIB, RECONNECT_SECONDS

QUIET_S = RECONNECT_SECONDS + 5  # so that dropped calls have ended
WORKING_BYTES = 128 * MIB  # growth that is left alone, as trimming it would slow the next turn


class IdleCollector:
    """Collects garbage and trims the heap once the models have been idle for `QUIET_S`."""

    def __init__(self, scheduler: Scheduler, clock: Callable[[], float] = time.monotonic) -> None:
        self._scheduler = scheduler
        self._clock = clock
        self._busy_s = scheduler.busy_s
        self._due_s = math.inf
        self._warm_bytes = psutil.Process().memory_info().rss

    def look(self) -> None:
        """Check for idleness, and collect if it is due. Call it every moment or so."""
        if self._scheduler.busy_s != self._busy_s:
            self._busy_s = self._scheduler.busy_s
            self._due_s = self._clock() + QUIET_S
        elif self._clock() > self._due_s:
            self._due_s = math.inf
            gc.collect()  # an ended WebRTC call is a cycle, which holds its codecs' threads
            if psutil.Process().memory_info().rss > self._warm_bytes + WORKING_BYTES:
                machine.trim_heap()
