"""Times a model's work so that other busy programs cannot make it look slow."""

import time
from dataclasses import dataclass

# On an idle machine, the thread that leads a model's work runs for nearly all of its time.
MAX_IDLE_STRETCH = 1.25
# The process is at rest when it uses less than this share of a core over a short look.
RESTING_SHARE = 0.05
LOOK_S = 0.1
MAX_LOOKS = 100


@dataclass(frozen=True)
class Timing:
    """How long some work took: by the clock, on its leading thread, and on all threads together."""

    wall_s: float
    thread_s: float  # 0 for work that has no one leading thread
    cpu_s: float

    def was_held_up(self, threads: int) -> bool:
        """Whether the work spent much of its time waiting for a core."""
        return self.wall_s > MAX_IDLE_STRETCH * (self.thread_s or self.cpu_s / threads)

    def per(self, units: float) -> "Timing":
        """Divide it among tokens, or seconds of audio."""
        return Timing(self.wall_s / units, self.thread_s / units, self.cpu_s / units)

    def when_idle_s(self, threads: int, serial_share: float) -> float:
        """Estimate its time on an idle machine from its CPU time, by Amdahl's law."""
        return min(self.wall_s, self.cpu_s * (serial_share + (1 - serial_share) / threads))


class Stopwatch:
    """Starts when it is made. Make it and read it on the thread that does the work."""

    def __init__(self) -> None:
        self._wall_s = time.perf_counter()
        self._thread_s = time.thread_time()
        self._cpu_s = time.process_time()

    def read(self) -> Timing:
        """Return the time since the start."""
        return Timing(
            wall_s=time.perf_counter() - self._wall_s,
            thread_s=time.thread_time() - self._thread_s,
            cpu_s=time.process_time() - self._cpu_s,
        )


def wait_for_other_threads() -> None:
    """Wait a while for this process's other work to end, as its CPU time would count in a timing.

    A starting server imports its web framework while the models load.
    """
    for _ in range(MAX_LOOKS):
        stopwatch = Stopwatch()
        time.sleep(LOOK_S)
        timing = stopwatch.read()
        if timing.cpu_s < RESTING_SHARE * timing.wall_s:
            return
