"""One reply, made of the upstream's responses before and after each round of tools."""

import asyncio
import time
from base64 import b64decode
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal

from quickturn.audio import wire
from quickturn.audio.resampler import Resampler
from quickturn.audio.samples import Samples
from quickturn.conversation import events
from quickturn.conversation.line import Line
from quickturn.conversation.options import Replying
from quickturn.conversation.playback import Playback
from quickturn.conversation.tools.loop import MAX_CALLS, MAX_ROUNDS
from quickturn.conversation.tools.toolbox import Outcome
from quickturn.conversation.upstream import spelling
from quickturn.conversation.upstream.link import RATE, SILENT_S, Frame, Link
from quickturn.conversation.upstream.mirror import Entry
from quickturn.conversation.upstream.tools import UpstreamTools
from quickturn.models.chat import Finish, ToolCall
from quickturn.runtime.spans import Served, Trace
from quickturn.tts.visemes import Viseme


@dataclass(frozen=True)
class Means:
    """What the replies of one conversation share."""

    link: Link
    line: Line
    tools: UpstreamTools
    emit: Callable[[events.Event], None]
    said: Callable[[], Awaitable[str]]  # the user's last words, once they are known
    run: Callable[["Reply", Sequence[ToolCall]], Awaitable[list[Outcome]]]  # outlives the reply


class Reply:
    def __init__(self, means: Means, entry: Entry, options: Replying, since_s: float) -> None:
        self.entry, self.options = entry, options
        self.sound = Playback(means.line, options.sample_rate, means.emit)
        self.frames: asyncio.Queue[Frame] = asyncio.Queue()  # of its responses
        self.request_id: str | None = None  # of a `response.create` that has no response yet
        self.response_id: str | None = None  # of the response that is running
        self.client_calls: list[tuple[str, ToolCall]] = []  # with their upstream items' ids
        self.cancelled = False
        self._means, self.trace, self.since_s = means, Trace(), since_s
        self.trace.served = Served("upstream")
        self._resampler = Resampler(RATE, options.sample_rate)
        self._waiting = ExitStack()
        self._timed = False
        self._filled_s: float | None = None
        self._start_s = 0.0  # of the current response, in this reply's audio
        self._finish = Finish("stop")

    async def make(self, calls: Sequence[ToolCall], *, begun: bool) -> Finish:
        """`calls` run before the model is asked. A reply has `begun` if the upstream started it."""
        tools, options = self._means.tools, self.options
        for round in range(MAX_ROUNDS + 1):
            say = options.say
            if round == MAX_ROUNDS:
                tools.decline(calls, "Too many calls.")
                say = tools.apology
            elif round and (question := await tools.doubt(calls, self._means.said)):
                say = question
            elif calls:
                with self.trace.span("lookup"):
                    outcomes = await self._means.run(self, calls)
                if all(outcome.say for outcome in outcomes):
                    say = " ".join(dict.fromkeys(str(outcome.say) for outcome in outcomes))
                options = replace(options, tools=replace(options.tools, choice="auto"))
            if self.client_calls:
                break
            if round or not begun:
                self._request(options, say)
            if not (calls := await self._follow()) or say:
                break
        self._add(self._resampler.flush())
        await self.sound.sent()
        return self._finish

    def _request(self, options: Replying, say: str) -> None:
        link = self._means.link
        response = spelling.response(options, self._means.tools.offered(options))
        if say:
            response |= spelling.verbatim(say, to_quickturn=link.is_quickturn)
        response["metadata"] = {"reply": self.entry.item.id}
        self.request_id = link.send("response.create", response=response)

    async def _follow(self) -> list[ToolCall]:
        """Relay one response. Returns its calls to the assistant's tools."""
        link, self._start_s = self._means.link, self.sound.duration_s
        with self._waiting:
            self._waiting.enter_context(self.trace.span("model"))
            while True:
                try:
                    async with asyncio.timeout(SILENT_S):
                        frame = await self.frames.get()
                except TimeoutError:
                    raise link.failure(f"said nothing for {SILENT_S} s") from None
                if frame["type"] == "error":
                    raise link.failure("refused to answer", frame["error"])
                if frame["type"] == "response.done":
                    return self._done(frame["response"])
                self._relay(frame)

    def _relay(self, frame: Frame) -> None:
        emit, entry = self._means.emit, self.entry
        match frame["type"]:
            case "response.output_item.added" if frame["item"].get("type") == "message":
                entry.parts[frame["item"]["id"]] = self.sound.duration_s
                if entry.item.text:
                    self._write(" ")
            case "response.output_audio.delta":
                samples = wire.decode(b64decode(frame["delta"]), "pcm16")
                self._add(self._resampler.push(samples))
                if self._filled_s is None:
                    self._time()
            case "response.output_audio_transcript.delta":
                self._write(frame["delta"])
            case "response.output_text.delta":
                self._write(frame["delta"])
                self._time()
            case "quickturn.visemes":
                shift_ms = self._start_s * 1000
                times = [(v["viseme"], v["start_ms"], v["end_ms"]) for v in frame["visemes"]]
                shapes = (Viseme(name, a + shift_ms, b + shift_ms) for name, a, b in times)
                emit(events.ReplyVisemes(tuple(shapes)))
            case "quickturn.filler":
                self._filled_s = self._filled_s or time.monotonic()
                emit(events.FillerStarted(frame["text"], frame["duration_ms"]))
            case "quickturn.turn.timing" if self._filled_s:  # only it knows where its filler ends
                self._time(after_s=(frame["latency_ms"] - frame["perceived_ms"]) / 1000)
            case "quickturn.response.paused":
                emit(events.ReplyPaused())
            case "quickturn.response.resumed":
                emit(events.ReplyResumed())

    def _write(self, text: str) -> None:
        self.entry.item = replace(self.entry.item, text=self.entry.item.text + text)
        self._means.emit(events.ReplyText(text))

    def _add(self, samples: Samples) -> None:
        if len(samples):
            self.sound.add(samples)
            self.entry.duration_s = self.sound.duration_s

    def _time(self, after_s: float = 0) -> None:
        if not self._timed:
            self._timed = True
            now_s = time.monotonic()
            first_s = self._filled_s or now_s
            timing = self.trace.timing(self.since_s, max(first_s + after_s, now_s))
            self._means.emit(events.TurnTimed(timing, (first_s - self.since_s) * 1000))

    def _done(self, response: Frame) -> list[ToolCall]:
        status, usage = response.get("status", "completed"), response.get("usage") or {}
        if status == "failed":
            cause = (response.get("status_details") or {}).get("error")
            raise self._means.link.failure("failed", cause)
        reason: Literal["stop", "length"] = "stop" if status == "completed" else "length"
        read = self._finish.prompt_tokens + (usage.get("input_tokens") or 0)
        written = self._finish.completion_tokens + (usage.get("output_tokens") or 0)
        self._finish, ours = Finish(reason, read, written), list[ToolCall]()
        clients, tools = {spec.name for spec in self.options.tools.specs}, self._means.tools
        for item in response.get("output") or () if status == "completed" else ():
            if item.get("type") == "function_call":
                call = ToolCall(item["name"], item["arguments"], item["call_id"])
                if call.name in clients:
                    self.client_calls.append((item["id"], call))
                elif tools.may_call(call, self.options) and len(ours) < MAX_CALLS:
                    ours.append(call)
                else:
                    tools.decline([call], "There is no such tool, or there are too many calls.")
        return ours
