"""Replies: how one is started, stopped and recorded, and how the local models write one.

A local reply starts as a draft, during a pause that may not be the end of the turn. Nothing of it
leaves until it is released. If the caller goes on instead, the draft is cancelled without a trace.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import ExitStack, aclosing, nullcontext
from dataclasses import replace
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from quickturn.conversation.events import (
    Emit,
    Event,
    FunctionCalled,
    Item,
    ItemTruncated,
    ReplyEnded,
    ReplyStarted,
    ReplyText,
    TurnTimed,
)
from quickturn.conversation.history import History, LocalHistory, new_id
from quickturn.conversation.options import Replying
from quickturn.conversation.playback import TEXT_AHEAD_S, AssistantVoice, Playback, SpeechPlayback
from quickturn.conversation.turn_detection import ReplyPosition
from quickturn.models.chat import NO_TOOLS, ChatModel, Finish, Message
from quickturn.runtime.context import Stage, Trace, set_trace
from quickturn.runtime.errors import InputError, QuickturnError, UpstreamError
from quickturn.runtime.scheduler import Urgency
from quickturn.runtime.tasks import explained
from quickturn.text.sentences import QUESTION_MARKS, is_question

# Until this much sound is in hand, a reply's words go before other callers' text.
SAFE_LEAD_S = 1.0
# Until this much is written beyond what has been heard, they are as urgent as the first ones.
SAFE_WORDS_S = 1.5
FASTEST_CHARACTERS_PER_S = 20
MAX_SPOKEN_TOKENS = 1024  # about five minutes, for a reply that has no limit of its own
OPENING_CHARACTERS = 160  # of a written reply, for which a client's own voice may be waiting

# A user who speaks before this much of the reply has played was not answering it.
FALSE_START_S = 0.7
# A "yes" from this long before a question's end to this long after it is its answer.
EARLY_ANSWER_S = 0.8
LATE_ANSWER_S = 1.5

Pieces: TypeAlias = AsyncGenerator[str | Finish]
StopCause: TypeAlias = Literal["barge_in", "cancelled"]


class Reply(ABC):
    """One answer of the assistant's, from either backend. Its events wait until it is released."""

    playback: Playback
    task: asyncio.Task[None]  # ends when all of the reply has been sent

    def __init__(self, options: Replying, trace: Trace) -> None:
        self.item = Item(new_id("item"), "assistant", "", options.spoken, "in_progress")
        self.options = options
        self.trace = trace
        self.tools = NO_TOOLS  # those that its model is offered
        self.finish: Finish | None = None
        self.error: QuickturnError | None = None
        self.cancelled = False
        self._waited_since_s = 0.0
        self._held_events: list[Event] = []
        self._sink: Emit = self._held_events.append
        self._release_callbacks: list[Callable[[], None]] = []
        self._released = asyncio.Event()

    @property
    def is_draft(self) -> bool:
        return not self._released.is_set()

    @property
    def is_whole(self) -> bool:
        """Whether it was written to its end, with no error and within its limit of tokens."""
        return self.finish is not None and self.finish.reason == "stop" and not self.error

    def release(self, emit: Emit, waited_since_s: float) -> None:
        """Let the reply out, starting with whatever it made as a draft."""
        self._sink = emit
        self._waited_since_s = waited_since_s
        for callback in self._release_callbacks:
            callback()
        for event in self._held_events:
            emit(event)
        self._released.set()

    def on_release(self, callback: Callable[[], None]) -> None:
        """Call this when the reply is released, and never for a draft that is dropped."""
        if self.is_draft:
            self._release_callbacks.append(callback)
        else:
            callback()

    async def wait_until_released(self) -> None:
        await self._released.wait()

    async def wait_until_played(self) -> None:
        """Wait until the caller has heard all of it, or it is stopped."""
        await asyncio.wait([self.task])
        await asyncio.sleep(0 if self.cancelled else self.playback.unplayed_s)

    def cancel(self) -> None:
        """Stop its work and its sound. It emits nothing more."""
        self.cancelled = True
        self._sink = lambda _: None
        self.playback.stop()
        self.task.cancel()

    @abstractmethod
    async def generate(self) -> Finish:
        """Have the model write, until it has finished or has called tools."""

    @abstractmethod
    async def say(self, text: str) -> Finish:
        """End the reply with exactly these words."""

    @abstractmethod
    def add_to_history(self, item: Item) -> str | None:
        """Add its item, or one of its calls, and return the id of the item before it."""

    @abstractmethod
    def complete(self) -> None:
        """Bring its item up to date, now that all of it has been sent."""

    @abstractmethod
    def interrupt(self, played_s: float) -> None:
        """Cancel it, and keep only the words of its first `played_s` seconds in its item."""

    @abstractmethod
    def abandon(self, played_s: float) -> None:
        """Stop it for a client that is about to truncate its item at `played_s`, or delete it."""

    def _emit(self, event: Event) -> None:
        self._sink(event)


ReplyT = TypeVar("ReplyT", bound=Reply)


class Responder(Generic[ReplyT]):
    """Runs a conversation's replies one at a time, and tells the client how each ends."""

    def __init__(self, history: History[Any], emit: Emit, on_end: Callable[[], None]) -> None:
        self.latest: ReplyT | None = None  # until it is stopped
        self.is_active = False  # the latest reply is still being made or sent
        self.has_replied = False
        self._history = history
        self._emit = emit
        self._on_end = on_end

    @property
    def is_audible(self) -> bool:
        """Whether the latest reply is active, or the client is still playing it."""
        return self.is_active or (self.latest is not None and self.latest.playback.unplayed_s > 0)

    def check_idle(self) -> None:
        """Raise `InputError` if another reply cannot start now."""
        if self.is_active:
            raise InputError(
                "A reply is already in progress.", code="conversation_already_has_active_response"
            )

    def start(self, reply: ReplyT, tag: object, trace: Trace, waited_since_s: float) -> None:
        """Announce a reply, add it to the history and release it. Call `check_idle` first."""
        previous_id = reply.add_to_history(reply.item)
        self._emit(ReplyStarted(reply.item, previous_id, reply.options, tag, trace, waited_since_s))
        self.latest = reply
        self.is_active = True
        self.has_replied = True
        reply.release(self._emit, waited_since_s)
        reply.task.add_done_callback(lambda _: self._finish(reply))

    def stop(self, cause: StopCause) -> None:
        """Stop the latest reply, and keep only as much of it as has been played."""
        reply = self.latest
        if not (reply and self.is_audible):
            return
        self.latest = None
        played_s = reply.playback.played_s
        reply.interrupt(played_s)
        if self.is_active:
            self._end(ReplyEnded(reply.item, cause))
        elif reply.item.id in self._history:
            self._emit(ItemTruncated(reply.item, round(played_s * 1000)))

    def abandon(self, item_id: str, played_s: float) -> None:
        """Stop the latest reply if this is its item, which the client is truncating or deleting."""
        reply = self.latest
        if not (reply and reply.item.id == item_id):
            return
        self.latest = None
        reply.abandon(played_s)
        if self.is_active:
            self._end(ReplyEnded(reply.item, "cancelled"))

    def _finish(self, reply: ReplyT) -> None:
        """Report a reply whose task has ended, with any calls to the client's tools."""
        if reply is not self.latest:  # it was stopped, and that has been reported
            return
        reply.complete()
        outcome: Literal["completed", "max_tokens", "failed"]
        if reply.finish and reply.is_whole:
            outcome = "completed"
            for call in reply.finish.calls:
                item = Item(new_id("item"), "assistant", "", call=call)
                self._emit(FunctionCalled(item, reply.add_to_history(item)))
        elif reply.error:
            outcome = "failed"
        else:
            outcome = "max_tokens"
        self._end(ReplyEnded(reply.item, outcome, reply.finish, reply.error))

    def _end(self, ended: ReplyEnded) -> None:
        self.is_active = False
        self._on_end()
        self._emit(ended)


class LocalReply(Reply):
    """A reply that our own chat model writes and our own voice speaks. It starts as a draft."""

    playback: SpeechPlayback

    def __init__(
        self,
        chat: ChatModel,
        history: LocalHistory,
        voice: AssistantVoice,
        options: Replying,
        trace: Trace,
        prompt: Sequence[Message],
        author: Callable[["LocalReply"], Awaitable[Finish]],
        apology: str,
    ) -> None:
        """Start work at once. `author` gives it its words, by `generate`, `write` and `say`.

        If that fails, the reply ends with the `apology`.
        """
        super().__init__(options, trace)
        self._apology = apology
        self._has_asked_model = False
        self.prompt = prompt
        self.text = ""
        self.has_acted = False  # it has had a side effect, so its turn cannot be taken back
        self.waits_to_act = False  # until the turn is over for good
        self.playback = SpeechPlayback(voice, options, trace, self._emit, self._deliver)
        self._chat = chat
        self._history = history
        self._has_output = False  # its first audio or, if it is not spoken, its first text exists
        self._model_span = ExitStack()
        self._model_span.enter_context(trace.span("model"))
        self.writing = asyncio.create_task(self._write_all(author))  # includes the synthesis
        self.task = asyncio.create_task(self._send_all())

    @property
    def position(self) -> ReplyPosition:
        """What the caller is hearing now, which decides whether a "yes" is a barge-in."""
        timeline = self.playback.timeline
        if not timeline:
            return ReplyPosition.STATEMENT
        played_s = self.playback.played_s
        before = timeline.said(max(played_s - LATE_ANSWER_S, 0))
        around = timeline.said(played_s + EARLY_ANSWER_S)[len(before) :]
        if any(mark in around for mark in QUESTION_MARKS):
            return ReplyPosition.END_OF_QUESTION
        if is_question(timeline.sentence_at(played_s).rstrip()):
            return ReplyPosition.QUESTION
        return ReplyPosition.STATEMENT

    @property
    def has_asked_question(self) -> bool:
        """Whether the caller has heard enough of a question to be answering it."""
        if self.playback.answer_played_s < FALSE_START_S:
            return False
        return self.position is ReplyPosition.END_OF_QUESTION

    @property
    def is_retractable(self) -> bool:
        """Whether it has had no effect but its words, so it can be taken back."""
        has_called_client = self.finish is not None and bool(self.finish.calls)
        return not (self.has_acted or has_called_client)

    async def generate(self, screen: Callable[[Pieces], Pieces] = lambda pieces: pieces) -> Finish:
        """Have the model write. `screen` may hold its words back, or drop them."""
        finish = Finish("stop")
        self._has_asked_model = True
        sampling = self.options.sampling
        if self.options.spoken and not sampling.max_tokens:
            sampling = replace(sampling, max_tokens=MAX_SPOKEN_TOKENS)
        stream = self._chat.reply(self.prompt, sampling, self._urgency, self.tools)
        async with aclosing(stream), aclosing(screen(stream)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Finish):
                    finish = piece
                else:
                    await self.write(piece)
                    if self._chat.is_local:  # a server writes on whether it is read or not
                        await self.playback.wait_until_needed(TEXT_AHEAD_S)
        if finish.refusal:  # it has been said, and is the answer
            return replace(finish, reason="stop")
        if finish.reason == "content_filter":
            raise UpstreamError("The remote model's content filter stopped its reply.")
        return finish

    async def say(self, text: str) -> Finish:
        if self.text and not self.text[-1].isspace():
            text = f" {text}"
        await self.write(text, fixed=True)
        return Finish("stop")

    async def write(self, text: str, *, fixed: bool = False) -> None:
        """Add text to the reply. A `fixed` phrase may have been synthesised ahead."""
        if not text:
            return
        self.text += text
        if self.options.spoken:
            self._emit(ReplyText(text))
            await self.playback.write(text, fixed=fixed)
        else:
            await self._deliver(lambda: self._emit(ReplyText(text)))

    async def wait_for(self, other: Awaitable[object], stage: Stage | None = None) -> None:
        """Wait for something such as a tool, without counting that as the model's time."""
        started_s = time.monotonic()
        self._model_span.close()
        with self.trace.span(stage) if stage else nullcontext():
            await other
        self.playback.excuse_delay(time.monotonic() - started_s)
        if not self._has_output:
            self._model_span.enter_context(self.trace.span("model"))

    def release(self, emit: Emit, waited_since_s: float) -> None:
        super().release(emit, waited_since_s)
        if not (self._has_output or self.writing.done()):
            self.playback.start_filler_timer()

    def cancel(self) -> None:
        self._model_span.close()
        self.writing.cancel()
        super().cancel()

    def add_to_history(self, item: Item) -> str | None:
        return self._history.add(item)

    def save_text(self) -> None:
        """Put the text so far in the history, while the reply is still in progress."""
        self._history.update(replace(self.item, text=self.text), self.playback.timeline)

    def complete(self) -> None:
        # After an error, the end of the text may never have been synthesised.
        text = self._text_until(self.playback.duration_s) if self.error else self.text
        self._close_item(text, "completed" if self.is_whole else "incomplete")

    def interrupt(self, played_s: float) -> None:
        self.cancel()
        self._close_item(self._text_until(played_s), "incomplete")

    def abandon(self, played_s: float) -> None:
        # The history keeps the timeline, so the client's own cut can follow ours.
        if self.item.status == "in_progress":
            self.interrupt(self.playback.played_s)
        else:
            self.cancel()

    async def _write_all(self, author: Callable[["LocalReply"], Awaitable[Finish]]) -> None:
        set_trace(self.trace)
        try:
            async with self.playback.synthesising():
                await self._write_or_apologise(author)
        except Exception as error:  # the voice failed, so only a phrase that is cached can be said
            self.error = explained(error)
            await self.playback.play_cached(self._apology)
        self._model_span.close()

    async def _write_or_apologise(
        self, author: Callable[["LocalReply"], Awaitable[Finish]]
    ) -> None:
        try:
            self.finish = await author(self)
            is_silent = self.is_whole and not (self.text.strip() or self.finish.calls)
            if is_silent and self._has_asked_model:
                await self.say(self._apology)
        except Exception as error:
            self.error = explained(error)
            # A client that reads its replies can be shown what was wrong with its request.
            if self.options.spoken or not isinstance(self.error, InputError):
                await self.say(self._apology)

    async def _send_all(self) -> None:
        await self.writing
        await self.wait_until_released()
        await self.playback.wait_until_sent()

    async def _deliver(self, send: Callable[[], None]) -> None:
        """Send a piece of the answer. A draft stops here until it is released."""
        is_first = not self._has_output
        self._has_output = True
        self._model_span.close()
        await self.wait_until_released()
        filler_left_s = self.playback.unplayed_s  # a filler is not cut short
        send()
        if is_first:
            answer_heard_s = time.monotonic() + filler_left_s
            first_sound_s = self.playback.filler_started_s or answer_heard_s
            timing = self.trace.timing(self._waited_since_s, answer_heard_s)
            self._emit(TurnTimed(timing, (first_sound_s - self._waited_since_s) * 1000))

    def _urgency(self) -> Urgency:
        """How urgent the model's next token is: the less sound is in hand, the more."""
        playback = self.playback
        if not self._has_output:
            return Urgency.DRAFT if self.is_draft else Urgency.TURN
        if not self.options.spoken and len(self.text) < OPENING_CHARACTERS:
            return Urgency.CALL
        if not playback.duration_s or playback.unplayed_s >= SAFE_LEAD_S:
            return Urgency.REQUEST
        written_s = len(self.text) / FASTEST_CHARACTERS_PER_S / self.options.speed
        return Urgency.TURN if written_s - playback.answer_played_s < SAFE_WORDS_S else Urgency.CALL

    def _text_until(self, played_s: float) -> str:
        timeline = self.playback.timeline
        return timeline.said(played_s) if timeline else self.text

    def _close_item(self, text: str, status: Literal["completed", "incomplete"]) -> None:
        self.item = replace(self.item, text=text, status=status)
        self._history.update(self.item, self.playback.timeline)
