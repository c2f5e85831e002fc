"""LoRA fine-tuning in PyTorch."""

import json
import math
import pickle
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from quickturn.lab.distill.folder import DistillRecipe, RunFolder
from quickturn.lab.distill.packing import Pack, TokenisedExample, packs
from quickturn.models import layouts
from quickturn.models.llama import build
from quickturn.models.llama.build import LlamaConfig, read_json
from quickturn.models.translator import Pair
from quickturn.runtime.errors import ModelError
from quickturn.runtime.files import replacing

# was: A Llama, Mistral, Qwen2 or Qwen3 decoder in PyTorch, frozen but for its LoRA adapters.
#
# transformers and PEFT would do this, but they pin an older `tokenizers` than the engine needs.


Tensor: TypeAlias = torch.Tensor

# Projections of the same input are joined and share an adapter, which halves the small products.
JOINED = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.o_proj",),
    "gate_up": ("mlp.gate_proj", "mlp.up_proj"),
    "down": ("mlp.down_proj",),
}
LORA_SCALE = 2.0  # alpha over rank
# On a CPU each new shape of a bfloat16 product is compiled and kept, so lengths are rounded up.
LENGTH_STEP = 32
_IGNORED = -100


class StudentLayer:
    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._rows = {
            name: [len(weights[f"{part}.weight"]) for part in parts]
            for name, parts in JOINED.items()
        }
        self._joined = {
            (name, kind): torch.cat([weights.pop(f"{part}.{kind}") for part in parts])
            for name, parts in JOINED.items()
            for kind in ("weight", "bias")
            if f"{parts[0]}.{kind}" in weights
        }
        self.norms = weights
        self.adapters: dict[str, tuple[Tensor, Tensor]] = {}

    def adapt(self, rank: int, random: torch.Generator) -> None:
        for name in JOINED:
            weight = self._joined[name, "weight"]
            rows, columns = weight.shape
            down = (2 * torch.rand(rank, columns, generator=random) - 1) / math.sqrt(columns)
            down, up = (
                m.to(weight.device).requires_grad_() for m in (down, torch.zeros(rows, rank))
            )
            self.adapters[name] = down, up

    def project(self, name: str, x: Tensor) -> Sequence[Tensor]:
        weight = self._joined[name, "weight"]
        y = functional.linear(x := x.to(weight.dtype), weight, self._joined.get((name, "bias")))
        if self.adapters:
            down, up = (matrix.to(weight.dtype) for matrix in self.adapters[name])
            y = torch.addmm(y, x @ down.T, up.T, alpha=LORA_SCALE)
        return list(y.split(self._rows[name], -1))

    def merged(self) -> Iterator[tuple[str, Tensor]]:
        yield from self.norms.items()
        for (name, kind), value in self._joined.items():
            if kind == "weight":
                down, up = self.adapters[name]
                value = value.float() + LORA_SCALE * (up @ down).detach()
            for part, rows in zip(JOINED[name], value.split(self._rows[name]), strict=True):
                yield f"{part}.{kind}", rows


class Student:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._config, self._device, self._dtype = LlamaConfig.read(folder), device, dtype
        self._weights = weights = {
            key: value.to(device, dtype)
            for file in sorted(folder.glob("model*.safetensors"))
            for key, value in load_file(file).items()
        }
        prefixes = (f"model.layers.{n}." for n in range(self._config.num_hidden_layers))
        self.layers = [
            StudentLayer(
                {k.removeprefix(p): weights.pop(k) for k in list(weights) if k.startswith(p)}
            )
            for p in prefixes
        ]
        self._embeddings = weights["model.embed_tokens.weight"]
        self._frequencies = torch.tensor(self._config.frequencies(), dtype=torch.float32)

    def adapt(self, rank: int) -> list[Tensor]:
        """Add adapters that change nothing yet, and return them."""
        random = torch.Generator().manual_seed(0)
        for layer in self.layers:
            layer.adapt(rank, random)
        return [m for layer in self.layers for pair in layer.adapters.values() for m in pair]

    def states(self, pack: Pack) -> Iterator[Tensor]:
        """The residual stream before the first layer, and after each."""
        tokens = self._padded(pack.tokens, 0)
        angles = torch.outer(self._padded(pack.positions, 0), self._frequencies.to(self._device))
        turn = angles.cos().to(self._dtype), angles.sin().to(self._dtype)
        hidden = ~torch.from_numpy(pack.visible(len(tokens))).to(self._device)
        mask = torch.zeros_like(hidden, dtype=self._dtype).masked_fill(hidden, -math.inf)
        yield (x := self._embeddings[tokens].float())
        for layer in self.layers:
            x = x + self._attention(layer, x, turn, mask)
            normed = self._norm(x, layer.norms["post_attention_layernorm.weight"])
            gate, up = layer.project("gate_up", normed)
            yield (x := x + layer.project("down", functional.silu(gate) * up)[0])

    def loss(self, pack: Pack) -> Tensor:
        """Summed over the replies' tokens, in nats."""
        *_, x = self.states(pack)
        x = self._norm(x[self._padded(pack.predictors, 0)], self._weights["model.norm.weight"])
        logits = x.to(self._dtype) @ self._weights.get("lm_head.weight", self._embeddings).T
        targets = self._padded(pack.targets, _IGNORED)
        return functional.cross_entropy(
            logits.float(), targets, ignore_index=_IGNORED, reduction="sum"
        )

    def merged(self) -> Iterator[dict[str, Tensor]]:
        """The checkpoint with its adapters added in, a layer at a time."""
        yield self._weights
        for number, layer in enumerate(self.layers):
            yield {f"model.layers.{number}.{key}": value for key, value in layer.merged()}

    def _attention(
        self, layer: StudentLayer, x: Tensor, turn: tuple[Tensor, Tensor], mask: Tensor
    ) -> Tensor:
        parts = layer.project("qkv", self._norm(x, layer.norms["input_layernorm.weight"]))
        q, k, v = (p.unflatten(1, (-1, self._config.head_size)).transpose(0, 1) for p in parts)
        if "self_attn.q_norm.weight" in layer.norms:
            q = self._norm(q, layer.norms["self_attn.q_norm.weight"])
            k = self._norm(k, layer.norms["self_attn.k_norm.weight"])
        q, k = _rotated(q, *turn), _rotated(k, *turn)
        mixed = functional.scaled_dot_product_attention(
            q[None], k[None], v[None], mask, enable_gqa=True
        )
        return layer.project("out", mixed[0].transpose(0, 1).flatten(1))[0]

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight.to(x.dtype), self._config.rms_norm_eps)

    def _padded(self, values: list[int], filler: int) -> Tensor:
        padding = [filler] * (-len(values) % LENGTH_STEP)
        return torch.tensor(values + padding, device=self._device)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def best_hardware() -> tuple[torch.device, torch.dtype]:
    """bfloat16 only where it is native: emulated, it is many times slower than float32."""
    if torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.device("cuda"), torch.bfloat16 if native else torch.float32
    if torch.backends.mps.is_available():
        return torch.device("mps"), torch.float32
    native = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.device("cpu"), torch.bfloat16 if native else torch.float32


BATCH_EXAMPLES = 8
WARM_UP_SHARE = 0.05
CHECKPOINT_S = 10.0
SAMPLE_EXAMPLES = 32  # to choose the layers to drop


class LoraTraining:
    def __init__(
        self,
        folder: RunFolder,
        recipe: DistillRecipe,
        lessons: Sequence[TokenisedExample],
        threads: int,
    ) -> None:
        torch.set_num_threads(threads)
        self._folder, self._recipe = folder, recipe
        self.device, self.dtype = best_hardware()
        self.student = Student(folder.student, self.device, self.dtype)
        random = np.random.default_rng(0)
        order = [lessons[i] for _ in range(recipe.epochs) for i in random.permutation(len(lessons))]
        starts = range(0, len(order), BATCH_EXAMPLES)
        self._batches = [order[start : start + BATCH_EXAMPLES] for start in starts]
        self.total, saved = len(self._batches), self._saved()
        self.done: int = saved["done"] if saved else 0

        count = recipe.drop_layers
        first = saved["first"] if saved else idlest_layers(self.student, order, count)
        self.dropped = range(first, first + count)
        del self.student.layers[first : first + count]
        self._adapters = self.student.adapt(recipe.rank)
        self._optimizer = torch.optim.AdamW(self._adapters, weight_decay=0, fused=True)
        if saved:
            self._optimizer.load_state_dict(saved["optimizer"])
            for adapter, values in zip(self._adapters, saved["adapters"], strict=True):
                adapter.data.copy_(values)

    def steps(self) -> Iterator[float]:
        """Yield each step's loss, for a token of its replies."""
        saved_s = time.monotonic()
        for batch in self._batches[self.done :]:
            try:
                loss = self._learn(batch)
            except torch.OutOfMemoryError:
                raise ModelError(
                    "The GPU ran out of memory. Name a smaller student, or train on the CPU "
                    "with CUDA_VISIBLE_DEVICES set to nothing."
                ) from None
            self.done += 1
            if self.done == self.total or time.monotonic() - saved_s >= CHECKPOINT_S:
                self._save()
                saved_s = time.monotonic()
            yield loss

    def _learn(self, batch: Sequence[TokenisedExample]) -> float:
        rising, falling = (self.done + 1) / (WARM_UP_SHARE * self.total), 1 - self.done / self.total
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * min(rising, falling)
        self._optimizer.zero_grad()
        tokens, mean = sum(len(lesson.tokens) - lesson.reply_start for lesson in batch), 0.0
        for pack in packs(batch):
            (loss := self.student.loss(pack) / tokens).backward()
            mean += loss.item()
        if not torch.nn.utils.clip_grad_norm_(self._adapters, 1.0).isfinite():
            raise ModelError("Training diverged. Try a lower --learning-rate, in a new folder.")
        self._optimizer.step()
        return mean

    def _save(self) -> None:
        state = {"done": self.done, "first": self.dropped.start, "adapters": self._adapters}
        with replacing(self._folder.checkpoint, 0o600) as file:
            torch.save(state | {"optimizer": self._optimizer.state_dict()}, file)

    def _saved(self) -> Any:
        if not (path := self._folder.checkpoint).exists():
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise self._folder.damaged(path.name) from None


def idlest_layers(student: Student, lessons: Sequence[TokenisedExample], count: int) -> int:
    """The first of the `count` layers in a row that turn the replies' residual stream least."""
    if not count:
        return 0
    likeness = []
    with torch.no_grad():
        for pack in packs(lessons[:SAMPLE_EXAMPLES]):
            states = torch.stack([state[pack.predictors] for state in student.states(pack)])
            likeness.append(torch.cosine_similarity(states[:-count], states[count:], -1).sum(1))
    return int(torch.stack(likeness).sum(0).argmax())


def export(
    student: Student, original: Path, target: Path, quantisation: str, pair: Pair | None
) -> None:
    shutil.rmtree(merged := target.with_name("merged.part"), ignore_errors=True)
    merged.mkdir()
    for file in [*original.glob("*.json"), *original.glob("*.jinja")]:
        shutil.copyfile(file, merged / file.name)
    config = read_json(original / "config.json") | {"num_hidden_layers": len(student.layers)}
    (merged / "config.json").write_text(json.dumps(config))
    for number, shard in enumerate(student.merged()):
        # float16 keeps three more bits of a small update than bfloat16 does.
        halves = {key: value.to("cpu", torch.float16, copy=True) for key, value in shard.items()}
        save_file(halves, merged / f"model-{number:05}.safetensors")
    notes = {layouts.TUNED_PAIR_KEY: ">".join(pair)} if pair else {}
    build.convert(merged, merged / target.name, quantisation, notes)
    (merged / target.name).replace(target)
    shutil.rmtree(merged)
