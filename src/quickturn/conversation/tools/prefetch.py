"""The runs of one conversation's tools: started early or on demand, and each only once."""

import asyncio
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from quickturn.conversation.events import Event, Item, PrefetchCount, PrefetchCounted
from quickturn.conversation.keypad import PREFIX
from quickturn.conversation.tools.router import Decision, arguments_of
from quickturn.conversation.tools.tool import Call
from quickturn.conversation.tools.toolbox import Outcome, Toolbox
from quickturn.models.chat import ToolCall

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
