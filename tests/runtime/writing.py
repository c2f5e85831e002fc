"""Writes to every store of a home at once, and prints how each write ended: HOME MODEL FIRST."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from quickturn.documents.messages import FileRequest
from quickturn.engine import Engine
from quickturn.routing.experiments.experiment import Arm, Design, ExperimentStore
from quickturn.runtime.errors import QuickturnError
from quickturn.runtime.telemetry.store import FILE_NAME, TraceStore, blank_rows
from quickturn.translation.memory import Entry
from quickturn.translation.messages import Options

home, model, first = sys.argv[1:]
engine = Engine(only="translate", translator=model, home=home, job_queue=10_000)
memory, jobs = engine.translation.memory, engine.jobs
traces, book = TraceStore(engine.settings.home / FILE_NAME), ExperimentStore(engine.settings)


def entries(number):
    return [Entry("en", "pt", f"term {number} {n}", "termo " * 20) for n in range(20)]


def job(number):
    text = f"The seller sends parcel {number} today.{' ' * 20_000}"
    return jobs.add(text.encode(), FileRequest(f"{number}.txt", Options("pt", "en")))


def trace(number):
    (rows := blank_rows(20))["span"] = number
    traces.append(rows)


def experiment(number):
    book.start("only", Design(treatment=Arm(temperature=0), share=number / 1e7))


def keep_writing(name, write):
    """Lines are written whole, as several threads print."""
    for number in range(int(first), int(first) + 2000):
        try:
            write(number)
        except QuickturnError as error:
            os.write(1, f"failed {name} {error}\n".encode())
            return
        os.write(1, f"stored {name} {number}\n".encode())


writes = {
    "memory": lambda number: memory.remember_all(entries(number)),
    "glossary": lambda number: memory.create_glossary(str(number), entries(number)),
    "job": job,
    "trace": trace,
    "experiment": experiment,
}
with engine, ThreadPoolExecutor(len(writes)) as threads:
    list(threads.map(keep_writing, writes, writes.values()))
