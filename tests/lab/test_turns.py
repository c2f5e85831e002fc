import asyncio
import json
from xml.etree import ElementTree

import numpy as np
import pytest

from quickturn import Engine
from quickturn.lab.turns.recordings import read_manifest
from quickturn.lab.turns.replay import Replayer
from quickturn.lab.turns.training import score
from quickturn.models.turn_end import SHIPPED, TurnEndModel
from quickturn.runtime.errors import InputError
from tests.support import MODELS, SHARED_DATA, needs_shared

ASR = f"--asr={MODELS['asr']}"


def manifest_of(path, corpus, rows):
    """Some of a corpus's rows, with a title above them as a spreadsheet might have."""
    heading, *lines = (SHARED_DATA / corpus / "manifest.tsv").read_text("utf-8").splitlines()
    chosen = [f"{SHARED_DATA / corpus}/{line}" for line in lines[rows]]
    path.write_text("\n".join(["Our callers", heading, *chosen]), "utf-8")
    return path


@needs_shared
@pytest.mark.slow
def test_evaluate_prints_and_draws_three_curves(command, tmp_path):
    manifest = manifest_of(tmp_path / "turns.tsv", "questions", slice(0, 40, 2))
    arguments = manifest, ASR, "--plot", tmp_path / "plot.svg", "--keep", tmp_path / "kept"
    status, printed, _ = command("turns", "evaluate", *arguments, "--json")
    result = json.loads(printed)
    assert (status, result["turns"], result["trained_on"]) == (0, 20, 0)
    ours = result["model"]["1.0"]
    for curve in result["timer"], result["smart_turn"]:
        assert curve[0]["cut_off_share"] > curve[-1]["cut_off_share"]
    assert result["model"]["0.7"]["mean_ms"] < ours["mean_ms"] < result["model"]["1.5"]["mean_ms"]
    assert len(ElementTree.parse(tmp_path / "plot.svg").findall("{*}polyline")) == 3
    assert f"{ours['mean_ms']:,.0f}" in command("turns", "evaluate", *arguments)[1]


@needs_shared
@pytest.mark.slow
async def test_the_model_tells_ends_from_pauses_in_turns_that_it_has_not_heard(engine, tmp_path):
    recordings = read_manifest(manifest_of(tmp_path / "turns.tsv", "questions", slice(0, 30)))
    input_models = await engine.models.input_models()
    replays = list(
        Replayer(input_models.recogniser, input_models.voice_activity, None, None).replay_all(
            recordings, 1
        )
    )
    score(input_models.turn_model("en").network, replays)
    pauses = [pause for replay in replays for pause in replay.pauses]
    ends, inside = ([p.checks[0].score for p in pauses if p.is_end == end] for end in (True, False))
    assert np.greater.outer(ends, inside).mean() > 0.75
    assert input_models.turn_model("zh") is None


@needs_shared
@pytest.mark.slow
async def test_a_trained_model_is_loaded_by_its_setting(command, tmp_path):
    manifest = manifest_of(tmp_path / "turns.tsv", "questions", slice(None))
    (dialogue := tmp_path / "said.csv").write_text("text\nI need a <pause> new card\nThank you.")
    output = tmp_path / "own.npz"
    arguments = "turns", "train", manifest, ASR, "-o", output, "--dialogue", dialogue
    status, printed, _ = await asyncio.to_thread(command, *arguments)
    assert status == 0 and "Default model" in printed
    with Engine(**MODELS, turn_model=output) as engine:
        own, shipped = (await engine.models.input_models()).turn_models
    assert len(own.checksums - shipped.checksums) == 73
    assert not np.array_equal(own.network.output_weights, shipped.network.output_weights)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("name\nx.wav", "no column called 'file'"),
        ("file\nmissing.wav", "missing.wav"),
        ("file,speaker\nturns.csv,a\nturns.csv,a", "two or more groups"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(command, tmp_path, table, cause):
    (manifest := tmp_path / "turns.csv").write_text(table)
    status, _, errors = command("turns", "train", manifest, "-o", tmp_path / "own.npz")
    assert status == 1 and cause in errors


async def test_a_model_for_another_recogniser_is_refused():
    engine = Engine(**MODELS, turn_model=SHIPPED / "whisper-tiny.npz")
    with engine, pytest.raises(InputError, match="trained for openai/whisper-tiny"):
        await engine.models.input_models()


@pytest.mark.parametrize("kept_bytes", [0, 100, 200_000])
def test_a_damaged_model_is_refused(tmp_path, kept_bytes):
    whole = (SHIPPED / "whisper-base.npz").read_bytes()
    (path := tmp_path / "own.npz").write_bytes(whole[:kept_bytes])
    with pytest.raises(InputError, match="not a model"):
        TurnEndModel.load(path)


def test_each_whisper_in_the_catalog_has_a_model(engine):
    listed = {e.id for e in engine.models.store.entries("recognition") if "whisper" in e.id}
    assert {TurnEndModel.load(path).recogniser for path in SHIPPED.glob("*.npz")} == listed
