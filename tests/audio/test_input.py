"""The microphone front end."""

import asyncio

import numpy as np
import pytest

from quickturn.audio.input import MUTED_FRAME_SAMPLES, MUTED_S, AudioInput, EchoRemover
from quickturn.audio.samples import LISTENING_RATE, resample, silence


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


PACKET = LISTENING_RATE // 50


@pytest.fixture(scope="module")
def reply(engine):
    text = "Your balance is four hundred dollars, and your last payment arrived on Monday morning."
    return np.pad(engine.speak(text, sample_rate=LISTENING_RATE).samples, (0, 2 * LISTENING_RATE))


def cleaned(microphone, reply, rate=LISTENING_RATE):
    remover = EchoRemover()
    remover.play(resample(np.trim_zeros(reply, "b"), LISTENING_RATE, rate), rate)
    packets = np.split(microphone, range(PACKET, len(microphone), PACKET))
    return np.concatenate([remover.clean(packet) for packet in packets])


def echo_of(reply, delay_ms):
    return np.roll(reply, delay_ms * LISTENING_RATE // 1000) * np.float32(0.316)


@pytest.mark.parametrize(("delay_ms", "rate"), [(20, 24_000), (120, 8000), (250, 16_000)])
def test_echo_is_removed_from_the_first_reply_of_a_call(reply, delay_ms, rate):
    echo = echo_of(resample(resample(reply, LISTENING_RATE, rate), rate, LISTENING_RATE), delay_ms)
    assert cleaned(echo, reply, rate).std() < 0.1 * echo.std()


def test_a_line_without_echo_is_left_exactly_as_it_was(reply, say):
    speech = say("Wait, I have another question.")
    microphone = np.pad(speech, (PACKET, len(reply) - len(speech)))
    assert np.array_equal(cleaned(microphone, reply), microphone)


@pytest.mark.parametrize("burst_ms", [40, 80, 140])
def test_a_reply_that_paused_at_once_is_not_found_in_the_callers_words(reply, say, burst_ms):
    speech, burst = say("Wait, I have another question."), reply[: burst_ms * PACKET // 20]
    for start in range(0, LISTENING_RATE, 801):
        microphone = np.pad(speech[start:], (0, 2 * LISTENING_RATE))
        assert np.array_equal(cleaned(microphone, burst), microphone)


def test_someone_talking_over_the_echo_is_understood(engine, reply, say):
    speech, microphone = say("Wait, I have another question."), echo_of(reply, 120)
    microphone[LISTENING_RATE : LISTENING_RATE + len(speech)] += speech
    text = engine.transcribe(cleaned(microphone, reply), language="en").text
    assert "question" in text and "balance" not in text
