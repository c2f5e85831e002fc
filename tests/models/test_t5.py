import math

import numpy as np
import pytest

from quickturn.engine import Engine
from quickturn.models import t5_build
from quickturn.models.onnx.session import Interruption
from quickturn.models.search import DecodeRow
from quickturn.models.t5 import T5
from quickturn.models.translator import SourceSentence
from quickturn.runtime.errors import InputError, ModelError
from quickturn.runtime.scheduler import Urgency, run_now
from tests.models.random_translators import write_madlad


@pytest.mark.parametrize(("target", "word"), [("de", "Haus"), ("fr", "maison"), ("ro", "Casa")])
async def test_one_model_serves_three_pairs(translating, target, word):
    translator = await translating.models.translator("en", target)
    [output] = await translator.translate([SourceSentence("The house is small.")], Urgency.REQUEST)
    assert word in output.text
    loaded = [used.id for used in translating.models.in_use() if used.job == "translation"]
    assert loaded == ["google-t5/t5-small"]


async def test_a_missing_pair_names_those_on_offer(translating):
    with pytest.raises(InputError, match=r"de to en. There are: en to de, fr, ro\. .*--translator"):
        await translating.models.translator("de", "en")


def reference_logits(weights, source, target):
    """T5 1.1 as its paper has it, in NumPy."""

    def weight(name):
        return weights[f"{name}.weight"]

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * weight(name)

    def bucket(offset, causal):
        count, distance = (32 if causal else 16), abs(offset)
        if distance >= (near := count // 2):
            distance = min(
                near + int(near * math.log(distance / near, 128 / near) + 1e-6), count - 1
            )
        return distance + (16 if offset > 0 and not causal else 0)

    def attend(x, other, name, bias):
        q, k, v = (
            (y @ weight(f"{name}.{part}").T).reshape(len(y), 4, -1).swapaxes(0, 1)
            for y, part in zip((x, other, other), "qkv", strict=True)
        )
        odds = np.exp(np.float64(q @ k.swapaxes(1, 2) + bias))
        mixed = odds / odds.sum(-1, keepdims=True) @ v
        return mixed.swapaxes(0, 1).reshape(len(x), -1) @ weight(f"{name}.o").T

    def stack(side, tokens, memory):
        x, causal, places = (
            weight("decoder.embed_tokens")[tokens],
            side == "decoder",
            range(len(tokens)),
        )
        table = weight(f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias")
        bias = table[[[bucket(k - q, causal) for k in places] for q in places]].transpose(2, 0, 1)
        bias = bias + np.triu(np.full(bias.shape, -np.inf), 1) if causal else bias
        for layer in (f"{side}.block.{index}.layer" for index in range(2)):
            y = norm(x, f"{layer}.0.layer_norm")
            x = x + attend(y, y, f"{layer}.0.SelfAttention", bias)
            if causal:
                y = norm(x, f"{layer}.1.layer_norm")
                x = x + attend(y, memory, f"{layer}.1.EncDecAttention", 0)
            y, dense = (
                norm(x, f"{layer}.{1 + causal}.layer_norm"),
                f"{layer}.{1 + causal}.DenseReluDense",
            )
            gate = y @ weight(f"{dense}.wi_0").T
            gate *= (1 + np.tanh(math.sqrt(2 / math.pi) * (gate + 0.044715 * gate**3))) / 2
            x = x + (gate * (y @ weight(f"{dense}.wi_1").T)) @ weight(f"{dense}.wo").T
        return norm(x, f"{side}.final_layer_norm")

    return stack("decoder", [0, *target], stack("encoder", source, None)) @ weight("lm_head").T


@pytest.mark.parametrize(("int8", "tolerance"), [(False, 1e-4), (True, 0.2)])  # logits spread by 1
def test_madlad_shapes_match_a_plain_forward_pass(tmp_path, int8, tolerance):
    weights = write_madlad(tmp_path / "source")
    t5_build.build(tmp_path / "source", tmp_path, int8=int8)
    source, target = np.random.default_rng(1).integers(3, 300, (2, 140)).tolist()
    target = target[:96]
    batch = run_now(T5(tmp_path, 1).read([source], Interruption()))
    [logits] = run_now(batch.scores([DecodeRow(2, 999, guesses=target)]))
    assert np.abs(logits - reference_logits(weights, source, target)).mean() < tolerance


async def test_madlad_takes_any_source_and_the_targets_that_it_has_a_tag_for(tmp_path):
    write_madlad(tmp_path / "madlad")
    with Engine(translator=str(tmp_path / "madlad"), cache=tmp_path) as engine:
        translators = [await engine.models.translator("sw", target) for target in ("de", "zh")]
        texts = [
            await t.translate([SourceSentence("See you.")], Urgency.REQUEST) for t in translators
        ]
        assert texts[0] != texts[1]
        assert engine.models.translation_pairs() is None
        with pytest.raises(InputError, match="does not translate sw to fr"):
            await engine.models.translator("sw", "fr")


@pytest.mark.parametrize("missing", ["spiece.model", "model.safetensors"])
def test_a_partial_checkpoint_is_named(tmp_path, missing):
    write_madlad(tmp_path / "source")
    (tmp_path / "source" / missing).unlink()
    with pytest.raises(ModelError, match="not a whole T5 model: it lacks"):
        t5_build.build(tmp_path / "source", tmp_path)
