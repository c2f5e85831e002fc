"""Loads and unloads models."""

import asyncio
import gc
import threading
import time
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary, ref

import psutil

from quickturn.models.onnx.session import placement
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.runtime import machine
from quickturn.runtime.machine import usable_memory_bytes
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.tasks import in_daemon_thread

# was: Keeps models in memory, and lets the least recently used go when the process grows too large.
#
# Nothing else may keep a model between uses. One is then in use exactly as long as something else
# refers to it, and one that is let go is freed at once.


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


T = TypeVar("T")
CheckFunction: TypeAlias = Callable[[T, SelfCheck, Scheduler], Awaitable[float]]
ModelKey: TypeAlias = tuple[ModelJob, str | None]  # with the model's name, or else its languages


@dataclass(frozen=True)
class ModelStatus:
    job: ModelJob
    id: str
    fallback: str | None
    loaded: bool  # or it has made room for another, until its next use
    provider: str


@dataclass
class RegisteredModel:
    id: str
    fallback: str | None
    model: Callable[[], Any]  # None while it is unloaded
    path: Path | None = None  # a remote model has none


class ModelLoader:
    def __init__(self, store: ModelStore, scheduler: Scheduler, budget: MemoryBudget) -> None:
        self.store, self.scheduler, self._budget = store, scheduler, budget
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
        """`language` is as `ModelStore.choose` takes it. Keep the model only while using it."""
        loop, key = asyncio.get_running_loop(), (job, named or language)

        async def checked(model: T, known: SelfCheck) -> float:
            return await check(model, known, self.scheduler)

        def check_on_loop(model: T, known: SelfCheck) -> float:
            return asyncio.run_coroutine_threadsafe(checked(model, known), loop).result()

        def choose() -> ChosenModel[T]:
            with self._loading:
                return self._in_memory(key) or self._load(key, named, language, load, check_on_loop)

        return self._in_memory(key) or await in_daemon_thread(choose)

    def in_use(self) -> list[ModelStatus]:
        models = (
            ModelStatus(job, public_id(c.id), c.fallback, c.model() is not None, placement(c.path))
            for (job, _), c in list(self.loaded.items())
        )
        return list(dict.fromkeys(models))

    def release(self, named: str) -> None:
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
        if (chosen := self.loaded.get(key)) and (model := chosen.model()) is not None:
            self._budget.keep(model)
            return ChosenModel(chosen.id, model, chosen.fallback)
        return None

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

        earlier = self.loaded.get(key)  # it comes back as it was, without another trial
        name = earlier.id if earlier else named
        choice = self.store.choose(key[0], name, language, load_with_room, check)
        fallback = earlier.fallback if earlier else choice.fallback
        self.loaded[key] = RegisteredModel(choice.id, fallback, ref(choice.model), paths[-1])
        self._budget.keep(choice.model)
        self._budget.look_later()
        return ChosenModel(choice.id, choice.model, fallback)


def sharing_instances(load: Callable[[Path], T]) -> Callable[[Path], T]:
    """A model that is chosen twice, as for two languages, is held in memory once."""
    models: WeakValueDictionary[Path, T] = WeakValueDictionary()

    def load_once(path: Path) -> T:
        models[path] = model = models.get(path) or load(path)
        return model

    return load_once


def public_id(model_id: str) -> str:
    """A model on disk is known to clients by its name alone."""
    return Path(model_id).name if Path(model_id).exists() else model_id


def _size_mb(path: Path) -> float:
    return sum(file.stat().st_size for file in (path, *path.glob("*")) if file.is_file()) / 1e6
