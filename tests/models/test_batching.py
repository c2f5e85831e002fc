import asyncio
import threading
from contextlib import closing

import pytest

from quickturn.models.batching import SentenceBatcher
from quickturn.models.onnx.session import Interruption
from quickturn.models.samples import ENGLISH
from quickturn.models.translator import GREEDY, SearchOptions, SourceSentence
from quickturn.runtime.context import set_owner
from quickturn.runtime.errors import ModelError
from quickturn.runtime.lanes import Lanes
from quickturn.runtime.scheduler import Scheduler, Urgency, run_now

PAIR = ("en", "pt")


class Watched:
    """A real model that notes its batches, and can be held in the middle of one."""

    def __init__(self, model):
        self.model, self.batch_rows = model, 8
        self.started, self.finished = [], []
        self.running, self.go = threading.Event(), threading.Event()
        self.go.set()

    def translate(self, sources, search, stop):
        self.started.append(texts := [source.text for _, source in sources])
        self.stop = stop
        self.running.set()
        self.go.wait()
        if "fail" in texts:
            raise ModelError("It failed.")
        outputs = yield from self.model.translate(sources, search, stop)
        self.finished.append(texts)
        return outputs


@pytest.fixture
async def model(firefox):
    return Watched((await firefox.models.translator(*PAIR)).batcher.model)


@pytest.fixture
def ask(model):
    with closing(Scheduler()) as scheduler:
        batcher = SentenceBatcher(model, scheduler)

        def ask(*texts, urgency=Urgency.REQUEST, search=GREEDY):
            sources = list(map(SourceSentence, texts))
            return asyncio.create_task(batcher.translate(PAIR, sources, urgency, search))

        yield ask
        model.go.set()


async def held(model, start):
    model.go.clear()
    call = start()
    await asyncio.to_thread(model.running.wait)
    return call


async def test_waiting_calls_share_batches_of_like_length(model, ask):
    short, long = [f"Room {n}" for n in range(8)], [f"{ENGLISH[13]} {n}" for n in range(8)]
    mixed = [text for pair in zip(short, long, strict=True) for text in pair]
    outputs = await asyncio.gather(*map(ask, mixed))
    assert model.finished == [short, long]
    assert [output.text[-1] for [output] in outputs[::2]] == list("01234567")


async def test_a_long_list_has_a_batch_on_each_lane(model, monkeypatch):
    meeting = threading.Barrier(2, timeout=30)
    monkeypatch.setattr(model, "go", meeting)
    sources = [SourceSentence(f"Room {n}") for n in range(10, 42)]
    with closing(Scheduler(Lanes(2, 1, 1))) as scheduler:
        outputs = await SentenceBatcher(model, scheduler).translate(
            PAIR, sources, Urgency.BULK, GREEDY
        )
    assert [output.text[-2:] for output in outputs] == [str(n) for n in range(10, 42)]
    assert [len(batch) for batch in model.finished] == [8] * 4


async def test_another_owners_sentence_is_in_the_next_batch_however_many_wait(model, ask):
    set_owner("busy")
    many = await held(model, lambda: ask(*(f"Room {n}" for n in range(10, 50))))
    set_owner("quiet")
    one = ask("Room 99")
    await asyncio.sleep(0.01)
    model.go.set()
    await asyncio.gather(many, one)
    assert model.finished[1] == ["Room 99"]


async def test_a_short_message_does_not_wait_for_a_long_one_or_a_beam(model, ask):
    await asyncio.gather(ask("Hi"), ask(ENGLISH[13]), ask("Yes", search=SearchOptions(beam=2)))
    assert sorted(model.finished) == [["Hi"], [ENGLISH[13]], ["Yes"]]


async def test_a_request_interrupts_bulk_work_which_then_ends_the_same(model, ask):
    expected = await ask(*ENGLISH)
    model.finished.clear()
    model.running.clear()
    bulk = await held(model, lambda: ask(*ENGLISH, urgency=Urgency.BULK))
    request = ask("Hi")
    for _ in range(5):
        await asyncio.sleep(0)
    assert model.stop.options.terminate
    model.go.set()
    assert await bulk == expected
    assert model.finished[0] == ["Hi"]
    assert (await request)[0].text


def test_a_step_that_is_always_interrupted_still_ends(model):
    sources, stop = [(PAIR, SourceSentence("Yes"))], Interruption()
    steps = model.model.translate(sources, GREEDY, stop)
    with pytest.raises(StopIteration) as end:
        for _ in range(10_000):
            stop.request()
            next(steps)
    assert end.value.value == run_now(model.model.translate(sources, GREEDY, Interruption()))


async def test_a_cancelled_call_leaves_its_batch_mate_alone(model, ask):
    leaving, staying = await held(model, lambda: (ask("Yes"), ask("Good morning")))
    leaving.cancel()
    await asyncio.sleep(0)
    model.go.set()
    assert (await staying)[0].text == "Bom dia"


async def test_work_that_nobody_waits_for_is_dropped(model, ask):
    call = await held(model, lambda: ask(*ENGLISH))
    call.cancel()
    for _ in range(5):
        await asyncio.sleep(0)
    model.go.set()
    await ask("Yes")
    assert len(model.started) == 2
    assert model.finished == [["Yes"]]


async def test_a_failure_reaches_its_callers_and_no_later_one(ask):
    with pytest.raises(ModelError, match="It failed"):
        await ask("fail", "Yes")
    assert (await ask("Yes"))[0].text == "Sim"
