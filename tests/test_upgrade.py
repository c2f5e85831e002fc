"""A home that an earlier version wrote opens whole.

Commit 59a5042 wrote `homes/0002`, and was killed in its second job. Commit 3d19ec9 wrote
`homes/0003`, which the memory's tests open. The databases are kept as dumps.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from quickturn.engine import Engine
from tests.documents.numbered import is_whole

WRITTEN = Path(__file__).with_name("homes") / "0002"


@pytest.fixture
def upgraded(firefox_pair, tmp_path):
    shutil.copytree(WRITTEN / "jobs", tmp_path / "jobs")
    with closing(sqlite3.connect(tmp_path / "quickturn.db")) as database, database:
        database.executescript((WRITTEN / "quickturn.sql").read_text("utf-8"))
        database.execute("UPDATE jobs SET expires = datetime('now', '+1 day')")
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
    assert len(upgraded.jobs.passages(job.id)[0]) == 2


def test_a_half_finished_job_ends_with_its_glossary_and_does_no_passage_again(upgraded):
    (job,) = (jobs := upgraded.jobs).latest("ann")
    assert len(jobs.passages(job.id, "ann")[0]) >= 3
    assert jobs.wait(job.id, "ann", timeout_s=120).status == "done"
    result = jobs.result(job.id, "ann").read_text("utf-8")
    assert is_whole(result, 6)
    assert result.count("embrulho") == 6
    assert sorted(passage.index for passage in jobs.passages(job.id, "ann")[0]) == [*range(6)]
