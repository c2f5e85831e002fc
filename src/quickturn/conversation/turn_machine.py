"""When a turn starts, pauses and ends. It runs on audio time alone: no I/O and no clock."""

import math
from collections import deque
from enum import Enum, auto
from statistics import median_low

from quickturn.models.recognition.silero import FRAME_MS

START_MS = 96
SETTLE_MS = 192  # of silence after a sound that was too short to start a turn
# Silero reports speech for up to 400 ms after it stops; the fall in level shows the end at once.
QUIET_DB = 27  # a frame this far below the loudest of the last few seconds is quiet,
SOFT_WORD_MS = 192  # unless such frames go on for longer than a word takes to fade
NOISE_MARGIN_DB = 6  # a frame this close to the background is quiet too,
LOUD_DB = 14  # unless it is also this close to the loudest
RISE = 0.1  # in probability: the detector hears a new sound that the level does not show,
FAINT_SOUND_MS = 320  # which holds the turn open for at most this long
LEVEL_FRAMES = 3000 // FRAME_MS
NOISE_FRAMES = 300 // FRAME_MS
HYSTERESIS = 0.7  # speech goes on down to this share of the threshold
STIR_SHARE = 0.6  # and a reply pauses at this share, which a word's first frame often reaches
MAX_TURN_MS = 120_000


class Signal(Enum):
    STIRRED = auto()  # the first sound over a reply; STARTED or SETTLED follows
    SETTLED = auto()
    STARTED = auto()
    PAUSED = auto()
    RESUMED = auto()
    ENDED = auto()


class TurnMachine:
    """STARTED, then PAUSED and RESUMED by turns, then ENDED when a pause outlasts its wait."""

    def __init__(self) -> None:
        self.threshold = 0.5
        self.default_wait_ms = 1500.0  # holds for each pause until `set_wait`
        self.replying = False
        self.now_ms = 0
        self.start_ms = 0
        self.voice_end_ms = 0
        self.silence_before_ms = 0  # between the last turn's voice and this one's
        self.in_turn = False
        self.stirred_ms: int | None = None  # when a sound that is not yet a turn was last heard
        self._wait_ms: float | None = None  # set only in a pause
        self._speech_ms = 0  # the current run of speech, loud or not
        self._soft_ms = 0  # the end of that run that was quiet
        self._lowest = 1.0  # the detector's probability, over this pause
        self._faint_ms = 0  # speech in it that is no louder than the background
        self._levels: deque[float] = deque(maxlen=LEVEL_FRAMES)
        self._noise: deque[float] = deque([-math.inf], maxlen=NOISE_FRAMES)

    @property
    def clarity_db(self) -> float:
        """How far this turn's voice stands above the background."""
        return max(self._levels, default=0) - median_low(self._noise)

    def push(self, probability: float, level_db: float) -> Signal | None:
        """Take the next frame."""
        self.now_ms += FRAME_MS
        voiced = self._is_voiced(probability, level_db)
        self._follow_faint_sound(probability)
        if not self.in_turn:
            if self._speech_ms < START_MS:
                return self._stir(probability >= self.threshold * STIR_SHARE)
            self.in_turn, self.stirred_ms = True, None
            self.start_ms = self.now_ms - self._speech_ms
            self.silence_before_ms = self.start_ms - self.voice_end_ms
            self.voice_end_ms = self.now_ms
            return Signal.STARTED
        paused = self._wait_ms is not None
        if self.now_ms - self.start_ms >= MAX_TURN_MS and paused:
            return self.end()
        if voiced and self.now_ms - self.start_ms < MAX_TURN_MS:
            self.voice_end_ms, self._wait_ms = self.now_ms, None
            return Signal.RESUMED if paused else None
        if not paused:
            self._wait_ms = self.default_wait_ms
            return Signal.PAUSED
        return self._end_if_due()

    def set_wait(self, wait_ms: float) -> Signal | None:
        """How long the current pause must last to end the turn."""
        if self._wait_ms is not None:
            self._wait_ms = wait_ms
        return self._end_if_due()

    def end(self) -> Signal:
        self.in_turn, self._wait_ms, self._speech_ms = False, None, 0
        self.stirred_ms = None
        self._levels.clear()
        return Signal.ENDED

    def _stir(self, sounding: bool) -> Signal | None:
        last_ms = self.stirred_ms
        if sounding and self.replying:
            self.stirred_ms = self.now_ms
            return Signal.STIRRED if last_ms is None else None
        if last_ms is not None and self.now_ms - last_ms >= SETTLE_MS:
            self.stirred_ms = None
            return Signal.SETTLED
        return None

    def _end_if_due(self) -> Signal | None:
        if self._wait_ms is None or self._soft_ms or 0 < self._faint_ms <= FAINT_SOUND_MS:
            return None
        return self.end() if self.now_ms - self.voice_end_ms >= self._wait_ms else None

    def _follow_faint_sound(self, probability: float) -> None:
        """The detector's lag only fades. If it rises in a pause, it hears a last "s" or a word."""
        paused = self._wait_ms is not None
        self._lowest = min(self._lowest, probability) if paused else 1
        rose = self._faint_ms or probability > self._lowest + RISE
        self._faint_ms = self._faint_ms + FRAME_MS if paused and rose and self._speech_ms else 0

    def _is_voiced(self, probability: float, level_db: float) -> bool:
        if probability < self.threshold * (HYSTERESIS if self._speech_ms else 1):
            self._speech_ms = self._soft_ms = 0
            self._noise.append(level_db)
            if not self.in_turn:
                self._levels.clear()
            return False
        self._levels.append(level_db)
        self._speech_ms += FRAME_MS
        loudest = max(self._levels)
        if level_db < min(median_low(self._noise) + NOISE_MARGIN_DB, loudest - LOUD_DB):
            self._soft_ms = 0
            return False
        self._soft_ms = self._soft_ms + FRAME_MS if level_db < loudest - QUIET_DB else 0
        return not 0 < self._soft_ms <= SOFT_WORD_MS
