"""A conversation: it joins the listener to the responder, and is all that a client sees."""

import asyncio
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Self

from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.events import Event, Item
from quickturn.conversation.history import History, check_cancellable
from quickturn.conversation.keypad import Keypad
from quickturn.conversation.line import Line
from quickturn.conversation.listener import Listener, Turn
from quickturn.conversation.options import Listening, Replying
from quickturn.conversation.playback import Mouth, SpeechCache
from quickturn.conversation.responder import Responder
from quickturn.conversation.tools.loop import ToolUse
from quickturn.conversation.tools.toolbox import Toolbox
from quickturn.conversation.turn_detection import ReplyPosition
from quickturn.models.chat import ChatModel
from quickturn.models.recogniser import language_code
from quickturn.models.registry import InputModels, ModelRegistry
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.tasks import Tasks

# A partial transcript's last word is often cut short, and its last mark is only a guess.
_UNSETTLED_END = re.compile(r"[^\w\s]*(\s+\S+|[\u3040-\u9fff]{1,2}\W*|^[!-~]+)$")


class Conversation:
    """Call every method on the event loop that opened it."""

    @classmethod
    async def open(
        cls, models: ModelRegistry, chat: ChatModel, phrases: SpeechCache, toolbox: Toolbox
    ) -> Self:
        replying = toolbox.assistant.replying(models.settings)
        input_models = await models.input_models(*toolbox.languages)
        conversation = cls(models, input_models, chat, phrases, replying, toolbox)
        await conversation.configure(Listening(), replying)
        return conversation

    def __init__(
        self,
        models: ModelRegistry,
        input_models: InputModels,
        chat: ChatModel,
        phrases: SpeechCache,
        replying: Replying,
        toolbox: Toolbox,
    ) -> None:
        self.replying = replying
        self._models, self._phrases = models, phrases
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._emit = self._events.put_nowait
        self._tasks = Tasks(lambda error: self._emit(events.Failed(error)))
        self._history = History(chat, models.settings.history_tokens)
        line = Line(models.settings.playback_lead_ms / 1000)
        self._listener = Listener(input_models, models.scheduler, line, self, self._tasks)
        self._toolbox, mouth = toolbox, Mouth(phrases, line)
        self._tools = ToolUse(
            toolbox, models, chat, self._history, self._emit, self._tasks, self._listener.sure
        )
        self.call = self._tools.call
        self._responder = Responder(
            chat, self._history, mouth, self._tools, self._emit, self._tasks
        )
        self._keypad = Keypad(self, self._tasks)
        self._recording: DraftGate[asyncio.Task[None]] = DraftGate()
        self._committing = asyncio.Lock()  # turns join the history in the order they were spoken
        self._commit_task: asyncio.Task[None] | None = None
        self._answering: DraftGate[asyncio.Task[None]] = DraftGate()
        self._ended: Turn | None = None  # the last detected turn
        self._unanswered: Turn | None = None
        self._greeted = False

    @property
    def listening(self) -> Listening:
        return self._listener.options

    async def configure(self, listening: Listening, replying: Replying) -> None:
        replying = replace(
            replying, language=listening.language or self._toolbox.assistant.language
        )
        voice = await self._phrases.voice(replying)
        tags = [listening.language] if listening.language else self._toolbox.languages
        input_models = await self._models.input_models(*tags)
        # A word or two says too little to detect a language among a hundred.
        for tag in (tags := tags or [voice.language]):
            language_code(tag, input_models.recogniser)
        self._listener.input_models = input_models
        self._listener.configure(listening, tuple(tags), self._toolbox.patience)
        self.replying = replying
        self._tools.prepare(replying)
        self._responder.prefill(replying)
        record = partial(self._phrases.record, replying, *self._toolbox.phrases)
        self._recording.hold(replying, lambda: self._tasks.start(record()))

    async def events(self) -> AsyncIterator[Event]:
        while event := await self._events.get():
            yield event

    async def hear(self, samples: Samples) -> None:
        """Take microphone audio at 16 kHz."""
        await self._listener.hear(samples)

    async def commit(self) -> None:
        """End the user's turn now. It gets a reply only if `respond` follows."""
        just_detected = self._commit_task and not self._commit_task.done()
        if self._listener.turn or not just_detected:
            await self._commit(self._listener.take(), detected=False)

    def clear_audio(self) -> None:
        self._listener.clear()
        self._responder.drop_draft()

    def press(self, key: str) -> None:
        """A key of a telephone. An entry ends with `#` or a pause, and is then answered."""
        self._keypad.press(key)

    def add(self, item: Item, after: str | None = None) -> None:
        item = self._tools.runs.masked(item)
        self._emit(events.ItemAdded(item, self._history.add(item, after)))
        self._ended = self._unanswered = None
        if item.role not in ("user", "tool"):  # those are about to be answered
            self._responder.prefill(self.replying)

    def item(self, item_id: str) -> Item:
        return self._history.item(item_id)

    def delete(self, item_id: str) -> None:
        self._responder.let_go(item_id)
        self._history.delete(item_id)
        self._emit(events.ItemDeleted(item_id))

    def truncate(self, item_id: str, audio_end_ms: int) -> None:
        """The client says how much of a reply it played."""
        self._responder.let_go(item_id)
        item = self._history.truncate(item_id, audio_end_ms / 1000)
        self._emit(events.ItemTruncated(item, audio_end_ms))

    async def respond(self, options: Replying | None = None, tag: object = None) -> None:
        """Start a reply. If a turn has just ended, this is the reply to it."""
        if not self._responder.active:
            self._answering.drop()
        await self._committed()
        self._respond(options or self.replying, tag)

    def greet(self) -> None:
        """Say the greeting, if there is one and nothing has been said yet."""
        if self.replying.greeting and not (self._greeted or self._listener.turn):
            self._responder.respond(self.replying, None, None, self.replying.greeting)
        self._greeted = True

    def cancel(self, item_id: str | None = None) -> None:
        """With an `item_id`, only if that is the reply in progress."""
        latest = self._responder.latest if self._responder.active else None
        check_cancellable(item_id, latest[0] if latest else None)
        self._responder.stop("cancelled")

    async def close(self) -> None:
        self._listener.clear()
        self._responder.close()
        await self._tasks.close()
        self._emit(None)

    # The listener's `TurnCallbacks` follow.

    def is_replying(self) -> bool:
        return self._responder.audible or bool(self._listener.may_reopen and self._reply_to_retract)

    def playing(self) -> ReplyPosition:
        return self._responder.playing

    def retractable_items(self) -> list[str]:
        reply_id = self._reply_to_retract
        if not (self._ended and reply_id) or self._responder.has_asked:
            return []
        return [self._ended.id, reply_id]

    def last_prompt(self) -> str:
        return self._history.last_reply()

    def hold_reply(self, held: bool) -> None:
        self._responder.hold(held)

    def turn_started(self, turn: Turn, audio_ms: int) -> None:
        self._emit(events.SpeechStarted(turn.id, audio_ms))
        if self.listening.barge_in or self._responder.waits_to_act:
            self._responder.stop("barge_in")
        self._responder.prefill(self.replying, without=turn.replaces)

    def words_heard(self, turn: Turn, text: str) -> None:
        if text:
            self._emit(events.PartialTranscript(turn.id, text))
            self._responder.foresee(self.replying, turn, text)
            self._responder.prefill(self.replying, _UNSETTLED_END.sub("", text), turn.replaces)

    def turn_paused(self, turn: Turn, text: str) -> None:
        is_wanted = text and self.listening.respond and not self._responder.active
        if is_wanted and not self._models.scheduler.is_saturated:
            self._responder.draft(self.replying, turn, text)

    def turn_resumed(self) -> None:
        self._responder.drop_draft()

    def turn_ended(self, turn: Turn, audio_ms: int) -> None:
        self._emit(events.SpeechStopped(turn.id, audio_ms))
        if self._responder.waits_to_act:  # on a turn that this one may have taken back
            self._responder.stop("barge_in")
        self._ended = None
        self._commit_task = self._tasks.start(self._commit(turn, detected=True))
        if self.listening.respond:
            self._answering.hold(turn, lambda: self._tasks.start(self._answer(turn)))

    @property
    def _reply_to_retract(self) -> str | None:
        is_ours = self.listening.respond and self.listening.barge_in and self._ended
        return self._responder.retractable if is_ours else None

    async def _commit(self, turn: Turn, *, detected: bool) -> None:
        async with self._committing:
            transcript = await turn.transcript()
            if detected and not transcript.text:
                return
            self._withdraw(turn.replaces)
            item = Item(turn.id, "user", transcript.text, spoken=True)
            self._emit(events.TurnCommitted(item, self._history.add(item), transcript.duration_s))
            self._unanswered = turn
            self._ended = turn if detected and not self._listener.in_turn else None

    async def _committed(self) -> None:
        if self._commit_task and not self._commit_task.done():
            await asyncio.wait([self._commit_task])

    async def _answer(self, turn: Turn) -> None:
        await self._committed()
        if not self.listening.barge_in:
            await self._responder.played()
        # If the user is talking again, the next turn's reply answers this one too.
        if self._unanswered and not self._listener.in_turn:
            if self._responder.active:
                self._responder.stop("barge_in")
            self._respond(self.replying, None)

    def _respond(self, options: Replying, tag: object) -> None:
        self._responder.respond(options, tag, self._unanswered)
        self._unanswered, self._greeted = None, True

    def _withdraw(self, item_ids: list[str]) -> None:
        for item_id in item_ids:
            if item_id in self._history:
                self.delete(item_id)
