"""A simulated caller, who says one line at a time and notes what comes of it.

Spoken lines go through the real voice detector, recogniser and turn machine, as fast as those can
take them, and replies are written but not synthesised. A timed line skips only the time in which
no model has work, and its reply is spoken, so its latency is what a caller would have had.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples
from quickturn.conversation import events
from quickturn.conversation.call import Call
from quickturn.conversation.conversation import Conversation
from quickturn.conversation.history import new_id
from quickturn.conversation.tools.forms import arguments_of
from quickturn.conversation.turn_detection import REOPEN_SILENCE_MS
from quickturn.engine import Engine
from quickturn.lab.scenarios.scenario import Arguments, Ending
from quickturn.lab.scenarios.voice import CallerVoice
from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES

DEFAULT_TIMEOUT_S = 60.0
FRAME_S = FRAME_MS / 1000
LEAD_IN_FRAMES = 400 // FRAME_MS
SETTLING_FRAMES = REOPEN_SILENCE_MS // FRAME_MS + 1  # after these, a turn is over for good
POLL_S = 0.002
LOOP_PASSES = 20  # enough for what follows an event with no wait, as a hang-up follows its reply
# No microphone is silent. This is -66 dBFS, the same on every run.
ROOM_NOISE = np.random.default_rng(0).normal(0, 5e-4, LISTENING_RATE).astype(np.float32)

_KEYPAD_ENTRY = re.compile(r"[0-9*]*#")


@dataclass(frozen=True)
class ToolUse:
    """One finished run of a tool."""

    name: str
    arguments: Arguments
    output: str
    failed: bool


@dataclass
class Exchange:
    """A line of the caller's, and all that followed it until the assistant was quiet again."""

    line: str | None  # None before the caller's first line, and "" for silence
    items: dict[str, events.Item] = field(default_factory=dict)  # as the history has them
    tools: list[ToolUse] = field(default_factory=list)
    latency_ms: float | None = None  # only of a timed line
    ending: Ending = "open"
    errors: list[str] = field(default_factory=list)

    @property
    def heard(self) -> list[str]:
        """The transcript of each turn that the line's sound made."""
        return [item.text for item in self.items.values() if item.role == "user"]

    @property
    def reply(self) -> str:
        """The assistant's words."""
        return " ".join(item.text for item in self.items.values() if item.role == "assistant")


@asynccontextmanager
async def dial(
    engine: Engine, call: Call, voice: CallerVoice | None, timeout_s: float = DEFAULT_TIMEOUT_S
) -> AsyncIterator["SimulatedCaller"]:
    """Call the engine's assistant, and hear its greeting. With no `voice`, lines are typed."""
    async with engine.conversation(call=call, keep=False) as conversation:
        caller = SimulatedCaller(conversation, engine, voice, timeout_s)
        following = asyncio.create_task(caller.follow_events())
        try:
            await caller.hear_greeting()
            yield caller
        finally:
            following.cancel()


class SimulatedCaller:
    """The caller's end of one conversation."""

    def __init__(
        self,
        conversation: Conversation,
        engine: Engine,
        voice: CallerVoice | None,
        timeout_s: float,
    ) -> None:
        self.exchanges = [Exchange(None)]
        self._conversation = conversation
        self._scheduler = engine.scheduler
        # Another server cannot be seen to keep up, so it gets every line in real time.
        self._is_upstream = bool(engine.settings.upstream)
        self._voice = voice
        self._timeout_s = timeout_s
        self._changed = asyncio.Event()
        self._has_given_up = False
        self._in_turn = False
        self._awaits_reply = False
        self._is_replying = False
        self._is_timing = False
        self._running_tools = 0

    @property
    def is_over(self) -> bool:
        """Whether the assistant has ended the call, or has stopped answering."""
        return self._has_given_up or self.exchanges[-1].ending != "open"

    async def hear_greeting(self) -> None:
        """Have the greeting said, if there is one."""
        await self._configure(timed=False)
        self._conversation.set_connected(False)
        self._conversation.greet()
        async with self._giving_up():
            await self._wait_until_quiet()

    async def say(self, line: str, *, timed: bool = False) -> Exchange:
        """Say a line, and wait for all of its reply.

        Keys that end in `#` are pressed, and an empty line waits for the assistant to speak.
        """
        line = line.strip()
        timed = timed or self._is_upstream
        is_keyed = _KEYPAD_ENTRY.fullmatch(line)
        speech = await self._voice.speak(line) if self._voice and line and not is_keyed else None
        self.exchanges.append(Exchange(line))
        # The line's limits run on real time, so a slow machine must not pass for a silent caller.
        self._conversation.set_connected(not line)
        async with self._giving_up():
            if timed and line:
                await self._start_timing()
            self._awaits_reply = speech is None or self._is_upstream
            if speech is not None:
                await self._speak(speech)
            elif is_keyed:
                for key in line:
                    self._conversation.press(key)
            elif line:
                self._conversation.add(events.Item(new_id("item"), "user", line))
                await self._conversation.respond()
            await self._wait_until(lambda: not (self._is_timing and self._is_busy))
            if timed:
                await self._stop_timing()
            if speech is not None:
                await self._finish_turn()
            await self._wait_until_quiet()
        self._conversation.set_connected(False)
        return self.exchanges[-1]

    async def follow_events(self) -> None:
        """Note each of the conversation's events, until it is closed."""
        async for event in self._conversation.events():
            self._note(event, self.exchanges[-1])
            self._changed.set()

    @property
    def _is_busy(self) -> bool:
        is_answering = self._awaits_reply or self._is_replying or self._running_tools > 0
        return (self._in_turn or is_answering) and not self.is_over

    def _note(self, event: events.Event, exchange: Exchange) -> None:
        match event:
            case events.SpeechStarted():
                self._in_turn = True
            case events.SpeechStopped():
                self._in_turn = False
            case events.TurnCommitted(item):
                exchange.items[item.id] = item
                self._awaits_reply |= not self._is_upstream  # its transcripts may come late
            case events.ItemDeleted(item_id):
                exchange.items.pop(item_id, None)
            case events.ReplyStarted():
                self._awaits_reply = False
                self._is_replying = True
            case events.TurnTimed(timing) if self._is_timing:
                exchange.latency_ms = timing.latency_ms
                self._is_timing = False
            case events.ToolStarted():
                self._running_tools += 1
            case events.ToolFinished(call, output, failed):
                self._running_tools -= 1
                exchange.tools.append(ToolUse(call.name, arguments_of(call), output, failed))
            case events.ReplyEnded(item, error=error):
                self._is_replying = False
                if item.text:
                    exchange.items[item.id] = item
                if error:
                    exchange.errors.append(str(error))
            case events.HungUp():
                exchange.ending = "hang_up"
            case events.Transferred():
                exchange.ending = "transfer"
            case events.Failed(error):
                self._awaits_reply = False
                exchange.errors.append(str(error))

    async def _configure(self, *, timed: bool) -> None:
        conversation = self._conversation
        listening = replace(conversation.listening, in_real_time=timed, cancel_echo=False)
        replying = replace(conversation.replying, spoken=timed and self._voice is not None)
        await conversation.configure(listening, replying)

    async def _start_timing(self) -> None:
        await self._configure(timed=True)
        # A real caller would have been listening to the last reply, while the models caught up.
        await self._wait_for_models(until_s=time.monotonic() + self._timeout_s / 2)
        self._is_timing = True

    async def _stop_timing(self) -> None:
        self._is_timing = False
        await self._configure(timed=False)

    async def _speak(self, speech: Samples) -> None:
        """Send a line's sound. If it is timed, silence follows in real time until its answer."""
        is_timed = self._is_timing
        samples = np.pad(speech, (LEAD_IN_FRAMES * FRAME_SAMPLES, -len(speech) % FRAME_SAMPLES))
        samples += np.resize(ROOM_NOISE, len(samples))
        due_s = time.monotonic()
        for frame in samples.reshape(-1, FRAME_SAMPLES):
            await self._send(frame)
            if self._is_upstream:
                due_s += FRAME_S
                await asyncio.sleep(due_s - time.monotonic())
            elif is_timed:
                due_s = await self._wait_for_models(until_s=due_s + FRAME_S)
        self._is_timing = is_timed  # an answer to the first part of the line is not the answer
        quiet_frames = 0
        while self._is_timing and (self._is_busy or quiet_frames < SETTLING_FRAMES):
            due_s += FRAME_S
            await asyncio.sleep(due_s - time.monotonic())
            await self._send(ROOM_NOISE[:FRAME_SAMPLES])
            quiet_frames += 1

    async def _finish_turn(self) -> None:
        """Send silence until the turn has ended and can no longer go on, so that actions run."""
        quiet_frames = 0
        while quiet_frames < SETTLING_FRAMES and not self.is_over:
            await self._send(ROOM_NOISE[:FRAME_SAMPLES])
            quiet_frames = 0 if self._in_turn else quiet_frames + 1

    async def _send(self, frame: Samples) -> None:
        await self._conversation.hear(frame)
        await asyncio.sleep(0)

    async def _wait_for_models(self, until_s: float) -> float:
        """Wait while a model has work, but not past `until_s`. Return when the wait ended."""
        await _pass_loop()
        while self._scheduler.depth and time.monotonic() < until_s:
            await asyncio.sleep(POLL_S)
            await _pass_loop()
        return min(time.monotonic(), until_s)

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        await _pass_loop()
        while not condition():
            self._changed.clear()
            await self._changed.wait()
            await _pass_loop()

    async def _wait_until_quiet(self) -> None:
        await self._wait_until(lambda: not self._is_busy)

    @asynccontextmanager
    async def _giving_up(self) -> AsyncIterator[None]:
        """End the call with an error if the block outlasts the timeout."""
        try:
            async with asyncio.timeout(self._timeout_s):
                yield
        except TimeoutError:
            self._has_given_up = True
            self.exchanges[-1].errors.append(f"No whole reply came in {self._timeout_s:g} s.")


async def _pass_loop() -> None:
    for _ in range(LOOP_PASSES):
        await asyncio.sleep(0)
