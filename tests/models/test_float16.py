"""The float16 graphs and the code that runs them on a GPU, run on the CPU against the int8 ones."""

import asyncio
import threading
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

from quickturn.engine import Engine
from quickturn.models import t5_build
from quickturn.models.onnx import gpu, providers
from quickturn.models.onnx.float16 import save_for_gpu
from quickturn.models.onnx.graph import Graph
from quickturn.models.onnx.session import Interruption
from quickturn.models.ppocr import PpOcr
from quickturn.models.recogniser import Hints, Hypothesis
from quickturn.models.samples import sample_speech
from quickturn.models.search import DecodeRow
from quickturn.models.store import ModelStore
from quickturn.models.store.families import load_recogniser, load_translation, load_voice
from quickturn.models.t5 import T5
from quickturn.models.translator import SearchOptions, SourceSentence
from quickturn.models.whisper import padding
from quickturn.models.whisper.build import build
from quickturn.runtime.scheduler import Urgency, run_now
from quickturn.runtime.settings import Settings
from tests.models.gpu_builds import (
    KOKORO,
    OCR,
    PIPER,
    WHISPER,
    built,
    cpu_as_gpu,
    gpu_cache,
    needs_gpu_build,
    printed,
)
from tests.models.random_translators import write_madlad
from tests.support import words

ENGLISH = Hints(["en"])


def on_both(work):
    """Return the result of the int8 graphs, and then that of the float16 ones."""
    expected = work()
    with cpu_as_gpu():
        return expected, work()


def likeness(one, other):
    return np.corrcoef(one.ravel(), other.ravel())[0, 1]


@pytest.mark.parametrize(
    ("kind", "x", "weights", "attributes"),
    [
        ("Conv", (2, 64, 21), (64, 64, 5), {"pads": [6, 6], "dilations": [3]}),
        ("Conv", (1, 6, 20), (6, 1, 3), {"pads": [1, 1], "group": 6, "strides": [2]}),
        (
            "Conv",
            (1, 4, 9, 14),
            (6, 2, 3, 5),
            {"pads": [1, 2, 0, 2], "group": 2, "strides": [2, 1]},
        ),
        ("Conv", (1, 3, 7, 8), (5, 3, 2, 2), {"auto_pad": "SAME_UPPER"}),
        ("Conv", (1, 3, 7, 8), (5, 3, 1, 1), {"strides": [2, 2]}),
        ("ConvTranspose", (1, 32, 9), (32, 16, 16), {"pads": [4, 4], "strides": [8]}),
        (
            "ConvTranspose",
            (1, 4, 9),
            (4, 1, 3),
            {"pads": [1, 1], "strides": [2], "output_padding": [1], "group": 4},
        ),
    ],
)
def test_a_convolution_as_a_product_is_the_same(kind, x, weights, attributes, tmp_path):
    random = np.random.default_rng(0)
    outputs = weights[0] if kind == "Conv" else weights[1] * attributes.get("group", 1)
    x, weights, bias = (random.standard_normal(shape, "f") for shape in (x, weights, outputs))
    g = Graph({}, independent_rows=False)
    name = g.input([None] * x.ndim)
    g.save(tmp_path / "a.onnx", [g.op(kind, name, weights, bias, **attributes)])
    save_for_gpu(onnx.load(tmp_path / "a.onnx"), tmp_path / "b.onnx")
    assert kind not in {node.op_type for node in onnx.load(tmp_path / "b.onnx").graph.node}
    expected, found = (
        onnxruntime.InferenceSession(tmp_path / f"{each}.onnx").run(None, {name: x})[0]
        for each in "ab"
    )
    np.testing.assert_allclose(found, expected, atol=0.003 * np.abs(expected).max())


def test_t5_survives_activations_beyond_float16(tmp_path):
    write_madlad(tmp_path / "source")
    [file] = (tmp_path / "source").glob("*.safetensors")
    weights = load_file(file)
    for name in weights:
        if name.endswith((".wo.weight", ".o.weight")):
            weights[name] = weights[name].astype(np.float32) * 1e5
    save_file(weights, file)
    t5_build.build(tmp_path / "source", tmp_path, int8=False, float16=True)
    short, long, target = (
        np.random.default_rng(n).integers(3, 300, n).tolist() for n in (5, 19, 60)
    )

    def logits():
        batch = run_now(T5(tmp_path, 1).read([short, long], Interruption()))
        rows = [DecodeRow(2, 999, guesses=target[:55], slot=slot) for slot in (0, 1)]
        first = run_now(batch.scores(rows)).copy()
        # The first row ends, so the second moves, and its cache has to grow.
        rest = DecodeRow(2, 999, slot=1, tokens=target[:56], guesses=target[:24])
        return np.concatenate([*first, *run_now(batch.scores([rest]))])

    expected, found = on_both(logits)
    assert np.abs(found - expected).mean() < 0.01 * expected.std()


def test_marian_gives_the_same_with_a_beam_a_draft_and_links(firefox_pair):
    folder = built(firefox_pair / "enpt")
    texts = ["Where is my order?", "The invoice is wrong."]
    sources = [(("en", "pt"), SourceSentence(text)) for text in texts]
    drafted = [(("en", "pt"), SourceSentence(texts[1], draft="A fatura está certa."))]

    def translations():
        model = load_translation(folder, 1)
        assert not model.fallback
        beams = model.translate(sources, SearchOptions(beam=2, align=True), Interruption())
        return run_now(beams) + run_now(model.translate(drafted, SearchOptions(), Interruption()))

    expected, found = on_both(translations)
    assert found == expected and found[0].links


@pytest.mark.slow
@pytest.mark.parametrize("name", [PIPER, pytest.param(KOKORO, marks=needs_gpu_build)])
def test_a_voice_sounds_the_same(name):
    folder = built(name)
    plans = []

    def sound():
        voice = load_voice(folder, 1)
        plans.append(voice.plan(voice.phonemes("Is the weather nice?"), speed=1))
        return voice.render(plans[0], 10, 50)

    assert likeness(*on_both(sound)) > 0.99
    assert np.abs(plans[0].starts - plans[1].starts).max() <= 4
    frames = int(plans[0].starts[3])  # a duration that rounds the other way shifts all later ones
    assert likeness(*(plan.latents[:, :-1, :frames] for plan in plans)) > 0.98


@pytest.mark.slow
def test_ocr_finds_and_reads_the_same():
    folder = built(OCR)
    line = printed("Where is my order?")

    def read():
        model = PpOcr(folder, 1)
        [found] = run_now(model.read([line], Interruption()))
        assert found.text == "Where is my order?"
        return run_now(model.mark(line, Interruption()))

    assert likeness(*on_both(read)) > 0.99


@pytest.mark.slow
def test_whisper_hears_and_times_the_same_words():
    folder = built(WHISPER)
    hints = Hints(timed=True, summarised=True)
    expected, found = on_both(
        lambda: run_now(load_recogniser(folder, 1).recognise(sample_speech(), hints))
    )
    assert (found.tokens, found.language) == (expected.tokens, "en")
    assert found.log_probability == pytest.approx(expected.log_probability, abs=0.05)
    starts_s = [word.start_s for word in expected.words]
    assert [word.start_s for word in found.words] == pytest.approx(starts_s, abs=0.05)
    assert likeness(expected.summary, found.summary) > 0.99


@pytest.mark.slow
async def test_calls_that_wait_share_one_encoding_and_hear_what_they_would_alone(say, monkeypatch):
    built(WHISPER)
    clips = [say("Book a table for two."), sample_speech(), say("Thank you very much.")]
    long_prompt = Hints(["en"], prompt="The weather, the wind and the rain. " * 7)
    misled = replace(ENGLISH, draft=Hypothesis("", "en", (1044, 291, 500, 600)))
    asked = list(zip(clips, [Hints(), long_prompt, misled], strict=True))
    with cpu_as_gpu(), Engine(asr=WHISPER, provider="cuda", cache=gpu_cache(), lanes=1) as engine:
        whisper = await engine.models.recogniser()
        alone = [run_now(whisper.recognise(*each)) for each in asked]
        batches = []
        encode = whisper._network._encode_batch
        monkeypatch.setattr(
            whisper._network, "_encode_batch", lambda c: batches.append(len(c)) or encode(c)
        )
        released = threading.Event()
        busy = engine.scheduler.call(released.wait, Urgency.AUDIO)
        hearing = [whisper.hear(*each, engine.scheduler, Urgency.CALL) for each in asked]
        tasks = [asyncio.create_task(each) for each in (busy, *hearing)]
        await asyncio.sleep(0)
        released.set()
        _, *together = await asyncio.gather(*tasks)
    assert batches == [3]
    assert [heard.tokens for heard in together] == [heard.tokens for heard in alone]
    assert words(together[0].text) == words("Book a table for two.")
    assert words(together[2].text) == words("Thank you very much.")


@pytest.mark.slow
def test_a_large_models_landmarks_are_encoded_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(padding, "LARGE_WIDTH", 0)
    with ModelStore(Settings(cache=gpu_cache())).original(WHISPER) as source:
        build(source, tmp_path, float16=True)

    def memory():
        network = load_recogniser(tmp_path, 1)._network
        clip = run_now(network.encode(sample_speech(), 0.4))
        if providers.uses_gpu():
            values = clip.memory.batch.memory[-1].numpy()[0, clip.bias > -1e3]
            return values.reshape(len(values), -1, 64).swapaxes(0, 1)[:, -40:]
        return clip.memory[-1][0, :, -40:]

    assert likeness(*on_both(memory)) > 0.99


@pytest.mark.slow
def test_whisper_is_as_sure_of_a_first_word():
    folder = built(WHISPER)

    def probability():
        whisper = load_recogniser(folder, 1)
        vocabulary = whisper._vocabulary
        clip = run_now(whisper._network.encode(sample_speech(), 1.2))
        decoder = whisper._network.decoder([clip], vocabulary.prefix("en", ENGLISH))
        run_now(decoder.decode([DecodeRow(vocabulary.end, limit=1)]))
        return vocabulary.word_probability(decoder.first_logits[0]), decoder.no_speech[0]

    expected, found = on_both(probability)
    assert found == pytest.approx(expected, abs=0.05)


def test_tensors_are_rearranged_where_they_lie():
    array = np.arange(12, dtype=np.float16).reshape(3, 2, 2)
    with cpu_as_gpu():
        found = gpu.GpuTensor.of(array)[[2, 2, 0]].lengthened(3).numpy()
    np.testing.assert_array_equal(found, np.pad(array[[2, 2, 0]], [(0, 0), (0, 1), (0, 0)]))
