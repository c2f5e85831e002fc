import asyncio
from copy import copy
from itertools import pairwise

import jiwer
import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.tts.synthesiser import Synthesiser
from tests.support import words


@pytest.fixture
async def speaker(engine):
    return Synthesiser(await engine.models.voice(), engine.models.scheduler, 1.0, LISTENING_RATE)


async def spoken_whole(speaker, text):
    speaker.write(text)
    speaker.finish()
    return [chunk async for chunk in speaker.audio()]


async def hear(engine, chunks):
    samples = np.concatenate([silence(LISTENING_RATE // 3), *chunks])
    return words((await engine.atranscribe(samples, language="en")).text)


def word_errors(heard, said):
    return jiwer.wer(" ".join(words(said)), " ".join(heard))


async def test_sound_starts_after_three_words_and_the_sentence_stays_whole(engine, speaker):
    speaker.write("The morning train")
    stream = speaker.audio()
    chunks = [await asyncio.wait_for(anext(stream), 30)]
    assert np.abs(chunks[0][:160]).max() > 0.005, "it should open without silence"
    speaker.write(" leaves the station before breakfast. It is never late.")
    speaker.finish()
    chunks += [chunk async for chunk in stream]
    said = "The morning train leaves the station before breakfast. It is never late."
    assert word_errors(await hear(engine, chunks), said) < 0.3
    assert speaker.timeline.said(60) == said


async def test_a_slow_writer_is_spoken_without_repeats_or_losses(engine, speaker):
    text = "Please bring your passport and your ticket to the second window on the left."

    async def write():
        for word in text.split():
            speaker.write(f" {word}")
            await asyncio.sleep(0.2)
        speaker.finish()

    writing = asyncio.create_task(write())
    chunks = [chunk async for chunk in speaker.audio()]
    await writing
    assert word_errors(await hear(engine, chunks), text) < 0.3
    assert speaker.timeline.said(60).strip() == text


def test_markdown_and_money_are_read_as_a_person_would(engine):
    written = engine.speak("👍\n## Price\n\nThe **blue** one costs $49.95 😊").samples
    plain = engine.speak("Price. The blue one costs 49 dollars and 95 cents").samples
    np.testing.assert_allclose(written, plain, atol=1e-3)


@pytest.mark.parametrize("word", ["Price", "Four", "No"])
async def test_a_short_first_word_is_not_swallowed(speaker, word):
    audio = np.concatenate(await spoken_whole(speaker, f"{word}. The blue one is here."))
    opening = audio[: int(0.4 * LISTENING_RATE)]
    assert speaker.timeline.said(0.4).startswith(word)
    assert opening.std() > audio.std() / 3


@pytest.mark.parametrize("text", ["", "  \n", "😊", "---"])
async def test_text_with_nothing_to_say_gives_no_audio(speaker, text):
    assert await spoken_whole(speaker, text) == []


async def test_the_timeline_knows_which_words_had_been_said(engine, speaker):
    text = "Monday morning brings sunshine everywhere. Tuesday will be cloudy."
    audio = np.concatenate(await spoken_whole(speaker, text))
    moments = np.arange(0, len(audio) / LISTENING_RATE + 0.1, 0.02)
    said = [speaker.timeline.said(moment) for moment in moments]
    assert list(dict.fromkeys(said)) == [" ".join(text.split()[:n]) for n in range(10)]
    # From the middle of the third word to the middle of the fourth; halfway is the gap between.
    gap_s = moments[[words == "Monday morning brings" for words in said]].mean()
    heard = await hear(engine, [audio[: int(gap_s * LISTENING_RATE)]])
    assert "morning" in heard and "everywhere" not in heard


async def test_mouth_shapes_fill_each_chunk_as_it_is_made(speaker):
    speaker.write("Maybe five of")
    shapes, done_s = [], 0.0
    async for chunk in speaker.audio():
        if not shapes:
            speaker.write(" these shoes. Thank you.")
            speaker.finish()
        start_s, done_s = done_s, done_s + len(chunk) / LISTENING_RATE
        stretch = speaker.timeline.visemes(start_s, done_s)
        assert (stretch[0].start_ms, stretch[-1].end_ms) == (start_s * 1000, done_s * 1000)
        shapes += stretch
    assert all(a.start_ms < a.end_ms == b.start_ms for a, b in pairwise(shapes))
    names = iter(shape.name for shape in shapes)
    assert all(name in names for name in ("PP", "PP", "FF", "TH", "CH", "ou", "sil", "TH", "kk"))


async def test_the_mouth_hisses_when_the_sound_does(speaker):
    audio = np.concatenate(await spoken_whole(speaker, "I saw a sauce on a saucer."))
    treble = {"SS": [], "oh": []}
    for shape in speaker.timeline.visemes(0, len(audio) / LISTENING_RATE):
        part = audio[int(shape.start_ms * 16) : int(shape.end_ms * 16)]
        treble.get(shape.name, []).append(np.diff(part).std() / part.std() if len(part) > 1 else 0)
    assert len(treble["SS"]) == 5
    assert np.median(treble["SS"]) > 1.5 * np.median(treble["oh"])


async def test_sound_put_before_the_speech_shifts_its_words_and_shapes(speaker):
    await spoken_whole(speaker, "Maybe tomorrow.")
    later = copy(speaker.timeline)
    later.skip(-2)
    assert (later.said(1.9), later.said(9)) == ("", "Maybe tomorrow.")
    shapes = zip(later.visemes(2, 2.6), speaker.timeline.visemes(0, 0.6), strict=True)
    for ours, theirs in shapes:
        assert (ours.name, ours.end_ms - 2000) == (theirs.name, pytest.approx(theirs.end_ms, abs=1))
