import asyncio
import errno
import os
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from quickturn.documents.jobs import queue, retries, runner, table
from quickturn.documents.jobs.folders import EXISTING, INPUT, OUTPUT, JobFolder
from quickturn.documents.journal import Journal
from quickturn.documents.messages import FileRequest
from quickturn.documents.pipeline import DocumentPipeline
from quickturn.engine import Engine
from quickturn.runtime.errors import InputError, LimitError
from quickturn.storage.stored import Stored
from quickturn.translation.messages import Options
from tests.documents.numbered import is_whole, paragraphs, text_file, word_file, word_texts
from tests.support import until

PATIENCE_S = 120
in_sqlite = pytest.mark.parametrize("database_url", [None])


def request(name="in.txt", owner=""):
    return FileRequest(name, Options("pt", "en", owner=owner))


def has_text(jobs, id):
    folder = jobs._folders[id]
    kept = folder.read(INPUT), folder.read(OUTPUT), folder.preview(), *folder.journal.records()
    return any(kept) or folder.path.exists()


@pytest.fixture
def start(firefox_pair, tmp_path, database_url, monkeypatch):
    """Each call is another engine on the same home and database."""
    monkeypatch.setenv("QUICKTURN_DATABASE_URL", database_url or "")
    monkeypatch.setattr(runner, "CLAIM_INTERVAL_S", 0.05)
    monkeypatch.setattr(retries, "LONGEST_PAUSE_S", 0.05)
    monkeypatch.setattr(retries, "FIRST_PAUSE_S", 0.05)
    given = {"only": "translate", "translator": str(firefox_pair), "home": tmp_path}
    with ExitStack() as engines:
        yield lambda **settings: engines.enter_context(Engine(**given | settings))


@pytest.fixture
def held(monkeypatch):
    """Jobs wait before their file is opened until `held.go` is set. `held.names` have begun."""
    run = DocumentPipeline.run

    class Held:
        go, names = threading.Event(), []

    async def waiting(self, data):
        Held.names.append(self._request.name)
        while not Held.go.is_set():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        return await run(self, data)

    monkeypatch.setattr(DocumentPipeline, "run", waiting)
    return Held


@pytest.fixture
def die(firefox_pair, tmp_path):
    script = [sys.executable, Path(__file__).with_name("dying.py"), tmp_path, firefox_pair]
    return lambda *point: subprocess.run([*script, *map(str, point)], check=False).returncode != 0


def test_a_job_that_is_killed_in_mid_record_and_at_its_end_does_each_passage_once(
    start, held, die, tmp_path
):
    with start() as engine:
        job = engine.jobs.add(word_file(paragraphs(40)), request("in.docx"))
    assert die("saving", 17)
    assert die("finishing")
    held.go.set()
    (engine := start()).resume_jobs()
    assert engine.jobs.wait(job.id, timeout_s=PATIENCE_S).status == "done"
    assert is_whole(" ".join(word_texts(engine.jobs.result(job.id).read_bytes())), 40)
    passages, _ = engine.jobs.passages(job.id)
    assert [passage.index for passage in passages] == list(range(41))


@pytest.mark.slow
def test_a_file_that_crashes_the_process_is_given_up_and_the_others_finish(start, held, die):
    with start() as engine:
        bad, good = (engine.jobs.add(data, request()) for data in (b"poison", text_file(2)))
    assert [die("opening") for _ in range(3)] == [True, True, False]
    jobs = start().jobs
    assert jobs.get(good.id).status == "done"
    with pytest.raises(InputError, match=r"died again and again on in\.txt"):
        jobs.result(bad.id)


def test_stopping_in_good_order_counts_for_nothing(start, held):
    with start() as engine:
        job = engine.jobs.add(text_file(2), request())
        until(lambda: held.names)
    with start(translator="another") as other:
        assert other.jobs._table.strikes(job.id) == 0


def test_two_engines_on_one_home_run_each_job_once_and_one_takes_over(start, held):
    one, two = start(), start()
    ids = [one.jobs.add(text_file(3), request(f"{n}.txt")).id for n in range(5)]
    two.resume_jobs()
    until(lambda: len(held.names) >= 5)
    assert sorted(held.names) == [f"{n}.txt" for n in range(5)]
    one.close()
    held.go.set()
    for id in ids:
        assert two.jobs.wait(id, timeout_s=PATIENCE_S).status == "done"
        assert is_whole(two.jobs.result(id).read_text("utf-8"), 3)
        assert len(two.jobs.passages(id)[0]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_job_outlasts_a_crash_of_the_database_and_ends_on_another_machine(
    start, held, postgres, tmp_path
):
    data = word_file(paragraphs(40)) + bytes(3 << 20)  # stored in several parts
    job = start(home=tmp_path / "one").jobs.add(text_file(40), request())
    other = start(home=tmp_path / "two").jobs
    (folder := other._folders["large"]).create(data)
    until(lambda: held.names)
    postgres.stop()
    held.go.set()
    postgres.start()
    assert other.wait(job.id, timeout_s=PATIENCE_S).status == "done"
    assert is_whole(other.result(job.id).read_text("utf-8"), 40)
    passages, cursor = other.passages(job.id, limit=25)
    assert [p.index for p in passages + other.passages(job.id, cursor=cursor)[0]] == [*range(40)]
    assert folder.read(INPUT) == data


def test_a_job_keeps_its_existing_translation_and_its_review_list(start):
    data = b'{"a": "The house", "b": "The door", "c": "https://shop.example"}'
    asked = replace(request("en.json"), existing='{"b": "Um portão"}')
    job = start().jobs.add(data, asked)
    other = start().jobs
    assert other.wait(job.id, timeout_s=PATIENCE_S).review.kept == 1
    assert '"b": "Um portão"' in other.result(job.id).read_text("utf-8")
    assert [item.place for item in other.review(job.id).items] == ["c"]
    assert other._folders[job.id].read(EXISTING) is None


def test_a_cancel_reaches_the_process_that_runs_the_job(start, held):
    job = start().jobs.add(text_file(3), request())
    until(lambda: held.names)
    other = start().jobs
    assert other.cancel(job.id).status == "cancelled"
    held.go.set()
    until(lambda: not has_text(other, job.id))
    with pytest.raises(InputError, match="cancelled"):
        other.result(job.id)


def test_each_owner_has_its_own_bounded_queue_and_its_turn(start, held):
    jobs = start(job_queue=4, job_storage_mb=0.001).jobs
    for n in range(4):
        jobs.add(b"Hello.", request(f"ann{n}.txt", "ann"))
    with pytest.raises(LimitError, match="4 jobs"):
        jobs.add(b"Hello.", request(owner="ann"))
    with pytest.raises(LimitError, match=r"0\.001 MB"):
        jobs.add(b"Hello. " * 200, request(owner="bob"))
    until(lambda: len(held.names) == runner.AT_ONCE)
    jobs.add(b"Hello.", request("bob.txt", "bob"))
    until(lambda: len(held.names) > runner.AT_ONCE)
    assert held.names[runner.AT_ONCE :] == ["bob.txt"]


def test_expiry_deletes_every_trace_of_the_text(start, tmp_path, monkeypatch):
    jobs = start().jobs
    job = jobs.add(word_file(["The zebra sleeps."] * 2, "A zebra"), request("in.docx"))
    assert jobs.wait(job.id, timeout_s=PATIENCE_S).progress.preview.title.text == "A zebra"
    assert jobs.result(job.id).exists()
    now = table.now
    monkeypatch.setattr(table, "now", lambda: now() + timedelta(hours=25))
    with pytest.raises(InputError, match="expired"):
        jobs.get(job.id)
    until(lambda: not has_text(jobs, job.id))
    assert not any(b"zebra" in file.read_bytes() for file in tmp_path.glob("*.db*"))


def test_a_result_outlasts_one_downtime(start, monkeypatch):
    engine = start()
    id = engine.jobs.add(b"Hello.", request()).id
    engine.jobs.wait(id, timeout_s=PATIENCE_S)
    engine.close()
    now = table.now
    monkeypatch.setattr(table, "now", lambda: now() + timedelta(hours=25))
    with closing(Stored(engine.settings)) as stored:
        assert stored.jobs.get(id).status == "done"
    engine = start()
    assert engine.jobs.result(id).read_bytes()
    engine.close()
    monkeypatch.setattr(table, "now", lambda: now() + timedelta(hours=50))
    jobs = start().jobs
    until(lambda: not has_text(jobs, id))


@in_sqlite
def test_a_job_waits_out_a_failing_disk_and_names_no_path(start, tmp_path, monkeypatch):
    add = Journal.add
    jobs = start().jobs
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "add", lambda _, record: add(Journal(tmp_path), record))
        id = jobs.add(text_file(2), request()).id
        job = until(lambda: (job := jobs.get(id)).waiting and job)
    assert (job.status, job.error, job.waiting.code) == ("queued", None, "store_unavailable")
    assert str(tmp_path) not in job.waiting.message
    job = jobs.wait(id, timeout_s=PATIENCE_S)
    assert (job.status, job.waiting) == ("done", None)
    assert is_whole(jobs.result(id).read_text("utf-8"), 2)


@in_sqlite
@pytest.mark.parametrize(("number", "status"), [(errno.EMFILE, "done"), (errno.EINVAL, "failed")])
def test_a_shortage_is_no_fault_of_the_file_however_often(start, monkeypatch, number, status):
    failures, parse = iter(range(6)), DocumentPipeline._parse  # more than its strikes allow

    def fail():
        try:
            raise OSError(number, os.strerror(number))
        except OSError:
            raise InputError("The file is damaged.") from None

    def flaky(pipeline, step):
        return parse(pipeline, step if next(failures, None) is None else fail)

    monkeypatch.setattr(DocumentPipeline, "_parse", flaky)
    jobs = start().jobs
    assert jobs.wait(jobs.add(b"Hello.", request()).id, timeout_s=PATIENCE_S).status == status


def test_an_unfinished_job_outlasts_any_downtime(start, held, monkeypatch):
    with start() as engine:
        job = engine.jobs.add(text_file(2), request())
    now = table.now
    monkeypatch.setattr(table, "now", lambda: now() + timedelta(days=30))
    held.go.set()
    jobs = start().jobs
    assert [each.id for each in jobs.latest()] == [job.id]
    assert jobs.wait(job.id, timeout_s=PATIENCE_S).status == "done"
    assert is_whole(jobs.result(job.id).read_text("utf-8"), 2)


@in_sqlite
def test_a_home_without_jobs_is_left_alone(start, tmp_path):
    start().resume_jobs()
    assert not list(tmp_path.iterdir())


@in_sqlite
async def test_a_watcher_hears_of_the_end_without_waiting_for_its_next_look(
    start, held, monkeypatch
):
    for pause in "FIRST_POLL_S", "POLL_S":
        monkeypatch.setattr(queue, pause, 10 * PATIENCE_S)
    jobs = start().jobs
    changes = jobs.watch(jobs.add(b"Good morning.", request()).id)
    assert (await anext(changes)).is_active
    held.go.set()
    async with asyncio.timeout(PATIENCE_S):
        assert [job.status async for job in changes] == ["done"]


@in_sqlite
def test_an_engine_that_closes_while_it_takes_up_a_job_leaves_it_to_others(
    start, held, monkeypatch
):
    claimed, claim = [], JobFolder.claim

    def slowly(folder):
        is_claimed = claim(folder)
        claimed.append(folder)  # which also keeps the collector from freeing its lock
        time.sleep(0.3)
        return is_claimed

    with monkeypatch.context() as patch, start() as engine:
        patch.setattr(JobFolder, "claim", slowly)
        engine.jobs.add(text_file(2), request())
        until(lambda: claimed)
    other = JobFolder(claimed[0].path)
    assert other.claim()
    other.release()
