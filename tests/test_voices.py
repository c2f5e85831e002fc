"""Which English voice speaks, and Kokoro's English speakers."""

from dataclasses import replace

import numpy as np
import pytest
from openai import OpenAI

from quickturn import Assistant
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.conversation.options import Replying
from quickturn.conversation.playback import SpeechCache
from quickturn.engine import Engine
from quickturn.models.chat import Sampling
from quickturn.models.store import model_store
from quickturn.models.store.catalog import openai_voices, read_catalog
from quickturn.server.realtime.client_events import ConversationConfig
from quickturn.tts.synthesiser import Synthesiser
from tests.serving import running
from tests.support import CALLER_VOICE, MODELS, words

KOKORO = "kokoro-82m-en"


def sound(engine, voice, text="Good day."):
    """The length and the first chunk. Later chunks' last bits depend on the machine's timing."""
    samples = engine.speak(text, voice=voice).samples
    return len(samples), samples[:200].tobytes()


def test_openai_names_stand_for_voices_of_the_catalog():
    known = set()
    for entry in read_catalog():
        known |= {entry.id, *(f"{entry.id}:{speaker}" for speaker in entry.speakers)}
    assert all(set(names) <= known for names in openai_voices().values())
    assert len({names[0] for names in openai_voices().values()}) == len(openai_voices())


async def test_with_piper_openai_names_get_a_man_or_a_woman(say):
    with Engine() as engine, running(engine) as url:
        with OpenAI(base_url=f"{url}/v1", api_key="any") as client:
            options = {"model": "tts-1", "input": "Good day.", "response_format": "pcm"}
            onyx, john, nova, default = (
                len(client.audio.speech.create(voice=voice, **options).content)
                for voice in ("onyx", CALLER_VOICE, "nova", "default")
            )
        assert onyx == john != nova == default

        session = ConversationConfig.default(engine.models, Assistant().replying(engine.settings))
        session = session.updated({"audio": {"output": {"voice": "cedar"}}})
        replying = session.replying(Replying("", Sampling()), engine.models)
        in_call = await SpeechCache(engine.models).voice(replying)
        assert in_call is await engine.models.voice(CALLER_VOICE)


async def test_the_voice_setting_takes_an_openai_name(say):
    with Engine(voice="onyx") as engine:
        assert await engine.models.voice() is await engine.models.voice(CALLER_VOICE)
        assert await engine.models.voice_for("en") is await engine.models.voice(CALLER_VOICE)
        assert await engine.models.voice() is not await engine.models.voice(MODELS["voice"])
    with Engine(voice="alloy") as engine:
        assert await engine.models.voice() is await engine.models.voice(MODELS["voice"])


def test_an_openai_name_never_replaces_the_settings_voice(engine, say):
    assert sound(engine, "onyx") == sound(engine, None)


def test_an_american_voice_reads_the_month_first(engine):
    written = sound(engine, None, "It is due on 3/4/2027.")
    assert written == sound(engine, None, "It is due on March 4, 2027.")


def test_an_openai_name_starts_no_download(engine, tmp_path):
    engine.models.store.export_bundle(tmp_path / "piper.zip", [MODELS["voice"]])
    with Engine(cache=tmp_path / "cache") as bare:
        bare.models.store.import_bundle(tmp_path / "piper.zip")
        assert sound(bare, "onyx") == sound(bare, None)
        assert bare.models.store.cached() == [MODELS["voice"]]


@pytest.fixture(scope="module")
def kokoro():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(model_store, "read_catalog", read_catalog)
        engine = Engine(asr=MODELS["asr"], voice=KOKORO)
    with engine:
        engine.speak("Hello.")
        yield engine


@pytest.mark.slow
@pytest.mark.parametrize(("speaker", "speed"), [("af_heart", 1.0), ("bm_george", 1.3)])
async def test_kokoro_speaks_english_while_it_is_written(kokoro, speaker, speed):
    voice = await kokoro.models.voice(f"{KOKORO}:{speaker}")
    synthesiser = Synthesiser(voice, kokoro.scheduler, speed, LISTENING_RATE)
    synthesiser.write("Maybe we should all meet ")
    chunks = [await anext(stream := synthesiser.audio())]
    synthesiser.write("at the station tomorrow.")
    synthesiser.finish()
    audio = np.concatenate(chunks + [chunk async for chunk in stream])
    heard = kokoro.transcribe(np.concatenate([silence(4000), audio]), language="en").text
    assert words(heard) == words("Maybe we should all meet at the station tomorrow.")
    shapes = [shape.name for shape in synthesiser.timeline.visemes(0, len(audio) / LISTENING_RATE)]
    assert "PP" in shapes[:2] and "CH" in shapes and shapes[-1] == "sil"


@pytest.mark.slow
async def test_kokoro_keeps_the_start_of_an_opening_hiss(kokoro):
    voice = await kokoro.models.voice()
    plan = voice.plan(voice.phonemes("Sure, I can help."), speed=1)
    assert np.abs(voice.render(plan, 0, 1)[:100]).max() < 0.01


@pytest.mark.slow
def test_a_british_speaker_reads_the_day_first(kokoro):
    british = f"{KOKORO}:bf_emma"
    speech = kokoro.speak("It is due on 3/4/2027.", voice=british, sample_rate=LISTENING_RATE)
    assert "april" in words(kokoro.transcribe(speech.samples, language="en").text)


@pytest.mark.slow
def test_each_openai_name_has_a_speaker_of_its_own(kokoro):
    assert len({sound(kokoro, name, "Hi.") for name in openai_voices()}) == len(openai_voices())


@pytest.mark.slow
async def test_where_kokoro_is_too_slow_it_reads_aloud_but_takes_no_call(kokoro, say, monkeypatch):
    catalog = [replace(e, min_cores=999) if e.id == KOKORO else e for e in read_catalog()]
    monkeypatch.setattr(model_store, "read_catalog", lambda: catalog)
    with Engine() as engine:
        assert sound(engine, "onyx") == sound(kokoro, f"{KOKORO}:am_onyx")
        in_call = await engine.models.voice_to_reply("onyx", None)
        assert in_call is await engine.models.voice(CALLER_VOICE)
