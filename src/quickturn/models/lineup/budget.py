"""Keeps models in memory, and lets the least recently used go when the process grows too large.

Nothing else may keep a model between uses. One is then in use exactly as long as something else
refers to it, and one that is let go is freed at once.
"""

import gc
import threading
import time
import weakref
from operator import itemgetter

import psutil

from quickturn.runtime import machine
from quickturn.runtime.machine import usable_memory_bytes

DEFAULT_SHARE = 0.8
# A model grows in its first runs, and one that was in use comes free. A look that finds the
# process too large stalls it for a collection, so the wait doubles.
LOOK_AGAIN_S, LONGEST_WAIT_S = 10.0, 160.0


class MemoryBudget:
    def __init__(self, budget_mb: float | None) -> None:
        self.budget_mb = budget_mb or DEFAULT_SHARE * usable_memory_bytes() / 1e6
        self.unloads = 0
        self._kept: dict[int, tuple[float, object]] = {}  # with the time of its last use
        self._unloading = threading.Lock()
        self._next_look: threading.Timer | None = None

    @property
    def used_mb(self) -> float:
        """The whole process's, since the size of a model's files says little about its own."""
        return float(psutil.Process().memory_info().rss / 1e6)

    def keep(self, model: object) -> None:
        """At every use."""
        self._kept[id(model)] = time.monotonic(), model

    def forget(self, model: object) -> None:
        self._kept.pop(id(model), None)

    def make_room(self, needed_mb: float, *, spared: int = 0) -> bool:
        """Whether it fits. The `spared` most recently used stay in any case."""
        with self._unloading:
            if self._fits(needed_mb):
                return True
            _collect()
            ages = sorted(
                [(key, used_s) for key, (used_s, _) in self._kept.copy().items()], key=itemgetter(1)
            )
            for key, _ in ages[: max(len(ages) - spared, 0)]:
                if self._fits(needed_mb):
                    break
                self._unload_if_idle(key)
            return self._fits(needed_mb)

    def look_later(self, waited_s: float = 0) -> None:
        """Until the process fits, or only one model is left."""
        self._stop_looking()
        wait_s = min(2 * waited_s or LOOK_AGAIN_S, LONGEST_WAIT_S)
        self._next_look = look = threading.Timer(wait_s, self._look, [wait_s])
        look.daemon = True
        look.start()

    def close(self) -> None:
        self._stop_looking()
        self._kept.clear()

    def _look(self, waited_s: float) -> None:
        if not self.make_room(0, spared=1) and len(self._kept) > 1:
            self.look_later(waited_s)

    def _stop_looking(self) -> None:
        if self._next_look:
            self._next_look.cancel()

    def _fits(self, needed_mb: float) -> bool:
        return self.used_mb + needed_mb <= self.budget_mb

    def _unload_if_idle(self, key: int) -> None:
        if not (kept := self._kept.pop(key, None)):
            return
        reference = weakref.ref(kept[1])
        del kept
        if (model := reference()) is None:
            self.unloads += 1
            machine.trim_heap()
        else:
            self.keep(model)


def _collect() -> None:
    """A call that has ended may still refer to its models, even from what `serve` has frozen."""
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    gc.collect()
    if frozen:
        gc.freeze()
    machine.trim_heap()
