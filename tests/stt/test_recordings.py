import asyncio
import csv
from itertools import groupby, pairwise

import jiwer
import numpy as np
import pytest

from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.models.silero import FRAME_SAMPLES
from quickturn.runtime.errors import InputError
from tests.support import SHARED_DATA, needs_shared, words

STORY = [
    "The baker opened her shop before the sun came up.",
    "A long line of people was already waiting outside in the cold.",
    "She sold all of her bread within the first hour.",
    "After that she sat down by the window with a cup of tea.",
]


def manifest(folder):
    with (SHARED_DATA / folder / "manifest.tsv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))


def test_audio_longer_than_a_window_loses_nothing(engine, say):
    story = np.concatenate([say(sentence) for sentence in STORY])
    audio = np.concatenate([story, story, silence(40 * LISTENING_RATE), story])
    transcript = engine.transcribe(audio)
    assert jiwer.wer(" ".join(words(" ".join(STORY * 3))), " ".join(words(transcript.text))) < 0.04
    assert transcript.duration_s == pytest.approx(len(audio) / LISTENING_RATE)
    last_story_s = (len(audio) - len(story)) / LISTENING_RATE
    assert any(abs(segment.start_s - last_story_s) < 0.5 for segment in transcript.segments)


def test_faint_speech_after_loud_speech_is_heard(engine, say):
    faint = say(STORY[2]) * np.float32(0.001)
    audio = np.concatenate([say(STORY[0]), silence(LISTENING_RATE // 2), faint])
    assert {"baker", "bread", "hour"} <= set(words(engine.transcribe(audio).text))


@pytest.mark.parametrize("level", [0, 0.001, 0.2])
def test_silence_and_hiss_give_no_words(engine, level):
    hiss = np.random.default_rng(0).normal(0, level, 5 * LISTENING_RATE).astype(np.float32)
    assert engine.transcribe(hiss).text == ""


def test_a_clear_word_is_kept_however_much_whisper_doubts_it(engine, say, monkeypatch):
    monkeypatch.setattr("quickturn.models.whisper.model.STOCK_DOUBT", -1)
    word = np.pad(say("Tomorrow morning."), LISTENING_RATE)
    assert engine.transcribe(word, language="en").text
    assert any(caption.text for caption in engine.interpret([word], source="en"))


def test_a_language_is_named_in_any_usual_way(engine, say):
    assert engine.transcribe(say(STORY[0]), language="EN-us").language == "en"
    for language, first in ("auto", "en"), ("de, en,", "de"), (["fr", "en"], "fr"):
        assert engine.transcribe(silence(0), language=language).language == first
    with pytest.raises(InputError, match=r"does not know the language 'klingon'.* zh"):
        engine.transcribe(say(STORY[0]), language="klingon")


@needs_shared
def test_real_noise_gives_no_words(engine):
    rows = [row for row in manifest("noise") if row["kind"] != "babble"]
    heard = {
        row["file"]: engine.transcribe(SHARED_DATA / "noise" / row["file"]).text for row in rows
    }
    assert {file: text for file, text in heard.items() if text} == {}


@needs_shared
def test_real_speech_in_other_languages_is_detected(engine):
    rows = {row["language"]: row for row in manifest("speech-x-en") if "fleurs" in row["file"]}
    assert len(rows) >= 5
    for language, row in rows.items():
        assert engine.transcribe(SHARED_DATA / "speech-x-en" / row["file"]).language == language


def test_a_long_recording_reports_its_text_as_it_goes(engine, say):
    reports, story = [], np.concatenate([say(sentence) for sentence in STORY])
    transcript = engine.transcribe(np.tile(story, 6), language="en", on_progress=reports.append)
    assert jiwer.wer(" ".join(words(" ".join(STORY * 6))), " ".join(words(transcript.text))) < 0.1
    assert len(reports) > 1 and "".join(report.text for report in reports) == transcript.text
    assert reports[-1].done_s == pytest.approx(transcript.duration_s, abs=0.05)
    starts_s = [w.start_s for s in transcript.segments for w in s.words if "bread" in w.text]
    assert np.median(np.diff(starts_s)) == pytest.approx(len(story) / LISTENING_RATE, abs=0.2)


@needs_shared
def test_every_audio_format_is_transcribed(engine):
    keys = {"sonnet": "creatures", "fleurs": "communication", "common": "idée"}
    for path in sorted((SHARED_DATA / "formats" / "audio").iterdir()):
        assert keys.get(path.name[:6], "statement") in engine.transcribe(path).text, path.name


@needs_shared
def test_whisper_translates_a_recording_into_english(engine):
    french = SHARED_DATA / "formats" / "audio" / "common-voice-fr.mp3"
    transcript = engine.transcribe(french, to_english=True)
    assert transcript.language == "fr" and "idea" in transcript.text


@needs_shared
def test_chinese_is_written_in_the_script_asked_for(engine):
    clip = SHARED_DATA / "speech-zh" / "SSB00050112.flac"
    simplified, traditional = (engine.transcribe(clip, language=t).text for t in ("zh", "zh-TW"))
    assert set("价别项") & set(simplified) and not set("價別項") & set(simplified)
    assert set("價別項") & set(traditional) and not set("价别项") & set(traditional)
    assert simplified.endswith("。")


@needs_shared
def test_a_far_speaker_is_heard_after_a_near_one(engine):
    near, far = (
        np.concatenate(list(read_audio(SHARED_DATA / "speech-en" / f"fleurs-en-00{n}.flac")))
        for n in (1, 3)
    )
    assert np.abs(near).max() > 50 * np.abs(far).max()
    audio, detector = np.concatenate([near, far]), asyncio.run(engine.models.voice_activity())
    whole = [probability for _, probability in detector.stream_of_anyone().push(audio)]
    assert np.mean(whole[len(near) // FRAME_SAMPLES :]) > 0.4
    stream = detector.stream_of_anyone()
    parts = [p for block in np.array_split(audio, 37) for _, p in stream.push(block)]
    assert parts == pytest.approx(whole, abs=0.01)
    assert len(engine.transcribe(np.concatenate([near, far, far, far])).text.split()) > 45


def recorded(name):
    return np.concatenate(list(read_audio(SHARED_DATA / f"{name}.flac")))


def in_turn(*clips):
    return np.concatenate([np.pad(clip, (0, round(0.3 * LISTENING_RATE))) for clip in clips])


@needs_shared
def test_a_quiet_sentence_before_a_loud_one_is_not_skipped(engine):
    quiet = recorded("speech-en/ls-1688-142285-0002") * np.float32(0.05)
    transcript = engine.transcribe(
        in_turn(quiet, recorded("speech-en/ls-2033-164914-0001")), language="en"
    )
    assert "so silly" in transcript.text and "reciter" in transcript.text
    timed = [word for segment in transcript.segments for word in segment.words]
    assert all(word.end_s <= following.start_s for word, following in pairwise(timed))


@needs_shared
@pytest.mark.parametrize("order", [1, -1])
def test_two_languages_in_one_clip_are_each_written_in_their_own(engine, order):
    clips = [recorded("speech-en/ls-1688-142285-0003"), recorded("speech-x-en/fleurs-de-005")]
    segments = engine.transcribe(in_turn(*clips[::order])).segments
    assert [language for language, _ in groupby(s.language for s in segments)] == ["en", "de"][
        ::order
    ]
    assert "anything else" in " ".join(segment.text for segment in segments)


@pytest.mark.parametrize("times", [7, pytest.param(16, marks=pytest.mark.slow)])
def test_a_command_is_written_as_often_as_it_is_said_and_so_is_what_follows(engine, say, times):
    audio = in_turn(*[say("Turn on the kitchen light.")] * times, say(STORY[2]))
    heard = words(engine.transcribe(audio).text)
    assert heard.count("kitchen") == times and "bread" in heard


@needs_shared
@pytest.mark.parametrize("noise", ["hold-music", "boat"])
def test_a_prompt_does_not_become_the_transcript_of_noise(engine, noise):
    prompt = "Acme Widget Pro, Zentrix, QuantaFlow, NovaSync."
    assert engine.transcribe(recorded(f"noise/{noise}"), prompt=prompt).text == ""
    assert not any(c.text for c in engine.interpret([recorded(f"noise/{noise}")], prompt=prompt))


@needs_shared
def test_a_prompt_does_not_make_a_stock_phrase_of_babble_seem_sure(engine):
    babble = recorded("noise/coffee-shop")
    assert engine.transcribe(babble, prompt="Thank you for calling.").text == ""


def test_a_prompt_respells_words_and_removes_none(engine, say):
    audio = in_turn(say(STORY[0]), say("I am Catherine Smith."))
    heard = words(engine.transcribe(audio, prompt=f"Kathryn Smyth. {STORY[0]}").text)
    assert heard == words(f"{STORY[0]} I am Kathryn Smyth.")
