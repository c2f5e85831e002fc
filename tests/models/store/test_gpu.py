"""What the store builds and chooses for a GPU."""

import logging
from pathlib import Path

import pytest

from quickturn.models.onnx import providers
from quickturn.models.store import ModelStore, model_store
from quickturn.models.store.catalog import read_catalog
from quickturn.models.store.download import DownloadError
from quickturn.runtime.settings import Settings
from tests.models.gpu_builds import cpu_as_gpu
from tests.models.random_translators import write_madlad


def first_choice(job, language, **settings):
    store = ModelStore(Settings(**settings), read_catalog())
    store.path = Path
    return store.choose(job, None, language, Path, None).id


@pytest.mark.parametrize(
    ("job", "language", "best"),
    [
        ("recognition", None, "openai/whisper-large-v3-turbo"),
        ("recognition", "zh", "openai/whisper-large-v3-turbo"),
        ("speech", "en", "kokoro-82m-en"),
    ],
)
def test_a_gpu_gets_the_best_model_without_a_gauge(job, language, best, monkeypatch):
    monkeypatch.setattr(model_store, "usable_memory_bytes", lambda: 16e9)
    assert first_choice(job, language, provider="cpu") != best
    monkeypatch.setattr(providers, "_finds_gpu", lambda: True)
    assert first_choice(job, language) == best


def test_a_cpus_build_gains_graphs_for_a_gpu_and_then_serves_both(tmp_path, monkeypatch, caplog):
    write_madlad(tmp_path / "madlad")
    name = str(tmp_path / "madlad")
    folder = ModelStore(Settings(provider="cpu")).path(name)
    before = {file.name: file.read_bytes() for file in folder.iterdir()}

    def unreachable(*_):
        raise DownloadError("offline")

    store = ModelStore(Settings(provider="cuda"))
    with monkeypatch.context() as offline, cpu_as_gpu(), caplog.at_level(logging.WARNING):
        offline.setattr(store, "_fetch", unreachable)
        assert providers.graphs_of(store.path(name)) == folder
    assert "runs on the CPU until" in caplog.text

    store._check_results.forget(f"{name} rebuild")
    with cpu_as_gpu():
        assert providers.graphs_of(store.path(name)) == folder / "float16"
    assert {name: (folder / name).read_bytes() for name in before} == before
    monkeypatch.setattr(model_store, "run_builder", None)
    for provider in "cpu", "cuda":
        assert ModelStore(Settings(provider=provider)).path(name) == folder
