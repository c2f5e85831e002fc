"""Live captions: audio in; text that will not change, and a guess at what follows it, out.

This module paces the recogniser and writes the captions. `stability` decides what to commit.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of, silence
from quickturn.models.recogniser import NO_HINTS, Recogniser, TimedWord, text_of
from quickturn.models.registry import ModelRegistry
from quickturn.models.silero import FRAME_SAMPLES, SpeechDetector
from quickturn.runtime import machine
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.speech_frames import FRAME_S
from quickturn.stt.stability import MAX_WINDOW_FRAMES, CaptionWindow, UpdateExtent
from quickturn.stt.transcriber import (
    NO_WORD,
    chinese_script,
    closing_mark,
    load_script_converters,
    write_words,
)
from quickturn.text.languages import is_spaced

STEP_S = 0.19  # of audio between updates, at least
# When updates are slow they are made less often, and so leave a share of the cores to others.
BUSY_SHARE = 0.6
LONGEST_STEP_S = 3.0
LOW_PRIORITY_S = 0.3  # an update in mid-speech takes its turn among text requests for this long
BACKLOG_FRAMES = 2 * MAX_WINDOW_FRAMES
MUTED_S = 1.0  # when no audio has come for this long after it was due, the microphone is muted
LONGEST_PACKET_S = 5.0
TAIL_CHARACTERS = 16
TRIM_EVERY_S = 10.0  # the heap is trimmed in a pause, as the next update takes longer for it


@dataclass(frozen=True)
class Caption:
    """One update of a stream's captions."""

    committed: tuple[TimedWord, ...]  # new since the last caption, timed from the stream's start
    tentative: str  # it replaces the last caption's
    language: str
    utterance_ended: bool
    heard_s: float  # how far into the stream it reaches
    flushed: bool = False  # it answers a `flush`, as exactly one caption does

    @property
    def text(self) -> str:
        """The newly committed text."""
        return text_of(self.committed)


class Captioner:
    """Captions one stream. Feed it with `hear`, while another task reads `captions`.

    The recogniser runs only while `captions` is being read.
    """

    def __init__(
        self,
        recogniser: Recogniser,
        detector: SpeechDetector,
        scheduler: Scheduler,
        options: RecognitionOptions,
    ) -> None:
        self._recogniser = recogniser
        self._detector = detector
        self._scheduler = scheduler
        self._window = CaptionWindow(NO_HINTS)
        self.configure(options)
        self._changed = asyncio.Event()  # an update may be due
        self._room = asyncio.Event()  # the backlog may have shrunk
        # The frames at which an utterance must end, and whether a `flush` asked for each.
        self._stops: deque[tuple[int, bool]] = deque()
        self._cleared_at: int | None = None
        self._finished = False
        self._samples = 0
        self._padding_samples = 0  # silence that filled out a frame, which is not the stream's own
        self._packet_s = 0.0  # the length of the last audio that came
        self._update_cost_s = 0.0  # a moving average
        self._trimmed_s = 0.0
        self._tail = NO_WORD  # the end of the committed text
        self._tentative = ""
        self._utterance_shown = False  # a caption has had words of this utterance
        self._utterance_committed = False  # and some of them were committed

    @classmethod
    async def open(cls, models: ModelRegistry, options: RecognitionOptions) -> Self:
        """Load the models for the options' languages, and make a captioner with them."""
        recogniser = await models.live_recogniser(*options.languages)
        detector = (await models.voice_activity()).stream_of_anyone()
        return cls(recogniser, detector, models.scheduler, options)

    def configure(self, options: RecognitionOptions) -> None:
        """Change the options. An utterance that has committed words keeps its language."""
        self._window.hints = replace(options, to_english=False).hints(self._recogniser)
        self._window.gap_s = None if options.pause_ms is None else options.pause_ms / 1000
        self._script = chinese_script([options.script, *options.languages])

    async def hear(self, samples: Samples) -> None:
        """Add audio at 16 kHz. It waits if the sender is far ahead of recognition."""
        self._packet_s = min(len(samples) / LISTENING_RATE, LONGEST_PACKET_S)
        for index, block in enumerate(blocks_of(samples)):
            if index:
                await asyncio.sleep(0)
            while len(self._window.audio) > BACKLOG_FRAMES and not self._finished:
                self._room.clear()
                await self._room.wait()
            if not self._finished:
                self._push(block)

    def flush(self) -> None:
        """End the utterance here, with no wait for a pause."""
        self._stop(flushed=True)

    def clear(self) -> None:
        """Forget the audio whose words are not yet committed."""
        self._cleared_at = self._pad_last_frame()

    def finish(self) -> None:
        """Say that there is no more audio. `captions` ends after the last words."""
        self._stop(flushed=False)
        self._finished = True

    async def captions(self) -> AsyncGenerator[Caption]:
        """Recognise the audio as it comes, and yield a caption whenever the text changes."""
        try:
            while self._stops or not self._finished:
                self._changed.clear()
                if caption := await self._update():
                    yield caption
                    if caption.utterance_ended and caption.heard_s > self._trimmed_s + TRIM_EVERY_S:
                        self._trimmed_s = caption.heard_s
                        await asyncio.to_thread(machine.trim_heap)
                self._room.set()
                if not (self._stops or self._finished):
                    await self._wait_for_audio()
        finally:
            self._finished = True
            self._room.set()

    def _push(self, samples: Samples) -> None:
        self._samples += len(samples)
        for frame, probability in self._detector.push(samples):
            self._window.audio.add(frame, probability)
        self._changed.set()

    def _pad_last_frame(self) -> int:
        """Fill out the last frame with silence, and return the number of the next."""
        padding = silence(-self._samples % FRAME_SAMPLES)
        self._push(padding)
        self._padding_samples += len(padding)
        return self._window.audio.end

    def _stop(self, *, flushed: bool) -> None:
        self._stops.append((self._pad_last_frame(), flushed))

    async def _wait_for_audio(self) -> None:
        """Wait for a change, and end the utterance if the microphone has been muted."""
        if self._changed.is_set():
            return
        speaking = self._window.next_extent() is not None
        try:
            async with asyncio.timeout(self._packet_s + MUTED_S if speaking else None):
                await self._changed.wait()
        except TimeoutError:
            if not self._changed.is_set():
                self._stop(flushed=False)

    async def _update(self) -> Caption | None:
        """Bring the window up to date, and return a caption if there is anything new to show."""
        window = self._window
        stop, flushed = self._stops[0] if self._stops else (None, False)
        cleared_at = self._cleared_at
        if cleared_at is not None and (stop is None or stop > cleared_at):
            self._cleared_at = None
            window.restart(cleared_at)
            self._changed.set()  # audio may have come since
            return self._caption([], cleared_at, ended=True, flushed=False)

        if extent := window.next_extent(stop):
            step_s = min(max(STEP_S, self._update_cost_s / BUSY_SHARE), LONGEST_STEP_S)
            if window.is_due(extent, round(step_s / FRAME_S)):
                await self._recognise(extent)
            words, ended = window.settle(extent)
            frame = extent.end
            if ended:
                self._changed.set()  # the next utterance may be there already
            elif extent.held_at and not words:  # any words are shown first
                await self._look_past(extent, stop)
            elif extent.held_at:
                self._changed.set()
        else:
            words = []
            ended = self._utterance_shown or stop is not None
            frame = window.audio.end if stop is None else stop

        reached_stop = ended and frame == stop
        if reached_stop:
            self._stops.popleft()
            window.restart(frame)
        return self._caption(words, frame, ended=ended, flushed=flushed and reached_stop)

    async def _recognise(self, extent: UpdateExtent) -> None:
        clip, samples, hints = self._window.request(extent)
        behind = self._window.audio.end - extent.end > MAX_WINDOW_FRAMES // 2
        started_s = time.monotonic()

        def urgency() -> Urgency:
            if behind:
                return Urgency.REQUEST
            if extent.is_paused:
                return Urgency.TURN
            is_overdue = time.monotonic() >= started_s + LOW_PRIORITY_S
            return Urgency.CALL if is_overdue else Urgency.REQUEST

        heard = await self._recogniser.hear(samples, hints, self._scheduler, urgency)
        self._update_cost_s += (time.monotonic() - started_s - self._update_cost_s) / 2
        await load_script_converters(heard.language)
        self._window.accept(clip, heard)
        self._changed.set()  # it may be due again at once

    async def _look_past(self, extent: UpdateExtent, stop: int | None) -> None:
        """Tell the language after the pause that holds an extent, if enough has been said."""
        assert extent.held_at
        if request := self._window.look_past(extent.held_at, stop):
            look, samples, hints = request
            heard = await self._recogniser.hear(samples, hints, self._scheduler, Urgency.TURN)
            self._window.accept_look(look, heard)
        if self._window.next_extent(stop) != extent:
            self._changed.set()

    def _caption(
        self, words: Sequence[TimedWord], frame: int, *, ended: bool, flushed: bool
    ) -> Caption | None:
        committed = self._write_committed(words, ended)
        tentative = self._write_tentative()
        if committed or tentative:
            self._utterance_shown = True
        ended = ended and (self._utterance_shown or flushed)
        if not (committed or ended or tentative != self._tentative):
            return None
        self._tentative = tentative
        if ended:
            self._utterance_shown = False
            self._utterance_committed = False
        heard_s = round(frame * FRAME_S - self._padding_samples / LISTENING_RATE, 3)
        return Caption(committed, tentative, self._window.language, ended, heard_s, flushed)

    def _write_committed(self, words: Sequence[TimedWord], ended: bool) -> tuple[TimedWord, ...]:
        """Spell and time newly settled words so that they follow on from the committed text."""
        language = self._window.language
        committed: list[TimedWord] = []
        for word in write_words(words, language, self._script, self._tail):
            word = word.shifted(-self._padding_samples / LISTENING_RATE)
            text = word.text if self._tail.text else word.text.lstrip()
            if not self._utterance_committed:
                if word.is_punctuation and not text[:1].isspace():
                    continue  # it would have closed the last utterance
                if not is_spaced(language):
                    text = text.lstrip()
            start_s = round(max(word.start_s, self._tail.end_s), 3)
            end_s = round(max(word.end_s, start_s), 3)
            word = replace(word, text=text, start_s=start_s, end_s=end_s)
            committed.append(word)
            self._utterance_committed = True
            self._tail = replace(word, text=(self._tail.text + text)[-TAIL_CHARACTERS:])
        mark = closing_mark(self._tail.text, language)
        if mark and ended and self._utterance_committed:
            committed.append(TimedWord(mark, self._tail.end_s, self._tail.end_s))
            self._tail = replace(self._tail, text=self._tail.text + mark)
        return tuple(committed)

    def _write_tentative(self) -> str:
        window = self._window
        text = text_of(write_words(window.tentative, window.language, self._script, self._tail))
        return text if self._tail.text else text.lstrip()
