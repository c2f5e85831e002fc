"""The caller's side of a local conversation: microphone audio in, turns out.

`Listener` runs the models that the turn machine relies on, and passes the machine's decisions to
whoever answers. `Turn` holds the audio of one turn, and transcribes it while it is being spoken.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from quickturn.audio.input import AudioInput
from quickturn.audio.samples import LISTENING_RATE, Samples, blocks_of, level_db, silence
from quickturn.conversation.contention import Contention
from quickturn.conversation.endpointing import (
    AT_ONCE_MS,
    CHECK_SILENCES_MS,
    DRAFT_LEAD_MS,
    PRE_ROLL_MS,
    SMART_TURN_FRAMES,
    TURN_WINDOW_FRAMES,
    Endpointer,
)
from quickturn.conversation.history import new_id
from quickturn.conversation.options import Listening
from quickturn.conversation.turn_detection import (
    DEFAULT_WAIT_MS,
    ReplyPosition,
    TurnMachine,
    TurnSignal,
    TurnState,
    is_barge_in,
    spoken_characters,
)
from quickturn.models.registry import InputModels
from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES
from quickturn.models.turn_end import TurnEndModel
from quickturn.runtime.context import Trace, set_trace
from quickturn.runtime.drafts import DraftGate
from quickturn.runtime.errors import InputError
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.runtime.tasks import Tasks, first_of
from quickturn.stt.speech_frames import SPEECH_PROBABILITY
from quickturn.stt.transcriber import Transcriber, Transcript, TurnEnding

PARTIAL_FRAMES = 9  # of new speech between partial transcripts
CONTENDED_PARTIAL_FRAMES = 4000 // FRAME_MS  # only so that a long turn is not all left to its end
# An external recogniser is asked only once a pause has lasted this long. Most are shorter.
EXTERNAL_PAUSE_S = 0.12
MAX_BACKLOG_WINDOWS = 4  # of audio that is still to be recognised, before its sender must wait
RECENT_FRAMES = 4000 // FRAME_MS  # more than can pass between a turn's end and its reopening


@dataclass(frozen=True)
class FirstPart:
    """What a turn held when it was ended too early."""

    text: str
    frames: int


class Turn:
    """The audio of one turn, and its transcript so far."""

    def __init__(
        self,
        transcriber: Transcriber,
        machine: TurnMachine,
        contention: Contention,
        on_transcript: Callable[["Turn", Transcript], None],
    ) -> None:
        self.id = new_id("item")
        self.transcriber = transcriber
        self.trace = Trace()
        self.text = ""  # as last recognised
        self.first_part: FirstPart | None = None  # if it is the last turn going on
        self.replaces: list[str] = []  # the items of that turn and its reply
        self.voice_end_s = time.monotonic()
        self.needs_audio = asyncio.Event()  # set while a check waits for more of the pause
        self._machine = machine
        self._contention = contention
        self._is_external = transcriber.recogniser.is_external
        self._on_transcript = on_transcript
        self._new_speech_frames = 0
        self._paused_at_frame: int | None = None
        self._corrected: Transcript | None = None  # by a check later in this pause
        self._first_ending: TurnEnding | None = None  # if this pause's transcript began as one
        self._drafts: DraftGate[asyncio.Task[Transcript]] = DraftGate()
        self._recognition: asyncio.Task[Transcript] | None = None
        self._frame_added = asyncio.Event()

    @property
    def paused(self) -> bool:
        return self._paused_at_frame is not None

    @property
    def adds_to_first_part(self) -> bool:
        """Whether the caller has said anything since the cut-off, be it a letter or an "um"."""
        assert self.first_part
        is_longer = len(spoken_characters(self.text)) > len(spoken_characters(self.first_part.text))
        return is_longer or self.transcriber.is_voiced_since(self.first_part.frames)

    def add(self, frame: Samples, probability: float) -> None:
        """Add a frame, and start a partial transcript if there is enough new speech."""
        self.transcriber.add(frame, probability)
        self._frame_added.set()
        self.needs_audio.clear()
        if self.paused:
            return
        if probability >= SPEECH_PROBABILITY:
            self._new_speech_frames += 1
        is_overlong = self.transcriber.open_frames > self.transcriber.window_frames
        is_idle = self._recognition is None or self._recognition.done()
        if is_idle and (is_overlong or self._is_partial_due()):
            self._start_recognition(self.transcriber.frames)

    def note_pause(self) -> int:
        """Note a pause, unless it has been noted, and return the frame at which it began."""
        if self._paused_at_frame is None:
            self._paused_at_frame = self.transcriber.frames
            self.voice_end_s = time.monotonic() - FRAME_MS / 1000
            self._drafts.drop()  # a partial transcript does not get the care of a final one
        return self._paused_at_frame

    def pause(self, ending_at: int | None = None) -> asyncio.Task[Transcript]:
        """Note a pause, and transcribe the turn at once, because it may be over.

        Every call within one pause returns the same task. With `ending_at`, one pass up to that
        frame serves as both the transcript and the next `recognise_ending`.
        """
        return self._start_recognition(self.note_pause(), ending_at)

    def resume(self) -> None:
        """Note that the speech goes on. The pause's transcript now counts as a partial one."""
        self._paused_at_frame = None
        self._corrected = None
        self._first_ending = None
        if self._is_external and not self._machine.is_pending:
            self._drafts.drop()

    def drop(self) -> None:
        """Cancel the recognition that is under way."""
        self._drafts.drop()

    async def transcript(self) -> Transcript:
        """Return the final transcript, supposing that the turn ends here."""
        return self._corrected or await self.pause()

    async def wait_for_silence(self, silence_ms: int) -> int:
        """Wait until the pause is this long in audio time, and return the frame that it reached."""
        assert self._paused_at_frame is not None
        end_frame = self._paused_at_frame - 1 + silence_ms // FRAME_MS
        while self.transcriber.frames < end_frame:
            self._frame_added.clear()
            self.needs_audio.set()
            await self._frame_added.wait()
        return end_frame

    async def recognise_ending(self, end_frame: int) -> TurnEnding:
        """Recognise the turn again with its pause up to `end_frame`, for the end-of-turn model."""
        if ending := self._first_ending:
            self._first_ending = None
            return ending
        set_trace(self.trace)
        with self.trace.span("turn_check"):
            return await self.transcriber.ending(Urgency.TURN, end_frame)

    def correct(self, ending: TurnEnding) -> bool:
        """Take an ending's words if they differ, and say whether they did.

        It heard the last word whole, unlike the transcript that was started with the pause.
        """
        text = ending.transcript.text
        if ending.doubtful or spoken_characters(text) == spoken_characters(self.text):
            return False
        self._corrected = ending.transcript
        self.text = text
        return True

    async def catch_up(self) -> None:
        """Hold back a sender who is far ahead of recognition."""
        max_backlog = MAX_BACKLOG_WINDOWS * self.transcriber.window_frames
        if self._recognition and self.transcriber.open_frames > max_backlog:
            await asyncio.wait([self._recognition])

    def _is_partial_due(self) -> bool:
        """A barge-in always gets partial transcripts. Other speech does while they are cheap."""
        if self._new_speech_frames < PARTIAL_FRAMES:
            return False
        if self._machine.is_pending:
            return True
        if self._is_external:  # each request costs
            return False
        return self._new_speech_frames >= CONTENDED_PARTIAL_FRAMES or not self._contention.is_high

    def _start_recognition(
        self, frames: int, ending_at: int | None = None
    ) -> asyncio.Task[Transcript]:
        """Transcribe the turn as it is at this length, unless that has been started."""
        self._new_speech_frames = 0
        self._recognition = self._drafts.hold(
            frames, lambda: asyncio.create_task(self._recognise(frames, ending_at))
        )
        return self._recognition

    async def _recognise(self, frames: int, ending_at: int | None) -> Transcript:
        set_trace(self.trace)
        with self.trace.span("recognition"):
            if self._is_external and self._machine.paused:
                await asyncio.sleep(EXTERNAL_PAUSE_S)
            ending = None
            if ending_at is not None:
                ending = await self.transcriber.ending(self._urgency, ending_at, is_first=True)
            if ending and self._paused_at_frame == frames:
                self._first_ending = ending
            if ending and not (ending.doubtful and self.paused):
                transcript = ending.transcript
            else:
                transcript = await self.transcriber.transcript(self._urgency, final=self.paused)
        self.text = transcript.text
        self._on_transcript(self, transcript)
        return transcript

    def _urgency(self) -> Urgency:
        """Recognition is urgent when a reply waits for it, to be drafted or to go on."""
        return Urgency.TURN if self.paused or self._machine.is_pending else Urgency.AHEAD


class TurnCallbacks(Protocol):
    """What the listener asks of, and tells to, whoever answers the turns."""

    def has_reply(self) -> bool:
        """Whether there is a reply that speech may stop or take back."""

    def reply_position(self) -> ReplyPosition:
        """What the reply is saying now."""

    def retractable_items(self) -> list[str]:
        """The ids of the last turn and its reply, if both can still be taken back."""

    def last_assistant_text(self) -> str:
        """The assistant's last message."""

    def hold_reply(self, held: bool) -> None:
        """Pause the reply's sound, or let it go on."""

    def turn_started(self, turn: Turn, audio_ms: int) -> None:
        """The caller has begun a turn. If there is a reply, this is a barge-in."""

    def words_heard(self, turn: Turn, text: str) -> None:
        """The turn has a new partial transcript."""

    def turn_paused(self, turn: Turn, text: str) -> None:
        """The caller has paused after these words, which may be the whole turn."""

    def turn_probably_over(self, turn: Turn) -> None:
        """The pause is likely to end the turn, with its words as they now stand."""

    def turn_resumed(self) -> None:
        """The caller has gone on after a pause."""

    def turn_ended(self, turn: Turn, audio_ms: int) -> None:
        """A pause has outlasted its wait."""


class Listener:
    """Feeds the turn machine with audio, verdicts and waits, and acts on its signals."""

    def __init__(
        self,
        input_models: InputModels,
        scheduler: Scheduler,
        contention: Contention,
        microphone: AudioInput,
        callbacks: TurnCallbacks,
        tasks: Tasks,
    ) -> None:
        self.input_models = input_models
        self.turn: Turn | None = None  # which may still be pending speech
        self.settled = asyncio.Event()  # set while nothing heard so far can stop the reply
        self.settled.set()
        self._scheduler = scheduler
        self._contention = contention
        self._microphone = microphone
        self._callbacks = callbacks
        self._tasks = tasks
        self._options = Listening()
        self._languages: tuple[str, ...] = ()
        self._detector = input_models.voice_activity.stream()
        self._machine = TurnMachine()
        self._endpointer = Endpointer()
        self._recent: deque[tuple[Samples, float]] = deque(maxlen=RECENT_FRAMES)
        self._last_turn: Turn | None = None
        self._spoke_over = ReplyPosition.STATEMENT
        self._pause_task: asyncio.Task[None] | None = None
        self._probably_over_ms = math.inf  # how long this pause must last for that to be told

    @property
    def in_turn(self) -> bool:
        """Whether the caller is taking a turn. Pending speech is not one yet."""
        return self.turn is not None and not self._machine.is_pending

    @property
    def may_reopen(self) -> bool:
        """Whether the last turn may yet turn out not to be over."""
        return self._machine.may_reopen

    @property
    def room_db(self) -> float:
        """The level under which live sound can change nothing, and so may be heard a little late.

        There is none during a turn, or where an echo must be kept in step with its source.
        """
        machine = self._machine
        is_live = self._options.detect_turns and self._options.in_real_time
        is_resting = machine.state is TurnState.IDLE and machine.is_settled
        if is_live and is_resting and not self._microphone.echoes_found:
            return machine.voice.room_db
        return -math.inf

    def configure(self, options: Listening, languages: tuple[str, ...], patience: float) -> None:
        """Apply new options. `patience` is the assistant's, which the options' own multiplies."""
        machine = self._machine
        if not (options.detect_turns and options.barge_in):
            self._act_on(machine.dismiss())
        if options.detect_turns != self._options.detect_turns:
            self._cancel_pause_task()
            machine.reset()
            if self.turn:
                self.turn.resume()
        leaves_push_to_talk = options.detect_turns and not self._options.detect_turns

        self._options = options
        self._languages = languages
        self._endpointer.patience = patience * options.patience
        machine.voice.threshold = options.threshold
        machine.adaptive = options.silence_ms is None
        if options.silence_ms is None:
            machine.default_wait_ms = DEFAULT_WAIT_MS * max(self._endpointer.patience, 1)
        else:
            machine.default_wait_ms = options.silence_ms

        # A turn that was waiting for its commit would now never get one.
        if leaves_push_to_talk and self.turn and self.turn.transcriber.holds_speech:
            machine.voice_end_ms = machine.now_ms
            self._end_turn(self.turn)
        elif leaves_push_to_talk:
            self.clear()
        self._update_hold()

    async def hear(self, samples: Samples) -> None:
        """Take microphone audio at 16 kHz."""
        for index, block in enumerate(blocks_of(samples)):
            if index:
                await asyncio.sleep(0)  # a long recording must not hog the event loop
            echoes_before = self._microphone.echoes_found
            cleaned = self._microphone.clean(block)
            if self._microphone.echoes_found > echoes_before and not self.in_turn:
                # What seemed to be the caller was our own voice.
                self._act_on(self._machine.dismiss())
                self._recent.clear()
            self._push(cleaned)
            if self.turn:
                await self.turn.catch_up()
            if not self._options.in_real_time:
                await self._keep_pace()

    def take_turn(self) -> Turn:
        """End the turn now and return it, for a client that decides this itself."""
        turn = self.turn
        if turn is None:
            raise InputError("There is no audio to commit.", code="input_audio_buffer_commit_empty")
        # This flushes the samples that do not fill a frame.
        for frame, probability in self._detector.push(silence(FRAME_SAMPLES)):
            turn.add(frame, probability)
        self._reset()
        return turn

    def clear(self) -> None:
        """Drop the turn in progress."""
        if self.turn:
            self.turn.drop()
        self._reset()

    async def _keep_pace(self) -> None:
        """Wait until the pause has been judged as far as its audio allows.

        A pause shorter than the first check ends nothing, so it is not waited for.
        """
        while self.turn and self._machine.silence_ms >= CHECK_SILENCES_MS[0]:
            judging = self._pause_task
            if judging is None or judging.done() or self.turn.needs_audio.is_set():
                return
            await first_of(asyncio.wait([judging]), self.turn.needs_audio.wait())

    def _push(self, samples: Samples) -> None:
        """Run the voice detector and the turn machine over cleaned audio."""
        machine = self._machine
        for frame, probability in self._detector.push(samples):
            self._recent.append((frame, probability))
            if not self._options.detect_turns and self.turn is None:
                self.turn = self._new_turn(self._new_transcriber())
            if self.turn:
                self.turn.add(frame, probability)
            if self._options.detect_turns:
                machine.has_reply = self._options.barge_in and self._callbacks.has_reply()
                self._act_on(machine.push(probability, level_db(frame)))
                self._tell_if_probably_over()
        # The machine runs on audio time, so a muted microphone must not leave it waiting.
        if machine.state is TurnState.IDLE and machine.is_settled:
            self._microphone.stop_expecting_audio()
        else:
            self._microphone.expect_audio(on_silence=self._push)

    def _act_on(self, signals: list[TurnSignal]) -> None:
        for signal in signals:
            if self.turn is None:  # the signal is SPEECH_STARTED
                self.turn = self._open_turn()
            turn = self.turn
            match signal:
                case TurnSignal.TURN_STARTED:
                    self._start_turn(turn)
                case TurnSignal.DISMISSED:
                    self._dismiss(turn)
                case TurnSignal.PAUSED:
                    self._pause(turn)
                case TurnSignal.RESUMED:
                    self._resume(turn)
                case TurnSignal.TURN_ENDED:
                    self._end_turn(turn)
        self._update_hold()

    def _update_hold(self) -> None:
        """Pause or resume the reply, and its actions, as the machine's state asks."""
        self._callbacks.hold_reply(self._machine.holds_reply)
        if self._machine.is_settled:
            self.settled.set()
        else:
            self.settled.clear()

    def _open_turn(self) -> Turn:
        """Start recording the speech, after the last turn's if it may be that turn going on."""
        machine = self._machine
        last_turn = self._last_turn
        recent = list(self._recent)
        replaces = self._callbacks.retractable_items() if machine.is_continuation else []
        if last_turn and replaces:
            turn = self._new_turn(last_turn.transcriber.copy())
            turn.first_part = FirstPart(last_turn.text, last_turn.transcriber.frames)
            turn.replaces = replaces
        else:
            turn = self._new_turn(self._new_transcriber())
            wanted_frames = (machine.now_ms - machine.start_ms + PRE_ROLL_MS) // FRAME_MS
            recent = recent[-wanted_frames:]
        for frame, probability in recent:
            turn.transcriber.add(frame, probability)

        if machine.is_pending and machine.is_continuation:
            # So soon after a turn even "okay" belongs to it, just as an answer to a question would.
            self._spoke_over = ReplyPosition.END_OF_QUESTION
        elif machine.is_pending:
            self._spoke_over = self._callbacks.reply_position()
        return turn

    def _start_turn(self, turn: Turn) -> None:
        machine = self._machine
        self._callbacks.turn_started(turn, self._client_ms(machine.start_ms - PRE_ROLL_MS))
        if turn.first_part:
            self._endpointer.note_cut_off(machine.silence_before_ms)
        else:
            self._endpointer.start_turn(self._callbacks.last_assistant_text())
        if turn.paused:  # a short barge-in becomes a turn only in its pause
            self._pause(turn)

    def _dismiss(self, turn: Turn) -> None:
        self._cancel_pause_task()
        turn.drop()
        self.turn = None

    def _pause(self, turn: Turn) -> None:
        self._cancel_pause_task()
        if self._machine.is_pending:
            turn.pause()
            self._pause_task = self._tasks.start(self._await_verdict(turn))
        elif self._contention.is_high:
            turn.note_pause()
            self._pause_task = self._tasks.start(self._check_if_pause_lasts(turn))
        else:
            turn.pause()
            self._pause_task = self._tasks.start(self._check_end_of_turn(turn))

    def _resume(self, turn: Turn) -> None:
        self._cancel_pause_task()
        turn.resume()
        if not self._machine.is_pending:
            self._endpointer.note_pause(self._machine.last_pause_ms)
            self._callbacks.turn_resumed()

    def _end_turn(self, turn: Turn) -> None:
        self._cancel_pause_task()
        self._recent.clear()
        self.turn = None
        self._last_turn = turn
        self._callbacks.turn_ended(turn, self._client_ms(self._machine.voice_end_ms))

    def _reset(self) -> None:
        self._cancel_pause_task()
        self._machine.reset()
        self._recent.clear()
        self._microphone.stop_expecting_audio()
        self.turn = None
        self._last_turn = None
        self._update_hold()

    # Barge-in: each transcript of pending speech gives the machine a verdict.

    def _on_transcript(self, turn: Turn, heard: Transcript) -> None:
        machine = self._machine
        if turn is self.turn and machine.is_pending:
            unheard_ms = turn.transcriber.frames * FRAME_MS - round(heard.duration_s * 1000)
            barge_in = self._is_barge_in(turn, heard)
            self._act_on(machine.set_verdict(barge_in, machine.now_ms - unheard_ms))
        # The verdict may just have made it a turn, or dismissed it.
        if turn is self.turn and not machine.is_pending:
            self._callbacks.words_heard(turn, heard.text)

    def _is_barge_in(self, turn: Turn, heard: Transcript) -> bool:
        """Whether pending speech should stop the reply. Any addition to a reopened turn does."""
        if turn.first_part:
            return turn.adds_to_first_part
        # The reply has played on over noise, so where it was at first no longer matters.
        is_noise = self._machine.state is TurnState.NOISE
        return is_barge_in(
            heard.text,
            ReplyPosition.STATEMENT if is_noise else self._spoke_over,
            length_ms=heard.duration_s * 1000 - PRE_ROLL_MS,
            log_probability=heard.log_probability,
        )

    async def _await_verdict(self, turn: Turn) -> None:
        """Dismiss pending speech if its recognition fails, or the reply would stay paused."""
        try:
            await asyncio.shield(turn.pause())
        except Exception:
            self._act_on(self._machine.dismiss())
            raise

    # End of turn: each pause gives the machine a wait.

    async def _check_if_pause_lasts(self, turn: Turn) -> None:
        """Recognise nothing until the pause's first check is due. Most pauses end before that."""
        end_frame = await turn.wait_for_silence(CHECK_SILENCES_MS[0])
        if self._machine.adaptive and self.input_models.turn_models:
            turn.pause(ending_at=end_frame)
        await self._check_end_of_turn(turn)

    async def _check_end_of_turn(self, turn: Turn) -> None:
        """Have a reply drafted for the words so far, and set the pause's wait."""
        heard = await asyncio.shield(turn.pause())
        self._callbacks.turn_paused(turn, heard.text)
        model = self.input_models.turn_model(heard.language)
        summary = turn.transcriber.summary
        score = model.network.score(summary, 0) if model and summary is not None else None
        if self._endpointer.sounds_final(heard.text, score):
            self._callbacks.turn_probably_over(turn)
        if not self._machine.adaptive:
            lead_ms = self._machine.default_wait_ms - DRAFT_LEAD_MS
            self._probably_over_ms = max(lead_ms, AT_ONCE_MS)
        elif model:
            await self._check_with_model(turn, model)
        else:
            self._set_wait(await self._wait_without_model(turn))

    def _set_wait(self, wait_ms: float) -> None:
        self._probably_over_ms = wait_ms - DRAFT_LEAD_MS
        self._act_on(self._machine.set_wait(wait_ms))
        self._tell_if_probably_over()

    def _tell_if_probably_over(self) -> None:
        if self.turn and self._machine.silence_ms >= self._probably_over_ms:
            self._probably_over_ms = math.inf
            self._callbacks.turn_probably_over(self.turn)

    async def _check_with_model(self, turn: Turn, model: TurnEndModel) -> None:
        """Set the wait by the end-of-turn model, and again later in the pause if there is time."""
        scores: list[float] = []
        for number, silence_ms in enumerate(CHECK_SILENCES_MS):
            end_frame = await turn.wait_for_silence(silence_ms)
            ending = await turn.recognise_ending(end_frame)
            if number == 0 and turn.correct(ending):
                self._callbacks.turn_paused(turn, turn.text)
            if ending.summary is not None:
                scores.append(model.network.score(ending.summary, number))
            wait_ms, has_time = self._endpointer.wait_after_check(
                number, scores, turn.text, model.curve
            )
            self._set_wait(wait_ms)
            if not has_time or turn is not self.turn or self._scheduler.is_saturated:
                return

    async def _wait_without_model(self, turn: Turn) -> float:
        """Return the wait that the words call for or, failing that, the one from Smart Turn."""
        endpointer = self._endpointer
        text = turn.text
        if wait_ms := endpointer.wait_for_dictation(text) or endpointer.wait_for_punctuation(text):
            return wait_ms
        end_frame = await turn.wait_for_silence(CHECK_SILENCES_MS[0])
        samples = turn.transcriber.last_samples(SMART_TURN_FRAMES, end_frame)
        set_trace(turn.trace)
        with turn.trace.span("turn_check"):
            # It runs behind the reply's draft, which is needed first and fills the wait anyway.
            check = partial(self.input_models.smart_turn.completeness, samples)
            completeness = await self._scheduler.call(check, Urgency.DRAFT, time.monotonic() + 1)
        return endpointer.wait_for_smart_turn(completeness, text, self._machine.voice.clarity_db)

    def _cancel_pause_task(self) -> None:
        self._probably_over_ms = math.inf
        if self._pause_task and self._pause_task is not asyncio.current_task():
            self._pause_task.cancel()

    def _new_turn(self, transcriber: Transcriber) -> Turn:
        return Turn(transcriber, self._machine, self._contention, self._on_transcript)

    def _new_transcriber(self) -> Transcriber:
        recogniser = self.input_models.recogniser
        return Transcriber(
            recogniser, self._scheduler, self._languages, TURN_WINDOW_FRAMES, self._options.prompt
        )

    def _client_ms(self, machine_ms: int) -> int:
        """Convert a time to the client's clock, which counts only the audio that it sent."""
        sent_ms = self._microphone.heard_samples * 1000 // LISTENING_RATE
        return max(sent_ms - (self._machine.now_ms - machine_ms), 0)
