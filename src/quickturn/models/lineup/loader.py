"""Chooses each model once, loads it off the event loop, and again if it has been unloaded."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary, ref

from quickturn.models.graphs.providers import placement
from quickturn.models.lineup.budget import MemoryBudget
from quickturn.models.store import ChosenModel, ModelJob, ModelStore, SelfCheck
from quickturn.runtime.scheduler import Scheduler
from quickturn.runtime.tasks import in_daemon_thread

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


def shared(load: Callable[[Path], T]) -> Callable[[Path], T]:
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
