import io

import numpy as np
import pytest

from quickturn.audio.channels import ChannelSurvey, windows
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.runtime.errors import InputError
from quickturn.stt import channels
from tests.harness.media import SoundTrack, in_room, placed, quieter, stacked, video
from tests.support import SHARED_DATA, needs_shared, words

WEATHER = "The weather is lovely this morning."
TRAIN = "My train leaves the station before dinner."
SWEEP = np.linspace(-0.5, 3.5, 5 * LISTENING_RATE, dtype=np.float32).clip(0, 1)


@pytest.fixture(scope="module")
def voices(say):
    """Two sentences, the second of which starts before the first ends."""
    return placed((0.2, say(WEATHER)), length_s=5), placed((1.4, say(TRAIN)), length_s=5)


def film(rows, **options):
    return video("webm", SoundTrack(stacked(rows), **options))


def heard(engine, audio, **options):
    transcript = engine.transcribe(audio, **{"language": "en"} | options)
    return [(segment.speaker, words(segment.text)) for segment in transcript.segments]


def room(voice):
    return in_room(voice, np.random.default_rng(0), 0)


@pytest.mark.parametrize(
    "lay",
    [
        pytest.param(lambda a, b: [a, b], id="apart"),
        pytest.param(lambda a, b: [a, quieter(b, 20)], id="one quiet"),
        pytest.param(lambda a, b: [a + quieter(room(b), 16), b + quieter(room(a), 16)], id="bleed"),
        pytest.param(lambda a, b: [a + quieter(b, 18, 0.2), b + quieter(a, 18, 0.2)], id="echo"),
    ],
)
def test_each_speaker_has_their_own_words_and_no_others(engine, voices, lay):
    assert heard(engine, film(lay(*voices))) == [("A", words(WEATHER)), ("B", words(TRAIN))]


@pytest.mark.parametrize(
    "lay",
    [
        pytest.param(lambda a: [a, a], id="dual mono"),
        pytest.param(lambda a: [a, -a], id="inverted"),
        pytest.param(lambda a: [0 * a, a], id="one side"),
        pytest.param(lambda a: [quieter(a, 12), a], id="panned"),
        pytest.param(lambda a: [a * (1 - SWEEP), a * SWEEP], id="moving"),
        pytest.param(lambda a: [a, quieter(room(a), 12, 0.1)], id="bleeding"),
        pytest.param(lambda a: [0 * a, 0 * a, a, 0 * a, room(a) / 9, -room(a) / 9], id="5.1"),
    ],
)
def test_one_voice_is_recognised_once(engine, voices, lay, monkeypatch):
    calls = []
    transcribe = channels.transcribe
    monkeypatch.setattr(
        channels, "transcribe", lambda *given: calls.append(1) or transcribe(*given)
    )
    data = video("matroska", SoundTrack(stacked(lay(voices[0]))))
    assert (heard(engine, data), len(calls)) == ([(None, words(WEATHER))], 1)


def test_what_both_channels_carry_is_written_once(engine, voices):
    assert heard(engine, film([voices[0]] * 2), channels="apart") == [("A", words(WEATHER))]


def test_channels_can_be_mixed_on_request(engine, voices):
    assert {speaker for speaker, _ in heard(engine, film(voices), channels="mix")} == {None}
    with pytest.raises(InputError, match="auto, mix or apart"):
        engine.transcribe(film(voices), channels="left")


def test_a_pipe_is_heard_apart_too(engine, voices):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    assert [speaker for speaker, _ in heard(engine, Pipe(film(voices)))] == ["A", "B"]


@pytest.mark.parametrize("lost", [False, True], ids=["silent", "empty"])
def test_a_track_without_speech_gives_way_unless_it_was_chosen(engine, voices, lost):
    first = SoundTrack(silence(LISTENING_RATE), clock=lambda at_s: None if lost else at_s)
    data = video("matroska", first, SoundTrack(voices[0]))
    assert heard(engine, data) == [(None, words(WEATHER))]
    assert lost or heard(engine, data, track=1) == []


def test_words_and_progress_follow_the_clock_over_a_long_gap(engine, say):
    sound = placed((0, say(WEATHER)), (4, say(TRAIN)), length_s=7)
    plain = engine.transcribe(sound, language="en").segments
    data = film([sound], clock=lambda at_s: at_s + 5 + 36_000 * (at_s > 3.5))
    reports = []
    transcript = engine.transcribe(data, language="en", on_progress=reports.append)
    for segment, expected, later_s in zip(transcript.segments, plain, (5, 36_005), strict=True):
        times_s = [word.start_s + later_s for word in expected.words]
        assert [word.start_s for word in segment.words] == pytest.approx(times_s, abs=0.3)
    assert [transcript.duration_s, reports[-1].done_s] == pytest.approx([36_012] * 2, abs=0.2)


@pytest.mark.slow
def test_a_speaker_who_says_little_and_late_is_found(engine, say):
    talk = placed(*((4 * n, say(TRAIN)) for n in range(16)), (205, say(TRAIN)), length_s=210)
    answer = placed((205.5, say(WEATHER)), length_s=210)
    assert heard(engine, film([talk, answer + quieter(talk, 25)]))[-1] == ("B", words(WEATHER))


@needs_shared
def test_each_speaker_is_translated_by_ear_from_their_own_channel(engine, voices):
    french = np.concatenate(list(read_audio(SHARED_DATA / "formats/audio/common-voice-fr.mp3")))
    data = film([voices[0], french], clock=lambda at_s: at_s + 500)
    subtitles = engine.subtitle(data, to="en", path="speech")
    pairs = zip(subtitles.sentences, subtitles.translations, strict=True)
    translated = {sentence.speaker: translation for sentence, translation in pairs}
    assert translated["A"] == "" and "idea" in translated["B"]


@needs_shared
def test_a_word_that_the_detector_hardly_notices_is_not_left_on_its_channel(engine, voices):
    brief = np.concatenate(list(read_audio(SHARED_DATA / "questions/ha-nevermind.flac")))
    first, second = engine.transcribe(film([voices[0], brief]), language="en").segments
    assert {first.speaker, second.speaker} == {"A", "B"}


def test_a_panned_voice_is_not_surveyed_to_its_end(say):
    talk = np.tile(say(TRAIN), 30)
    survey = ChannelSurvey(2)
    for window in windows([stacked([talk, quieter(talk, 12)])]):
        if survey.could_learn_from(window):
            survey.add(window, np.ones((2, 64), bool))
    assert survey.is_settled and survey.speakers() == [0]
