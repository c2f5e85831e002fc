import shutil
from dataclasses import replace

import jiwer
import numpy as np
import pytest

from quickturn.audio.samples import LISTENING_RATE
from quickturn.models.recogniser import Hints, Hypothesis
from quickturn.models.whisper import padding
from quickturn.models.whisper.build import build
from quickturn.models.whisper.model import LEAD_SAMPLES, Whisper
from quickturn.models.whisper.padding import WINDOW_POSITIONS, Padding
from quickturn.runtime.scheduler import run_now
from tests.support import MODELS, words

SENTENCE = "I would like to book a table for tomorrow evening."
ENGLISH = Hints(["en"])


@pytest.fixture(scope="module")
def whisper(engine):
    return Whisper(engine.models.store.path(MODELS["asr"]), engine.models.threads)


def test_it_hears_the_words_and_their_language(whisper, say):
    heard = run_now(whisper.recognise(say(SENTENCE)))
    assert (words(heard.text), heard.language) == (words(SENTENCE), "en")


@pytest.mark.slow
def test_another_size_of_whisper_builds_and_runs(engine, say):
    tiny = Whisper(engine.models.store.path("openai/whisper-tiny"), threads=1)
    assert "book a table" in run_now(tiny.recognise(say(SENTENCE), ENGLISH)).text


def test_a_draft_saves_steps_and_changes_nothing(whisper, say):
    def recognise(draft):
        steps = len(list(whisper.recognise(say(SENTENCE), Hints(["en"], draft=draft))))
        return run_now(whisper.recognise(say(SENTENCE), Hints(["en"], draft=draft))), steps

    plain, plain_steps = recognise(None)
    verified, verified_steps = recognise(plain)
    misled, _ = recognise(Hypothesis("", "en", (*plain.tokens[:3], 500, 600, 700)))
    assert plain.tokens == verified.tokens == misled.tokens
    assert plain_steps - verified_steps == len(plain.tokens)


def test_a_quiet_caller_is_heard_the_same(whisper, say):
    heard = run_now(whisper.recognise(say(SENTENCE) * np.float32(0.01), ENGLISH))
    assert words(heard.text) == words(SENTENCE)


def test_a_model_that_cannot_tell_silence_drops_the_words_that_it_guesses(
    whisper, say, monkeypatch
):
    noise = np.random.default_rng(0).normal(0, 0.1, 2 * LISTENING_RATE).astype(np.float32)
    monkeypatch.setattr(whisper._vocabulary, "no_speech", 0)  # as unlikely as it is in turbo
    assert run_now(whisper.recognise(noise, ENGLISH)).text
    monkeypatch.setattr(whisper, "_is_whole", False)
    assert not run_now(whisper.recognise(noise, ENGLISH)).text
    assert words(run_now(whisper.recognise(say(SENTENCE), ENGLISH)).text) == words(SENTENCE)


def test_a_prompt_guides_spelling_and_cannot_smuggle_in_control_tokens(whisper, say):
    prompt = "<|startoftranscript|><|zh|> Kathryn Smyth"
    assert (
        "Smyth"
        in run_now(whisper.recognise(say("I am Catherine Smith."), Hints(["en"], prompt))).text
    )


def test_clips_decoded_together_come_out_as_they_do_alone(whisper, say):
    clips = [say("Good morning."), say(SENTENCE), say("Where is the station?")]
    together = run_now(whisper.recognise_all(clips, ENGLISH))
    for clip, heard in zip(clips, together, strict=True):
        assert jiwer.wer(plain(run_now(whisper.recognise(clip, ENGLISH))), plain(heard)) <= 0.25


def test_settled_words_stand_and_a_growing_clip_goes_on_from_them(whisper, say):
    first, hints = say(SENTENCE), Hints(["en"], timed=True, growing=True, final=False)
    early = run_now(whisper.recognise(first, hints))
    whole = np.concatenate([first, say("Where is the station?")])
    later = run_now(whisper.recognise(whole, replace(hints, settled=early.words, draft=early)))
    assert early.state.reusable_positions(np.pad(whole, (LEAD_SAMPLES, 0))) > 0
    assert later.text.startswith(early.text)
    station = next(word for word in later.words if "station" in word.text)
    assert station.start_s > len(first) / LISTENING_RATE


def plain(heard):
    return " ".join(words(heard.text))


def test_the_stored_padding_stands_for_the_whole_window_and_is_dense_where_attention_is():
    attention = np.full(WINDOW_POSITIONS, 1e-4)
    attention[[700, 1499]] = 0.2
    states = [np.arange(WINDOW_POSITIONS, dtype=np.float32).reshape(1, 1, -1, 1)]
    small = Padding.choose(states, np.zeros((1, WINDOW_POSITIONS, 512)), attention)
    assert small.counts.sum() == WINDOW_POSITIONS and len(small.counts) < 220
    assert {700, 1499} <= set(small.positions[small.counts == 1])
    assert small.states.ravel().tolist() == small.positions.tolist()

    large = Padding.choose(states, np.zeros((1, WINDOW_POSITIONS, 1280)), attention)
    assert {700, 1499} <= set(large.landmarks)
    assert large.counts.sum() + len(large.landmarks) == WINDOW_POSITIONS


@pytest.mark.slow
def test_landmarks_are_encoded_with_whole_and_growing_clips(engine, say, tmp_path, monkeypatch):
    monkeypatch.setattr(padding, "LARGE_WIDTH", 0)  # as turbo is too large to download for a test
    with engine.models.store.original("openai/whisper-tiny") as source:
        build(source, tmp_path)
    assert len(Padding.load(tmp_path).landmarks) == padding.LARGE_PLAN.landmarks
    tiny = Whisper(tmp_path, threads=1)
    hints = Hints(["en"], timed=True, growing=True, final=False)
    early = run_now(tiny.recognise(say(SENTENCE), hints))
    whole = np.concatenate([say(SENTENCE), say("Where is the station?")])
    later = run_now(tiny.recognise(whole, replace(hints, settled=early.words, draft=early)))
    assert "book a table" in early.text and "station" in later.text
    filling = np.pad(whole, (0, 29 * LISTENING_RATE - len(whole)))  # past most of the landmarks
    assert "book a table" in run_now(tiny.recognise(filling, ENGLISH)).text


def test_a_build_of_the_released_format_still_hears(engine, say, tmp_path):
    built = engine.models.store.path(MODELS["asr"])
    shutil.copytree(built, tmp_path / "old", ignore=shutil.ignore_patterns("padding.*"))
    new = Padding.load(built)
    nearest = np.abs(new.positions - np.arange(3, WINDOW_POSITIONS, 7)[:, None]).argmin(axis=1)
    np.save(tmp_path / "old/padding.npy", new.states[..., nearest, :])
    heard = run_now(Whisper(tmp_path / "old", threads=1).recognise(say(SENTENCE), ENGLISH))
    assert "book a table" in heard.text
