import asyncio
from dataclasses import replace

import numpy as np
import pytest

from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from tests.conversation.calling import calling
from tests.support import MODELS, words

QUESTION = "What is the capital of France?"
REQUEST = "Tell me the capital of France."


async def test_a_question_gets_a_spoken_answer_and_its_timing(engine, call, say):
    await call.speak(say(QUESTION))
    ended = await call.until(e.ReplyEnded)
    order = list(dict.fromkeys(type(event) for event in call.events))
    assert order == [
        *(e.SpeechStarted, e.PartialTranscript, e.SpeechStopped, e.TurnCommitted, e.ReplyStarted),
        *(e.ReplyText, e.ReplyVisemes, e.ReplyAudio, e.TurnTimed, e.ReplyEnded),
    ]
    assert call.all(e.TurnCommitted)[0].item.text == QUESTION
    assert "Paris" in ended.item.text == "".join(text.text for text in call.all(e.ReplyText))
    timing = call.all(e.TurnTimed)[0].timing
    assert sum(timing.stages_ms.values()) == pytest.approx(timing.latency_ms)
    assert any(stage == "recognition" and end < 0 for stage, _, end in timing.spans_ms)


@pytest.mark.slow
async def test_the_reply_is_drafted_in_the_pause_and_held_at_the_gate(call, say):
    await call.configure(silence_ms=3000)
    await call.speak(np.pad(say(QUESTION), (0, 2 * LISTENING_RATE)))
    assert {type(event) for event in call.events} == {e.SpeechStarted, e.PartialTranscript}
    timing = (await call.until(e.TurnTimed)).timing
    assert min(start for stage, start, _ in timing.spans_ms if stage == "speech") < 3000


@pytest.mark.slow
async def test_nothing_is_drafted_while_calls_fill_the_cores(engine, call, say, monkeypatch):
    monkeypatch.setattr(engine.monitor.scheduler, "load", lambda _: 1)
    await call.configure(silence_ms=1500)
    await call.speak(np.pad(say(QUESTION), (0, LISTENING_RATE)))
    timing = (await call.until(e.TurnTimed)).timing
    assert min(start for stage, start, _ in timing.spans_ms if stage == "speech") > 1400


@pytest.mark.slow
async def test_a_draft_for_words_that_went_on_is_never_heard(call, say):
    await call.configure(silence_ms=1500)
    await call.speak(np.pad(say(QUESTION), (0, LISTENING_RATE * 3 // 4)))
    await call.speak(say("No, sorry, what is the capital of Japan?"))
    ended = await call.until(e.ReplyEnded)
    assert len(call.all(e.ReplyStarted)) == len(call.all(e.TurnCommitted)) == 1
    assert "Tokyo" in ended.item.text


@pytest.mark.slow
async def test_a_phone_number_in_three_groups_is_one_turn(call, say):
    for group in ("My number is four one five,", "five five five,", "zero one four two."):
        await call.speak(np.pad(say(group), (0, LISTENING_RATE * 6 // 10)))
    text = (await call.until(e.TurnCommitted)).item.text
    assert text.startswith("My number is") and "".join(words(text)).endswith("142")


@pytest.mark.parametrize("word", ["Yes.", "No.", "Okay."])
@pytest.mark.slow
async def test_a_lone_word_is_heard(call, say, word):
    await call.speak(np.pad(say(word), (LISTENING_RATE // 2, 0)))
    assert words((await call.until(e.TurnCommitted)).item.text) == words(word)


async def test_a_quiet_caller_is_heard_in_full(call, say):
    await call.conversation.hear(np.pad(say(QUESTION) * np.float32(0.02), LISTENING_RATE))
    assert (await call.until(e.TurnCommitted)).item.text == QUESTION


@pytest.mark.slow
async def test_a_muted_microphone_still_ends_the_turn(call, say):
    await call.speak(say(QUESTION)[: LISTENING_RATE * 12 // 10])
    assert "What is the" in (await call.until(e.TurnCommitted, microphone=False)).item.text


async def test_barge_in_stops_the_reply_and_keeps_only_what_was_played(call, say):
    await call.configure(max_tokens=200)
    call.conversation.add(e.Item("ask", "user", "Write a long story about a lighthouse."))
    await call.conversation.respond()
    await call.until(e.ReplyAudio)
    await call.speak(silence(LISTENING_RATE))
    await call.speak(say("Stop, what is the capital of France?"))
    reply_id = call.all(e.ReplyStarted)[0].item.id
    written = "".join(text.text for text in call.all(e.ReplyText))
    kept = call.conversation.item(reply_id).text
    assert kept and written.startswith(kept) and kept != written
    barge_in = call.events.index(call.all(e.SpeechStarted)[0])
    await call.until(e.ReplyStarted, 2)
    gap = call.events[barge_in : call.events.index(call.all(e.ReplyStarted)[1])]
    assert not [event for event in gap if isinstance(event, e.ReplyAudio)]
    call.conversation.truncate(reply_id, 0)
    assert call.conversation.item(reply_id).text == ""


@pytest.mark.slow
async def test_going_on_just_as_the_reply_starts_makes_one_turn(call, say):
    await call.configure(max_tokens=100)
    await call.speak(np.trim_zeros(np.round(say(QUESTION), 2), "b"))
    await call.until(e.ReplyStarted)
    await call.conversation.hear(say("And also the capital of Japan?"))
    first, second = await call.until(e.TurnCommitted), await call.until(e.TurnCommitted, 2)
    assert words(second.item.text) == words(f"{QUESTION} And also the capital of Japan?")
    assert second.previous_id is None
    assert first.item.id in [deleted.item_id for deleted in call.all(e.ItemDeleted)]


async def test_turns_sent_faster_than_real_time_keep_their_order(call, say):
    await call.configure(respond=False)
    texts = ["The first thing is the weather.", "The second thing is the price."]
    await call.conversation.hear(np.concatenate([np.pad(say(text), 20_000) for text in texts]))
    await call.until(e.TurnCommitted, 2)
    assert [words(turn.item.text) for turn in call.all(e.TurnCommitted)] == list(map(words, texts))
    assert not call.all(e.ReplyStarted)


async def test_push_to_talk_takes_a_long_turn_whole(call, say):
    await call.configure(detect_turns=False)
    fruits = ["apples", "oranges", "bananas", "lemons", "cherries", "grapes", "peaches"]
    for fruit in fruits:
        await call.conversation.hear(np.pad(say(f"Please remember to buy some {fruit}."), 16_000))
    await call.conversation.commit()
    heard = words((await call.until(e.TurnCommitted, microphone=False)).item.text)
    assert [word for word in heard if word in fruits] == fruits
    assert not call.all(e.SpeechStarted)


@pytest.mark.slow
async def test_old_turns_are_dropped_without_reading_the_rest_again_in_a_turn():
    with Engine(**MODELS, history_tokens=160) as engine:
        async for call in calling(engine):
            replying = replace(call.conversation.replying, spoken=False)
            for turn in range(1, 9):
                call.conversation.add(e.Item(f"q{turn}", "user", f"Tell me about planet {turn}."))
                await call.conversation.respond(replying)
                await call.until(e.ReplyEnded, turn, microphone=False)
            finishes = [ended.finish for ended in call.all(e.ReplyEnded)][1:]
    sizes = [finish.prompt_tokens for finish in finishes]
    assert sizes != sorted(sizes) and max(sizes) < 280
    assert max(finish.prompt_tokens - finish.cached_tokens for finish in finishes) < 24


@pytest.mark.slow
async def test_a_failed_reply_does_not_end_the_conversation(call):
    call.conversation.add(e.Item("huge", "user", "word " * 5000))
    await call.conversation.respond()
    assert (await call.until(e.ReplyEnded)).error.code == "context_length_exceeded"
    call.conversation.add(e.Item("small", "user", QUESTION))
    await call.conversation.respond()
    assert "Paris" in (await call.until(e.ReplyEnded, 2)).item.text


@pytest.mark.parametrize("automatic", [True, False])
async def test_a_reply_asked_for_as_the_turn_ends_answers_that_turn(call, say, automatic):
    await call.configure(respond=automatic)
    await call.conversation.hear(np.pad(say(REQUEST), (0, 2 * LISTENING_RATE)))
    await call.conversation.respond(tag="mine")
    assert "Paris" in (await call.until(e.ReplyEnded)).item.text
    assert [started.tag for started in call.all(e.ReplyStarted)] == ["mine"]


async def test_committed_silence_gets_an_empty_reply(call):
    await call.configure(detect_turns=False)
    await call.conversation.hear(silence(LISTENING_RATE))
    await call.conversation.commit()
    await call.conversation.respond()
    ended = await call.until(e.ReplyEnded)
    assert (ended.outcome, ended.item.text, call.all(e.ReplyAudio)) == ("completed", "", [])


async def test_leaving_push_to_talk_does_not_strand_what_was_said(call, say):
    await call.configure(detect_turns=False)
    await call.conversation.hear(say(REQUEST))
    await call.configure()
    assert "Paris" in (await call.until(e.ReplyEnded)).item.text


@pytest.mark.slow
async def test_long_packets_are_not_taken_for_a_muted_microphone(call, say):
    await call.configure(silence_ms=450)
    text = "Please tell me the name of the largest city in the north of France."
    speech, size = say(text), LISTENING_RATE * 18 // 10
    for start in range(0, len(speech), size):
        await asyncio.sleep(1.8 if start else 0)
        await call.conversation.hear(speech[start : start + size])
    assert words((await call.until(e.TurnCommitted)).item.text) == words(text)


async def test_another_callers_long_prompt_does_not_hold_up_a_turn(engine, call, say):
    async for other in calling(engine):
        other.conversation.add(e.Item("long", "user", "A fresh and rather long message. " * 300))
        await other.conversation.respond()
        await call.conversation.hear(np.pad(say(REQUEST), (0, 2 * LISTENING_RATE)))
        await call.until(e.ReplyAudio)
        assert not other.all(e.ReplyText)
