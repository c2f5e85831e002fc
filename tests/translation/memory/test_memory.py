import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from quickturn.runtime.errors import InputError, LimitError
from quickturn.translation.memory import Entry, Memory


def test_reading_makes_no_file_and_imports_no_database_library(tmp_path):
    script = """
import sys
from quickturn.runtime.settings import Settings
from quickturn.translation.memory import Memory
memory = Memory(Settings(home=sys.argv[1]))
assert memory.lookup("en", "de", "Hello") is None and memory.version() == ""
assert memory.terms("en", "de").find("Hello") == memory.entries() == memory.glossaries() == []
assert memory.forget("en", "de", "Hello") == memory.remember_all([]) == 0
assert "sqlalchemy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "home"], check=True)
    assert not (tmp_path / "home").exists()


def test_correction_replaces_the_older_entry(memory):
    memory.remember("EN-US", "de", "Thank you", "Danke")
    memory.remember("en", "DE", " Thank  you", "Vielen Dank")
    assert memory.lookup("en", "de", "Thank you") == "Vielen Dank"
    assert len(memory.entries()) == 1
    assert memory.lookup("de", "en", "Thank you") is memory.lookup("en", "fr", "Thank you") is None


@pytest.mark.parametrize(
    ("stored", "asked", "found"),
    [
        ("It's a café", " It’s\u00a0a  cafe\u0301\u200b\n", True),
        ("有XL吗？", "有ＸＬ吗?", True),
        ("One\nTwo", "One \r\nTwo", True),
        ("One\nTwo", "One Two", False),
        ("10² m", "102 m", False),
        ("Call US", "Call us", False),
        ("Ready.", "Ready?", False),
        ("Ready", "Ready\ud800", False),
    ],
)
def test_typing_differences_are_ignored_but_meaning_is_not(memory, stored, asked, found):
    memory.remember("en", "de", stored, "ja")
    assert (memory.lookup("en", "de", asked) == "ja") is found


def test_key_sees_shared_entries_and_its_own_win(memory):
    memory.remember("en", "de", "Hello", "Hallo")
    memory.remember("en", "de", "Hello", "Servus", "alice")
    seen = [memory.lookup("en", "de", "Hello", owner) for owner in ("", "alice", "bob")]
    assert seen == ["Hallo", "Servus", "Hallo"]
    assert [entry.translation for entry in memory.entries(owner="alice")] == ["Servus"]
    assert [entry.translation for entry in memory.entries(owner="bob")] == ["Hallo"]
    assert memory.forget("en", "de", "Hello", "bob") == 0
    assert memory.forget("en", "de", "Hello", "alice") == 1
    assert memory.lookup("en", "de", "Hello", "alice") == "Hallo"


def test_version_changes_only_for_those_who_see_the_change(memory):
    def versions():
        return [memory.version(owner) for owner in ("", "alice", "bob")]

    def changed_by(change, *arguments):
        before = versions()
        change(*arguments)
        return [old != new for old, new in zip(before, versions(), strict=True)]

    term = [Entry("en", "de", "a", "b")]
    assert changed_by(memory.remember, "en", "de", "a", "b", "alice") == [False, True, False]
    assert changed_by(memory.remember, "en", "de", "a", "b") == [True] * 3
    assert changed_by(memory.forget, "en", "de", "a") == [True] * 3
    assert changed_by(memory.create_glossary, "g", term, "bob") == [False, False, True]
    assert changed_by(memory.delete_glossary, "g", "bob") == [False, False, True]


def test_either_chinese_script_serves_the_other_until_it_has_its_own(memory):
    memory.remember("en", "zh", "Shipped", "已发货")
    assert memory.lookup("en", "zh-TW", "Shipped") == "已發貨"
    memory.remember("en", "zt", "Shipped", "已出貨")
    assert memory.lookup("en", "ZH-HANT", "Shipped") == "已出貨"
    assert memory.lookup("en", "zh-CN", "Shipped") == "已发货"
    memory.remember("zh-Hant", "en", "好的", "All right")
    assert memory.lookup("zh-Hans", "en", "好的") == "All right"


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        (Entry("en", "de", " \u200b", "x"), InputError, "source text is empty"),
        (Entry("en", "de", "x", ""), InputError, "translation is empty"),
        (Entry("en", "en-GB", "x", "y"), InputError, "both en"),
        (Entry("auto", "de", "x", "y"), InputError, "not a language code"),
        (Entry("en", "de", "x\0", "y"), InputError, r"U\+0000"),
        (Entry("en", "de", "x" * 10_001, "y"), LimitError, "limit is 10,000"),
    ],
)
def test_one_bad_entry_stores_none(memory, bad, error, cause):
    with pytest.raises(error, match=cause):
        memory.remember_all([Entry("en", "de", "Hello", "Hallo"), bad])
    assert memory.entries() == []


def test_entries_are_listed_in_pages_and_removed_by_pair(memory):
    memory.remember_all(Entry("en", to, text, "x") for text in "cab" for to in ("fr", "de"))
    page = memory.entries(limit=2, offset=2)
    assert [(entry.target, entry.text) for entry in page] == [("de", "c"), ("fr", "a")]
    assert memory.forget("en", "de", None) == 3
    assert [len(memory.entries("en", to)) for to in ("de", "fr")] == [0, 3]


def test_changes_by_another_user_of_the_database_are_seen_at_once(memory, with_database):
    assert memory.lookup("en", "de", "Hello") is None
    with closing(Memory(with_database)) as other:
        for wording in ("Hallo", "Moin"):
            other.remember("en", "de", "Hello", wording)
            term = Entry("en", "de", "hello", wording)
            other.create_glossary("shop", [term], default=True, replace=True)
            assert memory.lookup("en", "de", "Hello") == wording
            assert memory.terms("en", "de").find("hello")[0].translation == wording


def test_threads_read_their_own_writes(memory):
    def round_trip(n):
        memory.remember("en", "de", f"text {n}", f"Text {n}")
        return memory.lookup("en", "de", f"text {n}")

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(round_trip, range(40))) == [f"Text {n}" for n in range(40)]
