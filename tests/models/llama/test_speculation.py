import asyncio

import pytest

from quickturn.models.chat import Message, Sampling
from quickturn.models.llama.speculation import RETIME_TOKENS, AcceptanceRates, PromptLookup
from quickturn.runtime.context import Dialogue, set_dialogue
from quickturn.runtime.scheduler import Urgency

PLAIN_S = 0.01
TEXT = list(range(100, 300))


def copying(rates, tokens=60):
    lookup = PromptLookup(TEXT, rates)
    rates.timed(0, PLAIN_S)
    for token in TEXT[:tokens]:
        lookup.add(token)
    return lookup


def test_it_guesses_once_a_copy_has_gone_on_and_stops_when_it_ends():
    assert copying(AcceptanceRates(), 3).guess(room=99) == []
    lookup = copying(AcceptanceRates())
    assert lookup.guess(room=99) == TEXT[60:71]
    assert lookup.guess(room=5) == TEXT[60:63]
    lookup.add(7)
    assert lookup.guess(room=99) == []


def test_it_does_not_guess_where_guesses_fail():
    lookup = copying(rates := AcceptanceRates())
    for hit in [True, False] * 30:
        rates.scored(16, hit)
    assert lookup.guess(room=99) == []


def test_it_does_not_guess_where_checking_is_slow_but_tries_again_later():
    lookup = copying(rates := AcceptanceRates())
    while guess := lookup.guess(room=99):
        rates.timed(len(guess), PLAIN_S * (len(guess) + 1))
    for _ in range(RETIME_TOKENS):
        assert not lookup.guess(room=99)
        rates.timed(0, PLAIN_S)
    assert lookup.guess(room=99)


@pytest.fixture
async def chat(engine, monkeypatch):
    """It guesses wherever there is a match, whatever the speed of this machine."""
    chat, passes = await engine.models.chat(), []
    monkeypatch.setattr(AcceptanceRates, "best_length", lambda _, match, room: min(room, 7))
    monkeypatch.setattr(
        AcceptanceRates, "timed", lambda _, guessed, seconds: passes.append(guessed)
    )
    monkeypatch.setattr(chat, "passes", passes, raising=False)
    return chat


def listing(*words):
    """Even a small model is sure of the next line, so no rounding can change it."""
    line = ", ".join(words)
    turns = [Message("user", f"Repeat: {line}"), Message("assistant", line)] * 3
    return turns[:-1]


async def ask(chat, messages, urgency=Urgency.REQUEST, **sampling):
    *pieces, finish = [p async for p in chat.reply(messages, Sampling(**sampling), urgency)]
    return "".join(pieces), finish.reason, finish.completion_tokens


async def test_right_and_wrong_guesses_leave_replies_as_they_are(chat, monkeypatch):
    # The second "red, green," is followed by another word than the first.
    asks = [listing("red", "green", "cat", "red", "green", "dog"), listing("sun", "moon", "sky")]

    async def replies():
        whole = await asyncio.gather(*(ask(chat, messages, max_tokens=20) for messages in asks))
        return [
            *whole,
            await ask(chat, asks[0], max_tokens=6),
            await ask(chat, asks[0], max_tokens=20, stop=("cat",)),
        ]

    plain = await replies()
    assert not chat.passes
    monkeypatch.setattr(chat, "_speculation", "always")
    assert await replies() == plain
    assert len(chat.passes) < sum(tokens for *_, tokens in plain) / 2


async def test_by_default_only_typed_replies_that_need_not_repeat_are_guessed(chat):
    messages = listing("sun", "moon", "sky")
    await ask(chat, messages, temperature=0.1, seed=1, max_tokens=4)
    await ask(chat, messages, lambda: Urgency.REQUEST, temperature=0.1, max_tokens=4)
    await ask(chat, messages, Urgency.TURN, temperature=0.1, max_tokens=4)
    assert not chat.passes
    await ask(chat, messages, temperature=0.1, max_tokens=4)
    assert chat.passes


@pytest.mark.parametrize("fruit", ["apple", "melon"])
async def test_a_dropped_drafts_opening_is_verified_with_the_next_prompt(
    engine, monkeypatch, fruit
):
    chat, passes = await engine.models.chat(), []

    async def draft(messages):
        stream = chat.reply(messages, Sampling(max_tokens=5), Urgency.DRAFT)
        return "".join([piece async for piece in stream if isinstance(piece, str)])

    def counted(tokens, *, predict):
        passes.append(predict)
        read(tokens, predict=predict)

    again = listing(fruit, "pear", "plum", "fig", "lime")
    expected = await draft(again)
    set_dialogue(Dialogue())
    await draft(listing("apple", "pear", "plum", "fig", "date"))
    read = chat._model.read
    monkeypatch.setattr(chat._model, "read", counted)
    assert await draft(again) == expected
    predicting = [rows for rows in passes if rows]
    assert predicting[0] == 5 and (len(predicting) == 1) == (fruit == "apple")
