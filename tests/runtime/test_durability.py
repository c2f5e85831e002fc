"""After `kill -9` or a full disk, every store opens and has what it acknowledged."""

import random
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import pytest

from quickturn.engine import Engine
from quickturn.routing.experiments.experiment import ExperimentStore
from quickturn.runtime.settings import Settings
from quickturn.runtime.store.database import open_database
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore

WRITER = [sys.executable, Path(__file__).with_name("writing.py")]
KINDS = {"memory", "glossary", "job", "trace", "experiment"}


def outcomes(lines, outcome):
    found = defaultdict(list)
    for said, kind, rest in (line.rstrip().split(" ", 2) for line in lines):
        found[kind] += [rest] * (said == outcome)
    return {kind: said for kind, said in found.items() if said}


def assert_holds(home, model, lines, *, jobs_may_fail):
    stored = {kind: set(map(int, said)) for kind, said in outcomes(lines, "stored").items()}
    assert set(stored) == KINDS
    with Engine(only="translate", translator=str(model), home=home) as engine:
        memory = engine.translation.memory
        entries = Counter(int(entry.text.split()[1]) for entry in memory.entries())
        terms = {int(g.name): len(memory.glossary_entries(g.id)) for g in memory.glossaries()}
        rows = Counter(TraceStore(home / FILE_NAME).read()["span"].tolist())
        for kind, sizes in ("memory", entries), ("glossary", terms), ("trace", rows):
            assert stored[kind] <= set(sizes)
            assert set(sizes.values()) == {20}  # nor is any write there in part
        [experiment] = ExperimentStore(engine.settings).read()
        assert round(experiment.share * 1e7) >= max(stored["experiment"])
        jobs = {int(Path(job.request.name).stem): job for job in engine.jobs.latest(limit=10_000)}
        assert stored["job"] <= set(jobs)
        for number, job in jobs.items():
            if (job := engine.jobs.wait(job.id, timeout_s=120)).error and jobs_may_fail:
                assert job.error.code == "store_unavailable"
            else:
                assert str(number) in engine.jobs.result(job.id).read_text("utf-8")


def test_a_commit_waits_for_the_disk(tmp_path):
    with closing(open_database(Settings(home=tmp_path))) as database, database.writing() as writer:
        assert writer.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL


@pytest.mark.slow
def test_kill_9_during_writes(tmp_path, firefox_pair, database_url, monkeypatch):
    monkeypatch.setenv("QUICKTURN_DATABASE_URL", database_url or "")
    chance, lines = random.Random(0), []
    for first in range(10_000, 50_000, 10_000):
        command = [*WRITER, tmp_path, firefox_pair, str(first)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as writer:
            said = []
            while set(outcomes(said, "stored")) != KINDS:
                said.append(next(writer.stdout))
                assert said[-1].startswith("stored")
            said += [next(writer.stdout) for _ in range(chance.randrange(100))]
            writer.kill()
            lines += [*said, *writer.stdout]
    assert_holds(tmp_path, firefox_pair, lines, jobs_may_fail=False)


@pytest.mark.slow
def test_a_disk_that_fills_during_writes(tmp_path, firefox_pair):
    private = ["unshare", "--user", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], check=False).returncode:
        pytest.skip("It needs a mount namespace of its own, for a small tmpfs.")
    with Engine(only="translate", translator=str(firefox_pair), home=tmp_path) as engine:
        engine.warm()  # so that the model is built before
    (disk := tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o size=16m none {disk} && "$@" && cp -a {disk} {tmp_path}/home'
    command = [*private, "sh", "-c", script, "sh", *WRITER, disk, firefox_pair, "10000"]
    lines = subprocess.check_output(command, text=True).splitlines()
    failed = outcomes(lines, "failed")
    assert set(failed) >= KINDS - {"experiment"}  # which needs little room, and may be done by then
    for [message] in failed.values():
        assert "disk is full" in message or "no space left" in message.lower()
    assert_holds(tmp_path / "home", firefox_pair, lines, jobs_may_fail=True)
