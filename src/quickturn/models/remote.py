"""Remote models."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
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
from quickturn.runtime.callers import current_owner
from quickturn.runtime.http import event_data
from quickturn.runtime.scheduler import Priority, Urgency

BYTES_PER_TOKEN = 4
TRAILER_S = 0.4
_MAX_COUNT = (1 << 31) - 1
_DEFAULTS = vars(Sampling())


class RemoteChat:
    context_tokens = None
    calls_tools = True

    def __init__(
        self, server: str | RemoteConnection, model: str | None, api_key: str | None = None
    ):
        self._server = RemoteConnection(server, api_key) if isinstance(server, str) else server
        self.model = model

    def count_tokens(self, text: str) -> int:
        return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 1

    async def list_models(self) -> list[tuple[str, str]]:
        """Each model's id and its owner."""
        async with self._server.request("GET", f"{self._server.openai_path}/models") as response:
            cards = from_json(await response.aread())["data"]
            return [(str(card["id"]), str(card.get("owned_by"))) for card in cards]

    async def find_model(self) -> str:
        """The model that was named, or else the server's first."""
        if self.model is None:
            if not (listed := await self.list_models()):
                raise RemoteFailure(f"{self._server.name} lists no model")
            self.model = listed[0][0]
        return self.model

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """The protocol has no way to ask for this."""

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> None:
        """Asking would cost as much as the reply."""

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
        """As `reply`, with an empty piece for each part of a tool call."""
        body = {name: value for name, value in vars(sampling).items() if value != _DEFAULTS[name]}
        body |= {
            "model": await self.find_model(),
            "messages": [message.spelled() for message in messages],
            "temperature": sampling.temperature,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if tools.specs:
            body |= {"tools": [spec.spelled() for spec in tools.specs], "tool_choice": tools.choice}
        server, calls = self._server, dict[object, dict[str, str]]()
        reason: Literal["stop", "length"] | None = None
        counts = 0, 0, 0
        try:
            path = f"{server.openai_path}/chat/completions"
            async with server.request("POST", path, body) as response:
                events = (data.decode() async for data in event_data(response.aiter_bytes()))
                while data := await (_last_of(events) if reason else anext(events, "")):
                    if data == "[DONE]":
                        reason = reason or "stop"
                        continue
                    chunk = from_json(data)  # unlike `json`, it refuses half a surrogate pair
                    if chunk.get("error"):
                        raise RemoteFailure(f"{server.name} failed", server.quoted(data))
                    counts = _counts(chunk["usage"]) if chunk.get("usage") else counts
                    for choice in chunk.get("choices") or ():
                        if text := (choice.get("delta") or {}).get("content"):
                            yield "" + text  # which refuses anything but a string
                        for part in (choice.get("delta") or {}).get("tool_calls") or ():
                            _add_call_part(calls, part)
                            yield ""
                        if ending := choice.get("finish_reason"):
                            reason = "length" if ending == "length" else "stop"
        except RemoteFailure:
            if reason is None:  # else only the counts are lost
                raise
        if reason is None:
            raise RemoteFailure(f"{server.name} stopped before the end of its reply")
        whole = (ToolCall(**call) for call in calls.values() if reason == "stop" and call["name"])
        yield Finish(reason, *counts, tuple(whole))


async def _last_of(events: AsyncIterator[str]) -> str:
    """The reply is whole, so only its counts are worth a short wait."""
    with suppress(TimeoutError):
        async with asyncio.timeout(TRAILER_S):
            return await anext(events, "")
    return ""


def _counts(usage: dict[str, Any]) -> tuple[int, int, int]:
    cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
    read, written = usage.get("prompt_tokens"), usage.get("completion_tokens")
    # The server takes all of our keys for one, so its cache would tell each of the others' prompts.
    return _count(read), _count(written), 0 if current_owner.get() else _count(cached)


def _count(tokens: Any) -> int:
    return min(max(int(tokens or 0), 0), _MAX_COUNT)


def _add_call_part(calls: dict[object, dict[str, str]], part: dict[str, Any]) -> None:
    """Some servers send each call whole, without an index."""
    call = calls.setdefault(part.get("index", part.get("id")), {"name": "", "arguments": ""})
    function = part.get("function") or {}
    call["name"] = call["name"] or str(function.get("name") or "")
    call["arguments"] += function.get("arguments") or ""
    if part.get("id"):
        call["id"] = str(part["id"])


MAX_TEXTS = 50  # DeepL's limit for one request
FITTING_CHARACTERS = 500  # which also keeps a full request under DeepL's 128 KiB
# The sentences of a long text come a few at a time, and no user waits for any one of them.
BULK_GATHERING_S = 0.02
_DEEPL_TARGETS = {"en": "EN-US", "pt": "PT-BR", "zh": "ZH-HANS"}

_Bundle: TypeAlias = list[tuple[str, asyncio.Future[TranslatorOutput]]]


class RemoteTranslator:
    """Sentences that wait at the same time share a request."""

    continues = False

    def __init__(self, server: RemoteConnection, id: str, pair: Pair, *, is_deepl: bool) -> None:
        self.id, self._server, self._pair, self._is_deepl = id, server, pair, is_deepl
        self._gathering: dict[object, _Bundle] = {}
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
        loop = asyncio.get_running_loop()
        if (key := (loop, urgency)) not in self._gathering:
            bundle = self._gathering.setdefault(key, [])
            self._sending.add(task := loop.create_task(self._send(key, bundle, urgency)))
            task.add_done_callback(self._sending.discard)
        bundle = self._gathering[key]
        bundle.append((text, output := loop.create_future()))
        if len(bundle) == MAX_TEXTS:
            del self._gathering[key]
        return output

    async def _send(self, key: object, bundle: _Bundle, urgency: Urgency) -> None:
        try:
            await asyncio.sleep(BULK_GATHERING_S if urgency is Urgency.BULK else 0)
        finally:
            if self._gathering.get(key) is bundle:
                del self._gathering[key]
        if not (wanted := [(text, output) for text, output in bundle if not output.done()]):
            return
        sending = asyncio.current_task()

        def drop_if_unwanted(output: asyncio.Future[TranslatorOutput]) -> None:
            if sending and output.cancelled() and all(each.done() for _, each in wanted):
                sending.cancel()

        for _, output in wanted:
            output.add_done_callback(drop_if_unwanted)
        try:
            translations = await self._ask([text for text, _ in wanted])
        except Exception as error:
            for _, output in wanted:
                if not output.done():
                    output.set_exception(error)
        else:
            for (_, output), translation in zip(wanted, translations, strict=True):
                if not output.done():
                    output.set_result(TranslatorOutput(translation))

    async def _ask(self, texts: list[str]) -> list[str]:
        server, (source, target) = self._server, self._pair
        if self._is_deepl:
            style, path = "DeepL", f"{server.root}/v2/translate"
            target = _DEEPL_TARGETS.get(target, target.upper())
            body = {"text": texts, "source_lang": source.upper(), "target_lang": target}
        else:
            style, path = "LibreTranslate", f"{server.root}/translate"
            body = {"q": texts, "source": source, "target": target, "format": "text"}
            body |= {"api_key": server.api_key} if server.api_key else {}
        async with server.request("POST", path, body, style) as response:
            answer = from_json(await response.aread())
            if self._is_deepl:
                written = [each["text"] for each in answer["translations"]]
            elif isinstance(written := answer["translatedText"], str):
                written = [written]
            return [" ".join(text.splitlines()) for _, text in zip(texts, written, strict=True)]
