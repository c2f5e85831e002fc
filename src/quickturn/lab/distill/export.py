"""A trained student as one GGUF file, which needs nothing but llama.cpp."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from quickturn.lab.distill.student import Student
from quickturn.models.chat import gguf_convert
from quickturn.models.chat.llama_config import read_json
from quickturn.models.translation import tuned_pair
from quickturn.models.translation.translator import Pair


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
    notes = {tuned_pair.TUNED_PAIR_KEY: ">".join(pair)} if pair else {}
    gguf_convert.convert(merged, merged / target.name, quantisation, notes)
    (merged / target.name).replace(target)
    shutil.rmtree(merged)
