"""Loads each chosen model once, and unloads idle ones when the process outgrows its memory budget.

Only the budget keeps a model between uses. So a model is in use exactly as long as something else
refers to it, and an idle one that the budget drops is freed at once. Its next use loads it again.
"""

import asyncio
import gc
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import psutil

from quickturn.models.onnx.session import placement
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.runtime import machine
from quickturn.runtime.machine import usable_memory_bytes
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.tasks import in_daemon_thread

DEFAULT_SHARE = 0.8
# Memory is checked again after a load, because a model grows in its first runs and others become
# idle. A check that finds the process too large stalls it for a collection, so the wait doubles.
RECHECK_S = 10.0
LONGEST_RECHECK_S = 160.0

T = TypeVar("T")
# Runs a model's self-check and returns its cost in time.
CheckFunction: TypeAlias = Callable[[T, SelfCheck, Scheduler], Awaitable[float]]
ModelKey: TypeAlias = tuple[ModelJob, str | None]  # with the model's name, or else its languages


class MemoryBudget:
    """Keeps models in memory, and drops the least recently used if the process grows too large."""

    def __init__(self, budget_mb: float | None) -> None:
        self.budget_mb = budget_mb or DEFAULT_SHARE * usable_memory_bytes() / 1e6
        self.unloads = 0
        self._kept: dict[int, tuple[float, object]] = {}  # with the time of its last use
        self._unloading = threading.Lock()
        self._timer: threading.Timer | None = None

    @property
    def used_mb(self) -> float:
        """The whole process's resident memory. A model's file size says little about its own."""
        return float(psutil.Process().memory_info().rss / 1e6)

    def keep(self, model: object) -> None:
        """Keep a model in memory and mark it as just used."""
        self._kept[id(model)] = time.monotonic(), model

    def forget(self, model: object) -> None:
        """Stop keeping a model. It is freed when its last user has finished."""
        self._kept.pop(id(model), None)

    def make_room(self, needed_mb: float, *, spared: int = 0) -> bool:
        """Unload idle models, oldest first, until `needed_mb` fits. Return whether it does.

        The `spared` most recently used models stay in any case.
        """
        with self._unloading:
            if self._fits(needed_mb):
                return True
            _collect()
            used_s = {key: time_s for key, (time_s, _) in self._kept.copy().items()}
            oldest_first = sorted(used_s, key=lambda key: used_s[key])
            for key in oldest_first[: max(len(oldest_first) - spared, 0)]:
                if self._fits(needed_mb):
                    break
                self._unload_if_idle(key)
            return self._fits(needed_mb)

    def recheck_later(self, waited_s: float = 0) -> None:
        """Check the budget on a timer, until the process fits or only one model is left."""
        self._cancel_recheck()
        wait_s = min(2 * waited_s, LONGEST_RECHECK_S) if waited_s else RECHECK_S
        timer = threading.Timer(wait_s, self._recheck, [wait_s])
        timer.daemon = True
        self._timer = timer
        timer.start()

    def close(self) -> None:
        self._cancel_recheck()
        self._kept.clear()

    def _recheck(self, waited_s: float) -> None:
        if not self.make_room(0, spared=1) and len(self._kept) > 1:
            self.recheck_later(waited_s)

    def _cancel_recheck(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _fits(self, needed_mb: float) -> bool:
        return self.used_mb + needed_mb <= self.budget_mb

    def _unload_if_idle(self, key: int) -> None:
        """Drop our reference to a model, and take it back if something else still has one."""
        kept = self._kept.pop(key, None)
        if kept is None:
            return
        reference = weakref.ref(kept[1])
        del kept
        model = reference()
        if model is None:
            self.unloads += 1
            machine.trim_heap()
        else:
            self.keep(model)


def _collect() -> None:
    """Collect garbage, even among the objects that `serve` has frozen.

    A call that has ended may still refer to its models from a reference cycle.
    """
    frozen = gc.get_freeze_count()
    gc.unfreeze()
    gc.collect()
    if frozen:
        gc.freeze()
    machine.trim_heap()


@dataclass(frozen=True)
class ModelStatus:
    """A chosen model, as the health endpoint and the commands show it."""

    job: ModelJob
    id: str
    fallback: str | None
    loaded: bool  # false while the memory budget has unloaded it
    provider: str


@dataclass
class RegisteredModel:
    """The model that was chosen for a job, whether or not it is in memory now."""

    id: str
    fallback: str | None
    model: Callable[[], Any]  # a weak reference, which gives None while it is unloaded
    path: Path | None = None  # a remote model has none


class ModelLoader:
    """Has the store choose a model for each job, and loads it off the event loop."""

    def __init__(self, store: ModelStore, scheduler: Scheduler, budget: MemoryBudget) -> None:
        self.store = store
        self.scheduler = scheduler
        self._budget = budget
        self.loaded: dict[ModelKey, RegisteredModel] = {}
        self._loading = threading.Lock()

    async def choose(
        self,
        job: ModelJob,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: CheckFunction[T],
    ) -> ChosenModel[T]:
        """Return the named model or the best for the language, loading it if need be.

        The arguments are those of `ModelStore.choose`. Keep the model only while using it.
        """
        key = (job, named or language)
        if chosen := self._in_memory(key):
            return chosen
        loop = asyncio.get_running_loop()

        async def run_check(model: T, known: SelfCheck) -> float:
            return await check(model, known, self.scheduler)

        def check_on_loop(model: T, known: SelfCheck) -> float:
            return asyncio.run_coroutine_threadsafe(run_check(model, known), loop).result()

        def load_once() -> ChosenModel[T]:
            with self._loading:
                return self._in_memory(key) or self._load(key, named, language, load, check_on_loop)

        return await in_daemon_thread(load_once)

    def in_use(self) -> list[ModelStatus]:
        """Describe each chosen model once."""
        statuses = []
        for (job, _), registered in list(self.loaded.items()):
            is_loaded = registered.model() is not None
            name = public_id(registered.id)
            provider = placement(registered.path)
            statuses.append(ModelStatus(job, name, registered.fallback, is_loaded, provider))
        return list(dict.fromkeys(statuses))

    def release(self, named: str) -> None:
        """Forget the model that was asked for by this name."""
        for key, chosen in list(self.loaded.items()):
            if key[1] == named:
                self.loaded.pop(key, None)
                self._budget.forget(chosen.model())

    def close(self) -> None:
        for chosen in self.loaded.values():
            if close := getattr(chosen.model(), "close", None):
                close()
        self.loaded.clear()
        self._budget.close()

    def _in_memory(self, key: ModelKey) -> ChosenModel[Any] | None:
        registered = self.loaded.get(key)
        if registered is None:
            return None
        model = registered.model()
        if model is None:
            return None
        self._budget.keep(model)
        return ChosenModel(registered.id, model, registered.fallback)

    def _load(
        self,
        key: ModelKey,
        named: str | None,
        language: str | None,
        load: Callable[[Path], T],
        check: Callable[[T, SelfCheck], float],
    ) -> ChosenModel[T]:
        paths: list[Path] = []

        def load_with_room(path: Path) -> T:
            paths.append(path)
            others = list(self.loaded.values())
            if not any(other.path == path and other.model() is not None for other in others):
                self._budget.make_room(_size_mb(path))
            return load(path)

        earlier = self.loaded.get(key)  # an unloaded model comes back without another selection
        name = earlier.id if earlier else named
        choice = self.store.choose(key[0], name, language, load_with_room, check)
        fallback = earlier.fallback if earlier else choice.fallback
        self.loaded[key] = RegisteredModel(
            choice.id, fallback, weakref.ref(choice.model), paths[-1]
        )
        self._budget.keep(choice.model)
        self._budget.recheck_later()
        return ChosenModel(choice.id, choice.model, fallback)


def sharing_instances(load: Callable[[Path], T]) -> Callable[[Path], T]:
    """Wrap `load` so that a model chosen twice, as for two languages, is in memory once."""
    models: weakref.WeakValueDictionary[Path, T] = weakref.WeakValueDictionary()

    def load_shared(path: Path) -> T:
        model = models.get(path) or load(path)
        models[path] = model
        return model

    return load_shared


def public_id(model_id: str) -> str:
    """Return a model's id as clients see it: a model on disk shows only its file name."""
    return Path(model_id).name if Path(model_id).exists() else model_id


def _size_mb(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file()) / 1e6
