"""Model selection: the first candidate that downloads, passes its self-check and is quick here.

Each result is kept on disk, so that the next start need not find it out again.
"""

import hashlib
import math
import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Generic, Literal, Self, TypeVar

from pydantic import BaseModel, Field, ValidationError

from quickturn.models.store.cache import slot_name
from quickturn.models.store.catalog import CatalogEntry, Gauge, SelfCheck
from quickturn.models.store.download import DownloadError
from quickturn.models.store.meter import Cost, Meter
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.files import replacing
from quickturn.runtime.stopwatch import Timing

T = TypeVar("T")

# A library or a driver may have changed since, so a rejection expires.
REJECTION_KEPT_S = 7 * 24 * 3600
GAUGE_KEPT_S = 24 * 3600  # sooner, as a small model that is loaded anyway is quick to time
SAME_SIZE = 0.9  # a model with this share of a slow one's weights is as slow
OTHER_MODELS_MB = 800  # the memory of the process and of its models for other jobs
PROBED_MB = 500  # a chat model whose download is this large must first pass the probe
PROBE_MARGIN = 1.2  # a near miss is downloaded, to be judged by its own timing
_PROBE_KEY = "chat probe"


class SelfCheckResult(BaseModel, frozen=True):
    """What happened when a model was last tried on this machine. `cost` is in seconds."""

    outcome: Literal["passed", "failed", "unreachable"]
    cost: float = 0.0
    is_estimate: bool = True  # a result from before this field may be from a busy machine
    reason: str = ""
    time_s: float = Field(default_factory=lambda: time.time())

    @classmethod
    def passed(cls, cost: Cost) -> Self:
        """Return the result of a model that gave the right answer at this cost."""
        return cls(outcome="passed", cost=cost.seconds, is_estimate=cost.is_estimate)

    @property
    def age_s(self) -> float:
        return time.time() - self.time_s

    def settles(self, limit_s: float) -> bool:
        """Whether it tells for good on which side of a limit the cost is."""
        return Cost(self.cost, self.is_estimate).settles(limit_s)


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
    check: Callable[[T, SelfCheck], Timing] | None
    meter: Meter
    _rejected: dict[CatalogEntry, SelfCheckResult] = field(default_factory=dict)

    def run(
        self, candidates: Sequence[CatalogEntry], cores: int, memory_mb: float
    ) -> ChosenModel[T]:
        """Return the first candidate that will do or, if all that work are slow, the quickest."""
        fitting = [
            entry
            for entry in candidates
            if entry.min_cores <= cores
            and entry.weights_mb + entry.context_mb + OTHER_MODELS_MB <= memory_mb
        ]
        too_big = [entry for entry in candidates if entry not in fitting]
        queue = fitting + sorted(too_big, key=lambda entry: entry.weights_mb)
        for entry in queue:
            if any(entry.weights_mb >= SAME_SIZE * slow.weights_mb for slow in self._too_slow()):
                continue
            if rejection := self._earlier_rejection(entry, queue) or self._forecast(entry, queue):
                self._rejected[entry] = rejection
            elif chosen := self._attempt(entry):
                return chosen
        for entry in sorted(self._too_slow(), key=lambda entry: self._rejected[entry].cost):
            if self.is_cached(entry.id):
                return self._chosen(entry, self.load(self.path(entry.id)))
            if chosen := self._attempt(replace(entry, max_cost=math.inf)):
                return chosen
        # With nothing to fall back on, the next start should try everything afresh.
        for entry in self._rejected:
            self.results.forget(entry.id)
        first = next(result for result in self._rejected.values() if result.reason)
        raise (DownloadError if first.outcome == "unreachable" else ModelError)(first.reason)

    def passes_gauge(self, gauge: Gauge, smaller: CatalogEntry) -> bool:
        """Whether `smaller`, the gauge's model, shows that a larger one is worth its download."""
        key = f"{gauge.id} gauge"
        result = self.results.get(key)
        is_current = result and result.age_s <= GAUGE_KEPT_S and result.settles(gauge.max_cost)
        if self.check and not is_current:
            result = self._measure(smaller, self.load(self.path(smaller.id)), gauge.max_cost)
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
        stands = slow and (result.settles(entry.max_cost) or not self.check)
        recent = result.age_s < REJECTION_KEPT_S
        return result if recent and (stands or result.outcome == "failed") else None

    def _forecast(
        self, entry: CatalogEntry, queue: Sequence[CatalogEntry]
    ) -> SelfCheckResult | None:
        """Return the probe's result for a chat model, if it says that the download is in vain."""
        has_smaller = any(other.weights_mb < SAME_SIZE * entry.weights_mb for other in queue)
        is_large = entry.job == "chat" and entry.size_mb >= PROBED_MB
        if not (is_large and has_smaller) or self.is_cached(entry.id):
            return None
        limit_s = PROBE_MARGIN * entry.max_cost / entry.weights_mb
        per_mb = self.results.get(_PROBE_KEY)
        if not (per_mb and per_mb.age_s < REJECTION_KEPT_S and per_mb.settles(limit_s)):
            per_mb = self._new_probe
        if per_mb is None or per_mb.cost <= limit_s:
            return None
        return SelfCheckResult(outcome="passed", cost=per_mb.cost * entry.weights_mb)

    @cached_property
    def _new_probe(self) -> SelfCheckResult | None:
        cost = self.meter.chat_cost_per_mb()
        if cost is None:
            return None
        result = SelfCheckResult.passed(cost)
        self.results.put(_PROBE_KEY, result)
        return result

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
        is_quick = known and known.outcome == "passed" and known.cost <= entry.max_cost
        if known and is_quick and known.settles(entry.max_cost):
            return known
        if self.check is None:
            return SelfCheckResult(outcome="passed")
        result = self._measure(entry, model, entry.max_cost)
        self.results.put(entry.id, result)
        return result

    def _measure(self, entry: CatalogEntry, model: T, limit_s: float) -> SelfCheckResult:
        def check(loaded: T) -> Timing:
            assert self.check
            return self.check(loaded, entry.check)

        try:
            cost = self.meter.cost(entry.job, self.path(entry.id), model, check, limit_s)
        except ModelError as error:
            raise ModelError(f"{entry.id} failed its self-check: {error}") from None
        return SelfCheckResult.passed(cost)

    def _chosen(self, entry: CatalogEntry, model: T) -> ChosenModel[T]:
        first = next(iter(self._rejected), entry)
        if first.id == entry.id:
            return ChosenModel(entry.id, model)
        rejection = self._rejected[first]
        unit = "token" if first.job == "chat" else "second of audio"
        reason = rejection.reason or (
            f"{first.id} is too slow here: {rejection.cost * 1000:.0f} ms per {unit}, "
            f"and the limit is {first.max_cost * 1000:.0f}."
        )
        retry = f"To try it again, run `quickturn models pull {first.id}`."
        return ChosenModel(entry.id, model, f"Using {entry.id}. {reason.rstrip('.')}. {retry}")
