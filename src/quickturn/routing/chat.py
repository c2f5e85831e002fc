"""Routed chat: each reply comes from a remote or from the local model.

If a remote fails in the middle of a reply, the local model writes the rest.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TypeAlias

from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, Sampling, Tools
from quickturn.models.masking import texts_of
from quickturn.routing.hedging import HedgedRequest
from quickturn.routing.remote import Remote
from quickturn.routing.router import Router, RoutingPlan
from quickturn.runtime.context import Caller, Served, random_id
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.scheduler import Priority, Urgency
from quickturn.text.sentences import shared_length

_Pieces: TypeAlias = AsyncGenerator[str | Finish]
_Started: TypeAlias = tuple[str | Finish, _Pieces]  # the first piece, and the rest
_ReplyWithTools: TypeAlias = Callable[[Sequence[Message], Tools, ChatModel, Sampling], _Pieces]

# The longest gap between two tokens. With the default budget, it rides out a network's handover of
# two seconds.
STALL_BUDGETS = 3
REPEAT_CHARACTERS = 16  # a shorter likeness to the reply's opening may be chance


class RoutedChat:
    """A `ChatModel` for one conversation, which wraps the local one and routes each reply.

    It has the local model's limits, because that may take over at any moment.
    """

    def __init__(
        self, router: Router, local: ChatModel, caller: Caller, reply_with_tools: _ReplyWithTools
    ) -> None:
        """`reply_with_tools` is for a local model that cannot call the tools that it is offered."""
        self._reply_with_tools = reply_with_tools
        self._router = router
        self._local = local
        self._caller = caller
        self._session = random_id(64)  # keeps a conversation without a user in one arm
        self._may_leave = caller.may_leave and any("chat" in r.tasks for r in router.remotes)
        if self._may_leave:
            router.keep_alive()

    @property
    def is_local(self) -> bool:
        return self._local.is_local and not self._may_leave

    @property
    def context_tokens(self) -> int | None:
        return self._local.context_tokens

    @property
    def calls_tools(self) -> bool:
        if self._local.calls_tools or not self._may_leave:
            return self._local.calls_tools
        return any(remote.endpoint.chat.calls_tools for remote in self._router.chat_remotes())

    def count_tokens(self, text: str) -> int:
        return self._local.count_tokens(text)

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        return await self._local.confidence(messages, urgency)

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        named = await self._router.experiments.model_for(self._caller, self._session)
        chat = await self._router.models.chat(named) if named else self._local
        await chat.prefill(messages, urgency, tools)

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> _Pieces:
        if sampling.grammar:  # only a local model obeys one
            return self._local.reply(messages, sampling, urgency, tools)

        def ask_local(chat: ChatModel, sampling: Sampling) -> _Pieces:
            if tools.specs and not chat.calls_tools:
                return self._reply_with_tools(messages, tools, chat, sampling)
            return chat.reply(messages, sampling, urgency, tools)

        reply = RoutedReply(self._router, messages, sampling, urgency, tools, ask_local)
        return reply.stream(self._caller, self._session)


class RoutedReply:
    """One reply: plan it, hedge for its first token, and then follow the winner."""

    def __init__(
        self,
        router: Router,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority,
        tools: Tools,
        ask_local: Callable[[ChatModel, Sampling], _Pieces],
    ) -> None:
        """`ask_local` starts the local model's reply."""
        self._router = router
        self._messages = messages
        self._sampling = sampling
        self._urgency = urgency
        self._tools = tools
        self._ask_local = ask_local
        self._streams: list[_Pieces] = []
        self._asked: list[Remote] = []

    async def stream(self, caller: Caller, session: int = 0) -> _Pieces:
        """Yield the reply's text, and then a `Finish` that says who served it."""
        started_s = time.monotonic()
        statistics = self._router.statistics
        plan = await self._plan(caller, session)
        try:
            hedged = HedgedRequest(plan, statistics, self._ask_remote, lambda: self._start(plan))
            winner = await hedged.run()
            piece, rest = winner.output
            remote = winner.remote
            await self._close_streams(but=rest)
            first_token_s = time.monotonic() - started_s
            if remote:
                served = Served(remote.name, remote.endpoint.chat.model or "")
            else:
                served = self._router.own("chat", plan.model)
            statistics.served("chat", served.by, first_token_s)
            caller.note(served)

            written = ""
            while not isinstance(piece, Finish):
                if piece:
                    written += piece
                    yield piece
                following = await self._next_piece(remote, plan, rest)
                if following is not None:
                    piece = following
                    continue
                # The remote has failed, so the local model goes on from what is written.
                statistics.fallbacks["continued"] += 1
                remote = None
                own = self._router.own("chat", plan.model)
                served = Served(f"{served.by}+{own.by}", own.model) if written else own
                caller.note(served)
                piece, rest = await self._start(plan, written)

            if remote:
                remote.succeeded("chat")
            if remote and piece.reason != "content_filter":
                reply = Message("assistant", written, piece.calls)
                self._record(remote, reply, first_token_s, time.monotonic() - started_s)
            yield replace(piece, served_by=served.by)
        finally:
            await self._close_streams()
            for asked in self._asked:
                asked.released()

    async def _plan(self, caller: Caller, session: int) -> RoutingPlan:
        messages = self._messages
        self._router.check_privacy("chat", caller)
        length = len(messages[-1].content)
        plan = await self._router.plan(
            "chat", None, texts_of(messages), length, caller, session=session
        )
        if plan.temperature is not None:
            self._sampling = replace(self._sampling, temperature=plan.temperature)
        if plan.confidence_rules:
            chat = await self._router.models.chat(plan.model)
            plan = plan.given(await chat.confidence(messages, self._urgency))
        return plan

    async def _start(self, plan: RoutingPlan, written: str = "") -> _Started:
        """Start the local model's reply, or its continuation of what is `written`."""
        chat = await self._router.models.chat(plan.model)
        if written.strip():
            rest = continue_reply(
                chat, self._messages, written, self._sampling, self._urgency, self._tools
            )
            return await self._first_piece(rest)
        started_s = time.monotonic()
        started = await self._first_piece(self._ask_local(chat, self._sampling))
        self._router.statistics.record_local_time("chat", time.monotonic() - started_s)
        return started

    async def _ask_remote(self, remote: Remote) -> _Started:
        needs_tools = self._tools.specs and self._tools.choice != "none"
        if needs_tools and not remote.endpoint.chat.calls_tools:
            raise UpstreamError(f"The remote {remote.name} takes no tools.")
        self._asked.append(remote)
        stream = remote.endpoint.chat.progress(self._messages, self._sampling, self._tools)
        return await self._first_piece(stream)

    async def _first_piece(self, stream: _Pieces) -> _Started:
        first = await anext(stream)  # a stream that is cancelled here closes itself
        self._streams.append(stream)
        return first, stream

    async def _next_piece(
        self, remote: Remote | None, plan: RoutingPlan, rest: _Pieces
    ) -> str | Finish | None:
        """Return the next piece, or None if it comes from a remote that has failed or stalled."""
        if remote is None:
            return await anext(rest)
        stall_s = plan.patience_s if plan.policy == "remote" else STALL_BUDGETS * plan.budget_s
        try:
            async with asyncio.timeout(stall_s):
                return await anext(rest)
        except TimeoutError:
            remote.missed("chat", None, stall_s)
        except UpstreamError as error:
            remote.failed("chat", None, error)
        return None

    async def _close_streams(self, but: _Pieces | None = None) -> None:
        for stream in self._streams:
            if stream is not but:
                await stream.aclose()

    def _record(self, remote: Remote, reply: Message, first_s: float, total_s: float) -> None:
        if not self._router.recorder:
            return
        facts: dict[str, object] = {
            "model": remote.endpoint.chat.model,
            "remote": remote.name,
            "first_ms": round(first_s * 1000, 1),
            "total_ms": round(total_s * 1000, 1),
        }
        if self._tools.specs:
            facts["tools"] = [spec.to_dict() for spec in self._tools.specs]
        self._router.recorder.add("chat", [*self._messages, reply], **facts)


async def continue_reply(
    chat: ChatModel,
    messages: Sequence[Message],
    written: str,
    sampling: Sampling,
    urgency: Priority,
    tools: Tools,
) -> _Pieces:
    """Yield the rest of a reply that another model began. The counts cover the whole reply."""
    spent = chat.count_tokens(written)
    if sampling.max_tokens:
        if spent >= sampling.max_tokens:
            yield Finish("length", completion_tokens=spent)
            return
        sampling = replace(sampling, max_tokens=sampling.max_tokens - spent)
    # A token starts with its space, so a prompt that ends in one would derail the model.
    begun = Message("assistant", written.rstrip(" "), unfinished=True)
    repeats = RepeatFilter(written)
    async with aclosing(chat.reply([*messages, begun], sampling, urgency, tools)) as pieces:
        async for piece in pieces:
            text = repeats.rest() if isinstance(piece, Finish) else repeats.add(piece)
            if text:
                yield text
            if isinstance(piece, Finish):
                prompt_tokens = max(piece.prompt_tokens - spent, 0)
                completion_tokens = piece.completion_tokens + spent
                cached_tokens = min(piece.cached_tokens, prompt_tokens)
                yield Finish(
                    piece.reason, prompt_tokens, completion_tokens, cached_tokens, piece.calls
                )


class RepeatFilter:
    """Drops the text that a model repeats when it starts a reply again instead of going on.

    Small models and some servers do that.
    """

    def __init__(self, written: str) -> None:
        self._written = written.strip()
        self._ends_in_space = written.endswith(" ")
        self._held: str | None = ""  # what may be a repeat so far, or None once that is settled

    def add(self, piece: str) -> str:
        """Take the model's next piece, and return the text that is known to be new."""
        if self._held is not None:
            self._held += piece
            return "" if self._written.startswith(self._held.strip()) else self.rest()
        if self._ends_in_space:
            piece = piece.lstrip(" ")
            self._ends_in_space = not piece
        return piece

    def rest(self) -> str:
        """Return the text that is held, less any repeat, and stop holding."""
        held = self._held or ""
        self._held = None
        bare = held.lstrip()
        repeated = shared_length(bare, self._written)
        if repeated == len(self._written):
            return self.add(bare[repeated:])
        if repeated < REPEAT_CHARACTERS:
            return self.add(held)
        if repeated == len(bare):
            return ""
        # It went its own way in mid-repeat, so keep the whole word in which it did.
        word_start = bare.rfind(" ", 0, repeated + 1)
        return self.add(bare[word_start if word_start > 0 else repeated :])
