"""LoRA fine-tuning of a Llama, Mistral, Qwen2 or Qwen3 decoder, and its export as GGUF.

This is the only module that imports PyTorch. transformers and PEFT would do this job, but they pin
an older `tokenizers` than the engine needs.
"""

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
_IGNORED = -100  # the target of padding

BATCH_EXAMPLES = 8
WARM_UP_SHARE = 0.05
CHECKPOINT_S = 10.0
SAMPLE_EXAMPLES = 32  # to choose the layers to drop


class StudentLayer:
    """One decoder layer's frozen weights, and a LoRA adapter for each of the `JOINED` ones."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        self._part_rows: dict[str, list[int]] = {}
        self._joined: dict[tuple[str, str], Tensor] = {}  # by name, and "weight" or "bias"
        for name, parts in JOINED.items():
            self._part_rows[name] = [len(weights[f"{part}.weight"]) for part in parts]
            for kind in ("weight", "bias"):
                if f"{parts[0]}.{kind}" in weights:
                    pieces = [weights.pop(f"{part}.{kind}") for part in parts]
                    self._joined[name, kind] = torch.cat(pieces)
        self.norms = weights  # all that is left
        self.adapters: dict[str, tuple[Tensor, Tensor]] = {}

    def adapt(self, rank: int, random: torch.Generator) -> None:
        """Add adapters, each a random matrix down to `rank` and a zero matrix back up."""
        for name in JOINED:
            weight = self._joined[name, "weight"]
            rows, columns = weight.shape
            down = (2 * torch.rand(rank, columns, generator=random) - 1) / math.sqrt(columns)
            up = torch.zeros(rows, rank)
            self.adapters[name] = (
                down.to(weight.device).requires_grad_(),
                up.to(weight.device).requires_grad_(),
            )

    def project(self, name: str, x: Tensor) -> Sequence[Tensor]:
        """Apply a joined projection and its adapter, and return each part's output."""
        weight = self._joined[name, "weight"]
        x = x.to(weight.dtype)
        y = functional.linear(x, weight, self._joined.get((name, "bias")))
        if self.adapters:
            down, up = self.adapters[name]
            y = torch.addmm(y, x @ down.to(x.dtype).T, up.to(x.dtype).T, alpha=LORA_SCALE)
        return list(y.split(self._part_rows[name], -1))

    def merged(self) -> Iterator[tuple[str, Tensor]]:
        """Yield the layer's weights under their original names, with the adapters added in."""
        yield from self.norms.items()
        for (name, kind), value in self._joined.items():
            if kind == "weight":
                down, up = self.adapters[name]
                value = value.float() + LORA_SCALE * (up @ down).detach()
            for part, rows in zip(JOINED[name], value.split(self._part_rows[name]), strict=True):
                yield f"{part}.{kind}", rows


class Student:
    """The model in training: a decoder that is frozen but for its LoRA adapters."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self._config = LlamaConfig.read(folder)
        self._device = device
        self._dtype = dtype
        weights = {
            key: value.to(device, dtype)
            for file in sorted(folder.glob("model*.safetensors"))
            for key, value in load_file(file).items()
        }
        self.layers = []
        for number in range(self._config.num_hidden_layers):
            prefix = f"model.layers.{number}."
            keys = [key for key in weights if key.startswith(prefix)]
            own = {key.removeprefix(prefix): weights.pop(key) for key in keys}
            self.layers.append(StudentLayer(own))
        self._outer_weights = weights  # those outside the layers
        self._embeddings = weights["model.embed_tokens.weight"]
        self._frequencies = torch.tensor(self._config.frequencies(), dtype=torch.float32)

    def adapt(self, rank: int) -> list[Tensor]:
        """Add adapters that change nothing yet, and return their matrices."""
        random = torch.Generator().manual_seed(0)
        matrices = []
        for layer in self.layers:
            layer.adapt(rank, random)
            for down, up in layer.adapters.values():
                matrices += [down, up]
        return matrices

    def states(self, pack: Pack) -> Iterator[Tensor]:
        """Yield the residual stream before the first layer, and after each."""
        tokens = self._padded(pack.tokens, 0)
        angles = torch.outer(self._padded(pack.positions, 0), self._frequencies.to(self._device))
        cos = angles.cos().to(self._dtype)
        sin = angles.sin().to(self._dtype)
        is_hidden = ~torch.from_numpy(pack.visible(len(tokens))).to(self._device)
        mask = torch.zeros_like(is_hidden, dtype=self._dtype).masked_fill(is_hidden, -math.inf)
        x = self._embeddings[tokens].float()
        yield x
        for layer in self.layers:
            x = x + self._attention(layer, x, cos, sin, mask)
            x = x + self._feed_forward(layer, x)
            yield x

    def loss(self, pack: Pack) -> Tensor:
        """Return the cross-entropy, summed over the replies' tokens, in nats."""
        *_, last_state = self.states(pack)
        x = last_state[self._padded(pack.predictors, 0)]
        x = self._norm(x, self._outer_weights["model.norm.weight"])
        logits = x.to(self._dtype) @ self._outer_weights.get("lm_head.weight", self._embeddings).T
        targets = self._padded(pack.targets, _IGNORED)
        return functional.cross_entropy(
            logits.float(), targets, ignore_index=_IGNORED, reduction="sum"
        )

    def merged(self) -> Iterator[dict[str, Tensor]]:
        """Yield the checkpoint with its adapters added in, a layer at a time."""
        yield self._outer_weights
        for number, layer in enumerate(self.layers):
            yield {f"model.layers.{number}.{key}": value for key, value in layer.merged()}

    def _attention(
        self, layer: StudentLayer, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor
    ) -> Tensor:
        projected = layer.project("qkv", self._norm(x, layer.norms["input_layernorm.weight"]))
        q, k, v = [self._split_heads(each) for each in projected]
        if "self_attn.q_norm.weight" in layer.norms:
            q = self._norm(q, layer.norms["self_attn.q_norm.weight"])
            k = self._norm(k, layer.norms["self_attn.k_norm.weight"])
        q = _rotate(q, cos, sin)
        k = _rotate(k, cos, sin)
        mixed = functional.scaled_dot_product_attention(
            q[None], k[None], v[None], mask, enable_gqa=True
        )
        return layer.project("out", mixed[0].transpose(0, 1).flatten(1))[0]

    def _feed_forward(self, layer: StudentLayer, x: Tensor) -> Tensor:
        normed = self._norm(x, layer.norms["post_attention_layernorm.weight"])
        gate, up = layer.project("gate_up", normed)
        return layer.project("down", functional.silu(gate) * up)[0]

    def _split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(1, (-1, self._config.head_size)).transpose(0, 1)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return functional.rms_norm(x, weight.shape, weight.to(x.dtype), self._config.rms_norm_eps)

    def _padded(self, values: list[int], filler: int) -> Tensor:
        padding = [filler] * (-len(values) % LENGTH_STEP)
        return torch.tensor(values + padding, device=self._device)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply the rotary position embedding."""
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def best_hardware() -> tuple[torch.device, torch.dtype]:
    """Choose a device, with bfloat16 only if it is native: emulated, it is many times slower."""
    if torch.cuda.is_available():
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.device("cuda"), torch.bfloat16 if is_native else torch.float32
    if torch.backends.mps.is_available():
        return torch.device("mps"), torch.float32
    is_native = torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.device("cpu"), torch.bfloat16 if is_native else torch.float32


class LoraTraining:
    """A fine-tuning run. It can be stopped at any moment, and resumes to the same result."""

    def __init__(
        self,
        folder: RunFolder,
        recipe: DistillRecipe,
        examples: Sequence[TokenisedExample],
        threads: int,
    ) -> None:
        torch.set_num_threads(threads)
        self._folder = folder
        self._recipe = recipe
        self.device, self.dtype = best_hardware()
        self.student = Student(folder.student, self.device, self.dtype)

        random = np.random.default_rng(0)
        shuffled: list[TokenisedExample] = []
        for _ in range(recipe.epochs):
            shuffled += [examples[index] for index in random.permutation(len(examples))]
        starts = range(0, len(shuffled), BATCH_EXAMPLES)
        self._batches = [shuffled[start : start + BATCH_EXAMPLES] for start in starts]
        self.total = len(self._batches)  # steps

        saved = self._load_checkpoint()
        self.done: int = saved["done"] if saved else 0
        count = recipe.drop_layers
        first = saved["first"] if saved else idlest_layers(self.student, shuffled, count)
        self.dropped = range(first, first + count)
        del self.student.layers[first : first + count]

        self._adapters = self.student.adapt(recipe.rank)
        self._optimizer = torch.optim.AdamW(self._adapters, weight_decay=0, fused=True)
        if saved:
            self._optimizer.load_state_dict(saved["optimizer"])
            for adapter, values in zip(self._adapters, saved["adapters"], strict=True):
                adapter.data.copy_(values)

    def steps(self) -> Iterator[float]:
        """Take the steps that are left, and yield each one's mean loss for a token of a reply."""
        saved_s = time.monotonic()
        for batch in self._batches[self.done :]:
            try:
                loss = self._step(batch)
            except torch.OutOfMemoryError:
                raise ModelError(
                    "The GPU ran out of memory. Name a smaller student, or train on the CPU "
                    "with CUDA_VISIBLE_DEVICES set to nothing."
                ) from None
            self.done += 1
            if self.done == self.total or time.monotonic() - saved_s >= CHECKPOINT_S:
                self._save_checkpoint()
                saved_s = time.monotonic()
            yield loss

    def _step(self, batch: Sequence[TokenisedExample]) -> float:
        warm_up = (self.done + 1) / (WARM_UP_SHARE * self.total)
        decay = 1 - self.done / self.total
        self._optimizer.param_groups[0]["lr"] = self._recipe.learning_rate * min(warm_up, decay)
        self._optimizer.zero_grad()
        reply_tokens = sum(len(example.tokens) - example.reply_start for example in batch)
        mean_loss = 0.0
        for pack in packs(batch):
            loss = self.student.loss(pack) / reply_tokens
            loss.backward()
            mean_loss += loss.item()
        gradient_norm = torch.nn.utils.clip_grad_norm_(self._adapters, 1.0)
        if not gradient_norm.isfinite():
            raise ModelError("Training diverged. Try a lower --learning-rate, in a new folder.")
        self._optimizer.step()
        return mean_loss

    def _save_checkpoint(self) -> None:
        state = {
            "done": self.done,
            "first": self.dropped.start,
            "adapters": self._adapters,
            "optimizer": self._optimizer.state_dict(),
        }
        with replacing(self._folder.checkpoint, 0o600) as file:
            torch.save(state, file)

    def _load_checkpoint(self) -> Any:
        path = self._folder.checkpoint
        if not path.exists():
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise self._folder.damaged(path.name) from None


def idlest_layers(student: Student, examples: Sequence[TokenisedExample], count: int) -> int:
    """Return the first of the `count` layers in a row that change the replies' states least."""
    if not count:
        return 0
    similarities = []
    with torch.no_grad():
        for pack in packs(examples[:SAMPLE_EXAMPLES]):
            states = torch.stack([state[pack.predictors] for state in student.states(pack)])
            similarities.append(torch.cosine_similarity(states[:-count], states[count:], -1).sum(1))
    return int(torch.stack(similarities).sum(0).argmax())


def export(
    student: Student, original: Path, target: Path, quantisation: str, pair: Pair | None
) -> None:
    """Write a trained student as one GGUF file, with the tokenizer from its `original` folder."""
    merged = target.with_name("merged.part")
    shutil.rmtree(merged, ignore_errors=True)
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
