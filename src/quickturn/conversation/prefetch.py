"""The runs of one conversation's tools, each of which is prefetched or started on demand, once.

A lookup changes nothing, so it may start while the caller is still speaking. Nobody is told of it
unless a reply confirms it by making the same call.
"""

import asyncio
import json
import time
from dataclasses import dataclass, replace
from typing import TypeAlias

from quickturn.conversation.call import Call
from quickturn.conversation.events import Emit, Item, PrefetchCount, PrefetchCounted
from quickturn.conversation.toolbox import Toolbox, ToolResult
from quickturn.conversation.tools.forms import arguments_of
from quickturn.conversation.tools.router import ToolDecision
from quickturn.models.chat import ToolCall
from quickturn.models.masking import KEYPAD_PREFIX

MAX_PREFETCHES = 6  # a turn's load on the tools' servers is bounded, however long it rambles
FRESH_S = 20.0  # a result that is older is looked up again
MASKED_KEYS = KEYPAD_PREFIX + "(hidden)"

_RunKey: TypeAlias = tuple[str, str]  # the tool's name and its arguments


@dataclass(eq=False)
class ToolRun:
    """One execution of a tool."""

    task: asyncio.Task[ToolResult]
    started_s: float
    prefetched: bool
    read_only: bool
    confirmed: bool = False  # a released reply has made its call
    delivered: bool = False  # a released reply has had its result
    overdue: bool = False  # it has outlived the reply that confirmed it


class ToolRuns:
    """Starts the tools of one conversation, shares runs between equal calls, and counts hits."""

    def __init__(self, toolbox: Toolbox, call: Call, emit: Emit) -> None:
        self._toolbox = toolbox
        self._call = call
        self._emit = emit
        self._runs: dict[_RunKey, ToolRun] = {}
        self._tasks: set[asyncio.Task[ToolResult]] = set()  # the event loop holds them only weakly
        self._turn_prefetches = 0
        self._turn_count = PrefetchCount()
        self._total_count = PrefetchCount()

    def mask_keys(self, item: Item) -> Item:
        """Keep what is keyed in for a keypad tool, a PIN perhaps, out of the history."""
        keypad = self._toolbox.keypad
        if not (keypad and item.role == "user" and item.text.startswith(KEYPAD_PREFIX)):
            return item
        # New keys make a new request of the same call.
        self._runs = {key: run for key, run in self._runs.items() if key[0] != keypad.name}
        self._call.keys = item.text.removeprefix(KEYPAD_PREFIX).strip()
        return replace(item, text=MASKED_KEYS)

    def prefetch(
        self, decision: ToolDecision, *, partial: bool = False, too_late: bool = False
    ) -> list[ToolRun]:
        """Start the lookups that are likely enough. Return their runs, if every call has one.

        When it is `too_late` to gain anything, none is started, so that none counts as a hit.
        """
        threshold = self._toolbox.threshold
        if threshold is None:
            return []
        # An action, planned or under way, may change what a lookup would find.
        plans_action = any(not intent.tool.read_only for intent in decision.intents)
        is_acting = any(not run.read_only and not run.task.done() for run in self._runs.values())
        if plans_action or is_acting:
            return []

        runs = []
        for intent in decision.intents:
            # An argument that quotes the request changes with every word.
            if intent.confidence < threshold or (partial and intent.quotes_request):
                continue
            run = self._reusable_run(intent.call)
            if not run and not too_late and self._turn_prefetches < MAX_PREFETCHES:
                self._turn_prefetches += 1
                run = self._start(intent.call, prefetched=True)
            if run:
                runs.append(run)
        return runs if len(runs) == len(decision.intents) else []

    def confirm(self, request: ToolCall) -> ToolRun:
        """Return the run for a call that a reply has made, started now if there is none.

        A run whose reply was interrupted serves the next reply that asks for the same.
        """
        run = self._reusable_run(request)
        if run and run.confirmed:
            return run
        if run:
            self._turn_count += PrefetchCount(hits=1, saved_ms=_head_start_ms(run))
        elif self._is_lookup(request):
            self._turn_count += PrefetchCount(misses=1)
        else:
            self.drop_unconfirmed()  # what was read before an action may no longer be true
        run = run or self._start(request, prefetched=False)
        run.confirmed = True
        return run

    def drop_unconfirmed(self) -> None:
        """Cancel the prefetched lookups that no reply has asked for."""
        for key, run in list(self._runs.items()):
            if not run.confirmed:
                run.task.cancel()
                del self._runs[key]

    def end_turn(self) -> None:
        """Drop what the turn did not use, and report its count of prefetches."""
        self.drop_unconfirmed()
        self._runs = {
            key: run for key, run in self._runs.items() if not (run.delivered or run.overdue)
        }
        for run in self._runs.values():
            run.overdue = True

        count = replace(self._turn_count, wasted=self._turn_prefetches - self._turn_count.hits)
        self._turn_count = PrefetchCount()
        self._turn_prefetches = 0
        if count != PrefetchCount():
            self._total_count += count
            self._toolbox.prefetch_count += count
            self._emit(PrefetchCounted(count, self._total_count))

    def _reusable_run(self, request: ToolCall) -> ToolRun | None:
        run = self._runs.get(_run_key(request))
        if not run or run.delivered:
            return None
        is_stale = run.task.done() and time.monotonic() - run.started_s >= FRESH_S
        return None if is_stale else run

    def _is_lookup(self, request: ToolCall) -> bool:
        tool = self._toolbox.tools.get(request.name)
        return tool is not None and tool.read_only

    def _start(self, request: ToolCall, *, prefetched: bool) -> ToolRun:
        read_only = self._is_lookup(request)
        assert read_only or not prefetched
        task = asyncio.create_task(self._toolbox.run(request, self._call))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        run = ToolRun(task, time.monotonic(), prefetched, read_only)
        self._runs[_run_key(request)] = run
        return run


def _head_start_ms(run: ToolRun) -> float:
    """How much of its work a prefetched run has done by now."""
    if run.task.done():
        return run.task.result().duration_ms
    return (time.monotonic() - run.started_s) * 1000


def _run_key(request: ToolCall) -> _RunKey:
    return request.name, json.dumps(arguments_of(request), sort_keys=True)
