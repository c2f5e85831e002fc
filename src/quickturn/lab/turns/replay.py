"""Replays recorded turns as a call would hear them, and measures cut-offs against wait.

A replay runs the models once, on audio time, and notes every pause. Any rule for ending a turn can
then be tried on those pauses without the models: the end-of-turn model, Smart Turn or a timer.
"""

import asyncio
import hashlib
import math
import queue
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TypeAlias

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, level_db
from quickturn.conversation.endpointing import (
    CHECK_MS,
    CHECK_SILENCES_MS,
    PRE_ROLL_MS,
    SMART_TURN_FRAMES,
    TURN_WINDOW_FRAMES,
    Endpointer,
)
from quickturn.conversation.turn_detection import TurnMachine, TurnSignal
from quickturn.lab.turns.recordings import TurnRecording
from quickturn.models.onnx.session import Tensor
from quickturn.models.recogniser import Recogniser
from quickturn.models.silero import FRAME_MS, FRAME_SAMPLES, Silero
from quickturn.models.turn_end import SHORTEST_WAIT_MS, SmartTurn, WaitCurve
from quickturn.runtime.files import replacing
from quickturn.runtime.scheduler import Scheduler, Urgency
from quickturn.stt.transcriber import Transcriber

LEAD_S = 0.5
TAIL_S = 3.0
ROOM_NOISE = 2.5e-4  # some lines fall to digital silence, which no microphone does
END_TOLERANCE_MS = 160  # a pause this close to the labelled end of speech is the end
FORMAT = 2  # of what is kept. Raise it when the sound or the summaries change

Arrays: TypeAlias = dict[str, Tensor]


@dataclass
class PauseCheck:
    """What the recogniser made of a pause, one of `CHECK_SILENCES_MS` into it."""

    frame: int  # the number of frames heard
    text: str = ""
    summary: Tensor | None = None  # of the recogniser's state, which the end-of-turn model reads
    is_recorded: bool = True  # or the recording had run out by then
    score: float | None = None  # by the end-of-turn model


@dataclass
class ReplayedPause:
    """One silence in a replayed turn, or the silence after it."""

    start_ms: float  # counted from the end of the turn's speech
    start_frame: int  # of the turn
    length_ms: float = math.inf
    # For each frame of it, the longest wait that would have ended the turn by then.
    outlasted_ms: list[float] = field(default_factory=list)
    checks: list[PauseCheck] = field(default_factory=list)
    completeness: float = 0.0  # by Smart Turn

    @property
    def is_end(self) -> bool:
        """Whether the speaker had really finished."""
        return self.start_ms >= -END_TOLERANCE_MS or math.isinf(self.length_ms)

    def end_ms(self, wait_ms: float) -> float:
        """Return how far into the pause this wait would end the turn, if the pause lasted."""
        frames = bisect_left(self.outlasted_ms, wait_ms)
        end_ms = (frames + 1) * FRAME_MS
        return end_ms if frames < len(self.outlasted_ms) else max(end_ms, wait_ms)


@dataclass(frozen=True)
class Replay:
    """A recording, and those of its pauses that were long enough to be checked."""

    recording: TurnRecording
    pauses: list[ReplayedPause]


@dataclass(frozen=True)
class Replayer:
    """Runs the models over recordings. They must use one thread each, so that several can run."""

    recogniser: Recogniser
    voice_activity: Silero
    smart_turn: SmartTurn | None
    folder: Path | None  # keeps what the models computed, for the next run

    def replay_all(self, recordings: Sequence[TurnRecording], threads: int) -> Iterator[Replay]:
        """Yield the replays in order, working on `threads` recordings at once."""
        idle_schedulers = queue.SimpleQueue[Scheduler]()
        for _ in range(threads):
            idle_schedulers.put(Scheduler())

        def replay(recording: TurnRecording) -> Replay:
            scheduler = idle_schedulers.get()
            try:
                return self._replay(recording, scheduler)
            finally:
                idle_schedulers.put(scheduler)

        try:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(replay, recordings)
        finally:
            for _ in range(threads):
                idle_schedulers.get().close()

    def _replay(self, recording: TurnRecording, scheduler: Scheduler) -> Replay:
        path = None
        if fingerprint := self.recogniser.fingerprint:
            path = self._kept_path(f"{fingerprint} {recording.language} {recording.identity}")
        heard = _load_kept(path)
        if heard is None:
            heard, pauses = asyncio.run(self._recognise(recording, scheduler))
            _keep(path, heard)
        else:
            end_ms = float(heard["end_ms"])
            pauses = _find_pauses(heard["probabilities"], heard["levels_db"], end_ms)
        checks = [check for pause in pauses for check in pause.checks]
        for number, check in enumerate(checks):
            check.text = str(heard["texts"][number])
            check.summary = heard.get(f"summary_{number}")
            check.is_recorded = check.frame * FRAME_MS <= float(heard["recorded_ms"])
        if self.smart_turn:
            self._add_completeness(self.smart_turn, recording, pauses)
        return Replay(recording, pauses)

    async def _recognise(
        self, recording: TurnRecording, scheduler: Scheduler
    ) -> tuple[Arrays, list[ReplayedPause]]:
        """Find the pauses and transcribe up to each check. The arrays are all that is kept."""
        samples, end_ms = _in_a_quiet_room(recording)
        frames = self.voice_activity.stream().push(samples)
        probabilities = np.array([probability for _, probability in frames])
        levels_db = np.array([level_db(frame) for frame, _ in frames])
        heard = {
            "probabilities": probabilities,
            "levels_db": levels_db,
            "end_ms": np.array(end_ms),
            "recorded_ms": np.array((len(samples) / LISTENING_RATE - TAIL_S) * 1000),
        }
        pauses = _find_pauses(probabilities, levels_db, end_ms)
        languages = [recording.language]
        transcriber = Transcriber(self.recogniser, scheduler, languages, TURN_WINDOW_FRAMES)
        texts: list[str] = []
        for pause in pauses:
            for check in pause.checks:
                for frame in frames[pause.start_frame + transcriber.frames : check.frame]:
                    transcriber.add(*frame)
                ending = await transcriber.ending(Urgency.BULK, transcriber.frames)
                if ending.summary is not None:
                    heard[f"summary_{len(texts)}"] = ending.summary.astype(np.float16)
                texts.append(ending.transcript.text)
        heard["texts"] = np.array(texts)
        return heard, pauses

    def _add_completeness(
        self, smart_turn: SmartTurn, recording: TurnRecording, pauses: Sequence[ReplayedPause]
    ) -> None:
        path = self._kept_path(f"Smart Turn {recording.identity}")
        judged = _load_kept(path)
        if judged is None:
            judged = {"completeness": _run_smart_turn(smart_turn, recording, pauses)}
            _keep(path, judged)
        for pause, completeness in zip(pauses, judged["completeness"].tolist(), strict=True):
            pause.completeness = completeness

    def _kept_path(self, key: str) -> Path | None:
        if self.folder is None:
            return None
        digest = hashlib.sha256(f"{FORMAT} {key}".encode()).hexdigest()
        return self.folder / f"{digest[:32]}.npz"


def _load_kept(path: Path | None) -> Arrays | None:
    if path is None or not path.exists():
        return None
    with np.load(path) as kept:
        return dict(kept)


def _keep(path: Path | None, arrays: Arrays) -> None:
    if path is not None:
        with replacing(path) as file:
            np.savez(file, allow_pickle=False, **arrays)


def _in_a_quiet_room(recording: TurnRecording) -> tuple[Samples, float]:
    """Return the turn with room noise before and after it, and when its speech ends in ms."""
    speech, end_s = recording.load()
    samples = np.pad(speech, (int(LEAD_S * LISTENING_RATE), int(TAIL_S * LISTENING_RATE)))
    samples += np.random.default_rng(0).normal(0, ROOM_NOISE, len(samples)).astype(np.float32)
    return samples, (LEAD_S + end_s) * 1000


def _find_pauses(probabilities: Tensor, levels_db: Tensor, end_ms: float) -> list[ReplayedPause]:
    """Run a turn machine that never ends the turn, and note when any given wait would have."""
    machine = TurnMachine()
    machine.default_wait_ms = math.inf
    pauses: list[ReplayedPause] = []
    start_frame = 0
    for probability, level in zip(probabilities.tolist(), levels_db.tolist(), strict=True):
        signals = machine.push(probability, level)
        if TurnSignal.SPEECH_STARTED in signals:
            start_frame = max(machine.start_ms - PRE_ROLL_MS, 0) // FRAME_MS
        elif TurnSignal.PAUSED in signals:
            pauses.append(ReplayedPause(machine.voice_end_ms - end_ms, start_frame))
        elif TurnSignal.RESUMED in signals:
            pauses[-1].length_ms = machine.last_pause_ms
        if machine.paused:
            pause = pauses[-1]
            longest_ms = machine.countable_silence_ms
            if pause.outlasted_ms:
                longest_ms = max(longest_ms, pause.outlasted_ms[-1])
            pause.outlasted_ms.append(longest_ms)
            if machine.silence_ms in CHECK_SILENCES_MS:
                pause.checks.append(PauseCheck(machine.now_ms // FRAME_MS))
    return [pause for pause in pauses if pause.checks]


def _run_smart_turn(
    smart_turn: SmartTurn, recording: TurnRecording, pauses: Sequence[ReplayedPause]
) -> Tensor:
    """Return Smart Turn's probability that the turn is complete, at each pause's first check."""
    samples, _ = _in_a_quiet_room(recording)
    completeness = []
    for pause in pauses:
        end = pause.checks[0].frame
        start = max(pause.start_frame, end - SMART_TURN_FRAMES)
        clip = samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
        completeness.append(smart_turn.completeness(clip))
    return np.array(completeness)


# Gives how far into a pause the turn would end, if the pause lasted.
EndRule: TypeAlias = Callable[[ReplayedPause, Endpointer], float]


@dataclass(frozen=True)
class CurvePoint:
    """How one rule for ending turns did. A wait runs from the labelled end of speech."""

    cut_off_share: float
    mean_ms: float
    median_ms: float
    p95_ms: float


def measure(replays: Sequence[Replay], rule: EndRule, *, as_calls: bool = False) -> CurvePoint:
    """Try a rule on every turn. Each opens a new call or, `as_calls`, joins its speaker's."""
    endpointers = defaultdict[str, Endpointer](Endpointer)
    cut_offs = 0
    waits_ms = []
    for replay in replays:
        speaker = replay.recording.speaker if as_calls else ""
        endpointer = endpointers[speaker] if speaker else Endpointer()
        endpointer.start_turn(replay.recording.prompt)
        was_cut_off = False
        for pause in replay.pauses:
            end_ms = rule(pause, endpointer)
            if end_ms > pause.length_ms:
                endpointer.note_pause(pause.length_ms)
                continue
            wait_ms = pause.start_ms + end_ms
            if wait_ms >= 0:
                waits_ms.append(wait_ms)
                break
            was_cut_off = True  # even if what followed was too faint for the detector
            endpointer.note_cut_off(pause.length_ms)
        if was_cut_off:
            cut_offs += 1
    waits_ms = waits_ms or [math.nan]
    median_ms, p95_ms = np.percentile(waits_ms, [50, 95]).tolist()
    return CurvePoint(cut_offs / len(replays), float(np.mean(waits_ms)), median_ms, p95_ms)


def by_model(curve: WaitCurve, patience: float = 1.0) -> EndRule:
    """Return the rule that a call uses. The pauses' checks must have been scored."""

    def rule(pause: ReplayedPause, endpointer: Endpointer) -> float:
        endpointer.patience = patience
        text = pause.checks[0].text
        scores: list[float] = []
        for number, check in enumerate(pause.checks):
            if check.score is not None:
                scores.append(check.score)
            wait_ms, has_time = endpointer.wait_after_check(number, scores, text, curve)
            end_ms = max(pause.end_ms(wait_ms), CHECK_SILENCES_MS[number] + CHECK_MS)
            if not has_time:  # for another check
                break
        return end_ms

    return rule


def timer_curve(replays: Sequence[Replay]) -> list[CurvePoint]:
    """Measure fixed waits of up to two seconds."""

    def by_timer(wait_ms: float) -> EndRule:
        return lambda pause, _: pause.end_ms(wait_ms)

    waits_ms = range(SHORTEST_WAIT_MS, 2000, 2 * FRAME_MS)
    return [measure(replays, by_timer(wait_ms)) for wait_ms in waits_ms]


def smart_turn_curve(replays: Sequence[Replay]) -> list[CurvePoint]:
    """Measure many ways to turn Smart Turn's probability into a wait, and keep the best.

    They are chosen on these same turns, which favours Smart Turn.
    """

    def by_smart_turn(sure_ms: float, unsure_ms: float, middle: float, width: float) -> EndRule:
        def rule(pause: ReplayedPause, _: Endpointer) -> float:
            sureness = min(max((pause.completeness - middle) / width + 0.5, 0), 1)
            return pause.end_ms(unsure_ms + (sure_ms - unsure_ms) * sureness)

        return rule

    ways = product(
        range(SHORTEST_WAIT_MS, 1100, 128), range(384, 2000, 192), (0.5, 0.8, 0.95), (0.1, 0.5)
    )
    return _pareto_front(
        measure(replays, by_smart_turn(sure_ms, unsure_ms, middle, width))
        for sure_ms, unsure_ms, middle, width in ways
        if sure_ms < unsure_ms
    )


def mean_wait_at(curve: Sequence[CurvePoint], cut_off_share: float) -> float:
    """Return the mean wait with which a curve cuts off this share, or NaN if it never does."""
    front = _pareto_front(curve)[::-1]
    shares = [point.cut_off_share for point in front]
    waits_ms = [point.mean_ms for point in front]
    return float(np.interp(cut_off_share, shares, waits_ms, left=math.nan))


def _pareto_front(points: Iterable[CurvePoint]) -> list[CurvePoint]:
    """Return, by rising wait, the points that cut off fewer turns than every quicker one."""
    front: list[CurvePoint] = []
    for point in sorted(points, key=lambda point: (point.mean_ms, point.cut_off_share)):
        if not front or point.cut_off_share < front[-1].cut_off_share:
            front.append(point)
    return front
