"""The upstream's side: which of its responses belong to which reply, and how a reply ends."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Literal

from quickturn.conversation import events
from quickturn.conversation.events import Event, Item
from quickturn.conversation.history import new_id
from quickturn.conversation.line import Line
from quickturn.conversation.options import Replying
from quickturn.conversation.tools.phrases import was_asked
from quickturn.conversation.tools.toolbox import Outcome
from quickturn.conversation.upstream.link import Frame, Link
from quickturn.conversation.upstream.mirror import CUT, Entry, Mirror
from quickturn.conversation.upstream.reply import Means, Reply
from quickturn.conversation.upstream.tools import UpstreamTools
from quickturn.models.chat import Finish, ToolCall
from quickturn.runtime.errors import InputError, QuickturnError
from quickturn.runtime.tasks import Tasks, explained


class Responder:
    def __init__(
        self,
        link: Link,
        line: Line,
        mirror: Mirror,
        tools: UpstreamTools,
        emit: Callable[[Event], None],
        said: Callable[[], Awaitable[str]],
        tasks: Tasks,
    ) -> None:
        self.latest: Reply | None = None  # until it is stopped
        self._link, self._mirror, self._tools = link, mirror, tools
        self._emit, self._tasks = emit, tasks
        self._means = Means(link, line, tools, emit, said, self._run_tools)
        self._making: asyncio.Task[None] | None = None

    @property
    def active(self) -> bool:
        return self._making is not None

    def start(
        self,
        options: Replying,
        tag: object,
        since_s: float | None,
        calls: Sequence[ToolCall] = (),
        *,
        begun: bool = False,
    ) -> Reply:
        if self.active:
            raise InputError(
                "A reply is already in progress.", code="conversation_already_has_active_response"
            )
        entry = Entry(Item(new_id("item"), "assistant", "", options.spoken, "in_progress"))
        self.latest = reply = Reply(self._means, entry, options, since_s or time.monotonic())
        previous_id, waiting = self._mirror.note(entry), (reply.trace, reply.since_s)
        self._emit(events.ReplyStarted(entry.item, previous_id, options, tag, *waiting))
        self._making = self._tasks.start(self._make(reply, calls, begun))
        return reply

    def claims(self, response: Frame) -> bool:
        """Whether a new response is one that we asked for. Not every server echoes metadata."""
        reply, asker = self.latest, (response.get("metadata") or {}).get("reply")
        if reply and reply.request_id and asker in (None, reply.entry.item.id):
            reply.request_id, reply.response_id = None, response["id"]
            return True
        if asker:  # its reply was stopped meanwhile
            self._link.send("response.cancel", CUT, response_id=response["id"])
        return bool(asker)

    def take(self, frame: Frame) -> bool:
        """Hand the reply a frame, if it is of its response or refuses its request."""
        if not (reply := self.latest):
            return False
        if frame["type"] == "error":
            mine = reply.request_id and frame["error"].get("event_id") == reply.request_id
        else:
            named = frame.get("response_id") or frame.get("response", {}).get("id")
            mine = reply.response_id and named in (None, reply.response_id)
        if mine:
            reply.frames.put_nowait(frame)
            if frame["type"] == "response.done":
                reply.response_id = None
        return bool(mine)

    def stop(self, cause: Literal["barge_in", "cancelled"], played_s: float | None = None) -> None:
        """Stop the latest reply, and have the upstream keep only what has been played."""
        reply = self.latest
        if not (reply and (self.active or reply.sound.unplayed_s)):
            return
        self.latest, reply.cancelled, entry = None, True, reply.entry
        told = played_s is not None
        played_s = reply.sound.played_s if played_s is None else played_s
        reply.sound.stop()
        if reply.response_id:
            self._link.send("response.cancel", CUT, response_id=reply.response_id)
        if entry.item.spoken:
            self._mirror.truncate(entry, played_s)
        entry.item = replace(entry.item, status="incomplete")
        if self._tools.asked and not was_asked(self._tools.asked[0], entry.item.text):
            self._tools.asked = None
        if self._making:
            self._making.cancel()
            self._end(events.ReplyEnded(entry.item, cause))
        elif not told:
            self._emit(events.ItemTruncated(entry.item, round(played_s * 1000)))

    async def _make(self, reply: Reply, calls: Sequence[ToolCall], begun: bool) -> None:
        finish: Finish | None = None
        error: QuickturnError | None = None
        try:
            finish = await reply.make(calls, begun=begun)
        except Exception as failure:
            error = explained(failure)
            reply.sound.stop()
            reply.request_id = reply.response_id = None
        for upstream_id, call in reply.client_calls:
            entry = Entry(Item(new_id("item"), "assistant", "", call=call), {upstream_id: 0})
            self._emit(events.FunctionCalled(entry.item, self._mirror.note(entry)))
        whole = finish and finish.reason == "stop"
        item = replace(reply.entry.item, status="completed" if whole else "incomplete")
        reply.entry.item = item
        outcome: Literal["completed", "max_tokens", "failed"]
        outcome = "failed" if error else "completed" if whole else "max_tokens"
        self._end(events.ReplyEnded(item, outcome, finish, error))

    def _end(self, ended: events.ReplyEnded) -> None:
        self._making = None
        self._tools.runs.settle()
        self._emit(ended)

    async def _run_tools(self, reply: Reply, calls: Sequence[ToolCall]) -> list[Outcome]:
        making, outcomes = self._making, list[Outcome]()

        async def run() -> None:
            outcomes.extend(await asyncio.gather(*map(self._tools.run, calls)))
            if ending := next((outcome.ending for outcome in outcomes if outcome.ending), None):
                self._tasks.start(end(ending))

        async def end(ending: events.Transferred | events.HungUp) -> None:
            assert making
            await asyncio.wait([making])
            await asyncio.sleep(reply.sound.unplayed_s)
            if isinstance(ending, events.Transferred) or not reply.cancelled:
                self._emit(ending)

        await asyncio.shield(self._tasks.start(run()))
        return outcomes
