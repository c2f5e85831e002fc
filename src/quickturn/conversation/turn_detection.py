"""Turn detection: when a turn starts, pauses and ends, and whether a sound is a barge-in.

Everything here is pure. It runs on audio time, with no I/O and no clock. `Listener` gives the
`TurnMachine` each frame of audio, a verdict on words spoken over a reply and the wait for each
pause, and acts on the signals that come back.

A barge-in is decided in three steps:

1. The first frame that may be a voice pauses the reply (`TurnMachine.holds_reply`).
2. If the sound lasts `START_MS` it is pending speech, and the listener transcribes it.
   `is_barge_in` says whether its words are meant for us, rather than a hum or an "okay".
3. `TurnMachine.set_verdict` takes that answer. A barge-in starts a turn, which stops the reply for
   good. Anything else is dismissed when it ends, and the reply goes on from where it paused.

Speech that starts just after a turn has ended is taken for that turn going on. If that turn and its
reply can still be taken back, the listener skips `is_barge_in`, and any addition stops the reply.
"""

import math
import re
from collections import deque
from enum import Enum, auto
from statistics import median_low

from quickturn.models.silero import FRAME_MS
from quickturn.text.sentences import WORD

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
NOISE_AFTER_MS = 1200  # a sound that has held a reply this long without a barge-in is noise

# A turn can be reopened until its caller has been silent this long. Of real callers' turns, 2%
# hold a longer pause.
REOPEN_SILENCE_MS = 1500
# It can also be reopened this soon after its end, as nobody answers a reply so quickly.
REOPEN_AFTER_END_MS = 700


class TurnState(Enum):
    """Where the turn machine is."""

    IDLE = auto()
    SPEECH_ONSET = auto()  # a sound over a reply, still too short to be speech
    PENDING_BARGE_IN = auto()  # speech over a reply, whose words will decide
    PENDING_CONTINUATION = auto()  # the same, so soon that it may be the last turn going on
    BACKCHANNEL = auto()  # its words were not meant to stop the reply, unless more follow
    NOISE = auto()  # it has gone on without a barge-in, so the reply plays over it
    IN_TURN = auto()
    JUST_ENDED = auto()  # the turn is being answered, and can still be reopened


PENDING = (
    TurnState.PENDING_BARGE_IN,
    TurnState.PENDING_CONTINUATION,
    TurnState.BACKCHANNEL,
    TurnState.NOISE,
)


class TurnSignal(Enum):
    """A change that the turn machine reports."""

    SPEECH_STARTED = auto()  # TURN_STARTED or DISMISSED follows
    TURN_STARTED = auto()  # over a reply, this is the barge-in
    DISMISSED = auto()  # the speech was no turn
    PAUSED = auto()
    RESUMED = auto()
    TURN_ENDED = auto()


class TurnMachine:
    """Follows one caller through the states above. Each input returns the signals that it caused.

    Speech is a turn at once, or over a reply only when its words say so. A turn ends when a pause
    outlasts its wait.
    """

    def __init__(self) -> None:
        # The listener sets these.
        self.has_reply = False  # there is a reply that speech may stop
        self.adaptive = True  # False keeps to a client's fixed wait, and never reopens a turn
        self.default_wait_ms: float = DEFAULT_WAIT_MS  # holds for each pause until `set_wait`

        self.voice = VoiceGate()
        self.state = TurnState.IDLE
        self.paused = False
        self.now_ms = 0
        self.start_ms = 0  # of the latest speech
        self.voice_end_ms = 0
        self.silence_before_ms = 0  # between the latest speech and the last turn
        self.last_pause_ms = 0  # the length of the latest pause that the speech came back from
        self.is_continuation = False  # the latest speech began while the last turn could reopen

        self._noise_gate = NoiseGate()
        self._wait_ms = math.inf
        self._onset_ms = 0  # when the sound of SPEECH_ONSET was last heard
        self._recognised_until_ms = 0  # how much of the pending speech has had a verdict
        self._ends_in_barge_in = False  # the verdict on all the pending speech before this pause
        self._turn_end_ms = 0
        self._reopen_until_ms = 0

    @property
    def in_speech(self) -> bool:
        """Whether a turn or pending speech is under way. Its pauses count."""
        return self.state is TurnState.IN_TURN or self.is_pending

    @property
    def is_pending(self) -> bool:
        """Whether there is speech over a reply that is neither a turn nor dismissed yet."""
        return self.state in PENDING

    @property
    def holds_reply(self) -> bool:
        """Whether the reply should be paused."""
        return self._is_undecided and self._noise_gate.open_ms > 0

    @property
    def may_reopen(self) -> bool:
        """Whether the last turn may yet turn out not to be over."""
        if self.in_speech and self.is_continuation:
            return True
        # Speech is noticed a little after its start, which is what counts.
        start_ms = self.now_ms if self.in_speech else self.now_ms - self.voice.speech_ms
        return start_ms < self._reopen_until_ms

    @property
    def is_settled(self) -> bool:
        """Whether nothing heard so far can stop the reply, so that it may take a final action."""
        return not (self.may_reopen or self.holds_reply)

    @property
    def silence_ms(self) -> int:
        """The time since the last voiced frame."""
        return self.now_ms - self.voice_end_ms

    @property
    def countable_silence_ms(self) -> float:
        """The longest wait that would end the speech at this frame."""
        if not self.paused or self.voice.hears_faint_sound:
            return -math.inf
        if self.adaptive and self.state is TurnState.IN_TURN and self.voice.hears_breath:
            return self.silence_ms - MAX_BREATH_MS
        return self.silence_ms

    def push(self, probability: float, level_db: float) -> list[TurnSignal]:
        """Take the next frame: the voice detector's probability of speech, and its level."""
        self.now_ms += FRAME_MS
        voiced = self.voice.push(
            probability, level_db, in_speech=self.in_speech, paused=self.paused
        )
        signals = self._follow_speech(voiced) if self.in_speech else self._await_speech(probability)
        self._noise_gate.push(level_db, sounding=self._is_undecided)
        return signals + self._follow_noise()

    def set_verdict(self, barge_in: bool, heard_until_ms: int) -> list[TurnSignal]:
        """Say whether the pending speech is a barge-in, as far as its words are recognised."""
        if not self.is_pending:
            return []
        if barge_in and heard_until_ms - self.start_ms >= BARGE_IN_SPEECH_MS:
            return self._start_turn()
        self._recognised_until_ms = heard_until_ms
        is_all_heard = self.paused and heard_until_ms > self.voice_end_ms
        if is_all_heard:
            # The verdict takes effect if the speech does not go on within the wait.
            self._ends_in_barge_in = barge_in
            self._wait_ms = BARGE_IN_PAUSE_MS if barge_in else BACKCHANNEL_WAIT_MS
            if not barge_in and self.state is not TurnState.NOISE:
                self.state = TurnState.BACKCHANNEL
        return self._end_if_due()

    def set_wait(self, wait_ms: float) -> list[TurnSignal]:
        """Say how long the turn's current pause must last to end it."""
        if self.state is not TurnState.IN_TURN or not self.paused:
            return []
        self._wait_ms = wait_ms
        return self._end_if_due()

    def dismiss(self) -> list[TurnSignal]:
        """Let the reply go on: the sound over it, if there is one, was not meant for us."""
        if not self._is_undecided:
            return []
        signals = [TurnSignal.DISMISSED] if self.is_pending else []
        self._stop_speech()
        return signals

    def reset(self) -> None:
        """Forget the speech so far, and close the last turn for good."""
        self._reopen_until_ms = 0
        self._stop_speech()

    @property
    def _is_undecided(self) -> bool:
        """Whether there is a sound over a reply that may yet be a barge-in."""
        return self.is_pending or self.state is TurnState.SPEECH_ONSET

    def _await_speech(self, probability: float) -> list[TurnSignal]:
        """Take a frame outside speech."""
        if self.voice.speech_ms >= START_MS:
            return self._start_speech()
        is_recent_onset = (
            self.state is TurnState.SPEECH_ONSET and self.now_ms - self._onset_ms < ONSET_TIMEOUT_MS
        )
        if self.has_reply and probability >= self.voice.threshold * ONSET_SHARE:
            self.state = TurnState.SPEECH_ONSET
            self._onset_ms = self.now_ms
        elif not is_recent_onset:
            self.state = self._resting_state()
        return []

    def _start_speech(self) -> list[TurnSignal]:
        self.start_ms = self.now_ms - self.voice.speech_ms
        self.silence_before_ms = self.start_ms - self._turn_end_ms
        self.voice_end_ms = self.now_ms
        self.is_continuation = self.start_ms < self._reopen_until_ms
        self._recognised_until_ms = self.start_ms
        if not self.has_reply:
            return [TurnSignal.SPEECH_STARTED, *self._start_turn()]
        self.state = self._pending_state()
        return [TurnSignal.SPEECH_STARTED]

    def _start_turn(self) -> list[TurnSignal]:
        self.state = TurnState.IN_TURN
        self._reopen_until_ms = 0
        if not self.paused:
            return [TurnSignal.TURN_STARTED]
        self._wait_ms = self.default_wait_ms
        return [TurnSignal.TURN_STARTED, *self._end_if_due()]

    def _follow_speech(self, voiced: bool) -> list[TurnSignal]:
        """Take a frame inside a turn or pending speech."""
        is_overlong = self.now_ms - self.start_ms >= MAX_TURN_MS
        if is_overlong and self.paused:
            return self._end_speech()
        if voiced and not is_overlong:
            return self._resume()
        if self.paused:
            return self._end_if_due()
        self.paused = True
        self._ends_in_barge_in = False
        # Pending speech waits for its verdict, however late that is.
        self._wait_ms = math.inf if self.is_pending else self.default_wait_ms
        return [TurnSignal.PAUSED]

    def _resume(self) -> list[TurnSignal]:
        signals = []
        if self.paused:
            self.paused = False
            self.last_pause_ms = self.silence_ms - FRAME_MS
            signals.append(TurnSignal.RESUMED)
        if self.state is TurnState.BACKCHANNEL:
            self.state = self._pending_state()
        self.voice_end_ms = self.now_ms
        return signals

    def _follow_noise(self) -> list[TurnSignal]:
        """Let the reply play over a sound that goes on and on without a barge-in."""
        if self.paused or not self._is_undecided:
            return []
        if not self.holds_reply:
            # If the reply has played out over the speech, even a "yes" is now a turn.
            return self._start_turn() if self.is_pending and not self.has_reply else []
        unrecognised_ms = self.now_ms - self._recognised_until_ms if self.is_pending else 0
        if self._noise_gate.open_ms - unrecognised_ms < NOISE_AFTER_MS:
            return []
        self._noise_gate.raise_threshold()
        if self.is_pending and self.is_continuation:  # it was not the last turn going on, after all
            self._reopen_until_ms = 0
            return self.dismiss()
        if self.is_pending:
            self.state = TurnState.NOISE
        return []

    def _end_if_due(self) -> list[TurnSignal]:
        """Act on a pause that has outlasted its wait."""
        if self.countable_silence_ms < self._wait_ms:
            return []
        if self.is_pending and self._ends_in_barge_in:
            return self._start_turn()
        return self._end_speech()

    def _end_speech(self) -> list[TurnSignal]:
        if self.is_pending:
            return self.dismiss()
        self._turn_end_ms = self.voice_end_ms
        if self.adaptive:
            self._reopen_until_ms = max(
                self.voice_end_ms + REOPEN_SILENCE_MS, self.now_ms + REOPEN_AFTER_END_MS
            )
        self._stop_speech()
        return [TurnSignal.TURN_ENDED]

    def _stop_speech(self) -> None:
        self.state = self._resting_state()
        self.paused = False
        self.voice.reset()

    def _pending_state(self) -> TurnState:
        return (
            TurnState.PENDING_CONTINUATION if self.is_continuation else TurnState.PENDING_BARGE_IN
        )

    def _resting_state(self) -> TurnState:
        return TurnState.JUST_ENDED if self.now_ms < self._reopen_until_ms else TurnState.IDLE


# Which words are a barge-in.

# Whisper also turns hums into words, with a mean log probability of -0.65 or lower. Words that are
# spoken clearly get about -0.3.
MUMBLE_LOG_PROBABILITY = -0.6
MAX_MUMBLE_MS = 1000
MAX_MUMBLE_WORDS = 4  # more in that time are a quick request that is hard to make out

_SOUND_LABEL = re.compile(r"\*[^*]*\*|\[[^\]]*\]|\([^)]*\)|（[^）]*）")  # "*cough*", "[laughs]"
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


class ReplyPosition(Enum):
    """What the reply was saying when the caller spoke."""

    STATEMENT = auto()
    QUESTION = auto()
    END_OF_QUESTION = auto()


def is_barge_in(
    text: str, over: ReplyPosition, *, length_ms: float = 0, log_probability: float = 0
) -> bool:
    """Whether words spoken over a reply should stop it.

    - Hums and coughs never do.
    - A backchannel, such as "yes" or "okay", does only at the end of a question, which it answers.
    - A short mumble over a statement does only if it holds an objection, such as "wait". Over a
      question it counts as words, because Whisper is unsure of most names.
    - Any other word does.
    """
    text = _SOUND_LABEL.sub(" ", text.casefold())
    is_short = length_ms < MAX_MUMBLE_MS and len(text.split()) <= MAX_MUMBLE_WORDS
    is_mumble = is_short and log_probability < MUMBLE_LOG_PROBABILITY
    if over is ReplyPosition.STATEMENT and is_mumble:
        return bool(_OBJECTION.search(text))
    if over is not ReplyPosition.END_OF_QUESTION:
        text = _BACKCHANNEL.sub(" ", text)
    return not all(_HUM.fullmatch(word) for word in WORD.findall(text))


def without_hums(text: str) -> str:
    """Return the text in lower case, without its hums and coughs."""
    text = _SOUND_LABEL.sub(" ", text.casefold())
    return WORD.sub(lambda word: "" if _HUM.fullmatch(word[0]) else word[0], text)


def spoken_characters(text: str) -> str:
    """Return only the letters and digits, for comparing two transcripts of the same speech."""
    text = _SOUND_LABEL.sub("", text.casefold())
    return "".join(character for character in text if character.isalnum())


# Which frames are voiced, and which sounds pause a reply.

HYSTERESIS = 0.7  # speech goes on down to this share of the threshold
LEVEL_FRAMES = 3000 // FRAME_MS
BACKGROUND_FRAMES = 300 // FRAME_MS
# A pause starts when the level drops, because the voice detector reacts up to 400 ms later.
QUIET_DB = 27  # a frame this far below the loudest of the last few seconds is quiet,
SOFT_WORD_MS = 192  # unless such frames go on for longer than a word takes to fade
BACKGROUND_MARGIN_DB = 6  # a frame this close to the background is quiet too,
LOUD_DB = 14  # unless it is also this close to the loudest
PROBABILITY_RISE = 0.1  # the detector hears a new sound that the level does not show,
FAINT_SOUND_MS = 320  # which holds the turn open for at most this long
# A breath or a click of the lips often comes before more speech.
BREATH_DB = 6  # it rises this far over the pause's quietest frame and over the background,
INAUDIBLE_DB = 50  # counting nothing this far below the loudest,
AFTER_BREATH_MS = 128  # and holds the turn open until this long after it,
MAX_BREATH_MS = 480  # but never longer than this past its wait
NOISE_GATE_MARGIN_DB = 6
ROOM_MARGIN_DB = 4  # a sound this close to the background begins no speech


class VoiceGate:
    """Tells voiced frames from quiet ones, by the detector's probability and the level."""

    def __init__(self) -> None:
        self.threshold = 0.5
        self.speech_ms = 0  # the current run of speech, loud or not
        self._soft_ms = 0  # the end of that run that was quiet
        self._faint_ms = 0  # speech in this pause that is no louder than the background
        self._lowest_probability = 1.0  # over this pause
        self._quietest_db = math.inf  # over this pause
        self._since_breath_ms = math.inf
        self._levels_db: deque[float] = deque(maxlen=LEVEL_FRAMES)
        self._background_db: deque[float] = deque([-math.inf], maxlen=BACKGROUND_FRAMES)

    @property
    def clarity_db(self) -> float:
        """How far the voice stands above the background."""
        return max(self._levels_db, default=0) - median_low(self._background_db)

    @property
    def room_db(self) -> float:
        """The level under which a sound is only the room's. There is none while someone speaks."""
        return -math.inf if self.speech_ms else median_low(self._background_db) + ROOM_MARGIN_DB

    @property
    def hears_faint_sound(self) -> bool:
        """Whether the pause may hold a soft word or a last "s"."""
        return self._soft_ms > 0 or 0 < self._faint_ms <= FAINT_SOUND_MS

    @property
    def hears_breath(self) -> bool:
        """Whether there has just been a breath in this pause."""
        return self._since_breath_ms < AFTER_BREATH_MS

    def push(self, probability: float, level_db: float, *, in_speech: bool, paused: bool) -> bool:
        """Take the next frame, and say whether it is voiced."""
        threshold = self.threshold * HYSTERESIS if self.speech_ms else self.threshold
        self._lowest_probability = min(self._lowest_probability, probability) if paused else 1
        self._follow_breath(level_db, paused)
        if probability < threshold:
            self.speech_ms = 0
            self._soft_ms = 0
            self._faint_ms = 0
            self._background_db.append(level_db)
            if not in_speech:
                self._levels_db.clear()
            return False
        self.speech_ms += FRAME_MS
        # The detector's lag only fades, so a rise in a pause is a new sound.
        has_risen = self._faint_ms > 0 or probability > self._lowest_probability + PROBABILITY_RISE
        self._faint_ms = self._faint_ms + FRAME_MS if paused and has_risen else 0
        return self._is_loud_enough(level_db)

    def reset(self) -> None:
        """Forget the current speech, but not the background."""
        self.speech_ms = 0
        self._levels_db.clear()

    def _follow_breath(self, level_db: float, paused: bool) -> None:
        if not paused:
            self._quietest_db = math.inf
            self._since_breath_ms = math.inf
            return
        self._quietest_db = min(self._quietest_db, level_db)
        inaudible_db = max(self._levels_db, default=0) - INAUDIBLE_DB
        floor_db = max(self._quietest_db, median_low(self._background_db), inaudible_db)
        is_breath = level_db > floor_db + BREATH_DB
        self._since_breath_ms = 0 if is_breath else self._since_breath_ms + FRAME_MS

    def _is_loud_enough(self, level_db: float) -> bool:
        self._levels_db.append(level_db)
        loudest_db = max(self._levels_db)
        background_db = median_low(self._background_db)
        if level_db < min(background_db + BACKGROUND_MARGIN_DB, loudest_db - LOUD_DB):
            self._soft_ms = 0
            return False
        self._soft_ms = self._soft_ms + FRAME_MS if level_db < loudest_db - QUIET_DB else 0
        is_fading = 0 < self._soft_ms <= SOFT_WORD_MS
        return not is_fading


class NoiseGate:
    """Decides which sounds pause a reply in a room that sounds like speech, such as a café.

    Any sound does, until one proves to be noise. Then only louder ones do, until the room is calm.
    """

    def __init__(self) -> None:
        self.open_ms = 0  # how long the current sound has paused the reply
        self._threshold_db = -math.inf
        self._recent_db: deque[float] = deque(maxlen=LEVEL_FRAMES)

    def push(self, level_db: float, *, sounding: bool) -> None:
        """Take the next frame. `sounding` says that it is part of a sound over a reply."""
        self._recent_db.append(level_db)
        self._threshold_db = min(self._threshold_db, self._above_the_room_db)
        is_open = sounding and (self.open_ms > 0 or level_db >= self._threshold_db)
        self.open_ms = self.open_ms + FRAME_MS if is_open else 0

    def raise_threshold(self) -> None:
        """Close the gate, and keep it closed to anything as loud as the last few seconds."""
        self._threshold_db = self._above_the_room_db
        self.open_ms = 0

    @property
    def _above_the_room_db(self) -> float:
        return max(self._recent_db) + NOISE_GATE_MARGIN_DB
