"""Prefetch."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from quickturn.conversation.events import Event, Item, PrefetchCount, PrefetchCounted
from quickturn.conversation.keypad import PREFIX
from quickturn.conversation.tools.embeddings import TextEmbeddings
from quickturn.conversation.tools.router import Decision, ToolRouter, arguments_of
from quickturn.conversation.tools.tool import Call, Tool
from quickturn.conversation.tools.toolbox import Outcome, Toolbox
from quickturn.models.chat import ChatModel, Message, ToolCall, Tools
from quickturn.routing.chat import RoutedChat
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.tasks import Tasks

MAX_EARLY_RUNS = 6  # a turn's load on the backend is bounded, however long it rambles
FRESH_S = 20.0
MASKED = PREFIX + "(hidden)"


@dataclass(eq=False)
class Run:
    task: asyncio.Task[Outcome]
    started_s: float
    early: bool
    read_only: bool
    confirmed: bool = False
    answered: bool = False  # a released reply has had its outcome
    overdue: bool = False  # it has outlived the reply that it was confirmed for


class Runs:
    def __init__(self, toolbox: Toolbox, call: Call, emit: Callable[[Event], None]) -> None:
        self._toolbox, self._call, self._emit = toolbox, call, emit
        self._runs: dict[tuple[str, str], Run] = {}
        self._tasks: set[asyncio.Task[Outcome]] = set()
        self._turn = self._total = PrefetchCount()
        self._early = 0

    def masked(self, item: Item) -> Item:
        """What is keyed in for a keypad tool, a PIN perhaps, is kept from the history."""
        keypad = self._toolbox.keypad
        if not (keypad and item.role == "user" and item.text.startswith(PREFIX)):
            return item
        self.forget(keypad.name)  # new keys make a new request of the same call
        self._call.keys = item.text.removeprefix(PREFIX).strip()
        return replace(item, text=MASKED)

    def start_foreseen(
        self, decision: Decision, *, partial: bool = False, too_late: bool = False
    ) -> list[Run]:
        """Start the lookups that are likely enough. Returns their runs, if every call has one.

        When it is `too_late` to gain anything, none is started, so that none counts as a hit.
        """
        threshold, intents = self._toolbox.threshold, decision.intents
        # An action, planned or under way, may change what a lookup would find.
        acting = any(not r.read_only and not r.task.done() for r in self._runs.values())
        if (
            threshold is None
            or decision.say
            or acting
            or not all(i.tool.read_only for i in intents)
        ):
            return []
        runs = [
            run
            for intent in intents
            if intent.confidence >= threshold
            if not (partial and intent.quotes_request)  # that argument changes with every word
            if (run := (self._fresh if too_late else self.start_early)(intent.call))
        ]
        return runs if len(runs) == len(intents) else []

    def start_early(self, request: ToolCall) -> Run | None:
        """Nothing is told of it, and its outcome stays here, unless it is confirmed."""
        assert self._toolbox.tools[request.name].read_only
        if run := self._fresh(request):
            return run
        if self._early >= MAX_EARLY_RUNS:
            return None
        self._early += 1
        return self._start(request, early=True)

    def confirm(self, request: ToolCall) -> Run:
        """A run whose reply was interrupted serves the next reply that asks for the same."""
        tool, run = self._toolbox.tools.get(request.name), self._fresh(request)
        if run and run.confirmed:
            return run
        if run:
            saved_ms = (time.monotonic() - run.started_s) * 1000
            if run.task.done():
                saved_ms = run.task.result().duration_ms
            self._turn += PrefetchCount(hits=1, saved_ms=saved_ms)
        elif tool and tool.read_only:
            self._turn += PrefetchCount(misses=1)
        else:
            self.drop_unconfirmed()  # what was read before it may no longer be true
        run = run or self._start(request, early=False)
        run.confirmed = True
        return run

    def answered(self, runs: Sequence[Run]) -> None:
        for run in runs:
            run.answered = True

    def forget(self, name: str) -> None:
        self._runs = {key: run for key, run in self._runs.items() if key[0] != name}

    def settle(self) -> None:
        """The turn is over: count it, and drop what it did not use."""
        self.drop_unconfirmed()
        self._runs = {k: run for k, run in self._runs.items() if not (run.answered or run.overdue)}
        for run in self._runs.values():
            run.overdue = True
        turn = replace(self._turn, wasted=self._early - self._turn.hits)
        self._turn, self._early = PrefetchCount(), 0
        if turn != PrefetchCount():
            self._total += turn
            self._toolbox.prefetch_count += turn
            self._emit(PrefetchCounted(turn, self._total))

    def _fresh(self, request: ToolCall) -> Run | None:
        run = self._runs.get(_key(request))
        if not run or run.answered:
            return None
        return run if not run.task.done() or time.monotonic() - run.started_s < FRESH_S else None

    def _start(self, request: ToolCall, *, early: bool) -> Run:
        task = asyncio.create_task(self._toolbox.run(request, self._call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        tool = self._toolbox.tools.get(request.name)
        run = Run(task, time.monotonic(), early, bool(tool and tool.read_only))
        self._runs[_key(request)] = run
        return run

    def drop_unconfirmed(self) -> None:
        for key in [key for key, run in self._runs.items() if not run.confirmed]:
            self._runs.pop(key).task.cancel()


def _key(request: ToolCall) -> tuple[str, str]:
    return request.name, json.dumps(arguments_of(request), sort_keys=True)


class Foresight:
    def __init__(
        self, toolbox: Toolbox, chat: ChatModel, meanings: TextEmbeddings, runs: Runs, tasks: Tasks
    ) -> None:
        self._toolbox, self._chat, self._meanings = toolbox, chat, meanings
        self._runs, self._tasks = runs, tasks
        # A local model's cache is rolled back without a trace. What a server was sent is not.
        may_leave = isinstance(chat, RoutedChat) and chat.may_leave
        stays_here = bool(chat.context_tokens) and not may_leave
        self.drafts_with_data = toolbox.assistant.drafts_with_data and stays_here
        self._routing: tuple[Tools, ToolRouter] | None = None
        self._working: DraftGate[asyncio.Task[None]] = DraftGate()
        self._foreseen: list[tuple[ToolCall, Run]] = []

    def router(self, theirs: Tools) -> ToolRouter | None:
        """None where there is nothing to decide, so that no embedding model is loaded."""
        own = self._toolbox.own(theirs)
        feeds = any(tool.read_only and tool.declared for tool in own)
        needed = feeds or self.prefetches(theirs) if self._chat.calls_tools else own or theirs.specs
        if not needed or theirs.choice == "none":
            return None
        if not self._routing or self._routing[0] != theirs:
            tools = [*own, *(Tool(spec, None) for spec in theirs.specs)]
            writer = None if self._chat.calls_tools else self._chat
            self._routing = theirs, ToolRouter(tools, self._toolbox.cues, self._meanings, writer)
        return self._routing[1]

    def prefetches(self, theirs: Tools) -> bool:
        wanted = self._toolbox.threshold is not None and theirs.choice != "none"
        return wanted and any(tool.read_only for tool in self._toolbox.own(theirs))

    def prepare(self, theirs: Tools) -> None:
        if router := self.router(theirs):
            self._working.hold(theirs, lambda: self._tasks.start(router.prepare()))

    def foresee(
        self, theirs: Tools, messages: Sequence[Message], on_data: Callable[[], None]
    ) -> None:
        """Start the lookups that these messages would need, were their last one complete."""

        async def work(router: ToolRouter) -> None:
            decision = await router.decide(messages, partial=True)
            runs = self._runs.start_foreseen(decision, partial=True)
            if self.drafts_with_data:
                self._foreseen = list(zip(decision.calls, runs, strict=False))
                if runs:
                    await asyncio.wait([run.task for run in runs])
                    on_data()

        if router := self.router(theirs):
            self._working.hold(messages, lambda: self._tasks.start(work(router)))

    def informed(self, messages: Sequence[Message]) -> Sequence[Message]:
        """A prompt to read ahead, with the results that have come, if the model may see them."""
        tasks = [run.task for _, run in self._foreseen]
        if not tasks or not all(task.done() and not task.cancelled() for task in tasks):
            return messages
        if all(task.result().say for task in tasks):
            return messages
        calls = [call for call, _ in self._foreseen]
        return with_results(messages, calls, [task.result().output for task in tasks], ahead=True)

    def forget(self) -> None:
        self._working.drop()
        self._foreseen = []


def with_results(
    messages: Sequence[Message], calls: Sequence[ToolCall], outputs: Sequence[str], *, ahead: bool
) -> tuple[Message, ...]:
    """Results that stand `ahead` of the user's words can be read before those are complete."""
    results = [
        m for call, output in zip(calls, outputs, strict=True) for m in call.answered(output)
    ]
    place = len(messages) - ahead
    return (*messages[:place], *results, *messages[place:])
