"""Cut-offs against wait, for the end-of-turn model, Smart Turn and a timer, on replayed turns."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeAlias

import numpy as np

from quickturn.conversation.endpointing import CHECK_MS, CHECK_SILENCES_MS, Endpointer
from quickturn.lab.turns.replay import Pause, Replay
from quickturn.models.recognition.silero import FRAME_MS
from quickturn.models.recognition.turn_end import SHORTEST_WAIT_MS, WaitCurve

# How far into a pause the turn would end, if the pause lasted.
Rule: TypeAlias = Callable[[Pause, Endpointer], float]


@dataclass(frozen=True)
class Point:
    """How one way of setting the waits did. A wait runs from the labelled end of speech."""

    cut_off_share: float
    mean_ms: float
    median_ms: float
    p95_ms: float


def measure(replays: Sequence[Replay], rule: Rule, *, as_calls: bool = False) -> Point:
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
    return Point(cut_offs / len(replays), float(np.mean(waits_ms or math.nan)), median_ms, p95_ms)


def by_model(curve: WaitCurve, patience: float = 1.0) -> Rule:
    """As a call does it, from the scores that the checks have been given."""

    def rule(pause: Pause, endpointer: Endpointer) -> float:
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


def timer_curve(replays: Sequence[Replay]) -> list[Point]:
    def by_timer(wait_ms: float) -> Rule:
        return lambda pause, _: _end_ms(pause, wait_ms)

    waits_ms = range(SHORTEST_WAIT_MS, 2000, 2 * FRAME_MS)
    return [measure(replays, by_timer(wait_ms)) for wait_ms in waits_ms]


def smart_turn_curve(replays: Sequence[Replay]) -> list[Point]:
    """The best of many ways to turn its probability into a wait, chosen on these same turns."""

    def by_smart_turn(sure_ms: float, unsure_ms: float, middle: float, width: float) -> Rule:
        def rule(pause: Pause, _: Endpointer) -> float:
            sureness = min(max((pause.completeness - middle) / width + 0.5, 0), 1)
            return _end_ms(pause, unsure_ms + (sure_ms - unsure_ms) * sureness)

        return rule

    ways = product(
        range(SHORTEST_WAIT_MS, 1100, 128), range(384, 2000, 192), (0.5, 0.8, 0.95), (0.1, 0.5)
    )
    return _best(measure(replays, by_smart_turn(*way)) for way in ways if way[0] < way[1])


def mean_wait_at(curve: Sequence[Point], cut_off_share: float) -> float:
    """The mean wait with which the curve cuts off this share. NaN if it never does."""
    best = _best(curve)[::-1]
    shares = [point.cut_off_share for point in best]
    waits_ms = [point.mean_ms for point in best]
    return float(np.interp(cut_off_share, shares, waits_ms, left=math.nan))


def _best(points: Iterable[Point]) -> list[Point]:
    """By rising wait, the points that cut off fewer turns than every quicker one."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.mean_ms, point.cut_off_share)):
        if not best or point.cut_off_share < best[-1].cut_off_share:
            best.append(point)
    return best


def _end_ms(pause: Pause, wait_ms: float) -> float:
    frames = bisect_left(pause.outlasted_ms, wait_ms)
    end_ms = (frames + 1) * FRAME_MS
    return end_ms if frames < len(pause.outlasted_ms) else max(end_ms, wait_ms)
