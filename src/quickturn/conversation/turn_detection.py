"""Turn detection."""

import math
import re
from collections import deque
from enum import Enum, auto
from statistics import median_low

from quickturn.models.silero import FRAME_MS
from quickturn.text.languages import HAN_RANGE

# was: The turn machine: when a turn starts, pauses and ends, and what a sound over a reply means.
#
# It is pure. It runs on audio time, with no I/O and no clock. `listener.py` gives it each frame, the
# verdict on words spoken over a reply and the wait for each pause, and acts on the signals.


START_MS = 96  # of speech, to start a turn
ONSET_SHARE = 0.6  # of the threshold, which a word's first frame often reaches
ONSET_TIMEOUT_MS = 192  # of silence after a sound that was too short to be speech
MAX_TURN_MS = 120_000
DEFAULT_WAIT_MS = 1500

# Half a hum can be taken for a word, and "mm-hm" dips in the middle. So words stop a reply only
# after this much speech, or this far into a pause.
BARGE_IN_SPEECH_MS = 450
BARGE_IN_PAUSE_MS = 192
BACKCHANNEL_WAIT_MS = 350  # "Yes, but" goes on sooner than this

# A turn can be reopened until its caller has been silent this long. Of real callers' turns, 2%
# hold a longer pause.
REOPEN_SILENCE_MS = 1500
# It can also be reopened this soon after its end, as nobody answers a reply so quickly.
REOPEN_AFTER_END_MS = 700

# A pause starts when the level drops, because the voice detector reacts up to 400 ms later.
QUIET_DB = 27  # a frame this far below the loudest of the last few seconds is quiet,
SOFT_WORD_MS = 192  # unless such frames go on for longer than a word takes to fade
BACKGROUND_MARGIN_DB = 6  # a frame this close to the background is quiet too,
LOUD_DB = 14  # unless it is also this close to the loudest
RISE = 0.1  # in probability: the detector hears a new sound that the level does not show,
FAINT_SOUND_MS = 320  # which holds the turn open for at most this long
# A breath or a click of the lips often comes before more speech.
BREATH_DB = 6  # it rises this far over the pause's quietest frame and over the background,
INAUDIBLE_DB = 50  # counting nothing this far below the loudest,
AFTER_BREATH_MS = 128  # and holds the turn open until this long after it,
MAX_BREATH_MS = 480  # but never longer than this past its wait
HYSTERESIS = 0.7  # speech goes on down to this share of the threshold
LEVEL_FRAMES = 3000 // FRAME_MS
BACKGROUND_FRAMES = 300 // FRAME_MS

WORDLESS_MS = 1200  # a sound that has held a reply this long without a word is noise
NOISE_GATE_MARGIN_DB = 6


class State(Enum):
    IDLE = auto()
    SPEECH_ONSET = auto()  # a sound over a reply, still too short to be speech
    PENDING_BARGE_IN = auto()  # speech over a reply, whose words will decide
    PENDING_CONTINUATION = auto()  # the same, so soon that it may be the last turn going on
    BACKCHANNEL = auto()  # its words were not meant to stop the reply, unless more follow
    NOISE = auto()  # it has gone on without a word, so the reply plays over it
    IN_TURN = auto()
    JUST_ENDED = auto()  # the turn is being answered, and can still be reopened


PENDING = (State.PENDING_BARGE_IN, State.PENDING_CONTINUATION, State.BACKCHANNEL, State.NOISE)


class Signal(Enum):
    SPEECH_STARTED = auto()  # TURN_STARTED or DISMISSED follows
    TURN_STARTED = auto()
    DISMISSED = auto()
    PAUSED = auto()
    RESUMED = auto()
    TURN_ENDED = auto()


class VoiceGate:
    """Tells voiced frames from quiet ones, by the detector's probability and the level."""

    def __init__(self) -> None:
        self.threshold = 0.5
        self.speech_ms = 0  # the current run of speech, loud or not
        self._soft_ms = 0  # the end of that run that was quiet
        self._faint_ms = 0  # speech in this pause that is no louder than the background
        self._lowest = 1.0  # the detector's probability, over this pause
        self._quietest_db = math.inf  # over this pause
        self._since_breath_ms = math.inf
        self._levels: deque[float] = deque(maxlen=LEVEL_FRAMES)
        self._background: deque[float] = deque([-math.inf], maxlen=BACKGROUND_FRAMES)

    @property
    def clarity_db(self) -> float:
        """How far the voice stands above the background."""
        return max(self._levels, default=0) - median_low(self._background)

    @property
    def hears_faint_sound(self) -> bool:
        """Whether the pause may hold a soft word or a last "s"."""
        return self._soft_ms > 0 or 0 < self._faint_ms <= FAINT_SOUND_MS

    @property
    def hears_breath(self) -> bool:
        return self._since_breath_ms < AFTER_BREATH_MS

    def push(self, probability: float, level_db: float, *, in_speech: bool, paused: bool) -> bool:
        """Take the next frame, and say whether it is voiced."""
        threshold = self.threshold * HYSTERESIS if self.speech_ms else self.threshold
        self._lowest = min(self._lowest, probability) if paused else 1
        self._follow_breath(level_db, paused)
        if probability < threshold:
            self.speech_ms = self._soft_ms = self._faint_ms = 0
            self._background.append(level_db)
            if not in_speech:
                self._levels.clear()
            return False
        self.speech_ms += FRAME_MS
        # The detector's lag only fades, so a rise in a pause is a new sound.
        rose = self._faint_ms or probability > self._lowest + RISE
        self._faint_ms = self._faint_ms + FRAME_MS if paused and rose else 0
        return self._is_loud_enough(level_db)

    def reset(self) -> None:
        self.speech_ms = 0
        self._levels.clear()

    def _follow_breath(self, level_db: float, paused: bool) -> None:
        if not paused:
            self._quietest_db = self._since_breath_ms = math.inf
            return
        self._quietest_db = min(self._quietest_db, level_db)
        inaudible_db = max(self._levels, default=0) - INAUDIBLE_DB
        floor_db = max(self._quietest_db, median_low(self._background), inaudible_db)
        is_breath = level_db > floor_db + BREATH_DB
        self._since_breath_ms = 0 if is_breath else self._since_breath_ms + FRAME_MS

    def _is_loud_enough(self, level_db: float) -> bool:
        self._levels.append(level_db)
        loudest = max(self._levels)
        if level_db < min(median_low(self._background) + BACKGROUND_MARGIN_DB, loudest - LOUD_DB):
            self._soft_ms = 0
            return False
        self._soft_ms = self._soft_ms + FRAME_MS if level_db < loudest - QUIET_DB else 0
        return not 0 < self._soft_ms <= SOFT_WORD_MS


class NoiseGate:
    """Decides which sounds pause a reply in a room that sounds like speech, such as a café.

    Any sound does, until one proves wordless. Then only louder ones do, until the room calms down.
    """

    def __init__(self) -> None:
        self.open_ms = 0  # how long the current sound has paused the reply
        self._threshold_db = -math.inf
        self._recent_db: deque[float] = deque(maxlen=LEVEL_FRAMES)

    def push(self, level_db: float, *, sounding: bool) -> None:
        self._recent_db.append(level_db)
        self._threshold_db = min(self._threshold_db, self._above_the_room_db)
        is_open = sounding and (self.open_ms > 0 or level_db >= self._threshold_db)
        self.open_ms = self.open_ms + FRAME_MS if is_open else 0

    def shut_out_the_room(self) -> None:
        self._threshold_db = self._above_the_room_db
        self.open_ms = 0

    @property
    def _above_the_room_db(self) -> float:
        return max(self._recent_db) + NOISE_GATE_MARGIN_DB


class TurnMachine:
    """Follows one caller through the states above. Each input returns the signals that it caused.

    Speech is a turn at once, or over a reply only when its words say so. A turn ends when a pause
    outlasts its wait.
    """

    def __init__(self) -> None:
        self.voice = VoiceGate()
        self.replying = False  # there is a reply that speech may stop
        self.adaptive = True  # False keeps to a client's fixed wait, and never reopens a turn
        self.default_wait_ms: float = DEFAULT_WAIT_MS  # holds for each pause until `set_wait`

        self.state = State.IDLE
        self.paused = False
        self.now_ms = 0
        self.start_ms = 0  # of the latest speech
        self.voice_end_ms = 0
        self.silence_before_ms = 0  # between the latest speech and the last turn
        self.last_pause_ms = 0  # the length of the latest pause that the speech came back from
        self.goes_on = False  # the latest speech began while the last turn could be reopened

        self._noise_gate = NoiseGate()
        self._wait_ms = math.inf
        self._onset_ms = 0  # when the sound of SPEECH_ONSET was last heard
        self._wordless_until_ms = 0  # how far pending speech has been recognised
        self._has_words = False  # pending speech, at this pause
        self._turn_end_ms = 0
        self._reopen_until_ms = 0

    @property
    def in_speech(self) -> bool:
        return self.state is State.IN_TURN or self.is_pending

    @property
    def is_pending(self) -> bool:
        return self.state in PENDING

    @property
    def holds_reply(self) -> bool:
        """Whether the reply should be paused."""
        undecided = self.is_pending or self.state is State.SPEECH_ONSET
        return undecided and self._noise_gate.open_ms > 0

    @property
    def may_reopen(self) -> bool:
        """Whether the last turn may yet turn out not to be over."""
        if self.in_speech and self.goes_on:
            return True
        # Speech is noticed a little after its start, which is what counts.
        start_ms = self.now_ms if self.in_speech else self.now_ms - self.voice.speech_ms
        return start_ms < self._reopen_until_ms

    @property
    def is_sure(self) -> bool:
        """Whether nothing heard so far can stop the reply, so that it may take a final action."""
        return not (self.may_reopen or self.holds_reply)

    @property
    def silence_ms(self) -> int:
        return self.now_ms - self.voice_end_ms

    @property
    def outlasted_ms(self) -> float:
        """The longest wait that would end the speech at this frame."""
        if not self.paused or self.voice.hears_faint_sound:
            return -math.inf
        if self.adaptive and self.state is State.IN_TURN and self.voice.hears_breath:
            return self.silence_ms - MAX_BREATH_MS
        return self.silence_ms

    def push(self, probability: float, level_db: float) -> list[Signal]:
        """Take the next frame."""
        self.now_ms += FRAME_MS
        voiced = self.voice.push(
            probability, level_db, in_speech=self.in_speech, paused=self.paused
        )
        signals = self._follow_speech(voiced) if self.in_speech else self._await_speech(probability)
        sounding = self.is_pending or self.state is State.SPEECH_ONSET
        self._noise_gate.push(level_db, sounding=sounding)
        return signals + self._follow_noise()

    def judge(self, interrupts: bool, heard_until_ms: int) -> list[Signal]:
        """Take the verdict on the words of pending speech, as far as they have been recognised."""
        if not self.is_pending:
            return []
        if interrupts and heard_until_ms - self.start_ms >= BARGE_IN_SPEECH_MS:
            return self._start_turn()
        self._wordless_until_ms = heard_until_ms
        if self.paused and heard_until_ms > self.voice_end_ms:
            self._has_words = interrupts
            if not interrupts and self.state is not State.NOISE:
                self.state = State.BACKCHANNEL
            self._wait_ms = BARGE_IN_PAUSE_MS if interrupts else BACKCHANNEL_WAIT_MS
        return self._end_if_due()

    def set_wait(self, wait_ms: float) -> list[Signal]:
        """Say how long the turn's current pause must last to end it."""
        if self.state is not State.IN_TURN or not self.paused:
            return []
        self._wait_ms = wait_ms
        return self._end_if_due()

    def dismiss(self) -> list[Signal]:
        """Let the reply go on: the sound over it, if there is one, was not meant for us."""
        if self.state is State.IN_TURN:
            return []
        signals = [Signal.DISMISSED] if self.is_pending else []
        if self.is_pending or self.state is State.SPEECH_ONSET:
            self._stop_speech()
        return signals

    def reset(self) -> None:
        """Forget the speech so far, and close the last turn for good."""
        self._reopen_until_ms = 0
        self._stop_speech()

    def _await_speech(self, probability: float) -> list[Signal]:
        if self.voice.speech_ms >= START_MS:
            return self._start_speech()
        if self.replying and probability >= self.voice.threshold * ONSET_SHARE:
            self.state = State.SPEECH_ONSET
            self._onset_ms = self.now_ms
        elif self.state is not State.SPEECH_ONSET or (
            self.now_ms - self._onset_ms >= ONSET_TIMEOUT_MS
        ):
            self.state = self._resting_state()
        return []

    def _start_speech(self) -> list[Signal]:
        self.start_ms = self.now_ms - self.voice.speech_ms
        self.silence_before_ms = self.start_ms - self._turn_end_ms
        self.voice_end_ms = self.now_ms
        self.goes_on = self.start_ms < self._reopen_until_ms
        self._wordless_until_ms = self.start_ms
        if not self.replying:
            return [Signal.SPEECH_STARTED, *self._start_turn()]
        self.state = self._pending_state()
        return [Signal.SPEECH_STARTED]

    def _start_turn(self) -> list[Signal]:
        self.state = State.IN_TURN
        self._reopen_until_ms = 0
        if not self.paused:
            return [Signal.TURN_STARTED]
        self._wait_ms = self.default_wait_ms
        return [Signal.TURN_STARTED, *self._end_if_due()]

    def _follow_speech(self, voiced: bool) -> list[Signal]:
        overlong = self.now_ms - self.start_ms >= MAX_TURN_MS
        if overlong and self.paused:
            return self._end_speech()
        if voiced and not overlong:
            return self._resume()
        if self.paused:
            return self._end_if_due()
        self.paused = True
        self._has_words = False
        self._wait_ms = math.inf if self.is_pending else self.default_wait_ms
        return [Signal.PAUSED]

    def _resume(self) -> list[Signal]:
        signals = []
        if self.paused:
            self.paused = False
            self.last_pause_ms = self.silence_ms - FRAME_MS
            signals.append(Signal.RESUMED)
        if self.state is State.BACKCHANNEL:
            self.state = self._pending_state()
        self.voice_end_ms = self.now_ms
        return signals

    def _follow_noise(self) -> list[Signal]:
        if self.paused or not (self.is_pending or self.state is State.SPEECH_ONSET):
            return []
        if not self.holds_reply:
            # If the reply has played out over the speech, even a "yes" is now a turn.
            return self._start_turn() if self.is_pending and not self.replying else []
        unheard_ms = self.now_ms - self._wordless_until_ms if self.is_pending else 0
        if self._noise_gate.open_ms - unheard_ms >= WORDLESS_MS:
            self._noise_gate.shut_out_the_room()
            if self.is_pending and self.goes_on:  # it was not the last turn going on, after all
                self._reopen_until_ms = 0
                return self.dismiss()
            if self.is_pending:
                self.state = State.NOISE
        return []

    def _end_if_due(self) -> list[Signal]:
        if self.outlasted_ms < self._wait_ms:
            return []
        if self.is_pending and self._has_words:
            return self._start_turn()
        return self._end_speech()

    def _end_speech(self) -> list[Signal]:
        if self.is_pending:
            return self.dismiss()
        self._turn_end_ms = self.voice_end_ms
        if self.adaptive:
            self._reopen_until_ms = max(
                self.voice_end_ms + REOPEN_SILENCE_MS, self.now_ms + REOPEN_AFTER_END_MS
            )
        self._stop_speech()
        return [Signal.TURN_ENDED]

    def _stop_speech(self) -> None:
        self.state = self._resting_state()
        self.paused = False
        self.voice.reset()

    def _pending_state(self) -> State:
        return State.PENDING_CONTINUATION if self.goes_on else State.PENDING_BARGE_IN

    def _resting_state(self) -> State:
        return State.JUST_ENDED if self.now_ms < self._reopen_until_ms else State.IDLE


# Whisper also turns hums into words, with a mean log probability of -0.65 or lower. Words that are
# spoken clearly get about -0.3.
MUMBLED_MS, MUMBLED_LOG_PROBABILITY = 1000, -0.6

_ASIDE = re.compile(r"\*[^*]*\*|\[[^\]]*\]|\([^)]*\)|（[^）]*）")  # "*cough*", "[laughs]"
# Only spellings that are no word, name or letter. Whisper's other guesses count as mumbles.
_HUM = re.compile(
    r"""m{2,} | m*h+m+ | [uae]+h+m* | u+m+ | o+h+ | h+u+h+ | e+r+m* | ugh | ahem | cough\w*
    | [嗯唔呃哦噢喔啊哼哈咳恩呵唉诶欸]""",
    re.VERBOSE,
)
_AGREEMENT = r"""yeah|yea|yay|yes|yep|yup|ya|ok|okay|kay|right|alright|all\ right|sure|i\ see
    | got\ it|good|great|nice|cool|fine|wow|true|exactly|i\ know|thanks|thank\ you
    | [对對好是行][的吧呀]?|明白了?|知道了|没错|沒錯|可以"""
_BACKCHANNEL = re.compile(rf"(?<![a-z])(?:{_AGREEMENT})(?![a-z])", re.VERBOSE)
_OBJECTION = re.compile(r"\b(stop|wait|no|what|sorry|hold|hang|pardon|excuse)\b|[等停不别]")
_WORD = re.compile(rf"[{HAN_RANGE}]|[^\W{HAN_RANGE}]+")


class ReplyPosition(Enum):
    """What the reply was saying when the caller spoke."""

    STATEMENT = auto()
    QUESTION = auto()
    END_OF_QUESTION = auto()


def is_barge_in(
    text: str, over: ReplyPosition, *, length_ms: float = 0, log_probability: float = 0
) -> bool:
    """Hums and coughs never do, and "yes" or "okay" only at the end of a question.

    A short mumble does over any part of a question, because Whisper is unsure of most names.
    """
    text = _ASIDE.sub(" ", text.casefold())
    is_mumble = length_ms < MUMBLED_MS and log_probability < MUMBLED_LOG_PROBABILITY
    if over is ReplyPosition.STATEMENT and is_mumble:
        return bool(_OBJECTION.search(text))
    if over is not ReplyPosition.END_OF_QUESTION:
        text = _BACKCHANNEL.sub(" ", text)
    return not all(_HUM.fullmatch(word) for word in _WORD.findall(text))


def without_hums(text: str) -> str:
    """The text in lower case, without its hums and coughs."""
    text = _ASIDE.sub(" ", text.casefold())
    return _WORD.sub(lambda word: "" if _HUM.fullmatch(word[0]) else word[0], text)


def spoken_characters(text: str) -> str:
    """Its letters and digits alone, for comparing two transcripts of the same speech."""
    return "".join(filter(str.isalnum, _ASIDE.sub("", text.casefold())))
