"""Model selection."""

import hashlib
import platform
import re
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from quickturn.models.store.cache import slot_name
from quickturn.models.store.catalog import CatalogEntry, SelfCheck
from quickturn.models.store.download import DownloadError
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.files import replacing


class SelfCheckResult(BaseModel, frozen=True):
    outcome: Literal["passed", "failed", "unreachable"]
    cost: float = 0.0
    reason: str = ""
    time_s: float = Field(default_factory=lambda: time.time())


class SelfCheckResults:
    def __init__(self, root: Path, cores: int, provider: str = "auto") -> None:
        self._root = root / "verdicts"
        # Not the host name: a container gets a new one at every start.
        machine = f"{platform.machine()} {_processor()} {cores}"
        machine += f" {provider}" * (provider != "auto")
        self._file = f"{hashlib.sha256(machine.encode()).hexdigest()[:12]}.json"

    def get(self, model_id: str) -> SelfCheckResult | None:
        with suppress(OSError, ValidationError):
            return SelfCheckResult.model_validate_json(self._path(model_id).read_bytes())
        return None

    def put(self, model_id: str, verdict: SelfCheckResult) -> None:
        path = self._path(model_id)
        with suppress(OSError, InputError):  # a read-only cache still serves its models
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(verdict.model_dump_json().encode())

    def forget(self, model_id: str) -> None:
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


T = TypeVar("T")

# A model may have lost only because the machine was busy, so no loss is for good.
LOSS_KEPT_S = 7 * 24 * 3600
TIMINGS = 3


@dataclass(frozen=True)
class ChosenModel(Generic[T]):
    id: str
    model: T
    fallback: str | None = None


@dataclass
class Selection(Generic[T]):
    """One walk down the candidates. Without `check`, a model only has to download."""

    verdicts: SelfCheckResults
    is_cached: Callable[[str], bool]
    path: Callable[[str], Path]
    load: Callable[[Path], T]
    check: Callable[[T, SelfCheck], float] | None
    _losses: dict[CatalogEntry, SelfCheckResult] = field(default_factory=dict)

    def run(self, candidates: Sequence[CatalogEntry], cores: int) -> ChosenModel[T]:
        fitting = [entry for entry in candidates if entry.min_cores <= cores]
        too_big = sorted(set(candidates) - set(fitting), key=lambda entry: entry.size_mb)
        queue = fitting + too_big
        for entry in queue:
            if any(entry.size_mb >= slow.size_mb for slow in self._slow()):
                continue
            if loss := self._remembered_loss(entry, queue):
                self._losses[entry] = loss
            elif choice := self._attempt(entry):
                return choice
        if slow := self._slow():
            quickest = min(slow, key=lambda entry: self._losses[entry].cost)
            return self._choice(quickest, self.load(self.path(quickest.id)))
        # With nothing to fall back on, the next start should try everything afresh.
        for entry in self._losses:
            self.verdicts.forget(entry.id)
        raise ModelError(self._losses[queue[0]].reason)

    def unreachable_before(self, chosen: str) -> list[str]:
        better = takewhile(lambda entry: entry.id != chosen, self._losses)
        return [entry.id for entry in better if self._losses[entry].outcome == "unreachable"]

    def _slow(self) -> list[CatalogEntry]:
        return [entry for entry, loss in self._losses.items() if loss.outcome == "passed"]

    def _remembered_loss(
        self, entry: CatalogEntry, queue: Sequence[CatalogEntry]
    ) -> SelfCheckResult | None:
        verdict = self.verdicts.get(entry.id)
        if verdict is None:
            return None
        if verdict.outcome == "unreachable":
            # Leave it to the background, unless there is nothing else to start with.
            standby = any(self._ready(other) for other in queue if other != entry)
            return verdict if self.check and standby and not self.is_cached(entry.id) else None
        slow = verdict.cost > entry.max_cost and self.is_cached(entry.id)
        recent = time.time() - verdict.time_s < LOSS_KEPT_S
        return verdict if recent and (slow or verdict.outcome == "failed") else None

    def _ready(self, entry: CatalogEntry) -> bool:
        verdict = self.verdicts.get(entry.id)
        return self.is_cached(entry.id) and not (verdict and verdict.outcome == "failed")

    def _attempt(self, entry: CatalogEntry) -> ChosenModel[T] | None:
        with ExitStack() as loser:
            try:
                model = self.load(self.path(entry.id))
                if close := getattr(model, "close", None):
                    loser.callback(close)
                verdict = self._judge(entry, model)
            except DownloadError as error:
                verdict = SelfCheckResult(outcome="unreachable", reason=str(error))
            except ModelError as error:
                verdict = SelfCheckResult(outcome="failed", reason=str(error))
            else:
                if verdict.cost <= entry.max_cost:
                    loser.pop_all()
                    return self._choice(entry, model)
        self.verdicts.put(entry.id, verdict)
        self._losses[entry] = verdict
        return None

    def _judge(self, entry: CatalogEntry, model: T) -> SelfCheckResult:
        known = self.verdicts.get(entry.id)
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
        verdict = SelfCheckResult(outcome="passed", cost=min(costs))
        self.verdicts.put(entry.id, verdict)
        return verdict

    def _choice(self, entry: CatalogEntry, model: T) -> ChosenModel[T]:
        first = next(iter(self._losses), entry)
        if first == entry:
            return ChosenModel(entry.id, model)
        loss, unit = self._losses[first], "token" if first.job == "chat" else "second of audio"
        reason = loss.reason or (
            f"{first.id} is too slow here: {loss.cost * 1000:.0f} ms per {unit}, "
            f"and the limit is {first.max_cost * 1000:.0f}."
        )
        retry = f"To try it again, run `quickturn models pull {first.id}`."
        return ChosenModel(entry.id, model, f"Using {entry.id}. {reason.rstrip('.')}. {retry}")
