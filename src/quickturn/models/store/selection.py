"""Model selection: the first candidate that downloads, passes its self-check and is quick here.

Each result is kept on disk, so that the next start need not find it out again.
"""

import hashlib
import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from quickturn.models.store.cache import slot_name
from quickturn.models.store.catalog import CatalogEntry, Gauge, SelfCheck
from quickturn.models.store.download import DownloadError
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.files import replacing

T = TypeVar("T")

# A model may have been rejected only because the machine was busy, so a rejection expires.
REJECTION_KEPT_S = 7 * 24 * 3600
GAUGE_KEPT_S = 24 * 3600  # sooner, as a small model that is loaded anyway is quick to time
TIMINGS = 3  # a model is too slow only if this many self-checks in a row are


class SelfCheckResult(BaseModel, frozen=True):
    """What happened when a model was last tried on this machine. `cost` is in seconds."""

    outcome: Literal["passed", "failed", "unreachable"]
    cost: float = 0.0
    reason: str = ""
    time_s: float = Field(default_factory=lambda: time.time())

    @property
    def age_s(self) -> float:
        return time.time() - self.time_s


class SelfCheckResults:
    """The stored results, kept apart for each processor, core count and provider."""

    def __init__(self, root: Path, cores: int, provider: str = "auto") -> None:
        self._root = root / "verdicts"
        # Not the host name: a container gets a new one at every start.
        machine = f"{platform.machine()} {_processor()} {cores}"
        if provider != "auto":
            machine += f" {provider}"
        self._file = f"{hashlib.sha256(machine.encode()).hexdigest()[:12]}.json"

    def get(self, model_id: str) -> SelfCheckResult | None:
        """Return a model's result on this machine, if it has one."""
        with suppress(OSError, ValidationError):
            return SelfCheckResult.model_validate_json(self._path(model_id).read_bytes())
        return None

    def put(self, model_id: str, result: SelfCheckResult) -> None:
        """Store a model's result on this machine."""
        path = self._path(model_id)
        with suppress(OSError, InputError):  # a read-only cache still serves its models
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(result.model_dump_json().encode())

    def forget(self, model_id: str) -> None:
        """Delete a model's results on all machines, so that it is tried afresh."""
        for path in self._path(model_id).parent.glob("*.json"):
            with suppress(OSError):
                path.unlink()

    def _path(self, model_id: str) -> Path:
        return self._root / slot_name(model_id) / self._file


def _processor() -> str:
    try:
        name = re.search(r"(model name|CPU part).*", Path("/proc/cpuinfo").read_text())
    except OSError:
        return platform.processor()
    return name[0] if name else ""


class Reach(Enum):
    """Whether a choice may be one of the catalog's `large` models."""

    MODEST = "never"
    CACHED = "if it has been downloaded"  # if not, it is left to `retry_first_choices`
    LARGE = "even after a download"


@dataclass(frozen=True)
class ChosenModel(Generic[T]):
    """A loaded model. If it is not the first choice, `fallback` tells the user why."""

    id: str
    model: T
    fallback: str | None = None


@dataclass
class Selection(Generic[T]):
    """One walk down a job's candidates. Without `check`, a model only has to download and load."""

    results: SelfCheckResults
    is_cached: Callable[[str], bool]
    path: Callable[[str], Path]
    load: Callable[[Path], T]
    check: Callable[[T, SelfCheck], float] | None
    _rejected: dict[CatalogEntry, SelfCheckResult] = field(default_factory=dict)

    def run(self, candidates: Sequence[CatalogEntry], cores: int) -> ChosenModel[T]:
        """Return the first candidate that will do or, if all that work are slow, the quickest."""
        fitting = [entry for entry in candidates if entry.min_cores <= cores]
        too_big = sorted(set(candidates) - set(fitting), key=lambda entry: entry.size_mb)
        queue = fitting + too_big
        for entry in queue:
            if any(entry.size_mb >= slow.size_mb for slow in self._too_slow()):
                continue
            if rejection := self._earlier_rejection(entry, queue):
                self._rejected[entry] = rejection
            elif chosen := self._attempt(entry):
                return chosen
        if slow := self._too_slow():
            quickest = min(slow, key=lambda entry: self._rejected[entry].cost)
            return self._chosen(quickest, self.load(self.path(quickest.id)))
        # With nothing to fall back on, the next start should try everything afresh.
        for entry in self._rejected:
            self.results.forget(entry.id)
        raise ModelError(self._rejected[queue[0]].reason)

    def passes_gauge(self, gauge: Gauge, smaller: CatalogEntry) -> bool:
        """Whether `smaller`, the gauge's model, shows that a larger one is worth its download."""
        key = f"{gauge.id} gauge"
        result = self.results.get(key)
        if self.check and (result is None or result.age_s > GAUGE_KEPT_S):
            model = self.load(self.path(smaller.id))
            costs = [self.check(model, smaller.check) for _ in range(TIMINGS)]
            result = SelfCheckResult(outcome="passed", cost=min(costs))
            self.results.put(key, result)
        return result is not None and result.cost <= gauge.max_cost

    def unreachable_before(self, chosen: str) -> list[str]:
        """List the better models that were passed over only because they did not download."""
        better = takewhile(lambda entry: entry.id != chosen, self._rejected)
        return [entry.id for entry in better if self._rejected[entry].outcome == "unreachable"]

    def _too_slow(self) -> list[CatalogEntry]:
        return [entry for entry, result in self._rejected.items() if result.outcome == "passed"]

    def _earlier_rejection(
        self, entry: CatalogEntry, queue: Sequence[CatalogEntry]
    ) -> SelfCheckResult | None:
        """Return a stored result that rules the model out without another try."""
        result = self.results.get(entry.id)
        if result is None:
            return None
        if result.outcome == "unreachable":
            # Leave the download to the background, unless there is nothing else to start with.
            has_other = any(self._is_ready(other) for other in queue if other != entry)
            return result if self.check and has_other and not self.is_cached(entry.id) else None
        slow = result.cost > entry.max_cost and self.is_cached(entry.id)
        recent = result.age_s < REJECTION_KEPT_S
        return result if recent and (slow or result.outcome == "failed") else None

    def _is_ready(self, entry: CatalogEntry) -> bool:
        result = self.results.get(entry.id)
        return self.is_cached(entry.id) and not (result and result.outcome == "failed")

    def _attempt(self, entry: CatalogEntry) -> ChosenModel[T] | None:
        """Download, load and check a model. If it is rejected, close it and record why."""
        with ExitStack() as closing:
            try:
                model = self.load(self.path(entry.id))
                if close := getattr(model, "close", None):
                    closing.callback(close)
                result = self._self_check(entry, model)
            except DownloadError as error:
                result = SelfCheckResult(outcome="unreachable", reason=str(error))
            except ModelError as error:
                result = SelfCheckResult(outcome="failed", reason=str(error))
            else:
                if result.cost <= entry.max_cost:
                    closing.pop_all()
                    return self._chosen(entry, model)
        self.results.put(entry.id, result)
        self._rejected[entry] = result
        return None

    def _self_check(self, entry: CatalogEntry, model: T) -> SelfCheckResult:
        known = self.results.get(entry.id)
        if known and known.outcome == "passed" and known.cost <= entry.max_cost:
            return known
        if self.check is None:
            return SelfCheckResult(outcome="passed")
        costs: list[float] = []
        try:
            while len(costs) < TIMINGS and all(cost > entry.max_cost for cost in costs):
                costs.append(self.check(model, entry.check))
        except ModelError as error:
            raise ModelError(f"{entry.id} failed its self-check: {error}") from None
        result = SelfCheckResult(outcome="passed", cost=min(costs))
        self.results.put(entry.id, result)
        return result

    def _chosen(self, entry: CatalogEntry, model: T) -> ChosenModel[T]:
        first = next(iter(self._rejected), entry)
        if first == entry:
            return ChosenModel(entry.id, model)
        rejection = self._rejected[first]
        unit = "token" if first.job == "chat" else "second of audio"
        reason = rejection.reason or (
            f"{first.id} is too slow here: {rejection.cost * 1000:.0f} ms per {unit}, "
            f"and the limit is {first.max_cost * 1000:.0f}."
        )
        retry = f"To try it again, run `quickturn models pull {first.id}`."
        return ChosenModel(entry.id, model, f"Using {entry.id}. {reason.rstrip('.')}. {retry}")
