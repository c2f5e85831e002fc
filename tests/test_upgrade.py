"""A home that an earlier version wrote opens whole.

Commit 59a5042 wrote `homes/0002`, and was killed in its second job. Commit 3d19ec9 wrote
`homes/0003`, whose memory the memory's tests open, and was killed in its job. The databases are
kept as dumps.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from quickturn.engine import Engine
from tests.documents.numbered import is_whole

HOMES = Path(__file__).with_name("homes")


def lay_out(written, home):
    shutil.copytree(written / "jobs", home / "jobs")
    with closing(sqlite3.connect(home / "quickturn.db")) as database, database:
        for dump in (written / "quickturn.sql", *written.glob("jobs.sql")):
            database.executescript(dump.read_text("utf-8"))
        database.execute("UPDATE jobs SET expires = datetime('now', '+1 day')")


@pytest.fixture
def upgraded(firefox_pair, tmp_path, request):
    lay_out(HOMES / getattr(request, "param", "0002"), tmp_path)
    with Engine(only="translate", translator=str(firefox_pair), home=tmp_path) as engine:
        yield engine


def test_the_memory_and_the_glossary_are_kept(upgraded):
    memory = upgraded.translation.memory
    assert memory.lookup("en", "pt", "Good morning") == "Bom dia a todos"
    assert memory.lookup("en", "pt", "Good morning", "ann") == "Bom dia, Ana"
    assert memory.lookup("en", "zh", "Thank you") == "谢谢"
    terms = [(entry.text, entry.translation) for entry in memory.glossary_entries("shop")]
    assert terms == [("parcel", "embrulho"), ("seller", "lojista")]


def test_a_finished_job_keeps_its_result_and_preview(upgraded):
    (job,) = upgraded.jobs.latest()
    assert (job.request.name, job.status, job.progress.preview.source) == ("done.txt", "done", "en")
    assert is_whole(upgraded.jobs.result(job.id).read_text("utf-8"), 2)
    assert (len(upgraded.jobs.passages(job.id)[0]), job.review) == (2, None)


def test_a_half_finished_job_ends_with_its_glossary_and_does_no_passage_again(upgraded):
    (job,) = (jobs := upgraded.jobs).latest("ann")
    assert len(jobs.passages(job.id, "ann")[0]) >= 3
    assert jobs.wait(job.id, "ann", timeout_s=120).status == "done"
    result = jobs.result(job.id, "ann").read_text("utf-8")
    assert is_whole(result, 6)
    assert result.count("embrulho") == 6
    assert sorted(passage.index for passage in jobs.passages(job.id, "ann")[0]) == [*range(6)]


@pytest.mark.parametrize("upgraded", ["0003"], indirect=True)
def test_a_half_finished_catalogue_ends_with_the_keys_that_had_been_translated_restored(upgraded):
    (job,) = (jobs := upgraded.jobs).latest()
    assert "Handle" in [passage.text for passage in jobs.passages(job.id)[0]]
    assert jobs.wait(job.id, timeout_s=120).review.translated_columns == ("Title", "Body (HTML)")
    header, first, second = jobs.result(job.id).read_text("utf-8-sig").splitlines()
    assert (header, second.split(",")[0]) == ("Handle,Title,Body (HTML)", "red-house")
    assert all(part in first for part in ("blue-door,", "porta", '<a href=""/a"">'))
    assert [passage.text for passage in jobs.passages(job.id)[0]].count("The blue door") == 1
