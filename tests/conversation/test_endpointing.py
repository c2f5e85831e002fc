import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.conversation import endpointing
from quickturn.conversation.endpointing import Dictation, Endpointer, dictation
from quickturn.models.turn_end import WaitCurve

CURVE = WaitCurve(np.array([-1.0, 2, 5]), np.array([0.5, 1, 2]))


def in_turn(*earlier_pauses_ms):
    """After a turn for each of these longest pauses."""
    endpointer = Endpointer()
    for pause_ms in earlier_pauses_ms:
        endpointer.start_turn("")
        endpointer.note_pause(pause_ms)
    endpointer.start_turn("")
    return endpointer


@settings(derandomize=True)
@given(st.floats(-30, 30), st.floats(0, 5), st.floats(0.15, 10), st.floats(1, 3))
def test_the_wait_grows_with_doubt_and_with_patience(score, doubt, patience, factor):
    wait_ms = CURVE.wait_ms(score, patience)
    assert wait_ms <= CURVE.wait_ms(score - doubt, patience) + 1e-6
    assert wait_ms <= CURVE.wait_ms(score, patience * factor) + 1e-6


def test_a_caller_who_has_paused_a_lot_is_given_longer_than_one_who_has_not():
    fluent, new, hesitant = in_turn(100, 0, 200), in_turn(), in_turn(900, 100, 700)
    waits = [each.wait_for_scores([2.5], "", CURVE) for each in (fluent, new, hesitant)]
    assert waits == sorted(set(waits))


@pytest.mark.parametrize("text", ["Stop.", "Stop, stop!", "Hello?"])
def test_a_demand_for_attention_is_answered_at_once(text):
    assert in_turn().wait_for_scores([0], text, CURVE) == endpointing.AT_ONCE_MS
    assert in_turn().wait_for_scores([0], "Hello.", CURVE) > 1000


def test_a_short_answer_to_a_question_is_answered_sooner():
    (asked := Endpointer()).start_turn("Who shall I call?")
    waits = [each.wait_for_scores([2], "Mom.", CURVE) for each in (asked, in_turn())]
    assert waits[0] < waits[1]


def test_a_caller_is_not_cut_off_twice_in_a_turn_by_the_same_pause():
    endpointer = in_turn()
    endpointer.note_cut_off(900)
    assert endpointer.wait_for_scores([20], "", CURVE) > 900
    endpointer.start_turn("")
    assert endpointer.wait_for_scores([20], "", CURVE) < 300


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Please spell your name.", "Okay."),
        ("Thanks. How do you spell that? Take your time.", "K as in kilo."),
        ("", "The name is spelled K."),
        ("", "It's K. R."),
        ("What is your PIN?", "4, 8, 2."),
        ("What is your PIN?", "For."),
        ("What is your PIN?", ""),
        ("Could I have your order number?", "Yeah."),
        ("What is your PIN?", "Four eight to"),
        ("Read me the six-digit code.", "4821"),
        ("And your account number?", "12345678."),
        ("What's your phone number?", "07700 90012"),
        ("", "My number is four one five, five five five."),
        ("What is your e-mail address?", "Ada Lovelace."),
        ("What is your email?", "ada at example.co"),
        ("请问您的手机号是多少？", "一三八，零零一三"),
    ],
)
def test_part_of_what_was_asked_for_is_unfinished(prompt, text):
    assert dictation(prompt, text) is Dictation.UNFINISHED


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("What is your PIN?", "4821."),
        ("Read me the six-digit code.", "52 12 24."),
        ("What's your ZIP code?", "Nine four one one zero."),
        ("What are the last four digits of your card number?", "It's 4-8-2-1."),
        ("", "My number is 415-555-0142."),
        ("What is your email?", "ada@example.com."),
        ("What is your email?", "Ada at example dot org."),
        ("请问您的手机号是多少？", "13800138000。"),
    ],
)
def test_a_whole_code_is_complete(prompt, text):
    assert dictation(prompt, text) is Dictation.COMPLETE


@pytest.mark.parametrize(
    ("prompt", "text"),
    [
        ("Is your number 555 0142?", "Yes, it is."),
        ("Your order number is 4821. Anything else?", "That's all."),
        ("What is the number of guests?", "Four."),
        ("What is your PIN?", "I have forgotten what it is."),
        ("", "It costs 415."),
        ("", "At 8 A.M."),
        ("I've sent the receipt to your email.", "Thank you."),
        ("Your order number is 5512.", "Thank you."),
        ("Please spell your name.", "Why do you need that?"),
        ("", "Which is the number one song?"),
        ("今天是5月3号。", "谢谢。"),
        ("拼多多是一家电商公司。", "好的。"),
        ("", "2号线到哪一站？"),
        ("", "我要买一张拼车票"),
        ("", "Send me an email."),
        ("", "How do you spell necessary?"),
    ],
)
def test_other_answers_are_not_dictation(prompt, text):
    assert dictation(prompt, text) is None


@pytest.mark.parametrize(
    ("text", "wait_ms"),
    [
        ("几点了？", endpointing.QUESTION_MS),
        ("Wo ist das?", endpointing.QUESTION_MS),
        ("我想查一下，然后", endpointing.UNFINISHED_MS),
        ("Die Firma ist...", endpointing.UNFINISHED_MS),
        ("一三八", endpointing.UNFINISHED_MS),
        ("你好。", endpointing.WORDLESS_MS),
        ("我要订一张票。", None),
    ],
)
def test_without_a_model_punctuation_comes_before_smart_turn(text, wait_ms):
    assert in_turn().wait_for_punctuation(text) == wait_ms


def test_smart_turns_wait_grows_with_doubt_length_and_noise():
    wait = in_turn().wait_for_smart_turn
    waits = [wait(completeness, "Ja.", clarity_db=40) for completeness in (0.99, 0.9, 0.6, 0.05)]
    assert waits == sorted(set(waits))
    assert wait(0.99, "Ich war vor kurzem in Ihrem Laden.", clarity_db=40) > waits[0]
    assert wait(0.99, "Ja.", clarity_db=12) > waits[0]
