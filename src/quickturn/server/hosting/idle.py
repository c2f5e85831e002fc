"""Frees what a busy spell has left behind, once nobody would feel the pause."""

import gc
import time
from collections.abc import Callable

import psutil

from quickturn.runtime import machine
from quickturn.runtime.scheduler import Scheduler
from quickturn.server.limits import MIB, RECONNECT_SECONDS

QUIET_S = RECONNECT_SECONDS + 5  # so that dropped calls have ended
WORKING_BYTES = 128 * MIB  # a lone caller's next turn would have to fault them in again


class IdleCollector:
    def __init__(self, scheduler: Scheduler, clock: Callable[[], float] = time.monotonic) -> None:
        self._scheduler, self._clock = scheduler, clock
        self._busy_s, self._due_s = scheduler.busy_s, float("inf")
        self._warm_bytes = psutil.Process().memory_info().rss

    def look(self) -> None:
        if self._scheduler.busy_s != self._busy_s:
            self._busy_s, self._due_s = self._scheduler.busy_s, self._clock() + QUIET_S
        elif self._clock() > self._due_s:
            self._due_s = float("inf")
            gc.collect()  # an ended WebRTC call is a cycle, which holds its codecs' threads
            if psutil.Process().memory_info().rss > self._warm_bytes + WORKING_BYTES:
                machine.trim_heap()
