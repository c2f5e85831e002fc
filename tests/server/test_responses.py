"""Disconnects and late failures, seen from a remote chat model that the test controls."""

import asyncio
import json
import threading
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass, field
from http.client import HTTPConnection
from typing import Any

import openai
import pytest
from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from quickturn.engine import Engine
from quickturn.runtime.settings import Settings
from quickturn.server.hosting.listener import listen, local_url
from quickturn.server.hosting.runner import hosted
from tests.serving import running

WAIT_S = 20


@dataclass
class Remote:
    """Does what the last message says."""

    server: str = ""
    asked: threading.Event = field(default_factory=threading.Event)
    dropped: threading.Event = field(default_factory=threading.Event)

    async def complete(self, request: Request) -> Response:
        script = (await request.json())["messages"][-1]["content"]
        if script == "refuse":
            return JSONResponse({"error": {"message": "Out of credit."}}, 402)
        return StreamingResponse(self._lines(script), media_type="text/event-stream")

    async def _lines(self, script: str) -> AsyncIterator[str]:
        if "speak" in script or "hang" not in script:
            yield 'data: {"choices": [{"index": 0, "delta": {"content": "Hello"}}]}\n\n'
        if "fail" in script:
            yield 'data: {"error": {"message": "Overloaded."}}\n\n'
        if "hang" in script:
            self.asked.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.dropped.set()
        yield "data: [DONE]\n\n"

    def ask(self, script: str, stream: bool) -> Any:
        client = openai.OpenAI(base_url=f"{self.server}/v1", api_key="any", max_retries=0)
        messages: Any = [{"role": "user", "content": script}]
        return client.chat.completions.create(model="any", messages=messages, stream=stream)


@pytest.fixture(scope="module")
def remote() -> Iterator[Remote]:
    remote, app = Remote(), FastAPI()
    app.post("/v1/chat/completions")(remote.complete)
    with (
        listen(Settings(port=0)) as listener,
        hosted(app, listener),
        Engine(llm=f"{local_url(listener)}/v1", llm_model="scripted") as engine,
        running(engine) as remote.server,
    ):
        yield remote


@pytest.mark.parametrize(
    ("script", "stream"), [("speak, hang", False), ("speak, hang", True), ("hang", True)]
)
def test_a_client_that_leaves_cancels_its_reply(remote: Remote, script: str, stream: bool) -> None:
    remote.asked.clear()
    remote.dropped.clear()
    body = {"messages": [{"role": "user", "content": script}], "stream": stream}
    connection = HTTPConnection(remote.server.removeprefix("http://"))
    connection.request("POST", "/v1/chat/completions", json.dumps(body))
    assert remote.asked.wait(WAIT_S)
    assert not remote.dropped.is_set()
    connection.close()
    assert remote.dropped.wait(WAIT_S)


@pytest.mark.parametrize("stream", [False, True])
def test_a_remote_refusal_is_a_bad_gateway(remote: Remote, stream: bool) -> None:
    with pytest.raises(openai.InternalServerError) as failure:
        remote.ask("refuse", stream)
    assert (failure.value.status_code, failure.value.code) == (502, "upstream_error")


def test_a_failure_after_the_first_token_is_raised_from_the_stream(remote: Remote) -> None:
    stream = remote.ask("speak, fail", stream=True)
    assert [next(stream).choices[0].delta.content for _ in range(2)] == ["", "Hello"]
    with pytest.raises(openai.APIError) as failure:
        next(stream)
    assert failure.value.code == "upstream_error"
