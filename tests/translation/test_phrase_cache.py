import sys
import threading
from contextlib import closing

import pytest

from quickturn.runtime.settings import Settings
from quickturn.translation import sentence
from quickturn.translation.sentence import PhraseCache


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home")


@pytest.fixture
def cache(settings):
    return lambda **changes: closing(PhraseCache(settings.model_copy(update=changes)))


def test_least_recently_used_goes_first(cache):
    with cache(phrase_cache_entries=2) as phrases:
        phrases.put(("a",), "1")
        phrases.put(("b",), "2")
        phrases.get(("a",))
        phrases.put(("c",), "3")
        assert [phrases.get((key,)) for key in "abc"] == ["1", None, "3"]


def test_bytes_are_bounded_and_one_huge_value_evicts_nothing(cache):
    with cache(phrase_cache_mb=0.01) as phrases:
        for key in "abccc":
            phrases.put((key,), "x" * 4000)
        phrases.put(("d",), "x" * 20_000)
        assert [key for key in "abcd" if phrases.get((key,))] == ["b", "c"]


def test_parts_of_a_key_do_not_run_together(cache):
    with cache() as phrases:
        phrases.put(("ab", "c"), "1")
        assert phrases.get(("a", "bc")) is None


def test_off_keeps_nothing_and_the_default_writes_nothing(cache, settings):
    for mode, expected in (("off", None), ("memory", "1")):
        with cache(phrase_cache=mode) as phrases:
            phrases.put(("a",), "1")
            assert phrases.get(("a",)) == expected
    assert not settings.home.exists()


def test_disk_outlives_the_process_privately_and_without_source_text(cache, settings):
    with cache(phrase_cache="disk") as phrases:
        phrases.put(("my address",), "我的\n地址")
    [file] = settings.home.iterdir()
    assert b"my address" not in file.read_bytes()
    assert sys.platform == "win32" or file.stat().st_mode & 0o077 == 0
    file.write_bytes(file.read_bytes() + b'["cut sho')
    with cache(phrase_cache="disk") as phrases:
        assert phrases.get(("my address",)) == "我的\n地址"


def test_disk_is_written_while_it_runs(cache, monkeypatch):
    monkeypatch.setattr(sentence, "_SAVE_EVERY_S", -1)
    with cache(phrase_cache="disk") as running:
        running.put(("a",), "1")
        for thread in threading.enumerate():
            if thread.name == "quickturn-phrases":
                thread.join()
        with cache(phrase_cache="disk") as later:
            assert later.get(("a",)) == "1"


def test_disk_that_cannot_be_written_only_warns(cache, settings, caplog):
    settings.home.touch()
    with cache(phrase_cache="disk") as phrases:
        phrases.put(("a",), "1")
    assert "was not saved" in caplog.text
