"""`POST /v1/chat/completions`."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, FailFast, Field
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from quickturn.conversation.history import new_id
from quickturn.engine import Engine
from quickturn.models.chat import MAX_TOOLS, Finish, Message, ToolCall, Tools, ToolSpec
from quickturn.runtime.remotes import LOCAL
from quickturn.runtime.spans import Served, current_trace
from quickturn.server.errors import FieldError
from quickturn.server.inputs import JSON, takes
from quickturn.server.requests import Schema, TokenCount, as_list, parsing
from quickturn.server.responses import event_stream, while_connected
from quickturn.server.tracing import current_visit

_Reply = AsyncGenerator[str | Finish]
_MAX_MESSAGES = 10_000  # even empty ones take the template's time, in one scheduler step


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Part(Schema):
    type: str
    text: str = ""


_TEXT_OR_PARTS = BeforeValidator(_as_parts, json_schema_input_type=str | list[_Part])


class _Called(Schema):
    name: str
    arguments: str = "{}"


class _Call(Schema):
    id: str
    function: _Called


class _Function(Schema):
    name: str = Field(min_length=1, max_length=128)
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class _Tool(Schema):
    type: Literal["function"] = "function"
    function: _Function


class _Message(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[tuple[_Part, ...], FailFast(), _TEXT_OR_PARTS] = ()
    tool_calls: Annotated[tuple[_Call, ...], FailFast()] = ()
    tool_call_id: str | None = None

    def plain(self) -> Message:
        if self.role == "function" or (self.role == "tool") != bool(self.tool_call_id):
            raise FieldError("messages", "Send a result with the role 'tool' and a tool_call_id.")
        if any(part.type != "text" for part in self.content):
            raise FieldError("messages", "Images, audio and files are not supported. Send text.")
        text = "\n".join(part.text for part in self.content)
        calls = tuple(
            ToolCall(c.function.name, c.function.arguments, c.id) for c in self.tool_calls
        )
        role = "system" if self.role == "developer" else self.role
        return Message(role, text, calls, self.tool_call_id)


class _StreamOptions(Schema):
    include_usage: bool = False


class _ResponseFormat(Schema):
    type: str = "text"


class _ChatRequest(Schema):
    messages: list[_Message] = Field(min_length=1, max_length=_MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    stop: Annotated[list[Annotated[str, Field(max_length=256)]], BeforeValidator(as_list)] = Field(
        default_factory=list, max_length=16
    )
    seed: int | None = Field(default=None, ge=-(1 << 63), lt=1 << 63)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    tools: list[_Tool] = Field(default_factory=list, max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Literal["auto", "none", "required"] | _Tool = "auto"
    user: Any = None
    safety_identifier: Any = None
    private: bool = False  # quickturn's own

    n: int = 1
    functions: Any = None
    function_call: Any = "auto"
    response_format: _ResponseFormat = _ResponseFormat()
    modalities: Annotated[tuple[str, ...], FailFast()] = ()
    logprobs: bool = False
    logit_bias: dict[str, Any] | None = None

    def check_supported(self) -> None:
        """Refuse what a plain reply would silently get wrong."""
        for param, asked, what in (
            ("n", self.n != 1, "More than one choice"),
            ("functions", self.functions, "The older form of 'tools'"),
            ("function_call", self.function_call not in ("auto", "none"), "Forcing a call"),
            ("response_format", self.response_format.type != "text", "Structured output"),
            ("modalities", "audio" in self.modalities, "Audio output, except on /v1/realtime,"),
            ("logprobs", self.logprobs, "Reporting log probabilities"),
            ("logit_bias", self.logit_bias, "Biasing tokens"),
        ):
            if asked:
                raise FieldError(param, f"{what} is not supported. Leave out '{param}'.")

    def offered(self) -> Tools:
        specs = tuple(ToolSpec(**dict(tool.function)) for tool in self.tools)
        if isinstance(self.tool_choice, str):
            return Tools(specs, self.tool_choice)
        return Tools(specs).only(self.tool_choice.function.name)

    def sampling(self) -> dict[str, Any]:
        same = {"temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"}
        return self.model_dump(include=same, exclude_none=True) | {
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "stop": tuple(filter(None, self.stop)),
        }


@takes(_ChatRequest, JSON)
async def complete(request: Request) -> Response:
    engine: Engine = request.app.state.engine
    with parsing():
        body = _ChatRequest.model_validate_json(await request.body())
    current_visit.get().name_user(body.safety_identifier or body.user)
    body.check_supported()
    messages = [message.plain() for message in body.messages]
    reply = engine.achat(messages, tools=body.offered(), private=body.private, **body.sampling())
    if body.stream:
        chunks = _chunks(reply, body.stream_options.include_usage)
        return event_stream(chunks, last=b"data: [DONE]\n\n")
    async with aclosing(reply), while_connected(request.receive):
        *pieces, finish = [piece async for piece in reply]
    assert isinstance(finish, Finish)
    message = Message("assistant", "".join(map(str, pieces)), finish.calls).spelled()
    if finish.calls and not pieces:
        message["content"] = None
    choices = _choices(_reason(finish), message=message | {"refusal": None})
    return JSONResponse(_head("chat.completion") | _server() | choices | _usage(finish))


async def _chunks(reply: _Reply, with_usage: bool) -> AsyncGenerator[object]:
    head: dict[str, object] = {}
    async with aclosing(reply):
        async for piece in reply:
            opened, head = bool(head), (head or _head("chat.completion.chunk")) | _server()
            if not opened:  # only now, so that a refused prompt is an HTTP error
                yield head | _choices(None, delta={"role": "assistant", "content": ""})
            if isinstance(piece, str):
                yield head | _choices(None, delta={"content": piece})
            else:
                for index, call in enumerate(piece.calls):
                    part = call.spelled() | {"index": index}
                    yield head | _choices(None, delta={"tool_calls": [part]})
                yield head | _choices(_reason(piece), delta={})
                if with_usage:
                    yield head | {"choices": []} | _usage(piece)


def _reason(finish: Finish) -> str:
    return "tool_calls" if finish.calls else finish.reason


def _head(kind: str) -> dict[str, object]:
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time())}


def _server() -> dict[str, object]:
    """It changes within a reply that the local model finishes for a remote."""
    served = (trace.served if (trace := current_trace.get()) else None) or Served(LOCAL)
    return {"model": served.model or "quickturn", "served_by": served.by}


def _choices(finish_reason: str | None, **content: object) -> dict[str, object]:
    return {"choices": [{"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}]}


def _usage(finish: Finish) -> dict[str, object]:
    return {
        "usage": {
            "prompt_tokens": finish.prompt_tokens,
            "completion_tokens": finish.completion_tokens,
            "total_tokens": finish.prompt_tokens + finish.completion_tokens,
            "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
        }
    }


# A plain route, so that a reply that is only passed on pays for no dependency injection.
route = Route("/v1/chat/completions", complete, methods=["POST"])
