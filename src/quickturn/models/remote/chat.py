"""Chat on any OpenAI-compatible server."""

import asyncio
import logging
import math
import re
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from contextvars import Context
from dataclasses import replace
from typing import Any

from cachetools import TTLCache
from pydantic_core import from_json

from quickturn.models.chat import NO_TOOLS, Finish, Message, Sampling, Tools, ToolSpec
from quickturn.models.masking import mask_messages
from quickturn.models.remote.completion import Reasoning, StreamedCompletion
from quickturn.models.remote.connection import (
    RemoteConnection,
    RemoteFailure,
    RemoteTimeout,
    retried,
)
from quickturn.models.remote.dialect import ChatRequest, Dialect, JsonObject
from quickturn.models.remote.listing import ModelCard, ranked
from quickturn.models.thoughts import closes_thought
from quickturn.runtime.context import current_context
from quickturn.runtime.http import event_data
from quickturn.runtime.remotes import Masking
from quickturn.runtime.scheduler import Priority, Urgency

BYTES_PER_TOKEN = 4
TRAILER_S = 0.4  # how long the token counts are waited for, once a reply is whole
MAX_REQUESTS = 16  # for one reply, while the dialect is being learned
SPARE_MODELS = 4  # that are tried if the likeliest one cannot chat
KEPT_REASONING_CHARACTERS = 16 << 20
KEPT_REASONING_S = 3600

CHECK_AGAIN_S = 30  # after a check that failed
LONGEST_CHECK_S = 20  # for which a reply waits to learn whether its text will be a thought
IDLE_S = 240  # Ollama unloads a model after five minutes without a request
_CHECK = [Message("user", "Reply with only the word OK.")]
_CHECK_SAMPLING = Sampling(temperature=0.5, max_tokens=1024)  # room for a thought to end
_CHECK_TOOLS = Tools((ToolSpec("get_time", "Tell the time."),))
_WAKING_SAMPLING = Sampling(temperature=0.5, max_tokens=16)
_CANNOT_CHAT = re.compile(r"chat|generat|embed", re.IGNORECASE)

_log = logging.getLogger("quickturn")


class RemoteChat:
    """A `ChatModel` on another server, whose dialect it learns and remembers."""

    context_tokens = None
    is_local = False

    def __init__(
        self,
        server: str | RemoteConnection,
        model: str | None,
        api_key: str | None = None,
        *,
        extra_body: Mapping[str, Any] | None = None,
        patience_s: float | None = None,
        masking: Masking = "cards",
    ) -> None:
        """`patience_s` is for a model that nothing stands in for, whose replies get one retry.

        It is how long the server may be silent in a conversation, and twice that in the retry.
        """
        self._server = RemoteConnection(server, api_key) if isinstance(server, str) else server
        self.model = model
        self._extra_body = extra_body or {}
        self._patience_s = patience_s
        self._masking = masking
        self._dialect = Dialect()
        self._accepted: frozenset[str] = frozenset()  # the fields of requests that it has taken
        self._spare_models: list[str] = []
        self._check_due_s = 0.0
        self._checking: asyncio.Task[None] | None = None
        self._may_be_thinking = False  # the check's reply has begun, and has not ended
        self._last_asked_s = time.monotonic()
        self._waking: asyncio.Task[None] | None = None
        self._reasoning: TTLCache[tuple[str, str], Reasoning] = TTLCache(
            KEPT_REASONING_CHARACTERS, KEPT_REASONING_S, getsizeof=lambda each: len(repr(each))
        )
        self._reasoning_lock = threading.Lock()  # an engine is used from several event loops

    @property
    def calls_tools(self) -> bool:
        return self._dialect.takes_tools

    def count_tokens(self, text: str) -> int:
        """Estimate a text's tokens, as the server's tokenizer is not at hand."""
        return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + 1

    async def find_model(self) -> str:
        """Return the model that was named, or else the first of the server's that can chat."""
        if self.model is None:
            self.choose_from(await self._server.list_models())
        if self.model is None:
            raise RemoteFailure(f"{self._server.name} lists no model")
        return self.model

    def choose_from(self, cards: Sequence[ModelCard]) -> None:
        """Take the likeliest of the server's models, unless one was named."""
        if cards and cards[0].owner == "quickturn":
            self._check_due_s = math.inf  # its dialect is our own
        if cards and self.model is None:
            self.model, *self._spare_models = ranked(cards, "chat")[: SPARE_MODELS + 1]

    def check(self) -> asyncio.Task[None] | None:
        """Start one small request that learns the dialect, unless that is done or not due yet.

        Nothing else can tell that a model's text starts inside a thought before it is spoken.
        """
        if time.monotonic() < self._check_due_s:
            return None
        self._check_due_s = time.monotonic() + CHECK_AGAIN_S
        self._checking = asyncio.create_task(self._check(), context=Context())
        return self._checking

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        """Wake a server that has been idle. The protocol has no way to ask for more."""
        if time.monotonic() - self._last_asked_s >= IDLE_S:
            self._wake()

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> None:
        """Give none, because asking would cost as much as the reply."""

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> AsyncGenerator[str | Finish]:
        in_conversation = current_context().dialogue is not None

        async def ask(patience_s: float | None) -> AsyncGenerator[str | Finish]:
            has_text = False
            async with aclosing(self.progress(messages, sampling, tools, patience_s)) as pieces:
                async for piece in pieces:
                    is_empty = isinstance(piece, Finish) and not (
                        has_text or piece.calls or piece.reason == "content_filter"
                    )
                    if is_empty and in_conversation:
                        raise RemoteFailure(f"{self._server.name} gave an empty reply")
                    if piece:
                        has_text = True
                        yield piece

        if self._patience_s is None:
            return ask(None)
        if not in_conversation:
            return retried(ask, None)
        return self._waking_on_timeout(retried(ask, self._patience_s))

    def progress(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        tools: Tools,
        patience_s: float | None = None,
    ) -> AsyncGenerator[str | Finish]:
        """Stream a reply, with an empty piece for each part of a tool call to show it is alive.

        The server sees placeholders for whatever is masked, and the reply has the values again.
        """
        hidden, mask = mask_messages(messages, self._masking)
        return mask.restore_reply(self._stream(hidden, sampling, tools, patience_s))

    async def _stream(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        tools: Tools,
        patience_s: float | None,
    ) -> AsyncGenerator[str | Finish]:
        checking = self._checking
        is_on_this_loop = checking and checking.get_loop() is asyncio.get_running_loop()
        if checking and is_on_this_loop and self._may_be_thinking and messages is not _CHECK:
            await asyncio.wait([checking], timeout=LONGEST_CHECK_S)
        request = ChatRequest(messages, sampling, tools, self._extra_body)
        for _ in range(MAX_REQUESTS):
            async with AsyncExitStack() as stack:
                dialect, events = await self._send(request, stack, patience_s)
                completion = StreamedCompletion(
                    may_start_inside_thought=dialect.starts_inside_thought,
                    max_pieces=sampling.max_tokens if dialect.thinks else None,
                )
                reading = self._read(events, completion, dialect, patience_s)
                async for piece in await stack.enter_async_context(aclosing(reading)):
                    yield piece
            rest = completion.rest() if completion.reason else ""
            if rest:
                yield rest
            if self._learn_thinking(completion, dialect) and not completion.has_answered:
                continue
            yield self._finish(completion)
            return
        raise RemoteFailure(f"{self._server.name} thought and gave no answer")

    async def _waking_on_timeout(
        self, reply: AsyncGenerator[str | Finish]
    ) -> AsyncGenerator[str | Finish]:
        try:
            async with aclosing(reply):
                async for piece in reply:
                    yield piece
        except RemoteTimeout as timeout:
            self._wake()
            advice = "For a slow server, raise remote_patience_ms"
            raise RemoteTimeout(f"{timeout.brief} {advice}") from None

    def _wake(self) -> None:
        """Have the server load its model, by a small request that no caller's patience cuts short.

        A server abandons a load once nobody is waiting for it, so replies alone may never end one.
        """

        async def ask() -> None:
            request = ChatRequest(_CHECK, _WAKING_SAMPLING, NO_TOOLS, self._extra_body)
            with suppress(RemoteFailure):  # a real request will report it
                async with AsyncExitStack() as stack:
                    _, events = await self._send(request, stack, None)
                    await anext(events, b"")

        if self._waking is None or self._waking.done():
            self._waking = asyncio.create_task(ask(), context=Context())

    def _learn_thinking(self, completion: StreamedCompletion, sent: Dialect) -> bool:
        """Change the dialect after a thought that it did not expect, and say if there was one."""
        has_hidden_thought = completion.has_counted_thought or completion.is_used_up
        if sent.thinks or not (completion.has_thought or has_hidden_thought):
            return False
        if self._dialect.sends_switches == sent.sends_switches:  # else another reply has done it
            self._dialect = self._dialect.after_thinking(was_shown=completion.has_thought)
        return True

    async def _check(self) -> None:
        text = ""
        try:
            async with aclosing(
                self._stream(_CHECK, _CHECK_SAMPLING, _CHECK_TOOLS, None)
            ) as pieces:
                async for piece in pieces:
                    self._may_be_thinking = True
                    text += piece if isinstance(piece, str) else ""
        except RemoteFailure:
            return  # a real request will report it
        finally:
            self._may_be_thinking = False
        self._check_due_s = math.inf
        if closes_thought(text):
            self._dialect = replace(
                self._dialect, starts_inside_thought=True, sends_switches=True, thinks=True
            )
        if self._dialect.thinks:
            _log.warning(
                "%s thinks before it answers, which delays every reply.", self._server.name
            )

    async def _send(
        self, request: ChatRequest, stack: AsyncExitStack, patience_s: float | None
    ) -> tuple[Dialect, AsyncIterator[bytes]]:
        """Send a request, rewritten until the server takes it, and return its events."""
        server = self._server
        path = f"{server.openai_path}/chat/completions"
        self._last_asked_s = time.monotonic()
        first = self._dialect
        dialect = first
        for requests_left in reversed(range(MAX_REQUESTS)):
            body = dialect.body(await self.find_model(), request, self._find_reasoning)
            try:
                async with server.answering_within(patience_s):
                    response = await stack.enter_async_context(server.request("POST", path, body))
                break
            except RemoteFailure as failure:
                if not requests_left:
                    raise
                dialect = self._mended(dialect, failure, request, body)
        if dialect is not first:
            # A field that it has taken before, or `stop`, was refused for this value only.
            for_now = (dialect.refused - first.refused) & (self._accepted | {"stop"})
            for_good = dialect.refused - (for_now - {"reasoning_effort"})
            self._dialect = replace(dialect, refused=for_good)
        self._accepted = self._accepted.union(body)
        return dialect, event_data(response.aiter_bytes())

    def _mended(
        self, dialect: Dialect, failure: RemoteFailure, request: ChatRequest, body: JsonObject
    ) -> Dialect:
        """Return the dialect to try after a refusal, or raise that if nothing can be changed."""
        is_wrong_model = failure.status in (400, 404) and _CANNOT_CHAT.search(failure.said)
        names_field = any(name in failure.said for name in body.keys() - {"model"})
        if is_wrong_model and not names_field and self._spare_models and not self._accepted:
            self.model = self._spare_models.pop(0)
            return Dialect()
        mended = dialect.after_refusal(failure, request, body, self._accepted)
        if mended is None:
            raise failure
        return mended

    async def _read(
        self,
        events: AsyncIterator[bytes],
        completion: StreamedCompletion,
        dialect: Dialect,
        patience_s: float | None,
    ) -> AsyncGenerator[str]:
        """Yield a reply's text. Stop at a thought that the dialect did not expect."""
        server = self._server
        while data := await self._next_event(events, completion, patience_s):
            if data == b"[DONE]":
                completion.reason = completion.reason or "stop"
                continue
            chunk = from_json(data)  # unlike `json`, it refuses half a surrogate pair
            reasons = {choice.get("finish_reason") for choice in chunk.get("choices") or ()}
            if chunk.get("error") or reasons & {"error", "abort", "insufficient_system_resource"}:
                if completion.reason:  # only the counts are lost
                    return
                raise RemoteFailure(f"{server.name} failed", server.quoted(data.decode()))
            for piece in completion.add(chunk):
                yield piece
            if completion.is_cut:
                completion.reason = completion.reason or "length"
                return
            if completion.has_thought and not (dialect.thinks or completion.has_answered):
                return

    async def _next_event(
        self, events: AsyncIterator[bytes], completion: StreamedCompletion, patience_s: float | None
    ) -> bytes:
        """Return the next event's data, or nothing at the end."""
        if completion.reason:
            with suppress(Exception):  # only the counts can still be lost
                async with asyncio.timeout(TRAILER_S):
                    return await anext(events, b"")
            return b""
        if patience_s is None:
            return await anext(events, b"")
        async with self._server.answering_within(patience_s):
            return await anext(events, b"")

    def _finish(self, completion: StreamedCompletion) -> Finish:
        """Return how a reply ended, and keep the reasoning that must go back with its calls."""
        if completion.reason is None:
            raise RemoteFailure(f"{self._server.name} stopped before the end of its reply")
        if completion.is_used_up:
            raise RemoteFailure(f"{self._server.name} used up its tokens on thinking")
        finish = completion.finish()
        with self._reasoning_lock, suppress(ValueError):  # it is too large to keep
            for call_id in completion.reasoning.call_fields:
                self._reasoning[current_context().owner, call_id] = completion.reasoning
        return finish

    def _find_reasoning(self, call_id: str) -> Reasoning | None:
        with self._reasoning_lock:
            return self._reasoning.get((current_context().owner, call_id))
