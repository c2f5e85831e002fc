"""These need PyTorch, so `.ci/run` runs them again in an environment that has it."""

# ruff: noqa: E402

import json
from contextlib import closing
from itertools import islice

import gguf
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="it needs the distill extra; .ci/run installs it")

from quickturn import Engine
from quickturn.lab.distill import training
from quickturn.lab.distill.folder import DistillRecipe, RunFolder
from quickturn.lab.distill.packing import TokenisedExample, packs
from quickturn.lab.distill.training import Student, export
from quickturn.routing import recording
from quickturn.runtime.errors import InputError
from quickturn.translation.memory import Memory
from tests.lab.distill.desk import chat, desk_lines, write_log
from tests.models.llama.test_build import LLAMA3_ROPE, complete
from tests.models.store.checkpoints import write_checkpoint

RANDOM = np.random.default_rng(0)
EXAMPLES = [
    TokenisedExample([*range(9), *RANDOM.integers(256, size=n).tolist(), 66], 10)
    for n in range(2, 34)
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "best_hardware", lambda: (torch.device("cpu"), torch.float32))
    return RunFolder(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "config", "drop_layers"),
    [
        ("llama", {"rope_scaling": LLAMA3_ROPE}, 0),
        ("mistral", {"rope_scaling": {"type": "linear", "factor": 4.0}}, 1),
        ("qwen2", {}, 0),
        ("qwen3", {}, 0),
    ],
)
def test_llama_cpp_computes_what_was_trained(folder, model_type, config, drop_layers):
    write_checkpoint(folder.student, model_type, **config)
    run = training.LoraTraining(
        folder, DistillRecipe(epochs=4, drop_layers=drop_layers), EXAMPLES, 1
    )
    losses = list(run.steps())
    assert np.mean(losses[-4:]) < np.mean(losses[:4]) - 0.1
    export(run.student, folder.student, model := folder.path / "tuned.gguf", "Q8_0", None)

    asked = EXAMPLES[-1].tokens
    answer = complete(model, prompt=asked, n_predict=1, n_probs=16, grammar="root ::= [a-z]")
    errors = [
        token["logprob"]
        + run.student.loss(*packs([TokenisedExample([*asked, token["id"]], len(asked))])).item()
        for token in answer["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    ]
    assert np.abs(errors).mean() < 0.08


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
def test_a_pack_has_the_loss_of_its_examples_alone(tmp_path, dtype, tolerance):
    write_checkpoint(tmp_path)
    exact, student = (Student(tmp_path, torch.device("cpu"), t) for t in (torch.float32, dtype))
    alone = sum(exact.loss(*packs([example])).item() for example in EXAMPLES[:8])
    assert student.loss(*packs(EXAMPLES[:8])).item() == pytest.approx(alone, rel=tolerance)


def test_the_layer_that_does_nothing_is_the_one_dropped(tmp_path):
    write_checkpoint(tmp_path)
    for idle in 0, 1:
        student = Student(tmp_path, torch.device("cpu"), torch.float32)
        for norm in student.layers[idle].norms.values():
            norm.zero_()
        assert training.idlest_layers(student, EXAMPLES, 1) == idle


def test_a_stopped_run_ends_as_a_whole_one_does(folder, monkeypatch):
    def steps():
        return training.LoraTraining(folder, DistillRecipe(drop_layers=1), EXAMPLES, 1).steps()

    monkeypatch.setattr(training, "CHECKPOINT_S", 0)
    write_checkpoint(folder.student)
    whole = list(steps())
    folder.checkpoint.unlink()
    assert [*islice(steps(), 3), *steps()] == pytest.approx(whole, rel=1e-5)
    folder.checkpoint.write_bytes(folder.checkpoint.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged"):
        steps()


def test_recordings_become_a_canary_that_does_the_task(distill, settings, tmp_path):
    lines = desk_lines(version=1, task="chat", first_ms=60_000)
    write_log(recording.recordings_folder(settings) / "chat-2027-01-01.jsonl", [*lines, lines[0]])
    first = distill("--recordings", "--epochs", 3)
    assert "duplicates: 1" in first.stderr and "48 examples to train on" in first.stderr
    assert "passed" in first.stdout and not (settings.home / "candidates").exists()

    with pytest.raises(InputError, match="another --epochs"):
        distill("--epochs", 1)
    again = distill("--canary", "desk")
    assert "Training" not in again.stderr and "desk" in again.stdout
    (candidate,) = (settings.home / "candidates").iterdir()
    with Engine(llm=str(candidate), temperature=0) as engine:
        reply = engine.chat(chat("My parcel is lost.", "")["messages"][:-1], max_tokens=12)
        assert "".join(reply).startswith("Queue: ")


def test_a_pairs_model_that_fails_is_no_canary_and_offers_its_pair_alone(
    distill, settings, tmp_path
):
    write_checkpoint(student := tmp_path / "tiny")
    with closing(Memory(settings)) as memory:
        for number in range(50):
            memory.remember("en", "de", f"I have {number} cats.", f"Ich habe {number} Katzen.")
    pair = ["--from", "en", "--to", "de", "--teacher", "google-t5/t5-small"]
    with pytest.raises(InputError, match="not offered as a canary"):
        distill(
            *pair, "--student", student, "--epochs", 1, "--quantise", "q4_0", "--canary", "cats"
        )
    assert not (settings.home / "candidates").exists()
    verdict = json.loads((tmp_path / "run" / "verdict.json").read_bytes())
    assert verdict["teacher"]["chrf"] > 60 > verdict["tuned"]["chrf"]

    model = tmp_path / "run" / "tuned-Q4_0.gguf"
    assert "Q4_0" in {tensor.tensor_type.name for tensor in gguf.GGUFReader(model).tensors}
    with Engine(translator=str(model)) as engine:
        assert engine.models.translation_pairs() == {("en", "de")}
