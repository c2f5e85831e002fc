"""Models on other servers: OpenAI-compatible chat, and DeepL or LibreTranslate translation."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import aclosing, suppress
from typing import Any, Literal, TypeAlias

from pydantic_core import from_json

from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, ToolCall, Tools
from quickturn.models.remote_connection import RemoteConnection, RemoteFailure
from quickturn.models.translator import (
    GREEDY,
    Pair,
    SearchOptions,
    SourceSentence,
    TranslatorOutput,
)
from quickturn.runtime.context import current_context
from quickturn.runtime.http import event_data
from quickturn.runtime.scheduler import Priority, Urgency
from quickturn.runtime.tasks import PerLoop

BYTES_PER_TOKEN = 4
TRAILER_S = 0.4  # how long the token counts are waited for, once a reply is whole
_MAX_COUNT = (1 << 31) - 1
_DEFAULT_SAMPLING = vars(Sampling())

MAX_TEXTS = 50  # DeepL's limit for one request
FITTING_CHARACTERS = 500  # which also keeps a full request under DeepL's 128 KiB
# The sentences of a long text come a few at a time, and no user waits for any one of them.
BULK_GATHERING_S = 0.02
_DEEPL_TARGETS = {"en": "EN-US", "pt": "PT-BR", "zh": "ZH-HANS"}

_Batch: TypeAlias = list[tuple[str, asyncio.Future[TranslatorOutput]]]


class RemoteChat:
    """A `ChatModel` on any OpenAI-compatible server."""

    context_tokens = None
    calls_tools = True
    is_local = False

    def __init__(
        self, server: str | RemoteConnection, model: str | None, api_key: str | None = None
    ) -> None:
        self._server = RemoteConnection(server, api_key) if isinstance(server, str) else server
        self.model = model

    def count_tokens(self, text: str) -> int:
        """Estimate a text's tokens, as the server's tokenizer is not at hand."""
        return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 1

    async def list_models(self) -> list[tuple[str, str]]:
        """Return the id and the owner of each of the server's models."""
        async with self._server.request("GET", f"{self._server.openai_path}/models") as response:
            cards = from_json(await response.aread())["data"]
            return [(str(card["id"]), str(card.get("owned_by"))) for card in cards]

    async def find_model(self) -> str:
        """Return the model that was named, or else the server's first."""
        if self.model is None:
            listed = await self.list_models()
            if not listed:
                raise RemoteFailure(f"{self._server.name} lists no model")
            self.model = listed[0][0]
        return self.model

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """Do nothing, because the protocol has no way to ask for it."""

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> None:
        """Give none, because asking would cost as much as the reply."""

    async def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        async with aclosing(self.progress(messages, sampling, tools)) as pieces:
            async for piece in pieces:
                if piece:
                    yield piece

    async def progress(
        self, messages: Sequence[Message], sampling: Sampling, tools: Tools
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply, with an empty piece for each part of a tool call to show it is alive."""
        server = self._server
        body = _chat_request(await self.find_model(), messages, sampling, tools)
        completion = _StreamedCompletion()
        try:
            path = f"{server.openai_path}/chat/completions"
            async with server.request("POST", path, body) as response:
                events = (data.decode() async for data in event_data(response.aiter_bytes()))
                while data := await _next_event(events, is_finished=bool(completion.reason)):
                    if data == "[DONE]":
                        completion.reason = completion.reason or "stop"
                        continue
                    chunk = from_json(data)  # unlike `json`, it refuses half a surrogate pair
                    if chunk.get("error"):
                        raise RemoteFailure(f"{server.name} failed", server.quoted(data))
                    for piece in completion.add(chunk):
                        yield piece
        except RemoteFailure:
            if completion.reason is None:  # else only the counts are lost
                raise
        if completion.reason is None:
            raise RemoteFailure(f"{server.name} stopped before the end of its reply")
        yield Finish(completion.reason, *completion.token_counts, completion.tool_calls())


class _StreamedCompletion:
    """What the chunks of a chat completion have said so far, apart from their text."""

    def __init__(self) -> None:
        self.reason: Literal["stop", "length"] | None = None
        self.token_counts = (0, 0, 0)  # prompt, completion and cached
        self._calls: dict[object, dict[str, str]] = {}

    def add(self, chunk: dict[str, Any]) -> Iterator[str]:
        """Take a chunk, and yield its text, or an empty piece for each part of a tool call."""
        if chunk.get("usage"):
            self.token_counts = _token_counts(chunk["usage"])
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            if text := delta.get("content"):
                if not isinstance(text, str):
                    raise TypeError("content is not a string")
                yield text
            for part in delta.get("tool_calls") or ():
                self._add_call_part(part)
                yield ""
            if reason := choice.get("finish_reason"):
                self.reason = "length" if reason == "length" else "stop"

    def tool_calls(self) -> tuple[ToolCall, ...]:
        """Return the calls, unless the length limit may have cut them short."""
        if self.reason != "stop":
            return ()
        return tuple(ToolCall(**call) for call in self._calls.values() if call["name"])

    def _add_call_part(self, part: dict[str, Any]) -> None:
        key = part.get("index", part.get("id"))  # some servers send each call whole, with no index
        call = self._calls.setdefault(key, {"name": "", "arguments": ""})
        function = part.get("function") or {}
        call["name"] = call["name"] or str(function.get("name") or "")
        call["arguments"] += function.get("arguments") or ""
        if part.get("id"):
            call["id"] = str(part["id"])


def _chat_request(
    model: str, messages: Sequence[Message], sampling: Sampling, tools: Tools
) -> dict[str, Any]:
    """Build a request's body. Sampling options at their defaults are left to the server."""
    body = {
        name: value for name, value in vars(sampling).items() if value != _DEFAULT_SAMPLING[name]
    }
    body |= {
        "model": model,
        "messages": [message.to_dict() for message in messages],
        "temperature": sampling.temperature,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if tools.specs:
        body |= {"tools": [spec.to_dict() for spec in tools.specs], "tool_choice": tools.choice}
    return body


async def _next_event(events: AsyncIterator[str], *, is_finished: bool) -> str:
    """Return the next event's data, or an empty string at the end."""
    if not is_finished:
        return await anext(events, "")
    with suppress(TimeoutError):
        async with asyncio.timeout(TRAILER_S):
            return await anext(events, "")
    return ""


def _token_counts(usage: dict[str, Any]) -> tuple[int, int, int]:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    # The server takes all of our keys for one, so its cache would tell each of the others' prompts.
    if current_context().owner:
        cached = 0
    prompt = usage.get("prompt_tokens")
    completion = usage.get("completion_tokens")
    return _as_count(prompt), _as_count(completion), _as_count(cached)


def _as_count(tokens: Any) -> int:
    return min(max(int(tokens or 0), 0), _MAX_COUNT)


class RemoteTranslator:
    """A `Translator` of one pair on DeepL, LibreTranslate or another quickturn.

    Sentences that wait at the same time share a request.
    """

    continues = False

    def __init__(self, server: RemoteConnection, id: str, pair: Pair, *, is_deepl: bool) -> None:
        self.id = id
        self._server = server
        self._pair = pair
        self._is_deepl = is_deepl
        self._open_batches = PerLoop[dict[Urgency, _Batch]](dict)
        self._sending: set[asyncio.Task[None]] = set()

    def fits(self, text: str) -> bool:
        return len(text) <= FITTING_CHARACTERS

    def knows(self, character: str) -> bool:
        return True

    async def translate(
        self, sources: Sequence[SourceSentence], urgency: Urgency, search: SearchOptions = GREEDY
    ) -> list[TranslatorOutput]:
        return await asyncio.gather(*(self._add(source.text, urgency) for source in sources))

    def _add(self, text: str, urgency: Urgency) -> asyncio.Future[TranslatorOutput]:
        """Put a sentence in the open batch, or in a new one, and return its future result."""
        batches = self._open_batches.get()
        if urgency not in batches:
            batches[urgency] = []
            task = asyncio.create_task(self._send(batches[urgency], urgency))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)
        output: asyncio.Future[TranslatorOutput] = asyncio.get_running_loop().create_future()
        batches[urgency].append((text, output))
        if len(batches[urgency]) == MAX_TEXTS:
            del batches[urgency]
        return output

    async def _send(self, batch: _Batch, urgency: Urgency) -> None:
        """Let a batch fill, send it, and hand out the results. It stops if nobody wants any."""
        batches = self._open_batches.get()
        try:
            await asyncio.sleep(BULK_GATHERING_S if urgency is Urgency.BULK else 0)
        finally:
            if batches.get(urgency) is batch:
                del batches[urgency]
        wanted = [(text, output) for text, output in batch if not output.done()]
        if not wanted:
            return
        sending = asyncio.current_task()

        def stop_if_unwanted(output: asyncio.Future[TranslatorOutput]) -> None:
            if sending and output.cancelled() and all(other.done() for _, other in wanted):
                sending.cancel()

        for _, output in wanted:
            output.add_done_callback(stop_if_unwanted)
        try:
            translations = await self._request([text for text, _ in wanted])
        except Exception as error:
            for _, output in wanted:
                if not output.done():
                    output.set_exception(error)
        else:
            for (_, output), translation in zip(wanted, translations, strict=True):
                if not output.done():
                    output.set_result(TranslatorOutput(translation))

    async def _request(self, texts: list[str]) -> list[str]:
        server = self._server
        source, target = self._pair
        if self._is_deepl:
            style = "DeepL"
            path = f"{server.root}/v2/translate"
            target = _DEEPL_TARGETS.get(target, target.upper())
            body = {"text": texts, "source_lang": source.upper(), "target_lang": target}
        else:
            style = "LibreTranslate"
            path = f"{server.root}/translate"
            body = {"q": texts, "source": source, "target": target, "format": "text"}
            if server.api_key:
                body["api_key"] = server.api_key
        async with server.request("POST", path, body, style) as response:
            answer = from_json(await response.aread())
            if self._is_deepl:
                translations = [each["text"] for each in answer["translations"]]
            else:
                translations = answer["translatedText"]
            if isinstance(translations, str):
                translations = [translations]
            if len(translations) != len(texts):
                raise ValueError("not one translation for each text")
            return [" ".join(translation.splitlines()) for translation in translations]
