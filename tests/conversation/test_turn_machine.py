import re

from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.conversation.turn_machine import MAX_TURN_MS, Signal, TurnMachine
from quickturn.models.recognition.silero import FRAME_MS

# Speech probability and level in decibels.
SILENCE, SPEECH, SOFT, HANGOVER, CLATTER = (0, -70), (1, -15), (1, -50), (1, -69), (0.1, -10)


def play(machine, *stretches):
    """The signals, each with its time, from stretches of (frame, milliseconds)."""
    frames = [frame for frame, ms in stretches for _ in range(ms // FRAME_MS)]
    return [(signal.name, machine.now_ms) for f in frames if (signal := machine.push(*f))]


def names(signals):
    return " ".join(name for name, _ in signals)


def test_the_pause_shows_at_the_first_quiet_frame_while_the_detector_still_says_speech():
    signals = play(TurnMachine(), (SILENCE, 320), (SPEECH, 640), (HANGOVER, 416))
    assert signals == [("STARTED", 416), ("PAUSED", 992)]


def test_a_pause_shorter_than_the_wait_keeps_the_turn():
    signals = play(TurnMachine(), (SPEECH, 640), (SILENCE, 800), (SPEECH, 640), (SILENCE, 1600))
    assert names(signals) == "STARTED PAUSED RESUMED PAUSED ENDED"


def test_a_late_verdict_ends_the_turn_at_once():
    play(machine := TurnMachine(), (SPEECH, 640), (SILENCE, 320))
    assert machine.set_wait(400) is None
    assert machine.set_wait(300) is Signal.ENDED


def test_a_wait_holds_for_one_pause_only():
    play(machine := TurnMachine(), (SPEECH, 640), (SILENCE, 96))
    machine.set_wait(200)
    assert names(play(machine, (SPEECH, 320), (SILENCE, 640))) == "RESUMED PAUSED"


def test_a_soft_last_word_is_not_clipped():
    play(machine := TurnMachine(), (SILENCE, 320), (SPEECH, 640), (SOFT, 32))
    machine.set_wait(100)
    assert names(play(machine, (SOFT, 448), (SILENCE, 32))) == "RESUMED PAUSED"
    assert machine.voice_end_ms == 1440


def test_a_last_sound_at_the_level_of_the_background_holds_the_turn_open():
    play(machine := TurnMachine(), (SILENCE, 320), (SPEECH, 640), ((0.8, -69), 64))
    machine.set_wait(100)
    assert not play(machine, (HANGOVER, 192))
    assert names(play(machine, (SILENCE, 32))) == "ENDED"


def test_noise_and_clicks_start_nothing():
    assert not play(TurnMachine(), (CLATTER, 3200), (SPEECH, 64), (SILENCE, 320))


def test_the_first_frame_of_sound_over_a_reply_is_signalled_and_then_settled_or_a_turn():
    machine = TurnMachine()
    machine.replying = True
    assert play(machine, (SPEECH, 64), (SILENCE, 320)) == [("STIRRED", 32), ("SETTLED", 256)]
    assert names(play(machine, (SPEECH, 320))) == "STIRRED STARTED"


def test_speech_that_never_stops_is_still_answered():
    assert "ENDED" in names(play(TurnMachine(), (SPEECH, MAX_TURN_MS + 320)))


frames = st.tuples(st.floats(0, 1), st.floats(-100, 0))
script = st.lists(st.tuples(frames, st.integers(32, 700)) | st.integers(0, 2000), max_size=30)


@settings(derandomize=True, deadline=None)
@given(script, st.booleans())
def test_signals_come_in_order_and_silence_always_ends_the_turn(script, replying):
    machine, signals = TurnMachine(), []
    machine.replying = replying
    for step in [*script, (SILENCE, 2100)]:
        if isinstance(step, tuple):
            signals += play(machine, step)
        elif signal := machine.set_wait(step):
            assert machine.now_ms - machine.voice_end_ms >= step
            signals.append((signal.name, machine.now_ms))
    assert re.fullmatch(
        "(STIRRED SETTLED ?|(STIRRED )?STARTED PAUSED (RESUMED PAUSED )*ENDED ?)*", names(signals)
    )
