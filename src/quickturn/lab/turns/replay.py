"""Replays recorded turns, and measures cut-offs against wait."""

import asyncio
import hashlib
import math
import queue
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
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
from quickturn.conversation.turn_detection import Signal, TurnMachine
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
FORMAT = 1  # of what is kept. Raise it when the sound or the summaries change

Arrays: TypeAlias = dict[str, Tensor]


@dataclass
class PauseCheck:
    """What the recogniser made of a pause, one of `CHECK_SILENCES_MS` into it."""

    frame: int  # the number of frames heard
    text: str = ""
    summary: Tensor | None = None
    is_recorded: bool = True  # or the recording had run out by then
    score: float | None = None  # by the end-of-turn model


@dataclass
class ReplayedPause:
    start_ms: float  # counted from the end of the turn's speech
    start_frame: int  # of the turn
    length_ms: float = math.inf
    # For each frame of it, the longest wait that would have ended the turn by then.
    outlasted_ms: list[float] = field(default_factory=list)
    checks: list[PauseCheck] = field(default_factory=list)
    completeness: float = 0.0  # by Smart Turn

    @property
    def is_end(self) -> bool:
        return self.start_ms >= -END_TOLERANCE_MS or math.isinf(self.length_ms)


@dataclass(frozen=True)
class Replay:
    recording: TurnRecording
    pauses: list[ReplayedPause]  # those long enough to be checked


@dataclass(frozen=True)
class Replayer:
    """Its models run on one thread each, so that several recordings can be replayed at once."""

    recogniser: Recogniser
    voice_activity: Silero
    smart_turn: SmartTurn | None
    folder: Path | None  # keeps what the models computed, for the next run

    def replay_all(self, recordings: Sequence[TurnRecording], threads: int) -> Iterator[Replay]:
        schedulers = queue.SimpleQueue[Scheduler]()
        for _ in range(threads):
            schedulers.put(Scheduler())

        def replay(recording: TurnRecording) -> Replay:
            scheduler = schedulers.get()
            try:
                return self._replay(recording, scheduler)
            finally:
                schedulers.put(scheduler)

        try:
            with ThreadPoolExecutor(threads) as pool:
                yield from pool.map(replay, recordings)
        finally:
            for _ in range(threads):
                schedulers.get().close()

    def _replay(self, recording: TurnRecording, scheduler: Scheduler) -> Replay:
        def recognise() -> Arrays:
            return asyncio.run(self._recognise(recording, scheduler))

        key = f"{self.recogniser.fingerprint} {recording.language} {recording.identity}"
        heard = self._kept(key, recognise) if self.recogniser.fingerprint else recognise()
        pauses = _find_pauses(heard["probabilities"], heard["levels_db"], float(heard["end_ms"]))
        checks = [check for pause in pauses for check in pause.checks]
        for number, check in enumerate(checks):
            check.text = str(heard["texts"][number])
            check.summary = heard.get(f"summary_{number}")
            check.is_recorded = check.frame * FRAME_MS <= float(heard["recorded_ms"])
        if self.smart_turn:
            judge = partial(_judge, self.smart_turn, recording, pauses)
            judged = self._kept(f"Smart Turn {recording.identity}", judge)
            for pause, completeness in zip(pauses, judged["completeness"].tolist(), strict=True):
                pause.completeness = completeness
        return Replay(recording, pauses)

    async def _recognise(self, recording: TurnRecording, scheduler: Scheduler) -> Arrays:
        samples, end_ms = _on_a_line(recording)
        frames = self.voice_activity.stream().push(samples)
        probabilities = np.array([probability for _, probability in frames])
        levels_db = np.array([level_db(frame) for frame, _ in frames])
        heard = {
            "probabilities": probabilities,
            "levels_db": levels_db,
            "end_ms": np.array(end_ms),
            "recorded_ms": np.array((len(samples) / LISTENING_RATE - TAIL_S) * 1000),
        }
        languages = [recording.language]
        transcriber = Transcriber(self.recogniser, scheduler, languages, TURN_WINDOW_FRAMES)
        texts: list[str] = []
        for pause in _find_pauses(probabilities, levels_db, end_ms):
            for check in pause.checks:
                for frame in frames[pause.start_frame + transcriber.frames : check.frame]:
                    transcriber.add(*frame)
                ending = await transcriber.ending(Urgency.BULK, transcriber.frames)
                if ending.summary is not None:
                    heard[f"summary_{len(texts)}"] = ending.summary.astype(np.float16)
                texts.append(ending.transcript.text)
        return heard | {"texts": np.array(texts)}

    def _kept(self, key: str, compute: Callable[[], Arrays]) -> Arrays:
        if self.folder is None:
            return compute()
        path = self.folder / f"{hashlib.sha256(f'{FORMAT} {key}'.encode()).hexdigest()[:32]}.npz"
        if not path.exists():
            arrays = compute()
            with replacing(path) as file:
                np.savez(file, allow_pickle=False, **arrays)
        with np.load(path) as kept:
            return dict(kept)


def _on_a_line(recording: TurnRecording) -> tuple[Samples, float]:
    """The turn with a quiet room before and after it, and when its speech ends in milliseconds."""
    speech, end_s = recording.load()
    samples = np.pad(speech, (int(LEAD_S * LISTENING_RATE), int(TAIL_S * LISTENING_RATE)))
    samples += np.random.default_rng(0).normal(0, ROOM_NOISE, len(samples)).astype(np.float32)
    return samples, (LEAD_S + end_s) * 1000


def _find_pauses(probabilities: Tensor, levels_db: Tensor, end_ms: float) -> list[ReplayedPause]:
    """Run a machine that never ends the turn, and note when any given wait would have."""
    machine = TurnMachine()
    machine.default_wait_ms = math.inf
    pauses: list[ReplayedPause] = []
    start_frame = 0
    for probability, level in zip(probabilities.tolist(), levels_db.tolist(), strict=True):
        signals = machine.push(probability, level)
        if Signal.SPEECH_STARTED in signals:
            start_frame = max(machine.start_ms - PRE_ROLL_MS, 0) // FRAME_MS
        elif Signal.PAUSED in signals:
            pauses.append(ReplayedPause(machine.voice_end_ms - end_ms, start_frame))
        elif Signal.RESUMED in signals:
            pauses[-1].length_ms = machine.last_pause_ms
        if machine.paused:
            pause = pauses[-1]
            pause.outlasted_ms.append(max([machine.outlasted_ms, *pause.outlasted_ms[-1:]]))
            if machine.silence_ms in CHECK_SILENCES_MS:
                pause.checks.append(PauseCheck(machine.now_ms // FRAME_MS))
    return [pause for pause in pauses if pause.checks]


def _judge(
    smart_turn: SmartTurn, recording: TurnRecording, pauses: Sequence[ReplayedPause]
) -> Arrays:
    samples, _ = _on_a_line(recording)
    completeness = []
    for pause in pauses:
        end = pause.checks[0].frame
        start = max(pause.start_frame, end - SMART_TURN_FRAMES)
        clip = samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
        completeness.append(smart_turn.completeness(clip))
    return {"completeness": np.array(completeness)}


# How far into a pause the turn would end, if the pause lasted.
Rule: TypeAlias = Callable[[ReplayedPause, Endpointer], float]


@dataclass(frozen=True)
class CurvePoint:
    """How one way of setting the waits did. A wait runs from the labelled end of speech."""

    cut_off_share: float
    mean_ms: float
    median_ms: float
    p95_ms: float


def measure(replays: Sequence[Replay], rule: Rule, *, as_calls: bool = False) -> CurvePoint:
    """Each turn opens a new call or, `as_calls`, follows its speaker's earlier turns."""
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
        cut_offs += was_cut_off
    median_ms, p95_ms = np.percentile(waits_ms or [math.nan], [50, 95]).tolist()
    return CurvePoint(
        cut_offs / len(replays), float(np.mean(waits_ms or math.nan)), median_ms, p95_ms
    )


def by_model(curve: WaitCurve, patience: float = 1.0) -> Rule:
    """As a call does it, from the scores that the checks have been given."""

    def rule(pause: ReplayedPause, endpointer: Endpointer) -> float:
        endpointer.patience = patience
        text = pause.checks[0].text
        scores: list[float] = []
        for number, check in enumerate(pause.checks):
            if check.score is not None:
                scores.append(check.score)
            wait_ms, has_time = endpointer.wait_after_check(number, scores, text, curve)
            end_ms = max(_end_ms(pause, wait_ms), CHECK_SILENCES_MS[number] + CHECK_MS)
            if not has_time:
                break
        return end_ms

    return rule


def timer_curve(replays: Sequence[Replay]) -> list[CurvePoint]:
    def by_timer(wait_ms: float) -> Rule:
        return lambda pause, _: _end_ms(pause, wait_ms)

    waits_ms = range(SHORTEST_WAIT_MS, 2000, 2 * FRAME_MS)
    return [measure(replays, by_timer(wait_ms)) for wait_ms in waits_ms]


def smart_turn_curve(replays: Sequence[Replay]) -> list[CurvePoint]:
    """The best of many ways to turn its probability into a wait, chosen on these same turns."""

    def by_smart_turn(sure_ms: float, unsure_ms: float, middle: float, width: float) -> Rule:
        def rule(pause: ReplayedPause, _: Endpointer) -> float:
            sureness = min(max((pause.completeness - middle) / width + 0.5, 0), 1)
            return _end_ms(pause, unsure_ms + (sure_ms - unsure_ms) * sureness)

        return rule

    ways = product(
        range(SHORTEST_WAIT_MS, 1100, 128), range(384, 2000, 192), (0.5, 0.8, 0.95), (0.1, 0.5)
    )
    return _best(measure(replays, by_smart_turn(*way)) for way in ways if way[0] < way[1])


def mean_wait_at(curve: Sequence[CurvePoint], cut_off_share: float) -> float:
    """The mean wait with which the curve cuts off this share. NaN if it never does."""
    best = _best(curve)[::-1]
    shares = [point.cut_off_share for point in best]
    waits_ms = [point.mean_ms for point in best]
    return float(np.interp(cut_off_share, shares, waits_ms, left=math.nan))


def _best(points: Iterable[CurvePoint]) -> list[CurvePoint]:
    """By rising wait, the points that cut off fewer turns than every quicker one."""
    best: list[CurvePoint] = []
    for point in sorted(points, key=lambda point: (point.mean_ms, point.cut_off_share)):
        if not best or point.cut_off_share < best[-1].cut_off_share:
            best.append(point)
    return best


def _end_ms(pause: ReplayedPause, wait_ms: float) -> float:
    frames = bisect_left(pause.outlasted_ms, wait_ms)
    end_ms = (frames + 1) * FRAME_MS
    return end_ms if frames < len(pause.outlasted_ms) else max(end_ms, wait_ms)
