"""Runs the stored jobs of a home, and is killed at a chosen point: HOME MODEL POINT [COUNT]."""

import sys

import psutil

from quickturn.documents import pipeline
from quickturn.documents.jobs import runner
from quickturn.documents.jobs.table import JobTable
from quickturn.documents.journal import Journal
from quickturn.engine import Engine

home, model, point, *count = sys.argv[1:]
kill = psutil.Process().kill
add, update, open_requested = Journal.add, JobTable.update, pipeline.open_requested


def add_half(self, *records):
    if self.added == int(count[0]):
        if self.path.exists():  # a database has no half records
            with self.path.open("ab") as file:
                file.write(b'\n{"index":7,"format":"te')
        kill()
    add(self, *records)


if point == "saving":
    Journal.add = add_half
elif point == "finishing":
    JobTable.update = lambda *a, **c: kill() if c["status"] == "done" else update(*a, **c)
else:
    runner.MAX_STRIKES = 2 * runner.PARSING_STRIKES  # each crash costs the test a start
    pipeline.open_requested = lambda d, *a: kill() if d == b"poison" else open_requested(d, *a)

with Engine(only="translate", translator=model, home=home) as engine:
    for job in engine.jobs.latest():
        engine.jobs.wait(job.id, timeout_s=120)
