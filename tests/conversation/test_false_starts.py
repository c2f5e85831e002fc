"""A caller who goes on after being answered, dictates, or takes a yes back."""

import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from tests.support import words


def trimmed(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.03)
    return samples[max(loud[0] - 800, 0) : loud[-1] + 800]


def history(call):
    """The user's turns that have not been withdrawn."""
    deleted = {event.item_id for event in call.all(e.ItemDeleted)}
    return [turn.item.text for turn in call.all(e.TurnCommitted) if turn.item.id not in deleted]


async def say_with_pauses(call, say, parts, pause_s):
    for part in parts:
        await call.speak(np.pad(trimmed(say(part)), (0, int(pause_s * LISTENING_RATE))))


@pytest.mark.parametrize("more", ["M.", "Okay."])
@pytest.mark.slow
async def test_even_a_letter_said_over_the_start_of_the_reply_joins_the_turn(call, say, more):
    await call.configure(max_tokens=100, patience=0.3)
    await call.speak(trimmed(say("What comes after this letter?")))
    await call.until(e.ReplyStarted)
    await call.conversation.hear(say(more))
    await call.until(e.TurnCommitted, 2)
    [text] = history(call)
    assert text.startswith("What comes after this letter") and len(words(text)) == 6
    assert call.all(e.ReplyEnded)[0].outcome == "barge_in"


@pytest.mark.slow
async def test_a_click_over_the_start_of_the_reply_does_not_take_it_back(call, say):
    await call.configure(max_tokens=12, patience=0.3)
    await call.speak(trimmed(say("Name the capital of France.")))
    await call.until(e.ReplyStarted)
    await call.speak(np.random.default_rng(0).normal(0, 0.2, 1600).astype(np.float32))
    assert (await call.until(e.ReplyEnded)).outcome != "barge_in"
    assert len(call.all(e.TurnCommitted)) == 1


@pytest.mark.slow
async def test_a_name_that_was_asked_for_is_spelled_in_one_turn(call, say):
    call.conversation.add(e.Item("ask", "assistant", "Please spell your name."))
    await say_with_pauses(call, say, ["K.", "R.", "O.", "M.", "S."], 0.7)
    assert not call.all(e.ReplyStarted)
    text = (await call.until(e.TurnCommitted)).item.text
    assert "".join(filter(str.isalpha, text)).upper() == "KROMS"


@pytest.mark.slow
async def test_digits_that_nobody_asked_for_end_up_as_one_turn(call, say):
    await call.configure(max_tokens=100)
    await say_with_pauses(call, say, ["Nine.", "Five.", "Seven.", "Three.", "Six."], 1.1)
    await call.speak(silence(2 * LISTENING_RATE))
    await call.until(e.ReplyStarted)
    assert ["".join(words(text)) for text in history(call)] == ["95736"]


async def test_a_whole_code_ends_the_turn_where_part_of_one_does_not(call, say):
    call.conversation.add(e.Item("ask", "assistant", "What is your PIN?"))
    await say_with_pauses(call, say, ["Nine five."], 1)
    assert not call.all(e.SpeechStopped)
    await call.conversation.hear(np.pad(trimmed(say("Seven three.")), (0, LISTENING_RATE // 2)))
    await call.until(e.TurnCommitted, microphone=False)
    assert "".join(words(history(call)[0])) == "9573"


async def test_a_word_said_ten_times_does_not_cost_the_rest_of_the_sentence(call, say):
    await call.configure(detect_turns=False)
    parts = [*["No,"] * 10, "do not send the money today."]
    await call.conversation.hear(np.concatenate([say(part) for part in parts]))
    await call.conversation.commit()
    heard = words((await call.until(e.TurnCommitted, microphone=False)).item.text)
    assert heard[-6:] == words(parts[-1]) and heard.count("no") >= 8
