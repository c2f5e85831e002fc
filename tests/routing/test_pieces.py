"""Masking, the seam of a continued reply, and the breaker."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.models.chat import Message, ToolCall
from quickturn.models.masking import Mask, mask_messages, redact
from quickturn.routing.chat import RepeatFilter
from quickturn.routing.remote import LONGEST_REST_S, CircuitBreaker

PERSONAL = {
    "ann.o'neil+shop@mail.example.co.uk": "EMAIL",
    "josé@correo.es": "EMAIL",
    "4111 1111 1111 1111": "CARD",
    "4111\u20091111\u20091111\u20091111": "CARD",
    "γιώργος@example.gr": "EMAIL",
    "3782-822463-10005": "CARD",
    "6222021234567890123": "CARD",
    "+86 138 1234 5678": "PHONE",
    "１３８１２３４５６７８": "PHONE",
    "(555) 123-4567": "PHONE",
    "555.123.4567": "PHONE",
    "06 12 34 56 78": "PHONE",
    "030/1234567": "PHONE",
    "+49 (0) 30 123456": "PHONE",
}
PLAIN = ("2024-01-05 12:30", "5.1.2024", "1990-2000", "$1234567.89", "1,234,567", "A-10293", "@ann")


@pytest.mark.parametrize("frame", ["Use {}.", "请用{}。"])
def test_personal_details_are_hidden_and_the_rest_is_not(frame):
    for value, kind in PERSONAL.items():
        assert redact([frame.format(value)]) == [frame.format(f"[{kind}_1]")]
    for value in PLAIN:
        assert redact([frame.format(value)]) == [frame.format(value)]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from([*PERSONAL, *PLAIN, "[", "E", "CARD", "[PHONE_1]", "好"]), max_size=6),
    st.sampled_from([", ", "，", "\n"]),
    st.integers(1, 9),
)
def test_a_masked_text_comes_back_however_the_stream_is_cut(parts, gap, size):
    mask = Mask([text := gap.join(parts)])
    hidden = mask.hide(text)
    assert not any(value in hidden for value in PERSONAL) and redact([hidden]) == [hidden]
    pieces = [mask.restore_piece(hidden[i : i + size]) for i in range(0, len(hidden), size)]
    assert "".join(pieces) + mask.rest() == text


CARDS = (
    "4111111111111111",
    "4111 1111 1111 1111",
    "4111, 1111, 1111, 1111",
    "4111.1111.1111.1111",
    "4 1 1, 1 1 1, 1 1 1, 1 1 1, 1 1 1 1",
    "４１１１１１１１１１１１１１１１",
    "4111 1111 1111 1112",  # mistyped
    "3782-822463-10005",
    "30569309025904",
    "6205500000000000004",
    "2223003122003222",
)
NO_CARDS = (
    *PLAIN,
    "ann@example.com",
    "+44 20 7946 0958",
    "978-0-306-40615-7",
    "1798840000000",
    "3.141592653589793",
    "2020, 2021, 2022, 2023",
    "12 45 67 23 89 10 34 56 78 90",
)


@pytest.mark.parametrize("frame", ["Use {}.", "请用{}。", "It is {} 12/27."])
def test_by_default_cards_are_hidden_and_nothing_else(frame):
    for value in CARDS:
        assert redact([frame.format(value)], "cards") == [frame.format("[CARD_1]")]
        assert redact([frame.format(value)], False) == [frame.format(value)]
    for value in NO_CARDS:
        assert redact([frame.format(value)], "cards") == [frame.format(value)]


def test_a_keypad_entry_stays_hidden_in_all_that_follows_it():
    said = [
        Message("user", "Keypad: 2"),
        Message("user", "Keypad: 4155"),
        Message("assistant", "That is 4 1 5 5, for 2 people?"),
        *ToolCall("verify", '{"pin": 4155}').answered("PIN 4155, 12 tries, order 41550"),
    ]
    hidden, mask = mask_messages(said, "cards")
    assert [message.content for message in hidden] == [
        "Keypad: 2",
        "Keypad: [KEYPAD_1]",
        "That is [KEYPAD_2], for 2 people?",
        "",
        "PIN [KEYPAD_1], 12 tries, order 41550",
    ]
    assert json.loads(mask.restore_call(hidden[3].calls[0]).arguments) == {"pin": "4155"}
    assert "4155" not in repr(hidden[3].calls[0].arguments)


def test_a_tool_calls_json_stays_valid():
    call = ToolCall("dial", '{"to": 13812345678, "note": "a\\nann@example.com", "n": 2}')
    hidden, _ = mask_messages(call.answered("Rang 13812345678"))
    expected = {"to": "[PHONE_1]", "note": "a\n[EMAIL_1]", "n": 2}
    assert (json.loads(hidden[0].calls[0].arguments), hidden[1].content) == (
        expected,
        "Rang [PHONE_1]",
    )


@pytest.mark.parametrize(
    ("written", "local", "whole"),
    [
        ("It is", " Paris.", "It is Paris."),
        ("It is ", " Paris.", "It is Paris."),
        ("It is Pa", "ris.", "It is Paris."),
        ("It is", "It is Paris.", "It is Paris."),
        ("It is ", " It is Paris.", "It is Paris."),
        ("I think", " I can.", "I think I can."),
        ("The capital city is, ", "The capital city is Paris.", "The capital city is, Paris."),
        ("It is Paris.", "", "It is Paris."),
        ("首都是", "首都是巴黎。", "首都是巴黎。"),
    ],
)
def test_nothing_is_repeated_at_the_seam(written, local, whole):
    for pieces in (local, [local]):
        seam = RepeatFilter(written)
        assert written + "".join(map(seam.add, pieces)) + seam.rest() == whole


def test_the_breaker_needs_five_failures_in_a_row_and_rests_ever_longer():
    breaker = CircuitBreaker()
    assert not any(breaker.failed(0) for _ in range(4))
    breaker.succeeded()
    assert [breaker.failed(0) for _ in range(6)] == [False] * 4 + [True, False]
    rests = []
    for _ in range(6):
        rests.append(breaker.retry_s)
        breaker.passed_trial()
        assert breaker.failed(0)
    assert rests == [1, 2, 4, 8, LONGEST_REST_S, LONGEST_REST_S]
