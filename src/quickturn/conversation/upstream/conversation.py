"""A conversation with the methods and events of a local one, held by an upstream server."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Self

from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.events import Event, Item
from quickturn.conversation.history import check_cancellable
from quickturn.conversation.keypad import Keypad
from quickturn.conversation.line import Line
from quickturn.conversation.options import Listening, Replying
from quickturn.conversation.tools.toolbox import Toolbox
from quickturn.conversation.upstream import spelling
from quickturn.conversation.upstream.ear import Ear
from quickturn.conversation.upstream.link import SILENT_S, Frame, Link
from quickturn.conversation.upstream.mirror import CUT, Mirror
from quickturn.conversation.upstream.responder import Responder
from quickturn.conversation.upstream.tools import UpstreamTools
from quickturn.conversation.upstream.turns import Turns
from quickturn.models.chat import Message
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import Silero
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.tasks import Tasks

_CROSSED_IN_FLIGHT = ("response_cancel_not_active", "conversation_already_has_active_response")


class UpstreamConversation:
    @classmethod
    async def open(cls, models: ModelRegistry, toolbox: Toolbox) -> Self:
        replying = toolbox.assistant.replying(models.settings)
        voice_activity = await models.voice_activity()
        link = await Link.open(models.settings)
        conversation = cls(models, link, voice_activity, replying, toolbox)
        try:
            await conversation.configure(Listening(), replying)
        except BaseException:
            await conversation.close()
            raise
        return conversation

    def __init__(
        self,
        models: ModelRegistry,
        link: Link,
        detector: Silero,
        replying: Replying,
        toolbox: Toolbox,
    ) -> None:
        self.listening, self.replying = Listening(), replying
        self._link, self._voice = link, models.settings.upstream_voice
        self._language = toolbox.language if len(toolbox.languages) == 1 else None
        self._patience = toolbox.patience
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._emit = emit = self._events.put_nowait
        self._tasks = Tasks(lambda error: emit(events.Failed(error)))
        self._line = Line(models.settings.playback_lead_ms / 1000)
        self._ear, self._mirror = Ear(link, self._line, detector), Mirror(link)
        self._tools = UpstreamTools(toolbox, models, link, emit)
        self.call = self._tools.call
        self._turns = Turns(self._mirror, emit)
        self._responder = Responder(
            link, self._line, self._mirror, self._tools, emit, self._turns.said, self._tasks
        )
        self._keypad = Keypad(self, self._tasks)
        self._foreseeing: DraftGate[asyncio.Task[None]] = DraftGate()
        self._updates: dict[str, asyncio.Future[UpstreamError | None]] = {}
        self._since_s: float | None = None  # the end of a turn that has no reply yet
        self._held = False  # the upstream has been told to leave the next turn to us
        self._greeted = False
        self._reading = self._tasks.start(self._read())

    async def configure(self, listening: Listening, replying: Replying) -> None:
        answer = self._update(listening, replying)
        either: list[asyncio.Future[Any]] = [answer, self._reading]
        await asyncio.wait(either, timeout=SILENT_S, return_when=asyncio.FIRST_COMPLETED)
        if error := answer.result() if answer.done() else self._link.failure("did not answer"):
            raise error
        self.listening = self._line.options = listening
        self.replying = replying

    async def events(self) -> AsyncIterator[Event]:
        while event := await self._events.get():
            yield event

    async def hear(self, samples: Samples) -> None:
        await self._ear.hear(samples)

    async def commit(self) -> None:
        self._since_s = time.monotonic()
        self._link.send("input_audio_buffer.commit")

    def clear_audio(self) -> None:
        self._ear.clear()
        self._link.send("input_audio_buffer.clear")

    def press(self, key: str) -> None:
        self._keypad.press(key)

    def add(self, item: Item, after: str | None = None) -> None:
        item = self._tools.runs.masked(item)
        self._emit(events.ItemAdded(item, self._mirror.add(item, after)))
        self._since_s = None

    def item(self, item_id: str) -> Item:
        return self._mirror.entry(item_id).item

    def delete(self, item_id: str) -> None:
        entry, reply = self._mirror.entry(item_id), self._responder.latest
        if reply and reply.entry is entry:
            self._responder.stop("cancelled", 0)
        self._mirror.delete(entry)
        self._emit(events.ItemDeleted(item_id))

    def truncate(self, item_id: str, audio_end_ms: int) -> None:
        entry, reply = self._mirror.entry(item_id), self._responder.latest
        if reply and reply.entry is entry:
            self._responder.stop("cancelled", audio_end_ms / 1000)
        if not (reply and reply.entry is entry and reply.cancelled):
            self._mirror.truncate(entry, audio_end_ms / 1000)
        self._emit(events.ItemTruncated(entry.item, audio_end_ms))

    async def respond(self, options: Replying | None = None, tag: object = None) -> None:
        options, calls = options or self.replying, []
        if self._tools.asked:
            await self._turns.said()
        if not (self._responder.active or options.say):
            last = self._mirror.messages()[-1:]
            calls = self._tools.decided(last[0].content if last and last[0].role == "user" else "")
        self._responder.start(options, tag, self._since_s, calls)
        self._since_s, self._greeted = None, True

    def greet(self) -> None:
        if self.replying.greeting and not (self._greeted or self._responder.active):
            self._responder.start(replace(self.replying, say=self.replying.greeting), None, None)
        self._greeted = True

    def cancel(self, item_id: str | None = None) -> None:
        """With an `item_id`, only if that is the reply in progress."""
        latest = self._responder.latest if self._responder.active else None
        check_cancellable(item_id, latest.entry.item if latest else None)
        self._responder.stop("cancelled")

    async def close(self) -> None:
        self._ear.clear()
        self._responder.stop("cancelled")
        self._tools.runs.drop_unconfirmed()
        await self._tasks.close()
        await self._link.close()
        self._emit(None)

    def _update(
        self, listening: Listening, replying: Replying
    ) -> asyncio.Future[UpstreamError | None]:
        listening = replace(
            listening,
            language=listening.language or self._language,
            respond=listening.respond and not self._held,
            patience=listening.patience * self._patience,
        )
        replying = replace(replying, voice=replying.voice or self._voice)
        session = spelling.session(listening, replying, self._tools.offered(replying))
        answer = asyncio.get_running_loop().create_future()
        self._updates[self._link.send("session.update", session=session)] = answer
        return answer

    async def _read(self) -> None:
        ending = "closed the connection"
        try:
            async for frame in self._link.frames():
                self._follow(frame)
                # A yes or a no to our question is ours to act on, and not the model's.
                if self._held != bool(self._tools.asked):
                    self._held = not self._held
                    self._update(self.listening, self.replying)
        except (ValueError, LookupError, TypeError, AttributeError):
            ending = "does not speak the Realtime protocol"
        self._responder.stop("cancelled")
        self._emit(events.Failed(self._link.failure(ending)))
        self._emit(None)

    def _follow(self, frame: Frame) -> None:
        kind = frame["type"]
        self._turns.follow(frame)
        match kind:
            case "error":
                self._note_error(frame)
            case "session.updated" if self._updates:
                self._updates.pop(next(iter(self._updates))).set_result(None)
            case "input_audio_buffer.speech_started" if self.listening.barge_in:
                self._responder.stop("barge_in")
            case "input_audio_buffer.speech_stopped":
                self._since_s = self._ear.voice_end_s
            case "quickturn.transcript.partial":
                messages = (*self._mirror.messages(), Message("user", frame["text"]))
                foresee = partial(self._tools.foresee, self.replying, messages)
                self._foreseeing.hold(messages, lambda: self._tasks.start(foresee()))
            case "input_audio_buffer.committed" if self._held and self.listening.detect_turns:
                if self.listening.respond:
                    self._tasks.start(self._answer())
            case "conversation.item.deleted":
                if entry := self._mirror.holding(frame["item_id"]):
                    del entry.parts[frame["item_id"]]
                    if not entry.parts:
                        self.delete(entry.item.id)
            case "response.created":
                if not self._responder.claims(frame["response"]):
                    self._adopt(frame["response"]["id"])
            case _ if kind.startswith(("response.", "quickturn.")):
                self._responder.take(frame)

    def _adopt(self, response_id: str) -> None:
        """The upstream has begun to answer a turn."""
        if self._responder.active:
            self._responder.stop("barge_in")
        reply = self._responder.start(self.replying, None, self._since_s, begun=True)
        reply.response_id, self._since_s, self._greeted = response_id, None, True

    async def _answer(self) -> None:
        with suppress(InputError):  # the client has asked first
            await self.respond()

    def _note_error(self, frame: Frame) -> None:
        error = frame["error"]
        event_id, failure = error.get("event_id") or "", self._link.failure("refused", error)
        if event_id in self._updates or (self._updates and not event_id):
            self._updates.pop(event_id or next(iter(self._updates))).set_result(failure)
        elif self._responder.take(frame) or event_id.startswith(CUT):
            pass
        elif error.get("code") == "input_audio_buffer_commit_empty":
            self._emit(
                events.Failed(InputError("There is no audio to commit.", code=error["code"]))
            )
        elif error.get("code") not in _CROSSED_IN_FLIGHT:
            self._emit(events.Failed(failure))
