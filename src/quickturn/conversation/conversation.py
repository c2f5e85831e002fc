"""A conversation, which is all that a client sees, and the backend that answers with local models.

`Conversation` has the public methods. Its `Backend` hears and speaks: `LocalBackend` here, or
`UpstreamBackend` for another Realtime server. One local turn goes like this:

1. The `Listener` calls `turn_started`. Over a reply it first calls `hold_reply`, and starts a turn
   only for a barge-in, which stops that reply. `turn_detection` says how that is decided.
2. With each partial transcript (`words_heard`) the chat model prefills its prompt.
3. At each pause (`turn_paused`) a reply is drafted. It is dropped if the caller goes on. A draft
   that would cost a remote request, or other callers' time, waits for `turn_probably_over`.
4. At `turn_ended` the transcript joins the history, and the draft is released if its prompt is
   still the right one.
"""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self

from quickturn.audio.input import AudioInput
from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.assistant import Assistant
from quickturn.conversation.call import Call, Outcome, is_fixed
from quickturn.conversation.contention import Contention
from quickturn.conversation.events import Event, Item
from quickturn.conversation.history import History, LocalHistory, new_id
from quickturn.conversation.line import Line
from quickturn.conversation.listener import Listener, Turn
from quickturn.conversation.options import Listening, Replying
from quickturn.conversation.playback import AssistantVoice, AudioOutput, SpeechCache
from quickturn.conversation.prefiller import Prefiller, settled_words
from quickturn.conversation.records.recording import Recorder
from quickturn.conversation.records.transcript import TranscriptWriter
from quickturn.conversation.reply import LocalReply, Responder
from quickturn.conversation.reply_drafts import ReplyDrafts
from quickturn.conversation.tool_loop import LocalToolLoop, ToolLoop
from quickturn.conversation.toolbox import Toolbox
from quickturn.conversation.turn_detection import ReplyPosition
from quickturn.models.chat import ChatModel, Finish, Message
from quickturn.models.masking import KEYPAD_PREFIX
from quickturn.models.pairs import is_url
from quickturn.models.recogniser import language_code
from quickturn.models.registry import InputModels, ModelRegistry
from quickturn.runtime.context import Trace, set_dialogue
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError
from quickturn.runtime.settings import Settings
from quickturn.runtime.tasks import Tasks
from quickturn.stt.options import RecognitionOptions

KEYS = frozenset("0123456789*#ABCD")
MAX_KEYS = 32
KEYPAD_PAUSE_S = 2.0  # long enough to look at a card for the next four digits
CLOCK_STEP = timedelta(minutes=5)  # the model is told the time again when it has moved this far
MAX_HELD_PACKETS = 500


class Conversation:
    """A spoken conversation: feed it audio with `hear`, and read its `events`.

    Call every method on the event loop that opened it.
    """

    @classmethod
    async def open(cls, backend: "Backend", recorder: Recorder | None = None) -> Self:
        """Start a conversation with the default options. It closes the backend when it ends."""
        conversation = cls(backend, recorder)
        try:
            backend.hot_words = tuple(map(conversation.call.fill, backend.assistant.hot_words))
            replying = await backend.assistant.for_call(backend.replying, conversation.call)
            await conversation.configure(Listening(), replying)
        except BaseException:
            await conversation.close()
            raise
        if conversation._line.has_limits:  # loading a model is no silence of the caller's
            backend.tasks.start(conversation._line.watch())
        return conversation

    def __init__(self, backend: "Backend", recorder: Recorder | None) -> None:
        self._backend = backend
        self._keypad = Keypad(self, backend.tasks)
        self._has_greeted = False
        self._recorder = recorder
        self._transcript = TranscriptWriter(self.call)
        self._line = Line(backend.assistant, self.call, backend.responder, backend.emit, self._say)
        self._is_holding = False
        self._held: deque[Samples] = deque(maxlen=MAX_HELD_PACKETS)
        backend.observers += [self._transcript.note, self._line.note]
        if recorder:
            backend.observers.append(recorder.note)

    @property
    def assistant(self) -> Assistant:
        """Who answers."""
        return self._backend.assistant

    @property
    def listening(self) -> Listening:
        """The options for the caller's side."""
        return self._backend.listening

    @property
    def replying(self) -> Replying:
        """The options for the assistant's side."""
        return self._backend.replying

    @property
    def call(self) -> Call:
        """Who is on the line, and what has been said."""
        return self._backend.tools.call

    @property
    def room_db(self) -> float:
        """The level under which the next audio can change nothing, so that it may be gathered."""
        if self._recorder:  # which places audio by when it comes
            return -math.inf
        return self._backend.room_db

    async def configure(self, listening: Listening, replying: Replying) -> None:
        """Replace the options."""
        await self._backend.configure(listening, replying)
        self._line.language = self._backend.language

    async def events(self) -> AsyncIterator[Event]:
        """Yield each event, until the conversation is closed."""
        while event := await self._backend.events.get():
            yield event

    async def hear(self, samples: Samples) -> None:
        """Take microphone audio at 16 kHz."""
        if self._recorder:
            self._recorder.hear(samples)
        if self._is_holding:
            if not self._backend.responder.is_audible:
                self._held.append(samples)
        elif not self._line.is_closing:
            while self._held:
                await self._backend.hear(self._held.popleft())
            await self._backend.hear(samples)

    def hold_audio(self, held: bool) -> None:
        """Put off listening until it is known that a person has answered, or go on with it.

        What they say meanwhile is heard afterwards, unless it was over the greeting.
        """
        self._is_holding = held
        self._line.is_listening = not held

    async def commit(self) -> None:
        """End the user's turn now. It gets a reply only if `respond` follows."""
        await self._backend.commit()

    def clear_audio(self) -> None:
        """Drop the turn in progress."""
        self._backend.clear_audio()
        self._line.note_dropped_turn()

    def press(self, key: str) -> None:
        """Press a key of a telephone. An entry ends with `#` or a pause, and is then answered."""
        if not self._line.is_closing:
            self._keypad.press(key)
            self._line.note_caller()

    def note_typing(self, text: str) -> None:
        """Take the whole of a message that is still being typed, so that its reply comes sooner.

        A local model reads it ahead. It joins no history or record, and goes to no other server.
        """
        if not self._line.is_closing:
            self._backend.note_typing(text)
            self._line.note_caller()

    def add(self, item: Item, after: str | None = None) -> None:
        """Add an item to the history. `after` is an id, "root", or None for the end."""
        backend = self._backend
        item = backend.tools.runs.mask_keys(item)
        if item.role == "user" and after is None:
            backend.tell_time()
        previous_id = backend.history.add(item, after)
        backend.emit(events.ItemAdded(item, previous_id))
        backend.item_added(item)

    def item(self, item_id: str) -> Item:
        """Return an item of the history."""
        return self._backend.history.item(item_id)

    def delete(self, item_id: str) -> None:
        """Delete an item from the history. If it is the reply in progress, that stops."""
        self._transcript.keep(item_id)
        self._backend.delete_item(item_id)

    def truncate(self, item_id: str, audio_end_ms: int) -> None:
        """Cut a spoken reply back to as much as the client has played."""
        backend = self._backend
        played_s = audio_end_ms / 1000
        backend.responder.abandon(item_id, played_s)
        item = backend.history.truncate(item_id, played_s)
        backend.emit(events.ItemTruncated(item, audio_end_ms))

    async def respond(self, options: Replying | None = None, tag: object = None) -> None:
        """Start a reply. If a turn has just ended, this is the reply to it."""
        await self._backend.respond(options, tag)

    def greet(self) -> None:
        """Say the greeting, if there is one and nothing has been said yet."""
        has_begun = self._has_greeted or self._backend.responder.has_replied
        if self.replying.greeting and not (has_begun or self._line.is_closing):
            self._backend.greet()
        self._has_greeted = True

    def cancel(self, item_id: str | None = None) -> None:
        """Stop the reply in progress. With an `item_id`, only if that is the one."""
        responder = self._backend.responder
        reply = responder.latest if responder.is_active else None
        if not (reply and item_id in (None, reply.item.id)):
            raise InputError("No reply is in progress.", code="response_cancel_not_active")
        responder.stop("cancelled")

    async def hang_up(self, last_words: str = "", outcome: Outcome = "assistant_hung_up") -> None:
        """Say some last words, which cannot be interrupted. `HungUp` follows them."""
        await self._line.hang_up(last_words, outcome)

    async def transfer_failed(self) -> None:
        """Go on after a `Transferred` that nobody answered, and tell the caller so."""
        if self.call.outcome != "transferred":
            raise InputError("No transfer is under way.")
        await self._line.come_back()

    def set_connected(self, is_connected: bool) -> None:
        """Say whether the caller is on the line. While they are not, silence does not count."""
        self._line.is_connected = is_connected

    async def close(self) -> None:
        """Stop all its work, and end `events`."""
        await self._backend.close()
        self._backend.emit(None)

    async def _say(self, words: str) -> None:
        """Stop the reply, and say these words in its place, if there are any."""
        if self._line.is_closing:
            self.clear_audio()
        self._backend.responder.stop("cancelled")
        if words:
            await self.respond(replace(self.replying, say=words))


class Keypad:
    """Gathers the keys pressed on a telephone into one message of the user's, and answers it."""

    def __init__(self, conversation: Conversation, tasks: Tasks) -> None:
        self._conversation = conversation
        self._tasks = tasks
        self._keys = ""
        self._timeout: asyncio.Task[None] | None = None

    def press(self, key: str) -> None:
        """Take a key, which stops the reply. An entry ends with `#` or a pause."""
        if key not in KEYS:
            raise InputError(f"{key[:20]!r} is not a key. There are 0 to 9, *, # and A to D.")
        self._stop_reply()
        if self._timeout:
            self._timeout.cancel()
        self._keys += key
        if key == "#" or len(self._keys) == MAX_KEYS:
            self._enter()
        else:
            self._timeout = self._tasks.start(self._enter_after_pause())

    async def _enter_after_pause(self) -> None:
        await asyncio.sleep(KEYPAD_PAUSE_S)
        self._enter()

    def _enter(self) -> None:
        entry = self._keys.removesuffix("#") or "#"
        self._keys = ""
        self._conversation.add(Item(new_id("item"), "user", KEYPAD_PREFIX + entry))
        self._tasks.start(self._answer())

    async def _answer(self) -> None:
        self._stop_reply()
        await self._conversation.respond()

    def _stop_reply(self) -> None:
        with suppress(InputError):  # there is no reply to stop
            self._conversation.cancel()


class Backend(ABC):
    """What hears and speaks in a conversation, with the state that both kinds have.

    The abstract methods without a docstring are documented on `Conversation`.
    """

    # Each backend builds its own kind of these.
    history: History[Any]
    responder: Responder[Any]
    tools: ToolLoop[Any]

    def __init__(self, settings: Settings, toolbox: Toolbox) -> None:
        self.assistant = toolbox.assistant
        self.listening = Listening()
        self.replying = toolbox.assistant.replying(settings)
        self.events: asyncio.Queue[Event | None] = asyncio.Queue()  # None ends them
        self.observers: list[events.Emit] = []  # they see each event before the client does
        self.hot_words: tuple[str, ...] = ()  # the assistant's, with the call's variables filled in
        self.language = toolbox.language
        self.tasks = Tasks(lambda error: self.emit(events.Failed(error)))
        self._toolbox = toolbox
        self._told_time: datetime | None = None
        self._microphone = AudioInput(detect_mute=True)
        self._output = AudioOutput(self._microphone, settings.playback_lead_ms / 1000)

    @property
    def room_db(self) -> float:
        """See `Conversation.room_db`. A backend that does not detect speech itself has none."""
        return -math.inf

    @abstractmethod
    async def configure(self, listening: Listening, replying: Replying) -> None: ...

    @abstractmethod
    async def hear(self, samples: Samples) -> None: ...

    @abstractmethod
    async def commit(self) -> None: ...

    @abstractmethod
    def clear_audio(self) -> None: ...

    @abstractmethod
    def note_typing(self, text: str) -> None: ...

    @abstractmethod
    async def respond(self, options: Replying | None, tag: object) -> None: ...

    @abstractmethod
    def greet(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def item_added(self, item: Item) -> None:
        """Note an item that the client added. The next reply answers it, and not a spoken turn."""

    def emit(self, event: Event | None) -> None:
        """Tell the client of an event."""
        if event:
            for observe in self.observers:
                observe(event)
        self.events.put_nowait(event)

    def tell_time(self) -> None:
        """Tell the model the date and time, unless it was told a moment ago.

        The note is a message of its own, at the history's end, so no cached prefix is spoiled. A
        client that has sent empty instructions wants the bare model, and gets no note.
        """
        call = self.tools.call
        now = call.now
        told = self._told_time
        is_fresh = told and told.date() == now.date() and now - told < CLOCK_STEP
        if self.replying.instructions and not is_fresh:
            self._told_time = now
            self.history.add_note(_time_note(now, call.timezone))

    def delete_item(self, item_id: str) -> None:
        """Delete an item, stop it if it is the latest reply, and tell the client."""
        self.responder.abandon(item_id, played_s=0)
        self.history.delete(item_id)
        self.emit(events.ItemDeleted(item_id))

    def _with_hot_words(self, listening: Listening) -> Listening:
        """Put the client's and the assistant's hot words into the recogniser's prompt."""
        hot_words = (*listening.hot_words, *self.hot_words)
        hints = RecognitionOptions(hot_words=hot_words, prompt=listening.prompt)
        return replace(listening, prompt=hints.whole_prompt)

    def _adopt_options(self, listening: Listening, replying: Replying) -> None:
        self._microphone.suppress_noise = listening.suppress_noise
        self._microphone.cancel_echo = listening.cancel_echo
        self._microphone.detect_mute = listening.in_real_time
        self._output.in_real_time = listening.in_real_time
        self._output.allows_barge_in = listening.detect_turns and listening.barge_in
        self.listening = listening
        self.replying = replying
        if not self._told_time:
            self.tell_time()


def _time_note(now: datetime, zone: str | None) -> str:
    """Word the time so that a small model reads it right, and leaves the zone out of its answer."""
    clock = f"{now.hour % 12 or 12}:{now.minute:02} {'AM' if now.hour < 12 else 'PM'}"
    day = f"{now:%A}, {now.day} {now:%B %Y}"
    return f"Today is {day}. The time is {clock}. The time zone is {zone or now.tzname()}."


class LocalBackend(Backend):
    """Answers with our own recogniser, chat model and voice.

    The listener drives it through the methods of `TurnCallbacks`.
    """

    history: LocalHistory
    responder: Responder[LocalReply]
    tools: LocalToolLoop

    @classmethod
    async def open(
        cls,
        models: ModelRegistry,
        chat: ChatModel,
        speech_cache: SpeechCache,
        contention: Contention,
        toolbox: Toolbox,
        call: Call,
    ) -> Self:
        """Load the input models for the assistant's languages."""
        input_models = await models.input_models(*toolbox.languages)
        return cls(models, input_models, chat, speech_cache, contention, toolbox, call)

    def __init__(
        self,
        models: ModelRegistry,
        input_models: InputModels,
        chat: ChatModel,
        speech_cache: SpeechCache,
        contention: Contention,
        toolbox: Toolbox,
        call: Call,
    ) -> None:
        super().__init__(models.settings, toolbox)
        self._models = models
        self._chat = chat
        self._contention = contention
        self._voice = AssistantVoice(speech_cache, self._output)
        self._listener = Listener(
            input_models, models.scheduler, contention, self._microphone, self, self.tasks
        )
        self.history = LocalHistory(chat, models.settings.history_tokens)
        self.tools = LocalToolLoop(
            toolbox,
            models,
            self.emit,
            self.tasks,
            call,
            chat=chat,
            history=self.history,
            turn_is_settled=self._listener.settled,
        )
        self.responder = Responder(self.history, self.emit, on_end=self.tools.end_turn)
        self._prefiller = Prefiller(chat, self.history, self.responder, self.tools, self.tasks)

        is_remote = not chat.is_local or is_url(models.settings.voice)
        self._draft = ReplyDrafts(models.settings.remote_drafts if is_remote else "always")
        self._phrase_synthesis: DraftGate[asyncio.Task[None]] = DraftGate()
        # The automatic reply to a turn whose end was detected.
        self._answering: DraftGate[asyncio.Task[None]] = DraftGate()
        self._commit_lock = asyncio.Lock()  # turns join the history in the order they were spoken
        self._commit_task: asyncio.Task[None] | None = None
        self._reopenable: Turn | None = None  # the last turn, if its end was detected
        self._unanswered: Turn | None = None

    @property
    def room_db(self) -> float:
        reply = self.responder.latest
        if self.responder.is_active and reply and not reply.playback.duration_s:
            return -math.inf  # its echo is looked for from where the microphone has got to
        return self._listener.room_db

    async def configure(self, listening: Listening, replying: Replying) -> None:
        toolbox = self._toolbox
        replying = replace(replying, language=listening.language or toolbox.assistant.language)
        voice = await self._voice.cache.voice(replying)
        languages = (listening.language,) if listening.language else tuple(toolbox.languages)
        input_models = await self._models.input_models(*languages)
        # A word or two says too little to detect a language among a hundred.
        languages = languages or (voice.language,)
        for language in languages:
            language_code(language, input_models.recogniser)  # refuses one that it does not know

        self._adopt_options(listening, replying)
        self._listener.input_models = input_models
        self.language = voice.language
        self._listener.configure(self._with_hot_words(listening), languages, toolbox.patience)
        self.tools.prepare(replying)
        self._prefiller.prefill(replying)
        # A greeting for this caller alone stays out of the cache that every call shares.
        shared = replying if is_fixed(self.assistant.greeting) else replace(replying, greeting="")
        self._phrase_synthesis.hold(
            shared, lambda: self.tasks.start(self._voice.cache.record(shared, *toolbox.phrases))
        )

    async def hear(self, samples: Samples) -> None:
        await self._listener.hear(samples)
        if not self.listening.in_real_time:
            await self._wait_for_commit()

    async def commit(self) -> None:
        # A client may commit a turn just as its end is detected.
        was_just_detected = self._commit_task is not None and not self._commit_task.done()
        if self._listener.turn or not was_just_detected:
            self._draft.note_client_ends_turns()
            await self._commit(self._listener.take_turn(), detected=False)

    def clear_audio(self) -> None:
        self._listener.clear()
        self._draft.drop()
        self._contention.forget(self)  # its line may have dropped

    def note_typing(self, text: str) -> None:
        if self.responder.is_active or self._listener.in_turn:
            return
        if not self._unanswered:  # that turn must stay last, or it would get no reply
            self.tell_time()
        self._prefiller.prefill_typed(self.replying, text)

    async def respond(self, options: Replying | None, tag: object) -> None:
        if not self.responder.is_active:
            self._answering.drop()  # the client's request takes the place of ours
        await self._wait_for_commit()
        self._answer(options or self.replying, tag)

    def greet(self) -> None:
        if not self._listener.turn:
            self._start_reply(self.replying, None, turn=None, script=self.replying.greeting)

    async def close(self) -> None:
        self._listener.clear()
        self._contention.forget(self)
        self._prefiller.dialogue.is_open = False
        self._draft.drop()
        self.responder.stop("cancelled")
        self.tools.end_turn()
        await self.tasks.close()

    def item_added(self, item: Item) -> None:
        self._reopenable = None
        self._unanswered = None
        if item.role not in ("user", "tool"):  # those are about to be answered
            self._prefiller.prefill(self.replying)

    # What the listener asks.

    def has_reply(self) -> bool:
        if self.responder.is_audible:
            return True
        return self._listener.may_reopen and self._retractable_reply is not None

    def reply_position(self) -> ReplyPosition:
        reply = self.responder.latest
        return reply.position if reply else ReplyPosition.STATEMENT

    def retractable_items(self) -> list[str]:
        reply = self._retractable_reply
        if not (self._reopenable and reply) or reply.has_asked_question:
            return []
        return [self._reopenable.id, reply.item.id]

    def last_assistant_text(self) -> str:
        return self.history.last_assistant_text()

    @property
    def _retractable_reply(self) -> LocalReply | None:
        """The reply to the last turn, if it can be taken back should that turn go on."""
        reply = self.responder.latest
        may_retract = self.listening.respond and self.listening.barge_in
        if not (may_retract and self._reopenable and reply and reply.is_retractable):
            return None
        # Text has been read as soon as it is sent, except by a simulated caller.
        return reply if reply.item.spoken or not self.listening.in_real_time else None

    # What the listener tells.

    def hold_reply(self, held: bool) -> None:
        reply = self.responder.latest
        if not reply:
            return
        if not held:
            reply.playback.resume()
        elif self.responder.is_active and reply.item.spoken:  # what has been sent plays on
            reply.playback.pause()

    def turn_started(self, turn: Turn, audio_ms: int) -> None:
        self.emit(events.SpeechStarted(turn.id, audio_ms))
        self._contention.note_turn(self)
        if self.listening.barge_in or self._reply_waits_to_act:
            self.responder.stop("barge_in")
        self._draft.drop()
        self.tell_time()
        self._prefiller.prefill(self.replying, without=turn.replaces)

    def words_heard(self, turn: Turn, text: str) -> None:
        if not text:
            return
        self.emit(events.PartialTranscript(turn.id, text))
        self._draft.note_words(text)
        if not self.responder.is_active and self.tools.prefetches(self.replying):
            prompt = self._prompt_ending_with(turn, text)
            self.tools.prefetch(self.replying, prompt, on_results=self._prefiller.prefill_again)
        self._prefiller.prefill(self.replying, settled_words(text), turn.replaces)

    def turn_paused(self, turn: Turn, text: str) -> None:
        if self._draft.policy == "always" and not self._contention.is_high:
            self._start_draft(turn, text)

    def turn_probably_over(self, turn: Turn) -> None:
        if self._draft.policy != "off":
            self._start_draft(turn, turn.text)

    def turn_resumed(self) -> None:
        self._draft.note_speech()

    def turn_ended(self, turn: Turn, audio_ms: int) -> None:
        self.emit(events.SpeechStopped(turn.id, audio_ms))
        if self._reply_waits_to_act:  # this turn may retract the request for that action
            self.responder.stop("barge_in")
        self._reopenable = None
        self._commit_task = self.tasks.start(self._commit(turn, detected=True))
        if self.listening.respond:
            self._answering.hold(turn, lambda: self.tasks.start(self._answer_detected_turn()))

    def _start_draft(self, turn: Turn, text: str) -> None:
        is_wanted = bool(text) and self.listening.respond and not self.responder.is_active
        if is_wanted and not self._models.scheduler.is_saturated:
            options = self.replying
            prompt = self._prompt_ending_with(turn, text)
            self._draft.hold(prompt, options, lambda: self._new_reply(options, turn.trace, prompt))

    @property
    def _reply_waits_to_act(self) -> bool:
        reply = self.responder.latest
        return reply is not None and reply.waits_to_act

    def _prompt_ending_with(self, turn: Turn, text: str) -> tuple[Message, ...]:
        """The prompt that there would be if the turn ended with these words."""
        return self.history.prompt(self.replying.instructions, then=text, without=turn.replaces)

    # From the end of a turn to its reply.

    async def _commit(self, turn: Turn, *, detected: bool) -> None:
        """Add a turn to the history, in place of its first part if it was reopened."""
        async with self._commit_lock:
            transcript = await turn.transcript()
            if detected and not transcript.text:
                return
            for item_id in turn.replaces:
                if item_id in self.history:
                    self.delete_item(item_id)
            item = Item(turn.id, "user", transcript.text, spoken=True)
            previous_id = self.history.add(item)
            self.emit(events.TurnCommitted(item, previous_id, transcript.duration_s))
            self._unanswered = turn
            self._reopenable = turn if detected and not self._listener.in_turn else None

    async def _wait_for_commit(self) -> None:
        if self._commit_task and not self._commit_task.done():
            await asyncio.wait([self._commit_task])

    async def _answer_detected_turn(self) -> None:
        """Reply without being asked, once the turn is in the history."""
        commit = self._commit_task
        await self._wait_for_commit()
        if commit and not commit.cancelled() and commit.exception():  # the recogniser failed
            if not (self.responder.is_active or self._listener.in_turn):
                self._start_reply(self.replying, None, turn=None, script=self._toolbox.apology)
            return
        if not self.listening.barge_in and self.responder.latest:
            await self.responder.latest.wait_until_played()
        # If the user is talking again, the next turn's reply answers this one too.
        if self._unanswered and not self._listener.in_turn:
            if self.responder.is_active:
                self.responder.stop("barge_in")
            self._answer(self.replying, None)

    def _answer(self, options: Replying, tag: object) -> None:
        """Start a reply, which answers the last spoken turn if nothing has yet."""
        self._start_reply(options, tag, self._unanswered, script=options.say)
        self._unanswered = None

    def _start_reply(self, options: Replying, tag: object, turn: Turn | None, script: str) -> None:
        """Release the draft if it fits, or else a new reply. A `script` is said as it is."""
        self.responder.check_idle()
        prompt = self.history.prompt(options.instructions)
        if turn and not (prompt and prompt[-1].role == "user"):
            prompt = ()  # the turn held no words, and an answer to it would be invented
        elif not (prompt or script):
            raise InputError("There are no instructions or messages to reply to.")
        trace = turn.trace if turn else Trace()
        waited_since_s = turn.voice_end_s if turn else time.monotonic()
        start = partial(self._new_reply, options, trace, prompt, script)
        reply = self._draft.release(() if script else prompt, options, start)
        self.responder.start(reply, tag, trace, waited_since_s)
        self.tasks.start(self._prefiller.trim_history_after(reply))

    def _new_reply(
        self, options: Replying, trace: Trace, prompt: Sequence[Message], script: str = ""
    ) -> LocalReply:
        """Start writing a reply, as a draft."""
        self._prefiller.stop()

        async def author(reply: LocalReply) -> Finish:
            set_dialogue(self._prefiller.dialogue)
            if script or not prompt:
                return await reply.say(script)
            if self.tools.applies_to(options):
                return await self.tools.answer(reply)
            return await reply.generate()

        apology = self._toolbox.apology
        reply = LocalReply(
            self._chat, self.history, self._voice, options, trace, prompt, author, apology
        )
        if script:  # it waits for no model, however slow the last answers were
            reply.playback.rule_out_filler()
        return reply
