import os
import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from itertools import count

import psutil
import pytest

from quickturn.documents.jobs.folders import JobFolder
from quickturn.documents.jobs.table import now
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.keys import key_digest
from quickturn.storage.stored import Stored
from tests.documents.numbered import is_whole
from tests.storage.clients import FROM_TO, PAIR, Client, serving
from tests.support import until
from tests.test_upgrade import HOMES, lay_out

BATCH = 50
LONG_JOB = 600


@contextmanager
def doomed_server(firefox_pair):
    """Yield the URL of a server in processes of its own, which are then killed outright."""
    flags = "--port=0", "--only=translate", f"--translator={firefox_pair}"
    serve = [sys.executable, "-m", "quickturn", "serve", *flags]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True, env=os.environ) as server:
        try:
            yield next(line for line in server.stdout if line.startswith("Ready")).split()[-1]
        finally:
            supervisor = psutil.Process(server.pid)
            for process in supervisor, *supervisor.children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def import_until(stopping, client, acknowledged):
    for batch in count():
        texts = [f"Item {batch} {n}" for n in range(BATCH)]
        entries = [PAIR | {"text": text, "translation": f"{text} pt"} for text in texts]
        client.post("/memory", json={"entries": entries}).raise_for_status()
        acknowledged += texts
        if stopping.wait(0.05):
            return


def check_restored(run, firefox_pair, key, texts, jobs):
    lines = run("memory", "list", "--workspace", "acme").splitlines()
    listed = [line for line in lines if "Item" in line]
    assert set(texts) <= {line.split("\t")[2] for line in listed}
    assert len(listed) % BATCH == 0
    with serving(firefox_pair) as client:
        assert client().is_refused()
        ann = client(key)
        for job, paragraphs in jobs.items():
            result = ann.result(job)
            assert is_whole(result, paragraphs)
            assert result.count("embrulho") == paragraphs


@pytest.mark.slow
def test_a_backup_of_a_busy_server_restores_into_an_empty_home_and_into_postgres(
    run, home, firefox_pair, postgres, tmp_path, monkeypatch
):
    # Its half-done job is for another translator, and so is unfinished however quick the server is.
    lay_out(HOMES / "0003-keys", home)
    run("workspaces", "rename", key_digest(b"leaked-key"), "acme")
    run("memory", "remove", "--all", *FROM_TO, "--workspace", "acme")
    half_done = run("jobs", "list", "--workspace", "acme").split()[0]
    key = run("keys", "create", "ann", "--workspace", "acme").split()[-1]
    acknowledged = []
    stopping = threading.Event()
    with doomed_server(firefox_pair) as url, Client(url, key) as ann, ThreadPoolExecutor() as pool:
        done = ann.submit(3, glossary="shop", wait=100)
        importing = pool.submit(import_until, stopping, ann, acknowledged)
        try:
            jobs = {ann.submit(LONG_JOB, glossary="shop"): LONG_JOB, done: 3, half_done: 150}
            passages = f"/jobs/{next(iter(jobs))}/passages"
            until(lambda: acknowledged and ann.get(passages).json()["passages"])
            jobs[ann.submit(20, glossary="shop")] = 20
            texts = acknowledged.copy()
            run("backup", tmp_path / "busy.zip")
        finally:
            stopping.set()
        importing.result()

    def restore(backup, folder, database_url=""):
        monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path / folder))
        monkeypatch.setenv("QUICKTURN_DATABASE_URL", database_url)
        run("restore", tmp_path / backup)

    restore("busy.zip", "beside-postgres", postgres.new_database())
    unfinished = run("jobs", "list", "--workspace", "acme")
    assert "running" in unfinished
    run("backup", tmp_path / "postgres.zip")
    check_restored(run, firefox_pair, key, texts, jobs)
    restore("busy.zip", "empty")
    check_restored(run, firefox_pair, key, texts, jobs)

    def job_files(folder):
        files = (tmp_path / folder).glob("jobs/*/*")
        return {path.parts[-2:]: path.read_bytes().split() for path in files}

    restore("busy.zip", "direct")
    held = run("workspaces"), unfinished, job_files("direct")
    restore("postgres.zip", "back")
    assert (
        run("workspaces"),
        run("jobs", "list", "--workspace", "acme"),
        job_files("back"),
    ) == held


def test_a_job_that_ends_while_it_is_copied_is_restored_with_its_result(
    run, home, tmp_path, monkeypatch
):
    lay_out(HOMES / "0003-keys", home)
    read_all = JobFolder.read_all

    def read_as_it_ends(folder):
        files = read_all(folder)
        if "input" in files:
            folder.save("output", b"Pronto.")
            stored.jobs.update(folder.path.name, status="done")
            folder.discard("input")
            del files["input"]
        return files

    with closing(Stored(Settings.load())) as stored, monkeypatch.context() as patch:
        (job,) = stored.jobs.active()
        patch.setattr(JobFolder, "read_all", read_as_it_ends)
        patch.setattr("quickturn.storage.backup.now", lambda: now() - timedelta(days=30))
        patch.setattr("quickturn.documents.jobs.table.now", lambda: now() - timedelta(days=30))
        run("backup", tmp_path / "a-month-old.zip")
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path / "new"))
    run("restore", tmp_path / "a-month-old.zip")
    run("jobs", "result", job.id, tmp_path / "result.txt", "--workspace", job.owner)
    assert (tmp_path / "result.txt").read_text() == "Pronto."


def test_a_damaged_backup_is_refused_before_anything_changes(run, refusal, tmp_path, monkeypatch):
    run("memory", "add", "Hello", "Olá", *FROM_TO)
    run("backup", backup := tmp_path / "backup.zip")
    whole = backup.read_bytes()
    monkeypatch.setenv("QUICKTURN_HOME", str(tmp_path / "new"))
    for place in 0, len(whole) - 1, *random.Random(0).sample(range(len(whole)), 8):
        flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
        for damaged in flipped, whole[:place]:
            backup.write_bytes(damaged)
            assert "damaged" in refusal("restore", backup, "--replace")
    assert not (tmp_path / "new").exists()


def test_a_restore_replaces_only_when_told_to_and_keeps_a_key_revoked(run, refusal, home, tmp_path):
    run("keys", "create", "ann")
    run("memory", "add", "Hello", "Olá", *FROM_TO)
    kept = [home / "experiments.json", home / "calls/ann/1.2.CA1.json", home / "share/key"]
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("then")
    run("backup", backup := tmp_path / "backup.zip")
    run("memory", "add", "Later", "Depois", *FROM_TO)
    run("keys", "revoke", "ann")
    kept[0].write_text("now")
    kept[1].unlink()

    assert "--replace" in refusal("restore", backup)
    assert "Later" in run("memory", "list")
    run("restore", backup, "--replace")
    assert run("memory", "list").split() == ["en", "pt", "Hello", "Olá"]
    assert "revoked" in run("keys", "list")
    assert {path.read_text() for path in kept} == {"then"}
    if os.name == "posix":
        assert {path.stat().st_mode & 0o777 for path in (backup, *kept)} == {0o600}


@pytest.mark.slow
def test_a_server_refuses_an_empty_postgres_in_place_of_its_data(
    run, refusal, postgres, tmp_path, monkeypatch
):
    run("keys", "create", "ann")
    run("backup", backup := tmp_path / "backup.zip")
    monkeypatch.setenv("QUICKTURN_DATABASE_URL", postgres.new_database())
    with socket.create_server(("127.0.0.1", 0)) as taken:
        serve = "serve", "--port", taken.getsockname()[1]
        assert "quickturn restore" in refusal(*serve)
        run("restore", backup)
        assert "is in use" in refusal(*serve)
