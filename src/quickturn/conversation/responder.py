"""The assistant's side: it reads ahead, drafts a reply, releases it, and stops when told."""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from quickturn.conversation.events import (
    Event,
    FunctionCalled,
    Item,
    ItemTruncated,
    ReplyEnded,
    ReplyStarted,
)
from quickturn.conversation.history import History, new_id
from quickturn.conversation.listener import Turn
from quickturn.conversation.options import Replying
from quickturn.conversation.playback import Mouth
from quickturn.conversation.reply import Reply
from quickturn.conversation.tools.loop import ToolUse
from quickturn.conversation.turn_detection import ReplyPosition
from quickturn.models.chat import ChatModel, Finish, Message, Tools
from quickturn.runtime.callers import Dialogue, current_dialogue
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.spans import Trace
from quickturn.runtime.tasks import Tasks

# A user who speaks before this much of the reply has played was not answering it.
FALSE_START_S = 0.7
# A "yes" from this long before a question's end to this long after it is its answer.
EARLY_ANSWER_S, LATE_ANSWER_S = 0.8, 1.5
QUESTION_MARKS = ("?", "？", "؟")
# For this many turns, dropping old ones waits for idle cores. A busy server may never have any.
PATIENT_TURNS = 2


class Responder:
    def __init__(
        self,
        chat: ChatModel,
        history: History,
        mouth: Mouth,
        tools: ToolUse,
        emit: Callable[[Event], None],
        tasks: Tasks,
    ) -> None:
        self._chat, self._history = chat, history
        self._mouth, self._emit, self._tasks = mouth, emit, tasks
        self._tools, self._dialogue = tools, Dialogue()
        self._gate: DraftGate[Reply] = DraftGate()
        self._reading: DraftGate[asyncio.Task[None]] = DraftGate()
        self._read_again: Callable[[], None] | None = None
        self._surplus: set[str] = set()
        self._room_tries = 0
        self.active = False  # the latest reply is still being made
        self.latest: tuple[Item, Reply] | None = None  # until it is stopped

    @property
    def audible(self) -> bool:
        return self.active or bool(self.latest and self.latest[1].sound.unplayed_s)

    @property
    def retractable(self) -> str | None:
        """The id of the latest reply, if it is spoken and has had no effect but its sound."""
        if not self.latest:
            return None
        item, reply = self.latest
        has_acted = reply.acted or (reply.finish and reply.finish.calls)
        return item.id if item.spoken and not has_acted else None

    @property
    def waits_to_act(self) -> bool:
        return bool(self.latest and self.latest[1].waits_to_act)

    @property
    def has_asked(self) -> bool:
        """Whether the user has heard enough of a question to be answering it."""
        if not self.latest or self.latest[1].sound.answered_s < FALSE_START_S:
            return False
        return self.playing is ReplyPosition.END_OF_QUESTION

    @property
    def playing(self) -> ReplyPosition:
        if not (self.latest and (timeline := (sound := self.latest[1].sound).timeline)):
            return ReplyPosition.STATEMENT
        before = timeline.said(max(sound.played_s - LATE_ANSWER_S, 0))
        around = timeline.said(sound.played_s + EARLY_ANSWER_S)[len(before) :]
        if any(mark in around for mark in QUESTION_MARKS):
            return ReplyPosition.END_OF_QUESTION
        is_question = timeline.sentence_at(sound.played_s).rstrip().endswith(QUESTION_MARKS)
        return ReplyPosition.QUESTION if is_question else ReplyPosition.STATEMENT

    def hold(self, held: bool) -> None:
        """Pause the reply's sound, or let it go on."""
        if not self.latest:
            return
        item, reply = self.latest
        if not held:
            reply.sound.resume()
        elif self.active and item.spoken:
            reply.sound.pause()

    async def played(self) -> None:
        """Wait until the latest reply has been heard to its end."""
        if self.latest:
            await self.latest[1].played()

    def prefill(self, options: Replying, words: str = "", without: Collection[str] = ()) -> None:
        """Have the model read the history and the start of the user's next message."""
        if not self.active:
            messages = self._history.prompt(options.instructions, then=words, without=without)
            self._read_again = partial(self.prefill, options, words, without)
            tools = self._tools.offered(options)
            informed = self._tools.foresight.informed(messages)
            read = partial(self._read, informed, Urgency.AHEAD, tools)
            self._reading.hold((informed, tools), lambda: self._tasks.start(read()))

    def foresee(self, options: Replying, turn: Turn, words: str) -> None:
        """Start the lookups that the turn so far calls for."""
        if not self.active and self._tools.foresight.prefetches(options.tools):
            messages = self._history.prompt(options.instructions, then=words, without=turn.replaces)
            self._tools.foresight.foresee(options.tools, messages, self._data_came)

    def draft(self, options: Replying, turn: Turn, words: str) -> None:
        """Start the reply that these words would get if they ended the turn."""
        messages = self._history.prompt(options.instructions, then=words, without=turn.replaces)
        self._gate.hold((messages, options), lambda: self._start(messages, options, turn.trace))

    def drop_draft(self) -> None:
        self._gate.drop()

    def respond(self, options: Replying, tag: object, turn: Turn | None, fixed: str = "") -> None:
        """`fixed` is said as it is, without the model."""
        if self.active:
            raise InputError(
                "A reply is already in progress.", code="conversation_already_has_active_response"
            )
        messages, fixed = self._history.prompt(options.instructions), fixed or options.say
        if turn and not (messages and messages[-1].role == "user"):
            messages = ()  # the turn held no words, and an answer to it would be invented
        elif not (messages or fixed):
            raise InputError("There are no instructions or messages to reply to.")
        item = Item(new_id("item"), "assistant", "", options.spoken, "in_progress")
        trace, since_s = (turn.trace, turn.voice_end_s) if turn else (Trace(), time.monotonic())
        self._emit(ReplyStarted(item, self._history.add(item), options, tag, trace, since_s))
        prompt = fixed or messages
        reply = self._gate.release((prompt, options), lambda: self._start(prompt, options, trace))
        self.active, self.latest = True, (item, reply)
        reply.release(item.id, self._emit, since_s)
        self._tasks.start(self._tidy(item, reply))
        reply.task.add_done_callback(lambda _: self._finished(item, reply))

    def stop(self, cause: Literal["barge_in", "cancelled"]) -> None:
        """Stop the latest reply, and keep only as much of it as has been played."""
        if not (self.latest and self.audible):
            return
        (item, reply), self.latest = self.latest, None
        played_s, timeline = reply.sound.played_s, reply.sound.timeline
        reply.cancel()
        text = timeline.said(played_s) if timeline else reply.text
        item = replace(item, text=text, status="incomplete")
        self._record(item, reply)
        if self.active:
            self.active = False
            self._tools.settle()
            self._emit(ReplyEnded(item, cause))
        elif item.id in self._history:
            self._emit(ItemTruncated(item, round(played_s * 1000)))

    def let_go(self, item_id: str) -> None:
        """The client has stopped playing this reply, and knows better than we do where."""
        if self.latest and self.latest[0].id == item_id:
            if self.active:
                self.stop("cancelled")
            else:
                self.latest[1].cancel()
            self.latest = None

    def close(self) -> None:
        self._dialogue.is_open = False
        self._gate.drop()
        self.stop("cancelled")
        self._tools.settle()

    async def _read(self, messages: Sequence[Message], urgency: Urgency, tools: Tools) -> None:
        current_dialogue.set(self._dialogue)
        await self._chat.prefill(messages, urgency, tools)

    def _data_came(self) -> None:
        if self._read_again:
            self._read_again()

    def _start(self, prompt: tuple[Message, ...] | str, options: Replying, trace: Trace) -> Reply:
        self._reading.drop()
        self._read_again = None

        async def author(reply: Reply) -> Finish:
            current_dialogue.set(self._dialogue)
            if isinstance(prompt, str) or not prompt:
                return await reply.say(prompt if isinstance(prompt, str) else "")
            if self._tools.applies(options):
                return await self._tools.write(reply, prompt)
            return await reply.generate(prompt)

        return Reply(self._chat, self._mouth, author, options, trace)

    def _finished(self, item: Item, reply: Reply) -> None:
        if self.latest != (item, reply):
            return
        self.active = False
        whole = reply.finish is not None and reply.finish.reason == "stop" and not reply.error
        timeline = reply.sound.timeline
        text = timeline.said(reply.sound.duration_s) if reply.error and timeline else reply.text
        item = replace(item, text=text, status="completed" if whole else "incomplete")
        self._record(item, reply)
        for call in reply.finish.calls if reply.finish and whole else ():
            called = Item(new_id("item"), "assistant", "", call=call)
            self._emit(FunctionCalled(called, self._history.add(called)))
        self._tools.settle()
        outcome: Literal["completed", "max_tokens", "failed"]
        outcome = "failed" if reply.error else "completed" if whole else "max_tokens"
        self._emit(ReplyEnded(item, outcome, reply.finish, reply.error))

    async def _tidy(self, item: Item, reply: Reply) -> None:
        """The time that a reply takes to play is the longest that the model is ever idle."""
        await asyncio.wait([reply.made])
        self._dialogue.drafted = []
        if self.latest != (item, reply):
            return
        if self.active:
            self._record(replace(item, text=reply.text), reply)
        # The same cut is kept until it is made, so that reading can go on where it stopped.
        self._surplus = self._surplus or self._history.surplus(reply.options.instructions)
        if self._surplus:
            self._reading.hold(item.id, lambda: self._tasks.start(self._make_room(reply.options)))

    def _record(self, item: Item, reply: Reply) -> None:
        if item.id in self._history:
            self._history.update(item, reply.sound.timeline)

    async def _make_room(self, options: Replying) -> None:
        """Old turns go only once the model has read the history without them, between turns."""
        messages = self._history.prompt(options.instructions, then="", without=self._surplus)
        self._room_tries += 1
        urgency = Urgency.BULK if self._room_tries <= PATIENT_TURNS else Urgency.CALL
        await self._read(messages, urgency, self._tools.offered(options))
        self._history.forget(self._surplus)
        self._surplus, self._room_tries = set(), 0
