from dataclasses import replace

import numpy as np
import pytest

from quickturn import Engine
from quickturn.audio.encoder import write_audio
from quickturn.audio.samples import LISTENING_RATE, silence
from quickturn.models import verifying
from quickturn.models.recogniser import Hints, Hypothesis, Recogniser
from quickturn.models.verifying import VerifiedRecogniser
from quickturn.runtime.scheduler import Urgency
from quickturn.stt.transcriber import Transcriber
from tests.support import MODELS

PAUSED = Hints(paused=True, summarised=True)


class Scripted(Recogniser):
    """Gives one result, and takes `cost_s` of a clock that the test owns."""

    languages = ("en",)

    def __init__(self, result, clock, cost_s=0.0):
        self.result = result
        self.clock = clock
        self.cost_s = cost_s
        self.asked = []

    async def hear(self, samples, hints, scheduler, urgency):
        self.asked.append(hints)
        self.clock.now_s += self.cost_s
        return self.result


@pytest.fixture
def pair(monkeypatch):
    class Clock:
        now_s = 1.0

        def monotonic(self):
            return self.now_s

    clock = Clock()
    monkeypatch.setattr(verifying, "time", clock)
    quick = Scripted(Hypothesis("Fort Duck Cane", "en", (1, 2), summary=np.ones(2)), clock)
    large = Scripted(Hypothesis("Fort Duquesne", "en", (1, 3)), clock)
    both = VerifiedRecogniser(quick, large, second_costs_s=0.05, budget_s=0.1)

    async def hear(seconds, hints=PAUSED):
        return await both.hear(silence(seconds * LISTENING_RATE), hints, None, Urgency.TURN)

    return hear, large, clock


async def test_a_pause_gets_the_large_models_words_and_the_quick_ones_summary(pair):
    hear, large, _ = pair
    heard = await hear(3)
    assert (heard.text, heard.summary.tolist()) == ("Fort Duquesne", [1, 1])
    assert large.asked[0].draft.tokens == (1, 2)
    large.result = replace(large.result, doubtful=True)
    assert (await hear(3)).text == "Fort Duck Cane"


async def test_nothing_is_verified_in_mid_speech_or_past_the_budget(pair):
    hear, large, clock = pair
    await hear(3, Hints())
    await hear(4)
    assert large.asked == []

    large.cost_s = 0.2  # the cores have become busy
    assert [(await hear(3)).text for _ in range(2)] == ["Fort Duquesne", "Fort Duck Cane"]
    clock.now_s += verifying.REST_S + 1
    assert (await hear(3)).text == "Fort Duquesne"


@pytest.mark.slow
async def test_a_named_large_model_takes_recordings_and_verifies_turns(engine, say, tmp_path):
    speech = say("The pharmacist recommended ibuprofen for the inflammation.")
    write_audio(tmp_path / "said.wav", speech, LISTENING_RATE)

    async def turn(models):
        recogniser = (await models.input_models()).recogniser
        transcriber = Transcriber(recogniser, models.scheduler, ["en"], 1000)
        for frame in speech[: len(speech) // 512 * 512].reshape(-1, 512):
            transcriber.add(frame, 1.0)
        return await transcriber.transcript(Urgency.TURN)

    settings = {"asr": "openai/whisper-tiny", "large_asr": MODELS["asr"]}
    with Engine(**settings, verify_ms=10_000) as both, Engine(**settings, verify_ms=0) as one:
        by_large = await turn(engine.models)
        verified = await turn(both.models)
        assert verified.text == by_large.text
        assert verified.log_probability == pytest.approx(by_large.log_probability, abs=0.01)
        assert (await turn(one.models)).log_probability != verified.log_probability
        recorded = await one.atranscribe(tmp_path / "said.wav")
        assert recorded == await engine.atranscribe(tmp_path / "said.wav")
