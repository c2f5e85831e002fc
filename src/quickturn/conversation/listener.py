"""The caller's side of a local conversation."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of, level_db, silence
from quickturn.conversation.endpointing import (
    CHECK_SILENCES_MS,
    PRE_ROLL_MS,
    SMART_TURN_FRAMES,
    TURN_WINDOW_FRAMES,
    Endpointer,
)
from quickturn.conversation.history import new_id
from quickturn.conversation.line import Line
from quickturn.conversation.options import Listening
from quickturn.conversation.turn_detection import (
    DEFAULT_WAIT_MS,
    ReplyPosition,
    Signal,
    State,
    TurnMachine,
    is_barge_in,
    spoken_characters,
)
from quickturn.models.registry import InputModels
from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.turn_end import TurnEndModel
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.spans import Trace
from quickturn.runtime.tasks import Tasks
from quickturn.stt.speech_frames import SPEECH_PROBABILITY
from quickturn.stt.transcriber import Transcriber, Transcript, TurnEnding

PARTIAL_FRAMES = 9  # of new speech between partial transcripts


@dataclass(frozen=True)
class FirstPart:
    """What a turn held when it was cut off."""

    text: str
    frames: int


class Turn:
    """A turn's audio, and the drafts of its transcript."""

    def __init__(
        self, transcriber: Transcriber, on_words: Callable[["Turn", Transcript], None]
    ) -> None:
        self.id = new_id("item")
        self.transcriber = transcriber
        self.trace = Trace()
        self.text = ""  # as last recognised
        self.first_part: FirstPart | None = None  # if it is the last turn going on
        self.replaces: list[str] = []  # the items of that turn and its reply
        self.holds_reply = False  # a reply is paused until its words are known
        self.voice_end_s = time.monotonic()
        self._on_words = on_words
        self._new_speech_frames = 0
        self._paused_at: int | None = None  # the revision: how many frames the words are in
        self._corrected: Transcript | None = None  # by a check later in this pause
        self._gate: DraftGate[asyncio.Task[Transcript]] = DraftGate()
        self._recognition: asyncio.Task[Transcript] | None = None
        self._grown = asyncio.Event()

    @property
    def paused(self) -> bool:
        return self._paused_at is not None

    @property
    def adds_to_first_part(self) -> bool:
        """Whether the caller has said anything since the cut-off, be it a letter or an "um"."""
        assert self.first_part
        is_longer = len(spoken_characters(self.text)) > len(spoken_characters(self.first_part.text))
        return is_longer or self.transcriber.is_voiced_since(self.first_part.frames)

    def add(self, frame: Samples, probability: float) -> None:
        self.transcriber.add(frame, probability)
        self._grown.set()
        if self._paused_at is not None:
            return
        self._new_speech_frames += probability >= SPEECH_PROBABILITY
        due = self._new_speech_frames >= PARTIAL_FRAMES
        overlong = self.transcriber.open_frames > self.transcriber.window_frames
        if (due or overlong) and (self._recognition is None or self._recognition.done()):
            self._draft(self.transcriber.frames)

    def pause(self) -> asyncio.Task[Transcript]:
        """The words so far may be all there is, so they are wanted at once."""
        if self._paused_at is None:
            self._paused_at = self.transcriber.frames
            self.voice_end_s = time.monotonic() - FRAME_MS / 1000
            self._gate.drop()  # a partial transcript does not get the care of a final one
        return self._draft(self._paused_at)

    def resume(self) -> None:
        """The pause's transcript goes on, at leisure, as a partial one."""
        self._paused_at = self._corrected = None

    def drop(self) -> None:
        self._gate.drop()

    async def transcript(self) -> Transcript:
        """The final transcript, if the turn ends here."""
        return self._corrected or await self.pause()

    async def silence(self, silence_ms: int) -> int:
        """Wait until the pause is this long in audio time, and return the frame that it reached."""
        assert self._paused_at is not None
        end = self._paused_at - 1 + silence_ms // FRAME_MS
        while self.transcriber.frames < end:
            self._grown.clear()
            await self._grown.wait()
        return end

    async def check(self, end: int) -> TurnEnding:
        """Hear the turn again, with its pause up to the frame `end`."""
        self.trace.adopt()
        with self.trace.span("turn_check"):
            return await self.transcriber.ending(Urgency.TURN, end)

    def correct(self, ending: TurnEnding) -> bool:
        """Take a check's words if they differ. It heard the last word whole, unlike the draft."""
        text = ending.transcript.text
        if ending.doubtful or spoken_characters(text) == spoken_characters(self.text):
            return False
        self._corrected = ending.transcript
        self.text = text
        return True

    async def catch_up(self) -> None:
        """Hold back a sender who is far ahead of recognition."""
        behind = self.transcriber.open_frames > 4 * self.transcriber.window_frames
        if behind and self._recognition:
            await asyncio.wait([self._recognition])

    def _draft(self, revision: int) -> asyncio.Task[Transcript]:
        self._new_speech_frames = 0
        self._recognition = self._gate.hold(
            revision, lambda: asyncio.create_task(self._recognise())
        )
        return self._recognition

    async def _recognise(self) -> Transcript:
        self.trace.adopt()
        with self.trace.span("recognition"):
            final = self._paused_at is not None
            transcript = await self.transcriber.transcript(self._urgency, final=final)
        self.text = transcript.text
        self._on_words(self, transcript)
        return transcript

    def _urgency(self) -> Urgency:
        return Urgency.TURN if self.paused or self.holds_reply else Urgency.AHEAD


RECENT_FRAMES = 4000 // FRAME_MS  # more than can pass between a turn's end and its reopening


class TurnCallbacks(Protocol):
    """Whoever answers the turns."""

    def is_replying(self) -> bool:
        """Whether there is a reply that speech may stop or take back."""

    def playing(self) -> ReplyPosition: ...

    def retractable_items(self) -> list[str]:
        """The ids of the last turn and its reply, if both can still be taken back."""

    def last_prompt(self) -> str:
        """The assistant's last message."""

    def hold_reply(self, held: bool) -> None: ...
    def turn_started(self, turn: Turn, audio_ms: int) -> None: ...
    def words_heard(self, turn: Turn, text: str) -> None: ...
    def turn_paused(self, turn: Turn, text: str) -> None: ...
    def turn_resumed(self) -> None: ...
    def turn_ended(self, turn: Turn, audio_ms: int) -> None: ...


class Listener:
    """The caller's side of a conversation. It runs the models that the turn machine relies on."""

    def __init__(
        self,
        input_models: InputModels,
        scheduler: Scheduler,
        line: Line,
        callbacks: TurnCallbacks,
        tasks: Tasks,
    ) -> None:
        self.input_models = input_models
        self.turn: Turn | None = None  # which may still be pending
        self.sure = asyncio.Event()  # set while nothing heard so far can stop the reply
        self.sure.set()
        self._scheduler = scheduler
        self._line = line
        self._callbacks = callbacks
        self._tasks = tasks
        self._languages: tuple[str, ...] = ()
        self._detector = input_models.voice_activity.stream()
        self._machine = TurnMachine()
        self._endpointer = Endpointer()
        self._recent: deque[tuple[Samples, float]] = deque(maxlen=RECENT_FRAMES)
        self._last_turn: Turn | None = None
        self._spoke_over = ReplyPosition.STATEMENT
        self._checking: asyncio.Task[None] | None = None

    @property
    def options(self) -> Listening:
        return self._line.options

    @property
    def in_turn(self) -> bool:
        return self.turn is not None and not self._machine.is_pending

    @property
    def may_reopen(self) -> bool:
        return self._machine.may_reopen

    def configure(self, options: Listening, languages: tuple[str, ...], patience: float) -> None:
        """`patience` is the assistant's, which that of the options multiplies."""
        machine = self._machine
        if not (options.detect_turns and options.barge_in):
            self._follow(machine.dismiss())
        if options.detect_turns != self.options.detect_turns:
            self._stop_checking()
            machine.reset()
            if self.turn:
                self.turn.resume()
        # A turn that was waiting for its commit would now never get one.
        stranded = options.detect_turns and not self.options.detect_turns
        self._line.options = options
        self._languages = languages
        self._endpointer.patience = patience * options.patience
        machine.voice.threshold = options.threshold
        machine.adaptive = options.silence_ms is None
        if options.silence_ms is None:
            machine.default_wait_ms = DEFAULT_WAIT_MS * max(self._endpointer.patience, 1)
        else:
            machine.default_wait_ms = options.silence_ms
        if stranded and self.turn and self.turn.transcriber.holds_speech:
            machine.voice_end_ms = machine.now_ms
            self._end_turn(self.turn)
        elif stranded:
            self.clear()
        self._follow([])

    async def hear(self, samples: Samples) -> None:
        for index, piece in enumerate(blocks_of(samples)):
            if index:
                await asyncio.sleep(0)
            finds = self._line.echo.finds
            cleaned = self._line.hear(piece)
            if self._line.echo.finds > finds and not self.in_turn:
                # What seemed to be the caller was our own voice.
                self._follow(self._machine.dismiss())
                self._recent.clear()
            self._push(cleaned)
            if self.turn:
                await self.turn.catch_up()

    def take(self) -> Turn:
        """End the turn now, for a client that decides this itself."""
        turn = self.turn
        if turn is None:
            raise InputError("There is no audio to commit.", code="input_audio_buffer_commit_empty")
        for frame, probability in self._detector.push(silence(FRAME_SAMPLES)):
            turn.add(frame, probability)
        self._reset()
        return turn

    def clear(self) -> None:
        if self.turn:
            self.turn.drop()
        self._reset()

    def _push(self, samples: Samples) -> None:
        machine = self._machine
        for frame, probability in self._detector.push(samples):
            self._recent.append((frame, probability))
            if not self.options.detect_turns and self.turn is None:
                self.turn = Turn(self._new_transcriber(), self._words_heard)
            if self.turn:
                self.turn.add(frame, probability)
            if self.options.detect_turns:
                machine.replying = self.options.barge_in and self._callbacks.is_replying()
                self._follow(machine.push(probability, level_db(frame)))
        at_rest = machine.state is State.IDLE and machine.is_sure
        self._line.if_muted(None if at_rest else self._push)

    def _follow(self, signals: list[Signal]) -> None:
        """Act on the machine's signals, and bring the reply in line with its state."""
        for signal in signals:
            turn = self.turn = self.turn or self._open_turn()  # opened by SPEECH_STARTED
            match signal:
                case Signal.TURN_STARTED:
                    self._start_turn(turn)
                case Signal.DISMISSED:
                    self._stop_checking()
                    turn.drop()
                    self.turn = None
                case Signal.PAUSED:
                    self._pause(turn)
                case Signal.RESUMED:
                    self._resume(turn)
                case Signal.TURN_ENDED:
                    self._end_turn(turn)
        self._callbacks.hold_reply(self._machine.holds_reply)
        if self._machine.is_sure:
            self.sure.set()
        else:
            self.sure.clear()

    def _open_turn(self) -> Turn:
        """Start recording the speech, after the last turn's if it may be that turn going on."""
        machine, last = self._machine, self._last_turn
        recent = list(self._recent)
        replaces = self._callbacks.retractable_items() if machine.goes_on else []
        if last and replaces:
            turn = Turn(last.transcriber.copy(), self._words_heard)
            turn.first_part = FirstPart(last.text, last.transcriber.frames)
            turn.replaces = replaces
        else:
            turn = Turn(self._new_transcriber(), self._words_heard)
            recent = recent[-((machine.now_ms - machine.start_ms + PRE_ROLL_MS) // FRAME_MS) :]
        for frame, probability in recent:
            turn.transcriber.add(frame, probability)
        if machine.is_pending:
            turn.holds_reply = True
            is_due = machine.goes_on
            self._spoke_over = (
                ReplyPosition.END_OF_QUESTION if is_due else self._callbacks.playing()
            )
        return turn

    def _start_turn(self, turn: Turn) -> None:
        machine = self._machine
        turn.holds_reply = False
        self._callbacks.turn_started(turn, self._client_ms(machine.start_ms - PRE_ROLL_MS))
        if turn.first_part:
            self._endpointer.note_cut_off(machine.silence_before_ms)
        else:
            self._endpointer.start_turn(self._callbacks.last_prompt())
        if turn.paused:
            self._pause(turn)

    def _pause(self, turn: Turn) -> None:
        turn.pause()
        check = self._await_words if self._machine.is_pending else self._check_end
        self._stop_checking()
        self._checking = self._tasks.start(check(turn))

    def _resume(self, turn: Turn) -> None:
        self._stop_checking()
        turn.resume()
        if not self._machine.is_pending:
            self._endpointer.note_pause(self._machine.last_pause_ms)
            self._callbacks.turn_resumed()

    def _end_turn(self, turn: Turn) -> None:
        self._stop_checking()
        self._recent.clear()
        self.turn = None
        self._last_turn = turn
        self._callbacks.turn_ended(turn, self._client_ms(self._machine.voice_end_ms))

    def _reset(self) -> None:
        self._stop_checking()
        self._machine.reset()
        self._recent.clear()
        self._line.if_muted(None)
        self.turn = self._last_turn = None
        self._follow([])

    def _words_heard(self, turn: Turn, heard: Transcript) -> None:
        machine = self._machine
        if turn is self.turn and machine.is_pending:
            unheard_ms = turn.transcriber.frames * FRAME_MS - round(heard.duration_s * 1000)
            self._follow(machine.judge(self._interrupts(turn, heard), machine.now_ms - unheard_ms))
        if turn is self.turn and not machine.is_pending:
            self._callbacks.words_heard(turn, heard.text)

    def _interrupts(self, turn: Turn, heard: Transcript) -> bool:
        if turn.first_part:
            return turn.adds_to_first_part
        return is_barge_in(
            heard.text,
            ReplyPosition.STATEMENT if self._machine.state is State.NOISE else self._spoke_over,
            length_ms=heard.duration_s * 1000 - PRE_ROLL_MS,
            log_probability=heard.log_probability,
        )

    async def _await_words(self, turn: Turn) -> None:
        """If pending speech cannot be recognised, the reply must not stay paused for it."""
        try:
            await asyncio.shield(turn.pause())
        except Exception:
            self._follow(self._machine.dismiss())
            raise

    async def _check_end(self, turn: Turn) -> None:
        """The end-of-turn check: have the reply drafted, and set the pause's wait."""
        heard = await asyncio.shield(turn.pause())
        self._callbacks.turn_paused(turn, heard.text)
        if not self._machine.adaptive:
            return
        if model := self.input_models.turn_model(heard.language):
            await self._check_with_model(turn, model)
        else:
            self._follow(self._machine.set_wait(await self._wait_without_model(turn)))

    async def _check_with_model(self, turn: Turn, model: TurnEndModel) -> None:
        scores: list[float] = []
        for number, silence_ms in enumerate(CHECK_SILENCES_MS):
            ending = await turn.check(await turn.silence(silence_ms))
            if number == 0 and turn.correct(ending):
                self._callbacks.turn_paused(turn, turn.text)
            if ending.summary is not None:
                scores.append(model.network.score(ending.summary, number))
            wait_ms, has_time = self._endpointer.wait_after_check(
                number, scores, turn.text, model.curve
            )
            self._follow(self._machine.set_wait(wait_ms))
            if not has_time or turn is not self.turn or self._scheduler.is_saturated:
                return

    async def _wait_without_model(self, turn: Turn) -> float:
        endpointer, text = self._endpointer, turn.text
        if wait_ms := endpointer.wait_for_dictation(text) or endpointer.wait_for_punctuation(text):
            return wait_ms
        end = await turn.silence(CHECK_SILENCES_MS[0])
        samples = turn.transcriber.last_samples(SMART_TURN_FRAMES, end)
        turn.trace.adopt()
        with turn.trace.span("turn_check"):
            # Behind the reply's draft, which is needed first and fills the wait anyway.
            check = partial(self.input_models.smart_turn.completeness, samples)
            completeness = await self._scheduler.call(check, Urgency.DRAFT, time.monotonic() + 1)
        return endpointer.wait_for_smart_turn(completeness, text, self._machine.voice.clarity_db)

    def _stop_checking(self) -> None:
        if self._checking and self._checking is not asyncio.current_task():
            self._checking.cancel()

    def _new_transcriber(self) -> Transcriber:
        recogniser = self.input_models.recogniser
        return Transcriber(recogniser, self._scheduler, self._languages, TURN_WINDOW_FRAMES)

    def _client_ms(self, machine_ms: int) -> int:
        """The client's clock counts only the audio that it sent."""
        sent_ms = self._line.heard_samples * 1000 // LISTENING_RATE
        return max(sent_ms - (self._machine.now_ms - machine_ms), 0)
