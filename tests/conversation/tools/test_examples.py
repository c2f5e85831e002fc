from pathlib import Path

import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE
from quickturn.conversation import events as e
from quickturn.conversation.assistant_file import load_assistant

EXAMPLES = Path(__file__).parents[3] / "examples"


async def key_in(line, keys):
    for key in keys:
        line.conversation.press(key)
    return (await line.answer()).item.text


@pytest.mark.slow
async def test_the_bank_serves_only_a_caller_who_has_signed_in(dial, say, shown):
    bank = load_assistant(EXAMPLES / "bank" / "assistant.py")
    line, other = await dial(bank), await dial(bank)
    assert "9 to 1" in await line.type("When do you open on Saturday?")
    assert "PIN" in await line.type("What's my savings balance?")
    assert "didn't match" in await key_in(line, "10010000#")
    assert "signed in" in await key_in(line, "10011234#")
    assert "$1,240.50" in await line.type("And my checking?")
    assert "checking or savings" in await line.type("What's my balance?")
    assert "$8,300.00" in await line.type("Savings.")
    assert "$8,300.00" in await line.type("Could you say that again, please?")
    assert "PIN" in await other.type("What was my last payment?")
    await line.conversation.hear(np.pad(say("What was my last payment?"), 2 * LISTENING_RATE))
    assert "$42.75" in (await line.answer()).item.text
    assert "block your card?" in await line.type("I lost my card.")
    assert "block_card" not in line.used
    assert "4 8 2 1 is blocked" in await line.type("Yes.")
    assert "1234" not in str([added.item.text for added in line.all(e.ItemAdded)]) + str(shown)


async def test_a_block_resumes_after_the_sign_in(dial):
    line = await dial(load_assistant(EXAMPLES / "bank" / "assistant.py"))
    await line.type("Block my card.")
    assert "PIN" in await line.type("Sounds good.")
    assert (await line.type("Is it blocked now?")).startswith("That isn't done yet.")
    assert "is blocked" not in await key_in(line, "10010000#")
    assert "4 8 2 1 is blocked" in await key_in(line, "10011234#")
    assert await line.type("Is it blocked now?") == "Your card is blocked."


async def test_a_block_that_has_waited_through_other_talk_is_confirmed_again(dial):
    line = await dial(load_assistant(EXAMPLES / "bank" / "assistant.py"))
    for text in "Block my card.", "Yes.", "What is the overdraft fee?":
        await line.type(text)
    assert (await key_in(line, "10011234#")).endswith("Do you want me to block your card?")


async def test_a_question_that_the_documents_do_not_answer_gets_the_fallback(dial):
    bank = load_assistant(EXAMPLES / "bank" / "assistant.py")
    line = await dial(bank)
    assert "3.1%" in await line.type("What's the interest on savings?")
    for text in "What is the interest on a loan?", "How long does a cheque take to clear?":
        assert await line.type(text) == bank.fallback


async def test_the_bank_stops_guessing_at_a_pin(dial):
    line = await dial(load_assistant(EXAMPLES / "bank" / "assistant.py"))
    for pin in "0001", "0002", "0003", "5678":
        assert "didn't match" in await key_in(line, f"1002{pin}#")


async def test_the_tutor_looks_words_up_and_sets_exercises(dial, shown):
    line = await dial(load_assistant(EXAMPLES / "tutor.py"))
    assert "swam" in await line.type("What's the past tense of swim?")
    await line.type("What does stubborn mean?")
    assert any("change your mind" in result for result in shown)
    assert "Make a sentence" in await line.type("Quiz me, please.")
