"""Small models with random weights, in the shapes of real ones that the tests cannot download."""

import io
import json
import struct

import numpy as np
from safetensors.numpy import save_file
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from quickturn.models.samples import CHINESE, ENGLISH

WORDS = 600


def vocabulary(sentences, **options):
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        vocab_size=WORDS,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        minloglevel=2,
        **({"eos_id": 0, "unk_id": 1, "bos_id": -1} | options),
    )
    return model.getvalue()


def size_of(words):
    return SentencePieceProcessor(model_proto=words).vocab_size()


def write_firefox(folder, code, *, width=384, decoder_layers=4):
    """Mozilla's Chinese models: `zhen` has one vocabulary, and `enzh` has two."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, items = np.random.default_rng(0), {}
    words = {"vocab": vocabulary(ENGLISH + CHINESE)}
    if code == "enzh":
        words = {"srcvocab": vocabulary(ENGLISH), "trgvocab": vocabulary(CHINESE)}
    for name, content in words.items():
        (folder / f"{name}.{code}.spm").write_bytes(content)
    sizes = [size_of(content) for content in words.values()]

    def floats(name, values):
        items[name] = 0x404, (1, np.size(values)), np.float32(values).tobytes()

    def levels(name, values, per_unit):
        items[name] = (
            0x4101,
            np.shape(values),
            np.int8(values).tobytes() + struct.pack("<f", per_unit),
        )

    def matrix(name, shape, deviation):
        levels(name, rng.normal(0, 16, shape).clip(-63, 63).round(), 16 / deviation)

    def linear(layer, kind, inputs=width, outputs=width, bias=True):
        matrix(f"{layer}_W{kind}", (inputs, outputs), inputs**-0.5)
        floats(f"{layer}_W{kind}_QuantMultA", 14)
        if bias:
            floats(f"{layer}_b{kind}", rng.normal(0, 0.1, outputs))

    def norm(name):
        floats(f"{name}_ln_scale", rng.choice([-1, 1], width))  # or it would echo its last token
        floats(f"{name}_ln_bias", rng.normal(0, 0.1, width))

    def attention_and_feed_forward(layer, kind):
        for part in "qkvo":
            linear(f"{layer}_{kind}", part)
        linear(f"{layer}_ffn", "1", outputs=128)
        linear(f"{layer}_ffn", "2", inputs=128)
        norm(f"{layer}_{kind}_Wo")
        norm(f"{layer}_ffn_ffn")

    attention_and_feed_forward("encoder_l1", "self")
    for number in range(1, decoder_layers + 1):
        linear(f"decoder_l{number}_rnn", "", bias=False)
        linear(f"decoder_l{number}_rnn", "f")
        norm(f"decoder_l{number}_rnn_ffn")
        attention_and_feed_forward(f"decoder_l{number}", "context")
    names = ["encoder_Wemb", "decoder_Wemb"] if len(sizes) == 2 else ["Wemb"]
    for name, size in zip(names, sizes, strict=True):
        matrix(name, (size, width), width**-0.5)
        levels(f"{name}_QuantMultA", [[127]], 127 / 20)
    if len(sizes) == 1:
        floats("none_QuantMultA", 20)
    bias = rng.normal(0, 0.1, sizes[-1])
    bias[1:258] = -100  # the unknown token, and bytes that would not spell a character
    floats("decoder_ff_logit_out_b", bias)
    options = f"dim-emb: {width}\nenc-depth: 1\ndec-depth: {decoder_layers}\n"
    options += "transformer-heads: 8\ntransformer-dim-ffn: 128\n\0"
    items["special:model.yml"] = 0x101, (len(options),), options.encode()
    (model := folder / f"model.{code}.intgemm.alphas.bin").write_bytes(marian_binary(items))

    targets = rng.integers(258, sizes[-1], (sizes[0], 4))
    header = [0xF11A48D5013417F5, 0, 10, 4, sizes[0] + 1, targets.size]
    shortlist = np.array([*header, *range(0, targets.size + 1, 4)], "<u8").tobytes()
    (folder / f"lex.50.50.{code}.s2t.bin").write_bytes(shortlist + targets.astype("<u4").tobytes())
    return model


def marian_binary(items):
    """`items` holds each tensor's type, shape and bytes."""
    head = struct.pack("<2Q", 1, len(items))
    for name, (kind, shape, data) in items.items():
        head += struct.pack("<4Q", len(name) + 1, kind, len(shape), len(data))
    head += b"".join(name.encode() + b"\0" for name in items)
    head += b"".join(np.array(shape, "<i4").tobytes() for _, shape, _ in items.values())
    gap = -(len(head) + 8) % 256
    return head + struct.pack("<Q", gap) + bytes(gap) + b"".join(item[2] for item in items.values())


def write_madlad(folder):
    """Gated GELU, its own output matrix, heads wider than the model, and `<2xx>` for the target."""
    folder.mkdir(parents=True, exist_ok=True)
    special = {"unk_id": 0, "bos_id": 1, "eos_id": 2, "user_defined_symbols": ["<2de>", "<2zh>"]}
    (folder / "spiece.model").write_bytes(words := vocabulary(ENGLISH, **special))
    rng, width, inner, size = np.random.default_rng(0), 32, 4 * 16, size_of(words)
    shapes = {"decoder.embed_tokens": (size, width), "lm_head": (size, width)}
    for side, kinds in ("encoder", ["Self"]), ("decoder", ["Self", "EncDec"]):
        shapes[f"{side}.final_layer_norm"] = (width,)
        shapes[f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (32, 4)
        for layer in (f"{side}.block.{index}.layer" for index in range(2)):
            for number, kind in enumerate(kinds):
                shapes |= {f"{layer}.{number}.{kind}Attention.{p}": (inner, width) for p in "qkv"}
                shapes[f"{layer}.{number}.{kind}Attention.o"] = (width, inner)
            dense = f"{layer}.{len(kinds)}.DenseReluDense"
            shapes |= {f"{dense}.wi_{n}": (48, width) for n in "01"} | {f"{dense}.wo": (width, 48)}
            shapes |= {f"{layer}.{n}.layer_norm": (width,) for n in range(len(kinds) + 1)}
    weights = {
        f"{name}.weight": np.float32(rng.normal(len(shape) == 1, shape[-1] ** -0.5, shape))
        for name, shape in shapes.items()
    }
    save_file(weights, folder / "model.safetensors")
    config = {"model_type": "t5", "d_model": width, "d_kv": 16, "d_ff": 48, "num_heads": 4}
    config |= {"num_layers": 2, "vocab_size": size, "feed_forward_proj": "gated-gelu"}
    config |= {"tie_word_embeddings": False, "eos_token_id": 2, "task_specific_params": {}}
    (folder / "config.json").write_text(json.dumps(config))
    return weights
