"""Mandarin from end to end. No chat model that the tests can run speaks it, so one is scripted."""

import json
import threading
from dataclasses import replace
from difflib import SequenceMatcher
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from openai import OpenAI
from pypinyin import lazy_pinyin

from quickturn import Engine
from quickturn.audio.samples import LISTENING_RATE, resample, silence
from quickturn.conversation import events as e
from quickturn.conversation.options import Listening
from quickturn.tts.normalise import normalise
from quickturn.tts.synthesiser import Synthesiser
from tests.cli.conftest import command  # noqa: F401
from tests.conversation.calling import calling
from tests.serving import running
from tests.support import CALLER_VOICE, MODELS, words

ANSWER = "您的**余额**是¥1,280。"
SCRIPT = {"What is the weather like today?": "今天天气怎么样？", "天气": "It is fine today."}


class Scripted(BaseHTTPRequestHandler):
    """It translates the doctor's questions, and gives one answer to all else."""

    def do_POST(self):
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.asked.append(asked := messages[-1]["content"])
        translating = "ranslat" in json.dumps(messages)
        answer = next((SCRIPT[key] for key in SCRIPT if translating and key in asked), ANSWER)
        self.send_response(200)
        self.end_headers()
        for character in answer:
            chunk = json.dumps({"choices": [{"delta": {"content": character}}]})
            self.wfile.write(f"data: {chunk}\n\n".encode())
        self.wfile.write(b"data: [DONE]\n\n")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def chat():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def chinese(chat):
    models = {"asr": MODELS["asr"], "voice": "kokoro-82m", "llm": chat.url, "llm_model": "script"}
    with Engine(**models, languages="zh,en", fillers=False) as engine:
        yield engine


def hear(engine, samples, language="zh"):
    padded = np.concatenate([silence(LISTENING_RATE // 3), samples])
    return engine.transcribe(padded, language=language).text


def alike(heard, said):
    """By sound: whisper-base often picks the wrong one of two characters that sound the same."""
    sounds = (lazy_pinyin(normalise(text, "zh"), errors="ignore") for text in (heard, said))
    return SequenceMatcher(None, *sounds).ratio() > 0.6


@pytest.mark.slow
async def test_the_agent_hears_chinese_and_answers_aloud(chinese, chat):
    question = "请问我的账户还有多少钱？"
    asked = chinese.speak(question, voice="kokoro-82m:zm_yunxi", sample_rate=LISTENING_RATE).samples
    async for call in calling(chinese):
        replying = replace(call.conversation.replying, sample_rate=LISTENING_RATE)
        await call.conversation.configure(Listening(detect_turns=False, language="zh"), replying)
        await call.conversation.hear(np.concatenate([silence(LISTENING_RATE // 3), asked]))
        await call.conversation.commit()
        await call.conversation.respond()
        ended = await call.until(e.ReplyEnded, microphone=False)
    assert alike(chat.asked[-1], question)
    assert ended.item.text == ANSWER
    answer = np.concatenate([event.samples for event in call.all(e.ReplyAudio)])
    assert alike(hear(chinese, answer), "您的余额是一千二百八十元")


async def test_sound_starts_in_mid_clause_and_the_sentence_stays_whole(chinese):
    speaker = Synthesiser(
        await chinese.models.voice(), chinese.models.scheduler, 1.0, LISTENING_RATE
    )
    speaker.write("明天早上我们")
    chunks = [await anext(stream := speaker.audio())]
    speaker.write("一起去北京。")
    speaker.finish()
    audio = np.concatenate(chunks + [chunk async for chunk in stream])
    assert alike(hear(chinese, audio), "明天早上我们一起去北京")
    assert np.abs(audio[-400:]).max() < 0.01, "it should end in silence"
    shapes = speaker.timeline.visemes(0, len(audio) / LISTENING_RATE)
    assert "PP" in [shape.name for shape in shapes[:2]] and shapes[-1].name == "sil"
    assert speaker.timeline.said(len(audio) / LISTENING_RATE / 2).startswith("明天")


async def test_kokoro_chunks_equal_the_whole(chinese):
    voice = await chinese.models.voice()
    plan = voice.plan(voice.phonemes("谢谢。"), speed=1)
    starts = range(0, plan.frames, 23)
    chunks = [voice.render(plan, start, min(start + 23, plan.frames)) for start in starts]
    whole = voice.render(plan, 0, plan.frames)
    assert len(whole) == plan.frames * voice.frame_samples
    # Where a last bit differs, a level of an int8 layer can too.
    assert (np.concatenate(chunks) - whole).std() < whole.std() / 5


async def test_a_take_that_outgrows_kokoro_is_planned_in_parts(chinese, monkeypatch):
    monkeypatch.setattr("quickturn.models.kokoro.MAX_PHONEMES", 5)
    voice = await chinese.models.voice()
    plan = voice.plan(phonemes := voice.phonemes("一二三四。"), speed=1)
    assert len(plan.starts) == len(phonemes) + 1
    assert (np.diff([0, *plan.starts, plan.frames]) >= 0).all()


def test_each_sentence_goes_to_the_voice_of_its_script(chinese):
    english = "Where is the station?"
    both = chinese.speak(f"你好。{english}", sample_rate=LISTENING_RATE).samples
    alone = chinese.speak(english, language="en", sample_rate=LISTENING_RATE).samples
    np.testing.assert_allclose(both[-8000:].std(), alone[-8000:].std(), rtol=0.05)
    assert "station" in words(hear(chinese, both[-len(alone) :], "en"))


def test_the_speech_endpoint_takes_traditional_text_and_a_speaker(chinese):
    with running(chinese) as url, OpenAI(base_url=f"{url}/v1", api_key="any") as client:
        options = {"model": "tts-1", "voice": "kokoro-82m:zm_yunyang", "response_format": "pcm"}
        pcm = client.audio.speech.create(input="歡迎來到中國銀行。", **options).content
    samples = resample(np.frombuffer(pcm, "<i2") / np.float32(32768), 24_000, LISTENING_RATE)
    assert alike(hear(chinese, samples), "欢迎来到中国银行")


def test_doctor_runs_text_and_speech_and_names_what_fails(command, chat, monkeypatch):  # noqa: F811
    monkeypatch.setitem(SCRIPT, "天气", "Something else.")
    models = ["--asr", MODELS["asr"], "--voice", "kokoro-82m", "--translator", "llm"]
    status, out, err = command(
        "doctor", "--language", "zh", *models, "--llm", chat.url, "--llm-model", "script"
    )
    rows = {line[:16].strip(): line[16:] for line in out.splitlines()}
    assert "天" in rows["transcribe"] and "余额" in rows["reply"] and "天气" in rows["from English"]
    assert rows["to English"].startswith("FAILED")
    assert (status, err.strip()[-25:]) == (1, "failed in zh: to English.")


def test_openai_names_choose_a_speaker_in_each_script(chinese):
    def speak(text, voice):
        return chinese.speak(text, voice=voice).samples

    assert len(speak("你好。", "echo")) == len(speak("你好。", "kokoro-82m:zm_yunxi"))
    english = "Where is the station?"
    assert len(speak(english, "echo")) == len(speak(english, CALLER_VOICE))
