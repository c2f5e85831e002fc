"""Builds T5's graphs from safetensors. T5 1.1 and MADLAD-400 differ only by a gated GELU."""

import math
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)
import numpy as np
from onnx import TensorProto
from safetensors import safe_open

from quickturn.models.onnx.graph import CONTRIB, Precision, RowGraph, safe_steps
from quickturn.models.onnx.providers import FLOAT16
from quickturn.models.onnx.session import Interruption, Tensor
from quickturn.models.samples import ENGLISH
from quickturn.models.search import DecodeRow, decode_rows
from quickturn.models.t5 import T5, T5Config, is_small
from quickturn.models.translator import Pair
from quickturn.runtime.errors import ModelError
from quickturn.runtime.scheduler import Steps, run_now

# With these, t5-small's best token is a candidate 99.98% of the time on news.
RANK_SHARE = 1 / 2
CANDIDATES = 48
GROUP = 32  # columns that are ranked by their peak first
LEAD = np.array(128, np.float32)  # added to a candidate's logit: no other token is then likely
SHRINKAGE = 0.3  # a thousand states are too few for a full covariance
MARGIN_DEVIATIONS = 3  # a token gains this many deviations of what the shortlist misses of it
CLIP_DEVIATIONS = 6

# Tied tensors are stored once, under any one of their names.
_EMBEDDINGS = ("shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight")
_POSITIONS = "block.0.layer.0.SelfAttention.relative_attention_bias.weight"


def build(source: Path, target: Path, *, int8: bool = True, float16: bool = False) -> None:
    """Build a checkpoint folder, and with `float16` its graphs for a GPU too."""
    for name in ("config.json", "spiece.model"):
        if not (source / name).is_file():
            raise ModelError(f"{source} is not a whole T5 model: it lacks {name}.")
        shutil.copyfile(source / name, target / name)
    config = T5Config.read(source)
    weights = _Weights(source, config)
    folders: dict[Precision, Path] = {"int8" if int8 else "float32": target}
    if float16:
        folders["float16"] = target / FLOAT16
    try:
        for precision, folder in folders.items():
            folder.mkdir(exist_ok=True)
            _T5Graph(weights, config, precision).encoder(folder / "encoder.onnx")
            _T5Graph(weights, config, precision).decoder(folder / "decoder.onnx")
        for side in ("encoder", "decoder"):
            np.save(target / f"{side}-positions.npy", weights[f"{side}.{_POSITIONS}"])
        np.save(target / "tokens.npy", weights["shared.weight"].astype(np.float16 if int8 else "f"))
    except KeyError as error:
        raise ModelError(f"{source} is not a whole T5 model: it lacks {error}.") from None
    # In a large model the projection is too small a share to be worth an approximation.
    pairs = [pair for pair in config.prefixes if pair[0] == "en"]
    if int8 and is_small(target) and pairs:
        projection = weights["lm_head.weight"]
        shortlist = fit_shortlist(projection, _typical_states(T5(target, 1), pairs, projection))
        weights.derived |= shortlist.weights
        _T5Graph(weights, config, "int8").decoder(target / "decoder.onnx", shortlist)


@dataclass(frozen=True)
class LowRankShortlist:
    """A low-rank copy of the output projection, which finds the few tokens worth scoring exactly.

    The projection is 43% of the weights that t5-small reads for each token. The copy reads half as
    much, and keeps the directions in which the decoder's states really vary.
    """

    exact: Tensor  # [tokens, width]
    down: Tensor  # [rank, width]
    centre: Tensor  # [rank]
    weights: dict[str, Tensor]  # of the product `rough`, from the rank to the tokens

    def project(self, g: RowGraph, x: str) -> str:
        """Add logits that are exact (plus `LEAD`) for the candidates, and rough for the rest."""
        column = g.op("Unsqueeze", x, np.array([-1]))
        rows = np.array([0, 0, -1])
        small = g.op("Sub", g.op("Reshape", g.op("MatMul", self.down, column), rows), self.centre)
        rough = g.linear(small, "rough")
        tokens = _highest(g, rough, len(self.exact))
        steps = np.maximum(np.abs(self.exact).max(axis=1), 1e-12) / 127
        levels = np.rint(self.exact / steps[:, None]).astype(np.int8)
        table = g.op("Cast", g.op("Gather", levels, tokens), to=TensorProto.FLOAT)
        exact = g.op("Reshape", g.op("MatMul", table, column), rows)
        exact = g.op("Mul", exact, g.op("Gather", steps, tokens))
        return g.op("ScatterElements", rough, tokens, g.op("Add", exact, LEAD), axis=-1)


def _highest(g: RowGraph, scores: str, columns: int) -> str:
    """Add nodes that find the best columns, among the groups with the best peaks.

    Ranking the groups first is far quicker than ranking every column.
    """

    def best(values: str, count: int) -> str:
        return g.node("TopK", values, np.array([min(CANDIDATES, count)]), outputs=2, sorted=0)[1]

    size = math.gcd(columns, GROUP)
    last = np.array([-1])
    peaks = g.op("ReduceMax", g.op("Reshape", scores, np.array([0, 0, -1, size])), last, keepdims=0)
    firsts = g.op("Mul", g.op("Unsqueeze", best(peaks, columns // size), last), np.array(size))
    near = g.op("Reshape", g.op("Add", firsts, np.arange(size)), np.array([0, 0, -1]))
    chosen = best(g.op("GatherElements", scores, near, axis=-1), columns)
    return g.op("GatherElements", near, chosen, axis=-1)


def fit_shortlist(projection: Tensor, states: Tensor) -> LowRankShortlist:
    """Fit a low-rank shortlist to `states`: typical inputs of the projection, one a row."""
    projection = projection - projection.mean(axis=0)  # which no probability depends on
    mean = states.mean(axis=0)
    spread = np.cov(states.T)
    root = np.linalg.cholesky((1 - SHRINKAGE) * spread + SHRINKAGE * np.diag(np.diag(spread)))
    whitened = projection @ root.astype(np.float32)
    energies, directions = np.linalg.eigh(whitened.T @ whitened)
    rank = int(RANK_SHARE * len(mean))
    up = whitened @ directions[:, -rank:]
    missed = np.linalg.norm(whitened @ directions[:, :-rank], axis=1)
    # Both sides are rounded to int8, so they share the range between strong and weak directions.
    balance = energies[-rank:] ** 0.25
    down = np.linalg.solve(root.T, directions[:, -rank:] * balance).T.astype(np.float32)
    weights = {
        "rough.weight": up / balance,
        "rough.step": safe_steps(up / balance),
        "rough.input_step": CLIP_DEVIATIONS * balance.max() / 127,
        "rough.bias": projection @ mean + MARGIN_DEVIATIONS * missed,
    }
    floats = {name: np.asarray(tensor, np.float32) for name, tensor in weights.items()}
    return LowRankShortlist(projection, down, (down @ mean).astype(np.float32), floats)


class _Weights(Mapping[str, Tensor]):
    """A checkpoint's tensors, read one at a time because MADLAD-400's are 12 GB."""

    def __init__(self, source: Path, config: T5Config) -> None:
        self._config = config
        self.derived: dict[str, Tensor] = {}
        shards: list[Any] = [safe_open(path, "numpy") for path in source.glob("model*.safetensors")]
        self._shards = {name: shard for shard in shards for name in shard.keys()}  # noqa: SIM118

    def __getitem__(self, name: str) -> Tensor:
        if name in self.derived:
            return self.derived[name]
        names = {"shared.weight": _EMBEDDINGS, "lm_head.weight": (name, *_EMBEDDINGS)}.get(name, ())
        stored = next((alias for alias in names if alias in self._shards), name)
        config = self._config
        tensor: Tensor = self._shards[stored].get_tensor(stored).astype(np.float32)
        if name == "lm_head.weight" and config.tie_word_embeddings and config.scale_decoder_outputs:
            tensor *= config.d_model**-0.5
        # The fused attention divides by this, and T5 does not.
        if re.fullmatch(r"encoder\..*\.q\.weight", name):
            tensor *= config.d_kv**0.5
        return tensor

    def __iter__(self) -> Iterator[str]:
        return iter(self._shards)

    def __len__(self) -> int:
        return len(self._shards)


def _typical_states(model: T5, pairs: list[Pair], projection: Tensor) -> Tensor:
    """Return the decoder's last states on the built-in sentences, worked back from the logits."""
    read = model.source_words.encode(list(ENGLISH))
    sentences = [[*model.prefix(pair), *ids, model.end] for pair in pairs for ids in read]
    batch = run_now(model.read(sorted(sentences, key=len), Interruption()))
    seen = []
    columns = 8 * projection.shape[1]

    class RecordingDecoder:
        def scores(self, rows: Sequence[DecodeRow]) -> Steps[Tensor]:
            logits = yield from batch.scores(rows)
            seen.append(logits[:, 0, :columns].copy())
            return logits

    run_now(
        decode_rows(
            RecordingDecoder(), [DecodeRow(model.end, 40, slot=n) for n in range(len(sentences))]
        )
    )
    return np.asarray(np.linalg.lstsq(projection[:columns], np.concatenate(seen).T)[0].T)


class _T5Graph(RowGraph):
    unbounded = (".o", ".wo")  # T5 was trained in bfloat16, and these pass 65,504

    def __init__(
        self, weights: Mapping[str, Tensor], config: T5Config, precision: Precision
    ) -> None:
        super().__init__(weights, config.num_heads, precision)
        self._config = config

    def encoder(self, path: Path) -> None:
        """Write the encoder. Its outputs are the keys and values for each decoder layer."""
        x = self.input([None] * 3)
        # On a GPU the sentences are padded to one length, so each has a bias of its own.
        bias = self.input([None if self.precision == "float16" else 1, self.heads, None, None])
        for index in range(self._config.num_layers):
            layer = f"encoder.block.{index}.layer"
            query, key, value = self._own_projections(x, layer)
            [mixed] = self.attend(query, key, value, self.heads, bias)
            x = self.op("Add", x, self.linear(mixed, f"{layer}.0.SelfAttention.o"))
            x = self._feed_forward(x, f"{layer}.1")
        names = [
            f"decoder.block.{index}.layer.1.EncDecAttention.{kind}"
            for index in range(self._config.decoder_layers)
            for kind in "kv"
        ]
        memory = self.linears(self._rms_norm(x, "encoder.final_layer_norm"), names)
        self.save(path, [self.by_head(tensor) for tensor in memory])

    def decoder(self, path: Path, shortlist: LowRankShortlist | None = None) -> None:
        """Write the decoder. Its outputs are the logits, the caches and the cross-attention."""
        x = self.input([None] * 3)
        starts = self.input([None], np.int64)
        bias = self.input([None] * 5)
        mask = self.input([None] * 5)
        layers = range(self._config.decoder_layers)
        caches = []
        attention = []
        memories = [self._keys_and_values() for _ in layers]
        pasts = [self._keys_and_values() for _ in layers]
        for index in layers:
            layer = f"decoder.block.{index}.layer"
            query, *own = self._own_projections(x, layer)
            for past, new in zip(pasts[index], own, strict=True):
                caches.append(self.op("TensorScatter", past, self.by_head(new), starts, axis=3))
            mixed, _ = self.attend_alone(query, caches[-2], caches[-1], bias, 1.0)
            x = self.op("Add", x, self.linear(mixed, f"{layer}.0.SelfAttention.o"))
            name = f"{layer}.1.EncDecAttention"
            key, value = memories[index]
            query = self.linear(self._rms_norm(x, f"{layer}.1.layer_norm"), f"{name}.q")
            mixed, weights = self.attend_alone(query, key, value, mask, 1.0)
            attention.append(weights)
            x = self.op("Add", x, self.linear(mixed, f"{name}.o"))
            x = self._feed_forward(x, f"{layer}.2")
        x = self._rms_norm(x, "decoder.final_layer_norm")
        logits = shortlist.project(self, x) if shortlist else self.linear(x, "lm_head")
        self.save(path, [logits, *caches, *attention])

    def _keys_and_values(self) -> list[str]:
        return [self.input([None] * 5), self.input([None] * 5)]

    def _rms_norm(self, x: str, name: str) -> str:
        weight = self._weights[f"{name}.weight"]
        epsilon = self._config.layer_norm_epsilon
        return self.op("RMSNormalization", x, weight, epsilon=epsilon)

    def _own_projections(self, x: str, layer: str) -> list[str]:
        names = [f"{layer}.0.SelfAttention.{kind}" for kind in "qkv"]
        return self.linears(self._rms_norm(x, f"{layer}.0.layer_norm"), names)

    def _feed_forward(self, x: str, layer: str) -> str:
        normed = self._rms_norm(x, f"{layer}.layer_norm")
        name = f"{layer}.DenseReluDense"
        if self._config.feed_forward_proj == "relu":
            return self.op("Add", x, self.rectified(normed, f"{name}.wi", f"{name}.wo"))
        gate, hidden = self.linears(normed, [f"{name}.wi_0", f"{name}.wi_1"])
        hidden = self.op("Mul", self.op(f"{CONTRIB}.FastGelu", gate), hidden)
        return self.op("Add", x, self.linear(hidden, f"{name}.wo"))
