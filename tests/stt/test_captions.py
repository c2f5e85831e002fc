import asyncio
from dataclasses import dataclass, field

import jiwer
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.models.recogniser import NO_HINTS, Hints, Hypothesis, Recogniser, TimedWord, text_of
from quickturn.models.silero import FRAME_SAMPLES
from quickturn.runtime.scheduler import run_now
from quickturn.stt import captions, stability
from quickturn.stt.captions import Captioner
from quickturn.stt.options import RecognitionOptions
from quickturn.stt.speech_frames import FRAME_S
from quickturn.stt.stability import MAX_WINDOW_FRAMES, CaptionWindow
from tests.harness.media import trimmed
from tests.stt.test_recordings import STORY
from tests.support import SHARED_DATA, needs_shared, words

ENGLISH = RecognitionOptions(["en"])


def seconds(length_s):
    return silence(int(length_s * LISTENING_RATE))


@dataclass
class Counted(Recogniser):
    inner: Recogniser
    clips_s: list = field(default_factory=list)

    @property
    def languages(self):
        return self.inner.languages

    def recognise(self, samples, hints=NO_HINTS):
        self.clips_s.append(len(samples) / LISTENING_RATE)
        return self.inner.recognise(samples, hints)


def captioned(engine, script, options=ENGLISH):
    """Each step is audio, or the name of a method. Gives the captions and the clips' lengths."""

    async def run():
        models = engine.models
        recogniser = Counted(await models.recogniser())
        detector = (await models.voice_activity()).stream_of_anyone()
        captioner = Captioner(recogniser, detector, models.scheduler, options)

        async def feed():
            for step in [*script, "finish"]:
                getattr(captioner, step)() if isinstance(step, str) else await captioner.hear(step)

        async with asyncio.timeout(120), asyncio.TaskGroup() as tasks:
            tasks.create_task(feed())
            return [caption async for caption in captioner.captions()], recogniser.clips_s

    return asyncio.run(run())


def utterances(captions):
    texts = [""]
    for caption in captions:
        texts[-1] += caption.text
        texts += [""] * caption.utterance_ended
    return texts[:-1]


def errors(said, heard):
    return jiwer.wer(" ".join(words(said)), " ".join(words(heard)))


def live(window, frames, recogniser, step_frames):
    """On audio time. Gives each committed word with the time of its commit."""
    committed = []
    for frame, probability in frames:
        window.audio.add(frame, probability)
        if extent := window.next_extent():
            if window.is_due(extent, step_frames):
                clip, samples, hints = window.request(extent)
                window.accept(clip, run_now(recogniser.recognise(samples, hints)))
            committed += [(word, window.audio.end * FRAME_S) for word in window.settle(extent)[0]]
            if extent.held_at and (request := window.look_past(extent.held_at)):
                look, samples, hints = request
                window.accept_look(look, run_now(recogniser.recognise(samples, hints)))
        assert len(window.audio) <= MAX_WINDOW_FRAMES
    return committed


def test_words_are_committed_soon_after_they_are_spoken(engine, say):
    first, second = say(STORY[0]), say(STORY[1])
    audio = np.concatenate([seconds(1), first, seconds(1.5), second, seconds(2)])
    frames = asyncio.run(engine.models.voice_activity()).stream_of_anyone().push(audio)
    whisper = asyncio.run(engine.models.recogniser())
    committed = live(CaptionWindow(NO_HINTS), frames, whisper, step_frames=12)
    assert errors(" ".join(STORY[:2]), text_of(word for word, _ in committed)) < 0.2
    assert np.median([at_s - word.end_s for word, at_s in committed]) < 1.3
    line = next(word for word, _ in committed if "line" in word.text)
    assert 0 < line.start_s - (2.5 + len(first) / LISTENING_RATE) < 1.2


def test_a_sender_far_ahead_gets_few_updates_and_loses_nothing(engine, say):
    audio = np.concatenate([say(sentence) for sentence in STORY * 2])
    heard, clips_s = captioned(engine, [audio])
    committed = [word for caption in heard for word in caption.committed]
    assert errors(" ".join(STORY * 2), text_of(committed)) < 0.15
    assert len(clips_s) < len(audio) / LISTENING_RATE
    times_s = [time_s for word in committed for time_s in (word.start_s, word.end_s)]
    assert times_s == sorted(times_s)
    assert times_s[-1] == pytest.approx(len(audio) / LISTENING_RATE, abs=1)


def test_silence_is_never_recognised(engine):
    assert captioned(engine, [seconds(60)]) == ([], [])


def test_each_flush_is_answered_once_and_cleared_audio_is_not_heard(engine, say):
    script = ["flush", say("The weather is lovely.")[: LISTENING_RATE // 8], "clear", seconds(0.5)]
    heard, _ = captioned(engine, [*script, say(STORY[2]), "flush"])
    assert sum(caption.flushed for caption in heard) == 2
    assert errors(STORY[2], "".join(utterances(heard))) < 0.25


def test_the_last_words_come_though_the_microphone_is_muted(engine, say, monkeypatch):
    monkeypatch.setattr(captions, "MUTED_S", 0.01)
    monkeypatch.setattr(captions, "LONGEST_PACKET_S", 0.01)

    async def run():
        captioner, text = await Captioner.open(engine.models, ENGLISH), ""
        await captioner.hear(say(STORY[2])[: -LISTENING_RATE // 4])
        async with asyncio.timeout(120):
            async for caption in captioner.captions():
                text += caption.text
                if caption.utterance_ended:
                    return text
        return None

    assert "bread" in asyncio.run(run())


def test_hot_words_guide_spelling(engine, say):
    options = RecognitionOptions(["en"], hot_words=["Kathryn Smyth"])
    assert "Smyth" in "".join(
        utterances(captioned(engine, [say("I am Catherine Smith.")], options)[0])
    )


@needs_shared
def test_each_utterance_is_in_one_of_the_two_languages(engine, say):
    chinese = np.concatenate(list(read_audio(SHARED_DATA / "speech-zh" / "SSB00050112.flac")))
    script = [say(STORY[0]), seconds(1), chinese, seconds(1), say(STORY[2])]
    heard, _ = captioned(engine, script, RecognitionOptions(["en", "zh-TW"]))
    languages = [caption.language for caption in heard if caption.committed]
    assert (languages[0], languages[-1]) == ("en", "en")
    text = "".join(caption.text for caption in heard if caption.language == "zh")
    assert "一些" in text and text.endswith("。")
    assert not set("价别项") & set(text)


@needs_shared
@pytest.mark.parametrize("first", ["en", "zh"])
def test_a_quick_reply_is_heard_in_its_own_language(engine, say, first):
    chinese = np.concatenate(list(read_audio(SHARED_DATA / "speech-zh" / "SSB00050112.flac")))
    speech = {"en": trimmed(say(STORY[0])), "zh": trimmed(chinese)}
    order = sorted(speech, key=lambda language: language != first)
    script = [seconds(0.3), speech[order[0]], seconds(0.3), speech[order[1]]]
    heard, _ = captioned(engine, script, RecognitionOptions(["en", "zh"]))
    assert [caption.language for caption in heard if caption.utterance_ended] == order
    texts = dict(zip(order, utterances(heard), strict=True))
    assert "一些" in texts["zh"] and errors(STORY[0], texts["en"]) < 0.3


def test_other_languages_wait_longer_than_english_for_a_word_and_a_full_stop():
    said = [TimedWord(" no", 0, 0.5, 0.5), TimedWord(" si", 0.5, 1), TimedWord(".", 1, 1, 0.9)]
    guesses = [stability.TentativeWord(word, steady_s=0.2) for word in said]
    assert [stability.count_stable(guesses, 1.65, 0, code) for code in ("en", "es")] == [1, 0]
    assert [stability.count_stable(guesses, 1.3, 0.3, code) for code in ("en", "es")] == [3, 2]


WORD_FRAMES = 10


@dataclass
class Reader(Recogniser):
    """Reads each word's number from the samples, and can be made to fail as real models do."""

    timed: bool
    resumes: bool
    rambles: bool
    languages = ("en",)

    def recognise(self, samples, hints=NO_HINTS):
        yield
        numbers, heard = samples[::FRAME_SAMPLES].astype(int), []
        for number in np.unique(numbers[numbers > 0]):
            if len(frames := np.flatnonzero(numbers == number)) > WORD_FRAMES // 2:
                heard.append(
                    TimedWord(f" w{number}", frames[0] * FRAME_S, (frames[-1] + 1) * FRAME_S)
                )
        if self.rambles and heard:
            heard += [TimedWord(word.text, *[len(numbers) * FRAME_S] * 2) for word in heard[:1] * 5]
        words = tuple(heard) if self.timed else ()
        state = object() if self.resumes else None
        return Hypothesis(text_of(heard).strip(), "en", words=words, state=state)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 40), st.integers(2, 150)), min_size=1, max_size=4),
    st.sampled_from([(True, True, False), (True, True, True), (True, False, False), (False,) * 3]),
    st.sampled_from([(), ("en",), ("en", "zh")]),
    st.integers(6, 60),
)
def test_no_word_is_lost_or_repeated(phrases, kind, languages, step_frames):
    numbers, count = [], 0
    for length, pause_frames in phrases:
        numbers += [n for n in range(count + 1, count + length + 1) for _ in range(WORD_FRAMES)]
        numbers += [0] * pause_frames
        count += length
    frames = [(np.full(FRAME_SAMPLES, n, np.float32), float(n > 0)) for n in numbers + [0] * 50]
    committed = live(CaptionWindow(Hints(languages)), frames, Reader(*kind), step_frames)
    assert text_of(word for word, _ in committed).split() == [f"w{n + 1}" for n in range(count)]
