"""`POST /v1/chat/completions`: a chat reply, whole or streamed, with tool calls."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, FailFast, Field
from typing_extensions import TypedDict

from quickturn.conversation.history import new_id
from quickturn.models.chat import MAX_TOOLS, Finish, Message, ToolCall, Tools, ToolSpec
from quickturn.runtime.context import Served, current_context
from quickturn.runtime.record import Api
from quickturn.runtime.remotes import LOCAL
from quickturn.server.context import current_client
from quickturn.server.errors import FieldError
from quickturn.server.policy import policy
from quickturn.server.requests import Schema, TokenCount, as_list, json_body, while_connected
from quickturn.server.responses import EVENT_STREAM, event_stream, json_response, sends

router = APIRouter()

_MAX_MESSAGES = 10_000  # even empty ones take the template's time, in one scheduler step


# The request


class _ChatPart(Schema):
    type: str
    text: str = ""


def _as_parts(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


_TEXT_OR_PARTS = BeforeValidator(_as_parts, json_schema_input_type=str | list[_ChatPart])
_StopSequences = Annotated[list[Annotated[str, Field(max_length=256)]], BeforeValidator(as_list)]


class _ChatFunctionCall(Schema):
    name: str
    arguments: str = "{}"


class _ChatToolCall(Schema):
    id: str
    function: _ChatFunctionCall


class _ChatFunction(Schema):
    name: str = Field(min_length=1, max_length=128)
    description: str = ""
    parameters: dict[str, Any] = Field(default_factory=dict)


class _ChatTool(Schema):
    type: Literal["function"] = "function"
    function: _ChatFunction


class _ChatMessage(Schema):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Annotated[tuple[_ChatPart, ...], FailFast(), _TEXT_OR_PARTS] = ()
    tool_calls: Annotated[tuple[_ChatToolCall, ...], FailFast()] = ()
    tool_call_id: str | None = None

    def to_message(self) -> Message:
        """Return the message as the chat model takes it, which is text alone."""
        if self.role == "function" or (self.role == "tool") != bool(self.tool_call_id):
            raise FieldError("messages", "Send a result with the role 'tool' and a tool_call_id.")
        if any(part.type != "text" for part in self.content):
            raise FieldError("messages", "Images, audio and files are not supported. Send text.")
        text = "\n".join(part.text for part in self.content)
        calls = tuple(
            ToolCall(call.function.name, call.function.arguments, call.id)
            for call in self.tool_calls
        )
        role = "system" if self.role == "developer" else self.role
        return Message(role, text, calls, self.tool_call_id)


class _StreamOptions(Schema):
    include_usage: bool = False


class _ResponseFormat(Schema):
    type: str = "text"


class ChatCompletionRequest(Schema):
    """The messages so far, the tools on offer, and how to sample the reply."""

    messages: list[_ChatMessage] = Field(min_length=1, max_length=_MAX_MESSAGES, fail_fast=True)
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    temperature: float | None = Field(default=None, ge=0, le=2)
    top_p: float | None = Field(default=None, ge=0, le=1)
    max_tokens: TokenCount | None = None
    max_completion_tokens: TokenCount | None = None
    stop: _StopSequences = Field(default_factory=list, max_length=16)
    seed: int | None = Field(default=None, ge=-(1 << 63), lt=1 << 63)
    frequency_penalty: float | None = Field(default=None, ge=-2, le=2)
    presence_penalty: float | None = Field(default=None, ge=-2, le=2)
    tools: list[_ChatTool] = Field(default_factory=list, max_length=MAX_TOOLS, fail_fast=True)
    tool_choice: Literal["auto", "none", "required"] | _ChatTool = "auto"
    user: Any = None
    safety_identifier: Any = None
    private: bool = False  # quickturn's own

    # These are read only to be refused.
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

    def offered_tools(self) -> Tools:
        specs = tuple(ToolSpec(**dict(tool.function)) for tool in self.tools)
        if isinstance(self.tool_choice, str):
            return Tools(specs, self.tool_choice)
        return Tools(specs).only(self.tool_choice.function.name)

    def sampling(self) -> dict[str, Any]:
        """Return the sampling options that were set, as `Engine.achat` names them."""
        same = {"temperature", "top_p", "seed", "frequency_penalty", "presence_penalty"}
        return self.model_dump(include=same, exclude_none=True) | {
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "stop": tuple(sequence for sequence in self.stop if sequence),
        }


# The response


class PromptTokensDetails(TypedDict):
    """How much of the prompt was already in the model's cache."""

    cached_tokens: int


class CompletionUsage(TypedDict):
    """The tokens that a reply read and wrote."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails


class CompletionChoice(TypedDict):
    """The assistant's message, and why it ended. There is always one choice."""

    index: int
    message: dict[str, Any]
    logprobs: None
    finish_reason: str


class ChatCompletion(TypedDict):
    """A whole reply. `served_by` is quickturn's own."""

    id: str
    object: Literal["chat.completion"]
    created: int
    model: str
    served_by: str
    choices: list[CompletionChoice]
    usage: CompletionUsage


@router.post("/v1/chat/completions", response_model=ChatCompletion, responses=sends(EVENT_STREAM))
@policy(admission="work", trace=Api.CHAT)
async def create_chat_completion(
    request: Request, asked: Annotated[ChatCompletionRequest, json_body(ChatCompletionRequest)]
) -> Response:
    """Reply to a list of messages."""
    client = current_client()
    client.name_user(asked.safety_identifier or asked.user)
    asked.check_supported()
    messages = [message.to_message() for message in asked.messages]
    reply = client.engine.achat(
        messages, tools=asked.offered_tools(), private=asked.private, **asked.sampling()
    )
    if asked.stream:
        chunks = _chunks(reply, asked.stream_options.include_usage)
        return event_stream(chunks, last=b"data: [DONE]\n\n")
    async with aclosing(reply), while_connected(request.receive):
        *pieces, finish = [piece async for piece in reply]
    assert isinstance(finish, Finish)
    return json_response(_completion("".join(map(str, pieces)), finish))


def _completion(text: str, finish: Finish) -> ChatCompletion:
    message = Message("assistant", text, finish.calls).to_dict()
    if finish.calls and not text:
        message["content"] = None
    message["refusal"] = finish.refusal or None
    served = _served()
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": served.model or "quickturn",
        "served_by": served.by,
        "choices": [
            {"index": 0, "message": message, "logprobs": None, "finish_reason": _reason(finish)}
        ],
        "usage": _usage(finish),
    }


async def _chunks(reply: AsyncGenerator[str | Finish], with_usage: bool) -> AsyncGenerator[object]:
    """Yield a reply as `chat.completion.chunk` objects."""
    completion_id = new_id("chatcmpl")
    created = int(time.time())

    def chunk(delta: dict[str, object], finish_reason: str | None = None) -> dict[str, object]:
        served = _served()  # it changes within a reply that the local model finishes for a remote
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return {
            "id": completion_id,
            "object": "chat.completion.chunk",
            "created": created,
            "model": served.model or "quickturn",
            "served_by": served.by,
            "choices": [choice],
        }

    started = False
    async with aclosing(reply):
        async for piece in reply:
            if not started:  # only now, so that a refused prompt is an HTTP error
                started = True
                yield chunk({"role": "assistant", "content": ""})
            if isinstance(piece, str):
                yield chunk({"content": piece})
                continue
            for index, call in enumerate(piece.calls):
                yield chunk({"tool_calls": [call.to_dict() | {"index": index}]})
            yield chunk({}, _reason(piece))
            if with_usage:
                yield chunk({}) | {"choices": [], "usage": _usage(piece)}


def _reason(finish: Finish) -> str:
    return "tool_calls" if finish.calls else finish.reason


def _served() -> Served:
    trace = current_context().trace
    return trace.served if trace and trace.served else Served(LOCAL)


def _usage(finish: Finish) -> CompletionUsage:
    return {
        "prompt_tokens": finish.prompt_tokens,
        "completion_tokens": finish.completion_tokens,
        "total_tokens": finish.prompt_tokens + finish.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": finish.cached_tokens},
    }
