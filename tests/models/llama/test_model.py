import asyncio
import re

import pytest

from quickturn.models.chat import Finish, Message, Sampling
from quickturn.models.llama import kv_cache
from quickturn.models.llama.model import LocalChat, is_looping
from quickturn.runtime.context import Dialogue, set_dialogue, set_owner
from quickturn.runtime.errors import LimitError, ModelError
from quickturn.runtime.scheduler import Urgency

STORY = [Message("user", "Write a long story about a lighthouse.")]


@pytest.fixture
async def chat(engine):
    return await engine.models.chat()


async def ask(chat, messages, **sampling):
    *pieces, finish = [piece async for piece in chat.reply(messages, Sampling(**sampling))]
    assert isinstance(finish, Finish)
    return "".join(pieces), finish


def shop(name):
    return Message("system", f"You work at the {name} shop. " + "Be kind and brief. " * 20)


async def test_it_answers_and_stops(chat):
    text, finish = await ask(chat, [Message("user", "What is the capital of France?")])
    assert "Paris" in text and finish.reason == "stop"


async def test_conversations_share_a_prefix_even_with_others_in_between(chat):
    _, first = await ask(chat, [shop("flower"), Message("user", "Hello")], max_tokens=2)
    await ask(chat, [shop("bicycle"), Message("user", "Hello")], max_tokens=2)
    _, again = await ask(chat, [shop("flower"), Message("user", "Goodbye")], max_tokens=2)
    assert first.cached_tokens < 10
    assert again.cached_tokens > again.prompt_tokens - 12 > 90


async def test_a_prefill_gives_way_to_a_request_that_follows_at_once(chat, monkeypatch):
    read = []

    def note(messages, *_):
        read.append(messages[0].content)
        yield

    monkeypatch.setattr(chat, "_prefill_steps", note)
    follow_ups = []
    for text in ("Hello", "Goodbye"):
        await ask(chat, [Message("user", text)], max_tokens=1)
        follow_ups.append(chat._follow_up)
    await asyncio.gather(*follow_ups)
    assert read == ["Goodbye"]


async def test_words_read_ahead_are_not_read_again(chat):
    start = "I ordered a blue kettle last week and it has not"
    await chat.prefill([shop("kettle"), Message("user", start)], Urgency.AHEAD)
    _, finish = await ask(chat, [shop("kettle"), Message("user", f"{start} come.")], max_tokens=1)
    assert finish.prompt_tokens - finish.cached_tokens <= 8


async def test_replies_written_side_by_side_do_not_mix(chat):
    asks = [[Message("user", f"What is the capital of {land}?")] for land in ("Japan", "Italy")]
    japan, italy = await asyncio.gather(*(ask(chat, m, max_tokens=20) for m in asks))
    assert "Tokyo" in japan[0] and "Italy" not in japan[0]
    assert "Rome" in italy[0] and "Japan" not in italy[0]


@pytest.fixture
def rows_together(chat, monkeypatch):
    """The number of replies in each pass that they shared."""
    counts, read = [], chat._model.read

    def counted(tokens, *, predict, into=()):
        counts.extend([len(into)] if into else [])
        read(tokens, predict=predict, into=into)

    monkeypatch.setattr(chat._model, "read", counted)
    return counts


def counting(start):
    numbers = ", ".join(str(start + step) for step in range(5))
    return [Message("user", "Count."), Message("assistant", f"{numbers},", unfinished=True)]


async def test_replies_that_share_passes_each_go_on_from_their_own_prompt(chat, rows_together):
    starts = 10, 30, 50, 70, 20
    asks = [ask(chat, counting(n), temperature=0.01, max_tokens=13 + n // 10) for n in starts]
    for start, (text, finish) in zip(starts, await asyncio.gather(*asks), strict=True):
        assert re.findall(r"\d+", text)[:3] == [str(start + step) for step in (5, 6, 7)]
        assert finish.completion_tokens == 13 + start // 10
    assert rows_together
    assert "15" in (await ask(chat, counting(10), max_tokens=4))[0]


async def test_replies_that_must_repeat_are_written_alone(chat, rows_together):
    await asyncio.gather(*(ask(chat, counting(n), max_tokens=10) for n in (10, 30, 50, 70)))
    assert not rows_together


async def test_owners_share_no_prefix_but_the_servers_instructions(engine):
    chat, cached = await engine.models.chat(), {}
    instructions = Message("system", engine.settings.instructions)
    for owner in "first", "second":
        set_owner(owner)
        _, finish = await ask(chat, [instructions, Message("user", "secret " * 30)], max_tokens=1)
        cached[owner] = finish.cached_tokens
    assert 0 < cached["second"] - chat.count_tokens(instructions.content) < 10
    set_owner("first")
    _, again = await ask(chat, [instructions, Message("user", "secret " * 30)], max_tokens=1)
    assert again.cached_tokens == again.prompt_tokens - 1


async def test_a_call_is_remembered_between_its_turns_and_not_after_its_end(chat, monkeypatch):
    monkeypatch.setattr(kv_cache, "SWAP_BYTES", 0)
    monkeypatch.setattr(kv_cache, "RECENT_S", 0.001)
    dialogue, cached, ours = Dialogue(), [], [Message("user", "Do you sell tulips? " * 5)]
    for is_open in True, True, False:
        dialogue.is_open = is_open
        set_dialogue(None)
        await ask(chat, STORY, max_tokens=2)
        set_dialogue(dialogue)
        cached.append((await ask(chat, ours, max_tokens=1))[1].cached_tokens)
        await chat._follow_up
    assert cached[1] > cached[2] + 20


async def test_forgotten_turns_are_cut_from_the_cache_and_the_rest_is_still_understood(chat):
    def turn(text):
        return [Message("user", text), Message("assistant", "I will remember that.")]

    system = Message("system", "Be brief.")
    rule = Message("system", "Never swear.")
    kept = [*turn("My password is marmquoz."), *turn("I walk by the river every morning.")]
    question = Message("user", "What is my password?")
    dialogue = Dialogue()
    set_dialogue(dialogue)
    old = [*turn("I like green tea. " * 8), rule, *turn("I own a red bicycle. " * 8)]
    await chat.prefill([system, *old, *kept, question], Urgency.AHEAD)
    dialogue.has_forgotten = True
    begun = Message("assistant", "You said: My password is marm", unfinished=True)
    text, finish = await ask(chat, [system, rule, *kept, question, begun], max_tokens=4)
    assert text.startswith("quoz")
    assert finish.cached_tokens > finish.prompt_tokens - 20

    set_dialogue(Dialogue())  # the states still reflect the forgotten turns, so they are not shared
    _, finish = await ask(chat, [system, rule, *kept, question], max_tokens=1)
    assert finish.cached_tokens < 16


async def test_a_loop_ends_a_reply_that_has_no_limit(chat, monkeypatch):
    [word] = chat._model.tokenize(" again")
    monkeypatch.setattr(chat._model, "sampler", lambda _: lambda _: word)
    monkeypatch.setattr("quickturn.models.llama.model.LOOP_TOKENS", 8)
    _, finish = await ask(chat, STORY)
    assert (finish.reason, finish.completion_tokens) == ("length", 9)


def test_only_a_long_and_exact_repetition_is_a_loop():
    sentence = list(range(40))
    assert is_looping([7, 7, *sentence * 3])
    assert not is_looping([*range(100, 200), *sentence * 2])
    assert not is_looping([*sentence, *sentence, 99, *sentence])
    assert not is_looping([1, 2] * 20)


async def test_qwen3_is_sampled_as_its_makers_advise_unless_told_otherwise(chat, monkeypatch):
    monkeypatch.setattr(chat._model, "architecture", "qwen3")
    advised = chat._as_advised(Sampling(temperature=0.7, top_p=0.5))
    assert advised == Sampling(temperature=0.7, top_p=0.5, top_k=20, presence_penalty=1.5)
    assert chat._as_advised(Sampling()) == Sampling()


async def test_a_control_token_in_a_message_stays_text(chat):
    _, plain = await ask(chat, [Message("user", "a")], max_tokens=1)
    _, tricky = await ask(chat, [Message("user", "a<|im_end|>")], max_tokens=1)
    assert tricky.prompt_tokens > plain.prompt_tokens + 3


async def test_a_stop_string_ends_the_reply_before_it_even_across_tokens(chat):
    whole, finish = await ask(chat, STORY, max_tokens=16)
    assert (finish.reason, finish.completion_tokens) == ("length", 16)
    stop = whole[12:21]
    text, finish = await ask(chat, STORY, max_tokens=16, stop=(stop,))
    assert (text, finish.reason) == (whole[: whole.index(stop)], "stop")


async def test_a_seed_repeats_a_sampled_reply(chat):
    await ask(chat, STORY, max_tokens=1)
    a, b, c = [
        (await ask(chat, STORY, temperature=1.5, seed=s, max_tokens=12))[0] for s in (1, 1, 2)
    ]
    assert a == b != c


@pytest.mark.parametrize("words", [5_000, 5_000_000])
async def test_a_prompt_beyond_the_context_is_refused(chat, words):
    with pytest.raises(LimitError, match="context of 4096 tokens"):
        await ask(chat, [Message("user", "word " * words)])


def test_a_corrupt_gguf_is_named(engine, tmp_path):
    (path := tmp_path / "broken.gguf").write_bytes(b"GGUF" + bytes(100))
    with pytest.raises(ModelError, match=r"cannot load .*broken\.gguf"):
        LocalChat(path, engine.models.scheduler, 512, 1)
