"""The chat model on three lanes of one thread."""

import asyncio
import re
import threading
from contextlib import closing
from functools import partial

import pytest

from quickturn.models.chat import Message
from quickturn.models.llama import contexts, library
from quickturn.models.llama.model import LocalChat
from quickturn.runtime.context import Caller, Dialogue, calling_as, set_dialogue, set_owner
from quickturn.runtime.lanes import Lanes
from quickturn.runtime.scheduler import Scheduler, Urgency
from tests.models.llama.test_model import ask, counting
from tests.support import MODELS

SHOP = Message("system", "You work at the flower shop. Be kind and brief, and never swear.")


@pytest.fixture
def open_chat(engine):
    with closing(Scheduler(Lanes(3, 1, 1))) as scheduler:
        yield lambda: LocalChat(engine.models.store.path(MODELS["llm"]), scheduler, 512, 1)


def start(chat, messages, **sampling):
    with calling_as(Caller()):
        return asyncio.create_task(ask(chat, messages, **sampling))


def meet_in_first_reads(chat, monkeypatch, parties):
    """Make so many reads wait for each other, and return the contexts that are read in."""
    meeting = threading.Barrier(parties, timeout=30)
    used = []
    read = chat._model.read

    def meeting_read(*tokens, **options):
        used.append(chat._model.context_index)
        if len(used) <= parties:
            meeting.wait()
        read(*tokens, **options)

    monkeypatch.setattr(chat._model, "read", meeting_read)
    return used


async def test_more_replies_than_lanes_are_written_at_once_and_do_not_mix(open_chat, monkeypatch):
    chat = open_chat()
    used = meet_in_first_reads(chat, monkeypatch, 3)
    starts = 10, 20, 30, 40, 50, 60, 70, 80
    asks = [start(chat, counting(n), temperature=0.01, max_tokens=9) for n in starts]
    for first, (text, _) in zip(starts, await asyncio.gather(*asks), strict=True):
        assert re.findall(r"\d+", text)[:2] == [str(first + 5), str(first + 6)]
    assert set(used) == {0, 1, 2}


async def test_a_prefix_is_found_in_whichever_context_read_it_but_only_by_its_owner(
    open_chat, monkeypatch
):
    chat = open_chat()
    used = meet_in_first_reads(chat, monkeypatch, 2)
    prompts = [[SHOP, Message("user", "Hello")], [Message("user", "Do you sell tulips? " * 4)]]
    await asyncio.gather(*(chat.prefill(prompt, Urgency.AHEAD) for prompt in prompts))
    assert set(used) == {0, 1}
    homes = []
    for prompt in prompts:
        earlier = len(used)
        _, finish = await ask(chat, prompt, max_tokens=1)
        chat._follow_up.cancel()
        assert finish.prompt_tokens - finish.cached_tokens <= 8
        homes += set(used[earlier:])
    assert sorted(homes) == [0, 1]
    set_owner("another")
    _, finish = await ask(chat, prompts[0], max_tokens=1)
    assert finish.cached_tokens < 8


async def test_a_conversation_waits_for_its_own_step_rather_than_read_it_all_again(
    open_chat, monkeypatch
):
    chat = open_chat()
    used = meet_in_first_reads(chat, monkeypatch, 1)
    set_dialogue(Dialogue())
    prompt = [SHOP, Message("user", "Hello")]
    await asyncio.gather(*(chat.prefill(prompt, Urgency.AHEAD) for _ in range(3)))
    assert set(used) == {0}


def test_a_context_that_runs_out_of_room_grows_and_keeps_its_sequences(engine, monkeypatch):
    monkeypatch.setattr(library, "OPENING_CONTEXT_TOKENS", 256)
    with closing(library.Llama(engine.models.store.path(MODELS["llm"]), 1024, 1)) as model:
        prompt = model.tokenize("The password is marmquoz. I repeat: the password is marm")
        model.read(prompt, predict=1)
        expected, _ = model.likeliest()
        model.rewind(len(prompt) - 1)
        short = model.save()
        filling = (256 - len(prompt) + 1) // 7
        model.rewind(0)
        model.read([5] * filling, predict=0)
        filler = model.save()
        model.read([5] * 8, predict=0)
        longer = model.save()
        for index, overflow in enumerate(
            [
                partial(model.read, [5] * 8, predict=0, into=[1] * 8),
                partial(model.restore, longer, 1),
            ],
            1,
        ):
            model.use(index, 1)
            model.restore(short)
            for sequence in range(1, 8):
                model.restore(filler, sequence)
            assert model._c.llama_n_ctx(model._context) == 256
            overflow()
            model.read(prompt[-1:], predict=1)
            assert model._c.llama_n_ctx(model._context) == 512
            assert model.likeliest()[0] == expected


async def test_a_model_with_a_large_cache_keeps_one_context(open_chat, monkeypatch):
    monkeypatch.setattr(contexts, "CACHE_BYTES_PER_LANE", 5_000_000)  # its cache has 11.8 MB
    chat = open_chat()
    used = meet_in_first_reads(chat, monkeypatch, 1)
    replies = await asyncio.gather(*(start(chat, counting(n), max_tokens=4) for n in (10, 30)))
    assert "15" in replies[0][0] and "35" in replies[1][0]
    assert set(used) == {0}
