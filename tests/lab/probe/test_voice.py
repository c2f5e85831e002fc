from base64 import b64encode

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.audio import wire
from quickturn.lab.clips import Clip, find_clips, speech_end_s
from quickturn.lab.probe.client import ProbeAttempt, ProbeFailure
from quickturn.lab.probe.voice import ProbedTurn, SimulatedPlayback
from quickturn.runtime.errors import InputError
from tests.harness.scripted_server import RATE, tone

DONE = {"type": "response.done"}


def sound(seconds, response="a", lead_s=0):
    samples = np.pad(tone(seconds, RATE), (round(lead_s * RATE), 0))
    delta = b64encode(wire.encode(samples, "pcm16"))
    return {"type": "response.output_audio.delta", "response_id": response, "delta": delta}


def words(text):
    return {"type": "response.output_audio_transcript.delta", "delta": text}


def heard(*events):
    """Speech ends at 10 s. The turn must be over at the last event, and no sooner."""
    turn, attempt = ProbedTurn(10), ProbeAttempt(0, 0)
    for now_s, event in events:
        assert not turn.over
        turn.hear(event, now_s)
    assert turn.over
    turn.record(attempt)
    ms = round(attempt.ms["first_sound_ms"]), round(attempt.ms["voice_to_voice_ms"])
    return *ms, attempt.counts["fillers"], turn.cut_off


def test_leading_silence_and_gaps_count_as_waiting():
    assert heard((10.3, sound(1, lead_s=0.1)), (11, DONE)) == (400, 400, 0, False)
    assert heard((10.1, sound(0.1)), (10.9, sound(1)), (11, DONE)) == (100, 800, 0, False)


def test_an_announced_filler_is_not_the_answer():
    filler = {"type": "quickturn.filler", "duration_ms": 500}
    events = (10.2, filler), (10.2, sound(0.5)), (10.4, sound(1)), (11, DONE)
    assert heard(*events) == (200, 700, 1, False)


@pytest.mark.parametrize("filler", ["One moment, please.", "Okay, let me check that.", "请稍等。"])
def test_another_servers_filler_is_known_by_its_words(filler):
    first = (10.2, words(filler)), (10.2, sound(0.5)), (10.3, DONE)
    second = (12, words("It ships today.")), (12, sound(1, "b")), (13, DONE)
    assert heard(*first, *second) == (200, 2000, 1, False)


def test_a_reply_that_starts_too_early_is_a_cut_off_and_not_a_fast_one():
    early = (9.9, sound(0.1)), (10.01, sound(0.1)), (10.1, DONE | {"response": {"id": "a"}})
    assert heard(*early, (10.6, sound(1, "b")), (11, DONE)) == (600, 600, 0, True)


@pytest.mark.parametrize(
    ("event", "name"),
    [
        ({"type": "error", "error": {"code": "invalid_api_key", "message": "No."}}, "bad_key"),
        (DONE | {"response": {"status": "failed"}}, "server_error"),
    ],
)
def test_an_error_after_some_sound_is_still_a_failure(event, name):
    with pytest.raises(ProbeFailure) as raised:
        heard((10.1, sound(0.1)), (10.2, event))
    assert raised.value.name == name


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0.01, 0.3)), min_size=1, max_size=6))
def test_nothing_is_heard_before_it_arrives(chunks):
    arrivals_s = np.cumsum([gap_s for gap_s, _ in chunks])
    playback = SimulatedPlayback(
        [(at, tone(s, RATE)) for at, (_, s) in zip(arrivals_s, chunks, strict=True)]
    )
    assert playback.answer_s() >= playback.first_sound_s() == pytest.approx(arrivals_s[0])


def test_speech_ends_before_the_rooms_noise_and_a_click():
    samples = np.random.default_rng(0).normal(0, 0.005, 32_000).astype(np.float32)
    samples[8000:16_000] += tone(0.5, 16_000)
    samples[24_000] = 0.9
    assert speech_end_s(samples) == pytest.approx(1, abs=0.011)
    assert speech_end_s(np.zeros(16_000, np.float32)) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_list_of_clips_may_come_from_a_spreadsheet(tmp_path, encoding):
    table = tmp_path / "clips.csv"
    table.write_bytes('"File";Speech_End_S\r\n"你好.wav";1,5\r\n;\r\n'.encode(encoding))
    assert find_clips([table]) == [Clip(tmp_path / "你好.wav", 1.5)]
    table.write_text("name\na.wav")
    with pytest.raises(InputError, match="no column called 'file'"):
        find_clips([table])


def test_a_call_that_closes_is_a_broken_stream(probed, url, clip):
    status, saw = probed(f"{url}/realtime?hang_up", "--clip", clip, requests=1)
    assert (status, saw["failures"]) == (1, {"broken_stream": 1})
