import base64
import json
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx
import numpy as np
import openai
import pysubs2
import pytest
from openai.types.audio import TranscriptionDiarized

from quickturn.audio.encoder import MEDIA_TYPES, StreamEncoder
from quickturn.audio.files import read_audio
from quickturn.audio.samples import LISTENING_RATE, Samples, resample
from quickturn.audio.wire import decode
from quickturn.engine import Engine
from quickturn.server.openai import transcriptions
from tests.harness.media import SoundTrack, placed, stacked, video
from tests.support import SHARED_DATA, needs_shared

SENTENCE = "The weather is lovely this morning."

# The SDK marks `audio.translations` so, and clients still call it.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")


@pytest.fixture(scope="module")
def clip(say: Callable[[str], Samples]) -> bytes:
    encoder = StreamEncoder("wav", LISTENING_RATE)
    return encoder.push(say(SENTENCE)) + encoder.finish()


def transcribe(client: openai.OpenAI, audio: bytes, **options: Any) -> Any:
    return client.audio.transcriptions.create(model="whisper-1", file=("a.wav", audio), **options)


def speak(client: openai.OpenAI, **options: Any) -> bytes:
    defaults = {"model": "tts-1", "voice": "alloy", "input": SENTENCE, "response_format": "pcm"}
    return client.audio.speech.create(**(defaults | options)).content


def test_every_transcript_format_holds_the_words(client: openai.OpenAI, clip: bytes) -> None:
    text = transcribe(client, clip).text
    assert "weather" in text
    assert transcribe(client, clip, response_format="text") == text + "\n"
    verbose = transcribe(client, clip, response_format="verbose_json")
    assert (verbose.language, verbose.segments[0].text.strip()) == ("en", text)
    assert verbose.duration == pytest.approx(len(clip) / 2 / LISTENING_RATE, abs=0.01)
    delta, done = transcribe(client, clip, stream=True)
    assert delta.delta == done.text == text
    for format in "srt", "vtt":
        [cue] = pysubs2.SSAFile.from_string(
            transcribe(client, clip, response_format=format), format
        )
        assert cue.plaintext == text and 0 <= cue.start < 600 < cue.end


def test_words_have_times_when_asked(client: openai.OpenAI, clip: bytes) -> None:
    asked = {"response_format": "verbose_json", "timestamp_granularities": ["word", "segment"]}
    verbose = transcribe(client, clip, **asked)
    assert " ".join(word.word for word in verbose.words) == verbose.text
    times = [time for word in verbose.words for time in (word.start, word.end)]
    assert times == sorted(times) and verbose.duration / 2 < times[-1] <= verbose.duration + 0.05


@needs_shared
def test_speech_is_translated_into_english_alone_or_under_the_original(
    client: openai.OpenAI,
) -> None:
    french = SHARED_DATA / "formats" / "audio" / "common-voice-fr.mp3"
    translate = partial(client.audio.translations.create, model="whisper-1", file=french)
    verbose = translate(response_format="verbose_json")
    assert "idea" in verbose.text and verbose.language == "en" and verbose.duration > 3
    both = translate(response_format="srt", extra_body={"bilingual": True})
    cues = [cue.plaintext.split("\n") for cue in pysubs2.SSAFile.from_string(both, "srt")]
    assert "idée" in " ".join(cue[0] for cue in cues) and "idea" in " ".join(cue[1] for cue in cues)


def test_english_needs_no_translating(client: openai.OpenAI, clip: bytes) -> None:
    assert "weather" in client.audio.translations.create(model="whisper-1", file=clip).text


@pytest.mark.parametrize("audio", [b"", b"not audio" * 50], ids=["empty", "corrupt"])
def test_an_unreadable_upload_is_refused_by_name(client: openai.OpenAI, audio: bytes) -> None:
    with pytest.raises(openai.BadRequestError, match=r"a\.wav"):
        transcribe(client, audio)
    with pytest.raises(openai.BadRequestError, match=r"a\.wav"):
        transcribe(client, audio, stream=True)
    with pytest.raises(openai.BadRequestError, match=r"a\.wav"):
        client.audio.translations.create(model="whisper-1", file=("a.wav", audio))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"language": "klingon"}, "klingon"),
        ({"response_format": "ass"}, "verbose_json"),
        ({"timestamp_granularities": ["letter"]}, "timestamp_granularities"),
        ({"extra_body": {"track": 2}}, "no audio track '2', only 1"),
        ({"extra_body": {"channels": "left"}}, "apart"),
        ({"extra_body": {"reading_speed": 0}}, "reading_speed"),
    ],
)
def test_a_bad_transcription_option_is_explained(
    client: openai.OpenAI, clip: bytes, options: Any, named: str
) -> None:
    with pytest.raises(openai.BadRequestError, match=named):
        transcribe(client, clip, **options)


def test_a_recording_past_the_limit_is_refused(
    client: openai.OpenAI, clip: bytes, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(transcriptions, "UPLOAD_SECONDS", 1)
    with pytest.raises(openai.BadRequestError, match="over the limit of 1 s"):
        transcribe(client, clip)


def test_a_path_in_place_of_an_upload_is_not_opened(http: httpx.Client) -> None:
    response = http.post("/v1/audio/transcriptions", data={"file": __file__})
    assert response.json()["error"]["code"] == "missing_required_parameter"


def test_a_broken_form_is_a_bad_request(http: httpx.Client) -> None:
    headers = {"content-type": "multipart/form-data; boundary=x"}
    response = http.post("/v1/audio/transcriptions", content=b"nonsense", headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_value")


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_speech_is_understood_again(client: openai.OpenAI, engine: Engine, format: str) -> None:
    audio = speak(client, response_format=format)
    if format == "pcm":
        samples = resample(decode(audio, "pcm16"), 24_000, LISTENING_RATE)
    else:
        samples = np.concatenate(list(read_audio(audio)))
    assert "morning" in engine.transcribe(samples, language="en").text


def test_speed_shortens_the_speech(client: openai.OpenAI) -> None:
    assert len(speak(client, speed=2)) < 0.8 * len(speak(client))


def test_speech_streams_as_events(client: openai.OpenAI) -> None:
    lines = speak(client, stream_format="sse").decode().split("\n\n")[:-1]
    *deltas, done = (json.loads(line.removeprefix("data: ")) for line in lines)
    assert done["type"] == "speech.audio.done"
    assert len(deltas) > 1
    assert sum(len(base64.b64decode(delta["audio"])) for delta in deltas) > 48_000


@pytest.mark.parametrize("voice", [{"id": "voice_1234"}, __file__, "en_US-unlisted-medium"])
def test_an_unlisted_voice_gets_the_default(
    client: openai.OpenAI, engine: Engine, voice: object
) -> None:
    loaded = engine.models.in_use()
    assert speak(client, voice=voice, input="Hello.")
    assert engine.models.in_use() == loaded


@pytest.mark.parametrize(
    "options", [{"input": ""}, {"input": "a" * 20_001}, {"speed": 9}, {"response_format": "midi"}]
)
def test_a_bad_speech_option_is_refused_by_name(client: openai.OpenAI, options: Any) -> None:
    with pytest.raises(openai.BadRequestError) as refusal:
        speak(client, **options)
    assert [refusal.value.param] == list(options)


@pytest.fixture(scope="module")
def call(say: Callable[[str], Samples]) -> bytes:
    """A video whose second track has two speakers, who talk at once."""
    answer = placed((0.7, say("My train leaves at noon.")), length_s=3)
    tracks = SoundTrack(say("Hello there.")), SoundTrack(stacked([say(SENTENCE), answer]))
    return video("mp4", *tracks)


def test_diarized_json_is_as_the_sdk_describes_it(client: openai.OpenAI, call: bytes) -> None:
    asked = {"response_format": "diarized_json", "chunking_strategy": "auto"}
    asked["extra_body"] = {"track": 2}
    result = transcribe(client, call, **asked)
    first, second = TranscriptionDiarized.model_validate(result.to_dict(), strict=True).segments
    assert (first.speaker, second.speaker) == ("A", "B")
    assert "weather" in first.text and "train" in second.text and second.start < first.end
    delta, *segments, done = transcribe(client, call, stream=True, **asked)
    assert delta.delta == done.text == result.text
    assert [each.to_dict() for each in segments] == [first.to_dict(), second.to_dict()]


def test_one_channel_is_one_speaker(client: openai.OpenAI, clip: bytes) -> None:
    [segment] = transcribe(client, clip, response_format="diarized_json").segments
    assert segment.speaker == "A"


def test_subtitles_name_speakers_and_take_a_line_length(client: openai.OpenAI, call: bytes) -> None:
    extra = {"track": 2, "line_length": 24}
    text = transcribe(client, call, response_format="srt", extra_body=extra)
    cues = [cue.plaintext for cue in pysubs2.SSAFile.from_string(text, "srt")]
    assert {cue[:3] for cue in cues} == {"A: ", "B: "}
    assert max(len(line) for cue in cues for line in cue.splitlines()) <= 24
