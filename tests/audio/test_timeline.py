import random
from fractions import Fraction

import numpy as np
import pytest

from quickturn.audio.files import AudioFile
from quickturn.audio.samples import LISTENING_RATE, silence, to_frame
from quickturn.audio.timeline import FREE_SILENCE_S, PlayerClock
from tests.audio.signals import LEVEL, tone
from tests.harness.media import CODECS, SoundTrack, placed, video

BEEP = tone(440, 0.2, LISTENING_RATE)
BEEPS = placed((0.5, BEEP), (5.5, BEEP), length_s=6)


def beeps_in(data):
    """The player's time of each beep, and the seconds of samples that were read."""
    timeline = PlayerClock()
    samples = np.concatenate(list(AudioFile(data).mono(timeline=timeline)))
    loud_s = np.flatnonzero(np.abs(samples) > LEVEL / 2) / LISTENING_RATE
    starts_s = loud_s[np.diff(loud_s, prepend=-1) > 0.3]
    times_s = [timeline.player_time(start_s) for start_s in starts_s]
    assert [timeline.heard_time(time_s) for time_s in times_s] == pytest.approx(starts_s)
    return times_s, len(samples) / LISTENING_RATE


@pytest.mark.parametrize("format", CODECS)
@pytest.mark.parametrize(
    "clock",
    [
        pytest.param(lambda at_s: at_s + 5, id="late"),
        pytest.param(lambda at_s: None if 1 < at_s < 4 else at_s, id="lost packets"),
        pytest.param(lambda at_s: at_s + 20_000 * (at_s > 2), id="jump"),
        pytest.param(lambda at_s: at_s * 1.05, id="fast clock"),
        pytest.param(lambda at_s: at_s * 0.95, id="slow clock"),
    ],
)
def test_times_are_a_players(format, clock):
    times_s, read_s = beeps_in(video(format, SoundTrack(BEEPS, clock=clock), start_s=3))
    assert times_s == pytest.approx([clock(0.5), clock(5.5)], abs=0.1)
    assert read_s < 40


def test_a_broadcast_starts_at_zero_and_goes_on_when_its_clock_wraps():
    wrap_s = 2**33 // 90_000
    times_s, _ = beeps_in(video("mpegts", SoundTrack(BEEPS), start_s=wrap_s - 3))
    assert times_s == pytest.approx([0.5, 5.5], abs=0.1)


def test_joined_recordings_follow_each_other():
    times_s, _ = beeps_in(2 * video("mpegts", SoundTrack(BEEPS)))
    assert times_s == pytest.approx([0.5, 5.5, 6.5, 11.5], abs=0.1)


def follow(stamps_ms):
    """Read frames of 0.1 s with these timestamps. Returns the timeline and the silence put in."""
    frames = [to_frame(silence(100), 1000) for _ in stamps_ms]
    for frame, stamp_ms in zip(frames, stamps_ms, strict=True):
        frame.pts = stamp_ms
        frame.time_base = Fraction(1, 1000)
    timeline = PlayerClock()
    return timeline, sum(gap for gap in timeline.follow(frames, 0) if isinstance(gap, float))


@pytest.mark.parametrize("damaged_ms", [9_000_000, -9_000_000])
def test_a_damaged_timestamp_moves_nothing(damaged_ms):
    timeline, silence_s = follow([damaged_ms if n == 20 else 100 * n for n in range(80)])
    assert (timeline.player_time(7), silence_s) == (7, 0)


@pytest.mark.parametrize("seed", range(20))
def test_any_timestamps_give_times_in_order_and_little_silence(seed):
    chance = random.Random(seed)
    steps_ms = [100, 100, 100, 0, 40, 400, -300, -(10**6), 10**8]
    stamps_ms = np.cumsum(chance.choices(steps_ms, k=300)).tolist()
    timeline, silence_s = follow(stamps_ms)
    times_s = [timeline.player_time(heard_s) for heard_s in np.arange(0, 30 + silence_s, 0.05)]
    assert times_s == sorted(times_s) and times_s[0] >= 0
    assert silence_s <= FREE_SILENCE_S + 30
