"""Routed chat."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, TypeAlias

from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message, Sampling, Tools
from quickturn.routing.hedging import HedgedRequest
from quickturn.routing.masking import mask_messages, texts_of
from quickturn.routing.router import Router, RoutingPlan
from quickturn.runtime.callers import Caller
from quickturn.runtime.errors import UpstreamError
from quickturn.runtime.scheduler import Priority, Urgency
from quickturn.runtime.spans import Served, random_id
from quickturn.text.sentences import shared_length

if TYPE_CHECKING:
    from quickturn.routing.remote import Remote


ECHO_CHARACTERS = 16  # a shorter likeness to the reply's opening may be chance


async def continue_reply(
    chat: ChatModel,
    messages: Sequence[Message],
    written: str,
    sampling: Sampling,
    urgency: Priority,
    tools: Tools,
) -> AsyncGenerator[str | Finish]:
    spent = chat.count_tokens(written)
    if sampling.max_tokens:
        if spent >= sampling.max_tokens:
            yield Finish("length", completion_tokens=spent)
            return
        sampling = replace(sampling, max_tokens=sampling.max_tokens - spent)
    # A token starts with its space, so a prompt that ends in one would derail the model.
    begun, seam = Message("assistant", written.rstrip(" "), unfinished=True), RepeatFilter(written)
    async with aclosing(chat.reply([*messages, begun], sampling, urgency, tools)) as pieces:
        async for piece in pieces:
            if text := seam.rest() if isinstance(piece, Finish) else seam.add(piece):
                yield text
            if isinstance(piece, Finish):
                read, count = max(piece.prompt_tokens - spent, 0), piece.completion_tokens + spent
                cached = min(piece.cached_tokens, read)
                yield Finish(piece.reason, read, count, cached, piece.calls)


class RepeatFilter:
    """Drops what a model repeats if it starts over, as small ones and some servers do."""

    def __init__(self, written: str) -> None:
        self._written, self._spaced = written.strip(), written.endswith(" ")
        self._held: str | None = ""  # None once the seam is passed

    def add(self, piece: str) -> str:
        if self._held is not None:
            self._held += piece
            return "" if self._written.startswith(self._held.strip()) else self.rest()
        if self._spaced:
            piece = piece.lstrip(" ")
            self._spaced = not piece
        return piece

    def rest(self) -> str:
        held, self._held = self._held or "", None
        bare = held.lstrip()
        same = shared_length(bare, self._written)
        if same == len(self._written):
            held = bare[same:]
        elif same >= ECHO_CHARACTERS:
            held = bare[max(bare.rfind(" ", 0, same + 1), 0) or same :] if bare[same:] else ""
        return self.add(held)


Stream: TypeAlias = AsyncGenerator[str | Finish]
Opened: TypeAlias = tuple[str | Finish, Stream]  # the first piece, and the rest

# Between two tokens. With the default budget that rides out a handover of two seconds.
STALL_BUDGETS = 3


class RoutedChat:
    """For one conversation. Its limits and its way with tools are the local model's, which has to
    be able to take over at any moment."""

    def __init__(self, dispatcher: Router, local: ChatModel, caller: Caller) -> None:
        self._dispatcher, self._local, self._caller = dispatcher, local, caller
        self._session = random_id(64)
        self.may_leave = bool(dispatcher.remotes) and caller.may_leave
        if self.may_leave:
            dispatcher.attend()

    @property
    def context_tokens(self) -> int | None:
        return self._local.context_tokens

    @property
    def calls_tools(self) -> bool:
        return self._local.calls_tools

    def count_tokens(self, text: str) -> int:
        return self._local.count_tokens(text)

    async def confidence(self, messages: Sequence[Message], urgency: Priority) -> float | None:
        return await self._local.confidence(messages, urgency)

    async def prefill(
        self, messages: Sequence[Message], urgency: Urgency, tools: Tools = NO_TOOLS
    ) -> None:
        named = await self._dispatcher.experiments.model_for(self._caller, self._session)
        chat = await self._dispatcher.models.chat(named) if named else self._local
        await chat.prefill(messages, urgency, tools)

    def reply(
        self,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority = Urgency.REQUEST,
        tools: Tools = NO_TOOLS,
    ) -> Stream:
        if sampling.grammar:  # which only a local model obeys
            return self._local.reply(messages, sampling, urgency, tools)
        reply = RoutedReply(self._dispatcher, messages, sampling, urgency, tools)
        return reply.stream(self._caller, self._session)


class RoutedReply:
    def __init__(
        self,
        dispatcher: Router,
        messages: Sequence[Message],
        sampling: Sampling,
        urgency: Priority,
        tools: Tools,
        locally: Callable[[ChatModel, Sampling], Stream] | None = None,
    ) -> None:
        """`locally` is for a caller that does more than ask the local model."""
        self._dispatcher, self._models = dispatcher, dispatcher.models
        self._messages, self._sampling, self._urgency = messages, sampling, urgency
        self._tools = tools
        self._locally = locally or (lambda chat, how: chat.reply(messages, how, urgency, tools))
        self._opened: list[Stream] = []
        self._asked: list[Remote] = []

    async def stream(self, caller: Caller, session: int = 0) -> Stream:
        started_s, dispatcher, messages = time.monotonic(), self._dispatcher, self._messages
        dispatcher.check_privacy("chat", caller)
        plan = await dispatcher.plan(
            "chat", None, texts_of(messages), len(messages[-1].content), caller, session=session
        )
        if plan.temperature is not None:
            self._sampling = replace(self._sampling, temperature=plan.temperature)
        if plan.confidence_rules:
            chat = await self._models.chat(plan.model)
            plan = plan.given(await chat.confidence(messages, self._urgency))
        try:
            won = await HedgedRequest(
                plan, dispatcher.statistics, self._ask, lambda: self._start(plan)
            ).run()
            (piece, rest), remote = won.output, won.remote
            await self._close(but=rest)
            waited_s, written = time.monotonic() - started_s, ""
            served = self._own(plan)
            if remote:
                served = Served(remote.name, remote.endpoint.chat.model or "")
            dispatcher.statistics.served("chat", served.by, waited_s)
            caller.note(served)
            while not isinstance(piece, Finish):
                if piece:
                    written += piece
                    yield piece
                if remote and not (following := await self._next(remote, plan, rest)):
                    dispatcher.statistics.fallbacks["continued"] += 1
                    own, remote = self._own(plan), None
                    served = Served(f"{served.by}+{own.by}", own.model) if written else own
                    caller.note(served)
                    piece, rest = await self._start(plan, written)
                else:
                    piece = following[0] if remote and following else await anext(rest)
            if remote:
                remote.succeeded("chat")
                self._record(
                    remote, Message("assistant", written, piece.calls), waited_s, started_s
                )
            yield replace(piece, served_by=served.by)
        finally:
            await self._close()
            for asked in self._asked:
                asked.released()

    def _own(self, plan: RoutingPlan) -> Served:
        return self._dispatcher.own("chat", plan.model)

    async def _start(self, plan: RoutingPlan, written: str = "") -> Opened:
        chat, started_s = await self._models.chat(plan.model), time.monotonic()
        if written.strip():
            how = self._sampling, self._urgency, self._tools
            return await self._open(continue_reply(chat, self._messages, written, *how))
        opened = await self._open(self._locally(chat, self._sampling))
        self._dispatcher.statistics.record_local_time("chat", time.monotonic() - started_s)
        return opened

    async def _ask(self, remote: "Remote") -> Opened:
        self._asked.append(remote)
        ask = _behind_mask if remote.masks else _as_it_is
        return await self._open(ask(remote, self._messages, self._sampling, self._tools))

    async def _open(self, stream: Stream) -> Opened:
        """A stream that is cancelled before its first piece closes itself."""
        first = await anext(stream)
        self._opened.append(stream)
        return first, stream

    async def _next(self, remote: "Remote", plan: RoutingPlan, rest: Stream) -> list[str | Finish]:
        """Nothing if the remote has died or stalled."""
        stall_s = STALL_BUDGETS * plan.budget_s if plan.policy != "remote" else plan.patience_s
        try:
            async with asyncio.timeout(stall_s):
                return [await anext(rest)]
        except TimeoutError:
            remote.missed("chat", None, stall_s)
        except UpstreamError as error:
            remote.failed("chat", None, error)
        return []

    async def _close(self, but: Stream | None = None) -> None:
        for stream in self._opened:
            if stream is not but:
                await stream.aclose()

    def _record(self, remote: "Remote", reply: Message, first_s: float, started_s: float) -> None:
        if recorder := self._dispatcher.recorder:
            tools = [spec.spelled() for spec in self._tools.specs]
            recorder.add(
                "chat",
                [*self._messages, reply],
                model=remote.endpoint.chat.model,
                remote=remote.name,
                first_ms=round(first_s * 1000, 1),
                total_ms=round((time.monotonic() - started_s) * 1000, 1),
                **({"tools": tools} if tools else {}),
            )


def _as_it_is(
    remote: "Remote", messages: Sequence[Message], sampling: Sampling, tools: Tools
) -> Stream:
    return remote.endpoint.chat.progress(messages, sampling, tools)


async def _behind_mask(
    remote: "Remote", messages: Sequence[Message], sampling: Sampling, tools: Tools
) -> Stream:
    hidden, mask = mask_messages(messages)
    async with aclosing(_as_it_is(remote, hidden, sampling, tools)) as pieces:
        async for piece in pieces:
            if isinstance(piece, str):
                yield mask.restore_piece(piece)
            else:
                yield mask.rest()
                yield replace(piece, calls=tuple(map(mask.restore_call, piece.calls)))
