"""Microphone audio in, turns out: it drives the turn machine and sets each pause's wait."""

import asyncio
import math
import time
from collections import deque
from functools import partial
from typing import Protocol

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of, level_db, silence
from quickturn.conversation.din import Din
from quickturn.conversation.interruption import interrupts
from quickturn.conversation.line import Line
from quickturn.conversation.options import Listening
from quickturn.conversation.turn import Turn
from quickturn.conversation.turn_machine import Signal, TurnMachine
from quickturn.conversation.waiting import UNFINISHED_MS, wait_for_statement, wait_for_words
from quickturn.interpreting.transcription import Transcriber, Transcript
from quickturn.models.lineup.lineup import Ears
from quickturn.models.recognition.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.recognition.smart_turn import WINDOW_SAMPLES
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.tasks import Tasks

PRE_ROLL_MS = 320
# Shorter than a file's, because the last window is recognised while the user waits.
TURN_WINDOW_FRAMES = 14_000 // FRAME_MS
SMART_TURN_SILENCE_FRAMES = 6  # it was trained on clips that end in about 200 ms of silence
# Speech this soon after the last turn's may be that turn going on.
CONTINUATION_MS = 1200
# Half a hum can be taken for a word, so words stop a reply only after this long, or at a pause.
DOUBT_MS = 450
BACKCHANNEL_WAIT_MS = 350  # "Yes, but" goes on sooner than this


class Audience(Protocol):
    """Whoever answers the turns."""

    def is_replying(self) -> bool: ...
    def awaits_answer(self, soon: bool) -> bool: ...
    def sound_began(self) -> None: ...
    def sound_passed(self) -> None: ...
    def continues_last_turn(self, turn: Turn) -> bool: ...
    def turn_started(self, turn: Turn, audio_ms: int) -> None: ...
    def words_heard(self, turn: Turn, text: str) -> None: ...
    def turn_paused(self, turn: Turn, text: str) -> None: ...
    def turn_resumed(self) -> None: ...
    def turn_ended(self, turn: Turn, audio_ms: int) -> None: ...


class Listener:
    def __init__(
        self, ears: Ears, scheduler: Scheduler, line: Line, audience: Audience, tasks: Tasks
    ) -> None:
        self._line = line
        self._languages: tuple[str, ...] = ()
        self.turn: Turn | None = None
        self.ears, self._scheduler, self._audience, self._tasks = ears, scheduler, audience, tasks
        self._detector = ears.voice_activity.stream()
        self._machine, self._din = TurnMachine(), Din()
        self._recent: deque[tuple[Samples, float]] = deque(maxlen=WINDOW_SAMPLES // FRAME_SAMPLES)
        self._last: Transcriber | None = None
        self._judging: asyncio.Task[None] | None = None
        self._answer_due = False

    @property
    def options(self) -> Listening:
        return self._line.options

    def configure(self, options: Listening, languages: tuple[str, ...]) -> None:
        if not (options.detect_turns and options.barge_in):
            self._dismiss()
        if options.detect_turns != self.options.detect_turns:
            self._stop_judging()
            self._machine.end()
            if self.turn:
                self.turn.resume()
        # A turn that was waiting for its commit would now never get one.
        stranded = options.detect_turns and not self.options.detect_turns
        self._line.options, self._languages = options, languages
        if stranded and self.turn and self.turn.transcriber.holds_speech:
            self._machine.voice_end_ms = self._machine.now_ms
            self._follow(Signal.ENDED)
        elif stranded:
            self.clear()

    async def hear(self, samples: Samples) -> None:
        for index, piece in enumerate(blocks_of(samples)):
            if index:
                await asyncio.sleep(0)
            finds, cleaned = self._line.echo.finds, self._line.hear(piece)
            if self._line.echo.finds > finds:  # what seemed to be the caller was our own voice
                self._dismiss()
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
        turn.in_doubt = False
        self._close_turn()
        return turn

    def clear(self) -> None:
        if self.turn:
            self.turn.drop()
        self._close_turn()

    def _push(self, samples: Samples) -> None:
        machine, options = self._machine, self.options
        machine.threshold = options.threshold
        machine.replying = options.barge_in and self._audience.is_replying()
        adaptive_ms = UNFINISHED_MS * options.patience
        machine.default_wait_ms = adaptive_ms if options.silence_ms is None else options.silence_ms
        for frame, probability in self._detector.push(samples):
            self._recent.append((frame, probability))
            if not options.detect_turns and self.turn is None:
                self.turn = self._new_turn()
            if self.turn:
                self.turn.add(frame, probability)
            if options.detect_turns:
                self._follow(machine.push(probability, level := level_db(frame)))
                self._mind_reply(level)
        undecided = machine.in_turn or machine.stirred_ms is not None
        self._line.if_muted(self._push if undecided else None)

    def _mind_reply(self, frame_db: float) -> None:
        turn = self.turn if self.turn and self.turn.in_doubt else None
        doubtful = bool(turn) or self._machine.stirred_ms is not None
        holding = self._din.push(frame_db, doubtful=doubtful)
        if turn and turn.paused:  # it is being judged
            return
        if holding and self._din.outlasts_doubt(turn.unheard_ms if turn else 0):
            self._answer_due = False
            self._audience.sound_passed()
        elif holding:
            self._audience.sound_began()
        elif turn and not self._machine.replying:
            self._confirm(turn)  # the reply has played out over it, so a "yes" would now count

    def _follow(self, signal: Signal | None) -> None:
        if signal is Signal.SETTLED:
            self._audience.sound_passed()
        elif signal is Signal.STARTED:
            self._start_turn()
        elif not (turn := self.turn):
            return
        elif signal is Signal.PAUSED:
            turn.pause()
            if turn.in_doubt:
                self._machine.set_wait(math.inf)
            self._judging = self._tasks.start(self._judge(turn))
        elif signal is Signal.RESUMED:
            self._stop_judging()
            turn.resume()
            self._audience.turn_resumed()
        elif signal is Signal.ENDED and turn.in_doubt:
            self._dismiss()
        elif signal is Signal.ENDED:
            self._close_turn()
            self._last = turn.transcriber
            self._audience.turn_ended(turn, self._client_ms(self._machine.voice_end_ms))

    def _start_turn(self) -> None:
        machine = self._machine
        self.turn = turn = self._new_turn()
        self._catch_up(turn, (machine.now_ms - machine.start_ms + PRE_ROLL_MS) // FRAME_MS)
        if machine.replying:
            turn.in_doubt, self._answer_due = True, self._audience.awaits_answer(self._soon)
        else:
            self._confirm(turn)

    def _confirm(self, turn: Turn) -> None:
        """Tell the audience of the turn, joined to the last one if it is that one going on."""
        machine, joined = self._machine, self._new_turn()
        turn.in_doubt = False
        if self._last and self._soon and self._audience.continues_last_turn(joined):
            turn.drop()
            self.turn, joined.transcriber = joined, self._last.copy()
            self._catch_up(joined, turn.transcriber.frames)
        self._audience.turn_started(
            self.turn or turn, self._client_ms(machine.start_ms - PRE_ROLL_MS)
        )
        if turn.paused:
            self._follow(Signal.PAUSED)
            self._follow(machine.set_wait(machine.default_wait_ms))

    def _dismiss(self) -> None:
        """The sound over the reply was not meant for us, so the reply goes on."""
        if self._machine.stirred_ms is not None or (self.turn and self.turn.in_doubt):
            last = self._last
            self.clear()
            self._last = last

    @property
    def _soon(self) -> bool:
        return self._machine.silence_before_ms < CONTINUATION_MS

    def _catch_up(self, turn: Turn, frames: int) -> None:
        for frame, probability in list(self._recent)[-frames:]:
            turn.transcriber.add(frame, probability)

    def _words_heard(self, turn: Turn, heard: Transcript) -> None:
        settled = heard.duration_s * 1000 >= PRE_ROLL_MS + DOUBT_MS and not turn.paused
        if turn is self.turn and turn.in_doubt and settled and self._interrupts(heard):
            self._confirm(turn)
        if not turn.in_doubt:
            self._audience.words_heard(turn, heard.text)

    def _interrupts(self, heard: Transcript) -> bool:
        return interrupts(
            heard.text,
            answer_due=self._answer_due,
            length_ms=heard.duration_s * 1000 - PRE_ROLL_MS,
            log_probability=heard.log_probability,
        )

    def _new_turn(self) -> Turn:
        transcriber = Transcriber(
            self.ears.recogniser, self._scheduler, self._languages, TURN_WINDOW_FRAMES
        )
        return Turn(transcriber, self._words_heard)

    def _close_turn(self) -> None:
        self._stop_judging()
        self._machine.end()
        self._recent.clear()
        self._line.if_muted(None)
        self.turn = self._last = None
        self._audience.sound_passed()

    def _stop_judging(self) -> None:
        if self._judging and self._judging is not asyncio.current_task():
            self._judging.cancel()

    async def _judge(self, turn: Turn) -> None:
        paused_at = turn.transcriber.frames
        text = (heard := await asyncio.shield(turn.pause())).text
        # Smart Turn and the noise level both need some of the pause, and no wait is shorter.
        heard_s = turn.voice_end_s + SMART_TURN_SILENCE_FRAMES * FRAME_MS / 1000
        if turn.in_doubt:
            if self._interrupts(heard):
                await asyncio.sleep(heard_s - time.monotonic())  # "mm-hm" dips in the middle
                self._confirm(turn)
            else:
                self._follow(self._machine.set_wait(BACKCHANNEL_WAIT_MS))
            return
        self._audience.turn_paused(turn, text)
        if self.options.silence_ms is not None:
            return
        if (wait_ms := wait_for_words(text)) is None:
            await asyncio.sleep(heard_s - time.monotonic())
            turn.trace.adopt()
            with turn.trace.span("turn_check"):
                # Behind the reply's draft, which is needed first and fills the wait anyway.
                check, place_s = partial(self._completeness, turn, paused_at), time.monotonic() + 1
                completeness = await self._scheduler.call(check, Urgency.DRAFT, place_s)
            wait_ms = wait_for_statement(text, completeness, self._machine.clarity_db)
        self._follow(self._machine.set_wait(wait_ms * self.options.patience))

    def _completeness(self, turn: Turn, paused_at: int) -> float:
        """Runs on the scheduler's thread, so that it hears the silence that has come since."""
        heard, frames = turn.transcriber.frames, [frame for frame, _ in self._recent.copy()]
        extra = max(heard - paused_at - SMART_TURN_SILENCE_FRAMES, 0)
        frames = frames[-heard : len(frames) - extra] or [silence(FRAME_SAMPLES)]
        return self.ears.turn_end.completeness(np.concatenate(frames))

    def _client_ms(self, machine_ms: int) -> int:
        """The client's clock counts only the audio that it sent."""
        sent_ms = self._line.heard_samples * 1000 // LISTENING_RATE
        return max(sent_ms - (self._machine.now_ms - machine_ms), 0)
