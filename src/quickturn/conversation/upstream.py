"""The backend for a conversation that another Realtime server hears and speaks.

The upstream detects the turns and writes the replies. The assistant's tools, echo removal, the
pacing of the audio and the timing stay here. Our client sees one reply for a turn, even where the
upstream makes one response before each round of tools and another after it.
"""

import asyncio
import time
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from quickturn.audio import wire
from quickturn.audio.input import AudioInput
from quickturn.audio.samples import LISTENING_RATE, Resampler, Samples, blocks_of, level_db
from quickturn.conversation import events
from quickturn.conversation.call import Call
from quickturn.conversation.conversation import Backend
from quickturn.conversation.events import Emit, Item
from quickturn.conversation.history import History, HistoryEntry, new_id
from quickturn.conversation.options import Listening, Replying
from quickturn.conversation.playback import AudioOutput, Playback
from quickturn.conversation.prefetch import ToolRun
from quickturn.conversation.reply import Reply, Responder
from quickturn.conversation.tool_loop import MAX_CALLS, ToolLoop
from quickturn.conversation.toolbox import Toolbox, ToolResult
from quickturn.conversation.tools.answers import judge_answer
from quickturn.conversation.tools.forms import Form
from quickturn.conversation.tools.matching import verbs_of
from quickturn.conversation.tools.model_calls import goes_against
from quickturn.conversation.tools.phrases import confirmation, phrases_for, spoken, was_asked
from quickturn.conversation.tools.router import ToolRouter
from quickturn.conversation.turn_detection import TurnMachine
from quickturn.conversation.upstream_client import (
    ANSWER_TIMEOUT_S,
    UPSTREAM_RATE,
    JsonObject,
    UpstreamClient,
    item_to_dict,
    response_to_dict,
    script_to_dict,
    session_to_dict,
)
from quickturn.models.chat import Finish, Message, ToolCall
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import Silero
from quickturn.runtime.context import Served, Trace
from quickturn.runtime.errors import InputError, UpstreamError
from quickturn.runtime.tasks import Tasks, explained
from quickturn.tts.visemes import Viseme

TRANSCRIPT_TIMEOUT_S = 3.0  # a speech-to-speech model may answer well before its transcript is done
CHARACTERS_PER_S = 16  # of speech, for estimating how much of a text was played
_TRANSCRIPTION_ENDS = (
    "conversation.item.input_audio_transcription.completed",
    "conversation.item.input_audio_transcription.failed",
)
# These errors only mean that an event of ours and one of the upstream's crossed on the wire.
_CROSSED_IN_FLIGHT = ("response_cancel_not_active", "conversation_already_has_active_response")


@dataclass(eq=False)
class UpstreamEntry(HistoryEntry):
    """One of our items, with the upstream's items that it stands for."""

    # The start of each in our audio, by its id. A reply that waited for a tool has several.
    parts: dict[str, float] = field(default_factory=dict)
    duration_s: float = 0.0
    truncated_at_s: float | None = None


class UpstreamHistory(History[UpstreamEntry]):
    """A copy of the upstream's history, so that our client is answered without a round trip.

    Our client's changes are passed on.
    """

    def __init__(self, client: UpstreamClient) -> None:
        super().__init__()
        self._client = client

    def add(self, item: Item, after: str | None = None) -> str | None:
        previous_id = super().add(item, after)
        entry = self._entry(item.id)
        (upstream_id,) = entry.parts
        place = {} if after is None else {"previous_item_id": self._upstream_id_before(entry)}
        fields = {"id": upstream_id, **item_to_dict(item, self._client.mask)}
        self._client.send("conversation.item.create", item=fields, **place)
        return previous_id

    def add_note(self, text: str) -> None:
        note = item_to_dict(Item("", "system", text), self._client.mask)
        self._client.send_best_effort("conversation.item.create", item=note)

    def record(self, entry: UpstreamEntry) -> str | None:
        """Append what the upstream has already, and return the id of the item before it."""
        return self._insert(entry, after=None)

    def delete(self, item_id: str) -> None:
        for upstream_id in self._entry(item_id).parts:
            self._client.send_best_effort("conversation.item.delete", item_id=upstream_id)
        super().delete(item_id)

    def forget_part(self, upstream_id: str) -> str | None:
        """Note that the upstream has deleted an item. Return our item's id if it is all gone."""
        for entry in reversed(self._entries):
            if upstream_id in entry.parts:
                del entry.parts[upstream_id]
                return None if entry.parts else entry.item.id
        return None

    def truncate_entry(self, entry: UpstreamEntry, played_s: float) -> None:
        if played_s == entry.truncated_at_s:  # stopping the reply has done it
            return
        entry.truncated_at_s = played_s
        played_s = min(played_s, entry.duration_s)
        ends_s = [*entry.parts.values(), entry.duration_s][1:]
        for (upstream_id, start_s), end_s in zip(entry.parts.items(), ends_s, strict=True):
            if played_s <= end_s:
                self._client.send_best_effort(
                    "conversation.item.truncate",
                    item_id=upstream_id,
                    content_index=0,
                    audio_end_ms=int(max(played_s - start_s, 0) * 1000),
                )
        text = _estimate_played_text(entry.item.text, played_s, entry.duration_s)
        entry.item = replace(entry.item, text=text)
        entry.duration_s = played_s

    def messages(self) -> list[Message]:
        """Return what has been said, without the tools' calls and outputs."""
        items = [entry.item for entry in self._entries]
        return [
            Message(item.role, item.text) for item in items if item.text and item.role != "tool"
        ]

    def _new_entry(self, item: Item) -> UpstreamEntry:
        # The upstream gets an id of its own, because OpenAI takes shorter ids than we do.
        return UpstreamEntry(item, parts={new_id("item"): 0})

    def _upstream_id_before(self, entry: UpstreamEntry) -> str:
        earlier_ids = ["root"]
        for earlier in self._entries[: self._entries.index(entry)]:
            earlier_ids += earlier.parts
        return earlier_ids[-1]


def _estimate_played_text(text: str, played_s: float, duration_s: float) -> str:
    """Guess which words of a reply were played. Only the upstream knows exactly."""
    if not played_s:
        return ""
    count = int(min(len(text) * played_s / duration_s, played_s * CHARACTERS_PER_S))
    if count >= len(text):
        return text
    if " " in text:
        return text[: count + 1].rpartition(" ")[0]
    return text[:count]


class Uplink:
    """Sends the microphone upstream, and notes when the voice stopped, as a local turn does."""

    def __init__(self, client: UpstreamClient, microphone: AudioInput, detector: Silero) -> None:
        self.upstream_detects_turns = True
        self.voice_end_s = time.monotonic()
        self._client = client
        self._microphone = microphone
        self._detector = detector.stream()
        self._machine = TurnMachine()
        self._resampler = Resampler(LISTENING_RATE, UPSTREAM_RATE)

    async def hear(self, samples: Samples) -> None:
        """Take microphone audio at 16 kHz."""
        for block in blocks_of(samples):
            self._push(self._microphone.clean(block))
            await self._client.keep_up()

    def clear(self) -> None:
        """Forget the speech in progress."""
        self._machine.reset()
        self._microphone.stop_expecting_audio()

    def _push(self, samples: Samples) -> None:
        converted = self._resampler.push(samples)
        if len(converted):
            audio = b64encode(wire.encode(converted, "pcm16"))
            self._client.send("input_audio_buffer.append", audio=audio)

        machine = self._machine
        voice_end_before_ms = machine.voice_end_ms
        for frame, probability in self._detector.push(samples):
            machine.push(probability, level_db(frame))
        if machine.voice_end_ms != voice_end_before_ms:
            self.voice_end_s = time.monotonic() - machine.silence_ms / 1000
        # The upstream ends a turn only on silence that it is sent.
        if machine.in_speech and self.upstream_detects_turns:
            self._microphone.expect_audio(on_silence=self._push)
        else:
            self._microphone.stop_expecting_audio()


class UpstreamTurns:
    """Reports the user's turns as the upstream detects and transcribes them."""

    def __init__(self, history: UpstreamHistory, emit: Emit) -> None:
        self._history = history
        self._emit = emit
        self._untranscribed: UpstreamEntry | None = None  # a turn that is committed already
        self._previous_id: str | None = None  # of the item before that turn
        self._transcribed = asyncio.Event()
        self._transcribed.set()
        self._start_ms = 0
        self._end_ms = 0

    async def last_words(self) -> str:
        """Wait for the user's last words. Return "" if their transcript does not come."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._transcribed.wait(), TRANSCRIPT_TIMEOUT_S)
        said = [message.content for message in self._history.messages() if message.role == "user"]
        return said[-1] if said and not self._untranscribed else ""

    def handle(self, frame: JsonObject) -> None:
        """Take any of the upstream's events, and act on those about the user's speech."""
        item_id = frame.get("item_id", "")
        match frame["type"]:
            case "input_audio_buffer.speech_started":
                self._start_ms = frame.get("audio_start_ms", 0)
                self._emit(events.SpeechStarted(item_id, self._start_ms))
            case "quickturn.transcript.partial":
                self._emit(events.PartialTranscript(item_id, frame["text"]))
            case "input_audio_buffer.speech_stopped":
                self._end_ms = frame.get("audio_end_ms", 0)
                self._emit(events.SpeechStopped(item_id, self._end_ms))
            case "input_audio_buffer.committed":
                self._report_turn("")  # the turn before, if its transcript never came
                item = Item(item_id, "user", "", spoken=True)
                self._untranscribed = UpstreamEntry(item, parts={item_id: 0})
                self._previous_id = self._history.record(self._untranscribed)
                self._transcribed.clear()
            case kind if kind in _TRANSCRIPTION_ENDS:
                if self._untranscribed and item_id in ("", self._untranscribed.item.id):
                    self._report_turn(frame.get("transcript", "").strip())

    def _report_turn(self, transcript: str) -> None:
        entry = self._untranscribed
        if not entry:
            return
        self._untranscribed = None
        entry.item = replace(entry.item, text=transcript)
        duration_s = max(self._end_ms - self._start_ms, 0) / 1000
        self._emit(events.TurnCommitted(entry.item, self._previous_id, duration_s))
        self._transcribed.set()


class UpstreamReply(Reply):
    """A reply that is relayed from one or more of the upstream's responses."""

    def __init__(
        self,
        client: UpstreamClient,
        history: UpstreamHistory,
        output: AudioOutput,
        options: Replying,
        author: Callable[["UpstreamReply"], Awaitable[Finish]],
        on_interrupt: Callable[[Item], None],
        response_id: str | None,
    ) -> None:
        """`author` calls `generate` and `say`. `response_id` is a response that has begun."""
        super().__init__(options, Trace())
        self.trace.served = Served("upstream")
        self.playback = Playback(output, options.sample_rate, self._emit)
        self._client = client
        self._history = history
        self._on_interrupt = on_interrupt
        self._entry = UpstreamEntry(self.item)
        self._frames: asyncio.Queue[JsonObject] = asyncio.Queue()  # of its responses
        self._request_id: str | None = None  # of a `response.create` that has no response yet
        self._response_id = response_id  # of the response that is running
        self._needs_request = response_id is None
        self._response_start_s = 0.0  # in this reply's audio
        self._call_item_ids: dict[str, str] = {}  # the upstream's item for each call's id
        self._last_finish = Finish("stop")  # with the tokens of all its responses so far
        self._resampler = Resampler(UPSTREAM_RATE, options.sample_rate)
        self._filler_started_s: float | None = None
        self._is_timed = False
        self.task = asyncio.create_task(self._run(author))

    def claim(self, response: JsonObject) -> bool:
        """Take a new response, if it is the one asked for. Not every server echoes metadata."""
        if not (self._request_id and _requesting_reply_id(response) in (None, self.item.id)):
            return False
        self._request_id = None
        self._response_id = response["id"]
        return True

    def take(self, frame: JsonObject) -> bool:
        """Take an event, if it belongs to this reply's response or refuses its request."""
        if frame["type"] == "error":
            is_mine = bool(self._request_id) and frame["error"].get("event_id") == self._request_id
        else:
            response_id = frame.get("response_id") or frame.get("response", {}).get("id")
            is_mine = bool(self._response_id) and response_id in (None, self._response_id)
        if is_mine:
            self._frames.put_nowait(frame)
            if frame["type"] == "response.done":
                self._response_id = None
        return is_mine

    def is_for_client(self, call: ToolCall) -> bool:
        """Whether a call is to one of our client's own tools."""
        return any(spec.name == call.name for spec in self.options.tools.specs)

    async def generate(self) -> Finish:
        return await self._relay_response(script="")

    async def say(self, text: str) -> Finish:
        # A call to a tool of our client's must be answered before the upstream can go on.
        if not any(self.is_for_client(call) for call in self._last_finish.calls):
            await self._relay_response(script=text)
        client_calls = [call for call in self._last_finish.calls if self.is_for_client(call)]
        return replace(self._last_finish, calls=tuple(client_calls))

    def add_to_history(self, item: Item) -> str | None:
        if not item.call:
            return self._history.record(self._entry)
        upstream_id = self._call_item_ids[item.call.id]
        return self._history.record(UpstreamEntry(item, parts={upstream_id: 0}))

    def complete(self) -> None:
        self._update_item(status="completed" if self.is_whole else "incomplete")

    def interrupt(self, played_s: float) -> None:
        self.cancel()
        if self._response_id:
            self._client.send_best_effort("response.cancel", response_id=self._response_id)
        if self.item.spoken:
            self._history.truncate_entry(self._entry, played_s)
        self._update_item(status="incomplete")
        self._on_interrupt(self.item)

    def abandon(self, played_s: float) -> None:
        # The upstream cannot undo a cut, so it is made where the client says and nowhere else.
        if self.item.status == "in_progress" or self.playback.unplayed_s:
            self.interrupt(played_s)

    async def _run(self, author: Callable[["UpstreamReply"], Awaitable[Finish]]) -> None:
        try:
            finish = await author(self)
            self._add_audio(self._resampler.flush())
            await self.playback.wait_until_sent()
            self.finish = finish
        except Exception as error:
            self.error = explained(error)
            self.playback.stop()
            self._request_id = None
            self._response_id = None

    async def _relay_response(self, script: str) -> Finish:
        """Ask for a response, unless it has begun, and pass it on to its end."""
        if self._needs_request:
            self._request(script)
        self._needs_request = True
        self._response_start_s = self.playback.duration_s
        self._client.mask.rest()  # which drops what a reply that was cut off left behind
        with self.trace.span("model"):
            frame = await self._next_frame()
            while frame["type"] != "response.done":
                self._relay(frame)
                frame = await self._next_frame()
        self._add_text(self._client.mask.rest())
        self._last_finish = self._finish_of(frame["response"])
        return self._last_finish

    def _request(self, script: str) -> None:
        response = response_to_dict(self.options, self.tools, self._client.mask)
        if script:
            response |= script_to_dict(script, for_quickturn=self._client.is_quickturn)
        response["metadata"] = {"reply": self.item.id}
        self._request_id = self._client.send("response.create", response=response)

    async def _next_frame(self) -> JsonObject:
        try:
            async with asyncio.timeout(ANSWER_TIMEOUT_S):
                frame = await self._frames.get()
        except TimeoutError:
            raise self._client.failure(f"said nothing for {ANSWER_TIMEOUT_S} s") from None
        if frame["type"] == "error":
            raise self._client.failure("refused to answer", frame["error"])
        return frame

    def _relay(self, frame: JsonObject) -> None:
        match frame["type"]:
            case "response.output_item.added" if frame["item"].get("type") == "message":
                self._entry.parts[frame["item"]["id"]] = self.playback.duration_s
                if self.item.text:
                    self._add_text(" ")
            case "response.output_audio.delta":
                samples = wire.decode(b64decode(frame["delta"]), "pcm16")
                self._add_audio(self._resampler.push(samples))
                if self._filler_started_s is None:
                    self._report_timing()
            case "response.output_audio_transcript.delta":
                self._add_text(frame["delta"])
            case "response.output_text.delta":
                self._add_text(self._client.mask.restore_piece(frame["delta"]))
                self._report_timing()
            case "quickturn.visemes":
                shift_ms = self._response_start_s * 1000
                visemes = [
                    Viseme(
                        shape["viseme"], shape["start_ms"] + shift_ms, shape["end_ms"] + shift_ms
                    )
                    for shape in frame["visemes"]
                ]
                self._emit(events.ReplyVisemes(tuple(visemes)))
            case "quickturn.filler":
                self._filler_started_s = self._filler_started_s or time.monotonic()
                self._emit(events.FillerStarted(frame["text"], frame["duration_ms"]))
            case "quickturn.turn.timing" if self._filler_started_s:
                # Only the upstream knows where its filler ends.
                self._report_timing(filler_s=(frame["latency_ms"] - frame["perceived_ms"]) / 1000)
            case "quickturn.response.paused":
                self._emit(events.ReplyPaused())
            case "quickturn.response.resumed":
                self._emit(events.ReplyResumed())

    def _add_text(self, text: str) -> None:
        if text:
            self._update_item(text=self.item.text + text)
            self._emit(events.ReplyText(text))

    def _add_audio(self, samples: Samples) -> None:
        if len(samples):
            self.playback.add(samples)
            self._entry.duration_s = self.playback.duration_s

    def _update_item(self, **changes: Any) -> None:
        self.item = replace(self._entry.item, **changes)
        self._entry.item = self.item

    def _report_timing(self, filler_s: float = 0) -> None:
        """Tell the client how long it waited for the answer, the first time this is called."""
        if self._is_timed:
            return
        self._is_timed = True
        now_s = time.monotonic()
        first_sound_s = self._filler_started_s or now_s
        timing = self.trace.timing(self._waited_since_s, max(first_sound_s + filler_s, now_s))
        self._emit(events.TurnTimed(timing, (first_sound_s - self._waited_since_s) * 1000))

    def _finish_of(self, response: JsonObject) -> Finish:
        """Read the `response` of a `response.done` event."""
        status = response.get("status", "completed")
        if status == "failed":
            details = response.get("status_details") or {}
            raise self._client.failure("failed", details.get("error"))

        reason: Literal["stop", "length"] = "length"
        calls = []
        if status == "completed":
            reason = "stop"
            for item in response.get("output") or ():
                if item.get("type") == "function_call":
                    call = ToolCall(item["name"], item["arguments"], item["call_id"])
                    calls.append(self._client.mask.restore_call(call))
                    self._call_item_ids[item["call_id"]] = item.get("id", "")
        usage = response.get("usage") or {}
        before = self._last_finish
        return Finish(
            reason,
            prompt_tokens=before.prompt_tokens + (usage.get("input_tokens") or 0),
            completion_tokens=before.completion_tokens + (usage.get("output_tokens") or 0),
            calls=tuple(calls),
        )


def _requesting_reply_id(response: JsonObject) -> str | None:
    """The id of the reply that asked for a response, if the upstream echoes it."""
    reply_id: str | None = (response.get("metadata") or {}).get("reply")
    return reply_id


class UpstreamToolLoop(ToolLoop[UpstreamReply]):
    """The tool loop for an upstream's model, which is sent an output for each call it makes."""

    def __init__(
        self,
        toolbox: Toolbox,
        models: ModelRegistry,
        emit: Emit,
        tasks: Tasks,
        call: Call,
        *,
        client: UpstreamClient,
        turns: UpstreamTurns,
    ) -> None:
        super().__init__(toolbox, models, emit, tasks, call)
        self._client = client
        self._turns = turns
        self.pending_action: Form | None = None  # a call that waits for the caller's yes
        # The upstream's model chooses for itself, so only declared tools are worth predicting.
        declared = [tool for tool in toolbox.tools.values() if tool.is_declared]
        self._router = ToolRouter(declared, toolbox.vectors, self._embeddings, writer=None)

    def prefetch(self, options: Replying, messages: Sequence[Message]) -> None:
        """Start the lookups that these messages would need, were their last one complete."""

        async def start_lookups() -> None:
            decision = await self._router.replay(messages, partial=True)
            self.runs.prefetch(decision, partial=True)

        if self._toolbox.threshold is not None and options.tools.choice != "none":
            self._prefetching.hold(messages, lambda: self._tasks.start(start_lookups()))

    async def calls_made_by(self, said: str) -> tuple[ToolCall, ...]:
        """Return the call that the user's words make without the model, and tell the upstream."""
        intent = self._keypad_intent(said)
        if pending := self.pending_action:
            verbs = verbs_of(pending.intent.tool)
            if await judge_answer(said, self._embeddings, pending.question, verbs) == "yes":
                intent = pending.intent if self.pending_action is pending else None
        self.pending_action = None
        calls = (intent.call,) if intent else ()
        for call in calls:
            self._send_item(Item("", "assistant", "", call=call))
        return calls

    def note_interruption(self, reply_item: Item) -> None:
        """Drop the pending action if its question was cut off before the caller could answer it."""
        pending = self.pending_action
        if pending and not was_asked(pending.question, reply_item.text):
            self.pending_action = None

    async def _generate(self, reply: UpstreamReply) -> Finish:
        """Relay a response, and decline its calls to unknown tools and those over the limit."""
        finish = await reply.generate()
        names = {tool.name for tool in self._toolbox.available(reply.options.tools)}
        own_calls = [call for call in finish.calls if call.name in names][:MAX_CALLS]
        client_calls = [call for call in finish.calls if reply.is_for_client(call)]
        refused = [call for call in finish.calls if call not in own_calls]
        self._decline(reply, refused, "There is no such tool, or there are too many calls.")
        return replace(finish, calls=(*own_calls, *client_calls))

    async def _wait_until_allowed(self, reply: UpstreamReply, calls: Sequence[ToolCall]) -> None:
        """Do not wait: it is for the upstream to say when a turn is over."""

    async def _run_calls(
        self, reply: UpstreamReply, calls: list[ToolCall], prefetched: Sequence[ToolRun]
    ) -> list[ToolResult]:
        with reply.trace.span("lookup"):
            runs = []
            reports = []
            for call in calls:
                run = self.runs.confirm(call)
                runs.append(run)
                reports.append(self._report(reply, call, run))
            await asyncio.wait(reports)
        return [run.task.result() for run in runs]

    def _decline(self, reply: UpstreamReply, calls: Sequence[ToolCall], reason: str) -> None:
        for call in calls:
            if not reply.is_for_client(call):
                self._send_item(Item("", "tool", reason, call_id=call.id))

    def _store_result(
        self, reply: UpstreamReply, call: ToolCall, run: ToolRun, result: ToolResult
    ) -> None:
        run.delivered = True
        self._send_item(Item("", "tool", result.output, call_id=call.id))

    async def _check_calls(
        self, reply: UpstreamReply, calls: Sequence[ToolCall]
    ) -> tuple[Sequence[ToolCall], str]:
        """Ask for a yes where one is needed. The upstream's model asks for arguments itself."""
        language = self._toolbox.language
        for intent in self._actions_in(reply, calls).values():
            tool = intent.tool
            if tool.confirm or goes_against(intent, await self._turns.last_words()):
                values = spoken(tool, intent.arguments, self.call.today, language)
                question = confirmation(tool, values, phrases_for(language))
                self.pending_action = Form(intent, "confirmation", question)
                return calls, question
        return calls, ""

    def _send_item(self, item: Item) -> None:
        self._client.send("conversation.item.create", item=item_to_dict(item, self._client.mask))


class UpstreamBackend(Backend):
    """Answers through an upstream server, and turns that server's events into ours."""

    history: UpstreamHistory
    responder: Responder[UpstreamReply]
    tools: UpstreamToolLoop

    @classmethod
    async def open(cls, models: ModelRegistry, toolbox: Toolbox, call: Call) -> Self:
        """Connect to the server of the `upstream` setting."""
        detector = await models.voice_activity()
        client = await UpstreamClient.connect(models.settings)
        return cls(models, client, detector, toolbox, call)

    def __init__(
        self,
        models: ModelRegistry,
        client: UpstreamClient,
        detector: Silero,
        toolbox: Toolbox,
        call: Call,
    ) -> None:
        super().__init__(models.settings, toolbox)
        self._client = client
        self._default_voice = models.settings.upstream_voice
        self._asr_model = models.settings.upstream_asr_model
        self._uplink = Uplink(client, self._microphone, detector)
        self.history = UpstreamHistory(client)
        self._turns = UpstreamTurns(self.history, self.emit)
        self.tools = UpstreamToolLoop(
            toolbox, models, self.emit, self.tasks, call, client=client, turns=self._turns
        )
        self.responder = Responder(self.history, self.emit, on_end=self.tools.end_turn)
        # The answer to each `session.update` that has none yet, by its event's id, oldest first.
        self._updates: dict[str, asyncio.Future[UpstreamError | None]] = {}
        self._turn_end_s: float | None = None  # of a turn that has no reply yet
        self._awaits_confirmation = False  # the upstream has been told to leave the next turn to us
        self._reader = self.tasks.start(self._read())

    async def configure(self, listening: Listening, replying: Replying) -> None:
        answer = self._update_session(listening, replying)
        either: list[asyncio.Future[Any]] = [answer, self._reader]
        await asyncio.wait(either, timeout=ANSWER_TIMEOUT_S, return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise self._client.failure("did not answer")
        if error := answer.result():
            raise error
        self._adopt_options(listening, replying)
        self._uplink.upstream_detects_turns = listening.detect_turns

    async def hear(self, samples: Samples) -> None:
        await self._uplink.hear(samples)

    async def commit(self) -> None:
        self._turn_end_s = time.monotonic()
        self._client.send("input_audio_buffer.commit")

    def clear_audio(self) -> None:
        self._uplink.clear()
        self._client.send("input_audio_buffer.clear")

    def note_typing(self, text: str) -> None:
        """Do nothing, because words that have not been sent must not leave the machine."""

    async def respond(self, options: Replying | None, tag: object) -> None:
        options = options or self.replying
        if self.tools.pending_action:
            await self._turns.last_words()  # they may be the yes
        self.responder.check_idle()
        calls: Sequence[ToolCall] = ()
        if not options.say:
            messages = self.history.messages()
            said = messages[-1].content if messages and messages[-1].role == "user" else ""
            calls = await self.tools.calls_made_by(said)
        self._start_reply(options, tag, self._turn_end_s, calls)
        self._turn_end_s = None

    def greet(self) -> None:
        self._start_reply(replace(self.replying, say=self.replying.greeting), None, None)

    async def close(self) -> None:
        self._uplink.clear()
        self.responder.stop("cancelled")
        self.tools.runs.drop_unconfirmed()
        await self.tasks.close()
        await self._client.close()

    def item_added(self, item: Item) -> None:
        self._turn_end_s = None

    def _start_reply(
        self,
        options: Replying,
        tag: object,
        turn_end_s: float | None,
        calls: Sequence[ToolCall] = (),
        response_id: str | None = None,
    ) -> None:
        """Start a reply that first runs `calls`, or that relays a response which has begun."""

        async def author(reply: UpstreamReply) -> Finish:
            reply.tools = self.tools.offered(options)
            if options.say:
                return await reply.say(options.say)
            return await self.tools.run(reply, calls)

        reply = UpstreamReply(
            self._client,
            self.history,
            self._output,
            options,
            author,
            self.tools.note_interruption,
            response_id,
        )
        self.responder.start(reply, tag, reply.trace, turn_end_s or time.monotonic())

    def _update_session(
        self, listening: Listening, replying: Replying
    ) -> asyncio.Future[UpstreamError | None]:
        """Send the options. The future gives the upstream's refusal, or None."""
        toolbox = self._toolbox
        only_language = toolbox.language if len(toolbox.languages) == 1 else None
        listening = replace(
            self._with_hot_words(listening),
            language=listening.language or only_language,
            respond=listening.respond and not self._awaits_confirmation,
            patience=listening.patience * toolbox.patience,
        )
        replying = replace(replying, voice=replying.voice or self._default_voice)
        session = session_to_dict(
            listening, replying, self.tools.offered(replying), self._asr_model, self._client.mask
        )
        event_id = self._client.send("session.update", session=session)
        self._updates[event_id] = asyncio.get_running_loop().create_future()
        return self._updates[event_id]

    async def _read(self) -> None:
        """Handle the upstream's events until it goes away, which ends the conversation."""
        ending = "closed the connection"
        try:
            async for frame in self._client.frames():
                self._handle(frame)
                # A yes or a no to our question is ours to act on, and not the model's.
                has_pending_action = self.tools.pending_action is not None
                if self._awaits_confirmation != has_pending_action:
                    self._awaits_confirmation = has_pending_action
                    self._update_session(self.listening, self.replying)
        except (ValueError, LookupError, TypeError, AttributeError):
            ending = "does not speak the Realtime protocol"
        self.responder.stop("cancelled")
        self.emit(events.Failed(self._client.failure(ending)))
        self.emit(None)

    def _handle(self, frame: JsonObject) -> None:
        self._turns.handle(frame)
        match frame["type"]:
            case "error":
                self._handle_error(frame)
            case "session.updated" if self._updates:
                self._answer_update(None)
            case "input_audio_buffer.speech_started" if self.listening.barge_in:
                self.responder.stop("barge_in")
            case "input_audio_buffer.speech_stopped":
                self._turn_end_s = self._uplink.voice_end_s
            case "quickturn.transcript.partial":
                messages = (*self.history.messages(), Message("user", frame["text"]))
                self.tools.prefetch(self.replying, messages)
            case "input_audio_buffer.committed" if self._awaits_confirmation:
                if self.listening.detect_turns and self.listening.respond:
                    self.tasks.start(self._answer_confirmation())
            case "conversation.item.deleted":
                if item_id := self.history.forget_part(frame["item_id"]):
                    self.delete_item(item_id)
            case "response.created":
                self._handle_new_response(frame["response"])
            case kind if kind.startswith(("response.", "quickturn.")):
                self._pass_to_reply(frame)

    def _handle_new_response(self, response: JsonObject) -> None:
        reply = self.responder.latest
        if reply and reply.claim(response):
            return
        if _requesting_reply_id(response):  # the reply that asked for it has been stopped
            self._client.send_best_effort("response.cancel", response_id=response["id"])
            return
        # The upstream has begun to answer a turn by itself.
        if self.responder.is_active:
            self.responder.stop("barge_in")
        self._start_reply(self.replying, None, self._turn_end_s, response_id=response["id"])
        self._turn_end_s = None

    def _handle_error(self, frame: JsonObject) -> None:
        error = frame["error"]
        event_id = error.get("event_id") or ""
        code = error.get("code")
        failure = self._client.failure("refused", error)
        if event_id in self._updates or (self._updates and not event_id):
            self._answer_update(failure, event_id)
        elif self._pass_to_reply(frame) or self._client.was_best_effort(event_id):
            return
        elif code == "input_audio_buffer_commit_empty":
            self.emit(events.Failed(InputError("There is no audio to commit.", code=code)))
        elif code not in _CROSSED_IN_FLIGHT:
            self.emit(events.Failed(failure))

    def _answer_update(self, refusal: UpstreamError | None, event_id: str = "") -> None:
        """Settle the `session.update` with this id, or else the oldest one."""
        event_id = event_id or next(iter(self._updates))
        self._updates.pop(event_id).set_result(refusal)

    def _pass_to_reply(self, frame: JsonObject) -> bool:
        reply = self.responder.latest
        return reply is not None and reply.take(frame)

    async def _answer_confirmation(self) -> None:
        with suppress(InputError):  # the client has asked first
            await self.respond(None, None)
