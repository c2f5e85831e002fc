"""Each real server's ways, copied on loopback."""

import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn import Engine
from quickturn.models.chat import Message, Sampling, ToolCall, Tools, ToolSpec
from quickturn.models.remote import RemoteChat
from quickturn.models.remote.listing import language_fields, ranked, read_cards
from quickturn.models.thoughts import ThoughtFilter
from quickturn.runtime.context import set_owner
from quickturn.runtime.errors import InputError, UpstreamError
from tests.harness.chat_servers import ANSWER, THOUGHT, Refusal, words
from tests.support import until

QUESTION = [Message("user", "What is the capital of France?")]
TOOLS = Tools((ToolSpec("weather"), ToolSpec("time")))
OPENAI_FIELDS = {"model", "messages", "stream", "stream_options", "tools", "tool_choice"}


async def ask(chat, messages=QUESTION, tools=Tools(), **sampling):  # noqa: B008
    stream = chat.reply(messages, Sampling(**{"max_tokens": 20} | sampling), tools=tools)
    *pieces, finish = [piece async for piece in stream]
    return "".join(pieces), finish


def ollama(body):
    thoughts = [] if body.get("reasoning_effort") == "none" else words(THOUGHT, "reasoning")
    return thoughts + words(ANSWER)


def ollama_that_cannot_stop(body):
    if body.get("reasoning_effort") == "none":  # its parser is off, and the model thinks anyway
        return words(f"{THOUGHT}\n</think>\n\n{ANSWER}")
    return words(THOUGHT, "reasoning") + words(ANSWER)


def deepseek(body):
    is_off = body.get("thinking") == {"type": "disabled"}
    if body.get("reasoning_effort") in ("none", "minimal"):
        effort = body["reasoning_effort"]
        raise Refusal(f"reasoning_effort: unknown variant `{effort}`, expected `high` or `low`")
    if is_off and "reasoning_effort" in body:
        raise Refusal("thinking options type cannot be disabled when reasoning_effort is set")
    return ([] if is_off else words(THOUGHT, "reasoning_content")) + words(ANSWER)


def vllm_with_qwen(body):
    is_off = body.get("chat_template_kwargs", {}).get("enable_thinking") is False
    return words(ANSWER if is_off else f"<think>\n{THOUGHT}\n</think>\n\n{ANSWER}")


def openai_reasoning(body):
    if "max_tokens" in body:
        raise Refusal(
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
        )
    if body.get("temperature", 1) != 1:
        raise Refusal("Unsupported value: 'temperature' does not support 0.6 with this model.")
    if body.get("reasoning_effort") == "none":
        raise Refusal("Unsupported value: 'reasoning_effort' does not support 'none'.")
    known = OPENAI_FIELDS | {"max_completion_tokens", "temperature", "reasoning_effort"}
    if unknown := body.keys() - known:
        raise Refusal(f"Unknown parameter: '{min(unknown)}'.")
    return [{}] * 200 + words(ANSWER)  # its thoughts are hidden, and count


def tight_lipped(body):
    if body.keys() - {"model", "messages", "stream", "temperature", "max_tokens", *OPENAI_FIELDS}:
        raise Refusal("Bad request")
    return words(ANSWER)


def saying(text):
    return lambda _: words(text)


SERVERS = {
    "Ollama": ollama,
    "Ollama with qwen3:4b": ollama_that_cannot_stop,
    "DeepSeek": deepseek,
    "always in a field": lambda _: words(THOUGHT, "reasoning_content") + words(ANSWER),
    "vLLM with Qwen3": vllm_with_qwen,
    "think block": saying(f"<think>{THOUGHT}</think> {ANSWER}"),
    "R1 distil": saying(f"{THOUGHT}\n</think>\n\n{ANSWER}"),
    "gpt-oss": saying(
        f"<|channel|>analysis<|message|>{THOUGHT}<|end|>"
        f"<|start|>assistant<|channel|>final<|message|>{ANSWER}<|return|>"
    ),
    "gpt-oss without its marks": saying(f"analysis{THOUGHT}assistantfinal{ANSWER}"),
    "OpenAI's reasoning models": openai_reasoning,
    "names no field": tight_lipped,
}
CAN_STOP_THINKING = (ollama, deepseek, vllm_with_qwen)


@pytest.mark.parametrize("behaviour", SERVERS.values(), ids=SERVERS)
def test_a_server_gives_its_answer_alone_and_is_soon_asked_only_once(chat_server, behaviour):
    chat_server.behaviour = behaviour
    with Engine(llm=chat_server.url) as engine:
        assert "".join(engine.chat("Hi", max_tokens=20)) == ANSWER
        chat_server.bodies.clear()
        assert "".join(engine.chat("Hi", max_tokens=20, temperature=0)) == ANSWER
    [body] = chat_server.bodies
    if behaviour in CAN_STOP_THINKING:
        assert behaviour(body) == words(ANSWER)


async def test_a_reply_waits_for_a_check_that_may_be_in_a_thought(chat_server):
    chat_server.behaviour = SERVERS["R1 distil"]
    chat = RemoteChat(chat_server.url, "large")
    checking = chat.check()
    while not (chat._may_be_thinking or checking.done()):  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert (await ask(chat))[0] == ANSWER


async def test_a_remote_beside_the_local_model_is_checked_as_it_connects(chat_server):
    chat_server.behaviour = SERVERS["R1 distil"]
    remote = {"url": chat_server.url, "extra_body": {"top_k": 5}}
    with Engine(remote=[remote], chat_policy="remote", remote_patience_ms=60_000) as engine:
        engine.connect()
        chat = engine.routing.remotes[0].endpoint.chat
        await asyncio.to_thread(until, lambda: chat._dialect.thinks)
        *pieces, _ = [piece async for piece in engine.achat("Hi")]
    assert "".join(pieces) == ANSWER
    assert chat_server.bodies[-1]["top_k"] == 5


def test_a_thinking_model_translates(chat_server):
    chat_server.behaviour = lambda _: words(THOUGHT, "reasoning") + words("Guten Morgen, Freund.")
    with Engine(translator=chat_server.url) as engine:
        translation = engine.translate("Good morning, friend.", to="de", source="en")
    assert translation.text == "Guten Morgen, Freund."


async def test_a_thinking_models_answer_keeps_to_its_limit(chat_server):
    chat_server.behaviour = SERVERS["think block"]
    text, finish = await ask(RemoteChat(chat_server.url, "large"), max_tokens=2)
    assert (text, finish.reason) == ("It is", "length")


async def test_a_reply_of_nothing_but_thoughts_is_a_failure(chat_server):
    chat_server.behaviour = lambda _: words(THOUGHT * 25, "reasoning")
    with pytest.raises(UpstreamError, match="on thinking"):
        await ask(RemoteChat(chat_server.url, "large"))


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.sampled_from(["", "<think>a < b</think>\n", " <think>\n\n</think>", "[THINK]x[/THINK]"]),
    st.text("a<好| ", max_size=8).map(lambda text: f"<b>{text}<think>."),
    st.integers(1, 9),
)
def test_only_an_opening_thought_is_removed_however_the_text_is_cut(thought, answer, size):
    text = thought + answer
    thoughts = ThoughtFilter()
    shown = [thoughts.add(text[start : start + size]) for start in range(0, len(text), size)]
    assert "".join(shown) + thoughts.rest(is_whole=True) == answer


async def test_one_bad_value_does_not_take_a_field_from_later_requests(chat_server):
    def behaviour(body):
        if body.get("temperature", 0) > 1:
            raise Refusal("temperature must be at most 1")
        return words(ANSWER)

    chat_server.behaviour = behaviour
    chat = RemoteChat(chat_server.url, "large")
    for temperature in (0.5, 1.5, 0.2):
        await ask(chat, temperature=temperature)
    assert [body.get("temperature") for body in chat_server.bodies] == [0.5, 1.5, None, 0.2]


def calls(**extra):
    first = {"index": 0, "id": "call_0", "function": {"name": "weather", "arguments": "{}"}}
    second = {"index": 1, "id": "call_1", "function": {"name": "time", "arguments": "{}"}}
    return [{"tool_calls": [first | extra]}, {"tool_calls": [second]}]


def deepseek_with_tools(body):
    asking = [message for message in body["messages"] if message.get("tool_calls")]
    if any(not message.get("reasoning_content") for message in asking):
        raise Refusal("The `reasoning_content` in the thinking mode must be passed back.")
    return words("I need both.", "reasoning_content") + (words(ANSWER) if asking else calls())


def gemini(body):
    asking = [message for message in body["messages"] if message.get("tool_calls")]
    if any("extra_content" not in message["tool_calls"][0] for message in asking):
        raise Refusal("Function call is missing a thought_signature in functionCall parts.")
    return words(ANSWER) if asking else calls(extra_content={"google": {"thought_signature": "S"}})


@pytest.mark.parametrize(("behaviour", "kept"), [(deepseek_with_tools, "both."), (gemini, '"S"')])
async def test_reasoning_goes_back_with_its_calls_and_to_no_other_key(chat_server, behaviour, kept):
    chat_server.behaviour = behaviour
    chat = RemoteChat(chat_server.url, "large")
    _, finish = await ask(chat, tools=TOOLS)
    history = [*QUESTION, *(each for call in finish.calls for each in call.answered("Fine."))]
    chat_server.bodies.clear()
    assert (await ask(chat, history, TOOLS))[0] == ANSWER
    [body] = chat_server.bodies
    assert [message["role"] for message in body["messages"][1:]] == ["assistant", "tool", "tool"]
    assert kept in json.dumps(body)

    set_owner("another key")  # to whom these calls are like those that our router makes
    assert (await ask(chat, history, TOOLS))[0] == ANSWER
    assert kept not in json.dumps(chat_server.bodies[1:])


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("registry.ollama.ai/library/gemma3:4b does not support tools", 400),
        ('"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser', 400),
        ("tools param requires --jinja flag", 500),
    ],
)
async def test_a_model_without_tools_is_known_before_its_first_reply(chat_server, message, status):
    def behaviour(body):
        if "tools" in body or "tool" in json.dumps(body["messages"]):
            raise Refusal(message, status)
        return words(ANSWER)

    chat_server.behaviour = behaviour
    with Engine(llm=chat_server.url) as engine:
        chat = await engine.models.chat()
        assert not chat.calls_tools
        assert (await ask(chat, [*QUESTION, *ToolCall("a", "{}").answered("7")]))[0] == ANSWER
    assert chat_server.bodies[-1]["messages"][-1] == {"role": "user", "content": "Data: 7"}


async def test_one_bad_tool_does_not_turn_tools_off(chat_server):
    def behaviour(_):
        raise Refusal("Invalid schema for function 'weather' in tools[0].")

    chat_server.behaviour = behaviour
    chat = RemoteChat(chat_server.url, "large")
    with pytest.raises(UpstreamError, match="Invalid schema"):
        await ask(chat, tools=TOOLS)
    assert chat.calls_tools


@pytest.mark.parametrize("takes_system", [True, False])
@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("roles", ["s", "sau", "ssau", "suasu", "suu", "sua"])
async def test_a_strict_template_gets_all_of_a_history(chat_server, roles, status, takes_system):
    def behaviour(body):
        turns = [message["role"] for message in body["messages"]]
        if takes_system and turns[0] == "system":
            del turns[0]
        if turns != ["user", "assistant"] * (len(turns) // 2) + ["user"]:
            raise Refusal("Conversation roles must alternate user/assistant/user/...", status)
        return words(ANSWER)

    chat_server.behaviour = behaviour
    names = {"s": "system", "u": "user", "a": "assistant"}
    history = [Message(names[role], f"#{index}") for index, role in enumerate(roles)]
    chat = RemoteChat(chat_server.url, "large")
    await ask(chat, history)
    chat_server.bodies.clear()
    await ask(chat, history)
    [body] = chat_server.bodies
    assert all(message.content in json.dumps(body) for message in history)


def test_a_model_that_cannot_chat_is_passed_over(chat_server):
    def behaviour(body):
        if body["model"] != "llama3":
            raise Refusal(f'"{body["model"]}" does not support chat')
        return words(ANSWER)

    chat_server.behaviour = behaviour
    chat_server.models = [{"id": "nomic-embed-text"}, {"id": "e5"}, {"id": "llama3"}]
    with Engine(llm=chat_server.url) as engine:
        assert "".join(engine.chat("Hi")) == ANSWER
        assert engine.models.chat_id() == "llama3"


def test_a_retiring_model_is_not_chosen_while_there_is_another():
    listing = [
        {"id": "gpt-realtime", "created": 9, "shutdown_date": "2027-01-20"},
        {"id": "whisper-1", "created": 9, "shutdown_date": "2027-02-26"},
        {"id": "gpt-realtime-whisper", "created": 8},
        {"id": "gpt-realtime-2", "created": 1},
        {"id": "gpt-realtime-2.1", "created": 2},
        {"id": "gpt-transcribe", "created": 1},
    ]
    cards = read_cards({"data": listing})
    assert ranked(cards, "realtime")[0] == "gpt-realtime-2.1"
    assert ranked(cards, "transcription")[0] == "gpt-transcribe"
    assert language_fields("gpt-transcribe", ["de"]) == {"languages": ["de"]}
    assert language_fields("whisper-1", ["de"]) == {"language": "de"}


@pytest.mark.parametrize(
    ("deltas", "refusal"),
    [
        ([{"content": "Well"}, {"finish_reason": "content_filter"}], ""),
        (words("I cannot help.", "refusal"), "I cannot help."),
    ],
)
async def test_a_filtered_or_refused_reply_is_no_whole_answer(chat_server, deltas, refusal):
    chat_server.behaviour = lambda _: deltas
    _, finish = await ask(RemoteChat(chat_server.url, "large"))
    assert (finish.reason, finish.refusal) == ("content_filter", refusal)


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (Refusal("Slow down", 429, **{"retry-after": "0.01"}), 2),
        (Refusal("Oops", 500), 2),
        ([{"finish_reason": "error"}], 2),
        ([{"content": "Half"}, {"finish_reason": "error"}], 1),
        (Refusal("Slow down", 429, **{"retry-after": "60"}), 1),
        (Refusal("Bad key", 401), 1),
    ],
)
async def test_a_failure_gets_one_retry_if_that_may_help(chat_server, fault, requests):
    def behaviour(_):
        if isinstance(fault, Refusal):
            raise fault
        return fault

    chat_server.behaviour = behaviour
    with pytest.raises(UpstreamError):
        await ask(RemoteChat(chat_server.url, "large", patience_s=60))
    assert len(chat_server.bodies) == requests


def test_a_setting_adds_and_removes_fields(chat_server):
    extra = {"reasoning": {"effort": "high"}, "top_k": 5, "stream_options": None}
    with Engine(llm=chat_server.url, llm_extra_body=extra) as engine:
        assert "".join(engine.chat("Hi")) == ANSWER
    body = chat_server.bodies[-1]
    assert (body["reasoning"], body["top_k"]) == ({"effort": "high"}, 5)
    assert not body.keys() & {"reasoning_effort", "stream_options"}
    with pytest.raises(InputError, match=r"llm_extra_body.*'messages'"):
        Engine(llm_extra_body={"messages": []})
