import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import pytest
from huggingface_hub import snapshot_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

from quickturn.models.llama.build import build
from quickturn.runtime.errors import ModelError
from tests.models.store.checkpoints import HEAD_SIZE, LAYERS, TEMPLATE, write_checkpoint

Array = NDArray[Any]

# llama.cpp's own server is the judge. It cannot be stopped cleanly, hence the separate process.
COMPLETE = """
import json, os, sys, xllamacpp
params = xllamacpp.CommonParams()
params.model.path, params.n_ctx, params.verbosity = sys.argv[1], 256, 0
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = 1
print(json.dumps(xllamacpp.Server(params).handle_completions(json.load(sys.stdin))), flush=True)
os._exit(0)
"""
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def complete(model: Path, **request: object) -> Any:
    if not find_spec("xllamacpp"):  # importing it here would clash with other Cython modules
        pytest.skip("xllamacpp has no wheel for this system")
    output = subprocess.check_output(
        [sys.executable, "-c", COMPLETE, model],
        input=json.dumps({"temperature": 0} | request),
        text=True,
    )
    return json.loads(output.splitlines()[-1])


def frequencies(config: dict[str, Any]) -> Array:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    plain = rope.get("rope_theta", 10_000) ** (-np.arange(0, HEAD_SIZE, 2) / HEAD_SIZE)
    if rope == LLAMA3_ROPE:
        share = np.clip((64 / (2 * np.pi / plain) - 1) / (4 - 1), 0, 1)
        return share * plain + (1 - share) * plain / 8
    return plain / rope.get("factor", 1)


def next_token_logprobs(weights: dict[str, Array], tokens: list[int], turning: Array) -> Array:
    """The checkpoint's forward pass as transformers defines it."""
    rotation = np.exp(1j * np.outer(np.arange(len(tokens)), turning))

    def norm(x: Array, name: str) -> Array:
        scale = weights.get(f"{name}.weight")
        return x if scale is None else x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * scale

    def linear(x: Array, name: str) -> Array:
        return x @ weights[f"{name}.weight"].T + weights.get(f"{name}.bias", 0)

    def heads(x: Array, name: str) -> Array:
        split = linear(x, f"{name}_proj").reshape(len(x), -1, HEAD_SIZE).swapaxes(0, 1)
        return norm(split, f"{name}_norm")

    def rotate(x: Array) -> Array:
        turned = (x[..., : HEAD_SIZE // 2] + 1j * x[..., HEAD_SIZE // 2 :]) * rotation
        return np.concatenate([turned.real, turned.imag], -1)

    x = weights["model.embed_tokens.weight"][tokens]
    for layer in (f"model.layers.{n}" for n in range(LAYERS)):
        q, k, v = (
            heads(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.{n}") for n in "qkv"
        )
        scores = np.tril(np.exp(rotate(q) @ rotate(k).repeat(2, 0).mT / np.sqrt(HEAD_SIZE)))
        mixed = scores / scores.sum(-1, keepdims=True) @ v.repeat(2, 0)
        x = x + linear(np.hstack(mixed), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    logits = linear(norm(x[-1], "model.norm"), head)
    return logits - np.log(np.exp(logits).sum())


@pytest.mark.parametrize(
    ("model_type", "config"),
    [
        ("llama", {"rope_scaling": LLAMA3_ROPE}),
        ("mistral", {"rope_scaling": {"type": "linear", "factor": 4.0}}),
        ("qwen2", {}),
        ("qwen3", {"rope_parameters": {"rope_type": "default", "rope_theta": 100.0}}),
    ],
)
def test_converted_model_computes_what_the_checkpoint_does(
    tmp_path: Path, model_type: str, config: dict[str, Any]
) -> None:
    weights = write_checkpoint(tmp_path / "source", model_type, **config)
    build(tmp_path / "source", tmp_path)
    tokens = np.random.default_rng(0).integers(256, size=40).tolist()
    letter = "root ::= [a-z]"  # a lone byte of UTF-8 would be held back, with its probabilities
    answer = complete(
        tmp_path / "model.gguf", prompt=tokens, n_predict=1, n_probs=64, grammar=letter
    )
    top = answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    expected = next_token_logprobs(weights, tokens, frequencies(config))
    error = np.abs([token["logprob"] - expected[token["id"]] for token in top]).mean()
    assert error < 0.08  # rounding gives under 0.03, and a wrong rope over 0.6


@pytest.mark.slow
def test_smollm2_answers_and_stops(tmp_path: Path) -> None:
    wanted = ["config.json", "tokenizer*.json", "model.safetensors"]
    source = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted))
    build(source, tmp_path)
    prompt = "<|im_start|>user\nIn 2024, what's the capital of France?<|im_end|>\n"
    prompt += "<|im_start|>assistant\n"
    answer = complete(tmp_path / "model.gguf", prompt=prompt, n_predict=120)
    assert "Paris" in answer["choices"][0]["text"]
    assert answer["choices"][0]["finish_reason"] == "stop"
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    assert answer["usage"]["prompt_tokens"] == len(tokenizer.compile().encode(prompt).ids)


def test_template_and_special_tokens_are_kept(tmp_path: Path) -> None:
    write_checkpoint(tmp_path / "source")
    build(tmp_path / "source", tmp_path)
    fields = gguf.GGUFReader(tmp_path / "model.gguf").fields
    kinds = gguf.TokenType
    assert fields["tokenizer.chat_template"].contents() == TEMPLATE
    assert fields["tokenizer.ggml.eos_token_id"].contents() == 257
    assert fields["tokenizer.ggml.token_type"].contents()[256:260] == [
        kinds.NORMAL,
        kinds.CONTROL,
        kinds.USER_DEFINED,
        kinds.UNUSED,
    ]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "gemma"}, "A 'gemma' model cannot be converted"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "'yarn' rope scaling cannot be converted"),
        ({"quantization_config": {"bits": 4}}, "already quantised"),
        ({"hidden_size": None}, "config.json, hidden_size"),
        ({"vocab_size": 100}, "more tokens than"),
        ({"num_hidden_layers": 1}, "the tensor model.layers.1"),
    ],
)
def test_unsupported_model_is_refused(tmp_path: Path, config: dict[str, Any], message: str) -> None:
    write_checkpoint(tmp_path / "source", **config)
    with pytest.raises(ModelError, match=message):
        build(tmp_path / "source", tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model-00002-of-00002.safetensors", None, "safetensors file missing"),
        ("model-00002-of-00002.safetensors", "cut short", "weights are damaged"),
        ("tokenizer.json", '{"model": {"type": "Unigram"}}', "A tokenizer other than"),
        ("config.json", "{", "config.json is missing or is not a JSON object"),
    ],
)
def test_damaged_source_is_refused(
    tmp_path: Path, name: str, content: str | None, message: str
) -> None:
    write_checkpoint(source := tmp_path / "source")
    (source / name).unlink()
    if content:
        (source / name).write_text(content)
    with pytest.raises(ModelError, match=message):
        build(source, tmp_path)
