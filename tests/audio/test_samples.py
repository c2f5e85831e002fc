from itertools import permutations

import numpy as np
import pytest

from quickturn.audio.samples import Resampler, resample
from tests.audio.signals import tone

RATE_PAIRS = list(permutations((8_000, 16_000, 22_050, 48_000), 2))


@pytest.mark.parametrize(("from_rate", "to_rate"), RATE_PAIRS)
def test_tone_keeps_its_pitch_phase_and_length(from_rate: int, to_rate: int) -> None:
    converted = resample(tone(440, 1, from_rate), from_rate, to_rate)
    assert converted.dtype == np.float32
    np.testing.assert_allclose(converted[200:-200], tone(440, 1, to_rate)[200:-200], atol=1e-3)


@pytest.mark.parametrize(("from_rate", "to_rate"), RATE_PAIRS)
def test_stream_lags_by_two_milliseconds_and_equals_the_whole(from_rate: int, to_rate: int) -> None:
    samples = tone(440, 0.2, from_rate)
    resampler = Resampler(from_rate, to_rate)
    chunks = [resampler.push(chunk) for chunk in np.split(samples, [1, 1, 7, 300, 301, 1000])]
    tail = resampler.flush()
    assert len(tail) / to_rate <= 0.0022
    whole = resample(samples, from_rate, to_rate)
    np.testing.assert_allclose(np.concatenate([*chunks, tail]), whole, atol=1e-6)


def test_sound_too_high_for_the_new_rate_does_not_fold_down() -> None:
    assert np.abs(resample(tone(11_000, 1, 48_000), 48_000, 16_000)[100:-100]).max() < 1e-3


@pytest.mark.parametrize("count", [0, 3, 30, 300])
def test_clip_shorter_than_the_filter_is_not_lost(count: int) -> None:
    assert len(resample(np.ones(count, np.float32), 24_000, 16_000)) == count * 2 // 3


def test_equal_rates_pass_samples_through() -> None:
    samples, resampler = tone(440, 0.01, 16_000), Resampler(16_000, 16_000)
    assert resampler.push(samples) is samples
    assert len(resampler.flush()) == 0


def test_flush_starts_a_new_stream() -> None:
    samples, resampler = tone(440, 0.1, 22_050), Resampler(22_050, 24_000)
    first, second = (np.concatenate([resampler.push(samples), resampler.flush()]) for _ in range(2))
    np.testing.assert_array_equal(first, second)
