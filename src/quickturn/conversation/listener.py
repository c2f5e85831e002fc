"""Microphone audio in, turns out: it feeds the turn machine and acts on its signals."""

import asyncio
import time
from collections import deque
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
from quickturn.conversation.interruption import Playing, interrupts
from quickturn.conversation.line import Line
from quickturn.conversation.options import Listening
from quickturn.conversation.turn import FirstPart, Turn
from quickturn.conversation.turn_detection import DEFAULT_WAIT_MS, Signal, State, TurnMachine
from quickturn.models.registry import InputModels
from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.turn_end import TurnEndModel
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.tasks import Tasks
from quickturn.stt.transcriber import Transcriber, Transcript

RECENT_FRAMES = 4000 // FRAME_MS  # more than can pass between a turn's end and its reopening


class TurnCallbacks(Protocol):
    """Whoever answers the turns."""

    def is_replying(self) -> bool:
        """Whether there is a reply that speech may stop or take back."""

    def playing(self) -> Playing: ...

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
        self._spoke_over = Playing.STATEMENT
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
            self._spoke_over = Playing.END_OF_QUESTION if is_due else self._callbacks.playing()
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
        return interrupts(
            heard.text,
            Playing.STATEMENT if self._machine.state is State.NOISE else self._spoke_over,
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
