"""Commit 3d19ec9's server wrote `homes/0003-keys` for the keys `leaked-key` and `bob-key`.

It was killed in a job of the first, which has since been replaced. A command added one entry.
"""

import json
import sqlite3
from contextlib import closing

import pytest

from quickturn.cli.serve import _mention_unread_entries
from quickturn.models.chat import Message
from quickturn.routing.recording import ReplyRecorder
from quickturn.runtime.context import RequestContext, current_context, set_context
from quickturn.runtime.settings import Settings
from quickturn.runtime.store import PHRASE_CACHE_FILE
from quickturn.runtime.store.keys import Key, key_digest
from quickturn.translation.sentence import PhraseCache
from tests.documents.numbered import is_whole
from tests.storage.clients import FROM_TO, holding, serving
from tests.test_upgrade import HOMES, lay_out

LEAKED = Key.in_settings(key_digest(b"leaked-key")).name
BOB = Key.in_settings(key_digest(b"bob-key")).name
WELCOME = {"Welcome back": "Bem-vindo de volta"}


@pytest.fixture
def old_home(home, monkeypatch):
    lay_out(HOMES / "0003-keys", home)
    monkeypatch.setenv("QUICKTURN_API_KEYS", "new-key,bob-key")
    return home


def listed(run):
    return {line.split("\t")[0]: line.split("\t")[1:] for line in run("workspaces").splitlines()}


def test_an_earlier_home_opens_whole_and_a_replaced_keys_data_gets_a_name(
    old_home, run, firefox_pair
):
    assert listed(run)[LEAKED] == ["no keys", "1 entry, 1 glossary, 2 jobs, 0 calls"]
    assert listed(run)[BOB] == [BOB, "1 entry, 0 glossaries, 1 job, 0 calls"]
    assert "Bom dia, Ana" in run("memory", "list", "--workspace", LEAKED)
    assert "embrulho" in run("glossary", "show", "shop", "--workspace", LEAKED)
    half, done = map(str.split, run("jobs", "list", "--workspace", LEAKED).splitlines())
    assert (half[3], done[3]) == ("running", "done")

    run("workspaces", "rename", LEAKED, "acme")
    run("workspaces", "merge", Key.in_settings(key_digest(b"new-key")).name, "acme")
    with closing(sqlite3.connect(old_home / "quickturn.db")) as database:
        links = database.execute("SELECT id, key FROM jobs WHERE status = 'done' ORDER BY created")
        leaked_link, bobs_link = (f"/download_file/{id}.{key}/a.txt" for id, key in links)
    with serving(firefox_pair) as client:
        ann = client("new-key")
        bob = client("bob-key")
        assert client("leaked-key").is_refused()
        assert ann.remembered() == WELCOME | {"Good morning": "Bom dia, Ana"}
        assert bob.remembered() == WELCOME | {"Good morning": "Bom dia, Beto"}
        assert (bob.get(leaked_link).status_code, bob.get(bobs_link).status_code) == (404, 200)
        assert is_whole(ann.result(done[0]), 2)
        finished = ann.result(half[0])
        assert is_whole(finished, 150)
        assert finished.count("embrulho") == 150
        run("keys", "revoke", BOB)
        assert bob.is_refused()


def test_all_of_an_earlier_home_can_be_exported_and_erased(old_home, run, refusal, tmp_path):
    for name in LEAKED, BOB, "default":
        run("workspaces", "export", name, tmp_path / name)
    assert "not empty" in refusal("workspaces", "export", BOB, tmp_path / LEAKED)
    assert holding(tmp_path / BOB, "Beto") == holding(tmp_path / "default", "Welcome back")
    assert not holding(tmp_path / BOB, "Bom dia, Ana") + holding(tmp_path / BOB, "Welcome")
    exported = tmp_path / LEAKED
    jobs = {
        json.loads(path.read_bytes())["status"]: path.parent for path in exported.rglob("job.json")
    }
    assert is_whole((jobs["done"] / "output.txt").read_text("utf-8"), 2)
    assert is_whole((jobs["running"] / "input.txt").read_text("utf-8"), 150)

    assert "--yes" in refusal("workspaces", "erase", LEAKED)
    with closing(sqlite3.connect(old_home / "quickturn.db")) as server:  # which keeps the log
        server.execute("SELECT * FROM jobs").fetchall()
        run("workspaces", "erase", LEAKED, "--yes")
        for text in "Bom dia, Ana", "embrulho", "half.txt", "parcel 110":
            assert not holding(old_home, text), text
    assert LEAKED not in listed(run)
    assert "Beto" in run("memory", "list", "--workspace", BOB)
    for name in BOB, "default":
        run("workspaces", "erase", name, "--yes")
    assert {held for _, held in listed(run).values()} == {
        "0 entries, 0 glossaries, 0 jobs, 0 calls"
    }
    assert not holding(old_home, "Bom dia") + holding(old_home, "parcel")

    run("memory", "import", exported / "memory.csv", "--workspace", "again")
    run("glossary", "import", *exported.glob("glossaries/*.csv"), "--workspace", "again")
    assert listed(run)["again"][1].startswith("1 entry, 1 glossary")


def test_what_an_earlier_server_stored_without_keys_is_not_given_to_later_ones(home, run):
    lay_out(HOMES / "0003-keys", home)
    with closing(sqlite3.connect(home / "quickturn.db")) as database, database:
        for table in "memory", "glossaries", "revisions", "jobs":
            database.execute(f"DELETE FROM {table} WHERE owner <> ''")
    run("keys", "create", "later")
    assert run("memory", "list", "--workspace", "later") == ""
    assert "Welcome back" in run("memory", "list")


def test_a_merge_loses_no_entry_unless_told_whose_to_keep(run, refusal, database_url, monkeypatch):
    monkeypatch.setenv("QUICKTURN_DATABASE_URL", database_url or "")
    for space, text, translation in [
        ("a", "Same", "Igual"),
        ("商店", "Same", "Igual"),
        ("a", "Hello", "Olá"),
        ("商店", "Hello", "Oi"),
        ("a", "Only", "Só"),
    ]:
        run("memory", "add", text, translation, *FROM_TO, "--workspace", space)
    assert "1 of the same texts" in refusal("workspaces", "merge", "a", "商店")
    assert "There is a workspace" in refusal("workspaces", "rename", "a", "商店")
    run("workspaces", "merge", "a", "商店", "--prefer", "a")
    assert run("memory", "list", "--workspace", "商店").split()[3::4] == ["Olá", "Só", "Igual"]
    assert "no workspace 'a'" in refusal("memory", "list", "--workspace", "a")
    assert run("memory", "list") == ""
    run("workspaces", "erase", "商店", "--yes")
    assert list(listed(run)) == ["default"]


def test_recorded_replies_go_with_their_workspace(run, home):
    recorder = ReplyRecorder(Settings.load())
    outside = current_context()
    for owner in "acme", "other":
        set_context(RequestContext(owner=owner))
        recorder.add("chat", [Message("assistant", f"A reply for {owner}.")])
    set_context(outside)
    recorder.close()
    run("workspaces", "rename", "acme", "renamed")
    run("workspaces", "erase", "renamed", "--yes")
    assert not holding(home, "for acme")
    assert holding(home, "for other")


def test_a_running_server_does_not_save_erased_phrases_again(run, home):
    run("keys", "create", "ann")
    with closing(PhraseCache(Settings.load(phrase_cache="disk"))) as phrases:
        phrases.put(("ann", "The zebra sleeps."), "A zebra dorme.")
        run("workspaces", "erase", "ann", "--yes")
        phrases.close()
        phrases.put(("bob", "Hello."), "Bom dia.")
    saved = (home / PHRASE_CACHE_FILE).read_text()
    assert "zebra" not in saved
    assert "Bom dia." in saved


def test_a_start_names_entries_that_no_key_reads(run, capsys):
    def mention():
        _mention_unread_entries(Settings.load())
        return capsys.readouterr().err

    run("memory", "add", "Hello", "Olá", *FROM_TO, "--workspace", "default")
    assert not mention()
    run("keys", "create", "ann")
    assert "workspaces share" in mention()
    run("workspaces", "share")
    assert not mention()
