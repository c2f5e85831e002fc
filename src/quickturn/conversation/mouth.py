"""The sound of a reply: a filler if it is late, then its words and their mouth shapes."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager
from copy import copy
from dataclasses import dataclass, field
from functools import partial

from quickturn.audio.samples import Samples
from quickturn.conversation.events import Event, FillerStarted
from quickturn.conversation.fillers import LATE_S, FillerChoice
from quickturn.conversation.line import Line
from quickturn.conversation.options import Replying
from quickturn.conversation.phrases import Phrasebook
from quickturn.conversation.playout import Playout
from quickturn.runtime.spans import Trace
from quickturn.tts.synthesiser import Synthesiser
from quickturn.tts.timeline import Timeline

MAX_LEAD_S = 60  # bounds the audio that a rambling model can pile up


@dataclass
class Mouth:
    """What the replies of one conversation share."""

    phrases: Phrasebook
    line: Line
    choice: FillerChoice = field(default_factory=FillerChoice)


class Voicing(Playout):
    def __init__(
        self,
        mouth: Mouth,
        options: Replying,
        trace: Trace,
        emit: Callable[[Event], None],
        gate: Callable[[Callable[[], None]], Awaitable[None]],
    ) -> None:
        """`gate` is given each sending of the answer's sound, to do when the reply is released."""
        super().__init__(mouth.line, options.sample_rate, emit)
        self.timeline: Timeline | None = None
        self.filled_s: float | None = None  # when a filler started
        self._mouth, self._options, self._trace, self._gate = mouth, options, trace, gate
        self._speaker: Synthesiser | None = None
        self._written = False
        self._opening_s = 0.0  # of the filler
        self._started_s = time.monotonic()
        self._expected_s = self._started_s + mouth.phrases.delays.usual_s
        self._extra_s = 0.0
        self._covering: asyncio.TimerHandle | None = None
        self._fillable = options.spoken

    @property
    def answered_s(self) -> float:
        """How much has been played, but for a filler."""
        return max(self.played_s - self._opening_s, 0)

    @asynccontextmanager
    async def speaking(self) -> AsyncIterator[None]:
        """`write` inside it. It ends when everything written has been synthesised."""
        if not self._options.spoken:
            yield
            return
        try:
            self._speaker = speaker = await self._mouth.phrases.speaker(self._options, self._trace)
            self.timeline = speaker.timeline
            async with asyncio.TaskGroup() as group:
                group.create_task(self._speak(speaker))
                yield
                speaker.finish()
        finally:
            self._stop_covering()

    async def write(self, text: str, *, fixed: bool = False) -> None:
        """Nothing follows a fixed phrase."""
        assert self._speaker
        opens, self._written = not self._written, True
        if fixed and opens and (phrase := self._mouth.phrases.recorded(text, self._options)):
            self.timeline = copy(phrase.timeline)
            self._stop_covering()
            await self._gate(partial(self._add_answer, phrase.samples))
        else:
            self._speaker.write(text)

    def expect(self, seconds: float) -> None:
        """Something, such as a tool, is about to hold the answer up for this long."""
        self._expected_s = time.monotonic() + seconds + self._mouth.phrases.delays.usual_s
        if self._covering:
            self._cover(self._expected_s - time.monotonic())

    def excuse(self, seconds: float) -> None:
        """This much of the delay says nothing about the next answer's."""
        self._extra_s += seconds

    def cover_wait(self) -> None:
        """The turn is over and the answer is not ready."""
        if self._fillable:
            self._covering = asyncio.get_running_loop().call_later(LATE_S, self._cover, None)
            self._cover(self._expected_s - time.monotonic())

    def stop(self) -> None:
        self._stop_covering()
        super().stop()

    def _cover(self, wait_s: float | None) -> None:
        """A wait of None has outlasted its prediction."""
        fillers = self._mouth.phrases.fillers(self._options)
        if self._fillable and (filler := self._mouth.choice.pick(fillers, wait_s)):
            self._stop_covering()
            self.filled_s, self._opening_s = time.monotonic(), filler.duration_s
            self._emit(FillerStarted(filler.text, filler.duration_s * 1000))
            self.add(filler.samples, filler.timeline.visemes(0, filler.duration_s))

    def _stop_covering(self) -> None:
        self._fillable = False
        if self._covering:
            self._covering.cancel()

    async def _speak(self, speaker: Synthesiser) -> None:
        async with aclosing(speaker.audio()) as stream:
            async for samples in stream:
                if self.duration_s == self._opening_s:
                    self._stop_covering()
                    waited_s = time.monotonic() - self._started_s
                    self._mouth.phrases.delays.note(waited_s - self._extra_s)
                await self._gate(partial(self._add_answer, samples))
                while self.unplayed_s > MAX_LEAD_S:  # noqa: ASYNC110 (it falls with the clock)
                    await asyncio.sleep(self.unplayed_s - MAX_LEAD_S)

    def _add_answer(self, samples: Samples) -> None:
        assert self.timeline
        if self.duration_s == self._opening_s:
            self.timeline.skip(-self._opening_s)
        end_s = self.duration_s + len(samples) / self._options.sample_rate
        with self._trace.span("lip_sync"):
            visemes = self.timeline.visemes(self.duration_s, end_s)
        self.add(samples, visemes)
