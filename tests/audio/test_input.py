import asyncio

import numpy as np

from quickturn.audio.input import MUTED_FRAME_SAMPLES, MUTED_S, AudioInput
from quickturn.audio.samples import LISTENING_RATE, silence


def hiss(count):
    return np.random.default_rng(0).normal(0, 0.02, count).astype(np.float32)


def test_noise_is_removed_only_while_that_is_asked_for():
    microphone = AudioInput()
    noise = hiss(2 * LISTENING_RATE)
    assert np.array_equal(microphone.clean(noise), noise)
    microphone.suppress_noise = True
    assert microphone.clean(noise)[LISTENING_RATE:].std() < 0.5 * noise.std()
    microphone.suppress_noise = False
    assert np.array_equal(microphone.clean(noise), noise)


async def test_silence_stands_in_for_a_muted_microphone():
    microphone = AudioInput(detect_mute=True)
    gaps = asyncio.Queue()
    microphone.clean(silence(320))
    assert not microphone.is_muted
    for expected in (MUTED_S * LISTENING_RATE, MUTED_FRAME_SAMPLES):
        microphone.expect_audio(gaps.put_nowait)
        assert len(await gaps.get()) == expected
        assert microphone.is_muted


def test_audio_that_is_its_own_clock_is_never_muted():
    assert not AudioInput().is_muted
