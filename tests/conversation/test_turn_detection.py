import re

from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.conversation.turn_detection import (
    MAX_BREATH_MS,
    MAX_TURN_MS,
    REOPEN_SILENCE_MS,
    TurnMachine,
    TurnSignal,
    TurnState,
)
from quickturn.models.silero import FRAME_MS

# Speech probability and level in decibels.
SILENCE, SPEECH, SOFT, HANGOVER, CLATTER = (0, -70), (1, -15), (1, -50), (1, -69), (0.1, -10)
BREATH, SHOUT = (0.05, -48), (1, -3)


def play(machine, *stretches):
    """The signals, each with its time, from stretches of (frame, milliseconds)."""
    frames = [frame for frame, ms in stretches for _ in range(ms // FRAME_MS)]
    return [(signal.name, machine.now_ms) for frame in frames for signal in machine.push(*frame)]


def names(signals):
    return " ".join(name for name, _ in signals)


def over_a_reply():
    machine = TurnMachine()
    machine.has_reply = True
    return machine


def just_answered():
    """A turn that was ended 320 ms into its pause."""
    play(machine := TurnMachine(), (SPEECH, 640), (SILENCE, 320))
    assert machine.set_wait(300) == [TurnSignal.TURN_ENDED]
    machine.has_reply = True
    return machine


def test_the_pause_shows_at_the_first_quiet_frame_while_the_detector_still_says_speech():
    signals = play(TurnMachine(), (SILENCE, 320), (SPEECH, 640), (HANGOVER, 416))
    assert signals == [("SPEECH_STARTED", 416), ("TURN_STARTED", 416), ("PAUSED", 992)]


def test_a_pause_shorter_than_the_wait_keeps_the_turn():
    signals = play(TurnMachine(), (SPEECH, 640), (SILENCE, 800), (SPEECH, 640), (SILENCE, 1600))
    assert names(signals) == "SPEECH_STARTED TURN_STARTED PAUSED RESUMED PAUSED TURN_ENDED"


def test_a_wait_that_has_run_out_ends_the_turn_at_once():
    play(machine := TurnMachine(), (SPEECH, 640), (SILENCE, 320))
    assert machine.set_wait(400) == []
    assert machine.set_wait(300) == [TurnSignal.TURN_ENDED]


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
    assert names(play(machine, (SILENCE, 32))) == "TURN_ENDED"


def test_a_breath_holds_the_turn_open_unless_the_wait_is_fixed():
    for adaptive, ended_ms in (True, 448), (False, 320):
        machine = TurnMachine()
        machine.adaptive, machine.default_wait_ms = adaptive, 320
        play(machine, (SILENCE, 320), (SPEECH, 640), (SILENCE, 224))
        assert play(machine, (BREATH, 96), (SILENCE, 320)) == [("TURN_ENDED", 960 + ended_ms)]


def test_a_clattering_room_holds_the_turn_open_only_so_long():
    play(machine := TurnMachine(), (SILENCE, 320), (SPEECH, 640), (SILENCE, 32))
    machine.set_wait(320)
    signals = play(machine, *[(CLATTER, 32), (SILENCE, 64)] * 20)
    assert signals == [("TURN_ENDED", 960 + 320 + MAX_BREATH_MS)]


def test_noise_and_clicks_start_nothing():
    assert not play(TurnMachine(), (CLATTER, 3200), (SPEECH, 64), (SILENCE, 320))


def test_speech_that_never_stops_is_still_answered():
    assert "TURN_ENDED" in names(play(TurnMachine(), (SPEECH, MAX_TURN_MS + 320)))


def test_the_first_frame_of_a_sound_holds_the_reply_until_it_proves_too_short():
    play(machine := over_a_reply(), (SPEECH, 32))
    assert machine.state is TurnState.SPEECH_ONSET and machine.holds_reply
    assert not play(machine, (SILENCE, 192))
    assert machine.state is TurnState.IDLE and not machine.holds_reply


def test_words_stop_a_reply_once_enough_has_been_heard():
    play(machine := over_a_reply(), (SPEECH, 640))
    assert machine.state is TurnState.PENDING_BARGE_IN and machine.holds_reply
    assert machine.set_verdict(True, heard_until_ms=320) == []
    assert machine.set_verdict(True, heard_until_ms=608) == [TurnSignal.TURN_STARTED]


def test_one_short_word_stops_a_reply_a_little_way_into_its_pause():
    play(machine := over_a_reply(), (SPEECH, 256), (SILENCE, 64))
    assert machine.set_verdict(True, machine.now_ms) == []
    assert play(machine, (SILENCE, 320)) == [("TURN_STARTED", 448)]


def test_a_backchannel_is_dismissed_unless_more_follows():
    machine = over_a_reply()
    for _ in range(2):
        play(machine, (SPEECH, 256))
        assert machine.state is TurnState.PENDING_BARGE_IN
        play(machine, (SILENCE, 64))
        machine.set_verdict(False, machine.now_ms)
        assert machine.state is TurnState.BACKCHANNEL and machine.holds_reply
    assert names(play(machine, (SILENCE, 320))) == "DISMISSED" and not machine.holds_reply


def test_pending_speech_waits_for_its_words_however_late_they_are():
    assert "DISMISSED" not in names(play(over_a_reply(), (SPEECH, 256), (SILENCE, 5000)))


def test_after_wordless_noise_only_a_louder_sound_holds_the_reply():
    play(machine := over_a_reply(), (SPEECH, 1600))
    assert machine.holds_reply  # nothing has been recognised yet
    machine.set_verdict(False, machine.now_ms)
    play(machine, (SPEECH, 320))
    assert machine.state is TurnState.NOISE and not machine.holds_reply
    play(machine, (SHOUT, 32))
    assert machine.holds_reply
    assert machine.set_verdict(True, machine.now_ms) == [TurnSignal.TURN_STARTED]


def test_speech_soon_after_a_turn_may_be_that_turn_going_on():
    play(machine := just_answered(), (SILENCE, 896))
    assert machine.state is TurnState.JUST_ENDED and not machine.is_settled
    play(machine, (SPEECH, 640))
    assert machine.state is TurnState.PENDING_CONTINUATION and not machine.is_settled
    assert machine.silence_before_ms == 1216


def test_a_turn_is_over_for_good_after_a_longer_silence_even_with_a_cough_in_it():
    play(machine := just_answered(), (SPEECH, 128), (SILENCE, 64))
    machine.set_verdict(False, machine.now_ms)
    play(machine, (SILENCE, 320))
    assert machine.state is TurnState.JUST_ENDED
    play(machine, (SILENCE, 672))
    assert machine.state is TurnState.IDLE and machine.is_settled
    play(machine, (SPEECH, 320))
    assert machine.state is TurnState.PENDING_BARGE_IN


def test_a_turn_that_ends_by_a_fixed_wait_is_over_at_once():
    machine = TurnMachine()
    machine.adaptive, machine.default_wait_ms = False, 200
    play(machine, (SPEECH, 640), (SILENCE, 256))
    assert machine.state is TurnState.IDLE and machine.is_settled


frames = st.sampled_from([SILENCE, SPEECH, SOFT, HANGOVER, BREATH]) | st.tuples(
    st.floats(0, 1), st.floats(-100, 0)
)
steps = st.one_of(
    st.tuples(st.just("sound"), st.tuples(frames, st.integers(32, 1400))),
    st.tuples(st.just("wait"), st.integers(0, 2000)),
    st.tuples(st.just("words"), st.tuples(st.booleans(), st.integers(0, 400))),
    st.tuples(st.just("replying"), st.booleans()),
    st.tuples(st.just("echo"), st.none()),
)
scripts = st.lists(steps, max_size=40)
# Whatever came before, the last words are judged and the room falls silent.
CALM = [("sound", (SILENCE, 64)), ("words", (False, 0)), ("sound", (SILENCE, 4000))]


def run(machine, script):
    """Yields the signals of each input, a frame at a time."""
    for kind, value in script:
        if kind == "sound":
            for _ in range(value[1] // FRAME_MS):
                yield machine.push(*value[0])
        elif kind == "wait":
            signals = machine.set_wait(value)
            assert not signals or machine.silence_ms >= value
            yield signals
        elif kind == "words":
            yield machine.set_verdict(value[0], machine.now_ms - value[1])
        elif kind == "echo":
            yield machine.dismiss()
        else:
            machine.has_reply = value


@settings(derandomize=True, deadline=None)
@given(scripts)
def test_signals_come_in_order_and_silence_always_brings_the_machine_to_rest(script):
    machine = TurnMachine()
    order = "".join(f"{s.name} " for signals in run(machine, script + CALM) for s in signals)
    pauses = "(PAUSED RESUMED )*"
    turn = f"(TURN_STARTED {pauses}PAUSED |PAUSED TURN_STARTED (RESUMED PAUSED )*)TURN_ENDED "
    assert re.fullmatch(f"(SPEECH_STARTED {pauses}((PAUSED )?DISMISSED |{turn}))*", order)
    assert machine.state is TurnState.IDLE and machine.is_settled and not machine.holds_reply


@settings(derandomize=True, deadline=None)
@given(scripts)
def test_it_is_never_sure_while_the_last_turn_can_still_go_on(script):
    machine, turn_end_ms, was_sure = TurnMachine(), None, True
    for signals in run(machine, script):
        if TurnSignal.SPEECH_STARTED in signals:
            assert not (machine.is_continuation and was_sure)
        if TurnSignal.TURN_STARTED in signals:
            turn_end_ms = None
        if TurnSignal.TURN_ENDED in signals:
            turn_end_ms = machine.voice_end_ms
        if turn_end_ms and machine.now_ms - turn_end_ms < REOPEN_SILENCE_MS:
            assert not machine.is_settled
        was_sure = machine.is_settled


@settings(derandomize=True, deadline=None)
@given(scripts)
def test_a_reply_is_never_stopped_without_words(script):
    wordless = [
        (kind, (False, value[1]) if kind == "words" else value)
        for kind, value in script
        if kind != "replying"
    ]
    assert not any(TurnSignal.TURN_STARTED in signals for signals in run(over_a_reply(), wordless))
