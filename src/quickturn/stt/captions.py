"""Live captions: audio in; text that will not change, and a guess at what follows it, out."""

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
from quickturn.stt import transcriber
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.speech_frames import FRAME_S
from quickturn.stt.stability import MAX_WINDOW_FRAMES, PAUSE_FRAMES, CaptionWindow, Moment
from quickturn.text.languages import is_spaced

STEP_S = 0.19  # of audio between updates, at least
# When updates are slow they are made less often, and so leave a share of the cores to others.
BUSY_SHARE, LONGEST_STEP_S = 0.6, 3.0
PATIENCE_S = 0.3  # an update in mid-speech takes its turn among text requests for this long
BACKLOG_FRAMES = 2 * MAX_WINDOW_FRAMES
# When no audio has come for this long after the last was due, the microphone is muted.
MUTED_S, LONGEST_PACKET_S = 1.0, 5.0
TAIL_CHARACTERS = 16
TRIM_EVERY_S = 10.0  # in a pause, as the next update takes longer for it


@dataclass(frozen=True)
class Caption:
    committed: tuple[TimedWord, ...]  # new since the last caption, timed from the stream's start
    tentative: str  # it replaces the last caption's
    language: str
    utterance_ended: bool
    heard_s: float  # how far into the stream it reaches
    flushed: bool = False  # it answers a `flush`, as exactly one caption does

    @property
    def text(self) -> str:
        return text_of(self.committed)


class Captioner:
    """Feed it with `hear`, while another task reads `captions`, which does the work."""

    def __init__(
        self,
        recogniser: Recogniser,
        detector: SpeechDetector,
        scheduler: Scheduler,
        hearing: RecognitionOptions,
    ) -> None:
        self._recogniser, self._detector, self._scheduler = recogniser, detector, scheduler
        self._window = CaptionWindow(NO_HINTS)
        self.configure(hearing)
        self._changed, self._room = asyncio.Event(), asyncio.Event()
        self._stops: deque[tuple[int, bool]] = deque()  # frames, and whether `flush` named them
        self._cleared: int | None = None
        self._finished = False
        self._samples = 0
        self._owed_samples = 0  # silence that filled out a frame, which is not the stream's own
        self._packet_s = self._cost_s = self._trimmed_s = 0.0
        self._last = transcriber.NO_WORD  # the end of the committed text
        self._tentative = ""
        self._in_utterance = self._spoke = False  # words of it have been shown; committed

    @classmethod
    async def open(cls, models: ModelRegistry, hearing: RecognitionOptions) -> Self:
        recogniser = await models.recogniser(*hearing.languages)
        detector = (await models.voice_activity()).stream_of_anyone()
        return cls(recogniser, detector, models.scheduler, hearing)

    def configure(self, hearing: RecognitionOptions) -> None:
        """An utterance that has committed words keeps its language."""
        self._window.hints = replace(hearing, to_english=False).hints(self._recogniser)
        self._window.gap_s = None if hearing.pause_ms is None else hearing.pause_ms / 1000
        self._script = transcriber.chinese_script([hearing.script, *hearing.languages])

    async def hear(self, samples: Samples) -> None:
        """Holds back a sender who is far ahead of recognition."""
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
        self._cleared = self._whole_frames()

    def finish(self) -> None:
        """There is no more audio. `captions` ends after the last words."""
        self._stop(flushed=False)
        self._finished = True

    async def captions(self) -> AsyncGenerator[Caption]:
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
                    await self._more_audio()
        finally:
            self._finished = True
            self._room.set()

    def _push(self, samples: Samples) -> None:
        self._samples += len(samples)
        for frame, probability in self._detector.push(samples):
            self._window.audio.add(frame, probability)
        self._changed.set()

    def _whole_frames(self) -> int:
        self._push(filling := silence(-self._samples % FRAME_SAMPLES))
        self._owed_samples += len(filling)
        return self._window.audio.end

    def _stop(self, *, flushed: bool) -> None:
        self._stops.append((self._whole_frames(), flushed))

    async def _more_audio(self) -> None:
        if self._changed.is_set():
            return
        speaking = self._window.moment() is not None
        try:
            async with asyncio.timeout(self._packet_s + MUTED_S if speaking else None):
                await self._changed.wait()
        except TimeoutError:
            if not self._changed.is_set():
                self._stop(flushed=False)

    async def _update(self) -> Caption | None:
        window = self._window
        stop, flushed = self._stops[0] if self._stops else (None, False)
        if self._cleared is not None and (stop is None or stop > self._cleared):
            cleared, self._cleared = self._cleared, None
            window.restart(cleared)
            self._changed.set()  # audio may have come since
            return self._caption([], True, cleared, flushed=False)
        words, ended, frame = list[TimedWord](), self._in_utterance or stop is not None, stop
        if moment := window.moment(stop):
            step_s = min(max(STEP_S, self._cost_s / BUSY_SHARE), LONGEST_STEP_S)
            if window.is_due(moment, round(step_s / FRAME_S)):
                await self._recognise(moment)
            (words, ended), frame = window.settle(moment), moment.end
            if ended:
                self._changed.set()  # the next utterance may be there already
        if stopped := ended and stop is not None and frame == stop:
            window.restart(self._stops.popleft()[0])
        frame = window.audio.end if frame is None else frame
        return self._caption(words, ended, frame, flushed=flushed and stopped)

    async def _recognise(self, moment: Moment) -> None:
        clip, samples, hints = self._window.question(moment)
        waiting = moment.ends_utterance or moment.pause_frames >= PAUSE_FRAMES
        behind = self._window.audio.end - moment.end > MAX_WINDOW_FRAMES // 2
        started_s = time.monotonic()

        def urgency() -> Urgency:
            if behind or (not waiting and time.monotonic() < started_s + PATIENCE_S):
                return Urgency.REQUEST
            return Urgency.TURN if waiting else Urgency.CALL

        heard = await self._scheduler.run(self._recogniser.recognise(samples, hints), urgency)
        self._cost_s += (time.monotonic() - started_s - self._cost_s) / 2
        await transcriber.load_script_converters(heard.language)
        self._window.answer(clip, heard)
        self._changed.set()  # it may be due again at once

    def _caption(
        self, words: Sequence[TimedWord], ended: bool, frame: int, *, flushed: bool
    ) -> Caption | None:
        committed, tentative = self._written(words, ended)
        self._in_utterance |= bool(committed or tentative)
        ended &= self._in_utterance or flushed
        if not (committed or ended or tentative != self._tentative):
            return None
        self._tentative = tentative
        if ended:
            self._in_utterance = self._spoke = False
        heard_s = round(frame * FRAME_S - self._owed_samples / LISTENING_RATE, 3)
        return Caption(committed, tentative, self._window.language, ended, heard_s, flushed)

    def _written(
        self, words: Sequence[TimedWord], ended: bool
    ) -> tuple[tuple[TimedWord, ...], str]:
        language = self._window.language
        committed: list[TimedWord] = []
        for word in transcriber.write_words(words, language, self._script, self._last):
            word = word.shifted(-self._owed_samples / LISTENING_RATE)
            start_s = round(max(word.start_s, self._last.end_s), 3)
            text = word.text if self._last.text else word.text.lstrip()
            opening = not (committed or self._spoke)
            if opening and word.is_punctuation and not text[:1].isspace():
                continue  # it would have closed the last utterance
            if opening and not is_spaced(language):
                text = text.lstrip()
            word = replace(
                word, text=text, start_s=start_s, end_s=round(max(word.end_s, start_s), 3)
            )
            committed.append(word)
            self._last = replace(word, text=(self._last.text + text)[-TAIL_CHARACTERS:])
        self._spoke |= bool(committed)
        if ended and self._spoke and (mark := transcriber.closing_mark(self._last.text, language)):
            committed.append(TimedWord(mark, self._last.end_s, self._last.end_s))
            self._last = replace(self._last, text=self._last.text + mark)
        tail = transcriber.write_words(self._window.tentative, language, self._script, self._last)
        return tuple(committed), text_of(tail) if self._last.text else text_of(tail).lstrip()
