import asyncio
from dataclasses import replace

import numpy as np
import pytest

from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation import events as e
from quickturn.conversation.turn_detection import ReplyPosition, is_barge_in
from quickturn.models.whisper.model import Whisper
from quickturn.runtime.errors import ModelError
from tests.conversation.calling import PACKET
from tests.support import SHARED_DATA, needs_shared, words

SPEECH = (
    "Our offices open at nine in the morning and close at five in the afternoon. "
    "On Saturdays they close at noon, and on Sundays they do not open at all. "
    "Cards that are reported lost are blocked at once, and a new one arrives within a week."
)


async def start_reply(call, text=SPEECH, played_s=0.8):
    conversation = call.conversation
    replying = replace(conversation.replying, greeting=text, sample_rate=LISTENING_RATE)
    await conversation.configure(conversation.listening, replying)
    await conversation.hear(silence(PACKET))
    conversation.greet()
    while len(audio(call)) < played_s * LISTENING_RATE:
        await call.until(e.ReplyAudio, len(call.all(e.ReplyAudio)) + 1)


def audio(call):
    return np.concatenate([silence(0), *(chunk.samples for chunk in call.all(e.ReplyAudio))])


def between(call, first, last):
    kinds = [type(event) for event in call.events]
    return kinds[kinds.index(first) + 1 : kinds.index(last)]


@pytest.mark.parametrize("sound", ["Okay.", "Uh huh."])
async def test_a_backchannel_pauses_the_reply_and_it_goes_on(call, say, sound):
    await start_reply(call)
    await call.conversation.hear(say(sound))
    await call.until(e.ReplyResumed)
    await call.until(e.ReplyAudio, len(call.all(e.ReplyAudio)) + 3)
    assert between(call, e.ReplyPaused, e.ReplyResumed) == []
    assert not call.all(e.SpeechStarted) + call.all(e.PartialTranscript) + call.all(e.ReplyEnded)


async def test_a_microphone_muted_in_a_backchannel_does_not_leave_the_reply_paused(call, say):
    await start_reply(call, played_s=0.1)
    await call.conversation.hear(np.trim_zeros(np.round(say("Okay."), 2), "b"))
    await call.until(e.ReplyResumed, microphone=False)
    assert not call.all(e.SpeechStarted)


async def test_words_stop_a_paused_reply_and_the_history_keeps_what_was_played(call, say):
    await start_reply(call)
    await call.conversation.hear(say("Wait, I have another question."))
    heard = await call.until(e.TurnCommitted)
    assert "another question" in heard.item.text
    assert e.ReplyAudio not in between(call, e.ReplyPaused, e.SpeechStopped)
    ended = call.all(e.ReplyEnded)[0]
    assert ended.outcome == "barge_in" and SPEECH.startswith(ended.item.text)
    assert 1 <= len(words(ended.item.text)) <= 8


async def test_yes_over_the_end_of_a_question_is_its_answer(call, say):
    await start_reply(call, f"Is that so? {SPEECH}", played_s=0.5)
    await call.conversation.hear(say("Yes."))
    assert words((await call.until(e.TurnCommitted)).item.text) == ["yes"]


@pytest.mark.slow
async def test_a_reply_that_comes_back_through_the_microphone_is_not_interrupted(call):
    await start_reply(call, SPEECH.split(". ")[0], played_s=0)
    played, room = 0, silence(LISTENING_RATE * 15 // 100)
    async with asyncio.timeout(60):
        while not call.all(e.ReplyEnded) or room.any():
            sound = audio(call)[played : played + PACKET]
            played += len(sound)
            room = np.concatenate([room, sound, silence(PACKET - len(sound))])
            await call.speak(room[:PACKET] * np.float32(0.316))
            room = room[PACKET:]
    assert call.all(e.ReplyEnded)[0].outcome == "completed"
    assert not call.all(e.SpeechStarted)


@needs_shared
@pytest.mark.parametrize("name", ["boat", "keyboard-1", "music-jazz", "rain"])
async def test_noise_gets_no_transcript_and_no_reply(call, say, name):
    noise = np.concatenate(list(read_audio(SHARED_DATA / "noise" / f"{name}.flac")))
    await call.conversation.hear(np.pad(noise, (0, 2 * LISTENING_RATE)))
    await call.conversation.hear(np.pad(say("Good morning to you."), (0, 2 * LISTENING_RATE)))
    assert "morning" in (await call.until(e.TurnCommitted)).item.text


@needs_shared
async def test_a_clear_word_gets_a_turn_even_if_it_is_misheard(call):
    await call.configure(respond=False)
    word = np.concatenate(list(read_audio(SHARED_DATA / "questions" / "ha-pause.flac")))
    await call.conversation.hear(np.pad(word, LISTENING_RATE))
    assert (await call.until(e.TurnCommitted)).item.text


async def test_a_caller_is_heard_through_the_noise_suppressor(call, say):
    await call.configure(suppress_noise=True, respond=False)
    speech = np.pad(say("Tell me the capital of France."), 2 * LISTENING_RATE)
    await call.conversation.hear(speech + np.random.default_rng(0).normal(0, 0.01, len(speech)))
    assert "France" in (await call.until(e.TurnCommitted)).item.text


@pytest.mark.parametrize("text", ["", "Mm-hmm.", "Uh-huh", "*cough*", "Hmm, oh.", "嗯嗯", "Ahem!"])
def test_hums_and_coughs_never_interrupt(text):
    assert not is_barge_in(text, ReplyPosition.END_OF_QUESTION)


@pytest.mark.parametrize("text", ["Yeah.", "Oh, I see.", "Okay, got it.", "好的", "嗯，对"])
def test_agreement_interrupts_only_as_an_answer(text):
    assert is_barge_in(text, ReplyPosition.END_OF_QUESTION) and not is_barge_in(
        text, ReplyPosition.STATEMENT
    )


@pytest.mark.parametrize("text", ["No.", "Stop", "Yes, but", "What?", "Yesterday", "不对", "5"])
def test_other_words_always_interrupt(text):
    assert is_barge_in(text, ReplyPosition.STATEMENT)


@pytest.mark.parametrize(
    ("text", "length_ms", "stops"),
    [("And them on.", 700, False), ("And them on.", 1500, True), ("Wait a mint", 700, True)],
)
def test_a_short_mumble_interrupts_only_with_an_objection_in_it(text, length_ms, stops):
    assert (
        is_barge_in(text, ReplyPosition.STATEMENT, length_ms=length_ms, log_probability=-0.9)
        == stops
    )


@pytest.mark.parametrize("text", ["Emma.", "Mom.", "Miami.", "Home.", "Omar.", "M.", "O."])
def test_a_name_or_a_letter_is_no_hum(text):
    assert is_barge_in(text, ReplyPosition.STATEMENT)
    assert is_barge_in(text, ReplyPosition.QUESTION, length_ms=400, log_probability=-0.9)


@pytest.mark.parametrize("name", ["Emma.", "Mom."])
async def test_a_name_over_the_middle_of_a_question_is_a_turn(call, say, name):
    await start_reply(call, "Who is it that you would like me to call for you this morning?")
    await call.conversation.hear(say(name))
    assert (await call.until(e.TurnCommitted)).item.text


async def test_a_reply_goes_on_if_the_speech_over_it_cannot_be_recognised(call, say, monkeypatch):
    await start_reply(call)

    def broken(*_):
        raise ModelError("It is out of order.")

    monkeypatch.setattr(Whisper, "recognise", broken)
    await call.speak(np.pad(say("Okay."), (0, LISTENING_RATE // 2)))
    assert call.all(e.Failed) and call.all(e.ReplyResumed)


def test_a_quick_request_that_is_hard_to_make_out_is_no_mumble():
    doubt = {"length_ms": 900, "log_probability": -0.8}
    assert is_barge_in("Off lights on the office.", ReplyPosition.STATEMENT, **doubt)
    assert not is_barge_in("I don't know.", ReplyPosition.STATEMENT, **doubt)
