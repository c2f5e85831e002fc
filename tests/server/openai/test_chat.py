import json
from typing import Any

import httpx
import openai
import pytest

QUESTION: Any = [{"role": "user", "content": "What is the capital of France?"}]


def ask(client: openai.OpenAI, **options: Any) -> Any:
    defaults = {"model": "gpt-4o", "messages": QUESTION, "max_tokens": 12}
    return client.chat.completions.create(**(defaults | options))


def text(client: openai.OpenAI, **options: Any) -> str:
    return str(ask(client, **options).choices[0].message.content)


def test_a_whole_reply_answers_and_names_the_real_model(client: openai.OpenAI) -> None:
    reply = ask(client)
    assert "Paris" in reply.choices[0].message.content
    assert "SmolLM2" in reply.model
    assert reply.usage.total_tokens == reply.usage.prompt_tokens + reply.usage.completion_tokens


def test_a_stream_adds_up_to_the_whole_reply_and_ends_with_usage(client: openai.OpenAI) -> None:
    whole = text(client)
    *chunks, last = ask(client, stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole
    assert chunks[-1].choices[0].finish_reason in ("stop", "length")
    assert last.choices == []
    assert last.usage.prompt_tokens_details.cached_tokens > 0
    assert len({chunk.id for chunk in (*chunks, last)}) == 1


def test_a_stream_ends_with_done_and_has_no_usage_unasked(http: httpx.Client) -> None:
    body = {"messages": QUESTION, "stream": True, "max_tokens": 2}
    response = http.post("/v1/chat/completions", json=body)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.text.endswith("data: [DONE]\n\n")
    assert "usage" not in response.text


def test_parts_and_the_developer_role_mean_plain_messages(client: openai.OpenAI) -> None:
    parts = [{"type": "text", "text": QUESTION[0]["content"]}]
    fancy = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    plain = [{"role": "system", "content": "Be brief."}, *QUESTION]
    assert text(client, messages=fancy) == text(client, messages=plain)


def test_max_completion_tokens_cuts_the_reply(client: openai.OpenAI) -> None:
    reply = ask(client, max_completion_tokens=3)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)


def test_a_stop_sequence_ends_the_reply_before_it(client: openai.OpenAI) -> None:
    assert text(client, stop="Paris").strip() == text(client).partition("Paris")[0].strip()


def test_a_seed_repeats_a_random_reply(client: openai.OpenAI) -> None:
    first, again, other = (text(client, temperature=2, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_nulls_and_optional_tools_are_accepted(client: openai.OpenAI) -> None:
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    assert text(client, tools=tools, stop=None, n=None, temperature=None) == text(client)


def function(name: str, description: str, **properties: Any) -> Any:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    described = {"name": name, "description": description, "parameters": schema}
    return {"type": "function", "function": described}


WEATHER = function("get_weather", "Get the weather in a city", city={"type": "string"})


def test_a_tool_is_called_and_its_result_is_answered_from(client: openai.OpenAI) -> None:
    messages: list[Any] = [{"role": "user", "content": "What is the weather in Tokyo?"}]
    choice = ask(client, messages=messages, tools=[WEATHER]).choices[0]
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert json.loads(call.function.arguments) == {"city": "Tokyo"}
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
    answer = ask(client, messages=messages, tools=[WEATHER]).choices[0].message
    assert answer.content and not answer.tool_calls


def test_a_named_tool_is_called_whatever_was_said(client: openai.OpenAI) -> None:
    tools = [WEATHER, function("rate", "Rate the question", good={"type": "boolean"})]
    choice = {"type": "function", "function": {"name": "rate"}}
    chunks = ask(client, tools=tools, tool_choice=choice, stream=True)
    [call] = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    assert call.function.name == "rate" and json.loads(call.function.arguments)["good"] in (0, 1)
    with pytest.raises(openai.BadRequestError, match="not among the tools"):
        ask(client, tools=[WEATHER], tool_choice=choice)


@pytest.mark.parametrize(
    "options",
    [
        {"n": 2},
        {"functions": [{"name": "look_up"}]},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "city"}}},
        {"logprobs": True},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]},
        {"messages": [{"role": "tool", "content": "4"}]},
        {"messages": []},
        {"temperature": 3},
        {"max_tokens": 0},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(client: openai.OpenAI, options: Any) -> None:
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(client, **options)
    assert [refusal.value.param] == list(options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_prompt_past_the_context_is_an_http_error(client: openai.OpenAI, stream: bool) -> None:
    with pytest.raises(openai.BadRequestError) as refusal:
        ask(client, messages=[{"role": "user", "content": "word " * 20_000}], stream=stream)
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    "body", [b"", b"{", b"\xff", b'{"messages": [{"role": "user", "content": "\\ud800"}]}']
)
def test_a_body_that_is_not_json_is_named_as_such(http: httpx.Client, body: bytes) -> None:
    response = http.post("/v1/chat/completions", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")
