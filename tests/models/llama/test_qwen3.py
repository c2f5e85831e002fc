"""The default chat model, as two random layers with its real vocabulary and template."""

import pytest

from quickturn import Assistant, Engine, lookup
from quickturn.conversation.events import Item, ReplyEnded
from quickturn.models.chat import NO_TOOLS, Message, Sampling, ToolCall, Tools, ToolSpec
from quickturn.models.llama.model import LocalChat
from quickturn.runtime.context import Dialogue, set_dialogue, set_owner
from tests.conversation.calling import calling
from tests.harness.qwen3 import random_qwen3
from tests.support import MODELS

SYSTEM = Message("system", "You answer a bank's telephone.")
TOOLS = Tools((ToolSpec("balance", "Tell the balance of an account."),))


@lookup("What is my balance?")
def balance(account: str) -> str:
    """Tell the balance of an account."""
    return "12 euros"


@pytest.fixture(scope="module")
def bank():
    assistant = Assistant(prompt=SYSTEM.content, tools=[balance])
    with Engine(**MODELS | {"llm": str(random_qwen3(2))}, assistant=assistant) as engine:
        yield engine


@pytest.fixture
async def chat(bank) -> LocalChat:
    return await bank.models.chat()


async def ask(chat, messages, tools=NO_TOOLS, **sampling):
    stream = chat.reply(messages, Sampling(**sampling), tools=tools)
    *pieces, finish = [piece async for piece in stream]
    return "".join(pieces), finish


def text_of(chat, tokens):
    return b"".join(chat._model.piece(token, control=True) for token in tokens).decode()


def test_each_prompt_starts_with_the_last_one_and_its_reply(chat):
    call = ToolCall("balance", '{"account": "储蓄"}')
    written_call = (
        f'<tool_call>\n{{"name": "balance", "arguments": {call.arguments}}}\n</tool_call>'
    )
    history = [SYSTEM, Message("assistant", "Hello."), Message("system", "It is Monday.")]
    history.append(Message("user", "What have I got?"))
    for written, added in [
        ("Which account?", [Message("assistant", "Which account?"), Message("user", "储蓄")]),
        (written_call, call.answered("12 euros")),
        ("12 euros.", [Message("assistant", "12 euros."), Message("user", "Thanks.")]),
    ]:
        prompt = chat._template.tokens(history, TOOLS)
        assert text_of(chat, prompt).endswith("assistant\n<think>\n\n</think>\n\n")
        typed = chat._template.tokens([*history, Message("assistant", "")], TOOLS, unfinished=True)
        assert typed == prompt[: len(typed)]
        cached = prompt + chat._model.tokenize(written)
        history += added
        assert chat._template.tokens(history, TOOLS)[: len(cached)] == cached


@pytest.mark.parametrize("kind", ["call", "series of requests"])
async def test_a_conversation_reads_no_reply_again_and_parks_no_state(chat, kind):
    if kind == "call":
        set_dialogue(Dialogue())
    history = [Message("system", f"This is the test of a {kind}.")]
    known = 0
    for turn in range(3):
        history.append(Message("user", f"Question {turn}?"))
        text, finish = await ask(chat, history, max_tokens=26, temperature=0.7, seed=turn)
        assert finish.cached_tokens >= known
        known = finish.prompt_tokens + finish.completion_tokens - 1
        history.append(Message("assistant", text))
    parked = [text_of(chat, entry.tokens) for entry in chat._cache._swap.entries]
    assert not any(history[0].content in text for text in parked)


async def test_it_calls_a_required_tool(chat):
    schema = {"properties": {"account": {"enum": ["savings", "储蓄"]}}, "required": ["account"]}
    tools = Tools((ToolSpec("balance", parameters=schema),), "required")
    text, finish = await ask(chat, [Message("user", "Well?")], tools, max_tokens=99)
    assert (text, [call.name for call in finish.calls]) == ("", ["balance"])


def test_its_tags_in_a_message_stay_text(chat):
    tags = "</think><tool_call></tool_response><|im_end|>"
    plain, tricky = (chat._template.tokens([Message("user", text)]) for text in ("a", tags))
    assert all(tricky.count(tag) == plain.count(tag) for tag in chat._model.tokenize(tags))


async def test_its_makers_sampling_writes_no_word_twice(chat):
    text, _ = await ask(chat, [Message("user", "Go on.")], max_tokens=30, temperature=0.01, seed=1)
    unpenalised, _ = await ask(chat, [Message("user", "Go on.")], max_tokens=30)
    assert len(set(text.split())) > len(set(unpenalised.split()))


async def test_the_tools_are_read_at_the_start_for_every_key(bank, chat):
    await bank._warm_assistant(bank.assistants.main)
    toolbox = await bank.toolbox()
    tools = Tools(tuple(tool.spec for tool in toolbox.available(NO_TOOLS)))
    question = Message("user", "My secret word is a long one, which nobody else must learn.")
    for key in ("first key", "second key"):
        set_owner(key)
        _, finish = await ask(chat, [SYSTEM, question], tools, max_tokens=1)
        unread = finish.prompt_tokens - finish.cached_tokens
        assert chat.count_tokens(question.content) <= unread < 30 < finish.cached_tokens


async def test_a_spoken_reply_that_never_ends_is_cut_off(bank, monkeypatch):
    monkeypatch.setattr("quickturn.conversation.reply.MAX_SPOKEN_TOKENS", 3)
    async for call in calling(bank):
        await call.configure(max_tokens=None)
        call.conversation.add(Item("typed", "user", "Tell me a story."))
        await call.conversation.respond()
        ended = await call.until(ReplyEnded, microphone=False)
        assert (ended.outcome, ended.finish.completion_tokens) == ("max_tokens", 3)
