"""Plays recordings through the turn machine on audio time, and hears each pause as a call would."""

import asyncio
import hashlib
import math
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np

from quickturn.audio.samples import LISTENING_RATE, Samples, level_db
from quickturn.conversation.endpointing import (
    CHECK_SILENCES_MS,
    PRE_ROLL_MS,
    SMART_TURN_FRAMES,
    TURN_WINDOW_FRAMES,
)
from quickturn.conversation.turn_detection import Signal, TurnMachine
from quickturn.lab.turns.recordings import Recording
from quickturn.models.graphs.sessions import Tensor
from quickturn.models.recognition.recogniser import Recogniser
from quickturn.models.recognition.silero import FRAME_MS, FRAME_SAMPLES, Silero
from quickturn.models.recognition.smart_turn import SmartTurn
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
class Check:
    """What the recogniser made of a pause, one of `CHECK_SILENCES_MS` into it."""

    frame: int  # the number of frames heard
    text: str = ""
    summary: Tensor | None = None
    is_recorded: bool = True  # or the recording had run out by then
    score: float | None = None  # by the end-of-turn model


@dataclass
class Pause:
    start_ms: float  # counted from the end of the turn's speech
    start_frame: int  # of the turn
    length_ms: float = math.inf
    # For each frame of it, the longest wait that would have ended the turn by then.
    outlasted_ms: list[float] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    completeness: float = 0.0  # by Smart Turn

    @property
    def is_end(self) -> bool:
        return self.start_ms >= -END_TOLERANCE_MS or math.isinf(self.length_ms)


@dataclass(frozen=True)
class Replay:
    recording: Recording
    pauses: list[Pause]  # those long enough to be checked


@dataclass(frozen=True)
class Replayer:
    """Its models run on one thread each, so that several recordings can be replayed at once."""

    recogniser: Recogniser
    voice_activity: Silero
    smart_turn: SmartTurn | None
    folder: Path | None  # keeps what the models computed, for the next run

    def replay_all(self, recordings: Sequence[Recording], threads: int) -> Iterator[Replay]:
        schedulers = queue.SimpleQueue[Scheduler]()
        for _ in range(threads):
            schedulers.put(Scheduler())

        def replay(recording: Recording) -> Replay:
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

    def _replay(self, recording: Recording, scheduler: Scheduler) -> Replay:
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

    async def _recognise(self, recording: Recording, scheduler: Scheduler) -> Arrays:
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


def _on_a_line(recording: Recording) -> tuple[Samples, float]:
    """The turn with a quiet room before and after it, and when its speech ends in milliseconds."""
    speech, end_s = recording.load()
    samples = np.pad(speech, (int(LEAD_S * LISTENING_RATE), int(TAIL_S * LISTENING_RATE)))
    samples += np.random.default_rng(0).normal(0, ROOM_NOISE, len(samples)).astype(np.float32)
    return samples, (LEAD_S + end_s) * 1000


def _find_pauses(probabilities: Tensor, levels_db: Tensor, end_ms: float) -> list[Pause]:
    """Run a machine that never ends the turn, and note when any given wait would have."""
    machine = TurnMachine()
    machine.default_wait_ms = math.inf
    pauses: list[Pause] = []
    start_frame = 0
    for probability, level in zip(probabilities.tolist(), levels_db.tolist(), strict=True):
        signals = machine.push(probability, level)
        if Signal.SPEECH_STARTED in signals:
            start_frame = max(machine.start_ms - PRE_ROLL_MS, 0) // FRAME_MS
        elif Signal.PAUSED in signals:
            pauses.append(Pause(machine.voice_end_ms - end_ms, start_frame))
        elif Signal.RESUMED in signals:
            pauses[-1].length_ms = machine.last_pause_ms
        if machine.paused:
            pause = pauses[-1]
            pause.outlasted_ms.append(max([machine.outlasted_ms, *pause.outlasted_ms[-1:]]))
            if machine.silence_ms in CHECK_SILENCES_MS:
                pause.checks.append(Check(machine.now_ms // FRAME_MS))
    return [pause for pause in pauses if pause.checks]


def _judge(smart_turn: SmartTurn, recording: Recording, pauses: Sequence[Pause]) -> Arrays:
    samples, _ = _on_a_line(recording)
    completeness = []
    for pause in pauses:
        end = pause.checks[0].frame
        start = max(pause.start_frame, end - SMART_TURN_FRAMES)
        clip = samples[start * FRAME_SAMPLES : end * FRAME_SAMPLES]
        completeness.append(smart_turn.completeness(clip))
    return {"completeness": np.array(completeness)}
