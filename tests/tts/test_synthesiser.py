"""Where text is cut for speech, and speaking it while it is still being written."""

import asyncio
import re
import timeit
from copy import copy
from itertools import pairwise

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.tts.synthesiser import SettledText, Synthesiser, settled_text
from tests.support import words

FRAGMENTS = [
    *(
        "word",
        "Next",
        "The",
        "Dr",
        "etc",
        "No",
        "U.S",
        "1",
        "29.50",
        "你好",
        "这是很长的一句话" * 3,
        "😊",
        "https://a.io/b",
    ),
    *(" ", " ", ". ", ", ", "many more words " * 5, "x" * 90, "](", *'.?!。，\n"[])`*:'),
]
replies = st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join)
quick = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def pieces(text: str, step: int) -> list[str]:
    """Cut `text` as it arrives, `step` characters at a time."""
    found: list[str] = []
    start = promised = 0
    for end in range(step, len(text) + step, step):
        while start < min(end, len(text)):
            piece = settled_text(text[start:end], finished=end >= len(text))
            assert piece.length >= promised
            promised = 0 if piece.complete else piece.length
            if not piece.complete:
                break
            assert piece.length > 0
            found.append(text[start : start + piece.length])
            start += piece.length
    return found


def words_of(found: list[str]) -> list[list[str]]:
    return [each for piece in found if (each := re.findall(r"\w+", piece))]


@pytest.mark.parametrize(
    "marked",
    [
        "Ask Dr. Lee. |He knows.",
        "It is $29.50. |Pay now.",
        "It began in 1980. |Nobody knew.",
        "(It is done.) |Next one.",
        'He said "stop." |We did.',
        "**Done.** |Next one.",
        "That was one.|Two is next.",
        "1. First\n|2. Second\n\n|- third",
        "Steps: 1. Mix it. |Bake it.",
        "The answer: 42. |Easy.",
        "你好。|今天怎么样？|很好！|再见",
        "Really?! |Yes! |Good.",
        "Well... maybe. |Fine.",
        "J. K. Rowling met the U.S. Army at 9 a.m. Monday. |Then she left.",
        "Pens, ink, etc. |The rest, e.g. The Times, can wait.",
        "No. |It is No. 5 now.",
        "See https://example.com/a?b=1.Two now. |Or www.example.com? |Yes.",
        "Write to john.Smith@example.com today.",
        "Read [Why? A guide. Part 1](http://a.io/b) and ![this](c.png). |Run `a ? b. C` too.",
    ],
)
def test_reply_is_cut_at_sentence_ends(marked: str) -> None:
    text, expected = marked.replace("|", ""), marked.split("|")
    assert pieces(text, len(text)) == expected
    assert words_of(pieces(text, 1)) == words_of(expected)


@pytest.mark.parametrize("text", ["Ready?", "Go!", "好。", "Done. ", "# Title\n"])
def test_certain_end_is_recognised_at_once(text: str) -> None:
    assert settled_text(text, finished=False) == SettledText(len(text), complete=True)


@pytest.mark.parametrize(
    "marked",
    [
        *(
            "|",
            "|Hel",
            "Hello there, |my",
            "It is |$29.",
            "Ask Dr. |",
            "1. |",
            "今天天气|",
            "我用|Pyth",
        ),
        *("At 9 a.m. |Th", "See |https://a.io/b?", 'See [the |docs](http://a.io "The '),
    ],
)
def test_unfinished_sentence_gives_its_whole_words(marked: str) -> None:
    piece = settled_text(marked.replace("|", ""), finished=False)
    assert piece == SettledText(marked.index("|"), complete=False)


@pytest.mark.parametrize("text", ["", " ", "Ask Dr.", "no end"])
def test_remainder_of_a_finished_reply_is_complete(text: str) -> None:
    assert settled_text(text, finished=True) == SettledText(len(text), complete=True)


def test_run_on_is_cut_at_a_comma_then_a_space_then_anywhere() -> None:
    clause = "and so on " * 10 + "again, "
    assert pieces(clause * 5, 7)[0] == clause * 2
    assert pieces("wordy " * 100, 7)[0] == "wordy " * 40
    assert pieces("x" * 500, 7)[0] == "x" * 240


@pytest.mark.parametrize(
    "expected",
    [
        ["好的，您的余额是¥1,280。", "还有别的吗？"],
        ["如果您明天有空，", "我们14：30见；", "否则改天。"],
        ["字" * 48, "字" * 12],
    ],
)
def test_chinese_is_cut_at_clauses_that_are_long_enough(expected: list[str]) -> None:
    assert pieces("".join(expected), 1) == expected


@quick
@given(replies | st.text(), st.integers(1, 50))
def test_pieces_are_short_and_add_up_to_the_reply(text: str, step: int) -> None:
    found = pieces(text, step)
    assert "".join(found) == text
    assert all(len(piece) <= 300 for piece in found)


@quick
@given(replies, st.integers(1, 8))
def test_token_boundaries_do_not_move_words_between_pieces(text: str, step: int) -> None:
    assert words_of(pieces(text, step)) == words_of(pieces(text, len(text) + 1))


@pytest.mark.parametrize("unit", ["word ", " ", "a.", "A. ", "[", "](", "www.", "好"])
def test_cost_does_not_grow_with_the_text(unit: str) -> None:
    text = unit * 1_000_000
    assert (
        min(timeit.repeat(lambda: settled_text(text, finished=False), number=1, repeat=5)) < 0.005
    )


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


@pytest.mark.slow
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
