"""What a model costs on this machine when it is idle, however busy the machine is just now."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from quickturn.models.onnx.providers import placement
from quickturn.models.store.catalog import ModelJob
from quickturn.models.store.families import load_recogniser, load_voice
from quickturn.runtime.errors import ModelError
from quickturn.runtime.stopwatch import Timing, wait_for_other_threads

TIMINGS = 3  # a model is too slow only if this many timings in a row are
# An estimate is taken to be within this factor of the truth, either way.
MAX_ESTIMATE_ERROR = 2.0
# The share of a model's work that more threads do not speed up, fitted to runs on 2 to 16 cores.
SERIAL_SHARES: dict[ModelJob, float] = {"recognition": 0.3, "speech": 0.18, "chat": 0.05}
_ONNX_LOADERS: dict[ModelJob, Callable[[Path, int], Any]] = {
    "recognition": load_recogniser,
    "speech": load_voice,
}


@dataclass(frozen=True, order=True)
class Cost:
    """A time in seconds, and whether it is an estimate from CPU time on a busy machine."""

    seconds: float
    is_estimate: bool = False

    def settles(self, limit_s: float) -> bool:
        """Whether another timing could not put it on the other side of a limit."""
        is_near = limit_s / MAX_ESTIMATE_ERROR < self.seconds < limit_s * MAX_ESTIMATE_ERROR
        return not (self.is_estimate and is_near)


@dataclass(frozen=True)
class Meter:
    """Turns self-checks into costs, and probes the speed of chat models before their download."""

    threads: int
    scratch: Path

    def cost(
        self, job: ModelJob, path: Path, model: Any, check: Callable[[Any], Timing], limit_s: float
    ) -> Cost:
        """Check a loaded model a few times, or until it is within the limit. Return its best."""
        cost = self._best(job, path, partial(check, model), limit_s)
        if cost.is_estimate and cost.seconds > limit_s and job in _ONNX_LOADERS:
            from quickturn.models.onnx.session import without_spinning

            # On a busy machine ONNX Runtime's threads spend a third of their CPU time in spinning
            # for each other, so the work itself is timed on a copy whose threads sleep.
            with without_spinning():
                copy = _ONNX_LOADERS[job](path, self.threads)
            estimate = self._best(job, path, partial(check, copy), limit_s)
            cost = Cost(min(cost.seconds, estimate.seconds), is_estimate=True)
        return cost

    def chat_cost_per_mb(self) -> Cost | None:
        """Time a token of a small random model. Return None if one cannot be made or loaded."""
        from quickturn.models.llama.random_weights import probe

        with suppress(OSError, ModelError):
            self.scratch.mkdir(parents=True, exist_ok=True)
            with probe(self.scratch, self.threads) as (file, time_token):
                return self._best("chat", file, time_token, limit_s=0)
        return None

    def _best(self, job: ModelJob, path: Path, run: Callable[[], Timing], limit_s: float) -> Cost:
        costs: list[Cost] = []
        for attempt in range(TIMINGS):
            if attempt == 1 and costs[0].is_estimate:
                wait_for_other_threads()
            cost = self._as_cost(job, path, run())
            if cost.seconds <= limit_s and cost.settles(limit_s):
                return cost
            costs.append(cost)
        return min(costs)

    def _as_cost(self, job: ModelJob, path: Path, timing: Timing) -> Cost:
        if timing.was_held_up(self.threads) and _runs_on_cpu(path):
            seconds = timing.when_idle_s(self.threads, SERIAL_SHARES.get(job, 1))
            return Cost(seconds, is_estimate=True)
        return Cost(timing.wall_s)


def _runs_on_cpu(path: Path) -> bool:
    """Whether a loaded model's CPU time is all of its work. One on a GPU waits by nature."""
    return placement(path).startswith("cpu")
