import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn import Engine
from quickturn.models.chat import Message, Sampling
from quickturn.models.remote import RemoteChat
from quickturn.runtime.context import set_owner
from quickturn.runtime.errors import UpstreamError

OK = b"HTTP/1.1 200 OK\r\n\r\n"


@asynccontextmanager
async def answering(*packets):
    """A server that gives one fixed answer, for faults that a real one will not make on demand."""

    async def answer(reader, writer):
        await reader.readuntil(b'"include_usage"')
        for packet in packets:
            writer.write(packet)
            await asyncio.sleep(0)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"


async def ask(url):
    stream = RemoteChat(url, "any", None).reply([Message("user", "Hi")], Sampling())
    return "".join([piece async for piece in stream if isinstance(piece, str)])


def chunk(text):
    data = json.dumps({"choices": [{"delta": {"content": text}}]}, ensure_ascii=False)
    return f"data: {data}\r\n\r\n".encode()


@pytest.mark.parametrize("path", ["", "/v1", "/v1/chat/completions"])
def test_another_server_can_be_the_chat_model(server, path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")  # loopback must not go through it
    with Engine(llm=server + path, temperature=0) as engine:
        assert "Paris" in "".join(engine.chat("What is the capital of France?"))
        assert "SmolLM2" in engine.models.in_use()[0].id


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.text("a好\u2028\n😊: ", min_size=1, max_size=5), max_size=4), st.integers(3, 40))
def test_text_survives_however_the_stream_is_cut(texts, size):
    body = b": comment\n\n" + b"".join(map(chunk, texts)) + b"data:[DONE]\n\n"

    async def run():
        async with answering(OK, *(body[i : i + size] for i in range(0, len(body), size))) as url:
            return await ask(url)

    assert asyncio.run(run()) == "".join(texts)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b'HTTP/1.1 401 No\r\n\r\n{"error": {"message": "Bad key"}}', "answered 401: Bad key"),
        (OK + chunk("Half a"), "stopped before the end"),
        (OK + b'data: {"error": {"message": "Overloaded"}}\n\n', "failed: Overloaded"),
        (OK + b"data: <html>\n\n", "no OpenAI-style answer"),
        (OK + b'data: {"choices": [{"delta": {"content": "\\ud800"}}]}\n\n', "no OpenAI-style"),
        (OK + b'data: {"usage": {"prompt_tokens": Infinity}}\n\n', "no OpenAI-style answer"),
        (OK + b"data: " + b"a" * (2 << 20), "over the limit of 1 MiB"),
        (b"", "cannot be reached"),
    ],
    ids=len,
)
async def test_a_failing_server_is_explained(answer, cause, monkeypatch):
    monkeypatch.setattr("quickturn.models.remote.connection.MAX_REPLY_BYTES", 1 << 20)
    async with answering(answer) as url:
        with pytest.raises(UpstreamError, match=cause):
            await ask(url)


@pytest.mark.parametrize(("owner", "cached"), [("", 7), ("a key's digest", 0)])
async def test_the_servers_cache_tells_no_key_of_anothers_prompts(owner, cached):
    set_owner(owner)
    usage = json.dumps({"usage": {"prompt_tokens_details": {"cached_tokens": 7}}})
    async with answering(OK, f"data: {usage}\n\ndata: [DONE]\n\n".encode()) as url:
        stream = RemoteChat(url, "any", None).reply([Message("user", "Hi")], Sampling())
        assert [finish.cached_tokens async for finish in stream] == [cached]
