import asyncio
import gc
import time
import weakref

import httpx
import pytest

from quickturn.engine import Engine
from quickturn.models import registry
from quickturn.models.registry import MemoryBudget
from tests.serving import running
from tests.support import MODELS
from tests.translating import T5


class Model:
    pass


@pytest.fixture
def made(monkeypatch):
    """Three models of 100 MB each, from the least recently used, under a budget of 350."""
    models, memory = weakref.WeakValueDictionary(), MemoryBudget(350)
    monkeypatch.setattr(MemoryBudget, "used_mb", property(lambda _: 100 * len(models)))
    monkeypatch.setattr(gc, "collect", lambda: 0)  # slow in a process full of tests
    for name in "abc":
        memory.keep(models.setdefault(name, Model()))
    yield memory, models
    memory.close()


def test_only_as_many_go_as_must_and_the_least_recently_used_first(made):
    memory, models = made
    assert memory.make_room(50) and set(models) == set("abc")
    memory.keep(models["a"])
    assert memory.make_room(100) and set(models) == set("ac") and memory.unloads == 1


def test_a_model_in_use_stays_even_after_that_use(made):
    memory, models = made
    using = models["a"]
    assert not memory.make_room(300)
    del using
    assert set(models) == {"a"}


async def test_a_model_that_comes_free_goes_later_but_never_the_last(made, monkeypatch):
    monkeypatch.setattr(registry, "RECHECK_S", 0.01)
    memory, models = made
    using, memory.budget_mb = list(models.values()), 50
    memory.recheck_later()
    await asyncio.sleep(0.05)
    using.clear()
    async with asyncio.timeout(30):
        while len(models) > 1:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    assert len(models) == 1


@pytest.mark.slow
def test_every_kind_of_model_is_freed_and_comes_back_with_the_same_result(say, monkeypatch):
    def use_all():
        return (
            engine.transcribe(say("Where is my parcel?")).text,
            engine.speak("It is here.").samples.tobytes(),
            engine.translate("Where is it?", to="de", source="en", cache=False).text,
            "".join(engine.chat("Say hello.", max_tokens=4)),
        )

    def loaded():
        return {m["job"] for m in httpx.get(f"{url}/health").json()["models"] if m["loaded"]}

    with Engine(**MODELS, translator=T5) as engine, running(engine) as url:
        engine.warm()
        engine._loop.run(engine.models.ocr())
        before, memory = use_all(), engine.models.budget
        gc.freeze()  # as `serve` does
        try:
            used_mb, memory.budget_mb = memory.used_mb, 1
            until_s = time.monotonic() + 30  # the chat model reads ahead for a moment
            while loaded() and time.monotonic() < until_s:
                memory.make_room(0)
            assert loaded() == set() and memory.used_mb < used_mb - 400
        finally:
            gc.unfreeze()
        monkeypatch.setattr(gc, "collect", lambda: 0)
        assert use_all() == before
        assert loaded() == {"chat"}
        assert httpx.get(f"{url}/status").json()["memory"]["unloads"] >= 10
